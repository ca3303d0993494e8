"""Turns what a clone returned, and what it wrote, into outputs and the entry that returns them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterator
from types import MethodType
from typing import Any

import numpy as np

from fusewright.frontends.memory import Footprint
from fusewright.frontends.numpy.abandon import MAX_NESTING, Abandon, PastLimit, Place, too_nested
from fusewright.frontends.numpy.arrays import gpu, stores, strides, views
from fusewright.frontends.numpy.arrays.arrays import Array, Storage
from fusewright.frontends.numpy.arrays.holders import Holder
from fusewright.frontends.numpy.arrays.proxies import Proxy, ScalarProxy
from fusewright.frontends.numpy.arrays.views import Pick, picked
from fusewright.frontends.numpy.guards.guards import tuple_of
from fusewright.frontends.numpy.python import instances
from fusewright.frontends.numpy.python.inspection import describe, is_plain, is_pure, is_record
from fusewright.frontends.numpy.python.methods import BoundMethod, is_builtin_method
from fusewright.frontends.numpy.python.sandbox import Sandbox
from fusewright.frontends.numpy.python.standins import StandIn, source_of
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.trace import Trace

MAX_RETURNED = 50_000

_DICT_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())


def record_writes(trace: Trace) -> None:
    """Store into the caller's arrays. What the tape itself writes is alone in its memory."""
    tape, guards, memory = trace.tape, trace.guards, trace.memory
    if any(root.storage.is_stale for root in memory.roots):
        raise Abandon("writes to what may be a view of an argument")
    guards.writes_arrays = bool(memory.written)
    overlapping = memory.guard_overlaps(guards)
    for root in memory.written:
        target = root.storage.input
        assert target is not None and target.value is not None
        test = f"{gpu.as_ndarray(guards, target)}.flags.writeable"
        guards.require(test, target.name, "is read-only")
        footprint = Footprint(0, root.shape, root.strides, root.dtype.itemsize)
        if not root.is_contiguous and footprint.may_overlap_itself():
            raise Abandon("writes to an array whose elements overlap")
        assert root.storage.log is not None
        if root not in overlapping:
            for region, value, reach in root.storage.log.stores(tape, root.last_value(tape)):
                tape.write(stores.read(tape, target.value, region), value, reach)
            continue
        for region, value in root.storage.log.last_values(tape, root.last_value(tape)):
            view = target.name
            for step in region:
                view = guards.read(_spell_step(trace, step, view))
            output = f"outputs[{tape.output(value, None)}]"
            guards.compute(guards.call(operator.setitem, view, "...", output))


def _spell_step(trace: Trace, step: views.Step, base: str) -> str:
    """The cache entry's expression for a view of `base`."""
    guards = trace.guards

    def spell(part: Any) -> str:
        if type(part) is slice and not is_plain(part):
            return guards.call(slice, *map(spell, (part.start, part.stop, part.step)))
        if type(part) is tuple and not is_plain(part):
            return tuple_of(map(spell, part))
        return trace.numbers.spell(part)

    if type(step) is views.Slice:
        return f"{base}[{spell(step.index())}]"
    if type(step) is views.Reshape:
        return f"{base}.reshape({spell(step.shape)})"
    fields = [getattr(step, field.name) for field in dataclasses.fields(step)]
    made = guards.constant(step) if is_plain(tuple(fields)) else None
    return f"{made or guards.call(type(step), *map(spell, fields))}.apply({base})"


def record_result(sandbox: Sandbox, result: Any, place: Place | None = None) -> str:
    """Add outputs to the tape, and the stores. Returns the expression for the real result."""
    builder, guards = _ResultBuilder(sandbox), sandbox.guards
    leaving = [
        (result, place),
        *((x, store.place) for store in sandbox.stores for x in store.values),
    ]
    for value, blamed in leaving:
        with _blaming(blamed):
            builder.survey(value, set())
    expressions = []
    for value, blamed in leaving:
        with _blaming(blamed):
            expressions.append(builder.expression(value))
    returned, stored = expressions[0], iter(expressions[1:])
    for store in sandbox.stores:
        arguments = [*store.target, *itertools.islice(stored, len(store.values))]
        if store.reading:
            *leading, new = arguments
            call = f"{guards.constant(store.function)}({', '.join(leading)}, "
            guards.store(sandbox.updates.describe(store, call, new))
        else:
            guards.store(guards.call(store.function, *arguments))
    return returned


