"""Stores through indices, histograms, compaction and searches, against NumPy."""

import re

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import check, compare, from_source, host_ops, integers, uniform

RNG = np.random.default_rng(0)


def fuses(source, *args):
    function = from_source(source)
    assert {op.name for op in host_ops(function, *args)} <= {"count", "histogram_bin_edges"}
    check(function, *args)


@pytest.mark.parametrize(
    "source",
    [
        "x[i] = y; 0",
        "x[i] += y; x",
        "x[i, 2] = y[:, 0]; x[i[::-1]]",
        "x[:, i] = y.T[:1]; x + 1",
        "x[i, i[::-1]] = y[:, 1]; 0",
        "x[i[:, None], i[:3]] = y[:, :3]; 0",
        "x[..., i.reshape(5, 8)] = 3; 0",
        "x[i] = x[i[::-1]] * 2; 0",
        "z = x * 2; w = z + 1; z[i] = y; z, w, x",
        "z = x.T.copy().T; z[i] = y; z[1:][i // 2] = 7; z",
        "z = np.zeros((9, 4, 9)); z[i, :, i] = y[:, :4]; z",
        "np.add.at(x, i, y); np.subtract.at(x, (i, i), 1); 0",
        "np.maximum.at(x, i, y * 2); np.multiply.at(x, (slice(None), i), y.T); 0",
        "np.add.at(x, i[:9], x); 0",
        "np.put_along_axis(x, i[:27].reshape(9, 3), y[:9, :3], 1); 0",
        "x[i[:0]] = y[:0]; 0",
    ],
)
def test_stores_with_repeated_and_negative_indices(source):
    i = RNG.integers(-8, 8, 40)
    fuses(source, uniform(9, 9), uniform(40, 9, seed=1), i)


def test_the_target_may_have_any_layout():
    for x in (uniform(9, 9).T, uniform(18, 30)[::-2, 3:12]):
        fuses(
            "x[i] = y; np.add.at(x, (i, 0), 1); x[i]", x, uniform(40, 9), RNG.integers(9, size=40)
        )


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "f4", "c16"])
def test_each_type_is_stored_and_added(dtype):
    y, i = integers(50).astype(dtype), RNG.integers(7, size=50).astype(np.uint8)
    fuses("x[i[:4]] = y[:4]; np.add.at(x, i, y); 0", np.zeros(9, dtype), y, i)


def test_at_works_in_the_wider_type():
    x, i = uniform(5, dtype=np.float32), RNG.integers(5, size=500)
    fuses("np.add.at(x, i, 0.5); 0", x, None, i)
    for source in ("np.add.at(x, i, 0.1); x", "np.add.at(x, i, y); x"):
        function, y = from_source(source), uniform(500)
        assert fw.jit(function)(x.copy(), y, i).tobytes() == function(x.copy(), y, i).tobytes()


@pytest.mark.parametrize("bad", [9, -10])
def test_a_bad_index_raises_and_stores_no_more_than_numpy(bad):
    def update(x, y, i, j):
        x[i] = 1
        np.add.at(y, j, 1)

    i, j = np.arange(9), np.array([0, 1, bad, 2])
    ours, theirs = [np.zeros(9), np.zeros(9)], [np.zeros(9), np.zeros(9)]
    for function, arrays in ((fw.jit(update), ours), (update, theirs)):
        with pytest.raises(IndexError):
            function(*arrays, i, j)
    np.testing.assert_array_equal(ours, theirs)


def test_large_arguments_are_updated_where_they_lie():
    def update(x, y, i):
        x[1:] += 1
        y[i] = 2
        np.add.at(y, i[::-1], 1)
        return y[i]

    arguments = uniform(3000), uniform(2_000_000), np.array([5, 1_999_999, 5])
    assert not re.search(r"copy b1 |copy \w+ into b1", str(fw.explain(update, *arguments).program))
    check(update, *arguments)


@pytest.mark.parametrize(("shape", "ufunc"), [((), "add"), ((3,), "maximum"), ((21,), "add")])
def test_tasks_with_their_own_copies_give_the_same_for_any_threads(shape, ufunc):
    function = from_source(f"z = x + 0; np.{ufunc}.at(z, i, y); z")
    x, y, i = uniform(11, *shape), uniform(70_001, *shape), RNG.integers(-11, 11, 70_001)
    check(function, x, y, i)
    (kernel,) = [k for k in fw.explain(function, x, y, i).kernels if k.scheduler == "scatter"]
    assert kernel.loops.count("tasks ") > 2
    compiled, threads = fw.jit(function), fw.get_num_threads()
    many = compiled(x, y, i)
    fw.set_num_threads(1)
    try:
        assert compiled(x, y, i).tobytes() == many.tobytes()
    finally:
        fw.set_num_threads(threads)


def test_segments_may_be_empty_and_leave_out_a_start():
    source = "np.add.reduceat(x, i), np.maximum.reduceat(x, i), np.add.reduceat(x[None] > 1, i, 1)"
    x, starts = uniform(90, 11, dtype=np.float32), np.sort(RNG.integers(3, 90, 40))
    fuses(source, x, None, starts)
    compiled = fw.jit(from_source(source))
    compare(compiled, x, None, starts[::-1].copy())
    for bad in (starts + 20, starts - 20):
        with pytest.raises(IndexError):
            compiled(x, None, bad)


