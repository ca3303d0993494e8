"""What a mask selects, side by side: `x[mask]` and the positions of `nonzero`.

One kernel counts, and a later one stores. The count becomes a size by way of a host op, as every
size does that depends on values.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.hosting import host
from fusewright.frontends.numpy.library import indexing
from fusewright.frontends.numpy.library.operands import Operand, as_array, load
from fusewright.frontends.numpy.library.registry import records
from fusewright.frontends.numpy.record.tape import Shape, Value
from fusewright.frontends.numpy.record.trace import Trace

_BOOL, _INDEX = np.dtype(bool), np.dtype(np.int64)
_MIN_ELEMENTS = 2**12
_MIN_ROW = 16
_MAX_RECENT = 4


def is_worth_counting(trace: Trace, shape: Shape) -> bool:
    """On few elements, NumPy does all the work in the time that it takes to learn a size."""
    return not trace.is_on_gpu and bool(shape) and math.prod(shape) >= _MIN_ELEMENTS


def compress(trace: Trace, mask: Value, x: Value) -> Value:
    return trace.tape.compress(mask, x, _count(trace, mask))


def _count(trace: Trace, mask: Value) -> Any:
    """What one mask selects from several arrays has one size."""
    tape, known = trace.tape, trace.memo.setdefault(_count, [])
    for earlier, size in known[-_MAX_RECENT:]:
        if tape.are_equal(earlier, mask):
            return size
    total = tape.reduce("sum", tape.cast(mask, _INDEX), tuple(range(len(mask.shape))))
    size, _ = host.probe(trace, _as_extent, "count", [Array.of(total).decayed()], {}).shape
    known.append((mask, size))
    return size


def _as_extent(count: Any) -> Any:
    return np.empty((count, 0), bool)


def _mask_of(trace: Trace, a: Operand) -> Value:
    if not is_worth_counting(trace, (x := as_array(trace, a)).shape):
        raise Abandon("looks for few elements, or on a GPU")
    mask = load(trace, x, _BOOL)
    # The one thread that stores the positions then reads bytes, and not all that they come from.
    return mask if mask.ref < 0 else trace.tape.segment_boundary(mask)


@records(np.nonzero, method="nonzero", folds=True)
def nonzero(trace: Trace, a: Operand) -> tuple[Array, ...]:
    return _positions(trace, _mask_of(trace, a))


def _positions(trace: Trace, mask: Value) -> tuple[Array, ...]:
    tape, rank = trace.tape, len(mask.shape)
    if mask.shape[-1] < _MIN_ROW:
        raise Abandon("looks for positions in short rows")
    lines = (
        tape.unsqueeze(tape.iota(size), tuple(at for at in range(rank) if at != axis))
        for axis, size in enumerate(mask.shape)
    )
    return tuple(Array.of(compress(trace, mask, line)) for line in lines)


@records(np.flatnonzero, folds=True)
def _flatnonzero(trace: Trace, a: Operand) -> Array:
    tape, mask = trace.tape, _mask_of(trace, a)
    return Array.of(
        compress(trace, mask, tape.reshape(tape.iota(math.prod(mask.shape)), mask.shape))
    )


def getitem(trace: Trace, x: Array, index: Operand) -> Any:
    """With a mask for only some of the axes, which stands for its `nonzero`."""
    items = list(index) if type(index) is tuple else [index]
    masks = [at for at, item in enumerate(items) if isinstance(item, Array) and item.dtype == _BOOL]
    others = (item for at, item in enumerate(items) if at not in masks)
    if len(masks) != 1 or not all(type(item) in (slice, int) for item in others):
        raise Abandon("selects by a mask, next to something that is no slice or integer")
    mask = items[axis := masks[0]]
    is_fitting = mask.shape and mask.shape == x.shape[axis : axis + mask.ndim]
    if not (is_fitting and is_worth_counting(trace, mask.shape)):
        raise Abandon("selects from few elements, or by a mask of another shape")
    items[axis : axis + 1] = _positions(trace, mask.read(trace.tape))
    return indexing.getitem(trace, x, tuple(items))
