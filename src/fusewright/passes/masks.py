"""Leaves a search of a long mask to NumPy, if that mask is in memory already.

NumPy stops at what it looks for, with no thread to start, and reads bytes as fast as a kernel does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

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
from fusewright.ir.queries.kinds import viewed
from fusewright.passes.dead_code import remove_dead_code
from fusewright.passes.sweep import sweep

_MIN_ELEMENTS = 2**17
_METHODS = {"max": "any", "min": "all", "argmax": "argmax", "argmin": "argmin"}


@dataclass(frozen=True, slots=True)
class Search:
    method: str

    def __call__(self, mask: Any) -> Any:
        return np.asarray(getattr(mask, self.method)())


def search_in_numpy(fusion: Fusion) -> None:
    if any(x.dtype is DType.BOOL for x in fusion.inputs):
        sweep(fusion, [_as_host_call])
        remove_dead_code(fusion)


def _as_host_call(op: TensorOp) -> list[TensorView] | None:
    if not isinstance(op, Reduction) or op.name not in _METHODS or op.output.shape:
        return None
    mask, *labels = (x for _, x in op.operands)
    fusion, method = mask.fusion, _METHODS[op.name]
    if mask.dtype is not DType.BOOL or viewed(mask)[0].op or not is_one_run(mask):
        return None
    if labels and (op.output.uses or op.output in fusion.results or not _numbers(labels[0], mask)):
        return None
    if not fusion.shapes.is_positive(math.prod(mask.shape, start=fusion.size(1)) - _MIN_ELEMENTS):
        return None
    dtype = DType.INT64 if labels else DType.BOOL
    (found,) = ops.host_call(fusion, method, Search(method), [mask], [(dtype, ())])
    if not labels:
        return [found]
    unread = ops.full((), fusion.constant(False, DType.BOOL))
    return [unread, ops.cast(found, labels[0].dtype)]


def _numbers(labels: TensorView, mask: TensorView) -> bool:
    """Whether the labels count the mask's elements from 0, in the order of memory."""
    if labels.layout.unit != mask.layout.unit or not viewed(mask)[0].has_default_layout:
        return False
    while isinstance(labels.op, Broadcast | Reshape | Cast):
        if labels.dtype not in (DType.INT32, DType.INT64):
            return False
        labels = labels.op.source
    return isinstance(labels.op, Iota)
