"""What a clone calls in place of the builtins that would tell a wrapper from the real thing."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.arrays import proxies
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.python import assignments, caught, instances, subtyping
from fusewright.frontends.numpy.python.inspection import ABSENT, is_a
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
    """`max` or `min`. Of integers, or elements of one type, the winner needs no branch."""
    if len(args) == 1 and type(args[0]) in (list, tuple) and len(args[0]) > 1 and not kwargs:
        args = tuple(args[0])
    integers = [proxies.integer(x) for x in args if class_of(x) is int]
    if len(integers) == len(args) > 1 and not kwargs and not any(x is None for x in integers):
        choose = sizes.greatest if function is max else sizes.least
        return proxies.to_proxy(sandbox.trace, functools.reduce(choose, integers))
    are_elements = len(args) > 1 and all(type(x) is proxies.ElementProxy for x in args)
    if kwargs or not are_elements or len({x.__class__ for x in args}) > 1:
        return function(*args, **kwargs)
    best, *others = args
    for x in others:
        best = proxies.invoke(sandbox.trace, _choose, beats(x, best), x, best)
    return best


def _choose(trace: Trace, *operands: Array) -> Array:
    return Array.of(trace.tape.where(*(x.read(trace.tape) for x in operands))).decayed()


def _copy(sandbox: Sandbox, value: Any) -> Any:
    if type(value) is not proxies.ArrayProxy:
        raise sandbox.trace.abandon("copies something that is not an array")
    return value.copy("K")


def _replace(sandbox: Sandbox, instance: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(class_of(instance)) if field.init]
    kept = {name: getattr(instance, name) for name in names if name not in changes}
    return _type(sandbox, instance)(**kept, **changes)


REPLACEMENTS: dict[int, Callable[..., Any]] = {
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
    id(dataclasses.replace): _replace,
}
