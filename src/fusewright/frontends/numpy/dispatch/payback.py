"""Whether tracing a function again and again pays, by the prices of `budget`. No clock is read.

Each new trace is a debt, and each compiled call pays some of it back. Past a limit, a call that no
trace serves runs uncompiled. Those pay back a little too, so a function that has settled on other
sizes is soon traced for them, and one that never settles loses only that little.
"""

from __future__ import annotations

from collections.abc import Iterator

from fusewright import budget
from fusewright.frontends.numpy.effort import numpy_work
from fusewright.frontends.numpy.record.trace import Trace

_USUAL_PRICE = 8000  # The limit is higher for a trace that costs more.
_SAVED_SHARE = 0.5  # Of NumPy's time, by a compiled call.
_SPARED_SHARE = 0.05  # Of NumPy's time, for more traces.


def price_of(trace: Trace) -> float:
    return budget.TRACE + budget.RETRACED_OP * len(trace.tape.tokens)


class Payback:
    def __init__(self, calls: Iterator[int], least_limit: float) -> None:
        """`calls` is advanced by every call of the function."""
        self._calls, self._counted = calls, 0
        self._debt, self._limit, self._numpy_time = 0.0, least_limit, 0.0
        self._least_limit = least_limit

    @property
    def is_overdrawn(self) -> bool:
        return self._debt > self._limit

    def note_miss(self) -> None:
        """The calls since the last miss have run compiled."""
        before, self._counted = self._counted, next(self._calls)
        hits = max(self._counted - before - 2, 0)  # Less this call, and this `next`.
        self._debt = max(self._debt - self._numpy_time * (hits * _SAVED_SHARE + _SPARED_SHARE), 0)

    def note_trace(self, trace: Trace) -> None:
        """Its price leaves out any compilation, since the limit on programs bounds those."""
        self._numpy_time = numpy_work(trace.tape).time + max(trace.spared, 0)
        price = price_of(trace)
        self._debt = max(self._debt + price - _SAVED_SHARE * self._numpy_time, 0)
        self._limit = min(self._least_limit * max(price / _USUAL_PRICE, 1), budget.ALLOWANCE)
