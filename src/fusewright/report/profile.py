"""`profile`, and the table that it leaves."""

from __future__ import annotations

import contextlib
import io
import os
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from fusewright.report import wording
from fusewright.report.outline import Kind, Step, flattened, outline
from fusewright.runtime.locking import compiling
from fusewright.runtime.timing import Call, Timings, recording

_MAX_NAME = 46


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Time each kernel and host op that runs inside the `with` block, on any thread.

    Print the result, or read its `rows`. Work on a GPU is waited for at each step meanwhile.
    """
    with recording() as timings:
        result = Profile(timings)
        try:
            yield result
        finally:
            result._end = time.perf_counter()


@dataclass(frozen=True, slots=True)
class Row:
    """All the runs of one kernel, host op or loop that come from the same lines."""

    name: str
    """As in a report: `pointwise: exp, add`, or `host op: sort`."""
    source: str
    """The first of those lines, as `model.py:12`."""
    calls: int
    """How often it ran."""
    seconds: float | None
    """None for a kernel so small that it is part of its loop's code, and of that row's time."""
    bytes: int
    """Each element that it needs, read once or written once."""

    @property
    def bandwidth(self) -> float | None:
        """In bytes a second."""
        return self.bytes / self.seconds if self.seconds and self.bytes else None


class Profile:
    """What has run inside a `with fw.profile()` block."""

    def __init__(self, timings: Timings) -> None:
        self._timings, self._start = timings, time.perf_counter()
        self._end: float | None = None

    @property
    def rows(self) -> list[Row]:
        """The slowest first."""
        by_call: dict[Call, tuple[Counter[object], Counter[object]]]
        by_call = defaultdict(lambda: (Counter(), Counter()))
        for (call, key, _), totals in self._timings.copy().items():
            for counter, amount in zip(by_call[call], totals, strict=True):
                counter[key] += amount
        alike: dict[Hashable, list[Row]] = defaultdict(list)
        for (program, symbols, _), (calls, nanoseconds) in by_call.items():
            with compiling():
                steps = outline([(program, dict(symbols))])
            for step in (step for step in steps if calls[step.key]):
                for part, row in _rows_of(step, calls[step.key], nanoseconds):
                    alike[part.kernel, row.name, row.seconds is None, *part.places].append(row)
        return sorted(map(_merged, alike.values()), key=lambda row: -(row.seconds or 0))

    def __repr__(self) -> str:
        from rich.console import Console
        from rich.table import Column, Table

        elapsed, rows = (self._end or time.perf_counter()) - self._start, self.rows
        if not rows:
            return f"No kernel or host op has run in {wording.duration(elapsed)}."
        total = sum(row.seconds or 0 for row in rows)
        numbers = (
            Column(x, justify="right") for x in ("calls", "time", "share", "each", "bandwidth")
        )
        table = Table(*numbers, "source", "step", box=None, pad_edge=False)
        for row in rows:
            seconds, bandwidth = row.seconds or 0, row.bandwidth
            times = (
                wording.duration(seconds),
                f"{seconds / (total or 1):.0%}",
                wording.duration(seconds / row.calls),
            )
            table.add_row(
                f"{row.calls:,}",
                *(("in loop", "", "") if row.seconds is None else times),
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


def _rows_of(step: Step, calls: int, nanoseconds: Counter[object]) -> Iterator[tuple[Step, Row]]:
    """A loop's own row has what is left of its time, and the bytes of its small kernels."""
    own_time, own_bytes = nanoseconds[step.key], calls * step.bytes_moved
    for part in flattened(step.body):
        if part.kind is Kind.LOOP or not part.runs:
            continue
        spent, moved = nanoseconds.get(part.key), calls * part.bytes_moved
        if spent is not None:
            own_time, own_bytes = own_time - spent, own_bytes - moved
        yield part, _row(part, calls * part.runs, spent, moved)
    yield step, _row(step, calls, max(own_time, 0), own_bytes)


def _row(step: Step, calls: int, nanoseconds: int | None, moved: int) -> Row:
    source = "".join(f"{os.path.basename(x.filename)}:{x.line}" for x in step.places[:1])
    return Row(step.title, source, calls, None if nanoseconds is None else nanoseconds / 1e9, moved)


def _merged(rows: list[Row]) -> Row:
    first = rows[0]
    seconds = None if first.seconds is None else sum(row.seconds or 0 for row in rows)
    calls, moved = sum(row.calls for row in rows), sum(row.bytes for row in rows)
    return Row(first.name, first.source, calls, seconds, moved)
