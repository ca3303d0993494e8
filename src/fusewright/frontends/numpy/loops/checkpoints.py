"""The variables of a loop and of the calls in it, and the exits that hand them back to Python.

A checkpoint is the state from which Python could go on. All that follows it is pure, until the next
effect, so every check in between shares its exit.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import CellType
from typing import Any

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.entry import Entry
from fusewright.frontends.numpy.loops.objects.boxing import box
from fusewright.frontends.numpy.loops.resuming import Phase, Stop, Unit
from fusewright.frontends.numpy.loops.script import Script
from fusewright.frontends.numpy.loops.values import UNCHANGED, Known, Object, Value, View
from fusewright.frontends.numpy.loops.writer import (
    Assumptions,
    Facts,
    Unreachable,
    Unsupported,
    Writer,
)
from fusewright.frontends.numpy.regions.liveness import Live, Names, live_before
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import ZERO, Expr
from fusewright.runtime.loops import FIRST_FUEL, LATER_FUEL
from fusewright.targets import CpuTarget

_HOLDERS = (
    "take",
    "call_object",
    "ask_object",
    "drop",
    "set_item",
    "box_array",
    "get_attribute",
    "set_attribute",
)


@dataclass(slots=True)
class Frame:
    """Of the function that has the loop, of one that is inlined, or of a comprehension."""

    script: Script
    globals: dict[str, Any]
    statement: ast.stmt
    phase: Phase = Phase.BEFORE
    variables: dict[str, Value] = field(default_factory=dict)
    evaluated: dict[ast.expr, Value] = field(default_factory=dict)  # The operands at hand.
    call: ast.expr | None = None  # The one that is being made.
    function: Object | Known | None = None
    is_comprehension: bool = False
    is_numbas: bool = False  # Whether it is of a function that numba has jitted.

    def copy(self) -> Frame:
        return replace(self, variables=dict(self.variables), evaluated=dict(self.evaluated))

    @property
    def needed(self) -> Names:
        find = {Phase.BEFORE: Script.before, Phase.AFTER: Script.after, Phase.TOP: Script.at_top}
        return find[self.phase](self.script, self.statement)

    def values(self) -> Iterator[Value]:
        return iter([*self.variables.values(), *self.evaluated.values()])


@dataclass(slots=True)
class Checkpoint:
    frames: list[Frame]
    exit: st.Exit = field(default_factory=st.Exit)
    is_start: bool = False  # Whether nothing has run yet.


class Resumable(Writer):
    """A writer that keeps the frames, and so can hand them back to Python."""

    def __init__(
        self,
        unit: Unit,
        cells: Mapping[str, CellType],
        facts: Facts,
        assumptions: Assumptions,
        target: CpuTarget,
    ) -> None:
        super().__init__(facts, assumptions, target)
        self.unit = unit
        self.entry = Entry(self, cells, unit.constants)
        self.frames = [Frame(unit.script, unit.globals, unit.statement)]
        self.stops: list[list[Stop] | None] = []  # By the number of an exit.
        self.spent = ex.symbol()  # The address of the count of the fuel that all runs have burnt.
        self.most_roots = 0
        self.saved = 0.0  # See `worth.saving`.
        self.is_stale = False  # Whether there has been an effect since the checkpoint.
        self.is_finishing = False  # Whether all that is left of the statement is its store.
        self.conditions = 0  # The branches around this place that are not sure to be taken.
        self._inputs = live_before([unit.statement], Live()) | set(unit.iterator)
        self.checkpoint = Checkpoint([], is_start=True)
        self.emit(st.Checkpoint(self.checkpoint.exit))

    @property
    def top(self) -> Frame:
        return self.frames[-1]

    @property
    def is_atomic(self) -> bool:
        """Python cannot resume inside a comprehension, so that has no checkpoints or effects.

        Nor has a function of numba's, unless it is found to need them.
        """
        is_pure = (outermost := self.numbas) and not self.assumptions.has(
            ("effects", outermost.script)
        )
        return bool(is_pure) or any(frame.is_comprehension for frame in self.frames)

    @property
    def numbas(self) -> Frame | None:
        return next((frame for frame in self.frames if frame.is_numbas), None)

    def note_rule(self) -> None:
        if self.numbas and not self.is_atomic:
            raise Unsupported(
                "calls a function of numba's that stores, and may overflow or give NaN"
            )

    def outer_value(self, frame: Frame, name: str) -> Value:
        """That of a variable which has not been assigned on this path."""
        if frame.script is self.unit.script and name in self._inputs and name in self.entry.cells:
            return self.entry.variable(name, name in frame.script.scope.shared)
        return UNCHANGED

    def settle(self) -> None:
        for frame in self.frames:
            is_done = self.is_finishing and frame is self.top
            self.settle_frame(
                frame, frame.script.after(frame.statement) if is_done else frame.needed
            )

    def settle_frame(self, frame: Frame, needed: Names) -> None:
        frame.variables = {
            x: forms.settled(self, value) for x, value in frame.variables.items() if x in needed
        }
        frame.evaluated = {x: forms.settled(self, value) for x, value in frame.evaluated.items()}

    def effect(self) -> None:
        if frame := self.numbas:
            self.assumptions.add(("effects", frame.script))
        if self.is_atomic:
            raise Unsupported("has an effect inside a comprehension")
        self.settle()
        self.is_stale = True
        self.boxes.clear()

    def _live_values(self) -> Iterator[Value]:
        return (x for frame in (*self.frames, *self.checkpoint.frames) for x in frame.values())

    def hold_borrowed(self) -> None:
        values = self._live_values()
        unowned = (x for x in values if not isinstance(x, View) or x.memory.origins is None)
        for root in dict.fromkeys(root for x in unowned for root in forms.roots_of(x)):
            self.call("hold", self.frame, self.call("box_object", self.frame, root))

    def note_kept(self, view: View, pointer: Expr) -> None:
        names = [name for name, x in self.top.variables.items() if x is view]
        if names and view.is_whole is not ex.TRUE and not self.is_atomic:
            self.call("hold", self.frame, self.call("box_object", self.frame, pointer))
            whole = replace(view, owner=pointer, is_whole=ex.TRUE)
            self.top.variables |= dict.fromkeys(names, whole)

    def resume_with(self, result: Any) -> None:
        assert self.top.call
        self.note_value(self.top.call, result)
        self.refresh()

    def note_value(self, node: ast.expr, value: Value) -> None:
        evaluated = self.top.evaluated
        if evaluated:
            for inner in (x for x in ast.walk(node) if isinstance(x, ast.expr)):
                evaluated.pop(inner, None)
        evaluated[node] = value

    def refresh(self, is_forced: bool = False) -> None:
        """Make a checkpoint, if there has been an effect."""
        if (self.is_stale or is_forced) and not self.is_atomic:
            self.is_finishing = False
            self.settle()
            self.checkpoint = Checkpoint([frame.copy() for frame in self.frames])
            self.is_stale = False
            self.emit(st.Checkpoint(self.checkpoint.exit))

    def exit(self) -> st.Exit:
        if self.fixed_exit:
            return self.fixed_exit
        if self.is_stale:
            raise Unsupported("could fail at a place where Python cannot resume")
        if not (checkpoint := self.checkpoint).exit.body:
            with self.inside(checkpoint.exit.body):
                self._write_exit(checkpoint)
        return checkpoint.exit

    def _write_exit(self, checkpoint: Checkpoint) -> None:
        """It returns its number, a lesson and its culprit, an error, and its stops' values."""
        error = ZERO if checkpoint.is_start else self.call("take_error", self.frame)
        lesson = self.call("box_number", self.frame, 1, self.read(self.lesson), 0)
        culprit = self.call("box_object", self.frame, self.read(self.culprit))
        number = self.call("box_number", self.frame, 1, len(self.stops), 0)
        stops, values, changed = [], list[Value](), {}
        for frame in checkpoint.frames:
            own = frame.variables
            if frame.script is self.unit.script:
                changed = {name: x for name, x in own.items() if name in self.entry.cells}
                own = {name: x for name, x in own.items() if name not in changed}
            call = None if frame is checkpoint.frames[-1] else frame.call
            stops.append(
                Stop(
                    frame.script,
                    frame.globals,
                    frame.statement,
                    frame.phase,
                    tuple(own),
                    tuple(frame.evaluated),
                    call,
                )
            )
            values += frame.function or Known(None), *own.values(), *frame.evaluated.values()
        self.stops.append(None if checkpoint.is_start else stops)
        words = number, lesson, culprit, error, *self._hand_back(changed, values)
        self.close(self.call("box_tuple", self.frame, words, len(words)))

    def _hand_back(self, variables: dict[str, Value], others: list[Value]) -> list[Expr]:
        """All is boxed first, since to assign a variable may free what another one is a view of."""
        changed = {name: x for name, x in variables.items() if not self.entry.is_unchanged(name, x)}
        boxes: dict[Value, Expr] = {}

        def boxed(x: Value) -> Expr:
            if isinstance(x, View) and x in boxes:
                return self.call("box_object", self.frame, boxes[x])
            boxes[x] = box(self, x)
            return boxes[x]

        new, rest = list(map(boxed, changed.values())), list(map(boxed, others))
        for name, pointer in zip(changed, new, strict=True):
            self.call("set_cell", self.entry.pointers[name], pointer)
        return rest

    def close(self, result: Expr, has_run: bool = True) -> None:
        burnt = ex.maximum(-self.read(self.fuel) + FIRST_FUEL, 0) if has_run else ex.constant(-1)
        self.emit(st.Return(self.call("close_loop", self.frame, result, self.spent, burnt)))

    def finish(self, needed: Names, result: Value) -> None:
        """The loop has ended, and its function gives `result`."""
        result = forms.settled(self, result)
        self.settle_frame(self.top, needed)
        self.emit(st.Checkpoint(exit := st.Exit()))
        self.emit(st.Check(ex.FALSE, exit))
        with self.inside(exit.body):
            variables = {
                name: x for name, x in self.top.variables.items() if name in self.entry.cells
            }
            self.close(self._hand_back(variables, [result])[0])
        raise Unreachable

    def poll(self) -> Callable[[list[st.Statement]], None]:
        """At the top of a loop. The result is to be called with the body, once that is written."""
        roots = tuple(
            dict.fromkeys(root for x in self._live_values() for root in forms.roots_of(x))
        )
        self.most_roots = max(self.most_roots, len(roots))
        self.boxes.clear()
        self.emit(poll := st.Poll([]))
        at = len(self.statements)
        with self.inside(poll.body):
            self.write(self.fuel, ex.constant(LATER_FUEL))
            self.write(self.generator, ZERO)
            self.check(ex.equal(self.call("poll", self.frame, roots, len(roots)), 0))

        def add_collection(body: list[st.Statement]) -> None:
            if any(type(x) is st.Call and x.name in _HOLDERS for x in st.walk(body)):
                body.insert(
                    at,
                    st.Call(ex.symbol(), "collect", (self.frame, roots, ex.constant(len(roots)))),
                )

        return add_collection
