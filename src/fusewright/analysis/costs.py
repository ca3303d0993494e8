"""Rough prices of ops: their *cost* to run, and their *size* to compile."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fusewright.ir import Cast, DType, Elementwise, Pad, Reduction, Scan, TensorOp, View
from fusewright.ir.core.exprs import Bisect, IndexedStore

if TYPE_CHECKING:
    from fusewright.analysis.stages import Stage

CHEAP = 5
"""A tensor of at most this cost, loads included, is computed again rather than stored."""

LARGE = 2**12
"""The elements past which going over an array costs more than a launch."""

SMALL_SHARE = 4
"""A part of a large array is small if the whole is more than so many times as large."""

MOST_FUSED_PIECES, MOST_FUSED_UPDATES = 4, 8
"""The pads of a longer join, or of a longer chain of updates, are better assigned one by one."""

TRIP = 12
"""What it costs to store an element in one kernel, and to load it in the next."""

MAX_STAGE_SIZE = 200
"""A stage stops growing at about this many ops, which bounds the time that LLVM takes."""

MAX_HOST_CALLS = 8
"""A kernel reads or feeds about so many at most. Their arrays all exist while it runs, where
NumPy might have freed each before it made the next."""

# A pad opens a branch, so it counts for more, and that also bounds how deeply branches nest.
_PAD_SIZE = 8

# What a stage's loops and buffers cost to compile, counted as ops.
_STAGE_SIZE, _REDUCTION_SIZE = 4, 16

_LANE_BY_LANE = 12  # The cost of a step that the lanes of a vector take in turn.
_PROBES = 8  # Of a typical bisection.


def cost_of(op: TensorOp) -> int:
    """Roughly, the instructions for one vector of elements."""
    if isinstance(op, Elementwise):
        is_complex = any(x.dtype.is_complex for _, x in op.operands)
        return op.op.cost * (4 if is_complex else 1)
    if isinstance(op, Reduction):
        return sum(reducer.cost for reducer, _ in op.parts)
    if isinstance(op, Scan):
        return op.reducer.cost + _LANE_BY_LANE
    if isinstance(op, IndexedStore | Bisect):
        return _LANE_BY_LANE * (_PROBES if isinstance(op, Bisect) else 1)
    return 0 if isinstance(op, View) else 2 if isinstance(op, Pad) else 1


def cost_of_stage(stage: Stage) -> int:
    return sum(cost_of(tensor.op) for tensor, _ in stage.recipes if tensor.op)


def short_sum(op: TensorOp | None) -> DType | None:
    """For a sum of narrow integers in a wide type, a narrow one that holds any 127 of them."""
    if not isinstance(op, Reduction) or op.name != "sum" or op.output.dtype.kind not in "iu":
        return None
    terms = op.source.op.source.dtype if isinstance(op.source.op, Cast) else op.output.dtype
    if terms.kind not in "biu" or 4 * terms.itemsize > op.output.dtype.itemsize:
        return None
    return DType.UINT8 if terms is DType.BOOL else DType(f"int{2 * terms.bits}")


def size_of(op: TensorOp) -> int:
    return 0 if isinstance(op, View) else _PAD_SIZE if isinstance(op, Pad) else 1


def size_of_stage(stage: Stage) -> int:
    size = sum(size_of(tensor.op) for tensor, _ in stage.recipes if tensor.op)
    return size + (_REDUCTION_SIZE if stage.carried else _STAGE_SIZE)
