"""Halves the depth of a product of narrow integers, where a CPU multiplies them in pairs.

Two elements of a row make one int32, and so do the same two of a column. What is left is a product
of int32s with another instruction in place of the multiplication, and it is tiled like any other.
The first half of the depth is paired with the second, so that both are read in order.
"""

from __future__ import annotations

from fusewright.ir import Cast, DType, Matmul, TensorOp, TensorView, ops
from fusewright.ir.products import dot, factor
from fusewright.ir.queries.kinds import viewed
from fusewright.targets import host_target

_FITTING = DType.BOOL, DType.INT8, DType.UINT8, DType.INT16
_MIN_SIDE = 8  # With fewer rows or columns, or less depth, pairing costs what it saves.
_MAX_DEPTH_OF_BYTES = 2**15  # An int32 holds the sum of so many products of two bytes.


def multiply_in_pairs(op: TensorOp) -> list[TensorView] | None:
    """A rule for `sweep`. A result that is no wider than an int32 may wrap around."""
    if not isinstance(op, Matmul) or op.output.dtype.kind not in "iu" or host_target().is_arm:
        return None
    (_, a), (_, b) = op.operands
    dtype, types, is_positive = a.dtype, list(map(_own_type, (a, b))), a.fusion.shapes.is_positive
    if min(a.ndim, b.ndim) < 2 or not (dtype.bits <= 16 or all(x in _FITTING for x in types)):
        return None
    depth = a.shape[-1]
    if not is_positive(a.shape[-2].at_most(b.shape[-1]).at_most(depth) - _MIN_SIDE + 1):
        return None
    if dtype.bits > 32 and (DType.INT16 in types or is_positive(depth - _MAX_DEPTH_OF_BYTES)):
        return None
    is_odd = is_positive(depth - depth // 2 * 2)
    (left, right), at = ops.line_up(_paired(a, -1, is_odd), _paired(b, -2, is_odd))
    return [ops.cast(dot(factor(left), factor(right), at, multiply="dot_pairs"), dtype)]


def _own_type(x: TensorView) -> DType:
    """That which its elements had before they were widened."""
    source = viewed(x)[0]
    is_widened = isinstance(source.op, Cast) and source.op.source.dtype.bits < x.dtype.bits
    return source.op.source.dtype if source.op and is_widened else x.dtype


def _paired(x: TensorView, axis: int, is_odd: bool) -> TensorView:
    """An odd element out is paired with a zero."""
    fusion, axis, length = x.fusion, x.ndim + axis, x.shape[axis]
    half, words = length.ceil_div(2), ops.cast(x, DType.INT32)
    low, high = (
        ops.slice_(words, [window if at == axis else None for at in range(x.ndim)])
        for window in (
            ops.Window(0, 1, half),
            ops.Window(half, 1, length - half if is_odd else half),
        )
    )
    zero, width, mask = (fusion.constant(number, DType.INT32) for number in (0, 16, 0xFFFF))
    if is_odd:
        high = ops.pad(high, [(0, half) if at == axis else None for at in range(x.ndim)], zero)
    halves = ops.elementwise("bitwise_and", low, mask), ops.elementwise("left_shift", high, width)
    return ops.elementwise("bitwise_or", *halves)
