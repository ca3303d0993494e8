"""One function that has been split: its regions, its call sites and its rewritten code."""

from __future__ import annotations

import ast
import functools
from collections import Counter
from collections.abc import Iterable
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from fusewright.codegen.machine import LLVM_LOCK
from fusewright.frontends.numpy.abandon import Abandon, Place
from fusewright.frontends.numpy.dispatch import recursion
from fusewright.frontends.numpy.regions import (
    calls,
    emitting,
    introspection,
    locating,
    scopes,
    source,
    ticks,
)
from fusewright.frontends.numpy.regions.carving import Carver
from fusewright.frontends.numpy.regions.frames import HELPERS
from fusewright.frontends.numpy.regions.hoisting import Hoister, offers_a_loop
from fusewright.frontends.numpy.regions.liveness import Live
from fusewright.frontends.numpy.regions.region import Region
from fusewright.frontends.numpy.regions.tags import CALL_SITE, LOOP, REGION
from fusewright.runtime import stats, stopwatch
from fusewright.runtime.locking import compiling

if TYPE_CHECKING:
    from fusewright.frontends.numpy.loops.site import Site
    from fusewright.frontends.numpy.regions.splitter import Splitter

MAX_BREAKS = 300
"""Of one jitted function, with those that it calls. Past that, what is abandoned is not split."""


_MAX_CUTS = 2  # Of code that is too large and has no loop. Each part may spend a whole budget.

_CALLS_PER_REWRITE = 1000  # That takes as long as the idle parts cost so many calls.
_CROWDED = 4  # A region that is left after so many splits is likely to have more breaks.


class Break(NamedTuple):
    place: Place
    cause: str  # As `Abandon` has it.
    callees: dict[tuple[str, int], Place | None]  # Likewise.


