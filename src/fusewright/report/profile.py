"""`profile`, and the table that it leaves."""

from __future__ import annotations

import contextlib
import io
import os
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fusewright.frontends.numpy.regions import ticks
from fusewright.report import listing, wording
from fusewright.report.calls import timed_calls
from fusewright.report.listing import Line
from fusewright.report.outline import Kind, Loop, Step, outline
from fusewright.report.shares import Runs, Shares, shares_of
from fusewright.runtime import stopwatch
from fusewright.runtime.locking import compiling
from fusewright.runtime.stopwatch import Activity, Spent
from fusewright.runtime.timing import Call, Timings, recording

_MAX_NAME = 46


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Time each kernel, native loop and host op that runs inside the `with` block, on any thread.

    Each line of a jitted function is timed too. Print the result, or read its `rows` and `lines`.
    Work on a GPU is waited for at each step meanwhile.
    """
    with (
        ticks.watching(),
        timed_calls(),
        ticks.counting_loops() as loops,
        stopwatch.recording() as spent,
        recording() as timings,
    ):
        result = Profile(timings, spent, loops)
        try:
            yield result
        finally:
            result._end = time.perf_counter()


@dataclass(frozen=True, slots=True)
class Row:
    """All the runs of one kernel, native loop or host op that come from the same lines."""

    name: str
    """As in a report: `pointwise: exp, add`, `host op: sort` or `loop`."""
    source: str
    """The first of those lines, as `model.py:12`."""
    calls: int
    """How often it ran."""
    seconds: float
    """The time of all those runs."""
    bytes: int
    """Each element that it needs, read once or written once. For a native loop, 0."""

    @property
    def bandwidth(self) -> float | None:
        """In bytes a second."""
        return self.bytes / self.seconds if self.seconds and self.bytes else None


class Profile:
    """What has run inside a `with fw.profile()` block."""

    def __init__(self, timings: Timings, spent: Spent, loops: ticks.LoopRuns) -> None:
        self._loops = loops
        self._timings, self._spent, self._start = timings, spent, time.perf_counter()
        self._end: float | None = None

    @property
    def rows(self) -> list[Row]:
        """The slowest first."""
        return _table_rows(self._runs())

    @property
    def lines(self) -> list[Line]:
        """The source of the jitted functions that have run, with the time of each line."""
        return [line for excerpt in self._shares(self._runs()).excerpts for line in excerpt.lines]

    def _runs(self) -> list[_Run]:
        by_call: dict[Call, tuple[Counter[int], Counter[int]]]
        by_call = defaultdict(lambda: (Counter(), Counter()))
        for (call, key, _), totals in self._timings.copy().items():
            for counter, amount in zip(by_call[call], totals, strict=True):
                counter[key] += amount
        runs: list[_Run] = []
        for (planned, symbols, activity), (calls, nanoseconds) in by_call.items():
            with compiling():
                steps = outline([(program := planned(), dict(symbols))])
            clocks = {key: at for at, key in enumerate(program.timed)}
            for step in steps:
                if (at := clocks.get(step.key)) is not None and calls[at]:
                    runs.append(_Run(activity, step, _row(step, calls[at], nanoseconds[at])))
        return [*runs, *self._loop_runs()]

    def _loop_runs(self) -> Iterator[_Run]:
        spent = self._spent.copy()
        for (timed, thread), calls in self._loops.copy().items():
            step = Step("", Kind.LOOP, "", loop=Loop(timed.site.unit, timed.compiled))
            yield _Run(None, step, _row(step, calls, spent.get((Activity(timed), thread), 0)))

    def _shares(self, runs: list[_Run]) -> Shares:
        seconds: dict[Activity, float] = defaultdict(float)
        for (activity, _), nanoseconds in self._spent.copy().items():
            seconds[activity] += nanoseconds / 1e9
        by_activity: dict[Activity, Runs] = defaultdict(list)
        for run in runs:
            if run.activity:
                by_activity[run.activity].append((run.step, run.row.seconds))
        with compiling():
            return shares_of(seconds, by_activity, [x for x, _ in self._loops.copy()])

    def __repr__(self) -> str:
        elapsed, runs = (self._end or time.perf_counter()) - self._start, self._runs()
        excerpts, others, total = self._shares(runs)
        parts = [_table(_table_rows(runs), elapsed), *listing.as_text(excerpts, total)]
        if total:
            rest = {**others, "in all the calls of jitted functions": total}
            ending = (f"{'':6}{listing.time_columns(x, total)}  {y}" for y, x in rest.items() if x)
            parts.append("\n".join(ending))
        return "\n\n".join(parts)


class _Run(NamedTuple):
    activity: Activity | None
    step: Step
    row: Row


def _table_rows(runs: list[_Run]) -> list[Row]:
    alike: dict[Hashable, list[Row]] = defaultdict(list)
    for _, step, row in runs:
        alike[step.kernel, row.name, *step.places].append(row)
    return sorted(map(_merged, alike.values()), key=lambda row: -row.seconds)


def _table(rows: list[Row], elapsed: float) -> str:
    from rich.console import Console
    from rich.table import Column, Table

    if not rows:
        return f"No kernel or host op has run in {wording.duration(elapsed)}."
    total = sum(row.seconds for row in rows)
    numbers = (Column(x, justify="right") for x in ("calls", "time", "share", "each", "bandwidth"))
    table = Table(*numbers, "source", "step", box=None, pad_edge=False)
    for row in rows:
        seconds, bandwidth = row.seconds, row.bandwidth
        times = (
            wording.duration(seconds),
            f"{seconds / (total or 1):.0%}",
            wording.duration(seconds / row.calls),
        )
        table.add_row(
            f"{row.calls:,}",
            *times,
            f"{wording.size(bandwidth)}/s" if bandwidth else "",
            row.source,
            wording.shortened(row.name, _MAX_NAME),
        )
    console = Console(
        file=(text := io.StringIO()),
        width=1000,
        color_system=None,
        markup=False,
        emoji=False,
        force_jupyter=False,
    )
    console.print(table)
    ending = f"{wording.duration(total)} in these, of {wording.duration(elapsed)} in the block."
    return "\n".join([*map(str.rstrip, text.getvalue().splitlines()), ending])


def _row(step: Step, calls: int, nanoseconds: int) -> Row:
    source = "".join(f"{os.path.basename(x.filename)}:{x.line}" for x in step.places[:1])
    return Row(step.title, source, calls, nanoseconds / 1e9, calls * step.bytes_moved)


def _merged(rows: list[Row]) -> Row:
    first = rows[0]
    seconds = sum(row.seconds for row in rows)
    calls, moved = sum(row.calls for row in rows), sum(row.bytes for row in rows)
    return Row(first.name, first.source, calls, seconds, moved)
