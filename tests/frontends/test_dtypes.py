"""float16, bfloat16 and complex arrays, from the user's function to the results."""

import itertools
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw
from fusewright import schedule
from fusewright.ir import Parallel
from tests.codegen.elementwise import assert_same_bits
from tests.frontends.compare import check, compare, from_source

HALVES = [np.float16, ml_dtypes.bfloat16]
COMPLEXES = [np.complex64, np.complex128]


def numbers(*shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).uniform(0.5, 2, (2, *shape))
    return (real + 1j * imaginary if dtype in COMPLEXES else real).astype(dtype)


def arguments(dtype):
    return numbers(5, 37, dtype=dtype), numbers(37, dtype=dtype, seed=1), np.array([4, 0, -2])


def run(source, *args):
    return fw.jit(from_source(source), strict=True)(*args)


@pytest.mark.parametrize("dtype", HALVES + COMPLEXES)
@pytest.mark.parametrize(
    "source",
    [
        "x * y + 2, x / 3, x[:, ::-1] - y, x[:, ::2] * 2, x[:, ::7] + 1, x + y[3]",
        "x.T + y[:, None], x[i] * 2, y[i] + 1, np.pad(x, 1, constant_values=2), np.hstack([x, -x])",
        "np.where(x > y, x, 0.5), np.full_like(x, 3), np.ones(4, x.dtype), x.clip(1, 1.5)",
        "x.sum(0), x.prod(0), x.max(1), x.min(), x.mean(0), np.ptp(x, 0), x.any(), x[:0].sum()",
        "x.var(0), x.std(0, ddof=1), x[:, :4].var(1, keepdims=True)",
        "np.exp(x), np.sqrt(x), abs(x), x**2, x**3, x**0.5, x**-1, x**2.5, 2**x",
        "x @ y, np.dot(y, y), np.cumsum(x, 0), np.sort(y), np.outer(y, y)",
        "x[1:, ::3] += y[0]; x[0] = 1; y *= y; x[2, ::9] = 7; x",
        "x.real, x.imag, np.real(y), np.imag(y), x.conj(), np.conj(x), y[0].imag, y[1].conjugate()",
        "np.angle(x), np.angle(y, deg=True), np.iscomplexobj(x), np.isreal(x), np.iscomplex(y)",
        "x.astype(bool), x.astype(np.complex64), (x.real * 9).astype(int), i.astype(x.dtype)",
    ],
)
def test_agrees_with_numpy(source, dtype):
    check(from_source(source), *arguments(dtype))


@pytest.mark.parametrize("dtype", COMPLEXES)
@pytest.mark.parametrize(
    "source",
    [
        "x.real[1:] = y.imag; x.imag[:, ::2] *= 2; None",
        "x.real = 3; x.imag += y.real; x[1].imag = np.inf; x.real.T",
        "z = np.empty(x.shape, x.dtype); z.real = abs(x); z.imag = 1; z, z.imag",
        "part = x.imag.reshape(-1); x *= 1j; part + 1",
        "np.exp(1j * x.real), x.real * (2 - 3j), np.where(x.real > 1, 1j, x.imag), x == 1 + 1j",
        "x[1, 2] = complex(np.nan, -np.inf); x.round(1), y[0].round(), np.nan_to_num(x, neginf=2)",
        "x[1, 2] = complex(np.inf, np.nan); np.nan_to_num(x, copy=False)",
        "np.linalg.inv(x[:, :5]), np.vdot(y, y), np.linalg.norm(y)",
    ],
)
def test_parts_and_constants(source, dtype):
    check(from_source(source), *arguments(dtype))


@pytest.mark.parametrize("source", ["x[0] = 1j; x", "x += 1j; x", "x.imag = 1; x", "(x * 1j) // 2"])
def test_errors_are_numpys(source):
    with pytest.raises(TypeError):
        run(source, np.ones(3))


@pytest.mark.parametrize("dtype", HALVES + COMPLEXES)
def test_promotion_is_numpys(dtype, evaluator):
    others = [np.ones(3, other) for other in [*"?bBhiLfd", *HALVES, *COMPLEXES]]
    others += [True, 2, 2.5, 1j, np.float64(2), np.complex64(1j), ml_dtypes.bfloat16(2)]
    for ufunc, other in itertools.product([np.multiply, np.less], others):
        compiled = fw.jit(lambda x, y, ufunc=ufunc: ufunc(x, y), strict=True)
        compare(compiled, numbers(3, dtype=dtype), other)


