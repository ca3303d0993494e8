"""Joins the variables where paths meet: after a branch, at a jump's target, and atop a loop."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.checkpoints import Checkpoint, Frame, Resumable
from fusewright.frontends.numpy.loops.values import Known, Object, Value, View
from fusewright.frontends.numpy.loops.writer import (
    Unreachable,
)
from fusewright.frontends.numpy.regions.liveness import Names
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import INT, Expr
from fusewright.runtime.loops import KEPT


@dataclass(slots=True)
class Edge:
    """The end of one path. It is written on once all the paths that it meets are known."""

    statements: list[st.Statement]
    frame: Frame
    checkpoint: Checkpoint
    is_stale: bool
    value: Value | None


@dataclass(slots=True)
class Target:
    """Where some jumps go."""

    needed: Names
    label: st.Label = field(default_factory=st.Label)
    edges: list[Edge] = field(default_factory=list)


class Flow(Resumable):
    def edge(self, needed: Names, value: Value | None = None) -> Edge:
        value = value and forms.settled(self, value)
        self.settle_frame(self.top, needed)
        return Edge(self.statements, self.top.copy(), self.checkpoint, self.is_stale, value)

    def jump(self, target: Target, value: Value | None = None) -> None:
        target.edges.append(self.edge(target.needed, value))
        raise Unreachable

    def restore(self, frame: Frame, checkpoint: Checkpoint) -> None:
        self.frames[-1], self.checkpoint = frame.copy(), checkpoint
        self.is_stale = self.is_finishing = False

    @contextlib.contextmanager
    def along(self, edge: Edge) -> Iterator[None]:
        outer = self.checkpoint, self.is_stale
        self.checkpoint, self.is_stale = edge.checkpoint, edge.is_stale
        try:
            with self.inside(edge.statements):
                yield
        finally:
            self.checkpoint, self.is_stale = outer

    def branch(
        self, condition: Expr, arms: Iterable[Callable[[], Value | None]], needed: Names
    ) -> Value | None:
        """Runs the first of two arms if the condition holds. What follows is the caller's place."""
        first, second = arms
        if condition.is_constant:
            return first() if condition is ex.TRUE else second()
        self.settle()
        start, checkpoint, example = self.top.copy(), self.checkpoint, ex.example_of(condition)
        node, edges, depth = st.If(condition, [], []), [], len(self.frames)
        is_fixed = example is not None and self.entry_only(condition)
        self.emit(node)
        for body, arm, answer in zip(st.bodies_of(node), (first, second), (1, 0), strict=True):
            self.restore(start, checkpoint)
            self.conditions += (is_unsure := not (is_fixed and example == answer))
            try:
                with self.inside(body), contextlib.suppress(Unreachable):
                    edges.append(self.edge(needed, arm()))
            finally:
                self.conditions -= is_unsure
                del self.frames[depth:]
        if len(edges) != 1:
            return self.merge(edges, node, start, checkpoint)
        (edge,) = edges
        self.statements += edge.statements
        edge.statements.clear()
        self.restore(
            replace(edge.frame, statement=start.statement, phase=start.phase), edge.checkpoint
        )
        self.is_stale = edge.is_stale
        return edge.value

    def entry_only(self, x: Expr) -> bool:
        return x.symbols <= st.defined_in(self.entry.statements)

    def merge(
        self, edges: list[Edge], around: st.Statement, start: Frame, checkpoint: Checkpoint
    ) -> Value | None:
        """They all end inside `around`. The caller sets the place, and then calls `refresh`."""
        if not edges:
            raise Unreachable
        inner = st.defined_in([around])
        self.restore(start, checkpoint)
        names = dict.fromkeys(name for edge in edges for name in edge.frame.variables)
        found = {}
        for name in names:
            values = [x.frame.variables.get(name) or self.outer_value(start, name) for x in edges]
            is_earlier = all(x is start.variables.get(name) for x in values)
            found[name] = values[0] if is_earlier else self._joined(edges, values, inner)
        self.top.variables = found
        results = [edge.value for edge in edges if edge.value]
        result = self._joined(edges, results, inner) if results else None
        self.is_stale = any(edge.is_stale or edge.checkpoint is not checkpoint for edge in edges)
        return result

    def _joined(self, edges: list[Edge], values: list[Value], inner: frozenset[int]) -> Value:
        first = values[0]
        if (
            all(x is first for x in values)
            and isinstance(first, Known | Object)
            and getattr(first, "pinned", True)
        ):
            return first
        form = functools.reduce(forms.join, map(forms.form_of, values))
        columns = []
        for edge, value in zip(edges, values, strict=True):
            with self.along(edge):
                columns.append(forms.leaves(self, value, form))
        parts = []
        for (dtype, interval), *leaves in zip(forms.layout(form), *columns, strict=True):
            if len(set(leaves)) == 1 and inner.isdisjoint(leaves[0].symbols):
                parts.append(leaves[0])
                continue
            slot = st.Slot(dtype)
            for edge, leaf in zip(edges, leaves, strict=True):
                edge.statements.append(st.Write(slot, leaf))
            parts.append(self.read(slot, interval))
        return forms.assembled(form, iter(parts))

    def arrive(
        self, target: Target, block: st.Block, start: Frame, checkpoint: Checkpoint
    ) -> Value | None:
        result = self.merge(target.edges, block, start, checkpoint)
        for edge in target.edges:
            edge.statements.append(st.Jump(target.label))
        return result


class Carried:
    """The variables at the top of a loop. Their forms are assumed, until a pass confirms them."""

    def __init__(self, flow: Flow, key: Hashable, names: Iterable[str]) -> None:
        self._flow, self._key = flow, key
        frame, known = flow.top, flow.assumptions.forms
        self._initial = {
            name: frame.variables.get(name) or flow.outer_value(frame, name) for name in names
        }
        self._slots: dict[str, forms.Slots] = {}
        self._examples: dict[str, list[int | None]] = {}
        for name, value in self._initial.items():
            if (key, name) in known or not isinstance(value, View | Object):
                form = known[key, name] = forms.widened(
                    forms.join(known.get((key, name)) or forms.form_of(value), forms.form_of(value))
                )
                leaves = forms.leaves(flow, value, form)
                self._slots[name] = forms.Slots(form)
                self._examples[name] = [
                    ex.example_of(x) if isinstance(value, View) and x.dtype is INT else None
                    for x in leaves
                ]
                for pair in zip(self._slots[name].parts, leaves, strict=True):
                    flow.write(*pair)

    @property
    def slots(self) -> tuple[st.Slot, ...]:
        return tuple(slot for slots in self._slots.values() for slot in slots.parts)

    def read(self) -> None:
        flow = self._flow
        flow.top.variables |= self._initial
        for name, slots in self._slots.items():
            flow.top.variables[name] = slots.read(flow, self._examples[name])

    def write(self, edge: Edge) -> None:
        """At the end of an iteration. An array or an object that stays itself needs no slots."""
        flow, known = self._flow, self._flow.assumptions.forms
        for name, initial in self._initial.items():
            value = edge.frame.variables.get(name, Known(KEPT))
            if name not in self._slots and value is initial:
                continue
            form = self._slots[name].form if name in self._slots else None
            joined = forms.widened(
                forms.join(
                    known.get((self._key, name)) or forms.form_of(initial), forms.form_of(value)
                )
            )
            if joined != form or form is None:
                known[self._key, name], flow.assumptions.is_revised = joined, True
                continue
            if not flow.depth and len(flow.frames) == 1:
                known["variable", name] = form
            with flow.along(edge):
                self._slots[name].write(flow, value)
