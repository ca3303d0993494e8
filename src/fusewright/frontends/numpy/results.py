"""Turns what a clone returned, and what it wrote, into outputs and the script that returns them."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from fusewright.frontends.numpy import strides
from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import Array, Storage
from fusewright.frontends.numpy.inspection import describe, is_plain, is_pure, is_record
from fusewright.frontends.numpy.proxies import Proxy, ScalarProxy
from fusewright.frontends.numpy.sandbox import Sandbox, StandIn
from fusewright.frontends.numpy.script import tuple_of
from fusewright.frontends.numpy.trace import Trace
from fusewright.frontends.numpy.views import apply_steps


def record_writes(trace: Trace) -> None:
    """Store into the caller's arrays. The tape takes each to be alone in its memory."""
    tape, script = trace.tape, trace.script
    inputs = [root.storage.input for root in trace.externals if root.storage.input]
    for root in trace.externals:
        target = root.storage.input
        if root.storage.is_stale:
            raise Abandon("writes to a view at a position that is computed from arrays")
        if not root.storage.writes:
            continue
        assert target is not None and target.value is not None
        script.require(f"{target.name}.flags.writeable")
        if strides.may_overlap_itself(root.shape, root.strides, root.dtype.itemsize):
            raise Abandon("writes to an array whose elements overlap")
        for other in inputs:
            if other is not target and other.value is not None:
                test = script.call(strides.may_overlap, target.name, other.name)
                if strides.may_overlap(target.array, other.array):
                    script.require(test)
                    raise Abandon("writes to an array that overlaps another that it uses")
                script.require(f"not {test}")
        for region, value in root.storage.writes.items():
            destination = target.value
            for step in region:
                destination = step.read(tape, destination)
            tape.write(destination, value)


def record_result(sandbox: Sandbox, result: Any) -> str:
    """Add outputs to the tape. Returns the script's expression for the real result."""
    builder = _ResultBuilder(sandbox)
    builder.survey(result, set())
    return builder.expression(result)


class _ResultBuilder:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.tape, self.script = sandbox.trace.tape, sandbox.script
        self.returned: dict[Storage, set[Array]] = {}
        self.names: dict[int, str] = {}  # What is returned twice is one object.

    def survey(self, node: Any, enclosing: set[int]) -> None:
        """Find which arrays share a storage."""
        if id(node) in enclosing:
            raise Abandon("returns a container that holds itself")
        if self.sandbox.source_of(node):
            return
        if issubclass(type(node), Proxy):
            if isinstance(node._traced, Array):
                self.returned.setdefault(node._traced.storage, set()).add(node._traced)
        elif not (is_plain(node) or is_pure(node)):
            for child in _children(node):
                self.survey(child, enclosing | {id(node)})

    def expression(self, node: Any) -> str:
        if source := self.sandbox.source_of(node):
            return source.name
        kind = type(node)
        if kind is ScalarProxy:
            value = node._traced.computed
            return (
                f"outputs[{self.tape.output(value, None)}].item()" if value else node._traced.name
            )
        if issubclass(kind, Proxy):
            return self._array(node._traced)
        if is_plain(node) or is_pure(node):
            return self.script.constant(node)
        if id(node) not in self.names:
            items = [self.expression(child) for child in _children(node)]
            self.names[id(node)] = self.script.compute(self._container(node, items))
        return self.names[id(node)]

    def _container(self, node: Any, items: list[str]) -> str:
        kind = type(node)
        if kind is tuple:
            return tuple_of(items)
        if kind is list:
            return f"[{', '.join(items)}]"
        if isinstance(node, tuple):
            return self.script.call(kind, *items)
        if isinstance(node, dict):
            pairs = ", ".join(map("{}: {}".format, items[: len(node)], items[len(node) :]))
            return f"{{{pairs}}}" if kind is dict else self.script.call(kind, f"{{{pairs}}}")
        fields = (each.name for each in dataclasses.fields(node))
        return self.script.call(kind, *map("{}={}".format, fields, items))

    def _array(self, array: Array) -> str:
        if id(array) not in self.names:
            self.names[id(array)] = self._new_array(array)
        return self.names[id(array)]

    def _new_array(self, array: Array) -> str:
        storage = array.storage
        if not storage.is_external and any(
            twin.is_external or twin in self.returned or array.is_broadcast
            for twin in storage.twins or ()
            if twin is not storage
        ):
            raise Abandon("returns an array that may or may not be a view of another")
        root, steps = array.recipe()
        if storage.input and storage.is_external:
            base = storage.input.name
        elif steps and (array.is_broadcast or len(self.returned.get(storage, ())) > 1):
            base = self._array(root)
        else:
            # Nothing else shows the rest of the storage, so only this view of it is computed.
            order = None if steps else strides.memory_order(array.shape, array.strides)
            output = f"outputs[{self.tape.output(array.read(self.tape), order)}]"
            return f"{output}[()]" if array.is_scalar else output
        if not steps:
            return base
        return self.script.compute(self.script.call(apply_steps, base, self.script.constant(steps)))


def _children(node: Any) -> Iterator[Any]:
    kind = type(node)
    assert kind is not StandIn
    if kind in (tuple, list) or (isinstance(node, tuple) and is_record(kind)):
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
