"""Appends statements to the function that is being made, and keeps what is known of its loop."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import INT, Expr, Interval
from fusewright.targets import CpuTarget

WRITES_ANYWHERE = "writes anywhere"
"""A note: the loop may write to any array, as a call of NumPy may."""


class Unsupported(Exception):
    """Python has to run this statement. The cause completes a sentence that starts with "it"."""


class Unreachable(Exception):
    """Every path to here has taken an exit, or has jumped elsewhere."""


@dataclass(slots=True)
class Facts:
    """What the runs of a loop have taught. It outlasts the code that is compiled by it."""

    wide: set[Hashable] = field(default_factory=set)  # The places where an `int` has overflowed.
    items: dict[Hashable, Any] = field(default_factory=dict)  # The form of what a container holds.
    instances: dict[type, Any] = field(default_factory=dict)  # An example, while it is compiled.
    specialized: dict[Hashable, int | None] = field(default_factory=dict)  # None once it changes.


@dataclass(slots=True)
class Assumptions:
    """What one pass over a loop has found too late, and the next pass starts with."""

    notes: set[Hashable] = field(default_factory=set)
    forms: dict[Hashable, Any] = field(default_factory=dict)  # Of the variables at loops' tops.
    origins: dict[Hashable, int] = field(default_factory=dict)
    denied: set[Hashable] = field(default_factory=set)  # The notes that this pass has done without.
    is_revised: bool = False

    def has(self, note: Hashable) -> bool:
        if note not in self.notes:
            self.denied.add(note)
        return note in self.notes

    def add(self, note: Hashable) -> None:
        self.is_revised |= note in self.denied
        self.notes.add(note)

    def origin(self, key: Hashable) -> frozenset[int]:
        return frozenset([self.origins.setdefault(key, len(self.origins))])


class Writer(ABC):
    def __init__(self, facts: Facts, assumptions: Assumptions, target: CpuTarget) -> None:
        self.facts, self.assumptions, self.target = facts, assumptions, target
        self.statements: list[st.Statement] = []
        self.frame = ex.symbol()  # The runtime's.
        self.place: Hashable = None  # That of the expression at hand, and of the calls around it.
        self.depth = 0  # Of the user's loops.
        self.lessons: list[Hashable] = [None]  # What a failed check may teach.
        self.lesson, self.culprit = st.Slot(INT), st.Slot(INT)
        self.generator = st.Slot(INT)  # The one that no other thread can be using, or 0.
        self.fuel = st.Slot(INT)
        self.boxes: dict[Any, Expr] = {}  # Of the tuples that were read since any could be freed.
        self.allocations = 0
        self.needs_gil = False
        self.fixed_exit: st.Exit | None = None
        self._premise = ex.TRUE
        self._indices: dict[tuple[Expr, Expr], Expr] = {}

    @abstractmethod
    def exit(self) -> st.Exit:
        """That of the last checkpoint."""

    @abstractmethod
    def settle(self) -> None:
        """Compute what is pending or lazy in the variables that are still needed."""

    @abstractmethod
    def effect(self) -> None:
        """Something is about to be changed, so no check may follow until the next checkpoint."""

    @abstractmethod
    def hold_borrowed(self) -> None:
        """Other threads are about to run, and may take an item that is in use from its place."""

    @abstractmethod
    def note_kept(self, view: Any, pointer: Expr) -> None:
        """A container gets this object for the view, so the view's variables must be it too."""

    @abstractmethod
    def resume_with(self, result: Any) -> None:
        """Make a checkpoint just after an effect, at which the call at hand has this value."""

    @abstractmethod
    def note_rule(self) -> None:
        """The next check is for a rule of Python's that numba lacks."""

    def emit(self, statement: st.Statement) -> None:
        self.statements.append(statement)

    @contextlib.contextmanager
    def inside(self, body: list[st.Statement]) -> Iterator[None]:
        outer = self.statements, self._indices
        self.statements, self._indices = body, dict(self._indices)
        try:
            yield
        finally:
            self.statements, self._indices = outer

    @contextlib.contextmanager
    def elsewhere(self, body: list[st.Statement], exit: st.Exit) -> Iterator[None]:
        """For code that has no part in the path at hand, and has an exit of its own."""
        outer = self.fixed_exit, self._premise
        self.fixed_exit, self._premise = exit, ex.TRUE
        try:
            with self.inside(body):
                yield
        finally:
            self.fixed_exit, self._premise = outer

    @contextlib.contextmanager
    def when(self, condition: Expr, usually: bool | None = None) -> Iterator[st.If]:
        self.emit(branch := st.If(condition, [], [], usually))
        with self.inside(branch.body):
            yield branch

    @contextlib.contextmanager
    def counting(self, stop: Expr, start: Expr = ex.ZERO) -> Iterator[st.For]:
        ends = ex.example_of(start), ex.example_of(stop)
        middle = None if ends[0] is None or ends[1] is None else (ends[0] + ends[1]) // 2
        counter = ex.symbol(INT, (start.low, max(stop.high - 1, start.low)), middle)
        self.emit(loop := st.For(counter, start, stop, []))
        with self.inside(loop.body):
            yield loop

    # Checks.

    @contextlib.contextmanager
    def supposing(self, condition: Expr) -> Iterator[None]:
        """For code with no effects, whose checks and results matter only if this holds."""
        outer, self._premise = self._premise, self._premise & condition
        try:
            yield
        finally:
            self._premise = outer

    def check(self, condition: Expr, lesson: Hashable = None, culprit: Expr = ex.ZERO) -> None:
        if (condition := ~self._premise | condition) is ex.TRUE:
            return
        notes: tuple[st.Write, ...] = ()
        if lesson:
            self.lessons.append(lesson)
            number = ex.constant(len(self.lessons) - 1)
            notes = st.Write(self.lesson, number), st.Write(self.culprit, culprit)
        self.emit(st.Check(condition, self.exit(), notes))

    def within(self, x: Expr, low: int, high: int, lesson: Hashable = None) -> Expr:
        self.check(ex.within(x, low, high), lesson)
        return ex.bounded(x, low, high)

    def leave(self) -> NoReturn:
        self.emit(st.Check(ex.FALSE, self.exit()))
        raise Unreachable

    def index(self, index: Expr, size: Expr) -> Expr:
        if index.high < 0:
            self.check((index := index + size) >= 0)
            return index
        if (index >= 0) & (index < size) is ex.TRUE:
            return index
        if index.is_constant:
            self.check(index < size)
            return index
        if (index, size) not in self._indices:
            result = ex.symbol(INT, (0, max(size.high - 1, 0)), ex.example_of(index))
            self.emit(st.Index(result, index, size, self.exit()))
            self._indices[index, size] = result
        return self._indices[index, size]

    # Memory and calls.

    def read(self, slot: st.Slot, interval: Interval | None = None, example: Any = None) -> Expr:
        self.emit(st.Read(result := ex.symbol(slot.dtype, interval, example), slot))
        return result

    def write(self, slot: st.Slot, value: Expr) -> None:
        assert slot.dtype is value.dtype, (slot, value)
        self.emit(st.Write(slot, value))

    def load(self, memory: st.Memory, indices: tuple[Expr, ...]) -> Expr:
        self.emit(st.Load(result := ex.symbol(memory.dtype), memory, indices))
        return result

    def field(
        self,
        address: Expr,
        dtype: DType = INT,
        interval: Interval | None = None,
        example: Any = None,
    ) -> Expr:
        """Of an object."""
        self.emit(st.Load(result := ex.symbol(dtype, interval, example), st.Memory(address, dtype)))
        return result

    def call(self, name: str, *arguments: Expr | int | tuple[Expr, ...]) -> Expr:
        given = tuple(ex.constant(x) if isinstance(x, int) else x for x in arguments)
        self.emit(st.Call(result := ex.symbol(), name, given))
        return result

    def burn(self, amount: Expr) -> None:
        """For the work of a call, which the back end cannot see."""
        self.write(self.fuel, self.read(self.fuel) - amount)

    def made(self, pointer: Expr) -> Expr:
        """What a call has returned, which is 0 if it has failed."""
        self.check(~ex.equal(pointer, 0))
        return pointer
