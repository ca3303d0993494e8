"""Applies an operator, or a builtin such as `len`, to the object behind a stand-in."""

from __future__ import annotations

from abc import ABCMeta
from collections import deque
from enum import Enum
from types import ModuleType, UnionType
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.frontends.numpy import library
from fusewright.frontends.numpy.arrays import operators, proxies
from fusewright.frontends.numpy.python import assignments, inspection
from fusewright.frontends.numpy.python.inspection import ABSENT, describe, is_a
from fusewright.frontends.numpy.python.standins import Source, StandIn, class_of, real, source_of

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

# If a class lacks one of these, Python tries the other operand, or the plain operator.
_BINARY_METHODS = frozenset(
    f"__{prefix}{name}__" for name in operators.ARITHMETIC for prefix in ("", "r", "i")
)
_READING_METHODS = ("__len__", "__iter__", "__getitem__", "__contains__")


def operate(sandbox: Sandbox, source: Source, method: str, /, *args: Any) -> Any:
    """All stand-ins have one type, so Python cannot tell when the right operand has its turn."""
    reflection = operators.REFLECTIONS.get(method)
    # A real operand of NumPy's would first ask the object for `__array_priority__` and its kin.
    meets_numpy = reflection and issubclass(class_of(args[0]), np.generic | np.ndarray)
    if meets_numpy and sandbox.declared(source, "__getattr__") is not ABSENT:
        raise sandbox.trace.abandon(f"hands NumPy {source.label}, which computes its attributes")
    if not reflection or type(args[0]) is not StandIn:
        return call(sandbox, source, method, *args)
    other, kind, other_kind = source_of(args[0]), type(source.value), class_of(args[0])
    is_comparison = reflection in operators.REFLECTIONS
    if method == "__eq__":  # A container would not have asked if the two were one.
        sandbox.identities.are_identical(source.wrapper, other.wrapper)
    turns = [(source, method, other.wrapper)]
    if is_comparison or other_kind is not kind:
        is_subclass = any(base is kind for base in sandbox.classes.bases(other_kind)[1:])
        is_first = is_subclass and (
            is_comparison
            or sandbox.declared(other, reflection) is not sandbox.declared(source, reflection)
        )
        turns.insert(0 if is_first else 1, (other, reflection, source.wrapper))
    for turn in turns:
        if (result := call(sandbox, *turn)) is not NotImplemented:
            return result
    if method in ("__eq__", "__ne__"):
        are_one = sandbox.identities.are_identical(source.wrapper, other.wrapper)
        return are_one if method == "__eq__" else not are_one
    return NotImplemented


