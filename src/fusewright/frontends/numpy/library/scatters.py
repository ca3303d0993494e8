"""Stores through arrays of indices: `x[i] = y`, `put_along_axis` and the ufuncs' `at`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusewright.frontends.common.indices import are_adjacent, place
from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import indexing, reductions, scans
from fusewright.frontends.numpy.library.operands import (
    DType,
    Operand,
    as_array,
    assignable,
    is_number,
    load,
    traced_value,
)
from fusewright.frontends.numpy.library.registry import Recorder, adapt, records
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Shape, Value, broadcast_shapes
from fusewright.frontends.numpy.record.trace import Trace

_INDEX = np.dtype(np.int64)
_WRAPPING = np.add, np.subtract, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor

Places = list[Value | int]
"""For each axis of the target, its indices, or the axis of the values that it follows."""


def setitem(trace: Trace, x: Array, index: Operand, source: Operand) -> None:
    places, shape = _places(trace, x, index)
    value = indexing.without_leading_ones(trace, assignable(trace, source, x.dtype), len(shape))
    _store(trace, x, places, shape, value)


def at_recorder(ufunc: np.ufunc) -> Recorder | None:
    combining = np.add if ufunc is np.subtract else ufunc

    def record(trace: Trace, a: Operand, indices: Operand, b: Operand) -> None:
        places, shape = _places(trace, a, indices)
        value = _operand_of_at(trace, ufunc, a.dtype, b)
        if ufunc is np.subtract:
            value = trace.tape.elementwise("negative", value)
        kind = reductions.kind_for(reductions.UFUNCS[combining], a.dtype)
        _store(trace, a, places, shape, value, kind)

    return adapt(record, f"numpy.{ufunc.__name__}.at") if combining in scans.UFUNCS else None


def _operand_of_at(trace: Trace, ufunc: np.ufunc, dtype: DType, b: Operand) -> Value:
    """It keeps its own type in NumPy, even as a Python number, and each result is cast back."""
    own = np.asarray(traced_value(b)).dtype if is_number(b) else (b := as_array(trace, b)).dtype
    loop = ufunc.resolve_dtypes((dtype, own, None))
    are_integers = {dtype.kind, loop[0].kind} <= set("iu")
    is_own = set(loop) == {dtype} and (dtype.kind != "c" or ufunc in (np.add, np.subtract))
    if is_own or (are_integers and ufunc in _WRAPPING):
        return trace.tape.cast(load(trace, b, own), dtype)
    # A wider sum of two narrow numbers rounds to the narrow sum.
    is_known = is_number(b) and not (isinstance(b, Symbol) and b.computed)
    are_floats = dtype.kind == loop[-1].kind == "f" and ufunc in _WRAPPING
    if is_known and are_floats and trace.evaluate(_is_exact, b, dtype):
        return load(trace, b, dtype)
    raise Abandon(f"has {ufunc.__name__}.at work in another type than its array's")


@np.errstate(over="ignore")
def _is_exact(number: Any, dtype: DType) -> bool:
    return bool(float(dtype.type(number)) == float(number))


@records(np.put_along_axis)
def _put_along_axis(
    trace: Trace, arr: Operand, indices: Operand, values: Operand, axis: Any
) -> None:
    _require_target(trace, arr)
    if axis is None:
        raise Abandon("calls put_along_axis with no axis")
    _, axis, index = indexing.along_axis(trace, arr, indices, axis)
    shape = (*arr.shape[:axis], index.shape[axis], *arr.shape[axis + 1 :])
    if broadcast_shapes([index.shape, shape]) != shape:
        raise Abandon("calls put_along_axis with indices that repeat the array's lines")
    places: Places = list(range(arr.ndim))
    places[axis] = trace.tape.check_index(index, arr.shape[axis])
    _store(trace, arr, places, shape, assignable(trace, values, arr.dtype))


def _require_target(trace: Trace, x: Operand) -> None:
    """Only NumPy stores through a view of an argument without going over all of that view."""
    is_plain = isinstance(x, Array) and not x.is_scalar and not trace.is_on_gpu
    if not is_plain or (x.origin and x.storage.is_external):
        raise Abandon("stores through indices into a view of an argument, or on a GPU")


def _places(trace: Trace, x: Operand, index: Operand) -> tuple[Places, Shape]:
    """And the shape that `x[index]` has."""
    _require_target(trace, x)
    tape, given = trace.tape, indexing.items_of(trace, index)
    gaps = [at for at, item in enumerate(given) if item is ...]
    missing, arrays = x.ndim - len(given) + len(gaps), [a for a in given if isinstance(a, Array)]
    is_plain = all(item is ... or not _is_basic(item) or _is_whole(item) for item in given)
    if missing < 0 or len(gaps) > 1 or not is_plain or any(a.dtype.kind == "b" for a in arrays):
        raise Abandon("stores through an index that has a mask, a new axis or a part of an axis")
    if not any(array.shape for array in arrays):
        raise Abandon("stores at one computed position")
    gap = gaps[0] if gaps else len(given)
    items = [*given[:gap], *[slice(None)] * missing, *given[gap + 1 :]]

    advanced = [at for at, item in enumerate(given) if not _is_basic(item)]
    indexed = [axis for axis, item in enumerate(items) if not _is_basic(item)]
    shared = broadcast_shapes([array.shape for array in arrays])
    of_indices, of_whole = place(x.ndim, indexed, len(shared), are_adjacent(advanced))
    extents = [x.shape[axis] for axis in of_whole]
    shape = (*extents[: of_indices.start], *shared, *extents[of_indices.start :])
    places: Places = []
    for axis, (size, item) in enumerate(zip(x.shape, items, strict=True)):
        if axis in of_whole:
            places.append(of_whole[axis])
            continue
        if isinstance(item, Array):
            value = tape.check_index(assignable(trace, item, _INDEX), size)
        else:
            value = tape.tensor(tape.scalar(indexing.single(size, item).start, _INDEX))
        others = (*range(of_indices.stop - len(value.shape)), *range(of_indices.stop, len(shape)))
        places.append(tape.unsqueeze(value, others))
    return places, shape


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice)


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _store(
    trace: Trace, x: Array, places: Places, shape: Shape, value: Value, kind: str | None = None
) -> None:
    tape = trace.tape
    if len(value.shape) > len(shape) or broadcast_shapes([value.shape, shape]) != shape:
        raise Abandon("stores values whose shape does not fit their indices")
    x.update(tape, tape.store_at(x.read(tape), places, value, kind))
