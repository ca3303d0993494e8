"""Removes copies, and pairs of ops of which the second undoes the first."""

from __future__ import annotations

import numpy as np

from fusewright import ir
from fusewright.analysis.windows import are_same, window_under
from fusewright.ir import DType, TensorOp, TensorView, ops
from fusewright.ir.queries.kinds import viewed


def cancel(op: TensorOp) -> list[TensorView] | None:
    """Apply the first of these that fits:

    copy(x)                     ->  x
    permute(permute(x, p), q)   ->  permute(x, q of p), which may be a copy
    cast(cast(x, wide), t)      ->  cast(x, t), which may be x itself
    squeeze(broadcast(x, a), a) ->  x, and the same the other way round
    pad(slice(x, w), w, x)      ->  x, which is how `x[w] += y` ends
    """
    if ir.is_plain_copy(op):
        return [op.source]
    if isinstance(op, ir.Pad) and isinstance(base := op.inputs[1], TensorView):
        return [base] if _puts_back(op, base) else None
    inner = op.source.op if isinstance(op, ir.View | ir.Cast) else None
    match op, inner:
        case ir.Copy(order=order), ir.Copy() as first:
            return [ops.permute(first.source, ir.permute(first.order, order))]
        case ir.Cast(), ir.Cast() as first if _is_lossless(first.source.dtype, first.output.dtype):
            return [ops.cast(first.source, op.output.dtype)]
        case (ir.Squeeze(), ir.Broadcast() as first) | (ir.Broadcast(), ir.Squeeze() as first):
            return [first.source] if first.parameter == op.parameter else None
    return None


def _puts_back(pad: ir.Pad, base: TensorView) -> bool:
    units = tuple(axis.is_broadcast for axis in pad.output.root_domain)
    is_alike = viewed(pad.source)[0] is viewed(base)[0] and pad.source.layout.unit == units
    return is_alike and are_same(pad.source, window_under(pad), may_assume=False)


def _is_lossless(narrow: DType, wide: DType) -> bool:
    """A trip through a type that rounds must stay, as the user may rely on the rounding."""
    if narrow.kind in "iu" and wide.is_inexact:  # NumPy calls int64 to float64 safe.
        return narrow.bits < wide.part.bits
    return bool(np.can_cast(narrow.numpy, wide.numpy))
