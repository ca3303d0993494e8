"""Marks the lines of a `Listing`, from how each function was split and which lines ran."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from fusewright.frontends.numpy import abandon
from fusewright.frontends.numpy.loops.compiler import Compiled
from fusewright.frontends.numpy.loops.site import Site
from fusewright.frontends.numpy.loops.statements import Gap
from fusewright.frontends.numpy.python.inspection import Transparent, is_a
from fusewright.frontends.numpy.regions import calls, locating
from fusewright.frontends.numpy.regions.carving import Marker
from fusewright.frontends.numpy.regions.emitting import exits_of
from fusewright.frontends.numpy.regions.functions import SplitFunction
from fusewright.frontends.numpy.regions.region import Region
from fusewright.frontends.numpy.regions.scopes import SCOPES, blocks_of, header_of
from fusewright.frontends.numpy.regions.tags import Tag, is_ours
from fusewright.frontends.numpy.regions.ticks import TimedLoop
from fusewright.frontends.numpy.regions.worth import Worth
from fusewright.report.listing import Line, Listing
from fusewright.report.outline import Kind, Step
from fusewright.runtime.stopwatch import Activity

_NO_ARRAYS = "no array work"

_WHY_PYTHON = {
    None: "raises when traced",
    Worth.NO_ARRAYS: _NO_ARRAYS,
    Worth.TOO_LITTLE: "too little to fuse",
    Worth.PAYS: "its region declined",
}

# What always stays in the real frame, and so is never the cause of an abandoned trace.
_UNTRACEABLE = {
    ast.ClassDef: "defines a class",
    ast.Raise: "raises an exception again",
    ast.ExceptHandler: "handles an interrupt",
    ast.Call: "looks at its own variables",
    ast.Yield: "yields",
    ast.YieldFrom: "yields",
}


def function_of(callee: Any) -> FunctionType | None:
    """The Python function that a call of `callee` runs first."""
    found: list[FunctionType] = []
    while is_a(callee, Transparent):
        callee = callee.__wrapped__
    calls.entered_form(lambda function, _: found.append(function), callee, ())
    return found[0] if found else None


def statements_in(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Those that do anything, at any depth."""
    for statement in statements:
        if not _is_inert(statement):
            yield statement
        for block in blocks_of(statement):
            yield from statements_in(block)


def numbers_of(statement: Any) -> set[int]:
    """Its lines, but for those of its blocks."""
    if isinstance(statement, SCOPES):
        return {statement.lineno}
    parts = (x for part in header_of(statement) for x in ast.walk(part) if hasattr(x, "lineno"))
    spans = (range(x.lineno, x.end_lineno + 1) for x in list[Any](parts))
    return {statement.lineno}.union(*spans)


def is_built_in(steps: Sequence[Step]) -> bool:
    """Whether they are those of a library's function that is known by name, and not traced."""
    return bool(steps) and not any(step.places for step in steps)


def mark_whole(
    listing: Listing, code: CodeType, node: Any, skipped: Collection[ast.stmt] | None
) -> None:
    """Of a function that is compiled whole. A profile does not know what its trace `skipped`."""
    listing.add_function(code, node)
    _mark_compiled(listing, code, node.body, skipped, 0)


def mark_uncompiled(listing: Listing, code: CodeType, node: Any) -> None:
    listing.add_function(code, node)
    for statement in statements_in(node.body):
        for line in _lines_of(listing, code, statement):
            line.why_python = "no kernel ran"


def mark_steps(listing: Listing, steps: Sequence[Step], region: int) -> None:
    """The lines that their ops come from, which may be those of any function."""
    for step in steps:
        for place in step.places:
            if _has_code(line := listing.line(place.filename, place.line)):
                line.regions.add(region)
                line.is_in_doubt = False
                line.has_host_op |= step.kind is Kind.HOST


def mark_split(
    listing: Listing,
    activities: Collection[Activity],
    loops: Collection[TimedLoop],
    is_compiled: Callable[[Region], bool],
    *,
    is_rehearsal: bool,
) -> dict[Region | Site, int]:
    """Mark each split function that has run. Returns a number for each compiled region or loop.

    In a rehearsal a compiled region's statements run too, which shows those that it skips.
    """
    reached: dict[SplitFunction, set[int]] = {}
    for owner, line, *_ in activities:
        if isinstance(owner, SplitFunction):
            reached.setdefault(owner, set()).add(line)
    tried = {x.owner.regions[x.region] for x in activities if x.region is not None}
    marker = _Marker(listing, tried, loops, is_compiled, is_rehearsal)
    for function, numbers in reached.items():
        marker.mark(function, numbers)
    for function in reached:
        marker.add_breaks(function)
    return marker.numbers


