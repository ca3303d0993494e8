"""Times the steps of programs, while a profile is open.

A call looks at `SWITCH` as it starts. If that is on, it keeps a clock for each step, and at its end
hands them over with all the words of its frame, from which its sizes are read.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from threading import get_ident
from time import perf_counter_ns
from typing import NamedTuple

import numpy as np

from fusewright.codegen.machine import LLVM_LOCK
from fusewright.compile.emitting.emitter import NativeCode
from fusewright.compile.program.program import Program
from fusewright.ir import DType, Scalar
from fusewright.runtime import stopwatch

SWITCH = np.array(False)


class Call(NamedTuple):
    planned: Callable[[], Program]
    symbols: tuple[tuple[Scalar, int], ...]
    """The values of those that are integers."""
    activity: stopwatch.Activity | None
    """Its time is a part of that one's."""


Timings = dict[tuple[Call, int, int], list[int]]
"""Runs and nanoseconds, for each position in `Program.timed`. As in `stats`, each thread has
entries of its own."""

_open: dict[int, Timings] = {}


@contextlib.contextmanager
def recording() -> Iterator[Timings]:
    timings: Timings = defaultdict(lambda: [0, 0])
    with LLVM_LOCK:
        _open[id(timings)], SWITCH[()] = timings, True
    try:
        yield timings
    finally:
        with LLVM_LOCK:
            del _open[id(timings)]
            SWITCH[()] = bool(_open)


def recorder(planned: Callable[[], Program], code: NativeCode) -> Callable[[bytes], None]:
    places = [(x, place[0]) for x, place in code.places.items() if x.dtype is DType.INT64]
    clocks = range(code.clock_count)
    count = code.frame.number_words + len(code.frame.constants)

    def record(packed: bytes) -> None:
        start = perf_counter_ns()
        words = np.frombuffer(packed, np.int64).tolist()
        symbols = tuple([(symbol, words[at]) for symbol, at in places])
        call = Call(planned, symbols, stopwatch.current())
        for timings in _open.copy().values():
            for key, runs, spent in zip(
                clocks, words[count::2], words[count + 1 :: 2], strict=True
            ):
                totals = timings[call, key, get_ident()]
                totals[0] += runs
                totals[1] += spent
        stopwatch.note_measuring(start)

    return record
