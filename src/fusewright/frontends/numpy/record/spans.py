"""`range`, for bounds that may be symbolic."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from fusewright.frontends.numpy.record.sizes import Size, current, extent

_PLAIN = int, type(None)


class Span(NamedTuple):
    """The positions `start + step * k`, for `k` below `length`. The step is never symbolic."""

    start: int
    length: int
    step: int = 1

    @staticmethod
    def of(start: Any, stop: Any, step: int = 1) -> Span:
        """As `range(start, stop, step)`."""
        if not step:
            raise ValueError("a step cannot be zero")
        distance = stop - start if step > 0 else start - stop
        length = (distance + (abs(step) - 1)) // abs(step) if distance > 0 else 0
        return Span(start, extent(length), step)

    @staticmethod
    def of_slice(size: Any, item: slice) -> Span:
        """As `range(size)[item]`, but with one form for each set of under two positions."""
        start, stop = item.start, item.stop
        step = 1 if item.step is None else operator.index(item.step)
        if type(size) is not Size or type(start) not in _PLAIN or type(stop) not in _PLAIN:
            return Span._of_bounds(current(size), start, stop, step)
        if (key := (Span, start, stop, step)) not in size.memo:
            size.memo[key] = Span._of_bounds(size.current(), start, stop, step)
        kept: Span = size.memo[key]
        return kept

    @staticmethod
    def _of_bounds(size: Any, start: Any, stop: Any, step: int) -> Span:
        if Size not in (type(size), type(start), type(stop)):
            kept = range(size)[start:stop:step]
            start, length = kept.start, len(kept)
        else:
            first, last = (0, size) if step > 0 else (size - 1, -1)
            start = first if start is None else _clamped(start, size, step < 0)
            stop = last if stop is None else _clamped(stop, size, step < 0)
            length = Span.of(start, stop, step).length
        if length > 1:
            return Span(start, length, step)
        return Span(start, 1) if length else EMPTY

    @property
    def last(self) -> int:
        return self.at(self.length - 1)

    def at(self, position: int) -> int:
        return self.start + self.step * position

    def reversed(self) -> Span:
        return Span(self.last, self.length, -self.step) if self.length > 1 else self


EMPTY = Span(0, 0)


def position_in(size: Any, index: Any) -> Any:
    """As `range(size)[index]`, or None if that is out of range."""
    if index < 0:
        index = index + size
        return index if index >= 0 else None
    return index if size > index else None


def _clamped(bound: Any, size: Any, is_backward: bool) -> Any:
    bound = bound if type(bound) is Size else operator.index(bound)
    if bound < 0:
        return bound + size if size >= -bound else -is_backward
    return bound if size - is_backward >= bound else size - is_backward
