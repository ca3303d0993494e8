"""The signal that ends a trace."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from fusewright.errors import FusewrightError, LimitError, UnsupportedError

CLONE_MARK = "__fusewright_clone__"
"""A key in the globals of every clone, by which the user's frames are found on the stack. Its
value is the sandbox."""

LIBRARY_MARK = "__fusewright_library__"
"""One in those of the clones from NumPy, SciPy and Python's library. Its value names the module."""

MAX_NESTING = 200
"""Of containers, and of calls that go through C. Python does not check the depth of C's stack."""


class Place(NamedTuple):
    """A stretch of the source of the outermost function that is traced: that of the instruction
    which it is running, however deep the calls have gone."""

    start: tuple[int, int]  # A line and a column.
    end: tuple[int, int]


def place_of(frames: Iterable[tuple[FrameType, int]] | None = None) -> Place | None:
    """That of some frames, innermost first. By default they are those of the stack."""
    clones = clones_among(traceback.walk_stack(sys._getframe()) if frames is None else frames)
    return _place_in(clones[-1]) if clones else None


def clones_among(frames: Iterable[tuple[FrameType, int]]) -> list[FrameType]:
    """A host function that is being sampled may trace a function of its own."""
    clones = [frame for frame, _ in frames if CLONE_MARK in frame.f_globals]
    return [x for x in clones if x.f_globals[CLONE_MARK] is clones[0].f_globals[CLONE_MARK]]


def _place_in(frame: FrameType) -> Place | None:
    positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    line, end_line, column, end_column = next(positions)
    if line is None or end_line is None:
        return None
    return Place((line, column or 0), (end_line, end_column or 0))


class Abandon(BaseException):
    """The function does something that is not modelled, so that must run as real Python.

    This passes through the user's frames, whose handlers it skips (see `caught`). A finalizer may
    still swallow it, which is why the trace keeps a note of it too (see `Trace.abandon`).
    """

    error_type: type[FusewrightError] = UnsupportedError
    is_about_size = False  # Whether it blames the whole of a loop, wherever in that it is raised.

    def __init__(self, cause: str, *, needs_values: bool = False) -> None:
        """`cause` completes a sentence that starts with "it": "it calls print"."""
        super().__init__(cause)
        self.cause = cause
        self.needs_values = needs_values  # Whether Python has asked for the elements of an array.
        self.filename = "<unknown>"
        self.line = 0
        self.place: Place | None = None
        self.numbers: frozenset[str] = frozenset()  # The labels of those that had been read.
        self.callees: dict[tuple[str, int], Place | None] = {}
        """The same within each function that was running, by its file and its first line."""

    def locate(self, frames: Iterable[tuple[FrameType, int]]) -> Abandon:
        """Take the position of the first of these frames that runs the user's code."""
        self.place = place_of(frames := list(frames)) or self.place
        for frame in (clones := clones_among(frames))[:-1]:
            self.callees[frame.f_code.co_filename, frame.f_code.co_firstlineno] = _place_in(frame)
        # The user has never seen a library's lines, so the call that leads there is named.
        hidden = list(itertools.takewhile(lambda x: LIBRARY_MARK in x.f_globals, clones[:-1]))
        if hidden:
            name = f"{hidden[-1].f_globals[LIBRARY_MARK]}.{hidden[-1].f_code.co_qualname}"
            self.cause = f"calls {name}, which {self.args[0]}"
        for frame, line in frames:
            if CLONE_MARK in frame.f_globals and frame not in hidden:
                self.filename, self.line = frame.f_code.co_filename, line
                break
        return self


class PastLimit(Abandon):
    """The function could be traced, but is too large or too changeable."""

    error_type = LimitError
    is_about_size = True


class Wasteful(Abandon):
    """At the sizes of this call, NumPy would be faster."""

    is_about_size = True


class LongLoop(Abandon):
    """A loop is not worth unrolling (see `python.trips`). That holds for all sizes and counts."""

    is_about_size = True

    def __init__(self, cause: str = "has a loop that is too long to unroll") -> None:
        super().__init__(cause)


class Thrashing(Abandon):
    """It could be traced, but would be again and again."""


class Retrace(Abandon):
    """The function makes too many symbols. It is traced again, and fewer numbers get proxies."""

    def __init__(self) -> None:
        super().__init__("computes too many numbers from its scalar arguments")


def unknown_values() -> Abandon:
    cause = "needs the values in an array, which are not known while it is traced"
    return Abandon(cause, needs_values=True)


def too_nested() -> PastLimit:
    return PastLimit(f"nests containers or special methods past the limit of {MAX_NESTING} levels")


class Failure(Abandon):
    """A host op or an index fails for this call's values, as it will in NumPy.

    That says nothing of other calls, so this one runs uncompiled and no more is made of it.
    """

    def __init__(self, error: BaseException) -> None:
        super().__init__(f"raises {type(error).__name__}")
        self.error = error
