"""Symbolic integers agree with Python's in every call that their assumptions let through."""

import operator
import random

import numpy as np
import pytest

from fusewright.frontends.numpy.arrays.strides import reshaped_strides
from fusewright.frontends.numpy.guards.assumptions import Assumptions
from fusewright.frontends.numpy.guards.entries import Guards, Verdict
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.quantities import Quantities
from fusewright.frontends.numpy.record.spans import Span
from fusewright.ir import DType
from fusewright.runtime.calculator import Opcode, Source


def traced(function, examples):
    """Gives the integers that `function` returns for other arguments, or None on a miss."""
    guards, table = Guards(), Quantities()
    pairs = zip(examples, guards.unpack("args", len(examples)), strict=True)
    results = function(*(sizes.given(table, x, Source(Opcode.INTEGER, name)) for x, name in pairs))
    numbers = Assumptions(guards, table).guard_and_pack((x, DType.INT64) for x in results)
    entry = guards.compile("outputs", bytes, [numbers])

    def call(*args):
        packed = entry(args, {})
        return None if packed is Verdict.MISS else np.frombuffer(packed, np.int64).tolist()

    return call


ARITHMETIC = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod
COMPARISONS = operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge


def random_function(seed):
    def function(*values):
        rng, values = random.Random(seed), list(values)
        for _ in range(7):
            left, right = rng.sample([rng.choice(values), rng.choice([*values, -3, 0, 1, 2, 4])], 2)
            apply = rng.choice(
                [*ARITHMETIC, *ARITHMETIC, *COMPARISONS, sizes.least, sizes.greatest]
            )
            if apply in COMPARISONS:
                values.append(left if apply(left, right) else right + 1)
            elif apply in (operator.floordiv, operator.mod) and not right:
                values.append(abs(left))
            else:
                values.append(apply(left, right))
        return values

    return function


def test_random_arithmetic_and_comparisons():
    rng, served = random.Random(0), 0
    for seed in range(600):
        function = random_function(seed)
        first, *others = ([rng.randint(-4, 6) for _ in range(3)] for _ in range(40))
        call = traced(function, first)
        assert call(*first) == function(*first), seed
        for args in others:
            got = call(*args)
            assert got in (None, function(*args)), (seed, args)
            served += got is not None
    assert served > 5000


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices(step):
    def bounds(size, start, stop):
        span = Span.of_slice(sizes.extent(abs(size)), slice(start, stop, step))
        return span.length, span.start, span.last

    rng = random.Random(step)
    calls = [(rng.randint(0, 9), rng.randint(-11, 11), rng.randint(-11, 11)) for _ in range(300)]
    for first in calls[:60]:
        call = traced(bounds, first)
        assert call(*first) is not None
        for size, start, stop in calls:
            if got := call(size, start, stop):
                kept = range(size)[start:stop:step]
                assert got == [len(kept), kept[0], kept[-1]] if kept else got[0] == 0


def test_an_overflow_is_a_miss():
    call = traced(lambda a, b: [a * b + a - b], (3, 4))
    assert call(2**31, 2**31) == [2**62]
    assert call(2**32, 2**31) is call(2**63, 0) is call(2**62, 1) is call(0, -(2**63)) is None


def test_a_long_calculation():
    call = traced(lambda *values: [x * 3 + 1 for x in values], range(200))
    assert call(*range(5, 205)) == list(range(16, 616, 3))


def test_a_loop_of_comparisons_leaves_one_assumption():
    table = Quantities()
    size = sizes.given(table, 1000, Source(Opcode.INTEGER, "n"))
    assert all(at < size and at != size for at in range(500))
    assert size - 1 - (size - 2) == 1
    ((_, low, high, excluded),) = table.take_assumptions(measured=False)
    assert (low, high, excluded) == (500, None, ())


def test_a_reshape_is_a_view_where_numpy_makes_one():
    rng = random.Random(0)
    for _ in range(1500):
        x = np.zeros([rng.choice([1, 2, 3, 4, 6]) for _ in range(rng.randint(1, 4))])
        x = x[
            tuple(
                slice(rng.choice([None, None, 2]), None, rng.choice([1, 1, 2, -1])) for _ in x.shape
            )
        ]
        x = x.transpose(rng.sample(range(x.ndim), x.ndim)) if rng.random() < 0.3 else x
        shape = [x.size]
        for _ in range(rng.randint(0, 3) if x.size else 0):
            factor = rng.choice([n for n in range(1, shape[-1] + 1) if shape[-1] % n == 0])
            shape[-1:] = factor, shape[-1] // factor
        strides, view = reshaped_strides(x.shape, x.strides, 8, tuple(shape)), x.reshape(shape)
        if x.size:
            assert (strides is not None) == np.shares_memory(x, view)
            assert all(
                n == 1 or a == b
                for n, a, b in zip(shape, strides or view.strides, view.strides, strict=True)
            )
