"""Every row of the op table and every cast, as PTX."""

import re

import ml_dtypes
import numpy as np
import pytest

from fusewright.codegen.math import FUNCTIONS
from fusewright.ir import DType, Fusion, Layout, ops
from fusewright.ir.op_table import OPS
from tests.codegen.elementwise import (
    all_combinations,
    applying,
    as_plain_reals,
    assert_same_bits,
    edge_values,
    run,
    signatures,
)
from tests.codegen.math.accuracy import beside_negative_roots, sample, ulp_errors
from tests.cuda.gpus import emulated, run_fusion

ONLY_ON_A_CPU = "dot_add", "dot_multiply", "dot_pairs", "dot_quads", "softmax_weight"
# Those have `rough_divide`.
WITH_A_LOGARITHM = [*(x for x in FUNCTIONS if x.startswith(("log", "arc"))), "gammaln"]


def on_gpu(gpu, build, *operands):
    """`build` makes the outputs from a tensor for each operand."""
    fusion, count = Fusion(), len(operands[0])
    inputs = [fusion.add_tensor_input(DType.of(x.dtype), Layout.dense([False])) for x in operands]
    for output in build(*inputs):
        fusion.add_output(output)
    arrays = [gpu.cupy.asarray(np.resize(x, -(-count // 8) * 8)) for x in operands]
    results = run_fusion(fusion, arrays)
    return [result.get()[:count] for result in results]


def applied(gpu, name, *operands):
    return on_gpu(gpu, lambda *x: [ops.elementwise(name, *x)], *operands)[0]


@pytest.mark.parametrize(
    "name", [x for x in OPS if x not in (*ONLY_ON_A_CPU, "exp", "rough_divide")]
)
def test_an_op_gives_the_bits_that_a_cpu_does(gpu, name, request):
    """Those have been checked against NumPy and mpmath. Ops take turns with the dtypes."""
    every = list(signatures(OPS[name]))
    turn = every[list(OPS).index(name) % len(every)]
    for dtypes in every if request.config.getoption("--every-dtype") else [turn]:
        operands = all_combinations(*dtypes)
        operands = [x[:: len(x) // 4000 | 1] for x in operands]
        actual, expected = applied(gpu, name, *operands), run(applying(OPS[name]), *operands)
        if name in ("maximum", "minimum", "fmax", "fmin"):  # Either zero may win.
            np.testing.assert_array_equal(*map(as_plain_reals, (actual, expected)), strict=True)
        elif name in WITH_A_LOGARITHM and dtypes[0].part.bits <= 32:
            limits, is_finite = ml_dtypes.finfo(actual.dtype), np.isfinite(expected)
            is_special = ~is_finite | (expected == 0)
            assert_same_bits(actual[is_special], expected[is_special])
            actual, expected = (x[~is_special].astype(np.complex128) for x in (actual, expected))
            np.testing.assert_allclose(actual, expected, 2 * float(limits.eps))
        else:
            assert_same_bits(actual, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_4_ulp(gpu, name, dtype):
    is_quick = dtype is np.float32 and not name.startswith("logaddexp")
    operands, rounded, rest = sample(name, dtype, 1000 if is_quick else 60)
    assert ulp_errors(applied(gpu, name, *operands), rounded, rest).max() <= 4


@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 500), (np.float64, 40)])
def test_gammaln_is_within_its_bound(gpu, dtype, count):
    (x,), rounded, rest = sample("gammaln", dtype, count)
    errors = ulp_errors(applied(gpu, "gammaln", x), rounded, rest)
    assert beside_negative_roots(errors, x, rounded).max() <= 4


def test_exp_at_the_ends_of_its_range(gpu):
    """In float32 it is the hardware's, which the emulator makes as poor as it may be."""
    ends = np.float32([88.72284, 88, -87, -87.33654, -103.97208])
    near = (ends.view(np.int32)[:, None] + np.arange(-300, 300, dtype=np.int32)).view(np.float32)
    x = np.concatenate(
        [near.ravel(), edge_values(DType.FLOAT32), np.linspace(-105, 89, 10**5, dtype="f4")]
    )
    with np.errstate(over="ignore"):
        assert ulp_errors(actual := applied(gpu, "exp", x), np.exp(x.astype(np.float64))).max() <= 4
    assert set(actual[x == 0]) == {1} and set(actual[x < -200]) == {0}


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("source", DType, ids=str)
def test_casts(gpu, source):
    x = edge_values(source)
    results = on_gpu(gpu, lambda x: [ops.cast(ops.copy(x), dtype) for dtype in DType], x)
    for dtype, actual in zip(DType, results, strict=True):
        expected = run(lambda builder, value, dtype=dtype: builder.cast(value, dtype), x)
        is_defined = np.ones(len(x), bool)
        if source.is_inexact and dtype.kind in "iu":
            limits, number = np.iinfo(dtype.numpy), x.real.astype(np.float64)
            is_defined = (number >= limits.min) & (number < limits.max)
        assert_same_bits(actual[is_defined], expected[is_defined])


def test_rough_divide(gpu):
    x, y = np.exp(np.random.default_rng(0).uniform([[-1], [0]], 43, (2, 5000))).astype(np.float32)
    assert ulp_errors(applied(gpu, "rough_divide", x, y), x.astype(np.float64) / y).max() <= 3
    assert not applied(gpu, "rough_divide", x, np.full_like(y, np.inf)).any()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("major", [8, 9])
def test_16_bit_arithmetic_goes_in_pairs_with_numpys_bits(major, dtype):
    def fn(x, y):
        return x + y, x - y, x * y, -x, x * y + x[:1], x.astype(np.float32) + y

    x, y = np.random.default_rng(0).integers(2**16, size=(2, 2**14), dtype="u2").view(dtype)
    with emulated(COMPUTE_CAPABILITY_MAJOR=major) as gpu, np.errstate(all="ignore"):
        for actual, expected in zip(gpu.jit(fn)(x, y), fn(x, y), strict=True):
            assert_same_bits(actual, expected)
        assert not re.search(r"cvt\.rn\.b?f16", gpu.driver.texts[0])


def test_a_multiply_and_an_add_are_not_contracted(gpu):
    a, b, c = np.random.default_rng(0).standard_normal((3, 1000), dtype=np.float32)
    assert_same_bits(gpu.jit(lambda a, b, c: a * b + c)(a, b, c), a * b + c)


def test_philox(gpu):
    operands = np.random.default_rng(0).integers(0, 2**64, (3, 500), np.uint64)
    assert_same_bits(applied(gpu, "philox", *operands), OPS["philox"].reference(*operands))


def test_welford_gives_every_thread_the_same_mean(gpu):
    fusion, x = Fusion(), np.random.default_rng(0).normal(100, 1, (5, 3000)).astype(np.float32)
    tensor = fusion.add_tensor_input(DType.FLOAT32, Layout.of(x))
    mean, squares, _ = ops.welford(tensor, [1])
    fusion.add_output(ops.elementwise("subtract", tensor, ops.broadcast(mean, [1])))
    fusion.add_output(squares)
    array = gpu.cupy.asarray(x)
    centred, squares = gpu.fetch(run_fusion(fusion, [array]))
    assert not np.ptp(x - centred, axis=1).any()
    np.testing.assert_allclose((x - centred)[:, 0], x.mean(1, dtype=np.float64), 3e-7)
    np.testing.assert_allclose(squares, x.var(1, dtype=np.float64) * 3000, 1e-5)