def call(sandbox: Sandbox, source: Source, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a special method of the class of `source`."""
    kind = type(source.value)
    if source.lazy:
        return source.lazy.call(method, *args)
    if method == "__getitem__" and (recorder := library.SUBSCRIPTS.get(id(source.value))):
        sandbox.guards.require_identical(source.name, source.value)
        return proxies.invoke(sandbox.trace, recorder, *args)
    if inspection.is_user_method(sandbox.classes.find(kind, method)[0]):
        return user_method(sandbox, source, method)(source.wrapper, *args, **kwargs)
    declared = sandbox.declared(source, method)
    if method == "__setattr__" and declared in assignments.ORDINARY:
        return assignments.store(sandbox, source.wrapper, *args)
    if method == "__setattr__" and declared is type.__setattr__:
        return assignments.store_in_class(sandbox, source, *args)
    is_field = method == "__delattr__" and source.fields and args[0] in source.fields
    if is_field and declared is object.__delattr__ and sandbox.declared(source, args[0]) is ABSENT:
        del source.fields[args[0]]  # type: ignore[union-attr]
        return None
    if method in ("__setattr__", "__delattr__"):
        raise sandbox.trace.abandon(f"changes {source.label}.{args[0]}")
    if method in ("__or__", "__ror__") and declared in (
        vars(type)[method],
        vars(UnionType)[method],
    ):
        return _union(sandbox, declared, source.wrapper, args[0])
    if method in _BINARY_METHODS and declared is ABSENT:
        return NotImplemented
    if method in _READING_METHODS and declared is getattr(tuple, method):
        return declared(_items(sandbox, source), *args)
    if method in _READING_METHODS and declared is getattr(list, method):
        return declared(list(_items(sandbox, source)), *args)
    if method in _READING_METHODS and kind in (set, deque) and declared is not ABSENT:
        items = _items(sandbox, source)  # A copy of a set may iterate in another order.
        return iter(items) if method == "__iter__" else declared(kind(items), *args)
    if method in ("__eq__", "__ne__") and is_a(source.value, Enum) and (base := _mixin(declared)):
        other = _unmixed(sandbox, args[0], base)
        return declared(_unmixed(sandbox, source.wrapper, base), proxies.specialized(other))
    if (
        method == "__hash__"
        and declared is object.__hash__
        and is_a(source.value, type | ModuleType)
    ):
        return hash(source.value)  # Which one it is has been guarded.
    if source.value is object and method == "__repr__":  # A dtype asks, on its way to `__eq__`.
        return repr(object)
    if source.value is object and method in ("__eq__", "__ne__") and is_a(args[0], np.dtype):
        return getattr(args[0], method)(object)
    if method == "__bool__" and declared is ABSENT:
        return sandbox.declared(source, "__len__") is ABSENT or len(source.wrapper) > 0
    if method == "__ne__" and declared is object.__ne__:
        is_equal = call(sandbox, source, "__eq__", *args)
        return is_equal if is_equal is NotImplemented else not is_equal
    if method == "__eq__" and declared is object.__eq__:
        return sandbox.identities.are_identical(source.wrapper, args[0]) or NotImplemented
    raise sandbox.trace.abandon(f"uses {source.label}, of type {describe(kind)}, with {method}")


def _union(sandbox: Sandbox, method: Any, *operands: Any) -> Any:
    """`A | B`, for `isinstance`."""
    for each in operands:
        if type(real(each)) not in (type, ABCMeta, UnionType, type(None)):
            raise sandbox.trace.abandon("makes a union of types that are unusual")
        if type(each) is StandIn:
            sandbox.guards.require_identical(source_of(each).name, real(each))
    return sandbox.wrap_constant(method(*map(real, operands)))


def _mixin(method: Any) -> type | None:
    """The type of the values of an `IntEnum` or a `StrEnum`, if this is a method of that."""
    return next((x for x in (int, str) if method is x.__eq__ or method is x.__ne__), None)


def _unmixed(sandbox: Sandbox, held: Any, base: Any) -> Any:
    if type(held) is not StandIn or not is_a((source := source_of(held)).value, base):
        return held
    sandbox.guards.require_identical(source.name, source.value)
    return source.value


def _items(sandbox: Sandbox, source: Source) -> tuple[Any, ...]:
    """Those of a set, a deque, or an instance of a subclass of `tuple` or `list`."""
    if source.fields is not None:
        return tuple(source.fields.values())
    if "type.items" not in source.attributes:
        expression = sandbox.guards.call(_stored_items, source.name)
        items = sandbox.read(_stored_items(source.value), expression, source.label)
        source.attributes["type.items"] = items
    return tuple(source.attributes["type.items"])


def user_method(sandbox: Sandbox, source: Source, method: str) -> Any:
    key = f"type.{method}"
    if key not in source.attributes:
        function, variable = sandbox.classes.find(type(source.value), method)
        source.attributes[key] = sandbox.wrap(function, variable, f"{source.label}.{method}")
    return source.attributes[key]


def _stored_items(container: Any) -> tuple[Any, ...]:
    base: Any = next((x for x in (tuple, list) if is_a(container, x)), type(container))
    return tuple(base.__iter__(container))
