"""Writes to arguments that share memory with each other."""

import itertools
import random

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontends.memory import Footprint
from fusewright.frontends.numpy.arrays import strides
from fusewright.frontends.numpy.arrays.footprints import FootprintIndex
from fusewright.frontends.numpy.recording import record
from tests.frontends.compare import assert_same, from_source, integers

PAIRS = {
    "the same object": lambda a: (a[0],) * 2,
    "the same elements": lambda a: (a[0], a[0]),
    "apart": lambda a: (a[0], a[1]),
    "interleaved": lambda a: (a[:, 0], a[:, 1]),
    "shifted up": lambda a: (a.ravel()[:6], a.ravel()[2:8]),
    "shifted down": lambda a: (a.ravel()[1:7], a.ravel()[:6]),
    "reversed": lambda a: (a[2], a[2, ::-1]),
    "crossing": lambda a: (a[1], a[:, 3]),
    "another dtype": lambda a: (a[0], a[0].view(np.int32)[1:7]),
}


def compare_on(compiled, pick):
    ours, theirs = integers(6, 6), integers(6, 6)
    assert_same((compiled(*pick(ours)), ours), (compiled.__wrapped__(*pick(theirs)), theirs))


@pytest.mark.parametrize(
    "source",
    [
        "x += y; None",
        "before = y * 2; x += 1; before, y * 2",
        "x[1:3] = 0; y[0] += 5; x[-1] = y.sum(); x + y",
    ],
)
def test_one_function_meets_every_placement(source):
    compiled = fw.jit(from_source(source), strict=True)
    for pick in [*PAIRS.values()] * 2:
        compare_on(compiled, pick)


def test_a_captured_array_first_read_after_the_write():
    grid = np.zeros((3, 3))

    def fn(row):
        row += 1
        return grid.sum(0)

    assert fw.jit(fn, strict=True)(grid[1]).tolist() == [1, 1, 1]


def test_an_update_from_a_shifted_view_needs_no_host_op():
    x = integers(50)
    assert not fw.explain(from_source("x += y; None"), x[1:], x[:-1]).host_ops


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
@pytest.mark.parametrize("view", ["x[y.argmin() % 1]", "x.view(np.uint64)"])
def test_an_earlier_view_sees_a_write_through_another_argument(view):
    compiled = fw.jit(from_source(f"row = {view}; y += 1; row * 2"))
    compare_on(compiled, lambda a: (a, a[0]))


@pytest.mark.parametrize("seed", range(40))
def test_random_writes_to_three_windows(seed, evaluator):
    rng = random.Random(seed)

    def window():
        start, step = rng.randrange(8, 16), rng.choice([1, -1, 2])
        return slice(start, start + 6 * step, step)

    def statement():
        target, source = rng.choice("xyi"), rng.choice("xyi")
        index = rng.choice([":", "1:4", "::-2", "2"])
        return f"{target}[{index}] {rng.choice(['=', '+='])} {source}[{index}] * 2 + 1"

    windows = [window() for _ in range(3)]
    source = "; ".join([*(statement() for _ in range(5)), f"{rng.choice('xyi')} + 0"])
    compiled = fw.jit(from_source(source), strict=True)
    compare_on(compiled, lambda a: [a.ravel()[each] for each in windows])


def accumulate(arrays):
    for previous, each in itertools.pairwise(arrays):
        each += previous * 2


MANY = {
    "separate": lambda a: [row.copy() for row in a],
    "rows": list,
    "rows, backwards": lambda a: list(a[::-1]),
    "one row twice": lambda a: [*a[:-1], a[3]],
    "another row twice": lambda a: [*a[:-1], a[7]],
    "the last two overlap": lambda a: [*a[:-1], a.ravel()[-30:-10]],
    "columns": lambda a: list(a.T),
    "columns, backwards": lambda a: list(a.T[::-1]),
    "one column twice": lambda a: [*a.T[:-1], a[:, 2]],
}


def test_many_arrays_meet_every_placement(evaluator):
    compiled = fw.jit(accumulate, strict=True)
    for pick in [*MANY.values()] * 2:
        ours, theirs = pick(integers(20, 20)), pick(integers(20, 20))
        compiled(ours), accumulate(theirs)
        assert_same(ours, theirs)


@pytest.mark.parametrize("names", [list(MANY)[:3], list(MANY)[6:8]])
def test_many_arrays_that_move_and_stay_apart_are_traced_once(names, evaluator):
    compiled, before = fw.jit(accumulate, strict=True), fw.stats().traces
    for name in names * 2:
        compiled(MANY[name](integers(20, 20)))
    assert fw.stats().traces == before + 1


@pytest.mark.parametrize("split", [list, lambda a: list(a.T)])
def test_guards_and_comparisons_grow_linearly(split, monkeypatch):
    compared, exact = [], strides.may_overlap
    monkeypatch.setattr(strides, "may_overlap", lambda *two: compared.append(1) or exact(*two))
    recording = record(accumulate, (split(integers(200, 200)),), {}, unrolls=True, strict=True)
    assert isinstance(recording.outcome, str)
    assert len(compared) < 3 * 200
    assert sum(len(guard.emit()) for guard in recording.trace.guards.checks) < 300 * 200


def test_the_index_finds_what_comparing_every_pair_finds():
    rng, memory = random.Random(0), np.zeros((12, 10, 8), np.int32)

    def view():
        cuts = [
            rng.choice(
                [rng.randrange(n), slice(rng.randrange(n), None, rng.choice([1, 2, -1, -3]))]
            )
            for n in memory.shape
        ]
        return rng.choice([memory, memory.view(np.int16)])[*cuts, ...]

    views, index = [view() for _ in range(300)], FootprintIndex()
    for number, each in enumerate(views):
        index.add(number, Footprint.of(each))
    for each in views:
        expected = [at for at, other in enumerate(views) if np.shares_memory(each, other)]
        assert sorted(index.overlapping(Footprint.of(each))) == expected
