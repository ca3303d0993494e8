"""The order in which a native loop runs the sweeps that it has queued.

The first sweep goes on by a band of its tasks. Each later one then goes as far as it can without
touching what an earlier one has yet to touch, unless both only read it. For a stencil, that leaves
each step a row behind the one before:

    step 0   000011112222
    step 1   0001111222233        the numbers are those of the bands
    step 2   00111122223333

So a band stays in the cache for all the steps, and every element gets the same ops as ever.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusewright.loops.tiling import MAX_FOOTPRINTS
from fusewright.runtime.threads import get_num_threads

QUEUE = 32
"""The most sweeps that are run together."""

SWEEP_WORDS = 2 + 4 * MAX_FOOTPRINTS

_BAND_BYTES = 2**18  # Of one array, for each thread.
_MAX_BANDS = 512


class Footprint(NamedTuple):
    """Task `t` touches the bytes from `start + t * step` up to `end + t * step`."""

    start: int
    end: int
    step: int
    is_written: int


class Sweep(NamedTuple):
    tasks: int
    footprints: tuple[Footprint, ...]


def plan(queue: bytes) -> bytes:
    """Takes the sweeps' words. Gives three for each piece: a sweep, and a range of its tasks."""
    rows = np.frombuffer(queue, np.int64).reshape(-1, SWEEP_WORDS).tolist()
    origin = rows[0][2]  # Sweeps that move along an array have the same plan at each place.

    def sweep(tasks: int, count: int, *words: int) -> Sweep:
        found = (Footprint(*words[at : at + 4]) for at in range(0, count, 4))
        return Sweep(
            tasks, tuple(x._replace(start=x.start - origin, end=x.end - origin) for x in found)
        )

    return _packed(tuple(itertools.starmap(sweep, rows)), get_num_threads())


@functools.lru_cache(16)
def _packed(sweeps: tuple[Sweep, ...], threads: int) -> bytes:
    return np.array(pieces_of(sweeps, threads), np.int64).tobytes()


def pieces_of(sweeps: Sequence[Sweep], threads: int) -> list[tuple[int, int, int]]:
    """How far a sweep is after each band is a vector, which follows from the earlier ones'."""
    rates = [_rate(sweep, threads) for sweep in sweeps]
    times = np.arange(1, max(x.tasks // rate for x, rate in zip(sweeps, rates, strict=True)) + 2)
    progress: list[np.ndarray] = []
    for sweep, rate in zip(sweeps, rates, strict=True):
        reached = np.minimum(times * rate, sweep.tasks)
        for earlier, done in zip(sweeps, progress, strict=False):
            for ours, theirs in itertools.product(sweep.footprints, earlier.footprints):
                if _conflict(ours, sweep.tasks, theirs, earlier.tasks):
                    reached = np.minimum(
                        reached, _free_tasks(ours, sweep.tasks, theirs, done, earlier.tasks)
                    )
        progress.append(reached)
    ends = np.column_stack(
        [np.zeros(len(sweeps), int), progress, [x.tasks for x in sweeps]]
    ).T.tolist()
    return [
        (at, begin, end)
        for before, after in itertools.pairwise(ends)
        for at, (begin, end) in enumerate(zip(before, after, strict=True))
        if begin < end
    ]


def _rate(sweep: Sweep, threads: int) -> int:
    """The tasks in a band."""
    step = max(1, *(x.step for x in sweep.footprints))
    return max(_BAND_BYTES * threads // step, threads, sweep.tasks // _MAX_BANDS)


def _conflict(ours: Footprint, tasks: int, theirs: Footprint, their_tasks: int) -> bool:
    ends = ours.end + (tasks - 1) * ours.step, theirs.end + (their_tasks - 1) * theirs.step
    return (
        bool(ours.is_written or theirs.is_written)
        and ours.start < ends[1]
        and theirs.start < ends[0]
    )


def _free_tasks(
    ours: Footprint, tasks: int, theirs: Footprint, done: np.ndarray, their_tasks: int
) -> np.ndarray:
    """How many of ours end before all that the other sweep has left to do."""
    room = theirs.start + done * theirs.step - ours.end
    free = np.maximum(room // ours.step + 1, 0) if ours.step else np.where(room >= 0, tasks, 0)
    return np.where(done == their_tasks, tasks, free)
