"""Removes copies, and pairs of ops of which the second undoes the first."""

from __future__ import annotations

import numpy as np

from fusewright import ir
from fusewright.analysis import costs
from fusewright.analysis.windows import are_apart, are_same, window_in
from fusewright.ir import DType, TensorOp, TensorView, ops
from fusewright.ir.queries.kinds import viewed


def cancel(op: TensorOp) -> list[TensorView] | None:
    """Apply the first of these that fits:

    copy(x)                     ->  x
    permute(permute(x, p), q)   ->  permute(x, q of p), which may be a copy
    cast(cast(x, wide), t)      ->  cast(x, t), which may be x itself
    squeeze(broadcast(x, a), a) ->  x, and the same the other way round
    pad(slice(x, w), w, x)      ->  x, which is how `x[w] += y` ends
    slice(pad(y, v, x), w)      ->  slice(x, w), if the windows are known to lie apart
    """
    if ir.is_plain_copy(op):
        return [op.source]
    if isinstance(op, ir.Pad) and isinstance(base := op.inputs[1], TensorView):
        return [base] if _puts_back(op, base) else None
    if isinstance(op, ir.Slice | ir.Select) and (under := _past_pad(op)):
        return [under]
    inner = op.source.op if isinstance(op, ir.View | ir.Cast) else None
    match op, inner:
        case ir.Copy(order=order), ir.Copy() as first:
            return [ops.permute(first.source, ir.permute(first.order, order))]
        case ir.Cast(), ir.Cast() as first if _is_lossless(first.source.dtype, first.output.dtype):
            return [ops.cast(first.source, op.output.dtype)]
        case (ir.Squeeze(), ir.Broadcast() as first) | (ir.Broadcast(), ir.Squeeze() as first):
            return [first.source] if first.parameter == op.parameter else None
    return None


def _past_pad(view: TensorOp) -> TensorView | None:
    """A long chain of pads will be one array, and is best read as that."""
    pad = view.source.op
    if not isinstance(pad, ir.Pad) or not isinstance(base := pad.inputs[1], TensorView):
        return None
    bottom: ir.Val = base
    for _ in range(costs.MOST_FUSED_UPDATES):
        bottom = bottom.definition.inputs[1] if isinstance(bottom.definition, ir.Pad) else bottom
    if isinstance(bottom.definition, ir.Pad) or base.layout.unit != pad.output.layout.unit:
        return None
    if not are_apart(view.output, window_in(pad.output, pad), may_assume=False):
        return None
    (twin,) = view.output.twins()
    type(view)([base, *view.inputs[1:]], [twin], view.parameter)
    return twin


def _puts_back(pad: ir.Pad, base: TensorView) -> bool:
    units = tuple(axis.is_broadcast for axis in pad.output.root_domain)
    is_alike = viewed(pad.source)[0] is viewed(base)[0] and pad.source.layout.unit == units
    return is_alike and are_same(pad.source, window_in(base, pad), may_assume=False)


def _is_lossless(narrow: DType, wide: DType) -> bool:
    """A trip through a type that rounds must stay, as the user may rely on the rounding."""
    if narrow.kind in "iu" and wide.is_inexact:  # NumPy calls int64 to float64 safe.
        return narrow.bits < wide.part.bits
    return bool(np.can_cast(narrow.numpy, wide.numpy))
