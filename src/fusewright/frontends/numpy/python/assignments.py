"""Assigns to the attributes of the object behind a stand-in, as `object.__setattr__` would."""

from __future__ import annotations

from types import (
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import place_of
from fusewright.frontends.numpy.python import cpython, inspection
from fusewright.frontends.numpy.python.inspection import ABSENT, class_attribute, is_a
from fusewright.frontends.numpy.python.overlays import Overlay
from fusewright.frontends.numpy.python.standins import Source, StandIn, class_of, source_of
from fusewright.frontends.numpy.python.stores import Reading, Store

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

ORDINARY = object.__setattr__, SimpleNamespace.__setattr__, ModuleType.__setattr__
"""Each stores in a slot or in the `__dict__`, unless the class has a descriptor for the name."""


def store(sandbox: Sandbox, instance: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    if type(instance) is not StandIn or type(name) is not str:
        raise sandbox.trace.abandon(f"assigns to {name} through object.__setattr__")
    source = source_of(instance)
    kind = type(source.value)
    setters = (vars(base).get("__setattr__") for base in kind.__mro__)
    setter = next(x for x in setters if type(x) is WrapperDescriptorType)
    is_library = inspection.is_library_module(source.value)  # Its own code would miss the store.
    if is_library or is_a(source.value, tuple) or setter not in ORDINARY:
        raise sandbox.trace.abandon(f"changes {source.label}.{name}")
    declared, variable = sandbox.classes.find(kind, name)
    if type(declared) is property and sandbox.declared(source, name).fset:
        sandbox.wrap_constant(declared.fset)(instance, value)
    elif has_user_method(sandbox, declared, "__set__"):
        descriptor = sandbox.wrap(declared, variable, f"{kind.__qualname__}.{name}")
        sandbox.operate(source_of(descriptor), "__set__", instance, value)
    elif _is_data_descriptor(sandbox, declared) and not _is_slot(declared):
        raise sandbox.trace.abandon(f"assigns to {name} of {source.label} in an unusual way")
    elif source.fields is not None and (_is_slot(declared) or kind.__dictoffset__):
        source.fields[name] = value
    elif source.fields is None and (overlay := _target(sandbox, source, name)):
        defer(sandbox, source, overlay, name, value)
    else:
        raise sandbox.trace.abandon(f"assigns to {name} of {source.label} in an unusual way")


def store_in_class(sandbox: Sandbox, source: Source, name: str, value: Any) -> None:
    """`type.__setattr__`, where that only replaces one value. No lookup then takes another path."""
    kind, classes = source.value, sandbox.classes
    old = classes.find(kind, name)[0]
    is_own = cpython.is_mutable(kind) and name in vars(kind) and not issubclass(kind, type)
    is_inert = classes.find(type(kind), name)[0] is ABSENT and all(
        classes.find(each, method)[0] is ABSENT
        for each in (type(old), class_of(value))
        for method in ("__get__", "__set__", "__delete__")
    )
    if _is_special(name) or not (is_own and is_inert):
        raise sandbox.trace.abandon(f"changes {source.label}.{name}")
    sandbox.trace.count_call()
    sandbox.finalizers.check(old)
    overlay = sandbox.overlays.of_class(kind)
    reading = _reading(sandbox, source, name)
    overlay.put(Store(setattr, (overlay.name,), (name, value), place_of(), reading=reading))


def _reading(sandbox: Sandbox, source: Source, name: str) -> Reading | None:
    current = f"getattr({source.name}, {name!r}, None)"
    return sandbox.updates.reading(source.attributes.get(name), current)


def stored_in_class(sandbox: Sandbox, source: Source, name: str) -> Any:
    """What the clone has assigned in a class, if a read of `source` finds that. Or `ABSENT`."""
    if not (overlays := sandbox.overlays.classes_with(name)):
        return ABSENT
    owner = source.value
    kind = owner if is_a(owner, type) else type(owner)
    sandbox.classes.find(kind, name)
    holder = next((base for base in kind.__mro__ if name in vars(base)), None)
    if id(holder) not in overlays:
        return ABSENT
    is_intercepted = kind is owner and sandbox.classes.find(type(kind), name)[0] is not ABSENT
    sandbox.classes.find(type(owner), "__getattribute__")
    if is_intercepted or not inspection.has_ordinary_lookup(owner):
        raise sandbox.trace.abandon(f"reads {source.label}.{name}, which is computed on demand")
    if kind is not owner and source.fields is None and kind.__dictoffset__:
        if not (own := overlay_of(sandbox, source, name)):
            raise sandbox.trace.abandon(f"reads {source.label}.{name} in an unusual way")
        test, is_shadowed = f"({name!r} in {source.name}.__dict__)", name in own.value
        sandbox.guards.require_identical(test, is_shadowed, f"whether {source.label} has {name}")
        if is_shadowed:
            return ABSENT
    return overlays[id(holder)].get(name)


def defer(sandbox: Sandbox, source: Source, overlay: Overlay, name: str, value: Any) -> None:
    sandbox.trace.count_call()
    find, kind = sandbox.classes.find, type(source.value)
    is_ordinary = type(find(kind, "__setattr__")[0]) is WrapperDescriptorType
    is_ordinary = is_ordinary and sandbox.declared(source, "__setattr__") in ORDINARY
    # What has been read may be the class's, which the store then shadows.
    is_own = (declared := find(kind, name)[0]) is ABSENT or _is_slot(declared)
    function = setattr if is_ordinary else object.__setattr__
    original = source.attributes.get(name, ABSENT) if is_own else ABSENT
    if name not in overlay.stores:
        _check_replaced(
            sandbox, source, overlay, name, is_read=is_own and name in source.attributes
        )
    reading = _reading(sandbox, source, name)
    store = Store(function, (source.name,), (name, value), place_of(), reading=reading)
    overlay.put(store, original)


def _check_replaced(
    sandbox: Sandbox, source: Source, overlay: Overlay, name: str, *, is_read: bool
) -> None:
    if overlay.value is not source.value:
        old = dict.get(overlay.value, name)
        expression = sandbox.guards.call(dict.get, f"{source.name}.__dict__", repr(name))
    elif inspection.is_stored(source.value, name):  # A slot.
        old = getattr(source.value, name, None)
        is_read |= sandbox.classes.find(type(source.value), "__getattr__")[0] is not ABSENT
        expression = f"getattr({source.name}, {name!r}, None)"
    else:
        return
    sandbox.finalizers.check(old, None if is_read else expression)


def overlay_of(sandbox: Sandbox, source: Source, name: str) -> Overlay | None:
    """Where the caller's object keeps this attribute, if a store could change that."""
    if name not in source.overlays:
        source.overlays[name] = _find_overlay(sandbox, source, name)
    overlay: Overlay | None = source.overlays[name]
    if overlay:
        overlay.keys.add(name)
    return overlay


def _target(sandbox: Sandbox, source: Source, name: str) -> Overlay | None:
    is_refused = _is_special(name) or is_a(source.value, MethodType)
    return None if is_refused else overlay_of(sandbox, source, name)


def _is_special(name: str) -> bool:
    """The sandbox acts on many of these."""
    return name.startswith("__") and name.endswith("__")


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
    is_hidden = (
        _is_data_descriptor(sandbox, declared) and find(type(declared), "__get__")[0] is not ABSENT
    )
    if is_hidden or not (
        has_dict and kind.__dictoffset__ and inspection.has_ordinary_lookup(owner)
    ):
        return None
    return sandbox.overlays.of(vars(owner), f"{source.name}.__dict__", f"vars({source.label})")


def _is_slot(declared: Any) -> bool:
    """The members of a builtin class may be read-only, or convert what they are given."""
    return type(declared) is MemberDescriptorType and "__slots__" in vars(declared.__objclass__)


def _is_data_descriptor(sandbox: Sandbox, declared: Any) -> bool:
    members = [sandbox.classes.find(type(declared), x)[0] for x in ("__set__", "__delete__")]
    return any(member is not ABSENT for member in members)


def has_user_method(sandbox: Sandbox, declared: Any, method: str) -> bool:
    """Whether what a class declares has such a method, which the user has written."""
    return inspection.is_user_method(sandbox.classes.find(type(declared), method)[0])
