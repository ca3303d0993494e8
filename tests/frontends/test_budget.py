"""No call makes the compiler work without bound. The budget is counted, so nothing is timed."""

import functools

import numpy as np
import pytest

import fusewright as fw
from fusewright import budget
from fusewright.frontends.numpy.dispatch import jitted
from fusewright.frontends.numpy.guards import entries
from fusewright.runtime import routine
from tests.frontends.compare import assert_same, breaking, from_source, uniform


@pytest.fixture
def tight(monkeypatch):
    """A tenth of a second."""
    monkeypatch.setattr(budget, "ALLOWANCE", 1e5)


def arrays(count, size=5):
    return list(np.random.default_rng(0).random((count, size)))


def halve(params):
    for each in params:
        each *= 0.5


def idle(x):
    return x * sum(x.size for _ in ["unrolled"] * 200 for _ in ["too"] * 225)


def group_sums(x, labels, count):
    return np.array([(x[labels == label][::-1] * 2).sum() for label in range(count)])


def labelled(seed, count, size=3000):
    rng = np.random.default_rng(seed)
    return rng.random(size), rng.integers(0, count, size), count


LONG_TUPLE = tuple(map(float, range(30_000)))
SHARED = functools.reduce(lambda part, _: (part, part), range(28), (1, 2))
NAMES = ["sin", "tanh", "arctan", "cos", "arcsinh"]

LARGE = {
    "many arguments": lambda: (halve, arrays(250)),
    "many results": lambda: (lambda xs: [x + 1 for x in xs], arrays(200)),
    "many host ops": lambda: (lambda xs: [np.sort(x * 2) for x in xs], arrays(150)),
    "many guards": lambda: (lambda x, w: x * sum(w), uniform(3), [0.5] * 2000),
    "much code": lambda: (
        from_source("; ".join(f"x = np.{name}(x)" for name in NAMES) + "; x"),
        uniform(4) + 1j,
    ),
    "a long source": lambda: (from_source("k = 1; " * 6000 + "x + k"), uniform(3)),
    "a long list": lambda: (lambda x: x + np.array([0.5] * 30_000).sum(), uniform(3)),
    "many short lists": lambda: (lambda x: x + np.array([[0.5] * 50] * 600).sum(), uniform(3)),
    "a tuple of shared parts": lambda: (lambda x: x * len(SHARED), uniform(3)),
    "a long tuple": lambda: (lambda x: x + LONG_TUPLE[7], uniform(3)),
    "calls that record nothing": lambda: (idle, uniform(3)),
    "many lengths": lambda: (group_sums, *labelled(0, 32)),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_function_past_its_budget_is_split_and_is_not_tried_again(name, tight):
    (function, *ours), (_, *theirs) = LARGE[name](), LARGE[name]()
    compiled, before = fw.jit(function), fw.stats().traces
    with breaking("far longer|depend on data"):
        assert_same((compiled(*ours), ours), (function(*theirs), theirs))
    first = fw.stats().traces
    assert_same((compiled(*ours), ours), (function(*theirs), theirs))
    assert fw.stats().traces == first < before + 20


def test_strict_has_no_budget(tight):
    function, xs = LARGE["many results"]()
    assert_same(fw.jit(function, strict=True)(xs), function(xs))


def test_large_arrays_repay_more_work(tight):
    function, small = LARGE["many results"]()
    large = [np.broadcast_to(x[0], 2**15).astype(np.float32) for x in small]
    assert_same(fw.jit(function)(large), function(large))


def test_a_bare_except_does_not_hide_the_end_of_the_budget(tight):
    def function(x):
        try:
            return x + np.array([0.5] * 30_000).sum()
        except:  # noqa: E722
            return x

    with breaking("far longer"):
        assert_same(fw.jit(function)(uniform(3)), function(uniform(3)))


def test_a_thousand_masked_means_are_given_up_early():
    before, (x, labels, count) = fw.stats(), labelled(0, 1000, 10_000)
    with breaking("too long to unroll"):
        assert_same(fw.jit(group_sums)(x, labels, count), group_sums(x, labels, count))
    assert fw.stats().compilations < before.compilations + 10


def specialized(x, labels, count):
    return x * 2.0 + len(range(len(x[labels == 0]))) + len(range(len(x[labels == 1])))


def test_specialized_lengths_that_change_in_every_call_are_traced_for_a_while(monkeypatch):
    monkeypatch.setattr(jitted, "_LEAST_DEBT", 2e4)
    compiled = fw.jit(specialized)
    compiled(*labelled(0, 3))
    monkeypatch.setattr(budget, "ALLOWANCE", 2e4)
    with breaking("depend on data"):
        for seed in range(60):
            assert_same(compiled(*labelled(seed, 3)), specialized(*labelled(seed, 3)))
    before = fw.stats()
    assert_same(compiled(*labelled(99, 3)), specialized(*labelled(99, 3)))
    assert fw.stats().traces == before.traces


def test_lengths_that_are_only_measured_may_change_in_every_call():
    compiled, before = fw.jit(group_sums), fw.stats()
    for seed in range(30):
        assert_same(compiled(*labelled(seed, 3)), group_sums(*labelled(seed, 3)))
    assert fw.stats().traces == before.traces + 1


def test_a_routine_that_is_parsed_in_pieces_keeps_every_guard(monkeypatch):
    monkeypatch.setattr(routine, "_PIECE_LENGTH", 10)
    monkeypatch.setattr(entries, "_GUARDS_PER_TRY", 3)
    compiled = fw.jit(lambda xs: sum(xs) * 3, strict=True)
    for changed in range(7):
        xs = arrays(7)
        xs[changed] = xs[changed][:1]
        assert_same(compiled(xs), sum(xs) * 3)


def test_a_result_that_shares_its_parts_is_walked_once():
    def function(x):
        tree = [x + 1]
        for _ in range(28):
            tree = [tree, tree]
        return tree

    tree = fw.jit(function, strict=True)(uniform(3))
    for _ in range(28):
        assert tree[0] is tree[1]
        tree = tree[0]
    assert_same(tree, [uniform(3) + 1])


def test_a_branch_on_a_long_chain_of_scalar_arithmetic():
    def function(x, rate):
        for _ in range(1500):
            rate = rate * 0.999
        return x * rate if rate > 0 else x

    assert_same(fw.jit(function, strict=True)(uniform(3), 0.5), function(uniform(3), 0.5))
