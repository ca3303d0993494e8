"""Stands before a loop in rewritten code. It compiles the loop, calls it, and resumes it."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import CellType, CodeType, FunctionType
from typing import Any, Protocol

import numpy as np

from fusewright.errors import FusewrightError, PlatformError
from fusewright.frontends.numpy.dispatch import recursion
from fusewright.frontends.numpy.dispatch.dispatcher import may_compile
from fusewright.frontends.numpy.guards import errstate
from fusewright.frontends.numpy.guards.entries import Verdict
from fusewright.frontends.numpy.loops.compiler import Compiled, compile_unit
from fusewright.frontends.numpy.loops.iteration import items_from
from fusewright.frontends.numpy.loops.objects import inference
from fusewright.frontends.numpy.loops.resuming import LOOPS, Resumer, Stop, Unit
from fusewright.frontends.numpy.loops.script import Script
from fusewright.frontends.numpy.loops.statements import Gap
from fusewright.frontends.numpy.loops.writer import Facts
from fusewright.frontends.numpy.python.cells import contents
from fusewright.frontends.numpy.regions.frames import HELPERS
from fusewright.frontends.numpy.regions.scopes import variables_in
from fusewright.frontends.numpy.regions.tags import LOOP
from fusewright.runtime import stats, stopwatch
from fusewright.runtime.interrupts import is_interrupt
from fusewright.runtime.loader import warn_of
from fusewright.runtime.locking import compiling
from fusewright.runtime.loops import KEPT

MAX_VARIANTS = 12
"""Of one loop. Past that, calls with yet other types run as Python."""

FAULTS: tuple[type[Exception], ...] = (Exception,)
"""Errors of the compiler after which the loop runs in Python. The tests set this to none."""

# In nanoseconds.
_ENTRY_PRICE, _EXIT_PRICE = 600, 12_000
_CREDIT = 500_000  # What entries and exits may cost before they are weighed against the gain.
_LEAST_GAIN = 1  # For each unit of fuel.

_PATIENCE = 64  # A site that has compiled nothing retires after it has refused so many calls.
_GUESSED_TRIPS = 64
_MICROSECONDS_PER_NODE = 0.02

_MISS, _PLAIN = Verdict.MISS, Verdict.UNCOMPILED
_SUPPLIED = {"$items": CellType(items_from), **HELPERS}


class Policy(Protocol):
    """What the loops of one jitted function have in common."""

    strict: bool

    def can_wait(self, microseconds: Callable[[], float]) -> bool:
        """Whether a loop that takes Python so long had better not be compiled yet."""

    def load_loop(self, site: Site, compiled: Compiled) -> Callable[..., Any] | None:
        """None if Python is to run it."""


@dataclass(eq=False, slots=True)
class _Variant:
    compiled: Compiled
    function: Callable[..., Any]
    continuations: dict[int, list[_Continuation]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Continuation:
    """The code that finishes one frame, and the sites of the loops in that."""

    code: CodeType
    names: dict[str, str]  # Of its free variables, as the source spells them.
    sites: list[Site]

    def function(self, globals: dict[str, Any], cells: dict[str, Any]) -> FunctionType:
        def cell(name: str) -> Any:
            if found := LOOP.fullmatch(name):
                return self.sites[int(found[1])].switch
            return _SUPPLIED.get(name) or cells.setdefault(self.names.get(name, name), CellType())

        return FunctionType(self.code, globals, None, None, tuple(map(cell, self.code.co_freevars)))


class Site:
    """Its caller passes the cells of its `variables` to the contents of `switch`, as for a region.

    That may return a function, which goes on from an exit, and whose result may be another.
    """

    def __init__(
        self, unit: Unit, policy: Policy, facts: Facts, variables: tuple[str, ...]
    ) -> None:
        self.unit, self.variables = unit, variables
        self.switch = CellType(self._run)
        self.is_idle = False
        self.refusal: Gap | None = None
        self.on_refusal: Callable[[Gap], None] = lambda gap: None
        self.on_idle: Callable[[], None] = lambda: None
        self._policy, self._facts = policy, facts
        self._variants: tuple[_Variant, ...] = ()
        self._compilations = self._debt = self._declined = 0
        self._refused: set[Hashable] = set()
        self._spent = np.zeros(1, np.int64)
        self._plain: _Continuation | None = None

    @property
    def variants(self) -> tuple[_Variant, ...]:
        return self._variants

    def _run(self, *cells: CellType) -> Any:
        if errstate.current() is not errstate.DEFAULT and not may_compile():
            return _PLAIN
        for variant in self._variants:
            if (result := variant.function(*cells)) is not _MISS:
                break
        else:
            return self._miss(cells)
        self._debt += _ENTRY_PRICE
        if self._debt > _CREDIT:
            self._judge(max(variant.compiled.gain, _LEAST_GAIN))
        if type(result) is tuple and len(result) > 1:
            return self._exit(variant, cells, *result)
        return result

    def _judge(self, gain: float) -> None:
        """A loop that does little between its exits is quicker as Python."""
        spent, self._spent[0] = int(self._spent[0]), 0
        if spent * gain < self._debt and not self._policy.strict:
            self.retire(Gap.of_loop(self.unit, "does too little natively for that to pay"))
        self._debt = 0

    def retire(self, refusal: Gap | None) -> None:
        self.refusal, self.is_idle, self.switch.cell_contents = refusal, True, None
        self.on_idle()

    def _miss(self, cells: tuple[CellType, ...]) -> Any:
        values = list(map(contents, cells))
        outline = tuple(map(_outline, values))
        if outline in self._refused or self._compilations >= MAX_VARIANTS:
            self._declined += 1
            if self._declined == _PATIENCE and not self._variants:
                self.retire(self.refusal)
            return _PLAIN
        if (
            not may_compile()
            or not recursion.has_room()
            or self._policy.can_wait(lambda: self._python_time(values))
        ):
            return _PLAIN
        try:
            variant = self._compile(dict(zip(self.variables, cells, strict=True)))
        except PlatformError as error:
            warn_of(error)
            self.retire(None)
            return _PLAIN
        if not variant:
            self._refused.add(outline)
            return _PLAIN
        self._variants = (variant, *self._variants)
        return self._run(*cells)

    def _compile(self, cells: dict[str, CellType]) -> _Variant | None:
        try:
            with stopwatch.compiling(), compiling():
                found = compile_unit(
                    self.unit, cells, self._facts, self._spent, self._policy.strict
                )
                function = None if isinstance(found, Gap) else self._policy.load_loop(self, found)
        except FAULTS as error:  # It must not reach the handlers of the user's function.
            if isinstance(error, FusewrightError) or is_interrupt(error):
                raise
            cause = f"has met a fault of fusewright's ({type(error).__name__}: {error})"
            found, function = Gap.of_loop(self.unit, cause), None
        if isinstance(found, Gap):
            self.refusal = found
            if log := stats.logger():
                where = found.filename, found.statement.lineno
                log.info("%s:%d: a loop runs in Python: it %s", *where, found.cause)
            self.on_refusal(found)
        self._compilations += 1
        return _Variant(found, function) if function and not isinstance(found, Gap) else None

    def _python_time(self, values: list[Any]) -> float:
        """A guess, in microseconds: each loop may make as many trips as the largest size."""
        sizes = (
            max(x.shape, default=0) if type(x) is np.ndarray else len(x) if type(x) is list else x
            for x in values
        )
        trips = max([_GUESSED_TRIPS, *(min(x, 2**40) for x in sizes if type(x) is int)])

        def cost(node: ast.AST) -> float:
            own = 1 + sum(map(cost, ast.iter_child_nodes(node)))
            return (
                own * trips if isinstance(node, (*LOOPS, ast.ListComp, ast.GeneratorExp)) else own
            )

        return cost(self.unit.statement) * _MICROSECONDS_PER_NODE

    # Exits.

    def _exit(
        self,
        variant: _Variant,
        cells: tuple[CellType, ...],
        number: int,
        lesson: int,
        culprit: Any,
        error: BaseException | None,
        *values: Any,
    ) -> Any:
        self._debt += _EXIT_PRICE
        if has_learnt := lesson and self._learn(variant.compiled, lesson, culprit):
            self._variants = tuple(x for x in self._variants if x is not variant)
        if not (stops := variant.compiled.stops[number]):
            return self._run(*cells) if has_learnt else _PLAIN
        if number not in variant.continuations:
            with stopwatch.compiling(), compiling():
                variant.continuations[number] = [self._continuation(stop) for stop in stops]
        frames = list(
            self._frames(stops, iter(values), dict(zip(self.variables, cells, strict=True)))
        )
        frames[0][1]["$again"] = CellType(functools.partial(self._again, dict(frames[0][1])))
        function = None
        for (globals, own), continuation in zip(
            frames[::-1], variant.continuations[number][::-1], strict=True
        ):
            own |= {"$error": CellType(error), "$callee": CellType(function)}
            function = continuation.function(globals, own)
        return function

    def _frames(
        self, stops: Sequence[Stop], values: Iterator[Any], cells: dict[str, CellType]
    ) -> Iterator[tuple[dict[str, Any], dict[str, CellType]]]:
        for stop in stops:
            globals, scope = self.unit.globals, stop.script.scope
            if function := next(values):
                captured = dict(
                    zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
                )
                globals = function.__globals__
                cells = {name: captured[scope.mangled(name)] for name in scope.free}
            for name, value in zip(stop.names, values, strict=False):
                cells[name] = CellType() if value is KEPT else CellType(value)
            yield globals, cells

    def _learn(self, compiled: Compiled, lesson: int, culprit: Any) -> bool:
        """Returns whether other code would pass the check that has failed."""
        kind, key = compiled.lessons[lesson]
        facts = self._facts
        with compiling():
            if self._compilations >= MAX_VARIANTS:
                return False
            if kind == "wide":
                facts.wide |= {key} if compiled.narrows else set()
                return compiled.narrows
            revised = [
                inference.note_item(
                    facts, [x], inference.form_of_object(facts, culprit, (x, "item"))
                )
                for x in key
            ]
            return any(revised)

    def _again(self, cells: dict[str, CellType]) -> Any:
        """The rest of the loop, after an iteration that Python has finished."""
        loop = self.unit.statement
        site = (
            self._site_for(self.unit.script, self.unit.globals, loop, True)
            if type(loop) is ast.For
            else self
        )
        own = [cells.setdefault(name, CellType()) for name in site.variables]
        if not site.is_idle and (result := site._run(*own)) is not _PLAIN:
            return result
        if site.refusal:  # The rest is slower here than where it was written.
            self._debt += _CREDIT
        if not self._plain:
            with stopwatch.compiling(), compiling():
                self._plain = self._emit(
                    self.unit.script, self.unit.globals, lambda x: [x.remainder(loop)]
                )
        return self._plain.function(self.unit.globals, cells)

    def _continuation(self, stop: Stop) -> _Continuation:
        return self._emit(stop.script, stop.globals, lambda resumer: resumer.after(stop))

    def _emit(
        self, script: Script, globals: dict[str, Any], write: Callable[[Resumer], list[ast.stmt]]
    ) -> _Continuation:
        sites: list[Site] = []

        def offer(loop: ast.stmt, is_resumed: bool) -> int:
            sites.append(self._site_for(script, globals, loop, is_resumed))
            return len(sites) - 1

        statements = write(
            Resumer(script, self.unit.statement if script is self.unit.script else None, offer)
        )
        names = {
            *variables_in(statements, script.scope),
            *(name for site in sites for name in site.variables),
        } - HELPERS.keys()
        code = replace(script.emitter, loops=sites).continuation(statements, sorted(names))
        return _Continuation(code, {script.scope.mangled(name): name for name in names}, sites)

    def _site_for(
        self, script: Script, globals: dict[str, Any], loop: ast.stmt, is_resumed: bool
    ) -> Site:
        if (key := (loop, is_resumed, id(globals))) not in script.parts:
            constants = self.unit.constants if script is self.unit.script else frozenset()
            unit = Unit(script, loop, globals, constants, is_resumed)
            own = (x for x in variables_in([loop], script.scope) if not x.startswith("$v"))
            script.parts[key] = Site(unit, self._policy, self._facts, (*own, *unit.iterator))
        site: Site = script.parts[key]
        return site


def _outline(value: Any) -> object:
    """What mostly decides whether a loop can be compiled."""
    if type(value) is np.ndarray:
        return value.dtype, value.ndim, value.size.bit_length() // 4, value.flags.writeable
    return (int, value.bit_length() // 64) if type(value) is int else type(value)