@pytest.mark.parametrize("kind", [complex, *HALVES, *COMPLEXES])
def test_a_new_scalar_argument_needs_no_trace(kind):
    compiled, x = fw.jit(lambda x, a, b: x * a + (1 - b) + 0.25, strict=True), np.arange(9.0)
    compare(compiled, x, *map(kind, numbers(2, dtype=np.dtype(kind).type)))
    traces = fw.stats().traces
    compare(compiled, x, *map(kind, numbers(2, dtype=np.dtype(kind).type, seed=1)))
    assert fw.stats().traces == traces


def test_scalars_of_every_size_reach_one_kernel():
    source = "(x * (1 + 2j) + 3j) * 0.5, (x.astype('e') + 0.1) * 3, x.astype('F') * 7j - 2"
    check(from_source(source), np.arange(40.0))


def test_bfloat16_can_be_named_inside_the_function():
    check(lambda x: x.astype(ml_dtypes.bfloat16) * ml_dtypes.bfloat16(3), np.linspace(0, 1, 50))


@pytest.mark.parametrize("dtype", HALVES + COMPLEXES)
def test_tiled_transposes(dtype):
    x = numbers(150, 131, dtype=dtype)
    check(lambda x, y: x + y.T, x, x.T.copy())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_every_step_is_rounded_and_no_round_trip_is_dropped(dtype, source):
    def steps(x):
        half = x.astype(dtype)
        return x - half.astype(source), (half + 512) - 512, half * half / half

    x = np.geomspace(1e-9, 1e6, 3001).astype(source)
    for pair in zip(fw.jit(steps, strict=True)(x), steps(x), strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("through", [*HALVES, np.complex64])
def test_a_round_trip_that_loses_integers_stays(through):
    x = np.array([1, 2049, 4099, 2**24 + 1], np.int32)[: 4 if through is np.complex64 else 3]
    check(lambda x: x.astype(through).astype(np.complex128), x)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_sums_do_not_stall(dtype, axis):
    x = np.random.default_rng(0).uniform(0, 1, (9001, 7)).astype(dtype)
    x = x.T.copy() if axis == 1 else x
    exact = x.astype(np.float64).sum(axis)
    assert_same_bits(run(f"x.sum({axis})", x), exact.astype(dtype))
    np.testing.assert_allclose(run(f"x.sum({axis}, np.float32)", x), exact, rtol=1e-6)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", ["mean", "var", "std"])
def test_statistics_are_right_where_the_sum_and_the_count_overflow(dtype, name):
    x = np.random.default_rng(0).uniform(100, 900, 200_003).astype(dtype)
    exact = getattr(x.astype(np.float64), name)()
    assert_same_bits(run(f"x.{name}()", x), dtype(exact))


def test_partial_sums_of_float16_are_not_rounded():
    x = np.repeat(np.float16([60_000, -60_000, 0.25]), 4096)
    assert run("x.sum()", x) == 1024


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_long_complex_sums_are_accurate(dtype):
    x = np.full((100_001, 3), 0.1 - 0.7j, dtype)
    exact = 100_001 * complex(x[0, 0])
    np.testing.assert_allclose(run("x.sum(0)", x), exact, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_extrema_break_ties_by_the_imaginary_part_and_keep_nans(dtype):
    real, imaginary = np.random.default_rng(0).integers(-3, 4, (2, 4, 70))
    x = (real + 1j * imaginary).astype(dtype)
    x[1, 40], x[2], x[3] = complex(0, np.nan), complex(-np.inf, -1), complex(np.inf, 1)
    check(from_source("x.max(1), x.min(1), x.max(0)"), x)


@pytest.mark.parametrize("dtype", [np.float16, np.complex64])
@pytest.mark.parametrize("lanes", [1, 3])
def test_any_number_of_lanes(dtype, lanes):
    def by_hand(fusion):
        (out,) = fusion.outputs
        out.split(0, lanes)
        out.parallelize(1, Parallel.VECTOR)
        schedule.propagate(out)
        schedule.inline_most(fusion)

    compare(fw.jit(lambda x: x * x[::-1] + 1, schedule=by_hand), numbers(10, dtype=dtype))


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_contiguous_complex_arrays_need_no_gather_or_scatter(dtype):
    (kernel,) = fw.explain(lambda x: x * x + 1, numbers(1000, dtype=dtype)).kernels
    assert "shufflevector" in kernel.llvm
    assert "gather" not in kernel.llvm
    assert "scatter" not in kernel.llvm


def test_ml_dtypes_is_not_imported_until_it_is_needed():
    code = "import sys, numpy, fusewright; fusewright.jit(lambda x: x + 1)(numpy.ones(3, 'e'))"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'ml_dtypes' not in sys.modules"], check=True
    )
