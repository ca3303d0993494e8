"""The signal that ends a trace."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from types import FrameType

from fusewright.errors import FusewrightError, LimitError, UnsupportedError

CLONE_MARK = "__fusewright_clone__"
"""A key in the globals of every clone, by which the user's frames are found on the stack. Its
value is the sandbox."""

MAX_NESTING = 200
"""Of containers, and of calls that go through C. Python does not check the depth of C's stack."""


class Abandon(BaseException):
    """The function does something that is not modelled, so it must run uncompiled.

    This passes through the user's frames, whose handlers it skips (see `caught`). A finalizer may
    still swallow it, which is why the trace keeps a note of it too (see `Trace.abandon`).
    """

    error_type: type[FusewrightError] = UnsupportedError

    def __init__(self, cause: str, *, needs_values: bool = False) -> None:
        """`cause` completes a sentence that starts with "it": "it calls print"."""
        super().__init__(cause)
        self.cause = cause
        self.needs_values = needs_values  # Whether Python has asked for the elements of an array.
        self.filename = "<unknown>"
        self.line = 0

    def locate(self, frames: Iterable[tuple[FrameType, int]]) -> Abandon:
        """Take the position of the first of these frames that runs the user's code."""
        for frame, line in frames:
            if CLONE_MARK in frame.f_globals:
                self.filename, self.line = frame.f_code.co_filename, line
                break
        return self


class PastLimit(Abandon):
    """The function could be traced, but is too large or too changeable."""

    error_type = LimitError


class Wasteful(Abandon):
    """At the sizes of this call, NumPy would be faster."""


class Retrace(Abandon):
    """A loop makes too many symbols, and is to be traced again.

    Then some `places` in the user's code are known to be in a loop. With none, fewer numbers
    get proxies.
    """

    def __init__(self, places: frozenset[Hashable] = frozenset()) -> None:
        super().__init__("computes too many numbers from its scalar arguments")
        self.places = places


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
