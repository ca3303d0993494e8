import operator
import random

import pytest

from fusewright.analysis.extents import Extents
from fusewright.analysis.poly import ONE, ZERO, Poly, Variable
from fusewright.ir import DType, Fusion
from tests.analysis.integers import value_of

FUSION = Fusion()
SYMBOLS = [FUSION.add_scalar_input(DType.INT64) for _ in range(3)]
M, N, K = map(Poly.of, SYMBOLS)
ROW, COLUMN = Variable.of(0, M), Variable.of(1, N)
X, Y = Poly.of(ROW), Poly.of(COLUMN)


def random_expressions(seed, leaves, divides):
    """Values for the atoms, and polynomials with what integer arithmetic makes of each."""
    rng = random.Random(seed)
    values = {leaf: rng.randint(1, 9) for leaf in (*SYMBOLS, ROW, COLUMN)}
    pool = [(Poly.of(x), values[x]) for x in leaves] + [(Poly.of(n), n) for n in (-7, 0, 1, 2, 12)]
    m, n, _ = (values[symbol] for symbol in SYMBOLS)
    divisors = [(ONE, 1), (ONE * 4, 4), (M, m), (N * 2, n * 2), (M * N, m * n), (M + N, m + n)]
    operations = [operator.add, operator.sub, operator.mul, *[operator.floordiv] * divides]
    for _ in range(40):
        operation = rng.choice(operations)
        left, a = rng.choice(pool)
        right, b = rng.choice(divisors if operation is operator.floordiv else pool)
        pool.append((operation(left, right), operation(a, b)))
    return values, pool


@pytest.mark.parametrize("seed", range(40))
def test_random_expressions_agree_with_integers(seed):
    values, pool = random_expressions(seed, [*SYMBOLS, ROW, COLUMN], divides=True)
    for poly, expected in pool:
        assert value_of(poly, values) == expected
        assert poly.constant in (None, expected)


@pytest.mark.parametrize("seed", range(10))
def test_equal_expressions_have_one_form(seed):
    _, pool = random_expressions(seed, [*SYMBOLS, ROW, COLUMN], divides=True)
    a, b, c = (poly for poly, _ in pool[-3:])
    assert len({a * (b + c), c * a + b * a, (a + b) * (a + c) + a * b - a * a - b * (a + c)}) == 1
    assert a - a == ZERO
    assert (a * N * 3) // (N * 3) == a


@pytest.mark.parametrize("seed", range(10))
def test_substitution_and_scalars_agree_with_integers(seed):
    values, pool = random_expressions(seed, [*SYMBOLS, ROW], divides=False)
    changed = values | {ROW: values[SYMBOLS[1]] - 3}
    for poly, _ in pool:
        of_sizes = poly.substitute({ROW: N - 3})
        assert not of_sizes.variables
        assert of_sizes.as_scalar(FUSION.size(0)).evaluate(values) == value_of(poly, changed)


@pytest.mark.parametrize(
    ("poly", "step"),
    [
        (X * N + Y, N),
        (K - X * 3, ONE * -3),
        (Y // N, ZERO),
        (X * (Y // N), Y // N),
        (X // N, None),
        (X + (X + 1) // N, None),
    ],
    ids=str,
)
def test_the_step_of_a_variable(poly, step):
    assert poly.coefficient(ROW) == step


@pytest.mark.parametrize(
    ("poly", "text"),
    [
        (ZERO, "0"),
        (M - 1 - X * 16, "i0 - x0 * 16 - 1"),
        ((X * N + Y) // N, "x0 + (x1 // i1)"),
        ((X + 1) // (M * N), "((x0 + 1) // (i1 * i0))"),
    ],
)
def test_text(poly, text):
    assert str(poly) == text


def test_equations_between_sizes_are_chained():
    extents = Extents()
    extents.equate(K, M * N)
    extents.equate(N, M)
    extents.equate(M, ONE * 5)
    assert [extents.of(symbol).constant for symbol in SYMBOLS] == [5, 5, 25]


def test_an_equation_with_no_solution_is_dropped():
    extents = Extents()
    extents.equate(M, M * N)
    extents.equate(M * 2, K * 3)
    assert [extents.of(symbol) for symbol in SYMBOLS] == [M, N, K]
