"""What a `for` goes over. Its items are numbered, so Python can go on from any of them.

A *source* is described by plain tuples, such as `(zip, (range, 0, n), (iter, x))`. An exit hands
that to Python, and Python hands it back to the code for the rest of the loop.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.arrays import indexing, views
from fusewright.frontends.numpy.loops.objects import containers, inference
from fusewright.frontends.numpy.loops.scalars.arithmetic import as_index
from fusewright.frontends.numpy.loops.scalars.numbers import number
from fusewright.frontends.numpy.loops.values import MAX_INDEX, Compound, Known, Object, Value, View
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import MAX, ONE, ZERO, Expr


@dataclass(frozen=True, slots=True)
class Source:
    first: Expr  # The counter of its first item.
    stop: Expr
    item: Callable[[Expr], Value]
    has_item: Callable[[Expr], Expr] | None = None  # Where a list may grow or shrink meanwhile.


def described(w: Writer, x: Value) -> Compound:
    x = forms.settled(w, x)
    if isinstance(x, Object) and x.kind in inference.DICTS:
        x = Compound((x,), dict.keys)
    if isinstance(x, Compound) and x.kind in containers.DICT_VIEWS:
        (mapping,) = x.items
        assert isinstance(mapping, Object)
        form = forms.ObjectForm(list, frozenset((key, "key") for key in mapping.keys))
        return Compound((Known(x.kind), mapping, containers.query(w, list, form, mapping)))
    if isinstance(x, Compound) and x.kind is reversed:
        if isinstance(items := x.items[0], Object) and items.kind is list:
            return Compound((Known(reversed), items, number(containers.length(w, items), int)))
        return described(w, _reversed(w, x.items[0]))
    if isinstance(x, Compound) and x.kind is range:
        return Compound(
            (Known(range), *(x.items[:2] if as_index(w, x.items[2]) is ONE else x.items))
        )
    if isinstance(x, Compound) and x.kind in (zip, enumerate, itertools.product):
        count = 1 if x.kind is enumerate else len(x.items)
        return Compound(
            (Known(x.kind), *(described(w, y) for y in x.items[:count]), *x.items[count:])
        )
    if isinstance(x, Compound) and (x.kind is list or inference.is_record(x.kind)):
        return Compound((Known(iter), containers.escaped(w, Compound(x.items))))
    if isinstance(x, Known) and type(x.value) in (str, bytes):
        x = Object(ex.address_of(x.value), type(x.value))
    if isinstance(x, View) or (isinstance(x, Object) and x.kind in containers.SEQUENCES):
        return Compound((Known(iter), x))
    raise Unsupported("goes over something that a loop has no code for")


def _reversed(w: Writer, x: Value) -> Value:
    if isinstance(x, View):
        return views.indexed(
            w, x, [views.Slice(step=ex.constant(-1)), *[views.Slice()] * (len(x.shape) - 1)]
        )
    if not isinstance(x, Compound) or x.kind not in (range, tuple):
        raise Unsupported("goes backwards over something that a loop has no code for")
    if x.kind is tuple:
        return Compound(x.items[::-1])
    start, _, step = (w.within(as_index(w, item), -MAX_INDEX, MAX_INDEX) for item in x.items)
    last = start + (range_length(w, x.items) - 1) * step
    return Compound(tuple(number(each, int) for each in (last, start - step, -step)), range)


def range_length(w: Writer, items: tuple[Value, ...]) -> Expr:
    start, stop, *step = (w.within(as_index(w, x), -MAX_INDEX, MAX_INDEX) for x in items)
    by = step[0] if step else ONE
    span = ex.select(by < 0, start - stop, stop - start)
    size = w.within(ex.maximum(by, -by), 1, MAX_INDEX)
    return ex.maximum(ex.ceil_divide(span, size), 0)


def source_of(w: Writer, description: Value) -> Source:
    if not isinstance(description, Compound) or not isinstance(head := description.items[0], Known):
        raise Unsupported("goes over something that a loop has no code for")
    kind, parts = head.value, description.items[1:]
    if kind is range and len(parts) == 2:
        return Source(
            as_index(w, parts[0]), as_index(w, parts[1]), lambda counter: number(counter, int)
        )
    if kind is range:
        length, (start, stop, step) = range_length(w, parts), (as_index(w, x) for x in parts)
        ends = min(start.low, stop.low + 1), max(start.high, stop.high - 1)
        return Source(
            ZERO, length, lambda counter: number(ex.bounded(start + counter * step, *ends), int)
        )
    if kind is itertools.product:
        return _product(w, [source_of(w, x) for x in parts])
    if kind is enumerate:
        inner = source_of(w, parts[0])
        first = w.within(as_index(w, parts[1]), -MAX_INDEX, MAX_INDEX)
        start = w.within(inner.first, -MAX_INDEX, MAX_INDEX)

        def numbered(counter: Expr) -> Value:
            return Compound((number(counter - start + first, int), inner.item(counter)))

        return Source(
            start,
            w.within(inner.stop, -MAX_INDEX, MAX_INDEX) if not inner.has_item else inner.stop,
            numbered,
            inner.has_item,
        )
    if kind is zip:
        return _zipped(w, [source_of(w, x) for x in parts])
    if kind is reversed:
        return _backwards(w, parts[0], w.within(as_index(w, parts[1]), 0, MAX_INDEX))
    if kind in containers.DICT_VIEWS:
        return _entries(w, kind, *parts)
    return _sequence(w, parts[0])


def _entries(w: Writer, view: Any, mapping: Value, keys: Value) -> Source:
    """`keys` is a list of those that it had at the start."""
    assert isinstance(mapping, Object) and isinstance(keys, Object)

    def has_item(counter: Expr) -> Expr:
        w.check(ex.equal(length := containers.length(w, keys), containers.length(w, mapping)))
        return counter < length

    def item(counter: Expr) -> Value:
        key = containers.item_at(w, keys, counter)
        if view is dict.keys:
            return key
        value = containers.read(w, mapping, key)
        return value if view is dict.values else Compound((key, value))

    return Source(ZERO, ex.constant(MAX_INDEX), item, has_item)


def _backwards(w: Writer, x: Value, length: Expr) -> Source:
    """Over a list that had this `length`. It ends early at a place that the list has lost."""
    assert isinstance(x, Object)
    return Source(
        ZERO,
        ex.constant(MAX_INDEX),
        lambda counter: containers.item_at(w, x, length - 1 - counter),
        lambda counter: (counter < length) & (length - counter <= containers.length(w, x)),
    )


def _product(w: Writer, ranges: list[Source]) -> Source:
    limit = 2 ** (60 // len(ranges))
    spans = (w.within(x.stop, -limit, limit) - w.within(x.first, -limit, limit) for x in ranges)
    sizes = [w.within(ex.maximum(span, 0), 0, limit) for span in spans]

    def item(counter: Expr) -> Value:
        places = []
        for size in reversed(sizes[1:]):
            divisor = ex.bounded(size, 1, MAX)
            places.append(ex.apply("remainder", counter, divisor))
            counter = ex.apply("floor_divide", counter, divisor)
        pairs = zip(ranges, reversed([*places, counter]), strict=True)
        return Compound(tuple(x.item(x.first + place) for x, place in pairs))

    return Source(ZERO, ex.product(sizes), item)


def _zipped(w: Writer, sources: list[Source]) -> Source:
    lengths = (
        w.within(x.stop, -MAX_INDEX, MAX_INDEX) - w.within(x.first, -MAX_INDEX, MAX_INDEX)
        for x in sources
    )
    tests = [(x.has_item, x.first) for x in sources if x.has_item]

    def has_item(counter: Expr) -> Expr:
        return ex.all_of(test(counter + first) for test, first in tests)

    def item(counter: Expr) -> Value:
        return Compound(tuple(x.item(counter + x.first) for x in sources))

    return Source(ZERO, functools.reduce(ex.minimum, lengths), item, has_item if tests else None)


def _sequence(w: Writer, x: Value) -> Source:
    if isinstance(x, View):
        return Source(
            ZERO, x.shape[0], lambda counter: indexing.item_or_view(w, views.part(x, 0, counter))
        )
    if isinstance(x, Compound):
        return Source(ZERO, ex.constant(len(x.items)), functools.partial(item_of, w, x))
    if not isinstance(x, Object):
        raise Unsupported("goes over something that a loop has no code for")
    item = functools.partial(containers.item_at, w, x)
    if x.kind is list and w.assumptions.has(containers.RESIZES):
        return Source(
            ZERO, ex.constant(MAX_INDEX), item, lambda counter: counter < containers.length(w, x)
        )
    if x.kind not in (list, bytearray):
        return Source(ZERO, containers.length(w, x), item)

    def item_if_left(counter: Expr) -> Value:
        """Another thread or a signal's handler may have shortened it."""
        w.check(counter < containers.length(w, x))
        return item(counter)

    return Source(ZERO, containers.length(w, x), item_if_left)


