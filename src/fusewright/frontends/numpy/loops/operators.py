"""What operators, subscripts and attributes do to values of each kind."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import iteration
from fusewright.frontends.numpy.loops.arrays import (
    elementwise,
    indexing,
    reductions,
    storing,
)
from fusewright.frontends.numpy.loops.arrays import functions as array_functions
from fusewright.frontends.numpy.loops.forms import NumberForm, ObjectForm
from fusewright.frontends.numpy.loops.objects import containers, inference
from fusewright.frontends.numpy.loops.scalars import arithmetic, numpys
from fusewright.frontends.numpy.loops.scalars import functions as scalar_functions
from fusewright.frontends.numpy.loops.scalars.numbers import (
    cases,
    number,
)
from fusewright.frontends.numpy.loops.values import (
    Array,
    Compound,
    Known,
    Maybe,
    Number,
    Object,
    Scalar,
    Value,
    is_none,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.frontends.numpy.python.inspection import class_attribute
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import Expr

_BOOL = NumberForm((bool,))


def present(w: Writer, x: Value) -> Value:
    """For a use that None would not bear."""
    while isinstance(x, Maybe):
        w.check(x.is_present)
        x = x.value
    return x


def is_tuple(x: Value) -> bool:
    return isinstance(x, Compound) and (
        x.kind is list or (isinstance(x.kind, type) and inference.is_record(x.kind))
    )


def truth(w: Writer, x: Value) -> Expr:
    if isinstance(x, Maybe):
        with w.supposing(x.is_present):
            return x.is_present & truth(w, x.value)
    if isinstance(x, Known) and (x.value is None or type(x.value) in (str, bytes)):
        return ex.constant(bool(x.value), ex.BOOL)
    if isinstance(x, Object) and not any(hasattr(x.kind, y) for y in ("__bool__", "__len__")):
        return ex.TRUE
    if isinstance(x, Object | Compound):
        return length(w, x) > 0
    return arithmetic.as_dtype(w, x, functools.partial(numpys.truth, w))


def length(w: Writer, x: Value) -> Expr:
    if isinstance(x, Array):
        return storing.lazy(w, x).shape[0]
    if isinstance(x, Object):
        return containers.length(w, x)
    if isinstance(x, Known) and type(x.value) in (str, bytes):
        return ex.constant(len(x.value))
    if isinstance(x, Compound) and (x.kind is range or is_tuple(x)):
        return iteration.range_length(w, x.items) if x.kind is range else ex.constant(len(x.items))
    raise Unsupported("asks for a length that a loop has no code for")


def unpack(w: Writer, x: Value, count: int) -> list[Value]:
    x = present(w, x)
    w.check(ex.equal(length(w, x), count))
    if isinstance(x, Compound) and is_tuple(x) and len(x.items) == count:
        return list(x.items)
    source = iteration.source_of(w, iteration.described(w, x))
    return [source.item(source.first + at) for at in range(count)]


def operate(w: Writer, op: Callable[..., Any], *given: Value) -> Value:
    operands = [present(w, x) for x in given]
    if op is operator.matmul:
        return reductions.matmul(w, *operands)
    if any(isinstance(x, Array) for x in operands):
        return elementwise.call(w, arithmetic.UFUNCS[op], *operands)
    match operands:
        case [Compound(left, kind), Compound(right, other)] if (
            op is operator.add and kind is other is tuple
        ):
            return Compound(left + right)
        case [Compound(_, kind) as items, Number() as count] if op is operator.mul and kind is list:
            made = containers.escaped(w, items)
            assert isinstance(made, Object)
            return containers.query(w, op, ObjectForm(list, made.keys), made, count)
    return arithmetic.operate(w, op, *operands)


def update(w: Writer, op: Callable[..., Any], target: Value, operand: Value) -> Value:
    """As `+=` does."""
    target, operand = present(w, target), present(w, operand)
    if op is operator.add and isinstance(target, Object) and target.kind is list:
        extend(w, target, operand)
        return target
    if not isinstance(target, Array):
        return operate(w, op, target, operand)
    if op is operator.matmul:
        raise Unsupported("multiplies a matrix in place")
    view = storing.stored(w, target)
    return elementwise.update(w, arithmetic.UFUNCS[op], view, view, operand)


def extend(w: Writer, x: Object, items: Value) -> None:
    if not isinstance(items, Compound) or not is_tuple(items):
        raise Unsupported("extends a list by something whose length is not known")
    containers.append(w, x, *items.items)


def is_same(w: Writer, x: Value, y: Value) -> Expr:
    if isinstance(x, Maybe):
        return ex.select(x.is_present, is_same(w, x.value, y), is_same(w, x.otherwise, y))
    if isinstance(y, Maybe) or (isinstance(y, Known) and not isinstance(x, Known)):
        return is_same(w, y, x)
    if (
        isinstance(x, Known)
        and (x.value is None or isinstance(y, Known))
        and type(x.value) is not str
    ):
        return ex.constant(isinstance(y, Known) and x.value is y.value, ex.BOOL)
    if isinstance(x, Object) and isinstance(y, Object):
        return ex.equal(x.pointer, y.pointer)
    if isinstance(x, Number) and isinstance(y, Number) and y.kinds == (bool,):
        return ex.any_of(
            test & ex.equal(each.expr, y.expr) for each, test in cases(x) if each.kinds == (bool,)
        )
    raise Unsupported("compares the identities of numbers or arrays")


def compare(w: Writer, op: Callable[..., Any], x: Value, y: Value) -> Value:
    if op not in (operator.eq, operator.ne) or isinstance(x, Array) or isinstance(y, Array):
        if is_tuple(x) and is_tuple(y) and containers.is_plain(x) and containers.is_plain(y):
            return containers.query(w, op, _BOOL, x, y)
        return operate(w, op, *map(_as_character, (x, y)))
    if isinstance(x, Scalar) and isinstance(y, Scalar):
        return arithmetic.operate(w, op, x, y)
    same = _equal(w, x, y)
    return number(same if op is operator.eq else ~same, bool)


def _as_character(x: Value) -> Value:
    if isinstance(x, Known) and type(x.value) is str and len(x.value) == 1:
        return number(ex.constant(ord(x.value)), str)
    return x


def _equal(w: Writer, x: Value, y: Value) -> Expr:
    """Of two things that are not both numbers."""
    if is_none(x) or is_none(y):
        if not (containers.is_plain(x) and containers.is_plain(y)):
            raise Unsupported("compares an object with None")
        return is_same(w, x, y)
    x, y = present(w, x), present(w, y)
    if (
        isinstance(x, Known)
        and isinstance(y, Known)
        and all(isinstance(z.value, str | type | np.dtype) for z in (x, y))
    ):
        return ex.constant(bool(x.value == y.value), ex.BOOL)
    if isinstance(x, Number) or isinstance(y, Number):
        x, y = map(_as_character, (x, y))
    if isinstance(x, Scalar) and isinstance(y, Scalar):
        return truth(w, arithmetic.operate(w, operator.eq, x, y))
    if all(isinstance(z, Object) and _is_equal_only_to_itself(z.kind) for z in (x, y)):
        return is_same(w, x, y)
    if not (containers.is_plain(x) and containers.is_plain(y)):
        raise Unsupported("compares objects")
    if isinstance(x, Compound) and isinstance(y, Compound) and len(x.items) == len(y.items):
        pairs = list(zip(x.items, y.items, strict=True))
        if all(isinstance(z, Number) and not z.expr.dtype.is_inexact for two in pairs for z in two):
            return ex.all_of(_equal(w, *pair) for pair in pairs)
    return truth(w, containers.query(w, operator.eq, _BOOL, x, y))


def _is_equal_only_to_itself(kind: type) -> bool:
    return all(class_attribute(kind, x) is vars(object)[x] for x in ("__eq__", "__ne__"))


def contains(w: Writer, collection: Value, item: Value) -> Expr:
    collection = present(w, collection)
    if isinstance(collection, Compound) and collection.kind is dict.keys:
        (collection,) = collection.items
    if isinstance(collection, Compound) and is_tuple(collection):
        found = ex.any_of(_equal(w, item, x) for x in collection.items)
        if containers.is_plain(item):
            containers.check_key(w, item)
        return found
    return truth(w, containers.contains(w, collection, item))


def read_item(w: Writer, x: Value, index: Value) -> Value:
    x, index = present(w, x), present(w, index)
    if isinstance(x, Known) and type(x.value) in (str, bytes):
        x = Object(ex.address_of(x.value), type(x.value))
    if isinstance(x, Array):
        return indexing.read(w, x, index)
    if isinstance(x, Object):
        return containers.read(w, x, index)
    if not isinstance(x, Compound) or not is_tuple(x):
        raise Unsupported("indexes something that a loop has no code for")
    if isinstance(index, Compound) and index.kind is slice:
        ends = indexing.slice_of(w, index)
        if not all(
            end is None or (end.is_constant and (end.low or at < 2)) for at, end in enumerate(ends)
        ):
            raise Unsupported("slices a tuple at a place that changes")
        part = slice(*(None if end is None else end.low for end in ends))
        return Compound(x.items[part], list if x.kind is list else tuple)
    at = w.index(arithmetic.as_index(w, index), ex.constant(len(x.items)))
    return (
        x.items[at.low]
        if at.is_constant and 0 <= at.low < len(x.items)
        else _item_or_exit(w, x, at)
    )


def _item_or_exit(w: Writer, x: Compound, at: Expr) -> Value:
    if at.is_constant:
        w.leave()
    return iteration.item_of(w, x, at)


def write_item(w: Writer, x: Value, index: Value, value: Value) -> None:
    x, index = present(w, x), present(w, index)
    if isinstance(x, Array):
        return indexing.write(w, x, index, present(w, value))
    if not isinstance(x, Object):
        raise Unsupported("stores into something that a loop has no code for")
    containers.write(w, x, index, value)


def attribute(w: Writer, x: Value, name: str) -> Value | None:
    """Of an array, a number or a tuple. None for a method."""
    if isinstance(x, Array):
        return array_functions.attribute(w, x, name)
    if isinstance(x, Scalar) and name in ("real", "imag"):
        return scalar_functions.part(w, x, name)
    if isinstance(x, Scalar) and name in ("conjugate", "item"):
        return None
    if isinstance(x, Compound) and name in getattr(x.kind, "_fields", ()):
        return x.items[int(x.kind._fields.index(name))]
    raise Unsupported(f"reads the attribute {name}")
