"""An installed package's function waits to be compiled for small arrays until it is in real use.

Such a function is called with every kind of argument, mostly once, and a kernel takes as long to
compile as a thousand of those calls take to run.
"""

from __future__ import annotations

import functools
import inspect
from types import CodeType
from typing import Any

from fusewright.frontends.numpy.effort import limit_sizes, numpy_work
from fusewright.frontends.numpy.python.inspection import is_installed
from fusewright.frontends.numpy.record.trace import Trace

LARGE = 4096
"""With an op on so many elements, another package's code is worth compiling at once."""

WAIT = 50_000
"""The microseconds that NumPy spends on smaller calls first, by the prices of `budget`."""


def waiting_for(function: Any) -> Waiting | None:
    """None for the user's own code, which may be inside a package's decorator."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Waiting() if type(code) is CodeType and is_installed(code) else None


class Waiting:
    def __init__(self) -> None:
        self._spent = 0.0

    def applies_to(self, trace: Trace) -> bool:
        """If so, its guards then hold only until the wait is over, or the arrays are large."""
        work, guards = numpy_work(trace.tape), trace.guards
        if trace.is_on_gpu or work.largest >= LARGE or self._spent + work.time >= WAIT:
            return False
        limit_sizes(trace, int(LARGE // max(work.largest, 1)))
        trace.numbers.assumptions.guard()
        still_waits = guards.call(functools.partial(self.tolerates, work.time))
        guards.require(still_waits, "args", "is now frequent")
        return True

    def tolerates(self, time: float) -> bool:
        """Whether it still waits after a run of so many microseconds."""
        self._spent += time
        return self._spent < WAIT
