"""The user's source, with what has become of each line."""

from __future__ import annotations

import ast
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from fusewright.ir.core.places import Place
from fusewright.report import wording
from fusewright.report.outline import text_of

_TAB = 4


class Break(NamedTuple):
    start: int  # Columns of the line's `text`.
    end: int
    cause: str


@dataclass(eq=False, slots=True)
class Line:
    """One line of the source, and what has become of it."""

    filename: str
    """The path of its file."""
    number: int
    """The first is 1."""
    text: str
    """With no line ending."""
    seconds: float = 0
    """In a profile: its Python, its host ops, and its part of each kernel."""
    regions: set[int] = field(default_factory=set)  # In which it is compiled. 0 is a whole call.
    is_in_doubt: bool = False  # Whether it is in an arm that the trace may have skipped.
    has_host_op: bool = False
    is_break: bool = False
    breaks: list[Break] = field(default_factory=list)  # Those that start here.
    why_python: str = ""
    refusal: str = ""  # Why the loop that starts here is not native.
    is_statement: bool = False

    @property
    def status(self) -> str:
        """`compiled`, `break`, `Python` or `not reached`. Empty for a line that does nothing."""
        if self.is_break or self.regions:
            return "break" if self.is_break else "compiled"
        return "Python" if self.why_python else "not reached" if self.is_statement else ""

    @property
    def reason(self) -> str:
        """Why it is a break, or is left to Python."""
        causes = [f"it {each.cause}" for each in self.breaks]
        parts = [self.why_python] if self.status == "Python" else causes
        return "; ".join(filter(None, [*parts, self.refusal]))

    @property
    def mark(self) -> str:
        if self.status == "Python":
            return f"Python: {self.why_python}"
        numbers = "+".join(map(str, sorted(self.regions - {0})))
        words = "compiled", numbers, "if reached" if self.is_in_doubt else ""
        compiled = " ".join(filter(None, words))
        parts = {compiled: self.regions, "host op": self.has_host_op, "break": self.is_break}
        return ", ".join(part for part, applies in parts.items() if applies) or self.status

    def add_break(self, start: int, end: int | None, cause: str) -> None:
        """The offsets are the AST's, which counts the bytes of UTF-8."""
        encoded = text_of(Place(self.filename, self.number)).encode()
        columns = (len(encoded[:x].decode(errors="ignore").expandtabs(_TAB)) for x in (start, end))
        self.is_break = True
        if (found := Break(next(columns), next(columns), cause)) not in self.breaks:
            self.breaks.append(found)


class Excerpt(NamedTuple):
    title: str
    lines: list[Line]

    @property
    def margin(self) -> int:
        """The indentation that its lines share."""
        return min((len(x.text) - len(x.text.lstrip()) for x in self.lines if x.text), default=0)


class _Function(NamedTuple):
    name: str
    places: list[Place]


class Listing:
    def __init__(self) -> None:
        self._lines: dict[Place, Line] = {}
        self._functions: list[_Function] = []

    def line(self, filename: str, number: int) -> Line:
        if (place := Place(filename, number)) not in self._lines:
            self._lines[place] = Line(filename, number, text_of(place).expandtabs(_TAB))
        return self._lines[place]

    def add_function(self, code: CodeType, node: Any) -> None:
        """Of its docstring only the first line is shown."""
        numbers = set(range(code.co_firstlineno, node.end_lineno + 1))
        if ast.get_docstring(node, clean=False):
            numbers -= set(range(node.body[0].lineno + 1, node.body[0].end_lineno + 1))
        places = [Place(code.co_filename, number) for number in sorted(numbers)]
        self._functions.append(_Function(code.co_qualname, places))

    def excerpts(self) -> list[Excerpt]:
        """Each function, and then the lines that they trace into. No line is in two of them."""
        found, shown = [], set[Place]()
        outer_first = sorted(self._functions, key=lambda each: -len(each.places))
        homes = {place: each for each in reversed(outer_first) for place in each.places}
        for function in self._functions:
            if places := [x for x in function.places if homes[x] is function]:
                title = f"{function.name}, in {os.path.basename(places[0].filename)}"
                found.append(Excerpt(title, [self.line(x.filename, x.line) for x in places]))
                shown.update(places)
        rest = sorted(x for x, line in self._lines.items() if line.text or line.seconds)
        for name, group in itertools.groupby(rest, lambda place: place.filename):
            if lines := [self._lines[place] for place in group if place not in shown]:
                found.append(Excerpt(f"traced into, in {os.path.basename(name)}", lines))
        return found


def as_text(excerpts: list[Excerpt], total: float | None = None) -> list[str]:
    """A paragraph for each. With a `total` of seconds, each line has its share of that."""
    width = max((len(line.mark) for each in excerpts for line in each.lines), default=0)
    return ["\n".join(map(str.rstrip, _rows(each, width, total))) for each in excerpts]


def time_columns(seconds: float, total: float | None) -> str:
    if total is None:
        return ""
    cells = (wording.duration(seconds), f"{seconds / total:.1%}") if seconds else ("", "")
    return _time_cells(*cells)


def _time_cells(time: str, share: str) -> str:
    return f"{time:>9}{share:>8}"


def _rows(excerpt: Excerpt, width: int, total: float | None) -> Iterator[str]:
    def row(number: object, times: str, mark: str, text: str) -> str:
        return f"{number:>6}{times}  {mark:<{width}}  {text}"

    margin = excerpt.margin
    yield row("line", "" if total is None else _time_cells("time", "share"), "", excerpt.title)
    for line in excerpt.lines:
        yield row(line.number, time_columns(line.seconds, total), line.mark, line.text[margin:])
        for start, end, cause in line.breaks:
            carets = " " * (start - margin) + "^" * max(end - start, 1)
            yield row("", time_columns(0, total), "", f"{carets} it {cause}")
        if line.refusal:
            indent = " " * (len(line.text) - len(line.text.lstrip()) - margin)
            yield row("", time_columns(0, total), "", f"{indent}^ {line.refusal}")
