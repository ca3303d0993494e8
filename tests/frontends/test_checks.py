"""Asserts and branches that only raise, and branches on what depends on shapes alone."""

import contextlib
import math
import re
import textwrap

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import check, clone, compare, uniform


def function_of(body, **names):
    """It has no source, and pytest has not rewritten its asserts."""
    namespace = {"np": np, "math": math, "contextlib": contextlib, **names}
    exec(f"def f(x, y=None):\n{textwrap.indent(textwrap.dedent(body), ' ')}", namespace)
    return namespace["f"]


def spoiled(value=-1.0):
    x = uniform(40)
    x[33] = value
    return x


def assert_fails_alike(compiled, *args):
    ours, theirs = clone(args), clone(args)
    with np.errstate(all="ignore"):
        with pytest.raises(Exception) as expected:
            compiled.__wrapped__(*theirs)
        with pytest.raises(expected.type) as got:
            compiled(*ours)
    assert len({re.sub("0x[0-9a-fA-F]+", "", str(x.value)) for x in (got, expected)}) == 1
    np.testing.assert_equal(ours, theirs)


def kernel_runs(compiled, *args):
    compiled(*clone(args))
    before = fw.stats().kernel_runs
    compiled(*clone(args))
    return fw.stats().kernel_runs - before


def check_both_ways(fn, bad):
    """Whether the first call passes or fails, the others are compiled and still checked."""
    for first in (uniform(40), bad):
        compiled = fw.jit(fn, strict=True)
        with contextlib.suppress(AssertionError, ValueError), np.errstate(all="ignore"):
            compiled(first.copy())
        compare(compiled, uniform(40))
        assert_fails_alike(compiled, bad)
        assert kernel_runs(compiled, uniform(40))


NEGATIVE = [
    "assert (x > 0).all()",
    "assert not np.any(x < 0), f'the least is {x.min():.2f} of {x}'",
    "assert x.min() > 0 and x.max() < 9",
    "assert 0 < x.min() < 9",
    "assert x[33:34] > 0",
    "assert bool(x[33] + 1)",
    "assert float(x.min()) > 0",
    "assert np.allclose(x, abs(x))",
    "assert np.array_equal(x, abs(x))",
    "assert np.array_equiv(x, abs(x))",
    "assert math.isclose(x.sum(), abs(x).sum(), rel_tol=1e-6)",
    "assert ~((x < 0).any() | (x > 9).any())",
    "assert all(x > 0)",
    "if any(x < 0): raise ValueError",
    "assert all(v.min() > 0 for v in (x + 5, x))",
    "assert not any([x[0] < 0, len(x) < 2, x[33].item() < 0])",
    "assert len(x) == 1 or x.min() > 0",
    "ok = x.min() > 0 and x.max() < 9\nx = x + 1\nassert ok",
    "bad = not x.min() > 0\nif bad: raise ValueError",
    "if x.max() > 9 or x.min() < 0: raise ValueError(x.tolist())",
    "if not (x.max() < 9 and x.min() > 0): raise ValueError",
    "if math.isnan(np.log(x).sum()): raise ValueError",
    "if not math.isfinite(np.log(x).sum()): raise ValueError",
    "if x.min() > 0: return x + 1\nraise ValueError",
    "if x.min() < 0:\n for v in x:\n  if v < 0: raise ValueError(v)\n raise ValueError",
    "with np.errstate(all='ignore'): assert x.min() > 0",
    "try: assert x.min() > 0\nfinally: x += 1",
    "try: assert x.min() > 0\nexcept AssertionError: raise ValueError('again')",
    "def positive(v):\n assert v.min() > 0\n return v\nx = [positive(v) for v in (x, x)][0]",
    "for v in x: assert v > 0",
    "x *= 3\nassert (x > 0).all()\nx -= 1",
]


@pytest.mark.parametrize("body", NEGATIVE)
def test_a_check_compiles_and_raises_the_real_error(body, evaluator):
    compiled = fw.jit(function_of(f"{body}\nreturn x * 2"), strict=True)
    assert_fails_alike(compiled, spoiled())
    compare(compiled, uniform(40))
    traces = fw.stats().traces
    assert_fails_alike(compiled, spoiled())
    compare(compiled, uniform(40, seed=1))
    assert fw.stats().traces == traces