@contextlib.contextmanager
def _blaming(place: Place | None) -> Iterator[None]:
    try:
        yield
    except Abandon as signal:
        signal.place = place
        raise


class _ResultBuilder:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.tape, self.guards = sandbox.trace.tape, sandbox.guards
        self.returned: dict[Storage, set[Array]] = {}
        self.surveyed: set[int] = set()
        self.names: dict[int, str] = {}  # What is returned twice is one object.
        self.size = 0

    def survey(self, node: Any, enclosing: set[int]) -> None:
        """Find which arrays share a storage."""
        if id(node) in enclosing:
            raise Abandon("returns a container that holds itself")
        self.size += 1
        if self.size > MAX_RETURNED:
            raise PastLimit(f"returns Python values past the limit of {MAX_RETURNED:,}")
        if len(enclosing) > MAX_NESTING:
            raise too_nested()
        if self._is_callers(node):
            return
        if issubclass(type(node), Holder):
            for part in node._parts():
                self.survey(part, enclosing)
        elif issubclass(type(node), Proxy):
            if isinstance(node._traced, Array):
                self.returned.setdefault(node._traced.storage, set()).add(node._traced)
        elif id(node) not in self.surveyed and not _is_constant(node):
            self.surveyed.add(id(node))
            for child in self._children(node):
                self.survey(child, enclosing | {id(node)})

    def _is_callers(self, node: Any) -> bool:
        source = self.sandbox.source_of(node)
        return source is not None and not self.sandbox.is_made(source)

    def expression(self, node: Any) -> str:
        if (source := self.sandbox.source_of(node)) and self._is_callers(node):
            return source.name
        kind = type(node)
        if kind is ScalarProxy:
            value, size = node._traced.computed, node._traced.size
            if sizes.is_measured([size]):
                value = self.tape.lift(size)
            if value:
                return f"outputs[{self.tape.output(value, None)}].item()"
            return self.sandbox.trace.numbers.name_of(node._traced)
        if issubclass(kind, Holder):
            if id(node) not in self.names:
                self.names[id(node)] = self.guards.compute(node._spell(self))
            return self.names[id(node)]
        if issubclass(kind, Proxy):
            return self._array(node._traced)
        if _is_constant(node):
            return self.guards.constant(node)
        if id(node) not in self.names:
            items = [self.expression(child) for child in self._children(node)]
            self.names[id(node)] = self.guards.compute(self._container(node, items))
        return self.names[id(node)]

    def _container(self, node: Any, items: list[str]) -> str:
        kind, call, constant = type(node), self.guards.call, self.guards.constant
        if kind is StandIn and type(source_of(node).value) is MethodType:
            return call(MethodType, f"{source_of(node).name}.__func__", *items)
        if kind is StandIn:
            source = source_of(node)
            constants = map(self.guards.constant, (type(source.value), tuple(source.fields or ())))
            return self.guards.call(instances.rebuild, *constants, *items)
        if kind is BoundMethod or is_builtin_method(node):
            return call(getattr, *items, constant(getattr(node, "name", None) or node.__name__))
        if kind in _DICT_VIEWS:
            return f"{items[0]}.{kind.__name__.removeprefix('dict_')}()"
        if kind is functools.partial:
            return call(kind, *items[:-1], f"**{items[-1]}")
        if kind in (slice, MethodType):
            return call(kind, *items)
        if kind in (set, frozenset):
            return call(kind, tuple_of(items))
        if kind is tuple:
            return tuple_of(items)
        if kind is list:
            return f"[{', '.join(items)}]"
        if isinstance(node, tuple):
            return self.guards.call(kind, *items)
        if isinstance(node, dict):
            pairs = ", ".join(map("{}: {}".format, items[: len(node)], items[len(node) :]))
            return f"{{{pairs}}}" if kind is dict else self.guards.call(kind, f"{{{pairs}}}")
        fields = (each.name for each in dataclasses.fields(node))
        return self.guards.call(kind, *map("{}={}".format, fields, items))

    def _children(self, node: Any) -> Iterator[Any]:
        if type(node) is StandIn and type(method := source_of(node).value) is MethodType:
            return iter([self.sandbox.wrapper_of(method.__self__)])
        return _children(node)

    def _array(self, array: Array) -> str:
        if id(array) not in self.names:
            self.names[id(array)] = self._new_array(array)
        return self.names[id(array)]

    def _new_array(self, array: Array) -> str:
        storage = array.storage
        if not storage.is_external and any(
            alias.is_external or alias in self.returned or array.is_broadcast
            for alias in storage.maybe_aliases or ()
            if alias is not storage
        ):
            raise Abandon("returns an array that may or may not be a view of another")
        root, steps = array.recipe()
        if storage.input and storage.is_external:
            base = storage.input.name
        elif steps and self._needs_root(array, root):
            base = self._array(root)
        else:
            # Nothing else shows the rest of the storage, so only this view of it is computed.
            order = strides.memory_order(array.shape, array.strides)
            output = f"outputs[{self.tape.output(array.read(self.tape), order)}]"
            return f"{output}[()]" if array.is_scalar else output
        return self.view(array, base)

    def view(self, array: Array, base: str) -> str:
        """The same view of the real array `base` as `array` is of its root."""
        guards = self.guards
        for step in array.recipe()[1]:
            if isinstance(step, Pick):
                index = f"outputs[{self.tape.output(step.index, None)}]"
                base = guards.compute(guards.call(picked, base, str(step.axis), index))
            else:
                base = guards.compute(_spell_step(self.sandbox.trace, step, base))
        return base

    def _needs_root(self, view: Array, root: Array) -> bool:
        """Whether to return a real view of the whole, which a host op makes in any case."""
        storage = view.storage
        if view.is_broadcast or storage.is_inspected or len(self.returned.get(storage, ())) > 1:
            return True
        if sizes.is_measured(view.shape):  # The cache entry could not take that view.
            return False
        return root.is_contiguous and self.tape.is_host_result(root.read(self.tape))


