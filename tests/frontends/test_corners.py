"""Corners where kernels once differed from NumPy. Each result must have NumPy's bits."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import fusewright as fw
from tests.frontends.compare import clone, from_source
from tests.fuzz.differential.verdict import check

NAN, INF = np.nan, np.inf
MATRIX = np.arange(12).reshape(3, 4)

CASES = {
    "an optimized einsum of bfloat16": (
        "np.einsum('ij,kj', x, x, optimize=True), np.einsum('ij,ij->i', x, x, optimize=True)",
        MATRIX.astype(bfloat16),
    ),
    "an optimized einsum with no axes": ("np.einsum('ij,ij', x, x, optimize=True),", MATRIX / 2),
    "an optimized einsum of two dtypes": (
        "np.einsum('ij,k->k', x, y, optimize=True),",
        MATRIX > 3,
        np.arange(3.0),
    ),
    "products of float16 in an einsum": (
        "np.einsum('i,i', x, y), np.einsum('i,i,i->i', x, y, 1 / x)",
        np.float16([300, 300]),
        np.float16([300, -300]),
    ),
    "an einsum with no terms": (
        "np.einsum('ij,k->i', x, y), np.einsum('ij,k->', x, y)",
        np.array([[INF, 1], [NAN, 2]]),
        np.zeros(0),
    ),
    "a float16 sum with an initial value": (
        "x.sum(initial=-2048), y.prod(initial=2**-10)",
        np.float16([2048, 1]),
        np.float16([512, 512]),
    ),
    "tiles of an empty, read-only array": (
        "z = np.broadcast_to(x, (2, 0, 4)); np.tile(z, 0), np.tile(z, (2, 1, 3, 1)), np.tile(z, 1)",
        np.zeros((0, 4)),
    ),
    "a mean in a narrower dtype": (
        "x.mean(dtype=np.float16), y.mean(dtype=np.float16)",
        np.float32([70_000, -70_000]),
        np.float32([2049, -2048]),
    ),
    "comparisons of complex scalars": (
        "x[0] > 0, 2 >= x[0], x[1] < x[0], x[0, ...] > 0, np.greater(x[0], 0)",
        np.complex64([complex(1, NAN), 0]),
    ),
    "a complex power whose small part overflows too": (
        "x**y,",
        np.array([1e300 - 1j, 2.0**1000 + 1e-10j]),
        np.array([5.5, 3.25]),
    ),
    "a subnormal part beside a huge one, divided by zero": (
        "x / 0, y / 0",
        np.array([5e-324 - 1e308j, complex(INF, -5e-324)]),
        np.complex64([1e-45 - 3e38j, complex(INF, -1e-45)]),
    ),
    "a complex bound that is a NaN": (
        "x.clip(-1, y),",
        np.arange(-3, 0),
        np.complex64([complex(0.5, NAN), complex(-5, NAN), NAN]),
    ),
    "booleans compared with an int past int64": ("x < 2**63,", MATRIX > 3),
    "a Python float and a bfloat16 in where": (
        "np.where(x > 3, 0.1, x), np.where(x > 3, x, 0.1), np.where(x, x.dtype.type(2), 1)",
        MATRIX.astype(bfloat16),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name):
    source, *arrays = CASES[name]
    fn = from_source(source)

    def call():
        arguments = clone(arrays)
        return arguments, [x for x in arguments if isinstance(x, np.ndarray)]

    tally = check(lambda *x: (fn(*x), {}), lambda _, *x: fn(*x), [call], fw.jit(strict=True))
    assert set(+tally) <= {"raised"}


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.complex64])
@pytest.mark.parametrize(
    "source", ["x.sum(1)", "x.mean(axis=())", "np.nansum(x[0], keepdims=True)"]
)
def test_the_sum_of_one_negative_zero_is_positive(source, dtype):
    fn, x = from_source(source), -np.zeros((3, 1), dtype)
    assert fw.jit(fn, strict=True)(x).tobytes() == fn(x).tobytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_an_unsigned_integer_that_rounds_past_its_range(dtype):
    fn, x = from_source("np.round(x, -1) + 1"), np.array([np.iinfo(dtype).max, 5, 26], dtype)
    np.testing.assert_array_equal(fw.jit(fn, strict=True)(x), fn(x))
