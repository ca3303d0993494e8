"""Instances of the user's classes that a clone makes, and `super`.

Such an instance is a stand-in for a *blank*: a real instance on which no code has run. What its
class declares is read, and guarded, through the blank. Its own attributes are the `fields` of its
`Source`, which the clone may change. If it is returned, the entry makes a real one from those.
"""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Sequence
from types import FunctionType, MethodType, WrapperDescriptorType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import CLONE_MARK
from fusewright.frontends.numpy.arrays.proxies import Proxy
from fusewright.frontends.numpy.python import cpython, inspection
from fusewright.frontends.numpy.python.caught import fail_as_python
from fusewright.frontends.numpy.python.inspection import ABSENT, Transparent, describe, is_a
from fusewright.frontends.numpy.python.standins import Source, StandIn, real, source_of

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox


def can_make(sandbox: Sandbox, kind: type) -> bool:
    """Whether making an instance runs no code but an `__init__` that can be cloned."""
    declared = sandbox.classes.declared
    if declared(type(kind), "__call__") is not type.__call__:
        return False
    initializer, allocator = (declared(kind, name) for name in ("__init__", "__new__"))
    return (
        (allocator is object.__new__ or cpython.is_named_tuple_allocator(allocator))
        and (initializer is object.__init__ or inspection.is_user_method(initializer))
        and declared(kind, "__del__") is ABSENT
        and type(declared(kind, "__getattribute__")) is WrapperDescriptorType
        and (not issubclass(kind, tuple) or inspection.has_plain_fields(kind, declared))
    )


def make(sandbox: Sandbox, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    fields = {}
    if issubclass(kind, tuple):
        sandbox.classes.defaults(kind)
        given = {id(argument) for argument in (*args, *kwargs.values())}
        items = tuple.__iter__(kind.__new__(kind, *args, **kwargs))
        for name, item in zip(kind._fields, items, strict=True):
            fields[name] = item if id(item) in given else sandbox.wrap_constant(item)
        blank = tuple.__new__(kind, [None] * len(fields))
    else:
        blank = object.__new__(kind)
    sandbox.classes.declared(kind, "__abstractmethods__")
    instance = sandbox.stand_in_for(blank, f"a new {describe(kind)}")
    source = source_of(instance)
    source.fields = fields
    if (initializer := sandbox.declared(source, "__init__")) is not object.__init__:
        if sandbox.wrap_constant(initializer)(instance, *args, **kwargs) is not None:
            raise TypeError("__init__() should return None")
    elif (args or kwargs) and not issubclass(kind, tuple):
        raise TypeError(f"{describe(kind)}() takes no arguments")
    return instance


def rebuild(kind: type, names: Sequence[str], *values: Any) -> Any:
    """The real instance that has these fields."""
    if issubclass(kind, tuple):
        return tuple.__new__(kind, values)
    instance = object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(instance, name, value)
    return instance


def check_owner(sandbox: Sandbox, owner: Any) -> None:
    """Before a store to an attribute. A few real objects are within reach, such as the `__class__`
    of an exception, and must not be changed."""
    kind = type(owner)
    if kind is StandIn or issubclass(kind, Proxy | BaseException) or inspection.is_record(kind):
        return
    if not (kind is FunctionType and CLONE_MARK in owner.__globals__):
        raise sandbox.trace.abandon(f"changes an attribute of {describe(owner)}")


def initialize(sandbox: Sandbox, instance: Any) -> None:
    """`object.__init__`, at the end of a chain of calls through `super`."""


def make_super(sandbox: Sandbox, *args: Any) -> _Super:
    if not args:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        caller = next(frame for frame in frames if CLONE_MARK in frame.f_globals)
        variables, code = caller.f_locals, caller.f_code
        if code.co_argcount and {"__class__", code.co_varnames[0]} <= set(variables):
            args = variables["__class__"], variables[code.co_varnames[0]]
    if [type(argument) for argument in args] != [StandIn, StandIn]:
        raise sandbox.trace.abandon("calls super for something other than a method's object")
    super(*map(real, args))  # Raises as Python would.
    after, receiver = map(source_of, args)
    return _Super(functools.partial(_inherit, sandbox, after, receiver))


class _Super:
    __slots__ = ("look_up",)

    def __init__(self, look_up: Any) -> None:
        self.look_up = look_up

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "look_up")(name)


def _inherit(sandbox: Sandbox, after: Source, receiver: Source, name: str) -> Any:
    is_class = is_a(receiver.value, type) and after.value in receiver.value.__mro__
    kind = receiver.value if is_class else type(receiver.value)
    declared, variable = sandbox.classes.find(kind, name, after.value)
    if declared is ABSENT:
        fail_as_python(AttributeError(f"'super' object has no attribute {name!r}", name=name))
    if sandbox.overlays.classes_with(name):
        raise sandbox.trace.abandon(f"reads super().{name} after it has assigned that in a class")
    found = sandbox.wrap(declared, variable, f"super().{name}")
    if is_a(declared, staticmethod):
        return found.__func__
    if is_a(declared, classmethod):
        return MethodType(found.__func__, sandbox.wrap_constant(kind))
    if is_a(declared, FunctionType | Transparent | WrapperDescriptorType):
        return found if is_class else MethodType(found, receiver.wrapper)
    if type(declared) is property and not is_class:
        return found.fget(receiver.wrapper)
    if hasattr(type(declared), "__get__"):
        raise sandbox.trace.abandon(f"reads super().{name}, which is computed on demand")
    return found
