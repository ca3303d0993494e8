"""What a clone calls in place of the builtins that would tell a wrapper from the real thing."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.frontends.numpy import library
from fusewright.frontends.numpy.arrays import choices, proxies
from fusewright.frontends.numpy.python import assignments, caught, instances, settings, subtyping
from fusewright.frontends.numpy.python.inspection import ABSENT, is_a, is_scalar
from fusewright.frontends.numpy.python.standins import StandIn, class_of
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.trace import Trace

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox


def _type(sandbox: Sandbox, *args: Any) -> Any:
    if len(args) != 1:
        raise sandbox.trace.abandon("defines a class")
    return sandbox.wrap_constant(class_of(args[0]))


def _callable(sandbox: Sandbox, value: Any, /) -> bool:
    return sandbox.classes.find(class_of(value), "__call__")[0] is not ABSENT


def _getattr(sandbox: Sandbox, value: Any, name: str, default: Any = ABSENT, /) -> Any:
    try:
        if is_a(value, proxies.Proxy):
            proxies.check_read(value, name)
        return caught.get_attribute(value, name)
    except AttributeError as error:
        if default is ABSENT:
            raise
        caught.admit(sandbox, error)
        return default


def _hasattr(sandbox: Sandbox, value: Any, name: str, /) -> bool:
    if is_a(value, proxies.Proxy) and name != "mT":  # That raises for a vector.
        return proxies.has_attribute(value, name)
    missing = object()
    return _getattr(sandbox, value, name, missing) is not missing


def _setattr(sandbox: Sandbox, value: Any, name: str, item: Any, /) -> None:
    instances.check_owner(sandbox, value)
    setattr(value, name, item)  # A wrapper refuses if that would be an effect.


def _vars(sandbox: Sandbox, *args: Any) -> Any:
    if len(args) != 1 or type(args[0]) is not StandIn or not class_of(args[0]).__dictoffset__:
        raise sandbox.trace.abandon("calls vars")
    return args[0].__dict__


def _sum(sandbox: Sandbox, items: Any, /, start: Any = 0) -> Any:
    """From Python 3.12, real floats are summed with compensation."""
    if type(items) in (list, tuple) and type(start) is int and all(map(_is_given_float, items)):
        return proxies.invoke(sandbox.trace, _sum_of_numbers, tuple(items), start)
    return sum(map(_addend, items), _addend(start))


def _sum_of_numbers(trace: Trace, items: tuple[Any, ...], start: int) -> Any:
    return trace.evaluate(sum, items, start)


def _is_given_float(value: Any) -> bool:
    is_given = type(value) is proxies.ScalarProxy and not value._traced.computed
    return is_given and class_of(value) is float


def _addend(value: Any) -> Any:
    return proxies.specialized(value) if class_of(value) in (float, complex) else value


def _extreme(function: Any, beats: Any, sandbox: Sandbox, /, *args: Any, **kwargs: Any) -> Any:
    """`max` or `min`. Of integers, or of numbers from arrays, the winner needs no branch."""
    trace, items = sandbox.trace, args[0] if len(args) == 1 else args
    keywords = {"default"} if len(args) == 1 else set()
    if not args or type(items) is range or not keywords.issuperset(kwargs):
        return function(*args, **kwargs)
    if type(items) is proxies.ArrayProxy and items.ndim == 1 and items.dtype.kind in "biuf":
        return _extreme_element(function, trace, items) if items.size else function((), **kwargs)
    best = ABSENT
    for x in caught.call_builtin(iter, items):
        best = x if best is ABSENT else _winner(function, beats, sandbox, best, x)
    return function((), **kwargs) if best is ABSENT else best


def _winner(function: Any, beats: Any, sandbox: Sandbox, best: Any, x: Any) -> Any:
    trace, pair = sandbox.trace, (best, x)
    if any(map(choices.depends_on_arrays, pair)):
        if all(map(choices.is_number, pair)):
            winner = choices.choose(trace, beats(x, best), x, best)
            sandbox.updates.note_extreme(function, pair, winner)
            return winner
    elif class_of(best) is class_of(x) is int and proxies.ScalarProxy in map(type, pair):
        integers = [*map(proxies.integer, pair)]
        if not any(each is None for each in integers):
            choose = sizes.greatest if function is max else sizes.least
            return proxies.to_proxy(trace, choose(*integers))
    elif proxies.ScalarProxy in map(type, pair) and _have_a_float(pair):
        return proxies.invoke(trace, lambda _, *both: trace.evaluate(function, *both), best, x)
    return caught.call_builtin(function, best, x)


def _have_a_float(pair: tuple[Any, Any]) -> bool:
    """Whether they are two real numbers, and not both integers."""
    if not all(type(x) is proxies.ScalarProxy or is_scalar(x) for x in pair):
        return False
    kinds = {np.dtype(class_of(x)).kind for x in pair}
    return "f" in kinds and "c" not in kinds


def _extreme_element(function: Any, trace: Trace, x: Any) -> Any:
    """The first element wins if it is a NaN, and no later NaN does."""
    ranks = proxies.invoke(trace, library.FUNCTIONS[id(np.where)], x == x, x, x[0])
    return x[ranks.argmax() if function is max else ranks.argmin()]


def _copy(sandbox: Sandbox, value: Any) -> Any:
    if type(value) is not proxies.ArrayProxy:
        raise sandbox.trace.abandon("copies something that is not an array")
    return value.copy("K")


def _apply_over_axes(sandbox: Sandbox, func: Any, a: Any, axes: Any) -> Any:
    if type(a) is not proxies.ArrayProxy:  # It may have an `__array_function__`.
        raise sandbox.trace.abandon("calls numpy.apply_over_axes")
    return sandbox.wrap_constant(inspect.unwrap(np.apply_over_axes))(func, a, axes)


def _replace(sandbox: Sandbox, instance: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(class_of(instance)) if field.init]
    kept = {name: getattr(instance, name) for name in names if name not in changes}
    return _type(sandbox, instance)(**kept, **changes)


REPLACEMENTS: dict[int, Callable[..., Any]] = {
    **settings.REPLACEMENTS,
    id(type): _type,
    id(isinstance): subtyping.is_instance,
    id(issubclass): subtyping.is_subclass,
    id(callable): _callable,
    id(getattr): _getattr,
    id(hasattr): _hasattr,
    id(setattr): _setattr,
    id(vars): _vars,
    id(sum): _sum,
    id(max): functools.partial(_extreme, max, operator.gt),
    id(min): functools.partial(_extreme, min, operator.lt),
    id(super): instances.make_super,
    id(object.__init__): instances.initialize,
    id(object.__setattr__): assignments.store,
    id(copy.copy): _copy,
    id(copy.deepcopy): _copy,
    id(np.apply_over_axes): _apply_over_axes,
    id(dataclasses.replace): _replace,
}
