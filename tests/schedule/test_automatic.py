"""Which scheduler a program gets, and its results in each class of sizes and layouts."""

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import compare, from_source, integers, uniform

CUBE = (3, 20, 37)


@pytest.mark.parametrize(
    ("source", "shapes", "scheduler"),
    [
        ("np.tanh(x) * y", [(20, 37), (37,)], "pointwise"),
        ("x * y", [(20, 1), (37,)], "pointwise"),
        ("x + y", [(), ()], "pointwise"),
        ("x.T + y.T", [(20, 37), (20, 37)], "pointwise"),
        ("x.transpose(1, 0, 2) + y", [CUBE, (20, 3, 37)], "pointwise"),
        ("np.concatenate([x[:, 1:], y], 1) * 2", [(20, 37), (20, 5)], "pointwise"),
        ("x + y.T", [(20, 37), (37, 20)], "transpose"),
        ("x + x.T", [(37, 37)], "transpose"),
        ("x.transpose(0, 2, 1).copy()", [CUBE], "transpose"),
        ("x.sum()", [CUBE], "reduction"),
        ("x.max(-1)", [CUBE], "reduction"),
        ("x.min(1)", [CUBE], "reduction"),
        ("x.sum((0, 2))", [CUBE], "reduction"),
        ("np.sqrt((x * x).mean(0))", [CUBE], "reduction"),
        ("(x + y.T).sum(1)", [(20, 37), (37, 20)], "reduction"),
        ("x.sum(0), x.sum(1)", [(20, 37)], "reduction"),
        ("x / x.sum()", [CUBE], "normalization"),
        ("x - x.max(-1, keepdims=True)", [CUBE], "normalization"),
        ("x - x.mean(1, keepdims=True)", [CUBE], "normalization"),
        ("(x - x.mean(0)) / x.std(0)", [(20, 37)], "normalization"),
        ("x / x.sum(1, keepdims=True), x.sum(0)", [(20, 37)], "normalization"),
    ],
)
def test_the_choice_of_scheduler(source, shapes, scheduler):
    compiled = fw.jit(from_source(source), strict=True)
    arguments = [uniform(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    report = fw.explain(compiled, *arguments)
    assert ([kernel.scheduler for kernel in report.kernels], report.host_ops) == ([scheduler], [])
    compare(compiled, *arguments)


def assert_exact(compiled, *arguments):
    """The inputs are small whole numbers, so that a sum is exact in any order."""
    pairs = zip(compiled(*arguments), compiled.__wrapped__(*arguments), strict=True)
    for got, expected in pairs:
        np.testing.assert_array_equal(got, expected, strict=True)


# Few long rows begin past 2**16 columns, and tall columns past 1024 rows.
WIDE = [(2, 3), (5, 4097), (3, 2**16), (3, 2**16 + 1), (4, 2**16 + 1), (2, 100_003)]
TALL = [(1024, 67), (1025, 67), (1031, 2053), (20_011, 3)]
EDGES = [(1, 37), (37, 1), (1, 1)]

CLASSES = {
    "pointwise": ("x * x[0] - x[:, :1],", WIDE + TALL),
    "rows": ("x.sum(1), x.max(1)", WIDE + TALL + EDGES),
    "normalized rows": ("x / (x - x.min(1, keepdims=True) + 1).sum(1, keepdims=True),", WIDE),
    "columns": ("x.sum(0), x.min(0)", WIDE + TALL + EDGES),
    "normalized columns": ("x / (x.max(0) - x + 1).sum(0),", TALL),
    "all": ("x - x.max(), (x - 4).sum()", WIDE + TALL),
    "combined": ("x / x.sum(1, keepdims=True), (x * x).sum(0)", WIDE + TALL),
    "rows of two axes": ("x[..., 1:].sum((1, 2)),", [(5, 7, 9), (2, 301, 307)]),
    "columns of two axes": ("x[:, 1:].sum((0, 1)),", [(5, 7, 9), (67, 41, 19)]),
    "combined of two axes": ("v = x[:, 1:]; v.sum(2), v.sum((0, 1))", [(5, 7, 9), (67, 41, 19)]),
    "middle": ("x - x.sum(1, keepdims=True),", [(5, 7, 9), (3, 1031, 19)]),
    "around the middle": ("x - x.sum((0, 2), keepdims=True),", [(5, 7, 9), (67, 3, 1031)]),
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", CLASSES)
def test_size_classes(name, order):
    source, shapes = CLASSES[name]
    compiled = fw.jit(from_source(source), strict=True)
    for shape in shapes:
        assert_exact(compiled, np.asarray(integers(*shape), np.float32, order))


@pytest.mark.parametrize(
    ("source", "usual", "extreme"),
    [("x.sum(1)", (4, 100_000), (3, 100_000)), ("x.sum(0)", (100, 64), (100_000, 64))],
)
def test_few_long_rows_and_tall_columns_are_cut_into_tasks(source, usual, extreme):
    def phases(shape):
        (kernel,) = fw.explain(from_source(source), np.empty(shape)).kernels
        return sum(not line.startswith(" ") for line in kernel.loops.splitlines())

    assert (phases(usual), phases(extreme)) == (1, 2)


@pytest.mark.parametrize("source", ["x.sum(0), x.sum(1)", "x / x.sum(),", "x.T.copy(),"])
def test_empty_arrays(source):
    compiled = fw.jit(from_source(source), strict=True)
    for shape in [(0, 5), (5, 0), (0, 0)]:
        assert_exact(compiled, np.empty(shape))


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        *(("x.T.copy(),", dtype) for dtype in (np.float32, np.float64, np.int32, np.bool_)),
        ("x.T - y, x.T > y", np.int64),
        ("np.sqrt(x.T) / (y + 1) + x.T / (y + 2),", np.float32),
        ("x[::-1].T - y,", np.float32),
        ("x[:, 1:].T - y[1:],", np.float32),
    ],
)
def test_transposes_with_ragged_edges(source, dtype):
    compiled = fw.jit(from_source(source), strict=True)
    for rows, columns in [(16, 16), (3, 5), (15, 17), (64, 128), (65, 63), (131, 7)]:
        x, y = integers(rows, columns) - 1, integers(columns, rows, seed=1)
        assert_exact(compiled, x.astype(dtype), y.astype(dtype))
    (kernel,) = fw.explain(compiled, x.astype(dtype), y.astype(dtype)).kernels
    assert kernel.scheduler == "transpose"


@pytest.mark.parametrize(
    ("orders", "scheduler"), [("FF", "pointwise"), ("CF", "transpose"), ("FC", "transpose")]
)
def test_the_layout_decides_what_is_a_transpose(orders, scheduler):
    arguments = [uniform(67, 35, seed=seed).copy(order) for seed, order in enumerate(orders)]
    compiled = fw.jit(lambda x, y: (x - y,), strict=True)
    assert_exact(compiled, *arguments)
    assert [kernel.scheduler for kernel in fw.explain(compiled, *arguments).kernels] == [scheduler]


def test_more_transposed_inputs_than_there_are_tiles():
    compiled = fw.jit(lambda *arrays: (sum(x.T for x in arrays).copy(),), strict=True)
    assert_exact(compiled, *(integers(35, 19, seed=seed) for seed in range(7)))