class SplitFunction:
    """One code object, in one module. Its closures share it."""

    def __init__(
        self, splitter: Splitter, function: FunctionType, definition: source.Definition
    ) -> None:
        node, self.code = definition.node, function.__code__
        self.splitter, self.globals = splitter, function.__globals__
        inspected = introspection.names_looked_up(function, node)
        self.scope = scope = scopes.scope_of(node, definition.class_name, self.code, inspected)
        self.regions: list[Region] = []
        self.loops: list[Site] = []
        self.breaks: list[Break] = []
        self._sites: list[calls.CallSite] = []
        self.hoister = Hoister(scope)
        self._bindings = _bindings(node.body) + Counter(scopes.parameters_of(node))
        self._constants = _constants(node.body, self._bindings)
        self._version: tuple[CodeType, tuple[Any, ...]] | None = None
        self._other_version = self._version  # With `ticks`, or while it is watched without them.
        self._is_watched = ticks.enrol(self)
        self._is_unwritable = False
        self._stale_calls = 0  # From 1, once some part of `_version` has become idle.
        self._last: tuple[Any, Any] = None, None
        self.emitter = emitting.Emitter(
            self.code,
            node,
            scope,
            self.regions,
            self.loops,
            lambda at: not self._sites[at].is_idle,
            lambda body: ticks.with_ticks(body) if self._is_watched else body,
        )
        emitting.prepare(node, scope)
        self._children: list[Any] = []
        live = Live(always=scope.shared | scope.inspected)
        self.body = self._carver(None, self._children).carve(node.body, live)
        self.note_change()

    def version_of(self, function: FunctionType, keep: bool) -> FunctionType | None:
        """`function` with all that is known of its regions. None if that would gain nothing."""
        original, last = self._last
        is_current = original is function and last.__defaults__ is function.__defaults__
        if is_current and last.__kwdefaults__ is function.__kwdefaults__:
            return last  # type: ignore[no-any-return]
        if self._is_unwritable or (self.is_idle and not self._is_watched):
            return None
        self._stale_calls += self._stale_calls > 0
        if not (version := self._version) or self._stale_calls > _CALLS_PER_REWRITE:
            if not recursion.has_room():
                return function
            if not (version := self._emit()):
                return None
        code, cells = version
        closure: Any = function.__closure__
        if closure:
            cells = tuple([closure[x] if type(x) is int else x for x in cells])
        made = FunctionType(code, self.globals, function.__name__, function.__defaults__, cells)
        made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
        # A closure may hold arrays.
        if (keep or not closure) and self._version is version and not self._stale_calls:
            self._last = function, made
        return made

    def note_change(self, is_urgent: bool = False) -> None:
        """It is urgent after a split. Code that only tries an idle part is little slower."""
        self.is_idle = all(child.is_idle for child in self._children)
        self._last, self._other_version = (None, None), None
        if is_urgent:
            self._version = None
        self._stale_calls = (self._stale_calls or 1) if self._version else 0
        self.splitter.note_change()

    @property
    def is_settled(self) -> bool:
        return self.is_idle or not self._stale_calls

    def settle(self) -> None:
        """Make its code now, with all that is known."""
        if not self.is_idle and (self._stale_calls or not self._version):
            self._emit()

    def set_watched(self, is_watched: bool) -> None:
        """Its code is made at once, so that a profile does not time that."""
        if is_watched != self._is_watched:
            self._is_watched, self._last = is_watched, (None, None)
            self._version, self._other_version = self._other_version, self._version
            self.splitter.note_change()
            if is_watched and not self._version:
                self._emit()

    def take_hint(self, place: Place | None, signal: Abandon) -> None:
        for region in list(self.regions):
            is_inside = place and locating.path_to(region.statements, place)
            if is_inside or (not place and len(self.regions) == 1 and signal.is_about_size):
                signal.place = place
                if not self.split(region, signal):
                    region.retire(signal.cause)

    def split(self, region: Region, signal: Abandon) -> bool:
        """Returns whether it has been split, as it is unless there are too many breaks."""
        with LLVM_LOCK:
            if region.parts is not None:
                return True
            if self.splitter.break_count == MAX_BREAKS:
                return False
            statements = source.copied(region.statements)
            path = signal.is_about_size and locating.path_to_loop(statements, signal.place)
            if signal.is_about_size and not (path or signal.callees):
                self.splitter.cut_count += 1
                if self.splitter.cut_count > _MAX_CUTS:
                    return False
            path = path or (signal.place and locating.path_to(statements, signal.place))
            path = path or locating.path_to_middle(statements)
            if self.splitter.strictness and not offers_a_loop(path):
                self.splitter.strictness.check_split(signal)
            self.splitter.break_count += 1
            self.splitter.note_callees(signal)
            place = locating.place_of_node(path[-1])
            self.breaks.append(Break(place, signal.cause, signal.callees))
            if log := stats.logger():
                where = self.code.co_filename, path[-1].lineno, self.code.co_qualname
                log.info("%s:%d: a break in %s: it %s", *where, signal.cause)
            self.hoister.number_labels |= signal.numbers
            self.hoister.isolate(statements, path)
            carver = self._carver(region, region.children)
            known = len(self.loops)
            region.parts = carver.carve(statements, region.live, region.depth >= _CROWDED)
            for site in self.loops[known:]:
                site.on_refusal = self.splitter.on_refusal(signal)
            region.note_change(is_urgent=True)
        return True

    def assigned_only_in(self, statements: list[ast.stmt]) -> set[str]:
        return {x for x, count in _bindings(statements).items() if self._bindings[x] == count}

    def cell(self, name: str) -> CellType:
        """For a free variable that rewritten code has of its own."""
        if name in HELPERS:
            return HELPERS[name]
        if name == "$watch":
            return CellType(functools.partial(ticks.Visit, self))
        if found := LOOP.fullmatch(name):
            return self.loops[int(found[1])].switch
        if found := REGION.fullmatch(name):
            return self.regions[int(found[1])].switch
        return self._sites[int(CALL_SITE.sub(r"\1", name))].cell

    def _emit(self) -> tuple[CodeType, tuple[Any, ...]] | None:
        with stopwatch.compiling(), compiling():
            try:
                code, captured = self.emitter.whole(self.body), self.code.co_freevars
            except emitting.FAILURES:
                self._is_unwritable = True
                return None
            cells = (captured.index(x) if x in captured else self.cell(x) for x in code.co_freevars)
            version = self._version = code, tuple(cells)
            self._stale_calls = 0
        return version

    def _carver(self, parent: Region | None, children: list[Any]) -> Carver:
        def add_region(statements: list[ast.stmt], live: Live) -> int:
            self.regions.append(region := Region(self, parent, statements, live))
            children.append(region)
            return len(self.regions) - 1

        def add_call(call: ast.Call) -> int:
            on_idle = (parent or self).note_change
            self._sites.append(site := calls.CallSite(self.splitter.enter_callee, on_idle))
            children.append(site)
            return len(self._sites) - 1

        def add_loop(loop: ast.stmt, live: Live) -> int:
            # Only here, since the loop compiler takes long to import.
            from fusewright.frontends.numpy.loops.resuming import Unit
            from fusewright.frontends.numpy.loops.script import Script, emitter_for
            from fusewright.frontends.numpy.loops.site import Site
            from fusewright.frontends.numpy.loops.writer import Facts

            variables = scopes.variables_in([loop], self.scope)
            script = Script(
                [_as_compound(loop)], live, emitter_for(self.code, self.emitter.node, self.scope)
            )
            unit = Unit(script, script.statements[0], self.globals, self._constants)
            self.loops.append(site := Site(unit, self.splitter, Facts(), variables))
            site.on_idle = (parent or self).note_change
            children.append(site)
            return len(self.loops) - 1

        return Carver(self.hoister, add_region, add_call, add_loop)


def _as_compound(statement: ast.stmt) -> ast.stmt:
    """A simple statement may become several."""
    if scopes.blocks_of(statement):
        return statement
    wrapper: Any = emitting.parse("if True: pass", statement)[0]
    wrapper.body = [statement]
    return wrapper  # type: ignore[no-any-return]


def _constants(statements: list[ast.stmt], bindings: Counter[str]) -> frozenset[str]:
    """The variables that are assigned once, and then arithmetic on literals."""
    literal = (
        ast.Constant | ast.BinOp | ast.UnaryOp | ast.Tuple | ast.operator | ast.unaryop | ast.Load
    )
    assignments = (x for x in statements if type(x) is ast.Assign)
    fixed = (x for x in assignments if all(isinstance(y, literal) for y in ast.walk(x.value)))
    return frozenset(name for name in scopes.assigned_in(fixed) if bindings[name] == 1)


def _bindings(statements: Iterable[ast.stmt]) -> Counter[str]:
    nodes = (x for statement in statements for x in scopes.walk(statement))
    return Counter(name for node in nodes for name in scopes.bound_by(node))
