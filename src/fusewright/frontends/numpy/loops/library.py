"""What operators, attributes, and the functions of Python and NumPy do to values."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms, iteration
from fusewright.frontends.numpy.loops.arrays import (
    elementwise,
    indexing,
    reductions,
    storing,
)
from fusewright.frontends.numpy.loops.arrays import functions as array_functions
from fusewright.frontends.numpy.loops.forms import NumberForm, ObjectForm
from fusewright.frontends.numpy.loops.objects import boxing, containers, hosted
from fusewright.frontends.numpy.loops.scalars import arithmetic, numpys
from fusewright.frontends.numpy.loops.scalars import functions as scalar_functions
from fusewright.frontends.numpy.loops.scalars.functions import Handler
from fusewright.frontends.numpy.loops.scalars.numbers import (
    TAGS,
    cases,
    constant_of,
    number,
    value_of,
)
from fusewright.frontends.numpy.loops.values import (
    NONE,
    Array,
    Compound,
    Integer,
    Known,
    Maybe,
    Number,
    Object,
    Value,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.frontends.numpy.python.inspection import class_attribute
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import Expr

_FOLDED = np.dtype, np.finfo, np.iinfo
_ZERO, _FALSE, _EMPTY = value_of(0), value_of(False), Compound(())
_BOOL = NumberForm((bool,))


def present(w: Writer, x: Value) -> Value:
    """For a use that None would not bear."""
    while isinstance(x, Maybe):
        w.check(x.is_present)
        x = x.value
    return x


def is_tuple(x: Value) -> bool:
    return isinstance(x, Compound) and (
        x.kind is list or (isinstance(x.kind, type) and boxing.is_record(x.kind))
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


# Operators.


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
        _extend(w, target, operand)
        return target
    if not isinstance(target, Array):
        return operate(w, op, target, operand)
    if op is operator.matmul:
        raise Unsupported("multiplies a matrix in place")
    view = storing.stored(w, target)
    return elementwise.update(w, arithmetic.UFUNCS[op], view, view, operand)


def _extend(w: Writer, x: Object, items: Value) -> None:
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
    if isinstance(x, Integer) and isinstance(y, Integer):
        return arithmetic.operate(w, op, x, y)
    same = _equal(w, x, y)
    return number(same if op is operator.eq else ~same, bool)


def _as_character(x: Value) -> Value:
    if isinstance(x, Known) and type(x.value) is str and len(x.value) == 1:
        return number(ex.constant(ord(x.value)), str)
    return x


def _equal(w: Writer, x: Value, y: Value) -> Expr:
    """Of two things that are not both numbers."""
    if indexing.is_none(x) or indexing.is_none(y):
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
    if isinstance(x, Integer) and isinstance(y, Integer):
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
    if isinstance(x, Integer) and name in ("real", "imag"):
        return scalar_functions.part(w, x, name)
    if isinstance(x, Integer) and name in ("conjugate", "item"):
        return None
    if isinstance(x, Compound) and name in getattr(x.kind, "_fields", ()):
        return x.items[int(x.kind._fields.index(name))]
    raise Unsupported(f"reads the attribute {name}")


# Calls.


def _range(w: Writer, *args: Value) -> Value:
    if not 1 <= len(args) <= 3:
        raise Unsupported("calls range with the wrong number of arguments")
    given = [arithmetic.as_index(w, x) for x in args]
    start, stop, step = (ex.ZERO, *given, ex.ONE) if len(args) == 1 else (*given, ex.ONE)[:3]
    w.check(ex.apply("not_equal", step, 0))
    return Compound(tuple(number(x, int) for x in (start, stop, step)), range)


def _ndindex(w: Writer, *shape: Value) -> Value:
    sizes = shape[0].items if len(shape) == 1 and isinstance(shape[0], Compound) else shape
    lengths = (w.within(arithmetic.as_index(w, x), 0, ex.MAX) for x in sizes)
    return _product(w, *(_range(w, number(x, int)) for x in lengths))


def _product(w: Writer, *ranges: Value) -> Value:
    """Of anything else, it would first make a copy."""
    if not ranges or not all(isinstance(x, Compound) and x.kind is range for x in ranges):
        raise Unsupported("goes over a product of something other than ranges")
    return Compound(ranges, itertools.product)


def _enumerate(w: Writer, iterable: Value, start: Value = _ZERO) -> Value:
    return Compound((iterable, number(arithmetic.as_index(w, start), int)), enumerate)


def _zip(w: Writer, first: Value, /, *others: Value, strict: Value = _FALSE) -> Value:
    if constant_of(strict) is not False:
        if w.assumptions.has(containers.RESIZES):
            raise Unsupported("has a strict zip while lists change")
        w.check(ex.all_of(ex.equal(length(w, first), length(w, x)) for x in others))
    return Compound((first, *others), zip)


def _sequence(kind: type, w: Writer, x: Value = _EMPTY, /) -> Value:
    if isinstance(x, Compound) and is_tuple(x):
        return Compound(x.items, kind)
    if not isinstance(x, Object) or x.kind not in (list, tuple):
        raise Unsupported(f"makes a {kind.__name__} in a way that a loop has no code for")
    return containers.query(w, kind, ObjectForm(kind, x.keys), x)


def _isinstance(w: Writer, x: Value, kinds: Value, /) -> Value:
    options = kinds.items if isinstance(kinds, Compound) else (kinds,)
    classes = tuple(
        each.value for each in options if isinstance(each, Known) and type(each.value) is type
    )
    if len(classes) < len(options) or not isinstance(x, Number | Array):
        raise Unsupported("calls isinstance in a way that a loop has no code for")
    if isinstance(x, Array):
        return value_of(issubclass(np.ndarray, classes))
    return number(
        ex.any_of(ex.equal(x.tag, TAGS[kind]) for kind in x.kinds if issubclass(kind, classes)),
        bool,
    )


def _float(w: Writer, x: Value, /) -> Value:
    if isinstance(x, Known) and x.value in ("inf", "-inf", "nan"):
        return value_of(float(x.value))
    return scalar_functions.HANDLERS[float](w, x)


_BY_FUNCTION: dict[Any, Handler] = {
    **scalar_functions.HANDLERS,
    **array_functions.HANDLERS,
    abs: lambda w, x, /: operate(w, operator.abs, x),
    bool: lambda w, x, /: number(truth(w, x), bool),
    enumerate: _enumerate,
    float: _float,
    isinstance: _isinstance,
    len: lambda w, x, /: number(length(w, x), int),
    list: functools.partial(_sequence, list),
    itertools.product: _product,
    np.ndindex: _ndindex,
    pow: lambda w, x, y, /: operate(w, operator.pow, x, y),
    range: _range,
    reversed: lambda w, x, /: Compound((x,), reversed),
    tuple: functools.partial(_sequence, tuple),
    zip: _zip,
}
_HANDLERS = {id(function): handler for function, handler in _BY_FUNCTION.items()}


def _takes(handler: Handler, args: list[Value], kwargs: dict[str, Value]) -> bool:
    try:
        inspect.signature(handler).bind(None, *args, **kwargs)
    except TypeError:
        return False
    return True


def _try(
    w: Writer,
    handler: Handler | None,
    host: Any,
    args: list[Value],
    kwargs: dict[str, Value],
    name: str,
) -> Value:
    """A function that can be hosted is, where ours does not take these arguments."""
    args, kwargs = [present(w, x) for x in args], {key: present(w, x) for key, x in kwargs.items()}
    try:
        if handler is None or not _takes(handler, args, kwargs):
            raise Unsupported(
                f"calls {name}" + " with arguments that a loop has no code for" * bool(handler)
            )
        return handler(w, *args, **kwargs)
    except Unsupported:
        if host is None or "out" in kwargs:
            raise
    return hosted.call(w, host, host, args, kwargs)


def call(w: Writer, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """Of a function that is known by its identity."""
    name = getattr(function, "__name__", type(function).__name__)
    if name == "prange" and str(function.__module__).startswith("numba"):
        function = range
    if (
        any(function is x for x in _FOLDED)
        and len(args) == 1
        and isinstance(args[0], Known)
        and not kwargs
    ):
        try:
            return Known(function(args[0].value))
        except (TypeError, ValueError):
            raise Unsupported(f"calls {name} in vain") from None
    if isinstance(function, type) and function is not tuple and boxing.is_record(function):
        return _record(w, function, args, kwargs)
    if not kwargs and (result := hosted.call_heapq(w, function, args)):
        return result
    handler = _HANDLERS.get(id(function))
    if type(function) is np.ufunc and not handler:
        handler = array_functions.ufunc_handler(function)
    is_hosted = hosted.is_hosted(function) and function is not np.matmul
    return _try(w, handler, function if is_hosted else None, args, kwargs, name)


def _record(w: Writer, kind: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    names = kind._fields[len(args) :]
    if len(args) > len(kind._fields) or set(names) != set(kwargs):
        raise Unsupported(f"calls {kind.__name__} without each of its fields")
    return containers.escaped(w, Compound((*args, *(kwargs[name] for name in names)), kind))


def call_method(
    w: Writer, x: Value, name: str, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    if isinstance(x, Array):
        host = getattr(np.ndarray, name) if name in hosted.ARRAY_METHODS else None
        return _try(
            w, array_functions.METHODS.get(name), host, [x, *args], kwargs, f"ndarray.{name}"
        )
    if kwargs or (args and not isinstance(x, Object)):
        raise Unsupported(f"calls {name} with arguments that a loop has no code for")
    if not isinstance(x, Object):
        return scalar_functions.item(w, x) if name == "item" else scalar_functions.part(w, x, name)
    match "dict" if x.kind in boxing.DICTS else x.kind.__qualname__, name, args:
        case "list", "append", [item]:
            containers.append(w, x, item)
            return NONE
        case "list", "extend", [items]:
            _extend(w, x, items)
            return NONE
        case "dict", "keys" | "values" | "items", []:
            return Compound((x,), getattr(dict, name))
        case "list", "pop", []:
            return containers.pop(w, x)
        case "list", "copy", []:
            return _sequence(list, w, x)
        case "dict", "get", [key]:
            return _get(w, x, key, NONE)
        case "dict", "get", [key, default]:
            return _get(w, x, key, forms.settled(w, containers.escaped(w, default)))
    return hosted.call_method(w, x, name, args)


def _get(w: Writer, x: Object, key: Value, default: Value) -> Value:
    pointer, fallback = containers.find(w, x, key), forms.form_of(default)
    form = forms.join(containers.item_form(w, x.keys) or fallback, fallback)
    slots = [st.Slot(dtype) for dtype, _ in forms.layout(form)]
    with w.when(ex.equal(pointer, 0)) as branch:
        for pair in zip(slots, forms.leaves(w, default, form), strict=True):
            w.write(*pair)
    with w.inside(branch.otherwise):
        if containers.item_form(w, x.keys) is None:
            w.check(ex.FALSE, ("items", x.keys), pointer)
        else:
            for pair in zip(
                slots, forms.leaves(w, containers.unboxed(w, pointer, x.keys), form), strict=True
            ):
                w.write(*pair)
    return forms.assembled(
        form,
        iter(
            [
                w.read(slot, interval)
                for slot, (_, interval) in zip(slots, forms.layout(form), strict=True)
            ]
        ),
    )
