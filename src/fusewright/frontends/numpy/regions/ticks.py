"""While a report is being made, a split function tells the `stopwatch` of each line that it runs.

It then has a second version of its code, so the usual one pays nothing:

    $visit = $watch()
    try:
        $visit.at(7, 0)
        if not region_0(...):
            $visit.at(7)
            y = np.exp(x) * 2
        $visit.at(8)
        yield $visit.leave(y)
    finally:
        $visit.leave()

A trace function would slow down all the Python that a break calls, and displace a debugger.
The function of each native loop is meanwhile replaced by a `TimedLoop`.
"""

from __future__ import annotations

import ast
import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from fusewright.frontends.numpy.guards.entries import Verdict
from fusewright.frontends.numpy.regions.scopes import blocks_of, walk
from fusewright.frontends.numpy.regions.tags import Tag
from fusewright.runtime import stopwatch
from fusewright.runtime.modes import SharedMode
from fusewright.runtime.stopwatch import Activity

if TYPE_CHECKING:
    from fusewright.frontends.numpy.loops.compiler import Compiled
    from fusewright.frontends.numpy.loops.site import Site


class Watched(Protocol):
    def set_watched(self, is_watched: bool) -> None: ...


_functions: weakref.WeakSet[Watched] = weakref.WeakSet()
_sites: weakref.WeakSet[Site] = weakref.WeakSet()
_open_counts: dict[int, LoopRuns] = {}


def _set_watched(is_watched: bool) -> None:
    for function in list(_functions):
        function.set_watched(is_watched)
    for site in list(_sites):
        for variant in site.variants:
            if isinstance(variant.function, TimedLoop):
                variant.function = variant.function if is_watched else variant.function.function
            elif is_watched:
                variant.function = TimedLoop(site, variant.compiled, variant.function)


_WATCHING = SharedMode(_set_watched)
watching = _WATCHING.held


def enrol(function: Watched) -> bool:
    """Returns whether it starts out watched. The caller holds `LLVM_LOCK`."""
    _functions.add(function)
    return _WATCHING.is_on


def enrol_loop(site: Site, compiled: Compiled, function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns what the site is to call. The caller holds `LLVM_LOCK`."""
    _sites.add(site)
    return TimedLoop(site, compiled, function) if _WATCHING.is_on else function


@dataclass(frozen=True, eq=False, slots=True)
class TimedLoop:
    """It owns the activity of running natively."""

    site: Site
    compiled: Compiled
    function: Callable[..., Any]

    def __call__(self, *cells: Any) -> Any:
        following = stopwatch.switch(Activity(self))
        try:
            if (result := self.function(*cells)) is not Verdict.MISS:
                for runs in _open_counts.copy().values():
                    runs[self, get_ident()] += 1
            if following and type(result) is tuple and len(result) > 1:
                following = Activity(AfterExit(self))
            return result
        finally:
            stopwatch.switch(following)


class AfterExit(NamedTuple):
    """It owns the activity of the code that resumes a loop, which has no ticks."""

    loop: TimedLoop


LoopRuns = Counter[tuple[TimedLoop, int]]
"""As in `stats`, each thread has entries of its own."""


@contextlib.contextmanager
def counting_loops() -> Iterator[LoopRuns]:
    runs = LoopRuns()
    _open_counts[id(runs)] = runs
    try:
        yield runs
    finally:
        del _open_counts[id(runs)]


class Visit:
    """One frame of a split function. A generator's may be resumed by anyone."""

    __slots__ = "_caller", "_is_running", "_owner"

    def __init__(self, owner: Watched) -> None:
        self._owner, self._is_running = owner, False
        self._caller: Activity | None = None

    def at(self, line: int, region: int | None = None) -> None:
        previous = stopwatch.switch(tuple.__new__(Activity, (self._owner, line, region, False)))
        if not self._is_running:
            self._caller, self._is_running = previous, True

    def leave(self, value: Any = None) -> Any:
        if self._is_running:
            stopwatch.switch(self._caller)
            self._is_running = False
        return value


def with_ticks(body: list[ast.stmt]) -> list[ast.stmt]:
    """Takes over `body`, in which each attempt has `Tag.REGION` or `Tag.LOOP`."""
    nodes = [x for statement in body for x in walk(statement)]
    for node in nodes:
        if isinstance(node, ast.Yield | ast.YieldFrom | ast.Await):
            node.value = _call("leave", node, *filter(None, [node.value]))
    watch = ast.Call(ast.Name("$watch", ast.Load()), [], [])
    start = _placed(ast.Assign([ast.Name("$visit", ast.Store())], watch), body[0])
    return [start, _placed(ast.Try(_ticked(body, None), [], [], [_leave(body[0])]), body[0])]


def _ticked(statements: list[ast.stmt], loop: ast.stmt | None) -> list[ast.stmt]:
    """`loop` is the one that a `continue` goes back to."""
    found: list[ast.stmt] = []
    for statement in statements:
        is_docstring = type(statement) is ast.Expr and type(statement.value) is ast.Constant
        if not is_docstring and not Tag.RELEASE.is_on(statement):
            found += _ticks(statement)
        if loop and type(statement) is ast.Continue:
            found += _ticks(loop)
        found.append(statement)
        if type(statement) is ast.If and (Tag.REGION.is_on(statement) or Tag.LOOP.is_on(statement)):
            statement.body = _ticked(statement.body, loop)
            for test in (x for x in ast.walk(statement.orelse[0]) if type(x) is ast.If):
                if loop and type(test.body[0]) is ast.Continue:
                    test.body[:0] = _ticks(loop)
            continue
        is_loop = isinstance(statement, ast.For | ast.AsyncFor | ast.While)
        for at, block in enumerate(blocks_of(statement)):
            block[:] = _ticked(block, statement if is_loop and not at else loop)
            if not at and (is_loop or isinstance(statement, ast.With | ast.AsyncWith)):
                block += _ticks(statement)  # It gets the next item, or leaves the context.
    return found


def _ticks(statement: ast.stmt) -> list[ast.stmt]:
    place = ast.Constant(statement.lineno), ast.Constant(Tag.REGION.of(statement))
    tick = _placed(ast.Expr(_call("at", statement, *place)), statement)
    suspends = isinstance(statement, ast.AsyncFor | ast.AsyncWith)
    return [tick, _leave(statement)] if suspends else [tick]


def _leave(model: ast.stmt) -> ast.stmt:
    statement: ast.stmt = _placed(ast.Expr(_call("leave", model)), model)
    return statement


def _call(method: str, model: ast.AST, *operands: ast.expr) -> Any:
    function = ast.Attribute(ast.Name("$visit", ast.Load()), method, ast.Load())
    call = _placed(ast.Call(function, [], []), model)
    call.args = [x if hasattr(x, "lineno") else _placed(x, model) for x in operands]
    return call


def _placed(node: Any, model: ast.AST) -> Any:
    return ast.fix_missing_locations(ast.copy_location(node, model))