def one_sign(x):
    assert x.min() > 0 or x.max() < 0
    x *= 2


EITHER = [
    "assert x.min() > 0 or x.max() < 0",
    "if x.min() < 0 and x.max() > 0: raise ValueError",
    "if x.min() < 0 < x.max(): raise ValueError",
    "if not ((x > 0).all() or (x < 0).all()): raise ValueError",
    "assert (x[0] > 0 and x.min() > 0) or x.max() < 0",
    "assert (x.min() if x[0] > 0 else -x.max()) > 0",
    "if x.min() < 0:\n assert x.max() < 0",
    "def g(v): assert v.min() > 0 or v.max() < 0\ng(x)",
    "for v in (x, x + x): assert v.min() > 0 or v.max() < 0",
]


@pytest.mark.parametrize("f", [one_sign, *(function_of(f"{x}\nx *= 2") for x in EITHER)])
def test_a_check_that_can_pass_in_two_ways_has_a_trace_for_each(f, evaluator):
    compiled = fw.jit(f, strict=True)
    assert_fails_alike(compiled, spoiled())
    traces = fw.stats().traces
    for seed in range(3):
        compare(compiled, uniform(40, seed=seed))
        compare(compiled, -uniform(40, seed=seed))
    assert fw.stats().traces == traces + 2
    assert_fails_alike(compiled, spoiled())
    assert len(compiled._variants) == 2


def test_kernels_serve_both_ways_of_passing():
    compiled = fw.jit(function_of(f"{EITHER[0]}\nreturn x * 2"), strict=True)
    for x in (uniform(40), -uniform(40)):
        compare(compiled, x)
        assert kernel_runs(compiled, x) == 1


def test_asserts_that_pytest_has_rewritten_are_checks():
    def f(x):
        assert not np.isnan(x).any()
        assert x.max() < 9 and x.min() > -9
        assert 0 < x.min() < 9, "out of range"
        return x * 2

    check_both_ways(f, spoiled())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("test", ["(x > 0).all()", "not (x <= 0).any()", "np.allclose(x, abs(x))"])
def test_a_check_of_every_element_joins_the_kernel(test, dtype):
    compiled = fw.jit(function_of(f"assert {test}\nreturn np.log(x) * 2"), strict=True)
    x = uniform(1001, dtype=dtype)
    assert kernel_runs(compiled, x) == 1
    for at in (0, 500, 1000):
        assert_fails_alike(compiled, np.where(np.arange(1001) == at, -x, x))


def test_an_update_after_a_check_is_made_in_place():
    f = function_of("assert (x > 0).all()\nx *= 2")
    check_both_ways(f, spoiled())
    program = fw.explain(f, uniform(4000)).program
    assert "allocate" not in program
    assert "copy" not in program


def test_a_check_in_a_loop_fails_after_the_earlier_writes():
    f = function_of("for step in range(200):\n x -= 0.002\n assert (x > 0).all(), step")
    check_both_ways(f, spoiled(0.1))


@pytest.mark.parametrize(
    "body",
    [
        "assert (x > 0).all()\nreturn protected(x) * 2",
        "assert (x > 0).all()\nreturn protected(np.sort(x)) * 2",
        "assert np.sort(x)[0] > 0\nreturn protected(x) * 2",
        "assert x.min() > 0\nassert protected(x).sum() > 0\nreturn protected(x + 0) * 2",
        "for i in range(50): assert (x + i > 0).all()\nreturn protected(x) * 2",
    ],
)
def test_no_host_op_sees_what_a_check_has_refused(body):
    def protected(x):
        if x.min() < 0:
            pytest.exit("a host op has run on bad data")
        return x + 1

    check_both_ways(function_of(body, protected=fw.host(protected)), spoiled())


def test_a_check_protects_an_allocation():
    f = function_of("assert x.max() < 9\nreturn np.arange(x.max()) * 2")
    compiled = fw.jit(f, strict=True)
    for _ in range(2):
        assert_fails_alike(compiled, spoiled(1e17))
        compare(compiled, uniform(40))


