"""Says which breaks are errors under `strict=True`, which splits a function only at its loops.

A loop may be compiled with the break in it. And a split makes breaks of its own: a region cannot
pop from a list that an earlier one has made. Those are not the user's, so they are allowed.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType
from typing import Any

from fusewright.frontends.numpy.abandon import Abandon, Failure, LongLoop, Place, Thrashing
from fusewright.frontends.numpy.recording import message, record
from fusewright.frontends.numpy.regions import source


@dataclass(slots=True)
class _Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_break: bool | None = None  # With its loops unrolled, once that has been tried.


class Strictness:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._call: ContextVar[_Call | None] = ContextVar("call", default=None)

    def watching(self, form: Callable[..., Any]) -> Callable[..., Any]:
        """`form` runs the split function."""
        return functools.partial(self._run, form)

    def _run(self, form: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        token = self._call.set(_Call(args, kwargs))
        try:
            return form(*args, **kwargs)
        finally:
            self._call.reset(token)

    def check_start(self, signal: Abandon, code: CodeType) -> None:
        """`signal` has ended a trace of the whole function."""
        own = {(code.co_filename, code.co_firstlineno): signal.place}
        if _is_a_break(signal) and not (_has_a_loop(own) or _has_a_loop(signal.callees)):
            raise signal.error_type(message(signal, self._function))

    def check_split(self, signal: Abandon) -> None:
        """It has ended a trace of a region, outside that region's own loops."""
        if not _has_a_loop(signal.callees):
            self.check_break(signal)

    def check_break(self, signal: Abandon) -> None:
        """No native loop takes it in."""
        if _is_a_break(signal) and self._breaks_when_unrolled():
            raise signal.error_type(message(signal, self._function))

    def _breaks_when_unrolled(self) -> bool:
        """A trace that reaches a limit first has not found a break."""
        if not (call := self._call.get()):
            return True
        if call.has_break is None:
            recording = record(self._function, call.args, call.kwargs, unrolls=True, strict=True)
            with contextlib.closing(recording):
                end = recording.outcome
                is_abandoned = isinstance(end, Abandon) and not end.is_about_size
                call.has_break = is_abandoned and not isinstance(end, Failure)
        return call.has_break


def _is_a_break(signal: Abandon) -> bool:
    return not isinstance(signal, LongLoop | Thrashing)


def _has_a_loop(places: dict[tuple[str, int], Place | None]) -> bool:
    return any(place and source.meets_a_loop(*key, place) for key, place in places.items())
