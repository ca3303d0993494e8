"""Reads the attributes of the object behind a stand-in, as Python would, and guards them."""

from __future__ import annotations

import functools
from enum import Enum
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from fusewright.frontends.numpy.python import assignments, caught, inspection, special_methods
from fusewright.frontends.numpy.python.inspection import ABSENT, is_a
from fusewright.frontends.numpy.python.standins import Source, source_of
from fusewright.frontends.numpy.record.trace import Symbolic

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

_UNSTORED = object()  # An attribute that `__getattr__` gives.
_UNCACHED = object()  # A cached property that has yet to be computed.


def read(sandbox: Sandbox, source: Source, attribute: str) -> Any:
    if source.lazy:
        return source.lazy.attribute(attribute)
    if source.fields is not None:
        if attribute in source.fields:
            return source.fields[attribute]
        if attribute == "__dict__":
            raise sandbox.trace.abandon(f"reads the __dict__ of {source.label}")
        if (
            type(sandbox.classes.find(type(source.value), attribute)[0])
            is functools.cached_property
        ):
            compute = sandbox.wrap_constant(sandbox.declared(source, attribute).func)
            source.fields[attribute] = compute(source.wrapper)
            return source.fields[attribute]
    elif is_assigned(sandbox, source, attribute):
        sandbox.loops.note_own_value()
        return source.overlays[attribute].get(attribute)
    if (stored := assignments.stored_in_class(sandbox, source, attribute)) is not ABSENT:
        sandbox.loops.note_own_value()
        return stored
    if attribute not in source.attributes:
        source.attributes[attribute] = _look_up(sandbox, source, attribute)
    found = source.attributes[attribute]
    if found is _UNSTORED:
        return special_methods.call(sandbox, source, "__getattr__", attribute)
    if found is _UNCACHED:
        value = sandbox.wrap_constant(sandbox.declared(source, attribute).func)(source.wrapper)
        assignments.defer(sandbox, source, source.overlays[attribute], attribute, value)
        return value
    if found is ABSENT:
        _lack(sandbox, source, attribute)
    if type(found) is not property:
        return found
    try:
        return found.__get__(source.wrapper)
    except AttributeError as error:
        if sandbox.declared(source, "__getattr__") is ABSENT:
            raise
        caught.admit(sandbox, error)
    return special_methods.call(sandbox, source, "__getattr__", attribute)


def _lack(sandbox: Sandbox, source: Source, attribute: str) -> NoReturn:
    """Raise the real object's error, but with no way back to that object."""
    try:
        getattr(source.value, attribute)
    except AttributeError as error:
        lack = AttributeError(*error.args, name=attribute, obj=source.wrapper)
    else:  # Another thread has been at work.
        raise sandbox.trace.abandon(f"reads {source.label}.{attribute} while it changes")
    caught.fail_as_python(lack)


def _look_up(sandbox: Sandbox, source: Source, attribute: str) -> Any:
    """Read an attribute without running any real Python code, which might have effects."""
    owner, label = source.value, f"{source.label}.{attribute}"
    is_silent = is_stored(sandbox, source, attribute)
    declared, variable = sandbox.classes.find(type(owner), attribute)
    if type(declared) is property and inspection.has_ordinary_lookup(owner):
        return property(sandbox.read(declared.fget, f"{variable}.fget", label))
    if attribute in ("name", "value") and declared is vars(Enum)[attribute]:
        sandbox.declared(source, attribute)
        return read(sandbox, source, f"_{attribute}_")
    if not is_silent:
        # A cached property is stored by the time of the next call.
        stored = sandbox.guards.call(inspection.is_stored, source.name, repr(attribute))
        sandbox.guards.require(f"not {stored}", source.name, f"now stores {attribute}")
        is_missing = declared is ABSENT and not is_a(owner, type | ModuleType)
        if is_missing and inspection.has_ordinary_lookup(owner):
            return _UNSTORED
        is_cached = type(declared) is functools.cached_property and declared.attrname == attribute
        if is_cached and source.overlays.get(attribute):
            return _UNCACHED
        if getter := _descriptor(sandbox, source, attribute):
            return getter
        raise sandbox.trace.abandon(f"reads {label}, which is computed on demand")
    value = getattr(owner, attribute, ABSENT)
    if value is ABSENT:
        test = f"not hasattr({source.name}, {attribute!r})"
        sandbox.guards.require(test, source.name, f"now has the attribute {attribute}")
        return ABSENT
    name = sandbox.guards.read_attribute(source.name, attribute)
    is_constant = inspection.is_library_module(owner) or is_a(owner, Enum)  # Such as `np.pi`.
    return sandbox.wrap(value, name, label, Symbolic.NONE if is_constant else Symbolic.ALL)


def _descriptor(sandbox: Sandbox, source: Source, attribute: str) -> property | None:
    """What calls the `__get__` of a descriptor of the user's, if reading the attribute would."""
    owner, find = source.value, sandbox.classes.find
    kind = owner if is_a(owner, type) else type(owner)
    if kind is owner and find(type(kind), attribute)[0] is not ABSENT:
        return None
    declared, variable = find(kind, attribute)
    if not (
        inspection.has_ordinary_lookup(owner)
        and assignments.has_user_method(sandbox, declared, "__get__")
    ):
        return None
    descriptor = source_of(sandbox.wrap(declared, variable, f"{kind.__qualname__}.{attribute}"))
    arguments = None if kind is owner else source.wrapper, sandbox.wrap_constant(kind)
    return property(lambda _: sandbox.operate(descriptor, "__get__", *arguments))


def is_assigned(sandbox: Sandbox, source: Source, attribute: str) -> bool:
    """Whether the clone has given it a value, of which the real object knows nothing."""
    if source.fields is not None:
        return attribute in source.fields
    overlay = assignments.overlay_of(sandbox, source, attribute)
    return overlay is not None and overlay.get(attribute) is not ABSENT


def is_stored(sandbox: Sandbox, source: Source, attribute: str) -> bool:
    """Whether reading it runs no Python code. If so, it will run none in a guard."""
    kind = type(source.value)
    for name in ("__getattribute__", "__getattr__", attribute):
        sandbox.classes.find(kind, name)
    if issubclass(kind, type):
        sandbox.classes.find(source.value, attribute)
    is_silent = inspection.is_stored(source.value, attribute)
    if is_silent and sandbox.classes.find(kind, "__getattr__")[0] is not ABSENT:
        test = sandbox.guards.call(inspection.is_stored, source.name, repr(attribute))
        sandbox.guards.require(test, source.name, f"no longer stores {attribute}")
    return is_silent