def _is_constant(node: Any) -> bool:
    return is_plain(node) or is_pure(node) or type(node) in (np.finfo, np.iinfo)


def _children(node: Any) -> Iterator[Any]:
    kind = type(node)
    if kind is StandIn:
        fields = source_of(node).fields
        if fields is None:
            raise Abandon("returns a method of an object that it has made")
        yield from fields.values()
    elif kind is BoundMethod:
        yield node.owner
    elif is_builtin_method(node):
        yield node.__self__
    elif kind is MethodType:
        yield from (node.__func__, node.__self__)
    elif kind in _DICT_VIEWS:
        yield next(x for x in gc.get_referents(node) if isinstance(x, dict))
    elif kind is functools.partial:
        yield from (node.func, *node.args, node.keywords)
    elif kind is slice:
        yield from (node.start, node.stop, node.step)
    elif kind in (tuple, list, set, frozenset) or (isinstance(node, tuple) and is_record(kind)):
        yield from node
    elif kind in (dict, OrderedDict):
        yield from (*node, *node.values())
    elif is_record(kind):
        names = [each.name for each in dataclasses.fields(node)]
        if not set(names).issuperset(getattr(node, "__dict__", ())):
            raise Abandon(f"adds an attribute to a {describe(kind)}")
        yield from (getattr(node, name) for name in names)
    else:
        raise Abandon(f"returns an object of type {describe(kind)}")
