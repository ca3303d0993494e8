"""The split functions of one jitted function: itself, and those that it calls at breaks."""

from __future__ import annotations

import ast
import functools
import inspect
from collections import Counter, deque
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from fusewright.codegen.machine import LLVM_LOCK
from fusewright.frontends.numpy.abandon import Abandon, PastLimit, Place
from fusewright.frontends.numpy.dispatch import recursion
from fusewright.frontends.numpy.dispatch.programs import Programs
from fusewright.frontends.numpy.dispatch.variants import MAX_ENTRIES
from fusewright.frontends.numpy.guards.entries import Verdict
from fusewright.frontends.numpy.python.inspection import Transparent, is_a, is_installed
from fusewright.frontends.numpy.regions import calls, emitting, locating, scopes, source, ticks
from fusewright.frontends.numpy.regions.carving import Carver
from fusewright.frontends.numpy.regions.frames import HELPERS
from fusewright.frontends.numpy.regions.hoisting import Hoister
from fusewright.frontends.numpy.regions.liveness import Live
from fusewright.frontends.numpy.regions.region import Region
from fusewright.frontends.numpy.regions.worth import Worth
from fusewright.runtime import stats, stopwatch

MAX_BREAKS = 500
"""Of one jitted function, with those that it calls. Past that, what is abandoned is not split."""

MAX_FUNCTIONS = 200

_MAX_CUTS = 2  # Of code that is too large and has no loop. Each part may spend a whole budget.

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Break(NamedTuple):
    place: Place
    cause: str  # As `Abandon` has it.


class Splitter:
    rolls = True  # As `record` has it.

    def __init__(self, root: Callable[..., Any], inherits: bool) -> None:
        self.inherits = inherits  # As `Programs` has it.
        self.functions: dict[tuple[int, int], SplitFunction | None] = {}
        self.break_count = self.cut_count = 0
        self.worth = Worth.NO_ARRAYS  # The most that any region has.
        self._verdicts: deque[Verdict] = deque(maxlen=MAX_ENTRIES)  # Those that have a `form`.
        self._given = root
        self._root: Any = inspect.unwrap(root, stop=lambda each: not is_a(each, Transparent))
        self._home: FunctionType | None = None  # The function that it runs.
        self._kept: list[Any] = []  # So that no `id` is used again.
        self._hints: dict[tuple[str, int], tuple[Place | None, Abandon]] = {}

    def start(self, signal: Abandon) -> bool:
        """Split the root where a trace of it was abandoned. Returns whether it can be split."""
        found: list[FunctionType] = []
        calls.entered_form(lambda function, _: found.append(function), self._root, ())
        if not found or calls.package_of(found[0]) == "fusewright":
            return False
        self._home, code = found[0], found[0].__code__
        self.note_callees(signal)
        if signal.place or not self.functions:
            self._hints[code.co_filename, code.co_firstlineno] = signal.place, _bare(signal)
        return self._split_function(self._home) is not None

    def new_programs(self) -> Programs:
        return Programs(inherits=self.inherits)

    def root(self, verdict: Verdict | None = None) -> Callable[..., Any]:
        """What to call in place of the jitted function. `verdict` keeps it as its `form`."""
        form: Callable[..., Any] | None = calls.entered_form(self.enter, self._root, ())
        # The function itself comes back only for want of stack.
        if verdict and self._given is self._home and form is not self._home:
            verdict.form = form or self._root
            self._verdicts.append(verdict)
        return form or self._root

    def note_change(self) -> None:
        for verdict in self._verdicts.copy():
            verdict.form = None
        self._verdicts.clear()

    def falls_short_of(self, worth: Worth) -> bool:
        """Once the root has been called. A generator has then run none of its code."""
        assert self._home is not None
        return self.worth < worth and not self._home.__code__.co_flags & _SUSPENDS

    def enter(self, function: FunctionType, operands: tuple[Any, ...]) -> Callable[..., Any] | None:
        """As `calls.Split`."""
        try:
            split = self.functions[id(function.__code__), id(function.__globals__)]
        except KeyError:
            if function is not self._home:
                is_ours = calls.package_of(function) == calls.package_of(self._home)
                if calls.is_opaque(function) and not (is_ours and is_installed(function.__code__)):
                    return None
                if is_installed(function.__code__) and not calls.has_large_array(operands):
                    return function
            if not recursion.has_room():
                return function
            split = self._split_function(function)
        return split.version_of(function, keep=function is self._home) if split else None

    def enter_callee(self, callee: Any, operands: tuple[Any, ...]) -> Any:
        """A recursion stays in Python, whose stack is longer than that of C."""
        if is_a(callee, Transparent) and callee.__wrapped__ is self._home:
            callee = self._home
        return calls.entered_form(self.enter, callee, operands)

    def note_callees(self, signal: Abandon) -> None:
        """Each can then be split at once, with no trace to learn what this one has shown."""
        self._hints |= {key: (place, _bare(signal)) for key, place in signal.callees.items()}

    def _split_function(self, function: FunctionType) -> SplitFunction | None:
        code = function.__code__
        with stopwatch.compiling(), LLVM_LOCK:
            if (key := (id(code), id(function.__globals__))) not in self.functions:
                if len(self.functions) == MAX_FUNCTIONS:
                    return None
                self._kept += code, function.__globals__
                self.functions[key] = split = _split_function(self, function)
                hint = self._hints.pop((code.co_filename, code.co_firstlineno), None)
                if split and hint:
                    split.take_hint(*hint)
            return self.functions[key]