@pytest.mark.parametrize(
    "body",
    [
        "if x.min() > 0: return x\nreturn -x",
        "return x[0] if x[1] > 1 else x[2]",
        "if x.min() > 0: x = x + 1\nassert len(x)\nreturn x",
        "return all(v > 0 for v in x)",
        "for v in x: assert v > 0 or v < -1",
        "try: assert x.min() > 0\nexcept AssertionError: return -x\nreturn x * 2",
        "def g(): assert x.min() > 0\ntry: g()\nexcept Exception: return -x\nreturn x * 2",
        "try: assert x.min() > 0\nfinally: return x * 2",
        "for i in range(99):\n x = x / 2\n if x.max() < 0.01: return x\nraise ValueError",
    ],
)
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_other_branches_are_no_checks(body):
    with pytest.raises(fw.UnsupportedError, match="branches on the values"):
        fw.jit(function_of(body), strict=True)(uniform(40))


def test_the_truth_of_many_elements_is_numpys_error():
    assert_fails_alike(fw.jit(function_of("assert x > 0\nreturn x * 2"), strict=True), uniform(3))


# Shapes and constants.

SHAPES = [(8, 10), (12, 16), (5, 10), (9, 7), (20, 30)]


@pytest.mark.parametrize(
    ("body", "most_traces"),
    [
        ("return x * 2 if np.any(np.asarray(x.shape) < 7) else x + 1", 2),
        ("return x * 2 if any(np.asarray(x.shape) < 7) else x + 1", 2),
        ("return x * 2 if 10 in np.asarray(x.shape) else x + 1", 2),
        ("return x[: max(np.array(x.shape)) // 8] * 2", 5),
        ("return x * np.array(x.shape)[0]", 5),
        ("return x * 2 if (np.array(x.shape) % 2 == 0).all() else x + 1", 2),
        ("if np.any(np.asarray(x.shape) < 3): raise ValueError\nreturn x * 2", 1),
        ("return x * int(np.ceil(np.log2(len(x))))", 1),
        ("return x * int(np.ceil(np.array(x.shape) / 3).max())", 1),
        ("return x * np.asarray(y).tolist()", 1),
        ("return x * (np.array([y, 2]) * 2).tolist()[0]", 1),
        ("return np.ones(tuple(np.array(x.shape) // 2)) * x[0, 0]", 1),
        ("rows, columns = np.array(x.shape) // 2\nreturn x[:rows, columns:] * 2", 1),
        ("half = (np.array(x.shape) // 2).tolist()\nreturn x[: half[0]] * 2, half", 1),
        ("return [x * i for n in np.array(x.shape) // 8 for i in range(n)]", 5),
        ("return x.sum(axis=np.argmax(np.array(x.shape)))", 2),
        ("return x * 2 if np.arange(len(x)).sum() > 30 else x + 1", 2),
        ("return x * 2 if np.sort(np.array(x.shape))[0] > 7 else x + 1", 2),
        ("return x * 2 if np.isfinite([y, 1]).all() else x + 1", 1),
        ("w = np.ones(3)\nw[1] = len(x)\nreturn x * 2 if w.sum() > 10 else x + 1", 2),
        ("return x * 2 if np.hanning(5).sum() > 1 else x + 1", 1),
    ],
)
def test_what_depends_on_shapes_alone_is_decided_by_a_guard(body, most_traces, evaluator):
    compiled, before = fw.jit(function_of(body), strict=True), fw.stats().traces
    for at, shape in enumerate(SHAPES * 2):
        compare(compiled, uniform(*shape), 0.25 + at)
    assert fw.stats().traces - before <= most_traces


def test_a_captured_array_is_no_constant():
    weights = np.ones(3)
    f = function_of("assert (weights > 0).all()\nreturn x * 2", weights=weights)
    check(f, uniform(4))
    compiled = fw.jit(f, strict=True)
    compiled(uniform(4))
    weights[1] = 0
    assert_fails_alike(compiled, uniform(4))


def test_a_check_may_read_an_argument_that_overlaps_a_written_one(evaluator):
    def f(whole, row):
        row -= 2
        assert whole.min() > -1.5
        return whole * 2

    compiled = fw.jit(f, strict=True)
    ours, theirs = np.ones((3, 4)), np.ones((3, 4))
    np.testing.assert_array_equal(compiled(ours, ours[1]), f(theirs, theirs[1]))
    for function, x in (compiled, ours), (f, theirs):
        with pytest.raises(AssertionError):
            function(x, x[1])
    np.testing.assert_array_equal(ours, theirs)
