"""The ufuncs' `reduceat`, as a scatter of each element to the segment that it lies in."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import bisection, reductions
from fusewright.frontends.numpy.library.operands import Operand, as_array, load, miniature
from fusewright.frontends.numpy.library.registry import Recorder, adapt
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir import DType
from fusewright.ir.core.reducers import RUNNING

UFUNCS = np.add, np.maximum, np.minimum

_INDEX = np.dtype(np.int64)
_MIN_WIDTH = 8  # The elements side by side that repay the search for their segment.


def _model(axis: int, x: Any) -> Any:
    return np.add.reduceat(x, [0, 0], axis)


def reduceat_recorder(ufunc: np.ufunc) -> Recorder:
    def record(trace: Trace, array: Operand, indices: Operand, axis: Any = 0) -> Array:
        tape, x, given = trace.tape, as_array(trace, array), as_array(trace, indices)
        is_plain = x.dtype.kind in "biuf" and x.dtype != np.float16 and x.shape and x.size
        if trace.is_on_gpu or not is_plain or given.ndim != 1 or given.dtype.kind != "i":
            raise Abandon("reduces segments on a GPU, or of an unusual type")
        axis, count = normalize_axis_index(axis, x.ndim), given.size
        length, width = x.shape[axis], math.prod(x.shape[axis + 1 :])
        if count < 2 or width < _MIN_WIDTH or not x.is_contiguous:
            raise Abandon("reduces segments that NumPy can go through in order")

        dtype = ufunc.reduceat(miniature(x), [0], axis).dtype
        wide = np.dtype(np.float64) if ufunc is np.add and dtype.kind == "f" else dtype
        kind = reductions.kind_for(reductions.UFUNCS[ufunc], dtype)
        others = tuple(at for at in range(x.ndim) if at != axis)
        starts, zero = load(trace, given, _INDEX), tape.scalar(0, _INDEX)
        tape.forbid(tape.elementwise("less", starts, zero))
        after = bisection.bisect(trace, starts, tape.iota(length), "right")
        owners = tape.elementwise("subtract", after, tape.scalar(1, _INDEX))
        places = [tape.unsqueeze(owners, others) if at == axis else at for at in range(x.ndim)]
        shape = tuple(count if at == axis else n for at, n in enumerate(x.shape))
        blank = tape.full(shape, RUNNING[kind].identity[0](DType.of(wide)).real, wide)
        elements = load(trace, x, dtype)
        totals = tape.cast(tape.store_at(blank, places, tape.cast(elements, wide), kind), dtype)

        # A segment with no elements gives the one at its start.
        is_empty = tape.elementwise("equal", *bisection.neighbours(tape, starts))
        is_empty = tape.pad(is_empty, [(0, 1)], tape.scalar(False, is_empty.dtype))
        firsts = tape.lookup(elements, axis, starts)
        value = tape.where(tape.unsqueeze(is_empty, others), firsts, totals)
        model = functools.partial(_model, axis)
        return Array.as_made_by(value, model, x)

    return adapt(record, f"numpy.{ufunc.__name__}.reduceat")
