"""The passes as a caller of `fw.jit` sees them."""

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import compare, from_source, integers, uniform


def report_of(source):
    """`compare` also checks which results share memory, and that they can be written."""
    compiled = fw.jit(from_source(source), strict=True)
    arguments = uniform(6, 6), uniform(6, 6, seed=1), integers(6) - 3
    compare(compiled, *arguments)
    return fw.explain(compiled, *arguments)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("np.exp(2 * x) + np.exp(2 * x)", "exp"),
        ("(x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), x.mean(1)", "subtract"),
        ("np.exp(x), np.exp(x)", "exp"),
        ("a, b = np.exp(x), np.exp(x); a[0] = 1; a, b", "exp"),
        ("x[i] * x[i]", "check_index"),
        ("x @ y, x @ y", "dot"),
        ("(x @ y).T, (x @ y)[1:]", "dot"),
        ("np.sort(x * 3), np.sort(x * 3).T", "sort"),
    ],
)
def test_what_is_written_twice_is_computed_once_into_separate_arrays(source, name):
    report = report_of(source)
    assert [op.name for op in report.fusion.ops].count(name) == 1


@pytest.mark.parametrize(
    ("source", "kernels"),
    [
        ("np.sort(x).T", 0),
        ("np.sort(x).reshape(4, 9)[::-1, 2:]", 0),
        ("np.sort(x)[3][None]", 0),
        ("q, r = np.linalg.qr(x); q.T, r[0]", 0),
        ("x[...] = np.sort(x).T; None", 0),
        ("x[...] = np.sort(y[0]); None", 0),
        ("p = np.sort(x); p, p.T", 0),
        ("p = np.sort(x); p, p.copy()", 1),
        ("p = np.sort(x); p, p[1:].copy()", 1),
        ("np.sort(x).T.copy()", 1),
        ("np.broadcast_to(np.sort(x), (2, 6, 6)).copy()", 1),
        ("x.T.T.copy()", 1),
        ("x.astype(np.float64)[1:]", 1),
    ],
)
def test_a_view_of_a_host_result_needs_no_kernel_but_a_copy_does(source, kernels):
    assert len(report_of(source).kernels) == kernels


def test_a_copy_of_a_view_of_a_host_result_is_in_c_order():
    compiled = fw.jit(lambda x: np.sort(x)[:, ::2].T.copy(), strict=True)
    assert compiled(uniform(6, 6)).flags.c_contiguous


PAIRS = [(2.0, 2.0), (2.0, 3.0), (5.0, 5.0), (0.0, 0.0), (0.0, -0.0), (2.0, 2.0), (3.0, 2.0)]


def test_arguments_that_stop_being_equal():
    compiled = fw.jit(from_source("np.tanh(1 / (x * y)), np.tanh(1 / (x * i))"), strict=True)
    for pair in PAIRS:
        compare(compiled, uniform(9), *pair)


def test_a_captured_number_that_stops_being_equal_to_another():
    one = other = None
    compiled = fw.jit(lambda x: np.tanh(1 / (x * one)) - np.tanh(1 / (x * other)), strict=True)
    before = fw.stats().compilations
    for pair in PAIRS:
        one, other = pair
        compare(compiled, uniform(9))
    assert fw.stats().compilations - before == 2  # With the assumption, and without.


@pytest.mark.parametrize(
    "source",
    [
        "np.exp(x / x.shape[0]) - np.exp(x / x.shape[1])",
        "np.exp(x[: x.shape[0] - 2, : x.shape[0] - 2]), np.exp(x[:2, :2])",
        "np.exp(x[x.shape[0] - 2]) - np.exp(x[2])",
        "np.exp(np.arange(x.shape[0])), np.exp(np.arange(x.shape[1]))",
        "x.mean(0).sum() - x.mean(1).sum()",
    ],
)
def test_sizes_that_stop_being_equal(source):
    compiled = fw.jit(from_source(source), strict=True)
    for shape in [(4, 4), (5, 7), (6, 6)]:
        compare(compiled, uniform(*shape))


def test_a_round_trip_through_float32_still_rounds():
    x = uniform(9)
    result = fw.jit(lambda x: x.astype(np.float32).astype(np.float64), strict=True)(x)
    np.testing.assert_array_equal(result, x.astype(np.float32))
