"""Python's own numbers, where they are computed from arrays. The reference is Python itself."""

import itertools
import math

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import assert_same, check, clone, host_ops, uniform
from tests.frontends.test_checks import assert_fails_alike, function_of, kernel_runs

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -7.25, 3.0, 1e19, 1e300, math.inf, -math.inf, math.nan]
INTS = [0, 1, -1, 2, -7, 62, 64, 2**31, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]
SMALL_INTS = INTS[:7]


def assert_same_number(got, expected):
    assert type(got) is type(expected)
    if type(expected) is float and math.isfinite(expected) and expected:
        assert abs(got - expected) <= 4 * math.ulp(expected)
    elif type(expected) is tuple:
        for pair in zip(got, expected, strict=True):
            assert_same_number(*pair)
    elif type(expected) is np.ndarray:
        assert_same(got, expected)
    else:
        assert repr(got) == repr(expected)


def sweep(expression, *columns):
    """On every combination of these values, it gives Python's result or Python's error."""
    compiled = fw.jit(function_of(f"return {expression}"), strict=True)
    for row in itertools.product(*columns):
        args = [np.array([value]) for value in row]
        try:
            with np.errstate(all="ignore"):
                expected = compiled.__wrapped__(*clone(args))
        except (ArithmeticError, ValueError, TypeError):
            assert_fails_alike(compiled, *args)
        else:
            with np.errstate(all="ignore"):
                assert_same_number(compiled(*args), expected)


@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "**"])
def test_a_complex_number_takes_a_float64_for_a_float(symbol):
    sweep(f"(1 + 2j) {symbol} x[0]", [0.0, 2.5, -3.0])
    sweep(f"((1 + 2j) {symbol} x[0]) * np.ones(2, np.float32)", [2.5])


@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "//", "%", "<", "==", ">="])
def test_arithmetic(symbol, evaluator):
    for columns in itertools.product([FLOATS, INTS, [False, True]], repeat=2):
        sweep(f"x.item() {symbol} y.item()", *columns)


@pytest.mark.parametrize(
    ("expression", "columns"),
    [
        ("x.item() ** y.item()", (INTS, SMALL_INTS)),
        ("x.item() << y.item()", (INTS, SMALL_INTS)),
        ("x.item() >> y.item()", (INTS, INTS)),
        ("x.item() & y.item(), x.item() | True", ([*INTS, True], [5, False])),
        ("divmod(x.item(), y.item())", (FLOATS, SMALL_INTS)),
        ("x.item() ** 2", (FLOATS + INTS,)),
        ("x.item() ** -1", (FLOATS + INTS,)),
        ("1 / x.item(), 7 % x.item()", (FLOATS + INTS,)),
        ("-x.item(), abs(x.item()), +x.item()", (FLOATS + INTS + [True],)),
        ("~x.item()", (INTS,)),
        ("x.item() * np.float32(2), np.int8(2) < x.item()", (FLOATS + INTS,)),
        ("x.item() * len(x), x.item() * 1j", (SMALL_INTS,)),
        ("math.log(x[0], y[0])", (FLOATS, FLOATS)),
        ("math.isclose(x[0], y[0], abs_tol=0.5)", (FLOATS, FLOATS)),
        ("round(x[0], 1), round(x.item(), 1)", (FLOATS[:8],)),
        ("math.gamma(x[0])", (FLOATS,)),
        ("np.ones(2, np.uint8) + x.item()", (INTS,)),
        ("np.ones(2, np.uint64) * x.item()", (INTS,)),
        ("np.ones(2, np.uint8) < x.item()", (INTS,)),
        ("np.ones(2, np.float32) * x.item()", (INTS,)),
        ("np.array([x.item(), 1], np.int16)", (INTS + FLOATS,)),
        ("np.full(2, x.item()), np.clip(np.ones(2, np.int8), 0, x.item())", (INTS,)),
    ],
)
def test_other_operators(expression, columns, evaluator):
    sweep(expression, *columns)


@pytest.mark.parametrize(
    "function", ["int", "round", "float", "bool", "math.floor", "math.ceil", "math.trunc"]
)
def test_conversions(function, evaluator):
    narrow = [np.float32(2.5), np.float16(-3.5), np.uint8(200), np.uint64(2**63), True]
    sweep(f"{function}(x[0])", FLOATS + INTS + narrow)
    sweep(f"{function}(x.item())", FLOATS + INTS + narrow)


UNARY = """
    acos acosh asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs isfinite
    isinf isnan lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh
"""


def test_math(evaluator):
    for name in UNARY.split():
        sweep(f"math.{name}(x[0])", [*FLOATS, 3, np.float32(0.1)])
    for name in ("atan2", "copysign", "fmod", "hypot", "nextafter"):
        sweep(f"math.{name}(x[0], y[0])", FLOATS, FLOATS)


def test_powers_of_floats():
    """The evaluator will not do, since `np.power` takes a square root for the exponent 0.5."""
    sweep("x.item() ** y.item()", FLOATS, FLOATS)
    sweep("math.pow(x[0], y[0])", FLOATS, FLOATS)


def test_kernels_compute_them():
    def f(x):
        total, count = float(x.sum()), int(x[0] * 10)
        return x / math.sqrt(total) + count // 3, round(total / count), math.floor(x[1]) ** 2

    check(f, uniform(9))
    assert not host_ops(f, uniform(9))
    compiled = fw.jit(f, strict=True)
    assert kernel_runs(compiled, uniform(9))
    for first in (0.0, -99.0, math.nan):
        assert_fails_alike(compiled, np.array([first, 1.0, 2.0]))


def test_map_calls_as_the_function_would():
    def f(x):
        low, high = map(float, (x.min(), x.max()))
        return (x - low) / (high - low), [*map(math.floor, x[:2])], [*map(np.float32, x[:2])]

    check(f, uniform(9))


def test_the_logarithm_of_a_power_is_whole():
    def f(x):
        return math.log10(x[0]), math.log2(x[1])

    compiled = fw.jit(f, strict=True)
    for power in range(-22, 23):
        assert compiled(np.array([float(f"1e{power}"), 2.0**power])) == (power, power)


@pytest.mark.parametrize(
    "body",
    [
        "return x[int(x[0]) + 1] * 2",
        "return x[: round(x[0] * 2)] * 2",
        "x[int(x[0] * 3)] = 7",
        "x[2] = int(x[0] * 3)",
        "return x[[0, int(x[0])]] * 2",
        "return x.reshape(3, 3)[int(x[0]), x.argmax().item() % 3]",
    ],
)
def test_an_int_is_an_index(body):
    check(function_of(body), uniform(9))


def test_an_index_out_of_range_is_numpys_error():
    compiled = fw.jit(function_of("return x[int(x[0])] * 2"), strict=True)
    compiled(uniform(9))
    assert_fails_alike(compiled, uniform(9) + 20)


@pytest.mark.parametrize(
    "use", ["range(n)", "[1, 2, 3][n]", "f'{n}'", "{n: 1}", "x.sum(axis=n - 1)", "'a' * n"]
)
def test_a_use_in_python_is_named_by_its_line(use):
    f = function_of(f"n = int(x[0])\nx = x * 2\nreturn {use}")
    with pytest.raises(fw.UnsupportedError, match=r"<string>:4: .* needs"):
        fw.jit(f, strict=True)(np.ones(3))
