"""Calls of functions that have no code of ours, and that cannot run any of the user's.

Each is an effect, and so is made once: what it returns or raises is in the next checkpoint. The
type of its result is first guessed from a call on made-up operands.
"""

from __future__ import annotations

import cmath
import copy
import heapq
import math
import random
import sys
import time
import warnings
from collections import deque
from collections.abc import Hashable
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.objects import boxing, containers, inference
from fusewright.frontends.numpy.loops.scalars.numbers import constant_of
from fusewright.frontends.numpy.loops.values import (
    NONE,
    Compound,
    Known,
    Maybe,
    Number,
    Object,
    Value,
    View,
    Wide,
)
from fusewright.frontends.numpy.loops.writer import WRITES_ANYWHERE, Unsupported, Writer
from fusewright.loops import expressions as ex
from fusewright.runtime.interrupts import suppress
from fusewright.runtime.loops import quick_heaps

_OF_NUMPY = """allclose append argsort array asarray bincount cross cumprod diag flatnonzero hstack
    interp isclose linspace median nonzero percentile polyval round sort tile trace unique vstack"""
_MODULES = math, cmath, np.linalg, np.fft
_FUNCTIONS = {
    *(id(getattr(np, name)) for name in _OF_NUMPY.split()),
    *(
        id(x)
        for module in _MODULES
        for name, x in vars(module).items()
        if not name.startswith("_") and name != "test" and callable(x) and not isinstance(x, type)
    ),
    *map(id, (time.monotonic, time.perf_counter, time.process_time, time.time)),
    id(round),
    id(pow),
}
ARRAY_METHODS = "argsort", "cumprod", "nonzero", "round", "sort", "tolist", "trace"

# A variable may have borrowed an item, so these free none that is more than a number or a string.
# "takes": the last argument becomes an item. "gives": the result is one.
_METHODS: dict[type, dict[str, str]] = {
    list: {"insert": "takes", "pop": "gives", "reverse": ""},
    deque: {"append": "takes", "appendleft": "takes", "pop": "gives", "popleft": "gives"},
    set: {"add": "", "discard": "", "remove": ""},
    dict: {"pop": "gives"},
}
_OF_HEAPS = {
    heapq.heappush: "takes",
    heapq.heappop: "gives",
    heapq.heapreplace: "takes gives",
    heapq.heappushpop: "takes gives",
}
_LARGEST_EXAMPLE = 6


def is_hosted(function: Any) -> bool:
    is_ufunc = (
        type(function) is np.ufunc
        and function.__name__ != "?"
        and "O" not in "".join(function.types[:1])
    )
    return id(function) in _FUNCTIONS or is_ufunc


def is_generator(owner: Any) -> bool:
    """Of random numbers."""
    return type(owner) in (random.Random, np.random.Generator, np.random.RandomState)


