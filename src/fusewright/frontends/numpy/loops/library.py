"""What the functions and methods of Python and NumPy do to values."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.arrays import functions as array_functions
from fusewright.frontends.numpy.loops.forms import ObjectForm
from fusewright.frontends.numpy.loops.objects import containers, hosted, inference
from fusewright.frontends.numpy.loops.operators import (
    extend,
    is_tuple,
    length,
    operate,
    present,
    truth,
)
from fusewright.frontends.numpy.loops.scalars import arithmetic
from fusewright.frontends.numpy.loops.scalars import functions as scalar_functions
from fusewright.frontends.numpy.loops.scalars.functions import Handler
from fusewright.frontends.numpy.loops.scalars.numbers import (
    TAGS,
    constant_of,
    number,
    value_of,
)
from fusewright.frontends.numpy.loops.values import (
    NONE,
    Array,
    Compound,
    Known,
    Number,
    Object,
    Value,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.loops import expressions as ex

_FOLDED = np.dtype, np.finfo, np.iinfo
_ZERO, _FALSE, _EMPTY = value_of(0), value_of(False), Compound(())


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
        if handler is None:
            raise Unsupported(f"calls {name}")
        if not _takes(handler, args, kwargs):
            raise Unsupported(f"calls {name} with arguments that a loop has no code for")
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
    if isinstance(function, type) and function is not tuple and inference.is_record(function):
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
    match "dict" if x.kind in inference.DICTS else x.kind.__qualname__, name, args:
        case "list", "append", [item]:
            containers.append(w, x, item)
            return NONE
        case "list", "extend", [items]:
            extend(w, x, items)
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
    slots = forms.Slots(forms.join(containers.item_form(w, x.keys) or fallback, fallback))
    with w.when(ex.equal(pointer, 0)) as branch:
        slots.write(w, default)
    with w.inside(branch.otherwise):
        if containers.item_form(w, x.keys) is None:
            w.check(ex.FALSE, ("items", x.keys), pointer)
        else:
            slots.write(w, containers.unboxed(w, pointer, x.keys))
    return slots.read(w)
