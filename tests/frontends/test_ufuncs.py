"""Every ufunc of NumPy's, found by introspection, and the five of SciPy's that have kernels."""

import itertools

import numpy as np
import pytest
import scipy.special

from fusewright.frontends.numpy import jit, trace
from fusewright.ir.core.dtypes import DType
from fusewright.ir.core.exprs import HostOp
from tests.codegen.elementwise import all_combinations, assert_same_bits
from tests.frontends.compare import (
    check,
    check_error,
    clone,
    compare,
    from_source,
    integers,
    uniform,
)

# `isnat` takes no numbers, and `matmul` is left to BLAS.
UFUNCS = sorted(
    {x for x in vars(np).values() if isinstance(x, np.ufunc)} - {np.isnat, np.matmul}
    | {getattr(scipy.special, name) for name in ("erf", "erfc", "expit", "logit", "ndtr")},
    key=lambda ufunc: ufunc.__name__,
)
every_ufunc = pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)

FUSED = """
np.arctan2(x, y) + np.hypot(x, 1), np.arcsinh(x.sum()), np.logaddexp(x, -y), np.degrees(x)
np.modf(x), np.frexp(x), np.divmod(i, 2), divmod(x, y), divmod(7, i), divmod(x.sum(), 2)
np.modf(x, out=(x, None)), np.frexp(y, y), np.divmod(i, 2, dtype=np.float32)
np.divmod(x, y, out=(x, y[None] + x)), np.modf(y, out=(None, x)), np.frexp(i)
m = x > 1; np.divmod(x, y, out=(x, x.copy()), where=m), np.ldexp(x, i[0]), np.ldexp(y, -2)
i**i, 2**i, i**0, i**70, i.sum() ** i.sum(), np.float_power(i, -i), np.gcd(i, 6), np.lcm.outer(i, i)
u = i.astype(np.uint64); u > -1, -1 == u, i < 2**63, u >= -i, u**u
np.pad(np.logaddexp(-x, -y), 2) + 1, np.logaddexp2(-x, -y).sum(0), np.pad(np.gcd(i, 6) ** i, 1)
np.vecdot(x, y), np.vecdot(x, x, axis=0), np.vecdot(y, y), np.vecdot(x * 1j, x + 1j)
np.vecdot(x, y, out=x[:, 0]), np.vecdot(x > 1, y > 1), np.vecdot(x[:, :0], y[:0])
np.matvec(x * 1j, y), np.vecmat(y * 1j, x.T), np.matvec(x, x), np.vecmat(x.T, x)
"""

ERRORS = """
x += 1; i ** (i - 5)
i ** -1
2 ** -i, 0
i **= -i; i
np.power(i, -i); x
np.modf(x, out=x)
np.modf(x, out=(x,))
np.modf(x, out=(x, y))
np.frexp(x, out=(x, x > 0))
np.ldexp(x, y)
np.vecdot(x, y[:1])
np.vecdot(x, y, axis=1)
"""


def arguments():
    return uniform(4, 6), uniform(6, seed=1), integers(5)


def has_host_op(fn, *args):
    return any(isinstance(op, HostOp) for op in trace(fn, *args).ops)


@every_ufunc
def test_no_real_loop_is_a_host_op(ufunc):
    loops = [[np.dtype(code) for code in loop[: ufunc.nin]] for loop in ufunc.types]
    supported = {dtype.numpy for dtype in DType if not dtype.is_complex}
    real = [loop for loop in loops if supported.issuperset(loop)]
    assert real
    for loop in real:
        operands = [integers(3, 3, dtype=dtype) for dtype in loop]
        assert not has_host_op(lambda *operands: ufunc(*operands), *operands), loop


@every_ufunc
def test_every_ufunc_promotes_as_in_numpy(ufunc, evaluator):
    arrays = [integers(2, 2, dtype=dtype) for dtype in ("?", "i4", "u8", "i8", "f4", "f8")]
    numbers = [] if ufunc.signature else [2, 2.5, True, np.float32(3)]
    compiled = jit(lambda *operands: ufunc(*operands), strict=True)
    for operands in itertools.product(arrays, *[arrays + numbers] * (ufunc.nin - 1)):
        try:
            with np.errstate(all="ignore"):
                ufunc(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                compiled(*operands)
        else:
            compare(compiled, *operands)


@pytest.mark.parametrize("source", FUSED.strip().splitlines())
def test_fused(source):
    check(from_source(source), *arguments())
    assert not has_host_op(from_source(source), *arguments())


@pytest.mark.parametrize("source", ERRORS.strip().splitlines())
def test_errors_are_numpys_and_leave_the_same_arguments(source):
    check_error(from_source(source), *arguments(), kinds=(TypeError, ValueError))


def test_a_negative_exponent_is_found_in_a_later_call():
    compiled = jit(lambda x, y: x**y + 1, strict=True)
    x, y = integers(1001, dtype=np.int16), integers(1001, dtype=np.int16, seed=1)
    compare(compiled, -x, y)
    y[-1] = -1
    with pytest.raises(ValueError, match="negative integer powers"):
        compiled(x, y)
    compare(compiled, x[:-1], y[:-1])


@pytest.mark.parametrize("ufunc", [np.logical_and, np.logical_or, np.logical_xor])
def test_a_logical_ufunc_takes_only_integers_that_fit_int64(ufunc):
    compiled, x = jit(lambda x, n: ufunc(x, n), strict=True), integers(9)
    for n in 3, 0, 2**63 - 1, -(2**63):
        compare(compiled, x, n)
    for n in 2**63, -(2**63) - 1:
        with pytest.raises(OverflowError):
            compiled(x, n)
    with pytest.raises(OverflowError):
        jit(lambda x: ufunc(2**63, x), strict=True)(x)


def test_a_negative_exponent_outside_the_mask_is_no_error():
    compiled = jit(lambda x, y: np.power(x, y, out=x, where=y >= 0), strict=True)
    compare(compiled, integers(9), integers(9, seed=1) - 4)


@pytest.mark.parametrize(
    ("source", "dtypes"),
    [
        ("x < y, x <= y, x == y, x != y, y < x, y <= x, x > y, x >= y", ["int64", "uint64"]),
        ("x < y, y == x, x >= y", ["int8", "uint64"]),
        ("x ** (y & 127), x ** np.maximum(y, 0)", ["int8", "int8"]),
        ("x ** np.maximum(y, 0), *divmod(x, y)", ["int64", "int64"]),
        ("*np.modf(x), *np.frexp(x), *divmod(x, y), np.radians(x)", ["float32", "float32"]),
        ("*np.modf(x), *np.frexp(x), *divmod(x, y), np.degrees(x)", ["float64", "float64"]),
    ],
)
def test_composed_ufuncs_give_numpys_bits(source, dtypes):
    fn, operands = from_source(source), all_combinations(*map(DType, dtypes))
    with np.errstate(all="ignore"):
        pairs = zip(jit(fn, strict=True)(*operands), fn(*clone(operands)), strict=True)
    for got, expected in pairs:
        assert_same_bits(got, expected)
