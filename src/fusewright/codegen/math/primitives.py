"""Steps that AVX-512 does in one instruction, and other targets in several, to the same bits."""

from __future__ import annotations

import math
from dataclasses import replace

from fusewright.codegen.emitter import Emitter, Value
from fusewright.codegen.math.vector import Vector, from_exponent, round_product, select
from fusewright.ir.core.dtypes import DType

# `vfixupimm` sorts its operand into eight classes, and each takes its result from a hex digit.
# From the right: NaN, NaN, zero, one, -inf, +inf, negative, positive. The digit 0 keeps the
# computed value, 3 is NaN, 4 is -inf and 5 is +inf.
_LOG_FIXUPS = 0x03530433
_USUAL_ROUNDING = 4


def ldexp(x: Vector, n: Vector) -> Vector:
    """x * 2^n, rounded once. x is near 1, and n is a whole float within 1.5 times the bias."""
    if _has_avx512(x):
        return _avx512("scalef", x, n, x)
    # 2^n itself may be out of range, but its two halves are not.
    _, both = round_product(n, 1, offset=2 * x.format.bias)
    half = both >> 1
    return x * from_exponent(half) * from_exponent(both - half)


def ldexp_or_zero(x: Vector, n: Vector, vanishes: Vector) -> Vector:
    """`ldexp`, but 0 in the lanes that vanish, whatever x and n are there.

    Arithmetic that underflows can take a hundred times as long, so those lanes must do none.
    AVX-512 masks them off; other targets scale them by 2^0.
    """
    return select(vanishes, 0, ldexp(x, n if _has_avx512(x) else select(vanishes, 0, n)))


def fix_logarithm(result: Vector, x: Vector) -> Vector:
    """`result` where x is positive and finite, and log(x) elsewhere."""
    if _has_avx512(x):
        return _avx512("fixupimm", result, x, x.as_bits().like(_LOG_FIXUPS), immediates=(0,))
    not_positive = select(x.equals(0), -math.inf, x.like(math.nan))
    return select(x > 0, select(x < math.inf, result, x), not_positive)


def _has_avx512(x: Vector) -> bool:
    return x.builder.module.target.has("avx512f")


def _avx512(name: str, *operands: Vector, immediates: tuple[int, ...] = ()) -> Vector:
    """Apply an instruction to one 512-bit register after another, whatever the lane count."""
    first = operands[0]
    builder, dtype, lanes = first.builder, first.value.dtype, first.value.lanes
    step = 512 // dtype.bits
    callee = f"llvm.x86.avx512.mask.{name}.{'ps' if dtype.bits == 32 else 'pd'}.512"
    controls = [
        *(builder.constant(number, DType.INT32) for number in immediates),
        builder.constant(-1, DType(f"int{step}")),  # The mask: every lane.
        builder.constant(_USUAL_ROUNDING, DType.INT32),
    ]
    results = []
    for start in range(0, lanes, step):
        pieces = [_window(builder, operand.value, start, step) for operand in operands]
        results.append(builder.call(callee, dtype, step, *pieces, *controls))
    while len(results) > 1:
        pairs = zip(results[::2], [*results[1::2], results[-1]], strict=False)
        results = [_shuffle(builder, a, b, list(range(2 * a.lanes))) for a, b in pairs]
    return first.wrap(_window(builder, results[0], 0, lanes))


def _window(builder: Emitter, value: Value, start: int, lanes: int) -> Value:
    """`lanes` lanes of `value` from `start` on. Past its end, they wrap around."""
    if value.lanes in (1, lanes):
        return builder.splat(value, lanes)
    if lanes == 1:
        return builder.value(value.dtype, 1, f"extractelement {value.typed}, i32 {start}")
    return _shuffle(builder, value, value, [(start + i) % value.lanes for i in range(lanes)])


def _shuffle(builder: Emitter, left: Value, right: Value, picks: list[int]) -> Value:
    mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
    ref = builder.assign(f"shufflevector {left.typed}, {right.typed}, {mask}")
    return replace(left, ref=ref, lanes=len(picks))
