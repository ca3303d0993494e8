"""Where a program is cut into kernels and host ops."""

import numpy as np
import pytest

import fusewright as fw
from fusewright.ir import TensorView
from fusewright.segment import segment
from tests.frontends.compare import compare, from_source, integers, uniform


def run(fn, *arguments):
    """The report of a call, once its results are known to be NumPy's and its counts true."""
    compiled = fw.jit(fn, strict=True)
    report, before = fw.explain(compiled, *arguments), fw.stats()
    compare(compiled, *arguments)
    assert fw.stats().kernel_runs - before.kernel_runs == len(report.kernels)
    assert fw.stats().host_op_runs - before.host_op_runs == len(report.host_ops)
    return report


@pytest.mark.parametrize(
    ("source", "kernels", "host_ops"),
    [
        # Producers with their consumers, and siblings.
        ("np.exp(x + y) * x", 1, []),
        ("e = np.exp(x); e, e + y, e * y", 1, []),
        ("x + 1, x * 2", 1, []),
        ("x.min(1), x.max(1), x + y", 1, []),
        ("x.var(1)", 1, []),
        ("x.sum(0), x.max(1)", 1, []),
        ("x * np.exp(y[0])", 1, []),
        ("np.exp(x).reshape(4, 3, 12).sum(2)", 1, []),
        ("np.exp(x[i]).sum(1)", 1, []),
        ("x += y; x *= x.max(1, keepdims=True); x", 1, []),
        # What one tiling does not suit.
        ("x + 1, i + 1", 2, []),
        ("e = np.exp(x); e[1:] + e[:-1]", 2, []),
        ("e = np.exp(x); e + e.T", 2, []),
        ("x - x.sum(1)", 2, []),
        ("x.sum(1).max()", 2, []),
        # Host ops. A view of an operand needs no kernel.
        ("x @ y", 1, []),
        ("x.T[::2] @ y.reshape(12, 3, 4)[:, 1]", 1, []),
        ("np.tanh((x + 1) @ y + y[0])", 1, []),
        ("np.argsort(np.sort(x * y), 0) / 2", 2, ["sort", "argsort"]),
        ("np.cumsum(x * y, 1) / x.sum(1, keepdims=True)", 1, []),
        ("np.cumsum(np.cumsum(x * y, 1), 0)", 2, []),
        ("np.sort(x + 1), np.sort(x * 2)", 1, ["sort", "sort"]),
        ("q, r = np.linalg.qr(x); q * r.max(), r", 1, ["linalg.qr"]),
        ("np.sort(x) + np.exp(x)", 1, ["sort"]),
        # One kernel would have to run both before the host op and after it.
        ("e = np.exp(x); e + np.sort(e)", 2, ["sort"]),
        ("s = x.sum(1); s + np.sort(s), x.max(1)", 2, ["sort"]),
        ("a, b = np.exp(x), np.exp(y); a + np.sort(b), b + np.sort(a)", 3, ["sort", "sort"]),
    ],
)
def test_kernels_and_host_ops(source, kernels, host_ops):
    report = run(from_source(source), uniform(12, 12), uniform(12, 12, seed=1), integers(5))
    assert (len(report.kernels), report.host_ops) == (kernels, host_ops)


@pytest.mark.parametrize(("op", "computed"), [("negative", 2), ("tanh", 1)])
def test_only_a_cheap_op_is_computed_by_each_kernel_that_needs_it(op, computed):
    report = run(from_source(f"a = np.{op}(x); a + np.sort(a * 2)"), uniform(5, 7))
    assert sum(kernel.ops.count(op) for kernel in report.kernels) == computed


def test_what_nothing_needs_is_not_computed():
    report = run(from_source("np.exp(x).sum(0); -x"), uniform(5, 7))
    assert [kernel.ops for kernel in report.kernels] == [["negative"]]


def test_a_deep_chain_is_cut_into_kernels_of_bounded_size():
    chain = from_source("x = (x ^ 5) + 3; " * 1000 + "x")
    sizes = [len(kernel.ops) for kernel in run(chain, integers(19)).kernels]
    assert sum(sizes) == 2000
    assert len(sizes) <= 20 and max(sizes) <= 400


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_of_kernels_and_host_ops(seed):
    steps = [
        lambda a, b: np.sqrt(a * b),
        lambda a, b: np.maximum(a, b.T),
        lambda a, b: np.minimum(a, np.sort(b)),
        lambda a, b: a / b.max(1, keepdims=True) + 1,
        lambda a, b: a / b.max(0) + 1,
    ]
    rng = np.random.default_rng(seed)
    choices = [(rng.integers(len(steps)), *rng.integers(n, size=2).tolist()) for n in range(2, 12)]
    program = [(steps[step], left, right) for step, left, right in choices]

    def fn(*values):
        for step, left, right in program:
            values += (step(values[left], values[right]),)
        return values[-4:]

    run(fn, uniform(9, 9), uniform(9, 9, seed=1))


def test_it_sees_through_a_reshape_and_schedules_nothing(monkeypatch):
    fusion = fw.trace(from_source("e = np.exp(x); e, e.reshape(-1) * 2"), uniform(12, 12))
    monkeypatch.delattr(TensorView, "split")
    assert len(segment(fusion)) == 1
    assert all(tensor.loop_domain == tensor.logical_domain for tensor in fusion.tensors)


def braid(width, length):
    """So many values are live at a time, and then they are added up."""
    lines = [f"v{at} = x ^ {at}" for at in range(width)]
    lines += [
        f"v{at % width} = (v{at % width} ^ v{(at + 1) % width}) + {at}" for at in range(length)
    ]
    return "; ".join([*lines, "x = " + " + ".join(f"v{at}" for at in range(width))])


def test_a_long_formula_stays_whole_if_a_cut_would_store_many_large_arrays():
    function = from_source(braid(12, 150) + "; x")
    assert len(run(function, integers(40_000)).kernels) == 1
    assert len(run(function, integers(40)).kernels) > 1


def test_a_cut_goes_where_the_fewest_values_cross():
    report = run(from_source("; ".join([braid(8, 42)] * 14) + "; x"), integers(40_000))
    assert len(report.kernels) > 1
    assert report.program.count("allocate") == len(report.kernels)


@pytest.mark.parametrize(("inner", "kernels"), [("(x * x + x) * (x - 2) + 3", 1), ("x * x % 7", 2)])
def test_a_stencil_repeats_work_that_costs_less_than_a_trip_through_memory(inner, kernels):
    function = from_source(f"y = {inner}; y[1:] - y[:-1]")
    assert len(run(function, integers(50, 9)).kernels) == kernels