class _Marker:
    def __init__(
        self,
        listing: Listing,
        tried: set[Region],
        loops: Collection[TimedLoop],
        is_compiled: Callable[[Region], bool],
        is_rehearsal: bool,
    ) -> None:
        self._listing, self._tried, self._loops = listing, tried, loops
        self._is_compiled, self._is_rehearsal = is_compiled, is_rehearsal
        self.numbers: dict[Region | Site, int] = {}
        self._native: dict[str, list[abandon.Place]] = {}  # The loops, by their files.

    def mark(self, function: SplitFunction, reached: set[int]) -> None:
        self._function, self._reached = function, reached
        self._listing.add_function(function.code, function.emitter.node)
        self._carved(function.body)

    def add_breaks(self, function: SplitFunction) -> None:
        """But for those that a native loop has taken in, which may be one of a callee."""
        self._function, filename, calls = function, function.code.co_filename, list[Line]()
        for place, cause, callees in function.breaks:
            if self._is_native(filename, place):
                continue
            if any(x and self._is_native(name, x) for (name, _), x in callees.items()):
                calls.append(self._listing.line(filename, place.start[0]))
            else:
                self._add_break(place, cause)
        for line in (x for x in calls if x.is_break and not x.breaks):
            line.is_break, line.why_python = False, "calls a native loop"

    def _is_native(self, filename: str, place: abandon.Place) -> bool:
        return any(x.start <= place.start < x.end for x in self._native.get(filename, ()))

    def _carved(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if type(statement) is Marker:
                self._region(self._function.regions[statement.number])
            elif Tag.LOOP.is_on(statement):
                self._loop(self._function.loops[Tag.LOOP.of(statement)], blocks_of(statement)[0])
            elif _is_wrapper(statement):
                self._carved(blocks_of(statement)[0])
            elif Tag.REAL.is_on(statement):
                self._real(statement)
            else:
                self._python([statement], _NO_ARRAYS)

    def _loop(self, site: Site, fallback: list[ast.stmt]) -> None:
        """The `fallback` has run in the calls that the site has declined."""
        statement, code = site.unit.statement, self._function.code
        # After an exit, the rest of the loop and the loops inside it have sites of their own.
        script, place = site.unit.script, locating.place_of_node(statement)
        versions = [x.compiled for x in self._loops if x.site.unit.script is script]
        rests = (x for x in script.parts.values() if type(x) is Site and x.unit.is_resumed)
        lost = [x for x in rests if x.unit.statement is statement and (x.is_idle or not x.variants)]
        refusal = next((x.refusal for x in lost if x.refusal), None)
        is_native = bool(versions) and not (site.is_idle or refusal)
        if is_native:
            number = self.numbers[site] = len(self.numbers) + 1
            _mark_native(self._listing, code, statement, versions, number)
            if not any(place.start[0] < x <= place.end[0] for x in self._reached):
                self._native.setdefault(code.co_filename, []).append(place)
                return
        self._carved(fallback)
        if versions and not is_native:  # It was retired in mid-call, and went on with no ticks.
            for line in (x for each in statements_in([statement]) for x in self._lines(each)):
                line.why_python = line.why_python or "given up"
        if (refusal := site.refusal or refusal) and statement.lineno in self._reached:
            line = self._listing.line(code.co_filename, statement.lineno)
            line.refusal = _refusal(refusal, line)

    def _real(self, statement: ast.stmt) -> None:
        lines, blocks = self._lines(statement), blocks_of(statement)
        if statement.lineno in self._reached:
            for line in lines:
                line.why_python, line.is_break = "around a break", line.is_break or not blocks
            path = locating.path_to_untraceable(statement)
            if path and not any(isinstance(node, ast.stmt) for node in path[1:]):
                node = path[-1] if hasattr(path[-1], "lineno") else path[-2]
                cause = _UNTRACEABLE.get(type(path[-1]), "awaits")
                self._add_break(locating.place_of_node(node), cause)
        for block in blocks:
            self._carved(block)

    def _region(self, region: Region) -> None:
        if region.parts is not None:
            self._carved(region.parts)
        elif region in self._tried and self._is_compiled(region):
            self._compiled(region)
        elif region.refusal and region.worth is not Worth.NO_ARRAYS:
            self._python(region.statements, "given up")
            self._add_break(locating.place_of_node(region.statements[0]), region.refusal)
        else:
            is_reached = region.is_idle or region in self._tried
            self._python(region.statements, _WHY_PYTHON[region.worth] if is_reached else "")

    def _compiled(self, region: Region) -> None:
        number = self.numbers[region] = len(self.numbers) + 1
        skipped = {x for x in statements_in(region.statements) if x.lineno not in self._reached}
        known = skipped if self._is_rehearsal else None
        _mark_compiled(self._listing, self._function.code, region.statements, known, number)

    def _python(self, statements: list[ast.stmt], why: str) -> None:
        for statement in statements_in(statements):
            for line in self._lines(statement):
                if (
                    why
                    and statement.lineno in self._reached
                    and line.why_python in ("", _NO_ARRAYS)
                ):
                    line.why_python = why

    def _add_break(self, place: abandon.Place, cause: str) -> None:
        (number, start), (last, end) = place
        line = self._listing.line(self._function.code.co_filename, number)
        if line.status != "not reached":
            line.add_break(start, end if last == number else None, cause)

    def _lines(self, statement: ast.stmt) -> list[Line]:
        return _lines_of(self._listing, self._function.code, statement)


def _mark_native(
    listing: Listing, code: CodeType, loop: ast.stmt, versions: list[Compiled], region: int
) -> None:
    gaps = [gap for version in versions for gap in version.gaps]
    reached = {x: filename for version in versions for filename, x in version.reached}
    exits = {x.statement for x in gaps} | {x for x in reached if type(x) is ast.Raise}
    for statement, filename in reached.items():
        if statement not in exits and not _is_inert(statement):
            for line in (listing.line(filename, number) for number in numbers_of(statement)):
                line.regions |= {region} if _has_code(line) else set()
    for gap in gaps:
        (number, start), (last, end) = locating.place_of_node(gap.statement)
        listing.line(gap.filename, number).add_break(
            start, end if last == number else None, gap.cause
        )
    resumed = set(_after_exits([loop], reached.keys() - exits, exits, False))
    for statement in statements_in([loop]):
        for line in _lines_of(listing, code, statement):
            line.why_python = "after an exit" if statement in resumed else line.why_python


def _after_exits(
    statements: list[ast.stmt], native: set[ast.stmt], exits: set[ast.stmt], is_after: bool
) -> Iterator[ast.stmt]:
    """What has no native code though control comes to it, as it does not to a dead arm."""
    for statement in statements:
        is_python = statement in exits or (is_after and statement not in native)
        if is_python:
            yield statement
        for block in blocks_of(statement):
            yield from _after_exits(block, native, exits, is_python)
        is_after = is_python or (statement in native and not exits_of([statement]))


def _refusal(gap: Gap, line: Line) -> str:
    is_here = (gap.filename, gap.statement.lineno) == (line.filename, line.number)
    where = "" if is_here else f", at {os.path.basename(gap.filename)}:{gap.statement.lineno}"
    return f"not a native loop: it {gap.cause}{where}"


def _is_wrapper(statement: ast.stmt) -> bool:
    """The `if True` around a loop that no site is offered. Its test spans the whole loop."""
    match statement:
        case ast.If(ast.Constant() as test):
            return test.col_offset == statement.col_offset
    return False


def _mark_compiled(
    listing: Listing,
    code: CodeType,
    statements: list[ast.stmt],
    skipped: Collection[ast.stmt] | None,
    region: int,
) -> None:
    in_doubt = set(_conditional(statements)) if skipped is None else set()
    for statement in statements_in(statements):
        for line in _lines_of(listing, code, statement):
            if statement not in (skipped or ()) and not _is_hoisted(statement):
                line.is_in_doubt = statement in in_doubt and (line.is_in_doubt or not line.regions)
                line.regions.add(region)


def _conditional(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Those in an arm or a handler, and those that a jump may pass over."""
    for at, statement in enumerate(statements):
        handlers = [handler.body for handler in getattr(statement, "handlers", ())]
        for block in blocks_of(statement):
            is_arm = isinstance(statement, ast.If | ast.Match) or block in handlers
            yield from statements_in(block) if is_arm else _conditional(block)
        if exits_of([statement]):
            yield from statements_in(statements[at + 1 :])
            return


def _lines_of(listing: Listing, code: CodeType, statement: ast.stmt) -> list[Line]:
    found = (listing.line(code.co_filename, number) for number in numbers_of(statement))
    lines = list(filter(_has_code, found))
    for line in lines:
        line.is_statement = True
    return lines


def _has_code(line: Line) -> bool:
    return line.text.lstrip()[:1] not in ("", "#")


def _is_inert(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()) | ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
            return True
    return Tag.RELEASE.is_on(statement)


def _is_hoisted(statement: ast.stmt) -> bool:
    """An operand of a break, as in `$1 = len(x)`, counts as compiled only if it has ops."""
    match statement:
        case ast.Assign([ast.Name(name)]):
            return is_ours(name)
    return False
