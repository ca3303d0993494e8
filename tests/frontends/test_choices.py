"""Python's `max` and `min` of numbers from arrays, whose result has the type of the winner."""

import io
import math

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontends.numpy import capture
from fusewright.ir import evaluate
from tests.frontends.compare import assert_same, check, compare, host_ops, uniform
from tests.frontends.test_checks import function_of, kernel_runs
from tests.frontends.test_computed_numbers import sweep

EDGES = [0.0, -0.0, 1.0, -2.5, math.inf, math.nan, np.float32(0.5), np.float32(-1), 0, 3, True]


@pytest.mark.parametrize(
    "expression",
    [
        "max(x[0], y[0]), min(x[0], y[0])",
        "max(x[0], 0), max(0.0, y[0]), min(x.item(), y.item())",
        "max([x[0], 1, y.item(), np.float32(0.5)])",
        "max(min(x[0], 1), 0) * max(y[0], 0.5) + 1",
        "min(v[0] for v in (x, y))",
        "x[0] / max(y.item(), 0)",
        "1 / max(x[0], 0), abs(min(y[0], 2))",
        "math.log(max(x[0], 1e-12)), int(min(2, y[0]))",
        "np.array([max(np.float64(x[0]), 0.5), y[0]])",
        "np.sqrt(max(x[0], 4)), float(max(y[0], 1)), max(x[0], 0) < y[0]",
    ],
)
def test_the_winner_and_its_type_are_pythons(expression, evaluator):
    sweep(expression, EDGES, EDGES)


@pytest.mark.parametrize("function", ["max", "min"])
def test_the_extreme_of_a_vector(function, evaluator):
    values = [0.0, -0.0, 1.0, -math.inf, math.nan]
    sweep(f"{function}(np.concatenate([x, y, -x]))", values, values)
    sweep(f"{function}(np.concatenate([y, x, y]))", values, values)
    sweep(f"{function}(x[:0])", [1])
    sweep(f"{function}(x[:0], default=3), {function}(x, default=3)", [1, True])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize(
    "body",
    [
        "return x / max(x.max(), 1e-12)",
        "return np.divide(x, max(1, x.max()))",
        "x *= min(x.max(), 1)",
        "x[1:] = max(x[0], 1.5)",
        "return np.clip(x, 0, max(x[0], 1)), np.where(x > 1, x, max(x[1], 1))",
        "return x * math.log(max(x.sum(), 1e-12))",
        "return x * (1 / max(float(x.sum()), 1))",
        "at = x.argmax()\nreturn x[max(at - 1, 0)], x[max(at - 2, 0) : min(at + 2, len(x))].sum()",
        "top = max(x.max(), 1)\nassert 0 < top < 9\nreturn x + top",
    ],
)
def test_either_winner_is_served_by_kernels(body, dtype, evaluator):
    f = function_of(body)
    compiled = fw.jit(f, strict=True)
    for x in (uniform(9, dtype=dtype) * 2, np.zeros(9, dtype)):
        compare(compiled, x)
        evaluate(*capture(f, (x,), {})[:2])  # Raises if a check fails.


@pytest.mark.parametrize("body", ["x / max(x.max(), 1e-12)", "x * math.log(max(x.sum(), 1e-12))"])
def test_a_floor_under_a_total_costs_no_cut(body):
    f = function_of(f"return {body}")
    compiled = fw.jit(f, strict=True)
    assert not host_ops(f, uniform(9))
    expected = kernel_runs(fw.jit(lambda x: x / x.max()), uniform(9))
    for x in (uniform(9), np.zeros(9)):
        compare(compiled, x)
        assert kernel_runs(compiled, x) == expected


def test_a_loop_carries_a_choice():
    def f(x):
        best = run = 0
        for i in range(len(x)):
            run = max(0, run + x[i])
            best = max(best, run)
            x[i] = run
        return best

    check(f, uniform(300) - 1.25)


@pytest.mark.parametrize(
    "use", ["isinstance(top, int)", "x.astype(np.float32) * top", "top.dtype", "f'{top}'"]
)
def test_a_use_that_shows_the_type_is_not_traced(use):
    with pytest.raises(fw.UnsupportedError, match="whose type depends"):
        fw.jit(function_of(f"top = max(x.max(), 1)\nreturn {use}"), strict=True)(uniform(3))


def test_a_choice_and_a_check_live_among_breaks():
    def f(x, stream):
        y = np.exp(x) * 2 + x
        assert y.min() > 0 or y.max() < 0
        top = max(y.max(), 4)
        print(type(top), file=stream)
        return np.sin(y) / top + y, top

    compiled, x = fw.jit(f), uniform(5000)
    for given in (x, x / 9, x - 9, x):
        ours, theirs, before = io.StringIO(), io.StringIO(), fw.stats().kernel_runs
        assert_same(compiled(given, ours), f(given, theirs))
        assert ours.getvalue() == theirs.getvalue()
        assert fw.stats().kernel_runs >= before + 2
    with pytest.raises(AssertionError):
        compiled(x - 2, ours)
    assert ours.getvalue() == theirs.getvalue()


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_a_recurrence_of_extremes(dtype):
    def warp(costs):
        table = np.zeros_like(costs)
        for i in range(1, len(costs)):
            for j in range(1, len(costs)):
                least = min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
                table[i, j] = abs(-costs[i, j]) + max(least, costs[j, i], least)
        return table

    costs = np.random.default_rng(0).uniform(-9, 9, (20, 20)).astype(dtype)
    compiled = fw.jit(warp, strict=True)
    np.testing.assert_array_equal(compiled(costs), warp(costs))
    if dtype is not np.int64:
        costs[3, 4] = np.nan
        np.testing.assert_array_equal(compiled(costs), warp(costs))
