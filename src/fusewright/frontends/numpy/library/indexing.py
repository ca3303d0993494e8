"""`x[index]` and `x[index] = value`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import Array
from fusewright.frontends.numpy.library import host
from fusewright.frontends.numpy.library.operands import (
    Operand,
    as_array,
    as_operand,
    example,
    load,
)
from fusewright.frontends.numpy.library.registry import records
from fusewright.frontends.numpy.tape import Value
from fusewright.frontends.numpy.trace import Trace
from fusewright.ir.dtypes import Array as NDArray

_INDEX = np.dtype(np.int64)
_WHOLE = slice(None)

Item = int | slice | Array | Any  # The last is None or an ellipsis.


def _items(trace: Trace, index: Operand) -> list[Item]:
    items: list[Item] = []
    for item in index if type(index) is tuple else (index,):
        if type(item) in (list, tuple, range):
            item = as_array(trace, item)
            item = item if item.size else Array.of(trace.tape.full(item.shape, 0, _INDEX))
        elif not isinstance(item, Array):
            item = trace.concrete(item)
        if isinstance(item, bool | np.bool_):
            raise Abandon("indexes by a boolean")
        if isinstance(item, Array) and item.dtype.kind not in "biu":
            raise IndexError("an index array must hold integers or booleans")
        is_integer = not (item is None or item is ... or isinstance(item, slice | Array))
        items.append(operator.index(item) if is_integer else item)
    return items


def _range(extent: int, item: slice) -> range | None:
    """The positions that `item` selects, or None if it is `:`, which selects all at any size."""
    if item == _WHOLE:
        return None
    positions = range(extent)[item]
    if len(positions) > 1:
        return positions
    return range(positions[0], positions[0] + 1) if positions else range(0)


def slice_axis(x: Array, axis: int, item: slice) -> Array:
    return x.slice(tuple(_range(n, item) if a == axis else None for a, n in enumerate(x.shape)))


def _view(x: Array, items: list[Item]) -> tuple[Array, int]:
    """Apply the basic items. An index array leaves its axis whole, and that axis is returned."""
    unnamed = x.ndim - sum(item is not None and item is not ... for item in items)
    ellipses = [position for position, item in enumerate(items) if item is ...]
    if unnamed < 0 or len(ellipses) > 1:
        raise IndexError("too many indices")
    gap = ellipses[0] if ellipses else len(items)

    ranges: list[range | None] = []
    dropped, inserted = [], []
    rank = lookup_axis = 0
    for item in [*items[:gap], *[_WHOLE] * unnamed, *items[gap + 1 :]]:
        axis = len(ranges)
        if isinstance(item, int):
            position = range(x.shape[axis])[item]
            ranges.append(range(position, position + 1))
            dropped.append(axis)
            continue
        if item is None:
            inserted.append(rank)
        elif isinstance(item, slice):
            ranges.append(_range(x.shape[axis], item))
        else:
            ranges.append(None)
            lookup_axis = rank
        rank += 1

    view = x.slice(tuple(ranges), tuple(dropped))
    return view.unsqueeze(tuple(inserted)) if inserted else view, lookup_axis


def _index_arrays(items: list[Item]) -> list[Array]:
    arrays = [item for item in items if isinstance(item, Array)]
    if any(array.dtype.kind == "b" for array in arrays):
        raise Abandon("selects by a mask, so that a shape depends on an array's values")
    return arrays


def getitem(trace: Trace, x: Array, index: Operand) -> Any:
    tape, items = trace.tape, _items(trace, index)
    arrays = _index_arrays(items)
    if len(arrays) > 1:
        if any(array.is_scalar for array in arrays) and _keeps_axes(x, items):
            raise Abandon("takes a view at a position that is computed from arrays")
        return host.probe(trace, operator.getitem, "getitem", [x, tuple(items)], {})
    view, axis = _view(x, items)
    is_element = not any(item is ... for item in items)
    if not arrays:
        return Array.of(view.read(tape)).decayed() if is_element and not view.shape else view

    (indices,) = arrays
    value = tape.lookup(view.read(tape), axis, load(trace, indices, _INDEX))
    if is_element and not value.shape:
        return Array.of(value).decayed()
    if indices.is_scalar:
        return view.twin(value)  # An integer selects a view, but we do not know which.
    # Integers count as index arrays here. If a slice separates those, their axes come first.
    advanced = [position for position, item in enumerate(items) if isinstance(item, int | Array)]
    if advanced[-1] - advanced[0] >= len(advanced):
        front = range(axis, axis + indices.ndim)
        value = tape.permute(value, (*front, *range(axis), *range(front.stop, len(value.shape))))
    is_plain = axis == 0 and all(
        a.storage.is_layout_known and a.is_contiguous for a in (x, indices)
    )
    return Array.of(value, is_known=is_plain)


def _keeps_axes(x: Array, items: list[Item]) -> bool:
    return len(items) != x.ndim or not all(isinstance(item, int | Array) for item in items)


def setitem(trace: Trace, x: Array, index: Operand, source: Operand) -> None:
    tape, items = trace.tape, _items(trace, index)
    if len(items) == 1 and isinstance(items[0], Array) and items[0].dtype.kind == "b":
        _assign_by_mask(trace, x, items[0], source)
    elif arrays := _index_arrays(items):
        if all(array.is_scalar for array in arrays):  # Most likely in a loop, copying each time.
            raise Abandon("assigns at a position that is computed from arrays")
        updated = host.probe(trace, _assigned, "setitem", [x, tuple(items), source], {})
        x.write(tape, updated.read(tape))
    else:
        target, _ = _view(x, items)
        if not _is_written_back(target, source):
            value = _assignable(trace, source, x.dtype)
            if value.shape and not target.shape and not any(item is ... for item in items):
                raise Abandon("assigns an array to an element")
            if len(value.shape) > target.ndim and not isinstance(source, Array):
                raise Abandon("assigns a list that is nested too deeply")
            target.write(tape, _without_leading_ones(trace, value, target.ndim))


def _is_written_back(target: Array, source: Operand) -> bool:
    """`x[1:] += y` ends by assigning the view that it has just updated to itself."""
    return (
        isinstance(source, Array)
        and source.storage is target.storage
        and source.storage.version > 0
        and not source.is_broadcast
        and source.region() == target.region()
    )


def _assignable(trace: Trace, source: Operand, dtype: np.dtype[Any]) -> Value:
    if type(source) in (list, tuple, range):
        return load(trace, as_array(trace, source, dtype), dtype)
    source = as_operand(trace, source)
    if isinstance(example(source), np.generic) and dtype.kind in "iu":
        element = np.empty(1, dtype)
        element[0] = trace.concrete(source)  # This checks the range, as a cast would not.
        source = element[0]
    return load(trace, source, dtype)


def _without_leading_ones(trace: Trace, value: Value, rank: int) -> Value:
    extra = tuple(range(len(value.shape) - rank))
    if any(value.shape[axis] != 1 for axis in extra):
        raise ValueError("the value has more axes than its destination")
    return trace.tape.squeeze(value, extra) if extra else value


def _assign_by_mask(trace: Trace, x: Array, mask: Array, source: Operand) -> None:
    tape, value = trace.tape, _assignable(trace, source, x.dtype)
    if value.shape or mask.shape != x.shape[: mask.ndim]:
        raise Abandon("assigns an array through a mask, or uses a mask of another shape")
    selected = tape.unsqueeze(mask.read(tape), tuple(range(mask.ndim, x.ndim)))
    x.write(tape, tape.where(selected, value, x.read(tape)))


def _assigned(array: NDArray, index: Any, source: Any) -> NDArray:
    updated = array.copy()
    updated[index] = source
    return updated


@records(method="fill")
def _fill(trace: Trace, a: Array, value: Operand) -> None:
    filler = _assignable(trace, value, a.dtype)
    if filler.shape or a.is_scalar:
        raise Abandon("fills with an array, or fills a scalar")
    a.write(trace.tape, filler)


@records(np.copyto)
def _copyto(trace: Trace, dst: Operand, src: Operand) -> None:
    if not all(isinstance(x, Array) and not x.is_scalar for x in (dst, src)):
        raise Abandon("calls numpy.copyto with something that is not an array")
    np.copyto(np.empty(0, dst.dtype), np.empty(0, src.dtype))
    setitem(trace, dst, ..., src)


@records(np.take, method="take", folds=True)
def take(trace: Trace, a: Operand, indices: Operand, axis: Any = None) -> Array:
    tape, x, positions = trace.tape, as_array(trace, a), as_array(trace, indices)
    if not x.shape or positions.dtype.kind == "b" or not np.can_cast(positions.dtype, _INDEX):
        raise Abandon("calls take on a scalar, or with indices that are not integers")
    value = x.read(tape)
    if axis is None:
        value, axis = tape.reshape(value, (x.size,)), 0
    axis = normalize_axis_index(axis, len(value.shape))
    return Array.of(tape.lookup(value, axis, load(trace, positions, _INDEX))).decayed()


def _along_axis(trace: Trace, x: Array, indices: Operand, axis: Any) -> tuple[Value, int, Value]:
    """The array, the axis and the indices of a call that goes along one axis."""
    if not isinstance(x, Array) or not isinstance(indices, Array) or x.is_scalar:
        raise Abandon("goes along the axis of something that is not an array")
    value = x.read(trace.tape)
    if axis is None:
        value, axis = trace.tape.reshape(value, (x.size,)), 0
    if indices.dtype.kind not in "iu" or indices.ndim != len(value.shape):
        raise IndexError("the indices must be integers, with as many axes as the array")
    return value, normalize_axis_index(axis, len(value.shape)), load(trace, indices, _INDEX)


@records(np.take_along_axis)
def take_along_axis(trace: Trace, arr: Operand, indices: Operand, axis: Any = -1) -> Array:
    return Array.of(trace.tape.gather(*_along_axis(trace, arr, indices, axis)), is_known=False)


@records(np.put_along_axis)
def put_along_axis(
    trace: Trace, arr: Operand, indices: Operand, values: Operand, axis: Any
) -> None:
    if axis is None:
        raise Abandon("calls put_along_axis with no axis")
    operands = _along_axis(trace, arr, indices, axis)
    arr.write(trace.tape, trace.tape.scatter(*operands, _assignable(trace, values, arr.dtype)))
