"""Running totals against NumPy. Sums and products of floats must have its very bits."""

import numpy as np
import pytest

import fusewright as fw
from benchmarks.pipelines import for_numpy
from fusewright.errors import ScheduleError
from fusewright.ir import Parallel, Scan, ops_of
from fusewright.schedule import inline_most
from tests.frontends.compare import check, compare, from_source, host_ops, integers, uniform

SHAPES = [(5,), (40_001,), (3, 37), (203, 131), (700, 3), (2, 9, 70), (0, 4), (4, 1)]


def wide_range(shape, dtype):
    """Any other order of the additions would round some of them otherwise."""
    rng = np.random.default_rng(0)
    return (rng.normal(size=shape) * 10 ** rng.uniform(-2, 1, shape)).astype(dtype)


@pytest.mark.parametrize("shape", SHAPES)
def test_sums_have_numpys_bits_along_each_axis(shape):
    def totals(x):
        return [np.cumsum(x * 3, axis) for axis in (None, *range(x.ndim))]

    x = wide_range(shape, np.float32)
    for given in (x, x.T):
        assert not host_ops(totals, given)
        for got, expected in zip(fw.jit(totals, strict=True)(given), totals(given), strict=True):
            assert (got.tobytes(), got.shape) == (expected.tobytes(), expected.shape)
            assert got.flags.f_contiguous == expected.flags.f_contiguous


@pytest.mark.parametrize("dtype", ["f2", "f8", "c8"])
def test_other_floats_have_them_too(dtype):
    def totals(x):
        return x.cumsum(0), x.cumsum(1), x.real.cumprod(1)

    x = wide_range((9, 45), dtype)
    x[0, :2] = -0.0
    with np.errstate(all="ignore"):
        for got, expected in zip(fw.jit(totals, strict=True)(x), totals(x), strict=True):
            assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("names", "dtype"),
    [
        ("add multiply maximum bitwise_xor", "i1"),
        ("add minimum bitwise_and bitwise_or", "u8"),
        ("add maximum logical_and logical_xor", "?"),
        ("maximum fmin logaddexp logical_or", "f4"),
        ("minimum fmax logaddexp2", "f8"),
    ],
)
def test_each_ufunc_accumulates(names, dtype):
    def totals(x):
        return [getattr(np, name).accumulate(x, 1) for name in names.split()]

    x = (np.random.default_rng(1).integers(-3, 9, (4, 75))).astype(dtype)
    if x.dtype.kind == "f":
        x[0, 0], x[1, 40], x[2, :3], x[3, 9] = np.nan, np.nan, -np.inf, np.inf
    assert not host_ops(totals, x)
    check(totals, x)


@pytest.mark.parametrize(
    "source",
    [
        "np.nancumsum(np.where(x > 1, np.nan, x), 1)",
        "np.cumulative_sum(x, axis=0, include_initial=True)",
        "np.cumsum(x > 1, 1, dtype=np.uint8)",
        "np.cumsum(x[::-1, ::-2], 1)[:, ::-1]",
        "np.cumsum(x, 1) / x.sum(1, keepdims=True)",
        "np.cumsum(x, 0) / x.sum(0)",
        "np.cumsum(x, 1).max(1)",
        "np.cumsum(x, 1).sum(0)",
        "np.cumsum(x, 0).cumsum(1)",
        "c = np.cumsum(x); c / c[-1], c[5:] - c[:-5]",
        "np.cumsum(x), np.cumsum(x.T)",
        "np.cumsum(np.arctan(np.sin(np.exp(x / x.sum()))) ** 1.7)",
        "np.cumsum(x, 1, out=x)",
        "x[1:] = np.cumsum(x[:-1], 0); x",
        "np.cumsum(x @ x.T, 1)",
    ],
)
def test_a_scan_among_other_ops(source):
    function, x = from_source(source), uniform(190, 181)
    assert not host_ops(function, x)
    check(function, x)


def test_producers_and_consumers_share_its_kernel():
    report = fw.explain(for_numpy.drawdown, uniform(1000) / 1000)
    assert [kernel.scheduler for kernel in report.kernels] == ["scan"]


@pytest.mark.parametrize("name", for_numpy.NAMES)
def test_the_benchmarks_pipelines(name):
    function, arguments = getattr(for_numpy, name), for_numpy.arguments(name, 70_000)
    assert {op.name for op in host_ops(function, *arguments)} <= {"count"}
    got, expected = fw.jit(function, strict=True)(*arguments), function(*arguments)
    tolerance = 1e-4 if expected.dtype == np.float32 else 1e-10
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, strict=True)


def by_hand(tile):
    def schedule(fusion):
        inline_most(fusion)
        tile(ops_of(fusion, Scan)[0].output)

    return fw.jit(lambda x: np.maximum.accumulate(x, 1) + 1, schedule=schedule)


@pytest.mark.parametrize(
    "tile",
    [
        lambda x: x.split(1, 7).split(2, 3).parallelize(3, Parallel.VECTOR),
        lambda x: x.split(0, 4).parallelize(1, Parallel.VECTOR).parallelize(0, Parallel.BLOCK_X),
        lambda x: x.split(1, 4).reorder({0: 1}).parallelize(2, Parallel.UNROLL),
    ],
)
def test_a_hand_schedule_that_keeps_the_order(tile):
    compare(by_hand(tile), integers(6, 50) + np.arange(50) // 3)


@pytest.mark.parametrize(
    "tile",
    [
        lambda x: x.parallelize(1, Parallel.BLOCK_X),
        lambda x: x.merge(0),
        lambda x: x.split(1, 4).reorder({1: 2}),
        lambda x: x.split(1, 4).split(1, 2).parallelize(2, Parallel.VECTOR),
    ],
)
def test_one_that_does_not_is_refused(tile):
    with pytest.raises(ScheduleError, match=r"in order|the one before"):
        by_hand(tile)(integers(6, 50))
