"""`strict=True` splits a function at a long loop, and raises for the user's breaks alone."""

import itertools

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import check_break, compare, uniform


def pops(x):
    made = []
    for step in range(50):
        made.append(x * step)
    return made.pop() + made.pop(0)


def pops_in_a_short_loop(x):
    made = [x * step for step in range(50)]
    for _ in range(2):
        made.reverse()
        x = x + made.pop()
    return x


def shares_an_iterator(x):
    pairs = zip(range(60), itertools.count())
    for a, b in itertools.islice(pairs, 50):
        x = x + a * b
    return x * next(pairs)[0]


def halves(x):
    for _ in range(50):
        yield (x := x * 0.5 + 1)


def sums_a_generator(x):
    return sum(halves(x))


def branches_on_a_constant_array(x):
    weights = np.arange(4)
    for _ in range(50):
        x = x * 0.5 + 1
    return x[: int(weights[2])] if weights[1] > 0 else x


def writes_through_two_views(x):
    y = x * 2
    ahead, behind = y[1:], y[:-1]
    for _ in range(50):
        ahead += behind * 0.1
    ahead *= behind
    behind[0] = 2
    return y


def writes_a_little_of_its_own_array(x):
    a = np.zeros((2000, 600))
    for row in range(50):
        a[row, 0] = x[0]
    a[np.argsort(x), 1] = 1
    a[3] = np.sort(a[2])
    return a[:60].copy()


@pytest.mark.parametrize(
    "function",
    [
        pops,
        pops_in_a_short_loop,
        shares_an_iterator,
        sums_a_generator,
        branches_on_a_constant_array,
        writes_through_two_views,
        writes_a_little_of_its_own_array,
    ],
)
def test_a_break_that_only_the_split_makes_is_allowed(function):
    compiled = fw.jit(function, strict=True)
    for seed in range(3):
        compare(compiled, uniform(9, seed=seed))


def test_such_a_break_may_first_come_in_a_later_call():
    def function(x, wants_last):
        made = [x * step for step in range(50)]
        return made.pop() + 1 if wants_last > 5 else x + 1

    compiled = fw.jit(function, strict=True)
    for wants_last in 0, 0, 0, 9:
        compare(compiled, uniform(9), wants_last)


def prints_afterwards(x):
    for _ in range(50):
        x = x * 0.5 + 1
    print(end="")
    return x


def prints_in_each_trip(x):
    for _ in range(50):
        x = x * 0.5 + 1
        print(end="")
    return x


def prints_in_a_late_trip(x):
    for step in range(50):
        x = x * 0.5 + 1
        if step == 40:
            print(end="")
    return x


def prints_beside_a_comprehension(x):
    return sum(row for row in x[:3]), print(end="")


@pytest.mark.parametrize(
    "function",
    [prints_afterwards, prints_in_each_trip, prints_in_a_late_trip, prints_beside_a_comprehension],
)
def test_any_other_break_raises(function):
    check_break(function, uniform(9), cause="calls print")
