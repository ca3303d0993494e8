"""Variables, globals and attributes. What the loop does not store is read once, on entry."""

from __future__ import annotations

import abc
import builtins
import enum
import sys
import types
from collections import deque
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms, operators
from fusewright.frontends.numpy.loops.checkpoints import Frame
from fusewright.frontends.numpy.loops.flow import Flow
from fusewright.frontends.numpy.loops.objects import containers, hosted, inference, unboxing
from fusewright.frontends.numpy.loops.scalars.numbers import value_of
from fusewright.frontends.numpy.loops.values import (
    Compound,
    Known,
    Lazy,
    Maybe,
    Method,
    Number,
    Object,
    Selected,
    Value,
)
from fusewright.frontends.numpy.loops.writer import Unsupported
from fusewright.frontends.numpy.python.cells import contents
from fusewright.frontends.numpy.python.inspection import ABSENT, class_attribute, is_a
from fusewright.frontends.numpy.regions import scopes
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.runtime import structs
from fusewright.runtime.loops import KEPT

CONTAINERS = list, set, deque, *inference.DICTS

_MAX_REPEATED_COST = 2
_PLAIN_MEMBERS = types.MemberDescriptorType, types.FunctionType, staticmethod, classmethod


def read(w: Flow, name: str) -> Value:
    frames = iter(reversed(w.frames))
    while (frame := next(frames)).is_comprehension and name not in frame.variables:
        if name in scopes.assigned_in(frame.script.statements):
            w.leave()
    scope = frame.script.scope
    if name in frame.variables:
        value = frame.variables[name]
    elif not scope.has(name):
        value = _global(w, frame, scope.mangled(name))
    elif frame.function and name in scope.free:
        value = _captured(w, frame, scope.mangled(name))
    else:
        value = w.outer_value(frame, name)
    if isinstance(value, Maybe) and value.otherwise.value is KEPT:
        w.check(value.is_present)
        return value.value
    if isinstance(value, Known) and value.value is KEPT:
        w.leave()
    return value


def _global(w: Flow, frame: Frame, name: str) -> Value:
    if type(frame.globals) is not dict:
        raise Unsupported("has globals that are no plain dict")
    if w.assumptions.has(("global", name)):
        return containers.read(w, _globals_for(w, frame, name), Known(name))
    for space in (frame.globals, vars(builtins)):
        value = w.entry.read(
            ex.address_of(space), id(space), name, space.get(name, ABSENT), is_constant=True
        )
        if name in space:
            break
    return value


def _globals_for(w: Flow, frame: Frame, name: str) -> Object:
    """As the container of one that the loop assigns."""
    key = id(frame.globals), name
    if name in frame.globals:
        form = inference.form_of_object(w.facts, frame.globals[name], (key, "item"))
        inference.note_item(w.facts, [key], form)
    return Object(ex.address_of(frame.globals), dict, frozenset([key]))


def assign(w: Flow, name: str, value: Value) -> None:
    """As the last thing that its statement does. A global is stored at once."""
    frame = w.top
    if frame.is_comprehension or name not in frame.script.scope.globals:
        return bind(w, name, value)
    if type(frame.globals) is not dict:
        raise Unsupported("has globals that are no plain dict")
    w.assumptions.add(("global", name := frame.script.scope.mangled(name)))
    containers.write(w, _globals_for(w, frame, name), Known(name), value)


def _captured(w: Flow, frame: Frame, name: str) -> Value:
    """The variables that the loop assigns are in registers, and not in their cells."""
    assert frame.function
    at, function = frame.script.emitter.code.co_freevars.index(name), example_of(frame.function)
    closure = member(w, frame.function, "__closure__")
    if not isinstance(closure, Compound) or not isinstance(cell := closure.items[at], Object):
        raise Unsupported(f"calls {function.__qualname__}, which has too many free variables")
    assert cell.pinned
    for assigned in sorted(scopes.assigned_in([w.unit.statement]) & w.unit.script.scope.shared):
        if w.entry.cells[assigned] is cell.pinned[1]:
            raise Unsupported(
                f"calls {function.__qualname__}, which reads {name} while the loop changes it"
            )
        w.entry.guard(~ex.equal(cell.pointer, w.entry.pointers[assigned]))
    return w.entry.read(cell.pointer, cell.pinned[0], None, contents(cell.pinned[1]))


