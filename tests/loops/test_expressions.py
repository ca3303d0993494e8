"""Intervals and bounds, against every value that small random expressions can have."""

import itertools
import operator
import random

import pytest

from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.bounds import Nest, Unbounded

OPS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "floor_divide": lambda x, y: x // y if y else 0,
    "remainder": lambda x, y: x % y if y else 0,
}


def random_expression(rng, symbols, depth=3):
    """With a function that gives its value from theirs."""
    if not depth or rng.random() < 0.2:
        at, number = rng.randrange(len(symbols) + 1), rng.randint(-4, 8)
        if at == len(symbols):
            return ex.constant(number), lambda values: number
        return symbols[at], operator.itemgetter(at)
    name = rng.choice([*OPS, "add", "subtract"])
    (x, left), (y, right) = (random_expression(rng, symbols, depth - 1) for _ in range(2))
    return ex.apply(name, x, y), lambda values: OPS[name](left(values), right(values))


@pytest.mark.parametrize("seed", range(5))
def test_a_simplified_expression_keeps_its_value_and_lies_in_its_interval(seed):
    rng = random.Random(seed)
    for _ in range(60):
        limits = [sorted(rng.sample(range(-4, 7), 2)) for _ in range(2)]
        symbols = [ex.symbol(ex.INT, tuple(x)) for x in limits]
        (x, left), (y, right) = (random_expression(rng, symbols) for _ in range(2))
        for values in itertools.product(*(range(low, high + 1) for low, high in limits)):
            given = dict(zip(symbols, map(ex.constant, values), strict=True))
            assert x.low <= left(values) == ex.replaced(x, given).detail <= x.high
            assert ex.replaced(x < y, given).detail == (left(values) < right(values))


def test_sums_have_one_form_and_wrap():
    n = ex.symbol()
    assert (n - 1) - 1 is n - 2
    assert (n + n) * 3 - n * 6 is ex.ZERO
    assert (n * 2**62) * 4 is ex.ZERO
    assert not (n < n + 1).is_constant


@pytest.mark.parametrize("seed", range(5))
def test_the_extremes_over_a_triangular_nest_hold_in_every_iteration(seed):
    rng, found = random.Random(seed), 0
    for _ in range(100):
        size = rng.randint(2, 7)
        n = ex.symbol(ex.INT, (0, 2**31), size)
        i, j = (ex.symbol(ex.INT, (0, 2**31)) for _ in range(2))
        inner = st.For(j, ex.ZERO, i + 1, [])
        outer = st.For(i, ex.ZERO, n, [inner])
        nest = Nest(st.defined_in([outer]), (outer, inner), [])
        x, value = random_expression(rng, [n, i, j], 2)
        try:
            least, most = map(ex.example_of, nest.extremes(x))
        except Unbounded:
            continue
        if ex.example_of(ex.all_of(nest.assumptions)):
            found += 1
            assert all(
                least <= value((size, a, b)) <= most for a in range(size) for b in range(a + 1)
            )
    assert found > 50
