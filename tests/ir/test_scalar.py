import math
import random

import numpy as np
import pytest

from fusewright.ir import DType, Fusion


def symbols(count):
    fusion = Fusion()
    return fusion, *(fusion.add_scalar_input(DType.INT64) for _ in range(count))


OPERATIONS = [
    (lambda a, b: a + b, lambda a, b: a + b),
    (lambda a, b: a - b, lambda a, b: a - b),
    (lambda a, b: a * b, lambda a, b: a * b),
    (lambda a, b: a // b, lambda a, b: a // b if b > 0 else a),
    (lambda a, b: a.at_most(b), min),
    (lambda a, b: a.at_least(b), max),
]


@pytest.mark.parametrize("seed", range(20))
def test_random_expressions_agree_with_python(seed):
    rng = random.Random(seed)
    fusion, *leaves = symbols(3)
    values = {leaf: rng.randint(0, 9) for leaf in leaves}
    pool = [*values.items(), *((fusion.size(n), n) for n in (0, 0, 1, 1, 2, 7))]
    for _ in range(30):
        (left, a), (right, b) = rng.choices(pool, k=2)
        ours, theirs = rng.choice(OPERATIONS)
        pool.append((ours(left, right), theirs(a, b)))
    assert [scalar.evaluate(dict(values)) for scalar, _ in pool] == [value for _, value in pool]


def test_ceil_div():
    fusion, n, d = symbols(2)
    for size in range(10):
        for divisor in range(1, 5):
            expected = math.ceil(size / divisor)
            assert n.ceil_div(d).evaluate({n: size, d: divisor}) == expected
            assert n.ceil_div(divisor).evaluate({n: size}) == expected
            assert fusion.size(size).ceil_div(divisor).value == expected


def test_constants_fold_and_identities_vanish():
    fusion, n = symbols(1)
    assert (fusion.size(6) * 7 - 2).at_most(50) is fusion.size(40)
    same = [n + 0, n - 0, n * 1, n // 1, fusion.size(0) + n, fusion.size(1) * n, n.ceil_div(1)]
    assert all(each is n for each in same)


def test_equal_expressions_are_one_object():
    _, n, m = symbols(2)
    assert (n + 1) * m is (n + 1) * m
    assert n - m is not m - n
    assert len((n + 1).uses) == 1


def test_constants_are_told_apart_by_dtype_and_bits():
    constant = Fusion().constant
    assert constant(math.nan, DType.FLOAT32) is constant(math.nan, DType.FLOAT32)
    assert constant(0.0, DType.FLOAT32) is not constant(-0.0, DType.FLOAT32)
    assert constant(0, DType.INT32) is not constant(0, DType.FLOAT32)
    assert constant(0.1, DType.FLOAT32).value == float(np.float32(0.1))


def test_arithmetic_takes_only_sizes_of_one_fusion():
    fusion, n = symbols(1)
    for other in (fusion.add_scalar_input(DType.FLOAT32), symbols(1)[1]):
        with pytest.raises(ValueError, match="not an int64 scalar of this fusion"):
            n + other


def test_a_deep_expression_needs_no_recursion():
    _, n = symbols(1)
    total = n
    for _ in range(5000):
        total += n
    assert total.evaluate({n: 2}) == 10002


def test_text():
    fusion, n, m = symbols(2)
    assert str((n * m + 3).at_least(1)) == "max(((i0 * i1) + 3), 1)"
    assert str(fusion.constant(0.5, DType.FLOAT64)) == "0.5"
