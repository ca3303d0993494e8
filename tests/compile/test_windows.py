"""Writes to windows cost what they touch."""

import math

import numpy as np
import pytest

import fusewright as fw
from fusewright.compile.program.steps import Allocate
from fusewright.ir.core.shapes import MAX_SPECULATIONS
from fusewright.targets import cpu_target
from tests.frontends.compare import check, compare, from_source, integers, uniform
from tests.fuzz import windows
from tests.schedule.test_residences import planned


@pytest.mark.parametrize("seed", range(30))
def test_random_windows(seed):
    windows.check(seed)


@pytest.mark.parametrize(
    "source",
    [
        "x[1:] += y[:-1]; None",
        "x[:40] *= 2; None",
        "x[3] += y[0]; None",
        "x[:, ::3] = y[:, ::3]; None",
        "x[:100] = x[100:] * 2; None",
        "x[:-1] = x[1:]; None",
        "x[7:] = x[:-7]; None",
        "x[:, ::2] = y[:, ::2]; x.max(0)",
    ],
)
def test_a_window_is_written_with_no_copy(source):
    function, arguments = from_source(source), (uniform(200, 90), uniform(200, 90, seed=1))
    check(function, *arguments)
    program = fw.explain(function, *arguments).program
    assert program.count("allocate") == (not source.endswith("None"))


@pytest.mark.parametrize(
    "source", ["x[1:] += x[:-1]; x", "x[:, 1:] = x[:, :-1]; x", "x[:] = x[::-1]; x"]
)
def test_windows_that_overlap_go_through_a_copy(source):
    check(from_source(source), integers(200, 90))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "source",
    [
        "x[3, ::2] = 0; x[3].sum()",
        "x[3, ::2] = y[0, ::2]; x[4] * 2",
        "x[5, 0::2] = y[0, 1::2]; x[5, 1::2] = y[0, 0::2]; x[:6] @ y[1]",
        "z = x * 2; z[3, ::2] = 1; z[3] + y[0]",
        "x[3] = y[0]; np.median(x[:5], 0)",
        "x[3] = y[0]; np.sort(x[2:6].T), np.cumsum(x[:, 7])",
    ],
)
def test_an_updated_array_is_not_made_whole_for_a_sliver(source, order):
    function = from_source(source)
    x, y = np.asarray(uniform(2000, 500), order=order), uniform(2, 500, seed=1)
    check(function, x, y)
    program, value_of = planned(function, (x, y), cpu_target("x86-64-v3"))
    shapes = [step.view.shape for step in program.steps if isinstance(step, Allocate)]
    assert all(math.prod(map(value_of, shape)) < x.size // 100 for shape in shapes)


def test_windows_that_keep_moving_get_a_program_for_all_places():
    def mix(x, a, b, c, d):
        x[a : a + 20] = x[b : b + 20] + x[c : c + 20] * x[d : d + 20]

    compiled, rng, counts = fw.jit(mix, strict=True), np.random.default_rng(0), []
    for _ in range(60):
        before = fw.stats().traces
        compare(compiled, integers(100, 90), *(10 * rng.integers(1, 6, 4)).tolist())
        counts.append(fw.stats().traces - before)
    assert sum(counts) <= MAX_SPECULATIONS + 1


def test_an_indexed_write_before_a_read_is_made_in_place():
    def function(x, i):
        x[i, i % 3] -= 1
        return x[i[:, None], [0, 2]]

    x, i = uniform(5000, 3), np.arange(0, 900, 7)
    check(function, x, i)
    assert "copy" not in fw.explain(function, x, i).program


def test_an_index_that_fails_after_a_write_leaves_what_numpy_leaves():
    def function(x, i, j):
        x[i] += 1
        return x[j]

    ours, theirs = np.zeros((2, 5000, 3))
    for each, x in (fw.jit(function), ours), (function, theirs):
        each(x, np.array([1, 2]), np.array([3]))
        with pytest.raises(IndexError):
            each(x, np.array([1, 2]), np.array([5000]))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("source", "is_untouched"),
    [
        ("z = np.zeros((2100, 2100)); z[:50, :50] = x; z", True),
        ("z = np.zeros((2100, 2100)); z[np.arange(50), x.argmax(1)] = 1; z", True),
        ("z = np.zeros((2100, 2100)); z[:2000] = x[0, 0]; z", False),
        ("z = np.full((2100, 2100), -0.0); z[:50, :50] = x; z", False),
        ("z = np.zeros((2100, 2100), order='F'); z[:50, :50] = x; z", False),
        ("z = np.zeros((2100, 2100)); z[:50, :50] = x; z + 1", False),
    ],
)
def test_huge_zeros_are_not_gone_over(source, is_untouched):
    function, x = from_source(source), uniform(50, 50)
    got, expected = fw.jit(function, strict=True)(x), function(x)
    assert got.strides == expected.strides and got.tobytes() == expected.tobytes()
    assert ("zeros" in fw.explain(function, x).host_ops) == is_untouched


def test_a_fill_that_was_zero_may_change():
    def function(x, fill):
        z = np.full((2100, 2100), fill)
        z[:50, :50] = x
        return z

    compiled = fw.jit(function, strict=True)
    for fill in 0.0, 2.0, 0.0:
        compare(compiled, uniform(50, 50), fill)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "source",
    [
        "np.roll(x, 3, 0)",
        "np.pad(x, ((2, 5), (0, 0), (0, 0)))",
        "np.concatenate([x, x[:4] * 2], 0)",
        "np.roll(x, -1, 1)",
    ],
)
def test_pads_along_an_outer_axis(source, order):
    compiled = fw.jit(from_source(source), strict=True)
    for shape in (300, 5, 3), (7, 11, 13), (9, 2, 2), (5, 0, 4):
        compare(compiled, np.asarray(integers(*shape), order=order))


@pytest.mark.parametrize("view", [np.asfortranarray, lambda x: x[::2, ::-3], lambda x: x[5:, 1:]])
@pytest.mark.parametrize("source", ["x[y] = 7; x[y + 1]", "x[y] = 7; x[y, 1] = 3; np.sort(x[y])"])
def test_an_indexed_write_is_made_in_place_in_any_layout(source, view):
    function = from_source(source)
    x, i = view(uniform(600, 90)), np.arange(0, 200, 7)
    check(function, x, i)
    assert source.count("=") > 1 or "copy" not in fw.explain(function, x, i).program


@pytest.mark.parametrize("source", ["x[1:] += y[:-1]; x.max()", "x[:, 2:] *= 3; x.sum(0)"])
def test_a_window_is_updated_in_place_before_the_whole_is_read(source):
    function, arguments = from_source(source), (integers(200, 90), integers(200, 90))
    check(function, *arguments)
    assert fw.explain(function, *arguments).program.count("allocate") == 1


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 1, 0), (1, 2, 0)], ids=str)
@pytest.mark.parametrize("source", ["np.cumsum(x, 0)", "np.sort(x)[1:] * 2", "np.cumsum(x, 1).T"])
def test_a_host_ops_result_stays_in_its_own_order(source, order):
    function = from_source(source)
    compiled = fw.jit(function, strict=True)
    for shape in (5, 6, 7), (9, 4, 3), (9, 1, 3):
        compare(compiled, integers(*shape).transpose(order))
    report = fw.explain(function, integers(5, 6, 7).transpose(order))
    assert "transpose" not in [kernel.scheduler for kernel in report.kernels]