def test_bincount_has_the_length_that_each_call_needs():
    compiled = fw.jit(from_source("np.bincount(i), np.bincount(i, x, minlength=30)"), strict=True)
    for top in (7, 100, 1, 50_000):
        compare(compiled, uniform(40_000), None, RNG.integers(top, size=40_000, dtype=np.int32))
    with pytest.raises(ValueError, match="negative"):
        compiled(uniform(40_000), None, np.arange(40_000, dtype=np.int32) - 1)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_elements_on_and_beside_the_edges_fall_in_numpys_bins(dtype):
    def counts(x, edges):
        even = np.histogram(x, 37, (-1.3, 70.1))
        return even, np.histogram(x, 11), np.histogram(x, edges)

    edges = np.linspace(-1.3, 70.1, 38)
    on = edges.astype(dtype)
    beside = [np.nextafter(on, end) for end in (-99, 99)] if on.dtype.kind == "f" else [on + 1] * 2
    x = np.concatenate([on, *beside, RNG.uniform(-9, 80, 500).astype(dtype)])
    assert [op.name for op in host_ops(counts, x, edges)] == ["histogram_bin_edges"]
    check(counts, x, edges)


def test_a_range_counts_in_its_own_type():
    start = 17 * 10**17
    for x, limits in (
        (np.arange(101), tuple(np.float32([0.3, 99.3]))),
        (np.array([0.2, 0.7]), (np.float32(0), 0.7)),
        (start + np.array([0, 5, 10**9, 10**9 + 9]), (start + 1, start + 10**9)),
    ):
        check(from_source("np.histogram(x, 10, y)"), x, limits)
    check(from_source("np.histogram(x, 10, (y[0], y[1]))"), np.arange(101), np.float32([0.3, 99.3]))


def test_a_product_is_taken_in_order():
    y = np.full(50_000, 1.5)
    y[:2] = 0
    source = "z = x + 0; np.multiply.at(z, i, y); np.multiply.at(z, i[2:], y[2:]); z"
    fuses(source, np.ones(2), y, np.arange(50_000) % 2)


def test_a_report_for_a_gpu_lists_them_as_host_ops():
    source = "z = x * 2; z[i] = 1; np.add.at(z, i, 1); z.cumsum()[x > 1], np.searchsorted(y, x)"
    arguments = uniform(9000), np.arange(9.0), np.arange(9)
    report = fw.explain(from_source(source), *arguments, target="cuda:sm_90")
    assert {"scatter", "scatter_sum", "scan_sum", "compress", "bisect"} <= set(report.host_ops)


def test_histograms_with_weights_densities_and_nans():
    x, y = uniform(300, 250), uniform(300, 250, seed=1)
    fuses("np.histogram(x.T, 9, weights=y.T, density=True)", x, y)
    x[3, :3] = np.nan, np.inf, -np.inf
    fuses("np.histogram(x, 9, (1, y.max())), np.histogram(x, [0, 1, 1, 1.5])", x, y)
    with pytest.raises(ValueError, match="not finite"):
        fw.jit(from_source("np.histogram(x)"))(x)


@pytest.mark.parametrize(
    "source",
    [
        "x[y > i], y[y > i]",
        "x.T[y.T > i] * 2",
        "np.nonzero(y > i), np.flatnonzero(y.T > i)",
        "np.where(y[:, ::2] > i)",
        "x.reshape(-1, 2)[y.ravel()[::2] > i], np.stack([x, y])[1:, y > i]",
        "(x + 1j)[y > i], (x > 1)[y > i], x.astype('i1')[y > i]",
    ],
)
def test_compaction_at_any_density(source):
    x, y = uniform(130, 77), uniform(130, 77, seed=1)
    fuses(source, x, y, 1.2)
    compiled = fw.jit(from_source(source), strict=True)
    for limit in (0.0, 0.52, 1.98, 3.0):
        compare(compiled, x, y, limit)


@pytest.mark.parametrize("length", [2, 3, 8, 101])
def test_searches_of_keys_in_any_order(length):
    source = """np.searchsorted(y, x), y.searchsorted(x, 'right'), np.digitize(x, y[::-1]),
    np.digitize(x, y, True), np.interp(x, y, i), np.interp(x, y, i, -1, 9.5)""".replace("\n", "")
    table, heights = np.sort(RNG.integers(0, 60, length)) / 2, RNG.normal(size=length)
    heights[2::7] = heights[3::7][:1].sum() + np.inf
    keys = np.concatenate([RNG.integers(-4, 130, 297) / 4, [np.nan, np.inf, -np.inf]])
    compiled = fw.jit(from_source(source), strict=True)
    assert not host_ops(compiled.__wrapped__, keys, table, heights)
    for x in (keys, np.sort(keys)):
        compare(compiled, x, table, heights)


def test_a_table_that_is_not_sorted_gets_numpys_answers():
    compiled, keys = fw.jit(from_source("np.searchsorted(y, x)")), uniform(200)
    assert host_ops(compiled.__wrapped__, keys, uniform(30))
    compare(compiled, keys, np.sort(uniform(30)))
    compare(compiled, keys, uniform(30, seed=1))
    compare(compiled, keys, np.append(np.sort(uniform(29)), np.nan))
    with pytest.raises(ValueError, match="monoton"):
        fw.jit(from_source("np.digitize(x, y)"))(keys, uniform(30))
