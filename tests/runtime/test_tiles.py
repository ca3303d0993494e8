"""The order of tiled sweeps, against the bytes that their tasks touch."""

import itertools
import random

import pytest

from fusewright.runtime import tiles
from fusewright.runtime.tiles import Footprint, Sweep


def touches(sweep, task):
    return [
        (x.start + task * x.step, x.end + task * x.step, x.is_written) for x in sweep.footprints
    ]


def clash(first, second):
    pairs = itertools.product(first, second)
    return any((a[2] or b[2]) and a[0] < b[1] and b[0] < a[1] for a, b in pairs)


@pytest.mark.parametrize("seed", range(40))
def test_every_task_runs_once_and_after_all_that_it_depends_on(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(tiles, "_BAND_BYTES", rng.choice([8, 30]))

    def footprint():
        start = rng.choice([0, 400]) + rng.randrange(40)
        return Footprint(
            start, start + rng.randint(1, 30), rng.choice([0, 7, 10, 10]), rng.randrange(2)
        )

    sweeps = [Sweep(rng.randint(1, 20), (footprint(), footprint())) for _ in range(5)]
    order = [(at, x) for at, begin, end in tiles.pieces_of(sweeps, 1) for x in range(begin, end)]
    assert sorted(order) == [(at, x) for at, sweep in enumerate(sweeps) for x in range(sweep.tasks)]
    for (later, task), (earlier, other) in itertools.combinations(order, 2):
        if earlier < later:
            assert not clash(touches(sweeps[later], task), touches(sweeps[earlier], other))


def test_the_steps_of_a_stencil_follow_each_other_closely(monkeypatch):
    monkeypatch.setattr(tiles, "_BAND_BYTES", 400)
    arrays = 0, 100_000
    sweeps = [
        Sweep(100, (Footprint(source, source + 300, 100, 0), Footprint(to + 100, to + 200, 100, 1)))
        for source, to in (arrays, arrays[::-1], arrays)
    ]
    assert tiles.pieces_of(sweeps, 1)[:6] == [
        (0, 0, 4),
        (1, 0, 3),
        (2, 0, 2),
        (0, 4, 8),
        (1, 3, 7),
        (2, 2, 6),
    ]