def bind(w: Flow, name: str, value: Value) -> None:
    """An array that is costly, and is read again and again, is stored now."""
    frame = w.top
    scope = frame.script.scope
    if not frame.is_comprehension and (
        name in scope.globals or (frame.function and name in scope.free)
    ):
        raise Unsupported(f"assigns to {name}, which is not its own variable")
    if isinstance(value, Method):
        raise Unsupported("keeps a method in a variable")
    value = containers.escaped(w, value)
    cost = (
        value.cost
        if isinstance(value, Lazy)
        else value.whole.cost
        if isinstance(value, Selected)
        else 0
    )
    if cost > _MAX_REPEATED_COST and frame.script.reads[name] > 1:
        value = forms.settled(w, value)
    if isinstance(value, Number) and value.expr.operands:
        w.emit(st.Evaluate(value.expr))
    frame.variables[name] = value


def example_of(x: Value) -> Any:
    """Of one that is known, or is pinned."""
    if isinstance(x, Known):
        return x.value
    if not isinstance(x, Object) or not x.pinned:
        raise Unsupported("calls something that changes as the loop runs")
    return x.pinned[1]


def member(w: Flow, x: Known | Object, name: str) -> Value:
    """An attribute whose reading runs no code of the user's."""
    example = example_of(x)
    pointer, path = (
        (x.pointer, x.pinned[0])
        if isinstance(x, Object) and x.pinned
        else (ex.address_of(example), id(example))
    )
    value = w.entry.read(pointer, path, name, getattr(example, name, ABSENT), isinstance(x, Known))
    if isinstance(value, Known) and value.value is KEPT:
        w.leave()
    return value


def attribute(w: Flow, x: Value, name: str) -> Value:
    x = operators.present(w, x)
    if isinstance(x, Known):
        return _of_known(w, x, name)
    if not isinstance(x, Object):
        return operators.attribute(w, x, name) or Method(x, name)
    if x.kind in CONTAINERS and callable(getattr(x.kind, name, None)):
        return Method(x, name)
    if x.pinned and hosted.is_generator(x.pinned[1]) and callable(getattr(x.kind, name, None)):
        return member(w, x, name)
    declared = _declared(x.kind, name)
    if x.pinned and not w.assumptions.has(("attribute", name)):
        return member(w, x, name)
    if type(declared) is types.FunctionType and not w.assumptions.has(("attribute", name)):
        return _method(w, x, name)
    if declared is not ABSENT and callable(getattr(x.kind, name)):
        raise Unsupported(f"calls {name} of an object that changes as the loop runs")
    example = x.pinned[1] if x.pinned else w.facts.instances.get(x.kind)
    if (found := getattr(example, name, ABSENT)) is not ABSENT:
        inference.note_item(
            w.facts,
            [(x.kind, name)],
            inference.form_of_object(w.facts, found, (x.kind, name, "item")),
        )
    return containers.unboxed(w, _fetch(w, x, name), frozenset([(x.kind, name)]))


def _fetch(w: Flow, x: Object, name: str) -> ex.Expr:
    containers.rely_on_gil(w)
    return w.made(w.call("get_attribute", w.frame, x.pointer, ex.address_of(sys.intern(name))))


