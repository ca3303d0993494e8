"""Assigns to the attributes of the object behind a stand-in, as `object.__setattr__` would."""

from __future__ import annotations

from types import (
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import place_of
from fusewright.frontends.numpy.python import inspection
from fusewright.frontends.numpy.python.inspection import ABSENT, class_attribute, is_a
from fusewright.frontends.numpy.python.overlays import Overlay
from fusewright.frontends.numpy.python.standins import Source, StandIn, source_of
from fusewright.frontends.numpy.python.stores import Store

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

ORDINARY = object.__setattr__, SimpleNamespace.__setattr__
"""Each stores in a slot or in the `__dict__`, unless the class has a descriptor for the name."""


def store(sandbox: Sandbox, instance: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    if type(instance) is not StandIn or type(name) is not str:
        raise sandbox.trace.abandon(f"assigns to {name} through object.__setattr__")
    source = source_of(instance)
    kind = type(source.value)
    setters = (vars(base).get("__setattr__") for base in kind.__mro__)
    setter = next(x for x in setters if type(x) is WrapperDescriptorType)
    if is_a(source.value, tuple) or setter not in ORDINARY:
        raise sandbox.trace.abandon(f"changes {source.label}.{name}")
    declared = sandbox.classes.find(kind, name)[0]
    if type(declared) is property and sandbox.declared(source, name).fset:
        sandbox.wrap_constant(declared.fset)(instance, value)
    elif source.fields is not None and (_is_slot(declared) or _goes_in_dict(kind, declared)):
        source.fields[name] = value
    elif source.fields is None and (overlay := _target(sandbox, source, name)):
        defer(sandbox, source, overlay, name, value)
    else:
        raise sandbox.trace.abandon(f"assigns to {name} of {source.label} in an unusual way")


def defer(sandbox: Sandbox, source: Source, overlay: Overlay, name: str, value: Any) -> None:
    sandbox.trace.count_call()
    find, kind = sandbox.classes.find, type(source.value)
    is_ordinary = type(find(kind, "__setattr__")[0]) is WrapperDescriptorType
    is_ordinary = is_ordinary and sandbox.declared(source, "__setattr__") in ORDINARY
    # What has been read may be the class's, which the store then shadows.
    is_own = (declared := find(kind, name)[0]) is ABSENT or _is_slot(declared)
    function = setattr if is_ordinary else object.__setattr__
    original = source.attributes.get(name, ABSENT) if is_own else ABSENT
    overlay.put(Store(function, (source.name,), (name, value), place_of()), original)


def overlay_of(sandbox: Sandbox, source: Source, name: str) -> Overlay | None:
    """Where the caller's object keeps this attribute, if a store could change that."""
    if name not in source.overlays:
        source.overlays[name] = _find_overlay(sandbox, source, name)
    overlay: Overlay | None = source.overlays[name]
    if overlay:
        overlay.keys.add(name)
    return overlay


def _target(sandbox: Sandbox, source: Source, name: str) -> Overlay | None:
    is_special = name.startswith("__") and name.endswith("__")  # The sandbox acts on many.
    return (
        None if is_special or is_a(source.value, MethodType) else overlay_of(sandbox, source, name)
    )


def _find_overlay(sandbox: Sandbox, source: Source, name: str) -> Overlay | None:
    owner, kind, find = source.value, type(source.value), sandbox.classes.find
    find(kind, "__getattribute__")
    if is_a(owner, type) or not inspection.has_ordinary_lookup(owner):
        return None
    if _is_slot(declared := find(kind, name)[0]):
        sandbox.declared(source, name)
        return sandbox.overlays.of(owner, source.name, source.label)
    if kind is MethodType and declared is ABSENT:  # It passes the read on to its function.
        owner, kind = owner.__func__, type(owner.__func__)
    has_dict = type(class_attribute(kind, "__dict__")) in (
        GetSetDescriptorType,
        MemberDescriptorType,
    )
    if not (has_dict and _goes_in_dict(kind, declared) and inspection.has_ordinary_lookup(owner)):
        return None
    return sandbox.overlays.of(vars(owner), f"{source.name}.__dict__", f"vars({source.label})")


def _is_slot(declared: Any) -> bool:
    """The members of a builtin class may be read-only, or convert what they are given."""
    return type(declared) is MemberDescriptorType and "__slots__" in vars(declared.__objclass__)


def _goes_in_dict(kind: type, declared: Any) -> bool:
    is_data = hasattr(type(declared), "__set__") or hasattr(type(declared), "__delete__")
    return bool(kind.__dictoffset__) and not is_data
