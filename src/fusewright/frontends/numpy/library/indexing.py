"""`x[index]` and `x[index] = value`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusewright.frontends.common.indices import are_adjacent
from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.arrays.views import Pick
from fusewright.frontends.numpy.library.operands import (
    Operand,
    as_array,
    assignable,
    deliver,
    load,
    traced_value,
)
from fusewright.frontends.numpy.library.registry import records, require_default
from fusewright.frontends.numpy.record.known import MAX_ELEMENTS
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.spans import Span, position_in
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Tape, Value, broadcast_shapes
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.dtypes import Array as NDArray

_INDEX = np.dtype(np.int64)
_MAX_LISTED = 4
_MAX_VISITED = 2**15  # A kernel visits every element to store at a computed position.
_WHOLE = slice(None)

Item = int | Size | slice | Array | Any  # The last is None or an ellipsis.


def items_of(trace: Trace, index: Operand) -> list[Item]:
    items: list[Item] = []
    for item in index if type(index) is tuple else (index,):
        if type(item) is range and max(map(abs, (item.start, item.stop, item.step))) < 2**62:
            item = Array.of(trace.tape.arange(Span.of(item.start, item.stop, item.step)))
        elif _is_short_list(item) and all(map(_is_fixed, item)):  # Lifted, and no input.
            numbers = [trace.tape.full((1,), trace.concrete(each), _INDEX) for each in item]
            item = Array.of(trace.tape.concatenate(numbers, 0))
        elif type(item) in (list, tuple, range):
            item = as_array(trace, item)
            item = item if item.size else Array.of(trace.tape.full(item.shape, 0, _INDEX))
        elif not isinstance(item, Array | int):
            item = trace.integers(item)
        if isinstance(item, bool | np.bool_):
            raise Abandon("indexes by a boolean")
        if isinstance(item, Array) and item.dtype.kind not in "biu":
            raise IndexError("an index array must hold integers or booleans")
        is_integer = not (item is None or item is ... or isinstance(item, slice | Array | Size))
        items.append(operator.index(item) if is_integer else item)
    return items


def _is_short_list(item: Operand) -> bool:
    """Whether it names a few positions one by one, as in `a[[i, j]] = a[[j, i]]`."""
    if type(item) not in (list, tuple) or not 0 < len(item) <= _MAX_LISTED:
        return False
    return all(
        x.is_scalar and x.dtype.kind == "i"
        if isinstance(x, Array)
        else type(traced_value(x)) in (int, np.int64) and abs(traced_value(x)) < 2**62
        for x in item
    )


def _is_fixed(item: Operand) -> bool:
    return item.is_specialized if isinstance(item, Symbol) else not isinstance(item, Array)


def _range(extent: int, item: slice) -> Span | None:
    """The positions that `item` selects, or None if it is `:`, which selects all at any size."""
    return None if item.start is item.stop is item.step is None else Span.of_slice(extent, item)


def single(extent: int, index: Any) -> Span:
    if (position := position_in(extent, index)) is None:
        raise IndexError(f"the index {index} is out of range")
    return Span(position, 1)


def slice_axis(x: Array, axis: int, item: slice) -> Array:
    return x.slice(tuple(_range(n, item) if a == axis else None for a, n in enumerate(x.shape)))


def _view(x: Array, items: list[Item]) -> tuple[Array, list[int]]:
    """Apply the basic items. Each index array leaves its axis whole, and those axes are listed."""
    unnamed = x.ndim - sum(item is not None and item is not ... for item in items)
    ellipses = [position for position, item in enumerate(items) if item is ...]
    if unnamed < 0 or len(ellipses) > 1:
        raise IndexError("too many indices")
    gap = ellipses[0] if ellipses else len(items)

    ranges: list[Span | None] = []
    dropped, inserted, looked_up = [], [], []
    rank = 0
    for item in [*items[:gap], *[_WHOLE] * unnamed, *items[gap + 1 :]]:
        axis = len(ranges)
        if isinstance(item, int | Size):
            ranges.append(single(x.shape[axis], item))
            dropped.append(axis)
            continue
        if item is None:
            inserted.append(rank)
        elif isinstance(item, slice):
            ranges.append(_range(x.shape[axis], item))
        else:
            ranges.append(None)
            looked_up.append(rank)
        rank += 1

    view = x.slice(tuple(ranges), tuple(dropped))
    return view.unsqueeze(tuple(inserted)) if inserted else view, looked_up


def _index_arrays(items: list[Item]) -> list[Array]:
    arrays = [item for item in items if isinstance(item, Array)]
    if any(array.dtype.kind == "b" for array in arrays):
        raise Abandon("selects by a mask, so that a shape depends on an array's values")
    return arrays


def plain_view(x: Array, index: Any, integer: Callable[[Any], Any]) -> Array | None:
    """A quicker `_view`, for integers and slices of them. None unless it has an axis.

    `integer` gives an `int` or a `Size` for one, and None for anything else.
    """
    items, shape = index if type(index) is tuple else (index,), x.shape
    if len(items) > len(shape):
        return None
    ranges: list[Span | None] = [None] * len(shape)
    dropped = []
    for axis, item in enumerate(items):
        if type(item) is slice:
            start, stop, step = item.start, item.stop, item.step
            if start is stop is step is None:
                continue
            if start is not None and type(start) is not int and (start := integer(start)) is None:
                return None
            if stop is not None and type(stop) is not int and (stop := integer(stop)) is None:
                return None
            if step is not None and (type(step) is not int or not step):
                return None
            ranges[axis] = Span.of_slice(shape[axis], slice(start, stop, step))
        elif (item := integer(item)) is None or (at := position_in(shape[axis], item)) is None:
            return None
        else:
            ranges[axis] = Span(at, 1)
            dropped.append(axis)
    return x.slice(tuple(ranges), tuple(dropped)) if len(dropped) < len(shape) else None


def _integer(item: Operand) -> Any:
    if type(item) is Symbol:
        return None if item.size is None else item.size.current()
    return int(item) if type(item) in (int, np.int64) else None


def getitem(trace: Trace, x: Array, index: Operand) -> Any:
    tape, items = trace.tape, items_of(trace, index)
    arrays = _index_arrays(items)
    is_plain = len(items) <= x.ndim and not any(item is None or item is ... for item in items)
    # In CuPy a computed position is an array, and so gives a copy.
    picks = all(each.is_scalar and not tape.is_on_gpu(each.read(tape)) for each in arrays)
    if is_plain and picks and len(arrays) == 1 and slice in map(type, items):
        # The row is picked before it is sliced, so that a write to the view touches no other.
        axis = next(at for at, item in enumerate(items) if item is arrays[0])
        (row := x.pick(axis, _as_index(trace, arrays[0]))).read(tape)
        return _view(row, items[:axis] + items[axis + 1 :])[0]
    view, axes = _view(x, items)
    is_element = not any(item is ... for item in items)
    if not arrays:
        if is_element and not view.shape and _is_constant(view):
            return trace.concrete(view)[()]  # It may go on to be a shift, an axis or a condition.
        # An element of a CuPy array is a view.
        is_scalar = is_element and not view.shape and not tape.is_on_gpu(view.read(tape))
        return Array.of(view.read(tape)).decayed() if is_scalar else view

    if picks and (view.ndim > len(axes) or not is_element):
        for axis, position in reversed(list(zip(axes, arrays, strict=True))):
            view = view.pick(axis, _as_index(trace, position))
        view.read(tape)  # Checks the positions.
        return view
    value = _look_up(tape, view.read(tape), axes, [_as_index(trace, a) for a in arrays])
    if is_element and not value.shape:
        return Array.of(value).decayed()
    advanced = [
        position for position, item in enumerate(items) if isinstance(item, int | Size | Array)
    ]
    if not are_adjacent(advanced):
        front = range(axes[0], axes[0] + max(indices.ndim for indices in arrays))
        value = tape.permute(value, (*front, *range(axes[0]), *range(front.stop, len(value.shape))))
    return Array.as_made_by(
        value, functools.partial(_index_model, items), _sliced(x, items), *arrays
    )


def _sliced(x: Array, items: list[Item]) -> Array:
    """`x` after the slices among the `items`, with all its axes."""
    named = [item for item in items if item is not None]
    slices: list[Item] = [
        item if item is ... or isinstance(item, slice) else _WHOLE for item in named
    ]
    return _view(x, slices)[0]


def _index_model(items: list[Item], model: NDArray, *indices: NDArray) -> Any:
    """Index a model of what `_sliced` gives, with a model for each array among the `items`."""
    given = iter(indices)

    def small(item: Item) -> Any:
        if isinstance(item, Array):
            return next(given)
        return _WHOLE if isinstance(item, slice) else 0 if isinstance(item, int | Size) else item

    return model[tuple(map(small, items))]


def _as_index(trace: Trace, positions: Array) -> Value:
    """As in an assignment, an unsigned scalar does not wrap around to count from the end."""
    return assignable(trace, positions, _INDEX)


def _is_constant(x: Array) -> bool:
    source = x.storage.known_input
    is_picked = any(isinstance(step, Pick) for step in x.recipe()[1])
    if source is None or is_picked or any(x.is_argument for x in source.symbols):
        return False
    # Of a short array, Python can have an element that is still symbolic: see `known`.
    return source.array.size > MAX_ELEMENTS or all(x.is_specialized for x in source.symbols)


def _look_up(tape: Tape, table: Value, axes: list[int], indices: list[Value]) -> Value:
    """Index each of `axes`. The indices broadcast, and their axes stand where the first one was."""
    if len(axes) == 1:
        return tape.lookup(table, axes[0], indices[0])
    first, shape = axes[0], broadcast_shapes([index.shape for index in indices])
    rest = [axis for axis in range(first, len(table.shape)) if axis not in axes]

    # An index that only counts along its axis, as in `x[np.arange(n), labels]`, needs no lookup.
    followed: dict[int, int] = {}  # For an axis of the indices, the table's axis that it is.
    for axis, index in zip(axes, indices, strict=True):
        if index.counts and math.prod(index.shape) == table.shape[axis] > 1:
            along = len(shape) - len(index.shape) + index.shape.index(table.shape[axis])
            if len(followed) < len(axes) - 1:
                followed.setdefault(along, axis)
    others = {
        a: index for a, index in zip(axes, indices, strict=True) if a not in followed.values()
    }
    order = (*range(first), *(followed[along] for along in sorted(followed)), *others, *rest)
    whole, extents, table = table, table.shape, tape.permute(table, order)

    flat, *later = others.values()
    if later:  # They become one index into their merged axes, so each has to be checked first.
        flat, *later = (tape.position(whole, axis, x) for axis, x in others.items())
        for axis, index in zip(list(others)[1:], later, strict=True):
            scaled = tape.elementwise("multiply", flat, tape.scalar(extents[axis], _INDEX))
            flat = tape.elementwise("add", scaled, index)
        merged = math.prod(extents[axis] for axis in others)
        kept = table.shape[: first + len(followed)]
        table = tape.reshape(table, (*kept, merged, *(extents[axis] for axis in rest)))
    if not followed:
        return tape.lookup(table, first, flat)
    axis = first + len(shape)
    table = tape.unsqueeze(
        table, tuple(first + at for at in range(len(shape)) if at not in followed)
    )
    around = (*range(axis - len(flat.shape)), *range(axis, len(table.shape)))
    return tape.squeeze(tape.gather(table, axis, tape.unsqueeze(flat, around)), (axis,))


def setitem(trace: Trace, x: Array, index: Operand, source: Operand) -> None:
    target = plain_view(x, index, _integer) if type(source) is Array else None
    if target and source.shape == target.shape:
        if not _is_written_back(target, source):
            target.write(trace.tape, load(trace, source, x.dtype))
        return
    tape, items = trace.tape, items_of(trace, index)
    given = [item for item in items if isinstance(item, Array)]
    if len(given) == 1 and given[0].dtype.kind == "b":
        _assign_by_mask(trace, x, items, given[0], source)
    elif arrays := _index_arrays(items):
        if not any(array.shape for array in arrays):
            _assign_at(trace, x, items, source)
        elif len(arrays) == 1 and any(
            map(_is_short_list, index if type(index) is tuple else [index])
        ):
            _assign_in_turn(trace, x, items, arrays[0], source)
        else:
            raise Abandon("assigns through an array of indices")
    else:
        target, _ = _view(x, items)
        if not _is_written_back(target, source):
            value = assignable(trace, source, x.dtype)
            if value.shape and not target.shape and not any(item is ... for item in items):
                raise Abandon("assigns an array to an element")
            if len(value.shape) > target.ndim and not isinstance(source, Array):
                raise Abandon("assigns a list that is nested too deeply")
            target.write(tape, without_leading_ones(trace, value, target.ndim))


def _assign_at(trace: Trace, x: Array, items: list[Item], source: Operand) -> None:
    """The arrays among the `items` are single positions, as in `x[errors.argmin(), 1:] = 0`."""
    if any(item is None or item is ... for item in items) or len(items) > x.ndim:
        raise Abandon("assigns at a computed position, with a new axis or an ellipsis")
    if not (trace.unrolls or trace.is_on_gpu) and x.size > _MAX_VISITED:
        raise Abandon("assigns at a computed position of a large array")
    tape, value = trace.tape, assignable(trace, source, x.dtype)
    ranges: list[Span | Value | None] = []
    dropped, shape = [], []
    for extent, item in zip(x.shape, [*items, *[_WHOLE] * x.ndim], strict=False):
        if isinstance(item, slice):
            ranges.append(kept := _range(extent, item))
            shape.append(extent if kept is None else kept.length)
            continue
        dropped.append(len(ranges))
        if isinstance(item, Array):
            ranges.append(tape.position(x.read(tape), len(ranges), _as_index(trace, item)))
        else:
            ranges.append(single(extent, item))
    if len(value.shape) > len(shape):
        raise Abandon("assigns a value that has more axes than its destination")
    value = tape.broadcast_to(value, tuple(shape))
    x.update(tape, tape.update_slice(x.read(tape), value, ranges, dropped))


def _assign_in_turn(
    trace: Trace, x: Array, items: list[Item], positions: Array, source: Operand
) -> None:
    """The one array among the `items` has a few `positions`, and all the rest are slices."""
    if not all(item is positions or isinstance(item, slice) for item in items):
        raise Abandon("assigns through a list, next to something that is not a slice")
    view, (axis,) = _view(x, items)
    shape = (*view.shape[:axis], positions.size, *view.shape[axis + 1 :])
    value = without_leading_ones(trace, assignable(trace, source, x.dtype), view.ndim)
    values = Array.of(trace.tape.broadcast_to(value, shape))
    listed = positions
    if trace.tape.is_on_gpu(whole := x.read(trace.tape)):  # A list is an array to CuPy.
        listed = Array.of(trace.tape.wrap(whole, axis, positions.read(trace.tape)))
    for at in range(positions.size):
        position = Array.of(listed.slice((Span(at, 1),), (0,)).read(trace.tape))
        row = values.slice(
            tuple(Span(at, 1) if a == axis else None for a in range(x.ndim)), (axis,)
        )
        _assign_at(trace, x, [position if item is positions else item for item in items], row)


def _is_written_back(target: Array, source: Operand) -> bool:
    """`x[1:] += y` ends by assigning the view that it has just updated to itself."""
    return (
        isinstance(source, Array)
        and source.storage is target.storage
        and source.storage.version > 0
        and not source.is_broadcast
        and (source.origin == target.origin or source.region() == target.region())
    )


def without_leading_ones(trace: Trace, value: Value, rank: int) -> Value:
    extra = tuple(range(len(value.shape) - rank))
    if any(value.shape[axis] != 1 for axis in extra):
        raise ValueError("the value has more axes than its destination")
    return trace.tape.squeeze(value, extra) if extra else value


def _assign_by_mask(
    trace: Trace, x: Array, items: list[Item], mask: Array, source: Operand
) -> None:
    """`mask` is the only array among the `items`."""
    tape, value = trace.tape, assignable(trace, source, x.dtype)
    spread = [item for item in items for _ in range(mask.ndim if item is mask else 1)]
    view, axes = _view(x, spread)
    if value.shape or mask.shape != tuple(view.shape[axis] for axis in axes):
        raise Abandon("assigns an array through a mask, or uses a mask of another shape")
    others = tuple(axis for axis in range(view.ndim) if axis not in axes)
    view.write_where(tape, tape.unsqueeze(mask.read(tape), others), value)


@records(method="fill")
def _fill(trace: Trace, a: Array, value: Operand) -> None:
    filler = assignable(trace, value, a.dtype)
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
def take(
    trace: Trace,
    a: Operand,
    indices: Operand,
    axis: Any = None,
    out: Operand = None,
    mode: Any = "raise",
) -> Array:
    tape, x, positions = trace.tape, as_array(trace, a), as_array(trace, indices)
    if not x.shape or positions.dtype.kind == "b" or not np.can_cast(positions.dtype, _INDEX):
        raise Abandon("calls take on a scalar, or with indices that are not integers")
    require_default("mode", mode, "raise", "wrap", "clip")
    value, index = x.read(tape), load(trace, positions, _INDEX)
    if axis is None:
        value, axis = tape.reshape(value, (x.size,)), 0
    axis = normalize_axis_index(axis, len(value.shape))
    if mode == "wrap":
        index = tape.elementwise("remainder", index, tape.scalar(value.shape[axis], _INDEX))
    elif mode == "clip":
        index = tape.elementwise("minimum", index, tape.scalar(value.shape[axis] - 1, _INDEX))
        index = tape.elementwise("maximum", index, tape.scalar(0, _INDEX))
    elif not index.shape and tape.is_on_gpu(value):  # Here CuPy wraps even a single number.
        index = tape.wrap(value, axis, index)
    return deliver(trace, Array.of(tape.lookup(value, axis, index)).decayed(), out)


def along_axis(trace: Trace, x: Array, indices: Operand, axis: Any) -> tuple[Value, int, Value]:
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
    value = trace.tape.gather(*along_axis(trace, arr, indices, axis))
    return Array.as_made_by(value, functools.partial(np.take_along_axis, axis=axis), arr, indices)
