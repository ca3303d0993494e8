"""Writes to arguments that share memory with each other."""

import random

import numpy as np
import pytest

import fusewright as fw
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
