"""What a clone calls in place of the builtins that would tell a wrapper from the real thing."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy import instances, proxies
from fusewright.frontends.numpy.arrays import Array
from fusewright.frontends.numpy.standins import real
from fusewright.frontends.numpy.trace import Trace

if TYPE_CHECKING:
    from fusewright.frontends.numpy.sandbox import Sandbox


def _type(sandbox: Sandbox, *args: Any) -> Any:
    if len(args) != 1:
        raise sandbox.trace.abandon("defines a class")
    return sandbox.wrap_constant(real(args[0]).__class__)


def _isinstance(sandbox: Sandbox, value: Any, classes: Any) -> bool:
    return sandbox.is_instance(value, classes)


def _issubclass(sandbox: Sandbox, kind: Any, classes: Any) -> bool:
    return issubclass(sandbox.real_classes(kind), sandbox.real_classes(classes))


def _callable(sandbox: Sandbox, value: Any) -> bool:
    return callable(real(value))


def _hasattr(sandbox: Sandbox, value: Any, name: str) -> bool:
    return hasattr(value.__class__ if issubclass(type(value), proxies.Proxy) else value, name)


def _setattr(sandbox: Sandbox, value: Any, name: str, item: Any) -> None:
    setattr(value, name, item)  # A wrapper refuses if that would be an effect.


def _sum(sandbox: Sandbox, items: Any, /, start: Any = 0) -> Any:
    """From Python 3.12, real floats are summed with compensation."""
    return sum(map(proxies.pinned, items), proxies.pinned(start))


def _extreme(function: Any, beats: Any, sandbox: Sandbox, /, *args: Any, **kwargs: Any) -> Any:
    """`max` or `min`. Of elements of one type, the winner can be chosen without a branch."""
    if len(args) == 1 and type(args[0]) in (list, tuple) and args[0][1:] and not kwargs:
        args = tuple(args[0])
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
    names = [field.name for field in dataclasses.fields(real(instance).__class__) if field.init]
    kept = {name: getattr(instance, name) for name in names if name not in changes}
    return _type(sandbox, instance)(**kept, **changes)


REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(type): _type,
    id(isinstance): _isinstance,
    id(issubclass): _issubclass,
    id(callable): _callable,
    id(hasattr): _hasattr,
    id(setattr): _setattr,
    id(sum): _sum,
    id(max): functools.partial(_extreme, max, operator.gt),
    id(min): functools.partial(_extreme, min, operator.lt),
    id(super): instances.make_super,
    id(object.__init__): instances.initialize,
    id(object.__setattr__): instances.store,
    id(copy.copy): _copy,
    id(copy.deepcopy): _copy,
    id(dataclasses.replace): _replace,
}
