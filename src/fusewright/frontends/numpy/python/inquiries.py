"""Calls that are made for real, while tracing and again by each cache entry, since they only look.

They are those of `inspect`, by which decorators learn about a function, and those of what an
installed package has memoized. Its author has then said that a repeated call changes nothing.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.arrays import proxies
from fusewright.frontends.numpy.guards.guards import tuple_of
from fusewright.frontends.numpy.python import attributes, caught, inspection, subtyping
from fusewright.frontends.numpy.python.inspection import describe, is_a, is_plain, is_pure
from fusewright.frontends.numpy.python.standins import Source, StandIn, class_of, source_of
from fusewright.frontends.numpy.record.trace import Symbolic

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

_MEMOIZED = type(functools.cache(int))
_MAX_WRAPPERS = 8


def is_inquiry(function: Any) -> bool:
    if type(function) is _MEMOIZED:
        inner = vars(function).get("__wrapped__")
        return type(inner) is FunctionType and inspection.is_installed(inner.__code__)
    return any(
        function is x for x in (inspect.signature, inspect.getfullargspec, inspect.getattr_static)
    )


def call(sandbox: Sandbox, callee: Source, /, *args: Any, **kwargs: Any) -> Any:
    function, guards = callee.value, sandbox.guards
    guards.require_identical(callee.name, function)
    given = [*args, *kwargs.values()]
    if function is inspect.getattr_static and len(args) == 3 and _surely_lacks(*args[:2]):
        return args[2]
    if function is inspect.getattr_static and len(args) > 1 and type(args[1]) is str:
        revealed = [_owner(sandbox, *args[:2]), *(_reveal(sandbox, x, object) for x in given[1:])]
    else:  # Any other object may run its own code when it is hashed, or is looked at.
        revealed = [_reveal(sandbox, x, type | ModuleType | FunctionType) for x in given]
    if all(revealed):
        values, names = ([x[at] for x in revealed if x] for at in (0, 1))
        try:
            result = function(
                *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
            )
        except Exception as error:
            if caught.is_interrupt(error):
                raise
        else:
            names[len(args) :] = map("{}={}".format, kwargs, names[len(args) :])
            is_slow = function is inspect.signature or function is inspect.getfullargspec
            repeat = _Remembered(function) if is_slow and len(given) == len(args) == 1 else function
            name = guards.read(guards.call(repeat, *names))
            return sandbox.wrap(result, name, f"{callee.label}(...)", Symbolic.NONE)
    raise sandbox.trace.abandon(f"calls {describe(function)}")


class _Remembered:
    """Gives its last answer for as long as all that a signature is made of stays the same."""

    def __init__(self, inquiry: Callable[[Any], Any]) -> None:
        self._inquiry = inquiry
        self._last: tuple[list[Any], Any] = [], None

    def __call__(self, function: Any) -> Any:
        parts, (old, answer) = _parts_of(function), self._last
        if not parts or len(parts) != len(old) or not all(map(operator.is_, parts, old)):
            self._last = parts, (answer := self._inquiry(function))
        if type(answer) is inspect.FullArgSpec:  # Its lists and dicts are the caller's to change.
            return inspect.FullArgSpec(*map(_copied, answer))
        return answer


def _copied(field: Any) -> Any:
    return field.copy() if type(field) in (list, dict) else field


def _parts_of(function: Any) -> list[Any]:
    """Those of a function and of what it wraps. There are none unless all are plain functions."""
    parts: list[Any] = []
    for _ in range(_MAX_WRAPPERS):
        if type(function) is not FunctionType:
            break
        parts += function.__code__, function.__defaults__
        for table in (vars(function), function.__annotations__, function.__kwdefaults__ or {}):
            parts += *table, None, *table.values()
        if "__wrapped__" not in vars(function):
            return parts
        function = vars(function)["__wrapped__"]
    return []


def _reveal(sandbox: Sandbox, held: Any, kinds: Any) -> tuple[Any, str] | None:
    """The real argument and the cache entry's expression for it. An object must be of `kinds`."""
    held = proxies.specialized(held)
    if type(held) is tuple:
        items = [item for x in held if (item := _reveal(sandbox, x, kinds))]
        values, names = tuple(x for x, _ in items), tuple_of(x for _, x in items)
        return (values, names) if len(items) == len(held) else None
    if is_plain(held) or is_pure(held):
        return held, sandbox.guards.constant(held)
    if type(held) is not StandIn:
        return None
    source = source_of(held)
    if source.lazy or sandbox.is_made(source) or not is_a(source.value, kinds):
        return None
    return source.value, source.name


def _surely_lacks(held: Any, attribute: Any) -> bool:
    """Whether it is an array, whose type cannot change, and that has no such attribute."""
    is_array = type(held) is proxies.ArrayProxy and type(attribute) is str
    return is_array and not proxies.has_attribute(held, attribute)


def _owner(sandbox: Sandbox, held: Any, attribute: str) -> tuple[Any, str] | None:
    """For `getattr_static`. The attributes of an array or a number are those of its type."""
    if type(held) is StandIn:
        is_assigned = attributes.is_assigned(sandbox, source_of(held), attribute)
        if is_assigned or sandbox.overlays.classes_with(attribute):
            return None
    elif is_a(held, proxies.TensorProxy | proxies.ScalarProxy) or type(held) in (list, tuple, dict):
        example = subtyping.example_of(class_of(held))
        return example, sandbox.guards.constant(example)
    return _reveal(sandbox, held, object)
