"""Loops as people write them, against the plain function."""

import copy
import math
import signal
import sys
import typing
import warnings

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import assert_same

N = 3000


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        return function(*arguments), arguments
    except Exception as error:
        return (type(error), str(error)), arguments


def native_runs(function, *arguments):
    """In its second call. Both calls give and do what the plain function does."""
    jitted, expected = fw.jit(function), outcome(function, arguments)
    with warnings.catch_warnings(action="ignore", category=fw.FallbackWarning):
        for _ in range(2):
            before = fw.stats().kernel_runs
            assert_same(outcome(jitted, arguments), expected)
    return fw.stats().kernel_runs - before


class Body:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __repr__(self):
        return repr(vars(self))


@pytest.fixture
def soon():
    """Has a function called from a signal's handler, after a little work."""

    def schedule(action):
        signal.signal(signal.SIGVTALRM, lambda *_: action())
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)

    earlier = signal.getsignal(signal.SIGVTALRM)
    yield schedule
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, earlier)


def test_a_list_that_is_emptied_from_outside_ends_its_loop(soon):
    @fw.jit(strict=True)
    def count(items, x):
        seen = 0
        for item in items:
            seen += 1
            for k in range(len(x)):
                x[k] = math.sin(x[k - 1] + item)
        return seen

    assert count([0.5] * 100, np.zeros(N)) == 100
    items = [0.5] * 10**6
    soon(items.clear)
    assert count(items, np.zeros(N)) < 10**6


def test_an_item_outlives_its_place_while_a_library_runs():
    """The callback stands for another thread, which runs while NumPy is without the GIL."""

    @fw.jit(strict=True)
    def total(rows, x, n):
        result = 0.0
        for _ in range(n):
            row = rows[0]
            np.linalg.matrix_power(x, 2)
            result += row.sum()
        return result

    def replace_row(*_):
        rows[0] = np.ones(50)
        litter.append(np.full(50, 7.0))

    rows, litter, x = [np.ones(50)], [], np.eye(2)
    total(rows, x, 100)
    earlier = sys.getprofile()
    sys.setprofile(lambda frame, *_: "matrix_power" in frame.f_code.co_name and replace_row())
    try:
        assert total(rows, x, 100) == 5000
    finally:
        sys.setprofile(earlier)
    assert litter


def search(items, x, steps, n):
    for k in range(n):
        steps[0] += 1
        x[0] += -1 - k in items


def sort(items, x, steps, n):
    for _ in range(n):
        steps[0] += 1
        x[:2] = 2, 1
        x.sort()


@pytest.mark.parametrize("function", [search, sort])
def test_a_loop_of_long_calls_can_be_interrupted(function, soon):
    def interrupt():
        raise KeyboardInterrupt

    jitted, items, x = fw.jit(function, strict=True), list(range(10**6)), np.zeros(10**6)
    jitted(items[:9], x[:99], steps := np.zeros(1), 100)
    soon(interrupt)
    with pytest.raises(KeyboardInterrupt):
        jitted(items, x, steps, 500)
    assert steps[0] < 600


class Span(typing.NamedTuple):
    low: int
    high: int

    def __bool__(self):
        return self.low < self.high

    def __contains__(self, x):
        return self.low <= x < self.high


def test_a_named_tuple_keeps_its_own_methods():
    def count(span, x):
        for k in range(len(x)):
            x[k] = bool(Span(k, 9)) + 2 * (k in span)

    native_runs(count, Span(3, 80), np.zeros(N))


def test_a_nan_is_one_key():
    def tally(items, x):
        counts, seen = {}, set()
        for k, item in enumerate(items):
            x[k] = (item in seen) + 2 * (item in items) + np.exp(x[k - 1] * -0.1)
            counts[item] = counts.get(item, 0) + 1
            seen.add((item, 1))
        return list(counts.values()), len(seen)

    assert native_runs(tally, [*[1.5] * 200, math.nan] * 5, np.zeros(N))


def test_an_attribute_is_an_item_of_its_instances_dict():
    def by_item(body, own, x):
        for k in range(len(x)):
            own["n"] = k
            x[k] = body.n * x[k - 1] / N + 1

    def by_attribute(body, own, x):
        for k in range(len(x)):
            body.n = k
            x[k] = own["n"] * x[k - 1] / N + 1

    body = Body(n=0)
    for function in (by_item, by_attribute):
        expected, got = np.zeros(N), np.zeros(N)
        function(body, vars(body), expected)
        fw.jit(function, strict=True)(body, vars(body), got)
        assert_same(got, expected)
