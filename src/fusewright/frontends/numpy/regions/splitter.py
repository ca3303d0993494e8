"""The split functions of one jitted function: itself, and those that it calls at breaks."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.abandon import Abandon, Place, Thrashing
from fusewright.frontends.numpy.dispatch import recursion
from fusewright.frontends.numpy.dispatch.programs import Programs
from fusewright.frontends.numpy.dispatch.variants import MAX_ENTRIES
from fusewright.frontends.numpy.dispatch.waiting import Waiting
from fusewright.frontends.numpy.guards.entries import Verdict
from fusewright.frontends.numpy.python.inspection import Transparent, is_a, is_installed
from fusewright.frontends.numpy.regions import (
    callbacks,
    calls,
    introspection,
    scopes,
    source,
    ticks,
)
from fusewright.frontends.numpy.regions.functions import SplitFunction
from fusewright.frontends.numpy.regions.strictness import Strictness
from fusewright.frontends.numpy.regions.worth import Worth
from fusewright.runtime import stopwatch
from fusewright.runtime.locking import compiling

if TYPE_CHECKING:
    from fusewright.frontends.numpy.loops.compiler import Compiled
    from fusewright.frontends.numpy.loops.site import Site
    from fusewright.frontends.numpy.loops.statements import Gap

MAX_FUNCTIONS = 200


class Splitter:
    unrolls = False  # As `record` has it.

    def __init__(self, root: Callable[..., Any], inherits: bool, strict: bool = False) -> None:
        self.inherits = inherits  # As `Programs` has it.
        self.strict = strict
        self.strictness = Strictness(root) if strict else None
        self.refusal: Abandon | None = None  # Why the last loop that was declined was.
        self.functions: dict[tuple[int, int], SplitFunction | None] = {}
        self.break_count = self.cut_count = 0
        self.worth = Worth.NO_ARRAYS  # The most that any region has.
        self._verdicts: deque[Verdict] = deque(maxlen=MAX_ENTRIES)  # Those that have a `function`.
        self.waiting: Waiting | None = None  # That of the jitted function.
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
        if self.strictness:
            self.strictness.check_start(signal, code)
        self.note_callees(signal)
        if signal.place or not self.functions:
            self._hints[code.co_filename, code.co_firstlineno] = signal.place, _bare(signal)
        return self._split_function(self._home) is not None

    def on_refusal(self, signal: Abandon) -> Callable[[Gap], None]:
        """For a loop that has been split because of `signal`."""
        signal = _bare(signal)

        def note(gap: Gap) -> None:
            if self.strictness:
                self.strictness.check_break(signal)
            self.refusal = Abandon(gap.cause)
            self.refusal.filename, self.refusal.line = gap.filename, gap.statement.lineno

        return note

    def can_wait(self, microseconds: Callable[[], float]) -> bool:
        """As `site.Policy`."""
        waits = self.waiting is not None and self.waiting.tolerates(microseconds())
        self.worth = max(self.worth, Worth.TOO_LITTLE if waits else Worth.NO_ARRAYS)
        return waits

    def load_loop(self, site: Site, compiled: Compiled) -> Callable[..., Any] | None:
        """As `site.Policy`."""
        self.worth = Worth.PAYS
        return ticks.enrol_loop(site, compiled, compiled.load())

    def new_programs(self) -> Programs:
        return Programs(inherits=self.inherits)

    def root(self, verdict: Verdict | None = None) -> Callable[..., Any]:
        """What to call in place of the jitted function. `verdict` keeps it as its `function`."""
        form: Callable[..., Any] | None = calls.entered_form(self.enter, self._root, ())
        # The function itself comes back only for want of stack.
        is_lasting = self._given is self._home and form is not self._home
        form = self.strictness.watching(form or self._root) if self.strictness else form
        if verdict and is_lasting and (split := self._split_home()) and split.is_settled:
            verdict.function = form or self._root
            self._verdicts.append(verdict)
        return form or self._root

    def note_change(self) -> None:
        for verdict in self._verdicts.copy():
            verdict.function = None
        self._verdicts.clear()

    def falls_short_of(self, worth: Worth) -> bool:
        """Once the root has been called. A generator has then run none of its code."""
        assert self._home is not None
        return self.worth < worth and not self._home.__code__.co_flags & scopes.SUSPENDS

    def has_untried_regions(self) -> bool:
        """Of the root's."""
        split = self._split_home()
        return split is not None and any(x.may_have_untried_code() for x in split.regions)

    def settle(self) -> None:
        """After a first call, so that the second does not wait for its code."""
        if recursion.has_room():
            for split in filter(None, list(self.functions.values())):
                split.settle()

    def _split_home(self) -> SplitFunction | None:
        assert self._home is not None
        return self.functions.get((id(self._home.__code__), id(self._home.__globals__)))

    def enter(self, function: FunctionType, operands: tuple[Any, ...]) -> Callable[..., Any] | None:
        """As `calls.Enter`."""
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
        if callbacks.is_solver(callee):
            return callbacks.with_split_callbacks(self.enter, callee)
        return calls.entered_form(self.enter, callee, operands)

    def note_callees(self, signal: Abandon) -> None:
        """Each can then be split at once, with no trace to learn what this one has shown."""
        self._hints |= {key: (place, _bare(signal)) for key, place in signal.callees.items()}

    def _split_function(self, function: FunctionType) -> SplitFunction | None:
        code = function.__code__
        with stopwatch.compiling(), compiling():
            if (key := (id(code), id(function.__globals__))) not in self.functions:
                if len(self.functions) == MAX_FUNCTIONS:
                    return None
                self._kept += code, function.__globals__
                self.functions[key] = split = _from_source(self, function)
                hint = self._hints.pop((code.co_filename, code.co_firstlineno), None)
                if split and hint:
                    split.take_hint(*hint)
            return self.functions[key]


def _from_source(splitter: Splitter, function: FunctionType) -> SplitFunction | None:
    try:
        definition = source.definition_of(function)
        if not definition or introspection.sees_the_rewriting(function, definition.node):
            return None
        return SplitFunction(splitter, function, definition)
    except RecursionError:  # An expression of a thousand terms is as deep.
        return None


def _bare(signal: Abandon) -> Abandon:
    """The same cause, with no traceback to keep arrays alive."""
    kind = type(signal) if signal.is_about_size or type(signal) is Thrashing else Abandon
    bare = kind(signal.cause)
    bare.callees, bare.filename, bare.line = signal.callees, signal.filename, signal.line
    return bare
