"""`x[index]` and `x[index] = value`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusewright.frontends.common.indices import are_adjacent
from fusewright.frontends.numpy.loops.arrays import elementwise, storing, sweeps, views
from fusewright.frontends.numpy.loops.arrays.views import Slice
from fusewright.frontends.numpy.loops.scalars import arithmetic, numpys
from fusewright.frontends.numpy.loops.scalars.numbers import number
from fusewright.frontends.numpy.loops.values import (
    Array,
    Compound,
    Known,
    Lazy,
    Number,
    Operand,
    Selected,
    Value,
    View,
    is_none,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import BOOL, INT, ONE, Expr


def slice_of(w: Writer, x: Compound) -> Slice:
    return Slice(*(None if is_none(part) else arithmetic.as_index(w, part) for part in x.items))


def _items(index: Value) -> tuple[Value, ...]:
    return index.items if isinstance(index, Compound) and index.kind is tuple else (index,)


def _with_arrays(w: Writer, x: View, index: Value) -> Value:
    """A list of integers, as in `x[[i, j]]`, or the mask of an axis, is an array of indices."""

    def converted(item: Value, size: Expr) -> Value:
        if isinstance(item, Array) and _is_mask(item):
            places = Lazy(INT, (size,), lambda at: at[0])
            return storing.stored(w, Selected(places, _mask(w, item, places)))
        if isinstance(item, Compound) and item.kind is list and all(map(_is_int, item.items)):
            return table([arithmetic.as_index(w, each) for each in item.items])
        return item

    items = _items(index)
    if len(items) > len(x.shape) or any(isinstance(item, Known) for item in items):
        return index
    return Compound(tuple(map(converted, items, x.shape)))


def _is_int(x: Value) -> bool:
    return isinstance(x, Number) and set(x.kinds) <= {int, np.int64}


def _basic(w: Writer, x: View, index: Value) -> View:
    """An array of indices is taken for a whole slice."""
    found: list[Expr | Slice | None] = []
    items = _items(index)
    dots = [item for item in items if isinstance(item, Known) and item.value is ...]
    missing = len(x.shape) - sum(not is_none(item) for item in items) + len(dots)
    if missing < 0 or len(dots) > 1:
        raise Unsupported("has too many indices")
    for item in items:
        if item in dots:
            found += [Slice()] * missing
        elif isinstance(item, Compound) and item.kind is slice:
            found.append(slice_of(w, item))
        else:
            found.append(
                None
                if is_none(item)
                else Slice()
                if isinstance(item, Array)
                else arithmetic.as_index(w, item)
            )
    view = views.indexed(w, x, found + [Slice()] * (0 if dots else missing))
    if dots and not view.shape:
        raise Unsupported("makes an array of no dimensions")
    return view


def _is_mask(index: Value) -> bool:
    return isinstance(index, Array) and elementwise.dtype_of(index) is BOOL


def _masks_all(index: Value, x: Array) -> bool:
    def rank(array: Array) -> int:
        return 1 if isinstance(array, Selected) else len(array.shape)

    return isinstance(index, Array) and _is_mask(index) and rank(index) == rank(x)


def _mask(w: Writer, index: Value, x: View | Lazy) -> View | Lazy:
    assert isinstance(index, Array)
    mask = storing.stored(w, index) if isinstance(index, Selected) else index
    if len(mask.shape) != len(x.shape):
        raise Unsupported("has a mask for only some axes")
    w.check(ex.all_of(map(ex.equal, mask.shape, x.shape)))
    return mask


def _lookup(w: Writer, x: View, index: Value) -> tuple[View, int, Lazy] | None:
    """Where the index has one array of integers: what that indexes, its axis, and it, checked."""
    items = _items(index)
    if not (places := [at for at, item in enumerate(items) if isinstance(item, Array)]):
        return None
    is_slice = [isinstance(item, Compound) for item in items]
    advanced = [at for at in range(len(items)) if not is_slice[at]]
    array = items[places[0]]
    assert isinstance(array, Array)
    if (
        len(places) > 1
        or not are_adjacent(advanced)
        or any(isinstance(x, Known) for x in items)
        or elementwise.dtype_of(array).kind != "i"
    ):
        raise Unsupported("indexes in a way that a loop has no code for")
    view, axis = _basic(w, x, index), sum(is_slice[: places[0]])
    indices, size = storing.lazy(w, storing.stored(w, array)), view.shape[axis]

    def element(at: Sequence[Expr]) -> Expr:
        given = ex.cast(indices.element(at), INT)
        return ex.select(given < 0, given + size, given)

    def visit(at: Sequence[Expr]) -> None:
        w.check(((found := element(at)) >= 0) & (found < size))

    sweeps.in_order(w, indices.shape, visit)
    return view, axis, replace(storing.moved(indices, indices.shape, element), dtype=INT)


def _looked_up(view: View, axis: int, indices: Lazy, at: Sequence[Expr]) -> tuple[Expr, ...]:
    end = axis + len(indices.shape)
    return view.place([*at[:axis], indices.element(at[axis:end]), *at[end:]])


def read(w: Writer, x: Array, index: Value) -> Value:
    if _masks_all(index, x):
        whole = storing.lazy(w, x)
        return Selected(whole, _mask(w, index, whole))
    x = storing.stored(w, x)
    index = _with_arrays(w, x, index)
    if not (lookup := _lookup(w, x, index)):
        return item_or_view(w, _basic(w, x, index))
    view, axis, indices = lookup
    shape = (*view.shape[:axis], *indices.shape, *view.shape[axis + 1 :])
    reads = (*indices.reads, (operand := Operand(view), False))
    return Lazy(
        x.dtype,
        shape,
        lambda at: w.load(operand.view.memory, _looked_up(operand.view, axis, indices, at)),
        reads,
        8,
    )


def item_or_view(w: Writer, x: View) -> Value:
    return x if x.shape else number(w.load(x.memory, x.starts))


def write(w: Writer, x: Array, index: Value, value: Value) -> None:
    x = storing.stored(w, x)
    if _masks_all(index, x):
        return _write_masked(w, x, _mask(w, index, x), value)
    index = _with_arrays(w, x, index)
    if lookup := _lookup(w, x, index):
        return _scatter(w, *lookup, value)
    target = _basic(w, x, index)
    if not target.shape:
        element = _element(w, value, target)
        storing.prepare_store(w, target)
        w.emit(st.Store(target.memory, target.starts, element))
    elif not (
        isinstance(value, View) and views.is_same(value, target) and value.shape == target.shape
    ):
        storing.assign(w, target, _source(w, value, target, target.shape))


def _element(w: Writer, value: Value, target: View) -> Expr:
    return arithmetic.as_dtype(w, value, lambda x: numpys.as_element(w, x, target.dtype))


def _source(w: Writer, value: Value, target: View, shape: tuple[Expr, ...]) -> Lazy:
    if isinstance(value, Compound) and value.kind in (tuple, list):
        value = table([_element(w, item, target) for item in value.items])
    if isinstance(value, Array):
        return storing.broadcast(w, value, shape)
    return storing.filled(_element(w, value, target), shape)


def table(items: Sequence[Expr]) -> Lazy:
    """An array of some numbers that have one dtype."""
    if not items:
        raise Unsupported("makes an array of an empty sequence")

    def element(at: Sequence[Expr]) -> Expr:
        found = items[-1]
        for position, item in enumerate(items[:-1]):
            found = ex.select(ex.equal(at[0], position), item, found)
        return found

    return Lazy(
        items[0].dtype,
        (ex.constant(len(items)),),
        element,
        cost=len(items) * (len(items) > sweeps.SHORT),
    )


def _write_masked(w: Writer, x: View, mask: View | Lazy, value: Value) -> None:
    chosen = storing.broadcast(w, mask, x.shape)
    if isinstance(value, Selected) and not value.view and value.mask is mask:
        return storing.assign(w, x, storing.broadcast(w, value.whole, x.shape), chosen)
    if not isinstance(value, Array):
        return storing.assign(w, x, storing.filled(_element(w, value, x), x.shape), chosen)
    chosen, source = (_copy(w, each) for each in (chosen, elementwise.cast(w, value, x.dtype)))
    if len(source.shape) != 1 or source.shape[0] is ONE:
        raise Unsupported("broadcasts an array into a selection")
    w.check(ex.equal(source.shape[0], storing.count_of(w, chosen)))
    storing.prepare_store(w, x)
    w.write(position := st.Slot(INT), ex.ZERO)

    def visit(indices: Sequence[Expr]) -> None:
        with w.when(chosen.element(indices)):
            w.emit(st.Store(x.memory, x.place(indices), source.element([at := w.read(position)])))
            w.write(position, at + 1)

    sweeps.in_order(w, x.shape, visit)


def _copy(w: Writer, x: Array) -> Lazy:
    """One that no store can change."""
    return storing.lazy(w, storing.stored(w, replace(storing.lazy(w, x))))


def _scatter(w: Writer, view: View, axis: int, indices: Lazy, value: Value) -> None:
    shape = (*view.shape[:axis], *indices.shape, *view.shape[axis + 1 :])
    source = storing.lazy(w, elementwise.cast(w, _source(w, value, view, shape), view.dtype))
    source, indices = (
        _copy(w, x) if any(view.memory.may_alias(y.view.memory) for y, _ in x.reads) else x
        for x in (source, indices)
    )
    storing.prepare_store(w, view)

    def visit(at: Sequence[Expr]) -> None:
        w.emit(st.Store(view.memory, _looked_up(view, axis, indices, at), source.element(at)))

    sweeps.in_order(w, shape, visit)
