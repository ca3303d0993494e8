"""Divides narrow signed integers by one number through its reciprocal, which is worked out once.

For `d > 0`, `x // d` is the floor of `(x + 1/2) / d`. That quotient is at least `1 / (2 * d)` from
a whole number, so the rounding of a float with a few more digits than `x` cannot change its floor.
That spares the steps which turn a truncated quotient into a floored one. Unsigned integers and
remainders gain nothing over `codegen.math.integers.quotient`.
"""

from __future__ import annotations

from fusewright.ir import DType, Elementwise, Scalar, TensorOp, TensorView, ops


def multiply_by_reciprocal(op: TensorOp) -> list[TensorView] | None:
    """A rule for `sweep`."""
    if not isinstance(op, Elementwise) or op.name != "floor_divide":
        return None
    (x, divisor), dtype, apply = op.inputs, op.output.dtype, ops.elementwise
    is_narrow = dtype.kind == "i" and dtype.bits <= 32
    if not (is_narrow and isinstance(x, TensorView) and isinstance(divisor, Scalar)):
        return None
    floats = DType.FLOAT32 if dtype.bits < 32 else DType.FLOAT64
    zero, half, one = (x.fusion.constant(number, floats) for number in (0, 0.5, 1))
    d = ops.cast(ops.full([1] * x.ndim, divisor), floats)
    is_zero = apply("equal", d, zero)
    reciprocal = apply("where", is_zero, zero, apply("divide", one, d))
    shifted = apply("add", ops.cast(x, floats), apply("copysign", half, d))
    quotient = ops.cast(apply("floor", apply("multiply", shifted, reciprocal)), dtype)
    if dtype is DType.INT32:  # The least one over -1 is out of range, and has to wrap around.
        is_negation = apply("equal", d, x.fusion.constant(-1, floats))
        quotient = apply("where", is_negation, apply("negative", x), quotient)
    return [quotient]