def item_of(w: Writer, x: Compound, index: Expr) -> Value:
    """The index is in range."""
    if not x.items:
        w.leave()
    return forms.selected(
        w, [(ex.equal(index, at), forms.settled(w, item)) for at, item in enumerate(x.items)]
    )


def items_from(description: tuple[Any, ...], position: int, count: int | None) -> Iterator[Any]:
    """For Python: some items of a source, or all that are left."""
    kind, *parts = description
    found: Any
    if kind is range:
        found = range(*parts)[position:]
    elif kind is zip:
        found = zip(*(items_from(x, position, None) for x in parts), strict=False)
    elif kind is enumerate:
        found = enumerate(items_from(parts[0], position, None), parts[1] + position)
    elif kind is itertools.product:
        ranges = [range(*ends) for _, *ends in parts]
        shape = list(map(len, ranges))
        places = (np.unravel_index(x, shape) for x in range(position, math.prod(shape)))
        found = (tuple(map(operator.getitem, ranges, place)) for place in places)
    elif kind in containers.DICT_VIEWS:
        if len(parts[0]) != len(parts[1]):
            raise RuntimeError("dictionary changed size during iteration")
        found = itertools.islice(kind(parts[0]), position, None)
    elif kind is reversed:
        items, indices = parts[0], range(parts[1] - 1 - position, -1, -1)
        found = (items[at] for at in itertools.takewhile(lambda at: at < len(items), indices))
    else:
        (found := iter(parts[0])).__setstate__(position)
    return itertools.islice(found, count)
