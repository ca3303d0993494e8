"""`isinstance`, `issubclass` and class patterns, with their hooks, for what wrappers stand for.

the class's metaclass has       the answer comes from
`type`'s check                  the order of the bases, which is guarded
`ABCMeta`'s, or a `Protocol`'s  the real check, which each call repeats
a check of the user's           a clone of it
"""

from __future__ import annotations

import abc
import functools
import typing
from collections.abc import Iterator
from types import UnionType
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.frontends.numpy.arrays.proxies import HolderProxy, Proxy
from fusewright.frontends.numpy.python import attributes, cpython, inspection
from fusewright.frontends.numpy.python.inspection import ABSENT, describe, is_a
from fusewright.frontends.numpy.python.standins import StandIn, class_of, real, source_of

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox


def is_instance(sandbox: Sandbox, value: Any, classes: Any, /) -> bool:
    sandbox.trace.count_call()
    return any(_is_instance(sandbox, value, each) for each in _alternatives(sandbox, classes))


def is_subclass(sandbox: Sandbox, kind: Any, classes: Any, /) -> bool:
    return any(_is_subclass(sandbox, kind, each) for each in _alternatives(sandbox, classes))


def pattern_class(sandbox: Sandbox, kind: Any, subject: Any) -> Any:
    """A real class that does for `subject` what `case kind(...)` would do for the real one."""
    if not is_a(real(kind), type):
        return kind
    if not _is_instance(sandbox, subject, real(kind)):
        return _Unmatched
    if type(kind) is not StandIn and type(subject) is not StandIn:
        return kind
    names = sandbox.classes.declared(real(kind), "__match_args__")
    if names is not ABSENT:
        return _Matching("Matched", (), {"__match_args__": names})
    # A subclass of `int`, `list` and the like captures the subject itself.
    bases = [base for base in real(kind).__mro__ if base in _SELF_MATCHING]
    return _Matching("Matched", tuple(bases[:1]), {})


_SELF_MATCHING = (bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


class _Unmatched:
    pass


class _Matching(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return True


def _alternatives(sandbox: Sandbox, classes: Any) -> Iterator[type]:
    """The real classes in a tuple or a union, from left to right."""
    if type(classes) is tuple:
        for each in classes:
            yield from _alternatives(sandbox, each)
        return
    value = real(classes)
    if is_a(value, type):
        yield value
        return
    if type(classes) is StandIn:
        sandbox.guards.require_identical(source_of(classes).name, value)
    origin, arguments = typing.get_origin(value), typing.get_args(value)
    if origin in (UnionType, typing.Union):
        yield from _alternatives(sandbox, arguments)
    elif isinstance(origin, type) and not arguments:  # Such as `typing.Sequence`.
        yield origin
    else:
        raise sandbox.trace.abandon(f"takes {describe(value)} for a class")


def _is_instance(sandbox: Sandbox, value: Any, target: type) -> bool:
    kind = class_of(value)
    if kind is target:
        return True
    check = sandbox.classes.declared(type(target), "__instancecheck__")
    if inspection.is_user_method(check):
        return bool(sandbox.wrap_constant(check)(sandbox.wrap_constant(target), value))
    if type(value) is StandIn:
        claim = sandbox.classes.declared(kind, "__class__")
        is_stored = attributes.is_stored(sandbox, source_of(value), "__class__")
        if claim is not vars(object)["__class__"] or not is_stored:
            raise sandbox.trace.abandon(f"tests the class of {describe(kind)}, which computes it")
    if check is vars(type)["__instancecheck__"]:
        return any(base is target for base in sandbox.classes.bases(kind))
    is_protocol_check = check is inspection.class_attribute(_ProtocolMeta, "__instancecheck__")
    if is_protocol_check and (members := cpython.protocol_members(target)) is not None:
        return _has_members(sandbox, value, target, members)
    if is_protocol_check or check is vars(abc.ABCMeta)["__instancecheck__"]:
        return _is_subclass(sandbox, sandbox.wrap_constant(kind), target)
    raise sandbox.trace.abandon(f"tests for {describe(target)}, which has a check of its own")


_ProtocolMeta: type = type(typing.SupportsInt)


def _is_subclass(sandbox: Sandbox, wrapper: Any, target: type) -> bool:
    kind = real(wrapper)
    check = sandbox.classes.declared(type(target), "__subclasscheck__")
    if inspection.is_user_method(check):
        return bool(sandbox.wrap_constant(check)(sandbox.wrap_constant(target), wrapper))
    if not is_a(kind, type):
        raise sandbox.trace.abandon("passes issubclass something that is not a class")
    if check is vars(type)["__subclasscheck__"]:
        return any(base is target for base in sandbox.classes.bases(kind))
    if not isinstance(target, abc.ABCMeta):
        raise sandbox.trace.abandon(f"tests for {describe(target)}, which has a check of its own")
    # An ABC remembers its answers, so a `__subclasshook__` runs no more often than it would have.
    return sandbox.classes.repeated(issubclass, kind, None, target)


@functools.cache
def example_of(kind: type) -> Any:
    return np.empty((0, 0)) if kind is np.ndarray else kind()


def _has_members(sandbox: Sandbox, value: Any, protocol: type, members: set[str]) -> bool:
    """A protocol looks at the object itself, and may run its properties."""
    kind, name = class_of(value), None
    if type(value) is StandIn:
        source = source_of(value)
        example, name = source.value, source.name
        is_hidden = any(attributes.is_assigned(sandbox, source, x) for x in sorted(members))
        if is_hidden or not all(attributes.is_stored(sandbox, source, x) for x in sorted(members)):
            raise sandbox.trace.abandon(f"tests {source.label} for {describe(protocol)}")
    elif (is_a(value, Proxy) and not is_a(value, HolderProxy)) or kind in (list, tuple, dict):
        example = example_of(kind)
    elif inspection.is_plain(value) or inspection.is_pure(value):
        example = value
    else:
        raise sandbox.trace.abandon(f"tests a new {describe(kind)} for {describe(protocol)}")
    return sandbox.classes.repeated(isinstance, example, name, protocol)
