"""Leaves a search of a long mask to NumPy, if that mask is in memory already.

NumPy stops at what it looks for, with no thread to start, and reads bytes as fast as a kernel does.
"""

from __future__ import annotations

import math

from fusewright.analysis.windows import is_one_run
from fusewright.ir import (
    Broadcast,
    Cast,
    DType,
    Fusion,
    Reduction,
    Reshape,
    TensorOp,
    TensorView,
    ops,
)
from fusewright.ir.core.exprs import Iota
from fusewright.ir.library_calls import LIBRARY_CALLS
from fusewright.ir.queries.kinds import viewed
from fusewright.passes.dead_code import remove_dead_code
from fusewright.passes.sweep import sweep

_MIN_ELEMENTS = 2**17
_SEARCHES = {"max": "any", "min": "all", "argmax": "argmax", "argmin": "argmin"}


def search_in_numpy(fusion: Fusion) -> None:
    if any(x.dtype is DType.BOOL for x in fusion.inputs):
        sweep(fusion, [_as_host_call])
        remove_dead_code(fusion)


def _as_host_call(op: TensorOp) -> list[TensorView] | None:
    """A position is found as an int32, and then cast to NumPy's type."""
    is_position = isinstance(op, Cast) and op.output.dtype is DType.INT64
    search = op.source.op if is_position else op
    if not isinstance(search, Reduction) or search.name not in _SEARCHES or op.output.shape:
        return None
    mask, *labels = (x for _, x in search.operands)
    if mask.dtype is not DType.BOOL or viewed(mask)[0].op or not is_one_run(mask):
        return None
    if is_position != bool(labels) or (is_position and op.source is not search.outputs[-1]):
        return None
    fusion, name = mask.fusion, _SEARCHES[search.name]
    excess = math.prod(mask.shape, start=fusion.size(1)) - _MIN_ELEMENTS
    if not all(_numbers(x, mask) for x in labels) or not fusion.shapes.is_positive(excess):
        return None
    return ops.host_call(fusion, name, LIBRARY_CALLS[name], [mask], [(op.output.dtype, ())])


def _numbers(labels: TensorView, mask: TensorView) -> bool:
    """Whether the labels count the mask's elements from 0, in the order of memory."""
    if labels.layout.unit != mask.layout.unit or not viewed(mask)[0].has_default_layout:
        return False
    while isinstance(labels.op, Broadcast | Reshape | Cast):
        if labels.dtype not in (DType.INT32, DType.INT64):
            return False
        labels = labels.op.source
    return isinstance(labels.op, Iota)
