"""Lazy arrays, and the memory that they are stored in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from fusewright.frontends.numpy.loops.arrays import sweeps, views
from fusewright.frontends.numpy.loops.values import (
    MAX_SIZE,
    Array,
    Lazy,
    Operand,
    Selected,
    Shape,
    View,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import BOOL, INT, ONE, ZERO, Expr
from fusewright.runtime import structs

_MAX_REPEATED_COST = 4


def lazy(w: Writer, x: Array) -> Lazy:
    if not isinstance(x, View):
        if isinstance(x, Lazy) and not x.view:
            return x
        x = stored(w, x)
    operand = Operand(x)
    w.assumptions.add("sweeps")

    def element(indices: Sequence[Expr]) -> Expr:
        return w.load(operand.view.memory, operand.view.place(indices))

    flat = None
    if len(x.shape) > 1 and views.is_dense(x):
        flat = lazy(w, views.reshaped(x, (ex.product(x.shape),)))
    return Lazy(x.dtype, x.shape, element, ((operand, True),), 0, flat, views.is_fortran(x))


def filled(value: Expr, shape: Shape, is_fortran: bool = False) -> Lazy:
    flat = filled(value, (ex.product(shape),)) if len(shape) > 1 else None
    return Lazy(value.dtype, shape, lambda _: value, flat=flat, is_fortran=is_fortran)


def moved(x: Lazy, shape: Shape, element: Callable[[Sequence[Expr]], Expr], cost: int = 0) -> Lazy:
    """One that reads what `x` does, but at other indices."""
    reads = tuple((operand, False) for operand, _ in x.reads)
    return Lazy(x.dtype, shape, element, reads, x.cost + cost)


def broadcast(w: Writer, x: Array, shape: Shape) -> Lazy:
    """Only a size that is sure to be 1 is repeated. Any other has to be that of `shape`."""
    x = lazy(w, x)
    if (extra := len(shape) - len(x.shape)) < 0:
        raise Unsupported("broadcasts an array to a shape of lower rank")
    for size, wanted in zip(x.shape, shape[extra:], strict=True):
        if size is not ONE and size is not wanted:
            w.assumptions.add("broadcasts")
            w.check(ex.equal(size, wanted))
    if not extra and all(
        size is not ONE or wanted is ONE for size, wanted in zip(x.shape, shape, strict=True)
    ):
        return x if x.shape == shape else replace(x, shape=shape)
    source = lazy(w, stored(w, x)) if x.cost > _MAX_REPEATED_COST else x

    def element(indices: Sequence[Expr]) -> Expr:
        pairs = zip(source.shape, indices[extra:], strict=True)
        return source.element([ZERO if size is ONE else index for size, index in pairs])

    return moved(source, shape, element)


def allocate(w: Writer, dtype: DType, shape: Shape, is_fortran: bool = False) -> View:
    count = ONE
    for size in shape:
        if count.high * size.high > ex.MAX:
            w.check(ex.make("fits", BOOL, count, size, detail="multiply"))
        count = w.within(count * size, 0, MAX_SIZE)
    strides = views.dense_strides(shape, "F" if is_fortran else "C")
    form = (*shape, *(stride * dtype.itemsize for stride in strides))
    w.allocations += 1
    described = ex.address_of(dtype.numpy), dtype.itemsize, count, len(shape), form
    owner = w.made(w.call("take", w.frame, w.allocations, *described))
    address = w.field(owner + structs.ARRAY_DATA)
    memory = st.Memory(address, dtype, shape, strides, w.assumptions.origin(w.place))
    return views.whole(memory, owner, True, ex.TRUE)


def stored(w: Writer, x: Array) -> View:
    """To store a lazy array is no effect, as nothing else can see the new memory."""
    if isinstance(x, View):
        return x
    if not x.view:
        if isinstance(x, Selected):
            x.view = _gathered(w, x)
        else:
            fill(w, view := allocate(w, x.dtype, x.shape, x.is_fortran), x)
            x.view = view
    return x.view


def fill(
    w: Writer, target: View, source: Lazy, mask: Lazy | None = None, may_spread: bool = True
) -> None:
    """They have one shape, and `source` reads no element of `target` but the one that it gives."""
    if source.flat and views.is_dense(target) and (mask is None or mask.flat):
        flat = views.reshaped(target, source.flat.shape)
        return fill(w, flat, source.flat, mask and mask.flat, may_spread)

    def visit(indices: Sequence[Expr]) -> None:
        value = ex.cast(source.element(indices), target.dtype)
        chosen = mask.element(indices) if mask else ex.TRUE
        w.emit(st.Store(target.memory, target.place(indices), value, chosen))

    sweeps.sweep(w, target.shape, visit, views.is_fortran(target), may_spread)


def count_of(w: Writer, mask: Lazy) -> Expr:
    w.write(count := st.Slot(INT), ZERO)
    sweeps.in_order(
        w, mask.shape, lambda at: w.write(count, w.read(count) + ex.cast(mask.element(at), INT))
    )
    return w.read(count, (0, MAX_SIZE))


def _gathered(w: Writer, x: Selected) -> View:
    mask, position = lazy(w, x.mask), st.Slot(INT)
    result = allocate(w, x.whole.dtype, (count_of(w, mask),))

    def visit(indices: Sequence[Expr]) -> None:
        at = w.read(position)
        with w.when(mask.element(indices) & (at < result.shape[0])):
            w.emit(st.Store(result.memory, (at,), x.whole.element(indices)))
            w.write(position, at + 1)

    w.write(position, ZERO)
    sweeps.in_order(w, mask.shape, visit)
    return result


def prepare_store(w: Writer, target: View) -> None:
    if not target.is_writable:
        raise Unsupported("writes to an array that is read-only")
    for origin in (
        w.assumptions.origins.values() if target.memory.origins is None else target.memory.origins
    ):
        w.assumptions.add(("written", origin))
    w.effect()


def assign(w: Writer, target: View, source: Lazy, mask: Lazy | None = None) -> None:
    """As if all were read before any is written. Where they overlap, that takes a copy."""
    if source.dtype.is_complex and not target.dtype.is_complex:
        raise Unsupported("stores complex numbers in a real array")
    if not views.is_dense(views.whole(target.memory, target.owner, True)):
        w.check(target.memory.has_distinct_elements())
    if mask and is_free_of(target, mask) is not ex.TRUE:
        mask = lazy(w, stored(w, replace(mask)))
    for operand, is_aligned in source.reads:  # A row that is broadcast is less to copy than all.
        is_small = len(sweeps.long_axes(operand.view.shape)) < len(sweeps.long_axes(target.shape))
        if is_small and not is_aligned and views.are_apart(target, operand.view) is not ex.TRUE:
            operand.view = stored(w, lazy(w, operand.view))
    is_free = is_free_of(target, source)
    if is_free is ex.TRUE:
        prepare_store(w, target)
        return fill(w, target, source, mask)
    if all(size.is_constant for size in target.shape) and not sweeps.long_axes(target.shape):
        return _assign_few(w, target, source, mask)
    if mask or ex.example_of(is_free) == 0:
        copy = stored(w, replace(source, is_fortran=views.is_fortran(target)))
        prepare_store(w, target)
        return fill(w, target, lazy(w, copy), mask)
    w.write(address := st.Slot(INT), ZERO)
    with w.when(~is_free, usually=False):
        copy = allocate(w, source.dtype, target.shape)
        fill(w, copy, source, may_spread=False)
        w.write(address, copy.memory.address)
    prepare_store(w, target)
    with w.when(is_free, usually=True) as branch:
        fill(w, target, source)
    with w.inside(branch.otherwise):
        memory = replace(copy.memory, address=w.read(address))
        fill(w, target, lazy(w, replace(copy, memory=memory)), may_spread=False)


def _assign_few(w: Writer, target: View, source: Lazy, mask: Lazy | None) -> None:
    """Registers hold the copy."""
    stores = []

    def visit(indices: Sequence[Expr]) -> None:
        value = ex.cast(source.element(indices), target.dtype)
        stores.append(
            st.Store(
                target.memory,
                target.place(indices),
                value,
                mask.element(indices) if mask else ex.TRUE,
            )
        )

    sweeps.unroll(target.shape, {}, visit)
    prepare_store(w, target)
    w.statements += stores


def is_free_of(target: View, source: Lazy) -> Expr:
    """Whether a store into an element of `target` changes no other element of `source`."""
    others = (
        x.view
        for x, is_aligned in source.reads
        if not (is_aligned and views.is_same(x.view, target))
    )
    return ex.all_of(views.are_apart(target, view) for view in others)
