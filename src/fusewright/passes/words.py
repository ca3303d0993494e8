"""Shortens the depth of a product of narrow integers, where a CPU multiplies several at a time.

Two or four elements of a row make one int32, and so do the same ones of a column. What is left is a
product of int32s with the target's `word_dot` in place of the multiplication, and it is tiled like
any other. A word takes an element from each half or quarter of the depth, so all are read in order.
"""

from __future__ import annotations

import functools

from fusewright.ir import Cast, DType, Matmul, TensorOp, TensorView, ops
from fusewright.ir.products import dot, factor
from fusewright.ir.queries.kinds import viewed
from fusewright.targets import host_target

_FITTING = {8: (DType.BOOL, DType.INT8), 16: (DType.BOOL, DType.INT8, DType.UINT8, DType.INT16)}
_MIN_SIDE = 8  # With fewer rows or columns, making the words costs what it saves.
_MIN_WORDS = 4  # Then no part of the depth is empty.
_MAX_DEPTH_OF_BYTES = 2**15  # An int32 holds the sum of so many products of two bytes.


def multiply_in_words(op: TensorOp) -> list[TensorView] | None:
    """A rule for `sweep`. A result that is no wider than an int32 may wrap around."""
    word_dot = host_target().word_dot
    if not isinstance(op, Matmul) or op.output.dtype.kind not in "iu" or not word_dot:
        return None
    (name, bits), ((_, a), (_, b)) = word_dot, op.operands
    dtype, types, is_positive = a.dtype, list(map(_own_type, (a, b))), a.fusion.shapes.is_positive
    fits = dtype.bits <= bits or all(x in _FITTING[bits] for x in types)
    if min(a.ndim, b.ndim) < 2 or not fits:
        return None
    depth, count = a.shape[-1], 32 // bits
    spare = (a.shape[-2].at_most(b.shape[-1]) - _MIN_SIDE).at_most(depth - _MIN_WORDS * count)
    if not is_positive(spare + 1):
        return None
    if dtype.bits > 32 and (DType.INT16 in types or is_positive(depth - _MAX_DEPTH_OF_BYTES)):
        return None
    is_ragged = is_positive(depth - depth // count * count)
    words = _as_words(a, -1, bits, is_ragged), _as_words(b, -2, bits, is_ragged)
    (left, right), at = ops.line_up(*words)
    return [ops.cast(dot(factor(left), factor(right), at, multiply=name), dtype)]


def _own_type(x: TensorView) -> DType:
    """That which its elements had before they were widened."""
    source = viewed(x)[0]
    is_widened = isinstance(source.op, Cast) and source.op.source.dtype.bits < x.dtype.bits
    return source.op.source.dtype if source.op and is_widened else x.dtype


def _as_words(x: TensorView, axis: int, bits: int, is_ragged: bool) -> TensorView:
    """A last part that is short is filled with zeros."""
    fusion, axis, length, count = x.fusion, x.ndim + axis, x.shape[axis], 32 // bits
    size, wide = length.ceil_div(count), ops.cast(x, DType.INT32)
    number = functools.partial(fusion.constant, dtype=DType.INT32)
    parts = []
    for at in range(count):
        is_last = at == count - 1
        extent = length - size * at if is_last and is_ragged else size
        window = ops.Window(size * at if at else 0, 1, extent)
        part = ops.slice_(wide, [window if each == axis else None for each in range(x.ndim)])
        if not is_last:
            part = ops.elementwise("bitwise_and", part, number(2**bits - 1))
        elif is_ragged:
            places = [(0, size) if each == axis else None for each in range(x.ndim)]
            part = ops.pad(part, places, number(0))
        parts.append(ops.elementwise("left_shift", part, number(bits * at)) if at else part)
    return functools.reduce(functools.partial(ops.elementwise, "bitwise_or"), parts)