def _method(w: Flow, x: Object, name: str) -> Method:
    """That of its class, unless the instance has something else by the name."""
    function, bound = member(w, Known(x.kind), name), _fetch(w, x, name)
    assert isinstance(function, Object)
    w.check(unboxing.has_type(w, bound, types.MethodType))
    w.check(ex.equal(w.field(bound + structs.METHOD_FUNCTION), function.pointer))
    w.check(ex.equal(w.field(bound + structs.METHOD_SELF), x.pointer))
    return Method(x, name, function)


def _of_known(w: Flow, x: Known, name: str) -> Value:
    owner = x.value
    if isinstance(owner, np.dtype | np.finfo | np.iinfo) and hasattr(owner, name):
        return value_of(getattr(owner, name))
    is_module = is_a(owner, types.ModuleType) and (name in vars(owner) or owner is np)
    is_member = type(owner) is enum.EnumType and name in owner.__members__
    is_plain = type(owner) in (type, abc.ABCMeta) and _is_plain_member(class_attribute(owner, name))
    if not (is_module or is_member or is_plain) or w.assumptions.has(("global", name)):
        raise Unsupported(f"reads the attribute {name}")
    return member(w, x, name)


def _is_plain_member(declared: Any) -> bool:
    return type(declared) in _PLAIN_MEMBERS or class_attribute(type(declared), "__get__") is ABSENT


def _declared(kind: type, name: str) -> Any:
    """What the class has by this name. Its instances must be plain, and so must that."""
    lookup = class_attribute(kind, "__getattribute__")
    is_plain = lookup is object.__getattribute__ or kind is types.SimpleNamespace
    if not is_plain or class_attribute(kind, "__getattr__") is not ABSENT or name == "__dict__":
        raise Unsupported(f"reads an attribute of a {kind.__name__}")
    if not _is_plain_member(declared := class_attribute(kind, name)):
        raise Unsupported(f"reads {name}, which {kind.__name__} computes")
    return declared


def set_attribute(w: Flow, x: Value, name: str, value: Value) -> None:
    if not isinstance(x := operators.present(w, x), Object):
        raise Unsupported(f"assigns to the attribute {name}")
    declared = _declared(x.kind, name)
    is_plain = (
        class_attribute(x.kind, "__setattr__") is object.__setattr__
        or x.kind is types.SimpleNamespace
    )
    if not is_plain or not (x.kind.__dictoffset__ or type(declared) is types.MemberDescriptorType):
        raise Unsupported(f"assigns to an attribute of a {x.kind.__name__}")
    if x.pinned and not isinstance(value, Number) and w.entry.has_read(x.pinned[0], name, value):
        return  # As after `self.x += y`, of an array.
    w.assumptions.add(("attribute", name))
    hosted.set_attribute(w, x, name, value)


def item(w: Flow, x: Value, index: Value) -> Value:
    """A dict of parameters is read on entry."""
    match x, index:
        case Object(pointer, kind, _, (path, example)), Known(str(key)) if kind is dict:
            notes = containers.STORES_ITEMS, ("attribute", key)
            if key in example and not any(map(w.assumptions.has, notes)):
                return w.entry.read(pointer, path, key, example[key])
    return operators.read_item(w, x, index)


def bound_parts(w: Flow, method: Object) -> tuple[Value, Value]:
    """The function and the owner of a method that is pinned. A builtin's function is None."""
    example = example_of(method)
    if method.kind is types.MethodType:
        function = w.entry.field(method, structs.METHOD_FUNCTION, example.__func__)
        return function, w.entry.field(method, structs.METHOD_SELF, example.__self__)
    model = getattr(type(example.__self__), example.__name__, None)
    if type(model) is not types.MethodDescriptorType:
        raise Unsupported(f"calls {example.__name__}")
    with w.entry.writing():
        own = w.field(method.pointer + structs.BUILTIN_DEFINITION)
        w.check(ex.equal(own, w.field(ex.address_of(model) + structs.DESCRIPTOR_DEFINITION)))
    return Known(None), w.entry.field(method, structs.BUILTIN_SELF, example.__self__)
