"""The *form* of a value is its type, as far as the code depends on that. Its *leaves* are the rest.

Where paths meet, the forms are joined, and the leaves of each path go into the same slots.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fusewright.frontends.numpy.loops.arrays import storing, views
from fusewright.frontends.numpy.loops.scalars import integers, numbers
from fusewright.frontends.numpy.loops.scalars.integers import COUNT_LIMIT, COUNT_START, WIDEST
from fusewright.frontends.numpy.loops.values import (
    MAX_SIZE,
    Compound,
    Known,
    Lazy,
    Maybe,
    Method,
    Number,
    Object,
    Pending,
    Selected,
    Value,
    View,
    Wide,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import BOOL, INT, MAX, MIN, Expr, Interval
from fusewright.loops.statements import Memory, Origins, Slot
from fusewright.runtime.loops import KEPT, KINDS

_CEILINGS = 2**32 - 1, COUNT_LIMIT, MAX, 2**64 - 1, WIDEST[1]

Leaf = tuple[DType, Interval | None]


@dataclass(frozen=True, slots=True)
class KnownForm:
    identity: int
    known: Any


@dataclass(frozen=True, slots=True)
class NumberForm:
    kinds: tuple[type, ...]
    interval: Interval = (MIN, MAX)  # Of an integer.

    @property
    def is_wide(self) -> bool:
        return self.interval[0] < MIN or self.interval[1] > MAX


@dataclass(frozen=True, slots=True)
class CompoundForm:
    items: tuple[Form, ...]
    kind: Any


@dataclass(frozen=True, slots=True)
class MaybeForm:
    form: Form
    otherwise: KnownForm


@dataclass(frozen=True, slots=True)
class ObjectForm:
    kind: type
    keys: frozenset[Hashable] = frozenset()


@dataclass(frozen=True, slots=True)
class ArrayForm:
    dtype: DType
    sizes: tuple[Interval, ...]
    orders: frozenset[str]  # Those in which it is dense: "C" and "F".
    units: frozenset[int]  # The axes whose stride is one element.
    is_writable: bool
    origins: Origins = None


Form = KnownForm | NumberForm | CompoundForm | MaybeForm | ObjectForm | ArrayForm


def settled(w: Writer, x: Value) -> Value:
    """With nothing in it left pending or lazy."""
    if isinstance(x, Pending):
        return integers.exact(w, x)
    if isinstance(x, Lazy | Selected):
        return storing.stored(w, x)
    if isinstance(x, Compound):
        items = tuple(settled(w, item) for item in x.items)
        return x if items == x.items else replace(x, items=items)
    return x


def known(value: Any) -> KnownForm:
    return KnownForm(id(value), value)


def form_of(x: Value) -> Form:
    """Of a value that is settled."""
    match x:
        case Known(value):
            return known(value)
        case Number(expr, kinds):
            return NumberForm(
                kinds, (expr.low, expr.high) if expr.dtype.kind in "bi" else (MIN, MAX)
            )
        case Wide():
            return NumberForm((int,), x.interval)
        case Compound(items, kind):
            return CompoundForm(tuple(map(form_of, items)), kind)
        case Maybe(_, value, otherwise):
            return MaybeForm(form_of(value), known(otherwise.value))
        case Object(_, kind, keys):
            return ObjectForm(kind, keys)
        case View():
            sizes = tuple((size.low, size.high) for size in x.shape)
            orders = frozenset(order for order in "CF" if views.is_dense(x, order))
            units = frozenset(at for at, stride in enumerate(x.strides) if stride is ex.ONE)
            return ArrayForm(x.dtype, sizes, orders, units, x.is_writable, x.memory.origins)
    assert isinstance(x, Method)
    raise Unsupported("keeps a method in a variable that changes")


def join(a: Form, b: Form) -> Form:
    if a == b:
        return a
    for absent in map(known, (KEPT, None)):
        present = [_without(x, absent) for x in (a, b)]
        if present != [a, b]:
            return MaybeForm(functools.reduce(join, filter(None, present)), absent)
    a, b = (
        ObjectForm(str) if isinstance(x, KnownForm) and type(x.known) is str else x for x in (a, b)
    )
    if isinstance(a, NumberForm) and isinstance(b, NumberForm):
        kinds = tuple(kind for kind in KINDS if kind in a.kinds or kind in b.kinds)
        numbers.carrier_of(kinds)
        low, high = _hull(a.interval, b.interval)
        return NumberForm(
            kinds, (low, high) if kinds == (int,) else (max(low, MIN), min(high, MAX))
        )
    match a, b:
        case CompoundForm(items, kind), CompoundForm(others, other) if kind is other and len(
            items
        ) == len(others):
            return CompoundForm(tuple(map(join, items, others)), kind)
        case ObjectForm(kind, keys), ObjectForm(other, more) if kind is other:
            return ObjectForm(kind, keys | more)
        case ArrayForm(), ArrayForm() if a.dtype is b.dtype and len(a.sizes) == len(b.sizes):
            origins = None if a.origins is None or b.origins is None else a.origins | b.origins
            sizes = tuple(map(_hull, a.sizes, b.sizes))
            layout = a.orders & b.orders, a.units & b.units, a.is_writable and b.is_writable
            return ArrayForm(a.dtype, sizes, *layout, origins)
    raise Unsupported("has a variable whose type changes in a way that cannot be compiled")


def _without(form: Form, absent: KnownForm) -> Form | None:
    if isinstance(form, MaybeForm) and form.otherwise == absent:
        return form.form
    return None if form == absent else form


def _hull(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def widened(form: Form) -> Form:
    """With intervals from a few that are fixed, so that joining them round a loop soon ends."""
    match form:
        case NumberForm(kinds, (low, high)):
            return NumberForm(kinds, (_floor(low), _ceiling(high)))
        case CompoundForm(items, kind):
            return CompoundForm(tuple(map(widened, items)), kind)
        case MaybeForm(inner, otherwise):
            return MaybeForm(widened(inner), otherwise)
        case ArrayForm(sizes=sizes):
            limits = (
                x if x[0] == x[1] else (0, 2**31 if x[1] <= 2**31 else MAX_SIZE) for x in sizes
            )
            return replace(form, sizes=tuple(limits))
    return form


def _floor(low: int) -> int:
    if low >= -COUNT_START or low == -COUNT_LIMIT:
        return 0 if low >= 0 else -COUNT_LIMIT
    return MIN if low >= MIN else WIDEST[0]


def _ceiling(high: int) -> int:
    if COUNT_START < high < COUNT_LIMIT:
        return MAX
    return next((x for x in _CEILINGS if high <= x), WIDEST[1])


def layout(form: Form) -> list[Leaf]:
    match form:
        case NumberForm() if form.is_wide:
            return [(INT, None)] * 2
        case NumberForm(kinds, interval):
            carrier = numbers.carrier_of(kinds)
            leaf = carrier, interval if carrier is INT else None
            return [leaf, (INT, None)] if len(kinds) > 1 else [leaf]
        case CompoundForm(items):
            return [leaf for item in items for leaf in layout(item)]
        case MaybeForm(inner):
            return [(BOOL, None), *layout(inner)]
        case ObjectForm():
            return [(INT, None)]
        case ArrayForm(sizes=sizes):
            strides: list[Leaf] = [] if form.orders else [(INT, None)] * len(sizes)
            return [(INT, None), (INT, None), (BOOL, None), *((INT, x) for x in sizes), *strides]
    return []


def leaves(w: Writer, x: Value, form: Form) -> list[Expr]:
    """`form` is a join of its own and others."""
    match form, x:
        case MaybeForm(inner, otherwise), Known(value) if value is otherwise.known:
            return [ex.FALSE, *(ex.constant(0, dtype) for dtype, _ in layout(inner))]
        case MaybeForm(inner, otherwise), Maybe(is_present, value) if (
            x.otherwise.value is otherwise.known
        ):
            with w.supposing(is_present):
                return [is_present, *leaves(w, value, inner)]
        case MaybeForm(inner), _:
            return [ex.TRUE, *leaves(w, x, inner)]
        case NumberForm(), Number() | Wide() if form.is_wide:
            return list(integers.words(x))
        case NumberForm(kinds), Number() | Wide():
            own = x if isinstance(x, Number) else numbers.number(integers.narrow(w, x), int)
            carried = numbers.carried(w, own, numbers.carrier_of(kinds))
            return [carried, own.tag] if len(kinds) > 1 else [carried]
        case CompoundForm(forms), Compound(items):
            return [leaf for pair in zip(items, forms, strict=True) for leaf in leaves(w, *pair)]
        case ObjectForm(), Object(pointer):
            return [pointer]
        case ObjectForm(), Known(value):
            return [ex.address_of(value)]
        case ArrayForm(), View():
            return [
                x.owner,
                x.own_memory.address,
                x.is_whole,
                *x.shape,
                *(() if form.orders else x.strides),
            ]
    assert isinstance(form, KnownForm), (form, x)
    return []


def assembled(form: Form, parts: Iterator[Expr]) -> Value:
    match form:
        case KnownForm(_, value):
            return Known(value)
        case NumberForm() if form.is_wide:
            return integers.from_words(next(parts), next(parts), form.interval)
        case NumberForm(kinds):
            return Number(
                next(parts), kinds, next(parts) if len(kinds) > 1 else numbers.TAGS[kinds[0]]
            )
        case CompoundForm(items, kind):
            return Compound(tuple(assembled(item, parts) for item in items), kind)
        case MaybeForm(inner, otherwise):
            return Maybe(next(parts), assembled(inner, parts), Known(otherwise.known))
        case ObjectForm(kind, keys):
            return Object(next(parts), kind, keys)
    owner, address, is_whole = next(parts), next(parts), next(parts)
    given = [next(parts) for _ in form.sizes]
    shape = tuple(
        ex.constant(low) if low == high else x
        for x, (low, high) in zip(given, form.sizes, strict=True)
    )
    if form.orders:
        strides = views.dense_strides(shape, min(form.orders))
    else:
        given = [next(parts) for _ in shape]
        strides = tuple(ex.ONE if at in form.units else x for at, x in enumerate(given))
    memory = Memory(address, form.dtype, shape, strides, form.origins)
    return views.whole(memory, owner, form.is_writable, is_whole)


class Slots:
    """A place for a value of one form, which several paths write."""

    def __init__(self, form: Form) -> None:
        self.form, self.parts = form, [Slot(dtype) for dtype, _ in layout(form)]

    def write(self, w: Writer, x: Value) -> None:
        for slot, leaf in zip(self.parts, leaves(w, x, self.form), strict=True):
            w.write(slot, leaf)

    def read(self, w: Writer, examples: Sequence[int | None] | None = None) -> Value:
        triples = zip(
            self.parts, layout(self.form), examples or [None] * len(self.parts), strict=True
        )
        parts = [w.read(slot, interval, example) for slot, (_, interval), example in triples]
        return assembled(self.form, iter(parts))


def selected(w: Writer, choices: Sequence[tuple[Expr, Value]]) -> Value:
    """The value whose condition holds. One does."""
    choices = [x for x in choices if x[0] is not ex.FALSE]
    if len(choices) == 1:
        return choices[0][1]
    form, found = functools.reduce(join, (form_of(x) for _, x in choices)), None
    for condition, value in reversed(choices):
        with w.supposing(condition):
            own = leaves(w, value, form)
        found = (
            own
            if found is None
            else [ex.select(condition, *pair) for pair in zip(own, found, strict=True)]
        )
    return assembled(form, iter(found or ()))


def roots_of(x: Value) -> Iterator[Expr]:
    """The objects that have to live for as long as it does."""
    match x:
        case View():
            yield x.owner
        case Object(pointer, pinned=None):
            yield pointer
        case Compound(items):
            for item in items:
                yield from roots_of(item)
        case Maybe(_, value) | Method(value):
            yield from roots_of(value)
