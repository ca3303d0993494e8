"""log, log2, log10 and log1p.

All write their argument as 2^e (1 + f), with 1 + f between sqrt(1/2) and sqrt(2), so that its
logarithm is e log(2) + log(1 + f). For 10, e is 3 and f is 0.25.
"""

from __future__ import annotations

import math

from fusewright.codegen.math import coefficients
from fusewright.codegen.math.primitives import fix_logarithm
from fusewright.codegen.math.vector import Vector, multiply_add, polynomial, select
from fusewright.ir.op_table import OPS


def _normalizer(x: Vector) -> Vector:
    """-e, placed in the exponent field: adding it to the bits of a float divides that by 2^e."""
    return (x.like(math.sqrt(2)).as_bits() - x.as_bits()) & -(1 << x.format.fraction_bits)


def _as_exponent(field: Vector) -> Vector:
    """The signed number in the exponent field, as a float, but still times 2^fraction_bits."""
    return field.cast(field.format.floats)


def decompose(x: Vector) -> tuple[Vector, Vector]:
    """-e * 2^fraction_bits and f, both exact, for a positive finite x."""
    bits = x.format.fraction_bits
    is_subnormal = x < x.format.smallest_normal
    x = select(is_subnormal, x * 2.0**bits, x)
    normalizer = _normalizer(x)
    f = (x.as_bits() + normalizer).as_float() - 1
    return _as_exponent(select(is_subnormal, normalizer + (bits << bits), normalizer)), f


def _log_of_fraction(f: Vector) -> Vector:
    """log(1 + f).

    With s = f / (2 + f), 1 + f is (1 + s) / (1 - s), whose logarithm 2s + s z P(z) is odd in s and
    so needs few terms. Its leading term is computed as f - s f, which hides the rounding of s.
    """
    s = f.wrap(f.builder.apply(OPS["rough_divide"], f.value, (f + 2).value))
    z = s * s
    correction = multiply_add(-z, polynomial(z, coefficients.LOG[f.width]), f)
    return multiply_add(-s, correction, f)


def _combine(exponent: Vector, f: Vector) -> Vector:
    """e log(2) + log(1 + f), from the results of `decompose`."""
    return multiply_add(exponent, -math.log(2) / 2**f.format.fraction_bits, _log_of_fraction(f))


def log(x: Vector) -> Vector:
    return fix_logarithm(_combine(*decompose(x)), x)


def log_in_parts(x: Vector) -> tuple[Vector, Vector]:
    """Two floats whose sum is log(x), for a positive finite x. The first is short, and exact."""
    exponent, f = decompose(x)
    first, second = (-piece / 2**x.format.fraction_bits for piece in coefficients.LOG_2[x.width])
    return exponent * first, multiply_add(exponent, second, _log_of_fraction(f))


def log2(x: Vector) -> Vector:
    exponent, f = decompose(x)
    e = exponent * -(2.0**-x.format.fraction_bits)
    return fix_logarithm(multiply_add(_log_of_fraction(f), 1 / math.log(2), e), x)


def log10(x: Vector) -> Vector:
    """With log10(2) in two pieces, a power of 10 gives a whole number, as a `floor` of it needs."""
    exponent, f = decompose(x)
    first, second = (-piece / 2**x.format.fraction_bits for piece in coefficients.LOG10_2[x.width])
    small = multiply_add(_log_of_fraction(f), math.log10(math.e), exponent * second)
    return fix_logarithm(multiply_add(exponent, first, small), x)


def log1p(x: Vector) -> Vector:
    """Rounding 1 + x loses the low bits of x, so only e comes from it: f = x / 2^e + 2^-e - 1."""
    total = x + 1
    normalizer = _normalizer(total)
    scaled = (x.as_bits() + normalizer).as_float()
    # 4 * 2^-e, since 2^-e has no normal exponent for the largest e.
    four_units = (x.like(4).as_bits() + normalizer).as_float()
    f = scaled - multiply_add(four_units, -0.25, 1)  # A subtraction keeps the sign of -0.0.
    return fix_logarithm(_combine(_as_exponent(normalizer), f), total)