def call(
    w: Writer, callee: ex.Expr | Any, model: Any, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    """`model` is a function like the `callee`, to which a call does no harm."""
    operands = [forms.settled(w, x) for x in (*args, *kwargs.values())]
    examples = [_example(w, x) for x in operands]
    key = ("result", w.place)
    if key not in w.facts.items:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            result = model(
                *examples[: len(args)], **dict(zip(kwargs, examples[len(args) :], strict=True))
            )
            inference.note_item(
                w.facts, [key], inference.form_of_object(w.facts, result, (key, "item"))
            )
    w.hold_borrowed()
    result = _call(w, callee, operands, tuple(kwargs), frozenset([key]))
    containers.pay_for(w, *operands, result)
    return result


def draw(w: Writer, method: Object, args: list[Value], kwargs: dict[str, Value]) -> Value:
    assert method.pinned
    bound = method.pinned[1]
    if bound.__name__ in ("seed", "setstate", "set_state", "spawn"):
        raise Unsupported(f"calls {bound.__name__}")
    return call(
        w, method.pointer, getattr(copy.deepcopy(bound.__self__), bound.__name__), args, kwargs
    )


def call_method(w: Writer, x: Object, name: str, args: list[Value]) -> Value:
    """Of a container."""
    if (roles := _METHODS.get(x.kind, {}).get(name)) is None:
        raise Unsupported(f"calls {x.kind.__name__}.{name}")
    return _change(w, getattr(x.kind, name), roles, x, args)


def call_heapq(w: Writer, function: Any, args: list[Value]) -> Value | None:
    """None if it is no function of `heapq`."""
    if (
        roles := next((roles for each, roles in _OF_HEAPS.items() if each is function), None)
    ) is None:
        return None
    if (
        not args
        or not isinstance(heap := args[0], Object)
        or heap.kind is not list
        or not containers.holds_plain_items(w, heap)
    ):
        raise Unsupported("has a heap of something other than numbers and tuples")
    return _change(w, quick_heaps().get((function, len(args)), function), roles, heap, args[1:])


def _change(w: Writer, function: Any, roles: str, x: Object, args: list[Value]) -> Value:
    w.assumptions.add(containers.STORES_ITEMS if x.kind is dict else containers.RESIZES)
    containers.rely_on_gil(w)
    others = args[:-1] if "takes" in roles else args
    for key in others:
        containers.check_key(w, key)
    operands = [x, *others, *(containers.stored(w, x.keys, each) for each in args[len(others) :])]
    operands = [forms.settled(w, each) for each in operands]
    return _call(w, function, operands, (), x.keys if "gives" in roles else None)


def _call(
    w: Writer,
    callee: Any,
    operands: list[Value],
    keywords: tuple[str, ...],
    keys: frozenset[Hashable] | None,
) -> Value:
    """The `operands` are settled."""
    w.settle()
    arguments = [containers.boxed(w, x) for x in operands]
    w.needs_gil = True
    w.effect()
    w.note_rule()
    w.assumptions.add(WRITES_ANYWHERE)
    result = boxing.call(w, callee, arguments, keywords)
    w.write(w.generator, ex.ZERO)
    w.resume_with(Object(result, object))
    w.made(result)
    return NONE if keys is None else containers.unboxed(w, result, keys)


def set_attribute(w: Writer, x: Object, name: str, value: Value) -> None:
    containers.rely_on_gil(w)
    value = containers.stored(w, [(x.kind, name)], value)
    w.settle()
    new = containers.boxed(w, value)
    w.effect()
    w.call("set_attribute", w.frame, x.pointer, ex.address_of(sys.intern(name)), new)


def _example(w: Writer, x: Value) -> Any:
    match x:
        case Known(value) if (
            value is None or type(value) is str or isinstance(value, type | np.dtype)
        ):
            return value
        case Number(expr, kinds) if str not in kinds:
            known = constant_of(x) if expr.dtype.is_inexact else ex.example_of(expr)
            is_large = not expr.is_constant and abs(known or 0) > _LARGEST_EXAMPLE
            return kinds[-1](_LARGEST_EXAMPLE if is_large else 1 if known is None else known)
        case Wide():
            return 2**64
        case Maybe(_, value):
            return _example(w, value)
        case Compound(items, kind) if kind in (tuple, list):
            return kind(_example(w, item) for item in items)
        case View():
            shape = [
                min(ex.example_of(size) or _LARGEST_EXAMPLE, _LARGEST_EXAMPLE) for size in x.shape
            ]
            ones = np.ones(shape) + (np.eye(shape[-2], shape[-1]) if len(shape) > 1 else 0)
            return ones.astype(x.dtype.numpy)
        case Object(kind=kind) if kind in (list, tuple) and (
            form := containers.item_form(w, x.keys)
        ):
            item = forms.assembled(form, (ex.symbol(*leaf) for leaf in forms.layout(form)))
            if not isinstance(item, Object):
                return kind([_example(w, item)] * _LARGEST_EXAMPLE)
    raise Unsupported("gives a library something other than numbers and arrays")
