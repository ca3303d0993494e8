"""Traces one region, calls it, or has it split."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from fusewright.codegen.machine import LLVM_LOCK
from fusewright.frontends.numpy.abandon import Abandon, Failure, PastLimit, Place
from fusewright.frontends.numpy.dispatch import recursion
from fusewright.frontends.numpy.dispatch.dispatcher import Dispatcher, may_compile
from fusewright.frontends.numpy.dispatch.variants import RECENT, Entries
from fusewright.frontends.numpy.effort import thrashing, too_changeable
from fusewright.frontends.numpy.guards.entries import Guards, Verdict
from fusewright.frontends.numpy.python import caught
from fusewright.frontends.numpy.python.fragments import BREAK, CONTINUE, Fragment
from fusewright.frontends.numpy.recording import Recording, record
from fusewright.frontends.numpy.regions import scopes
from fusewright.frontends.numpy.regions.emitting import FAILURES, exits_of
from fusewright.frontends.numpy.regions.liveness import Live, live_before
from fusewright.frontends.numpy.regions.locating import place_of_node
from fusewright.frontends.numpy.regions.tags import Tag, is_ours
from fusewright.frontends.numpy.regions.worth import Worth, may_come_to_pay, worth_of
from fusewright.runtime import stopwatch
from fusewright.runtime.locking import compiling

if TYPE_CHECKING:
    from fusewright.frontends.numpy.regions.functions import SplitFunction

_LEAST_DEBT = 8_000  # A break is cheap, so a few traces in vain are reason enough for one.
_IDLE_RUNS = 16
_MAX_FAILURES = 3


class Region(Dispatcher):
    """Its caller passes the cells of its `variables` to the contents of `switch`. That returns:

    None, or another exit of a `Fragment`   it has run
    `Verdict.UNCOMPILED`                    it has done nothing, so its statements must run
    a function                              it has been split, and that runs its parts
    """

    def __init__(
        self, owner: SplitFunction, parent: Region | None, statements: list[ast.stmt], live: Live
    ) -> None:
        super().__init__(owner.splitter.new_programs(), _LEAST_DEBT)
        self.owner, self.parent, self.statements, self.live = owner, parent, statements, live
        self.depth: int = parent.depth + 1 if parent else 0
        self.variables = scopes.variables_in(statements, owner.scope)
        self.parts: list[ast.stmt] | None = None
        self.children: list[Any] = []  # The regions and the call sites in its parts.
        self.worth: Worth | None = None  # The most that a trace has found.
        self.is_idle = False
        """Whether nothing in it is compiled or is likely to be, so that it is no longer tried."""
        self.refusal = ""  # The cause of a trace that was abandoned, and did not split it.
        self.switch = CellType(lambda *cells: self._miss((), cells, {}))
        self._fragment: Fragment | None = None
        self._continuation: tuple[CodeType, Any] | None = None
        self._has_promise = False  # Whether a trace has paid, or would with larger arrays.
        self._idle_runs = self._failures = 0

    def note_change(self, is_urgent: bool = False) -> None:
        """It has been split, or something in it has been split or has become idle."""
        with LLVM_LOCK:
            if self.parts is not None:
                self.is_idle = all(child.is_idle for child in self.children)
            if is_urgent:
                self._continuation = None
            self.switch.cell_contents = None if self.is_idle else self._continue
            (self.parent or self.owner).note_change(is_urgent)

    def may_have_untried_code(self) -> bool:
        """Code that raises is not meant to be tried."""
        *earlier, last = self.statements
        if self.parts is not None or self.is_idle or type(last) is ast.Raise:
            return False
        return not self.worth or bool(exits_of(earlier))

    def _continue(self, *cells: CellType) -> Any:
        if not (continuation := self._continuation):
            if not recursion.has_room():
                return Verdict.UNCOMPILED
            with stopwatch.compiling(), compiling():
                try:
                    code = self.owner.emitter.continuation(self.parts or [], self.variables)
                except FAILURES:
                    self.switch.cell_contents = None
                    return Verdict.UNCOMPILED
                places = {self.owner.scope.mangled(x): at for at, x in enumerate(self.variables)}
                found = [places[x] if x in places else self.owner.cell(x) for x in code.co_freevars]
                continuation = self._continuation = code, found
        closure: Any = [cells[x] if type(x) is int else x for x in continuation[1]]
        return FunctionType(continuation[0], self.owner.globals, None, None, tuple(closure))

    def _install(self) -> None:
        if self.parts is None and not self.is_idle:
            self.switch.cell_contents = self._variants.routine(self._miss)

    def _miss(self, tried: Entries, cells: tuple[CellType, ...], kwargs: dict[str, Any]) -> Any:
        self._payback.note_miss()
        if self.parts is not None or not may_compile():
            return Verdict.UNCOMPILED
        result = self._search(tried, cells, kwargs)
        if self.parts is not None and type(result) is Verdict and not self.is_idle:
            return self._continue(*cells)
        return Verdict.UNCOMPILED if type(result) is Verdict else result

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_changeable: bool) -> Any:
        with LLVM_LOCK:  # Another thread may be splitting its statements.
            if self.parts is not None:
                return Verdict.UNCOMPILED
            try:
                fragment = self._fragment = self._fragment or self._make_fragment()
            except FAILURES:
                self.retire("is nested too deeply to be rewritten")
                return Verdict.UNCOMPILED
        variants, nearest = self._variants, self._variants.nearest(args, kwargs)
        changed, is_suspect = variants.changed_values, variants.added >= RECENT
        recording = record(
            fragment,
            args,
            kwargs,
            unrolls=self.owner.splitter.unrolls,
            strict=self.owner.splitter.strict,
            changed=changed,
            watches=is_suspect,
            answers=self._answers,
        )
        with contextlib.closing(recording):
            if is_suspect:
                self._payback.note_trace(recording.trace)
            if nearest and self._payback.is_overdrawn:
                signal: Abandon = thrashing(nearest.first_difference(args, kwargs))
                signal = too_changeable() if is_changeable else signal
                signal.place = self._place_of_change(nearest, recording.trace.guards, fragment)
                return self._give_up(signal)
            return self._finish(recording, args)

    def _finish(self, recording: Recording, cells: tuple[CellType, ...]) -> Any:
        trace, outcome = recording.trace, recording.outcome
        note: Callable[[], None] | None = None
        if isinstance(outcome, str):
            self._fruitless_misses, worth = 0, worth_of(trace)
            self.worth, splitter = max(worth, self.worth or worth), self.owner.splitter
            self._has_promise |= worth is Worth.PAYS or may_come_to_pay(trace, worth)
            least = Worth.TOO_LITTLE if self._has_promise else Worth.NO_ARRAYS
            splitter.worth = max(splitter.worth, worth, least)
            if worth is Worth.PAYS and splitter.waiting and splitter.waiting.applies_to(trace):
                self._remember(trace.guards, trace.guards.compile_plain(0), cells, {})
                return Verdict.UNCOMPILED
            if worth is Worth.PAYS:
                try:
                    entry = self._compile(recording, outcome)
                except PastLimit as limit:
                    return self._give_up(recording.placed(limit))
                self._remember(trace.guards, entry, cells, {})
                return entry(cells, {})
            note = None if self._has_promise else self._note_idle_run
        elif isinstance(outcome, Failure):
            self._failures += 1
            return self._give_up(outcome) if self._failures > _MAX_FAILURES else Verdict.UNCOMPILED
        elif isinstance(outcome, Abandon):
            return self._give_up(recording.placed(outcome))
        elif not caught.is_faithful(outcome):  # Otherwise its statements are about to raise it.
            signal = Abandon(f"raises {type(outcome).__name__} when it is traced")
            return self._give_up(signal.locate(caught.frames_of(outcome)))
        trace.numbers.assumptions.guard()
        entry = trace.guards.compile_verdict(Verdict.UNCOMPILED, note)
        self._remember(trace.guards, entry, cells, {})
        return Verdict.UNCOMPILED

    def _note_idle_run(self) -> None:
        """Its guards may take far longer than it does."""
        self._idle_runs += 1
        if self._idle_runs == _IDLE_RUNS and not self._has_promise and self.parts is None:
            self.retire()

    def _give_up(self, signal: Abandon) -> Verdict:
        if self.worth is not Worth.NO_ARRAYS or not self._payback.is_overdrawn:
            with contextlib.suppress(RecursionError):  # As from an expression of many terms.
                self.owner.split(self, signal)
        if self.parts is None:
            self.retire(signal.cause)
        return Verdict.UNCOMPILED

    def retire(self, refusal: str = "") -> None:
        self.is_idle, self.refusal = True, refusal
        self.note_change()

    def _place_of_change(self, old: Guards, new: Guards, fragment: Fragment) -> Place | None:
        """Where it specializes the first value that differs between two traces."""
        labels = (label for label, _ in new.changed_since(old))
        reads = {fragment.labels.get(name, name): place for name, place in fragment.reads.items()}
        places = (new.places.get(label) or reads.get(label) for label in labels)
        return next(filter(None, places), None)

    def _make_fragment(self) -> Fragment:
        owner, statements, live = self.owner, self.statements, self.live
        scope, code = owner.scope, owner.emitter.fragment(self)
        nodes = [x for statement in statements for x in ast.walk(statement)]
        first, last = (place_of_node(statements[at]) for at in (0, -1))
        read = {x.id: place_of_node(x) for x in reversed(nodes) if _is_read(x)}  # type: ignore[attr-defined]
        writes = {
            name: place_of_node(statement)
            for statement in nodes
            if isinstance(statement, ast.stmt) and not Tag.RELEASE.is_on(statement)
            for name in scopes.assigned_in(scopes.header_of(statement))
        }
        deleted = {name for x in nodes if _deletes(x) for name in scopes.bound_by(x)}
        inputs = live_before(statements, Live()) | deleted | (scope.shared & {*read, *writes})
        exits = {None: live.after, BREAK: live.at_break, CONTINUE: live.at_continue}
        returns = [place_of_node(x) for x in nodes if type(x) is ast.Return]

        def mangled(names: Any) -> frozenset[str]:
            return frozenset(map(scope.mangled, names))

        return Fragment(
            FunctionType(code, owner.globals, None, None, (CellType(),) * len(self.variables)),
            reads={scope.mangled(x): read.get(x, first) for x in inputs | {"__class__"}},
            writes={scope.mangled(name): place for name, place in writes.items()},
            labels=owner.hoister.labels,
            returns=max(returns, default=last),
            needed={code: mangled(names) for code, names in exits.items()},
            temporaries=frozenset(filter(is_ours, self.variables)),
            always_needed=mangled(live.always),
            shared=mangled(scope.shared),
            private=mangled(owner.assigned_only_in(statements)),
            is_handled=live.is_handled,
        )


def _is_read(node: ast.AST) -> bool:
    return type(node) is ast.Name and type(node.ctx) is ast.Load


def _deletes(node: Any) -> bool:
    return type(node) is ast.ExceptHandler or type(getattr(node, "ctx", None)) is ast.Del