class SplitFunction:
    """One code object, in one module. Its closures share it."""

    def __init__(
        self, splitter: Splitter, function: FunctionType, definition: source.Definition
    ) -> None:
        node, self.code = definition.node, function.__code__
        self.splitter, self.globals = splitter, function.__globals__
        self.scope = scope = scopes.scope_of(node, definition.class_name, self.code)
        self.regions: list[Region] = []
        self.breaks: list[Break] = []
        self._sites: list[calls.CallSite] = []
        self.hoister = Hoister(scope)
        self._bindings = _bindings(node.body) + Counter(scopes.parameters_of(node))
        self._version: tuple[CodeType, tuple[Any, ...]] | None = None
        self._other_version = self._version  # With `ticks`, or while it is watched without them.
        self._is_watched = ticks.enrol(self)
        self._last: tuple[Any, Any] = None, None
        self.emitter = emitting.Emitter(
            self.code,
            node,
            scope,
            self.regions,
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
        if self.is_idle and not self._is_watched:
            return None
        if not (version := self._version):
            if not recursion.has_room():
                return function
            version = self._emit()
        code, cells = version
        closure: Any = function.__closure__
        if closure:
            cells = tuple([closure[x] if type(x) is int else x for x in cells])
        made = FunctionType(code, self.globals, function.__name__, function.__defaults__, cells)
        made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
        if (keep or not closure) and self._version is version:  # A closure may hold arrays.
            self._last = function, made
        return made

    def note_change(self) -> None:
        self.is_idle = all(child.is_idle for child in self._children)
        self._version, self._other_version, self._last = None, None, (None, None)
        self.splitter.note_change()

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
            self.splitter.break_count += 1
            self.splitter.note_callees(signal)
            path = path or (signal.place and locating.path_to(statements, signal.place))
            path = path or locating.path_to_middle(statements)
            self.breaks.append(Break(locating.place_of_node(path[-1]), signal.cause))
            if log := stats.logger():
                where = self.code.co_filename, path[-1].lineno, self.code.co_qualname
                log.info("%s:%d: a break in %s: it %s", *where, signal.cause)
            self.hoister.isolate(statements, path)
            region.parts = self._carver(region, region.children).carve(statements, region.live)
            region.note_change()
        return True

    def variables_of(self, statements: list[ast.stmt]) -> tuple[str, ...]:
        """Those of which a region takes the cells, in the order of a closure."""
        names = scopes.assigned_in(statements).union(*map(scopes.read_in, statements))
        names |= self.scope.inspected | ({"__class__"} if "super" in names else set())
        return tuple(sorted(filter(self.scope.has, names), key=self.scope.mangled))

    def assigned_only_in(self, statements: list[ast.stmt]) -> set[str]:
        return {x for x, count in _bindings(statements).items() if self._bindings[x] == count}

    def cell(self, name: str) -> CellType:
        """For a free variable that rewritten code has of its own."""
        if name in HELPERS:
            return HELPERS[name]
        if name == "$watch":
            return CellType(functools.partial(ticks.Visit, self))
        number = int(name[2:])
        return self.regions[number].switch if name[1] == "r" else self._sites[number].cell

    def _emit(self) -> tuple[CodeType, tuple[Any, ...]]:
        with stopwatch.compiling(), LLVM_LOCK:
            code, captured = self.emitter.whole(self.body), self.code.co_freevars
            cells = (captured.index(x) if x in captured else self.cell(x) for x in code.co_freevars)
            version = self._version = code, tuple(cells)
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

        return Carver(self.hoister, add_region, add_call)


def _split_function(splitter: Splitter, function: FunctionType) -> SplitFunction | None:
    codes = function.__code__, *source.codes_in(function.__code__)
    if any(scopes.OPAQUE_NAMES.intersection(code.co_names) for code in codes):
        return None
    try:
        definition = source.definition_of(function)
        return SplitFunction(splitter, function, definition) if definition else None
    except RecursionError:  # An expression of a thousand terms is as deep.
        return None


def _bindings(statements: Iterable[ast.stmt]) -> Counter[str]:
    nodes = (x for statement in statements for x in scopes.walk(statement))
    return Counter(name for node in nodes for name in scopes.bound_by(node))


def _bare(signal: Abandon) -> Abandon:
    """The same cause, with no traceback to keep arrays alive."""
    bare = (PastLimit if signal.is_about_size else Abandon)(signal.cause)
    bare.callees = signal.callees
    return bare
