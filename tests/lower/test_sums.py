"""Long sums meet pairwise summation's error bound, whatever their schedule."""

import math

import numpy as np
import pytest

import fusewright as fw
from fusewright.ir import Parallel

DATA = {
    "uniform": lambda rng, shape: rng.random(shape),
    "mixed": lambda rng, shape: rng.standard_normal(shape) * 10 ** rng.uniform(-3, 3, shape),
    "tenths": lambda rng, shape: np.full(shape, 0.1),  # In order, its roundings all go one way.
}

SUMS = {
    "inner": (1, [(9, 4099), (2, 200_003)]),
    "outer": (0, [(1021, 37), (100_003, 5)]),
    "full": (None, [(37, 41), (701, 709)]),
}


def assert_within_the_pairwise_bound(totals, x, axis):
    """Each term goes through `log2(n)` additions, each of which rounds by half an epsilon."""
    rows = x.reshape(1, -1) if axis is None else np.moveaxis(x, axis, -1)
    relative = math.ceil(math.log2(rows.shape[1])) * float(np.finfo(x.dtype).eps) / 2
    assert totals.dtype == x.dtype
    for total, row in zip(totals.ravel().tolist(), rows.tolist(), strict=True):
        assert abs(math.fsum([*row, -total])) <= relative * math.fsum(map(abs, row))


def samples(shapes, dtype):
    rng = np.random.default_rng(0)
    return (draw(rng, shape).astype(dtype) for shape in shapes for draw in DATA.values())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", SUMS)
def test_automatic_sums(kind, dtype):
    axis, shapes = SUMS[kind]
    total = fw.jit(lambda x: x.sum(axis), strict=True)
    for x in samples(shapes, dtype):
        assert_within_the_pairwise_bound(total(x), x, axis)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_along_both_axes_at_once(dtype):
    totals = fw.jit(lambda x: (x.sum(0), x.sum(1)), strict=True)
    for axis, shape in enumerate([(50_021, 9), (9, 50_021)]):
        for x in samples([shape], dtype):
            assert_within_the_pairwise_bound(totals(x)[axis], x, axis)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "step",
    [
        lambda t: t,
        lambda t: t.split(0, 8).parallelize(1, Parallel.VECTOR),
        lambda t: t.split(0, 50_000).rfactor([1]),
    ],
    ids=["in order", "lanes", "rfactor"],
)
def test_sums_scheduled_by_hand(step, dtype):
    total = fw.jit(np.sum, strict=True, schedule=lambda fusion: step(fusion.outputs[0]))
    for x in samples([(200_003,)], dtype):
        assert_within_the_pairwise_bound(total(x), x, None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1])
def test_infinities_and_nans_survive_a_long_sum(axis, dtype):
    x = np.ones((5, 3001), dtype)
    x[:, 40], x[:, 2999] = [np.inf, -np.inf, np.inf, np.nan, 1], [1, 1, -np.inf, 1, 1]
    totals = fw.jit(lambda x: x.sum(axis), strict=True)(x if axis else x.T.copy())
    np.testing.assert_array_equal(totals, [np.inf, -np.inf, np.nan, np.nan, 3001])
