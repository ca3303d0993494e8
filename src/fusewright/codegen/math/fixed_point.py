"""b^x + b^y - 1 where nearly all of it cancels, in 192-bit fixed point.

Write b^y as 2^n exp(r), and let F(t) = (exp(t) - 1) / t and u = x log(b). Then

    (b^x + b^y - 1) / 2^n  =  (u / 2^n) F(u) + 1 + r F(r),

where every term is of the order of 1, however small x is. There are about 2^62 values of x, so the
best y for any of them can be expected to cancel 62 + 53 bits. This keeps 176.
"""

from __future__ import annotations

import math

from fusewright.codegen.math import coefficients
from fusewright.codegen.math.control import each_lane
from fusewright.codegen.math.primitives import ldexp
from fusewright.codegen.math.vector import Vector

_POINT = 188
_NOISY_BITS = 12  # Rounding them off makes 2^-1 + 2^-1 - 1 exactly 0.
_OPERAND_POINT = 56  # An operand has no bit below 2^-56, and is smaller than 4.
_TERMS = 42

_ONE = 1 << _POINT
_LOG_2 = sum((_ONE << 20) // (k << k) for k in range(1, _POINT + 20)) >> 20
# Not as i192, which the NVPTX back end lays out without the padding that it then steps over.
_SERIES = ", ".join(f"i256 {_ONE // math.factorial(k + 1)}" for k in range(_TERMS))

_ARITHMETIC = f"""
@series = private constant [{_TERMS} x i256] [{_SERIES}]

define internal i192 @fixed_product(i192 %a, i192 %b) noinline {{
  %wide_a = sext i192 %a to i384
  %wide_b = sext i192 %b to i384
  %wide = mul i384 %wide_a, %wide_b
  %shifted = lshr i384 %wide, {_POINT}
  %product = trunc i384 %shifted to i192
  ret i192 %product
}}

; factor * F(t), by Horner's rule.
define internal i192 @fixed_series(i192 %factor, i192 %t) noinline {{
entry:
  br label %loop
loop:
  %left = phi i64 [{_TERMS}, %entry], [%k, %loop]
  %before = phi i192 [0, %entry], [%total, %loop]
  %k = sub i64 %left, 1
  %coefficient_at = getelementptr i256, ptr @series, i64 %k
  %coefficient = load i192, ptr %coefficient_at
  %carried = call i192 @fixed_product(i192 %before, i192 %t)
  %total = add i192 %carried, %coefficient
  %more = icmp ne i64 %k, 0
  br i1 %more, label %loop, label %done
done:
  %result = call i192 @fixed_product(i192 %factor, i192 %total)
  ret i192 %result
}}

; Not every target has `sitofp` for so wide an integer.
define internal double @fixed_to_float(i192 %number) noinline {{
  %size = call i192 @llvm.abs.i192(i192 %number, i1 false)
  %words = bitcast i192 %size to <3 x i64>
  %parts = uitofp <3 x i64> %words to <3 x double>
  %scaled = fmul <3 x double> %parts, <double 1.0, double {2.0**64!r}, double {2.0**128!r}>
  %sum = call double @llvm.vector.reduce.fadd.v3f64(double 0.0, <3 x double> %scaled)
  %negated = fneg double %sum
  %is_negative = icmp slt i192 %number, 0
  %result = select i1 %is_negative, double %negated, double %sum
  ret double %result
}}

; An operand that has been multiplied by 2^{_OPERAND_POINT}, times log(b).
define internal i192 @fixed_operand(double %operand, i192 %log_base) noinline {{
  %whole = fptosi double %operand to i64
  %wide = sext i64 %whole to i192
  %fixed = shl i192 %wide, {_POINT - _OPERAND_POINT}
  %result = call i192 @fixed_product(i192 %fixed, i192 %log_base)
  ret i192 %result
}}
"""


def _function(name: str, log_base: int, log_2_rest: int) -> str:
    return f"""
define internal double @{name}(double %x, double %rest, double %depth, i1 %needed) noinline {{
  br i1 %needed, label %compute, label %skip
skip:
  ret double 0.0
compute:
  %count = fptosi double %depth to i64
  %wide_count = zext i64 %count to i192
  %short_count = call i192 @llvm.umin.i192(i192 %wide_count, i192 191)
  %scaled_u = call i192 @fixed_operand(double %x, i192 {log_base})
  %u = ashr i192 %scaled_u, %short_count
  %rough_r = call i192 @fixed_operand(double %rest, i192 {log_base})
  %correction = mul i192 %wide_count, {log_2_rest}
  %r = add i192 %rough_r, %correction
  %of_x = call i192 @fixed_series(i192 %scaled_u, i192 %u)
  %of_y = call i192 @fixed_series(i192 %r, i192 %r)
  %both = add i192 %of_x, %of_y
  %total = add i192 %both, {_ONE + (1 << _NOISY_BITS - 1)}
  %rounded = ashr i192 %total, {_NOISY_BITS}
  %result = call double @fixed_to_float(i192 %rounded)
  ret double %result
}}
"""


def sum_of_powers(needed: Vector, x: Vector, n: Vector, rest: Vector, is_binary: bool) -> Vector:
    """b^x + b^y - 1, in the lanes where it is `needed`. There it must be far below b^y.

    y is n + rest in base 2. In base e, it is n times the first piece of log(2), plus `rest`.
    """
    if is_binary:
        name, constants = "sum_2", (_LOG_2, 0)
    else:
        name, constants = "sum_e", (_ONE, _LOG_2 - int(coefficients.LOG_2[64][0] * _ONE))
    x.builder.module.declare(_ARITHMETIC)
    x.builder.module.declare(_function(name, *constants))
    unit = 2.0**_OPERAND_POINT
    total = each_lane(name, ldexp(x, -n) * unit, rest * unit, -n, needed)
    return ldexp(total * 2.0 ** (_NOISY_BITS - _POINT), n)
