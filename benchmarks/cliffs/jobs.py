"""What a worker process does: it compiles some draws, times them later, and shrinks a loser."""

import contextlib
from typing import NamedTuple

import numpy as np

from benchmarks.cliffs import draws, timing

LOSING = 0.9

_ready = {}


class Result(NamedTuple):
    seed: int
    draw: draws.Draw
    times: timing.Times


def prepare(seed, library):
    np.empty(31 << 20, np.uint8)  # Once glibc has freed this, it reuses temporaries' memory.
    given, program = draws.draw(seed, library)
    if timing.is_long_enough(program):
        _ready[seed] = timing.Contest(given)


def time_ready():
    results = [Result(seed, x.given, x.times()) for seed, x in _ready.items()]
    _ready.clear()
    return [x for x in results if x.times.plain >= timing.LEAST_SECONDS]


def shrink(result):
    """The simplest draw near this one that loses nearly as much."""
    limit = min(result.times.speed * 1.25, LOSING)
    for given in draws.simpler(result.draw):
        with contextlib.suppress(draws.Unfit):
            if timing.is_long_enough(draws.build(given)):
                times = timing.Contest(given).times()
                if times.speed < limit:
                    return shrink(result._replace(draw=given, times=times))
    return result
