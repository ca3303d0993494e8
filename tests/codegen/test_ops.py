"""The code of every op that promises NumPy's bits, for every type that it takes."""

import re

import numpy as np
import pytest

from fusewright.codegen import complexes
from fusewright.codegen.machine import assembly
from fusewright.codegen.math import FUNCTIONS
from fusewright.ir.core.dtypes import DType
from fusewright.ir.op_table import OPS, floats
from fusewright.targets import CpuTarget, cpu_target
from tests.codegen.elementwise import (
    all_combinations,
    applying,
    as_plain_reals,
    assert_same_bits,
    loop_text,
    run,
    runnable_targets,
    signatures,
)
from tests.codegen.math.operands import any_floats

EXACT_OPS = [op for op in OPS.values() if op.name not in (*FUNCTIONS, "gammaln", "softmax_weight")]


def numpy_result(name, *operands):
    with np.errstate(all="ignore"):
        return OPS[name].reference(*operands)


def exact_signatures(op):
    is_rounded = op.name in (*complexes.FUNCTIONS, "absolute")
    return (dtypes for dtypes in signatures(op) if not (is_rounded and dtypes[0].is_complex))


def check(op, **options):
    for dtypes in exact_signatures(op):
        operands = all_combinations(*dtypes)
        expected = numpy_result(op.name, *operands)
        actual = run(applying(op), *operands, **options)
        assert actual.dtype == op.result_type(*dtypes).numpy
        if op.name in ("maximum", "minimum", "fmax", "fmin"):  # Either zero may win.
            np.testing.assert_array_equal(*map(as_plain_reals, (actual, expected)), strict=True)
        else:
            assert_same_bits(actual, expected)


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("op", EXACT_OPS, ids=repr)
def test_vectors_match_numpy(op, target):
    check(op, target=target, lanes=target.vector_bytes // 4)


@pytest.mark.parametrize("op", EXACT_OPS, ids=repr)
def test_scalars_match_numpy(op):
    check(op, lanes=1)


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "left_shift", "right_shift"])
@pytest.mark.parametrize("number", [0, -1, 1, 7, -8, 32])
def test_a_constant_operand_is_folded_without_poison(name, number):
    (x,) = all_combinations(DType.INT32)

    def emit(builder, value):
        return builder.apply(OPS[name], value, builder.constant(number, DType.INT32))

    with np.errstate(all="ignore"):
        assert_same_bits(run(emit, x), getattr(np, name)(x, np.int32(number)))


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", runnable_targets())
def test_float_division_matches_numpy_at_every_ratio(name, dtype, target):
    rng, count = np.random.default_rng(0), 10_000
    y = any_floats(rng, dtype, 4 * count).reshape(4, count)
    whole = np.rint(2 ** rng.uniform(0, 60, count)).astype(dtype)
    with np.errstate(all="ignore"):
        y = np.stack([*y[:3], np.fmod(y[3], np.finfo(dtype).smallest_normal) / whole])
        near = np.nextafter(y[1] * whole, rng.choice([0, np.inf], count).astype(dtype))
        x = np.concatenate([y[0] * whole, near, any_floats(rng, dtype, 2 * count)])
    actual = run(applying(OPS[name]), x, y.ravel(), target=target, lanes=target.vector_bytes // 4)
    assert_same_bits(actual, numpy_result(name, x, y.ravel()))


@pytest.mark.parametrize("name", [*(op.name for op in floats.ROWS), "rad2deg", "deg2rad"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", runnable_targets())
def test_floats_of_every_size_match_numpy(name, dtype, target):
    rng, count, limit = np.random.default_rng(0), 50_000, 3 * np.finfo(dtype).maxexp
    operands = [any_floats(rng, dtype, count) for _ in range(OPS[name].arity)]
    if name == "ldexp":
        operands[1] = rng.integers(-limit, limit, count)
    actual = run(applying(OPS[name]), *operands, target=target, lanes=target.vector_bytes // 4)
    assert_same_bits(actual, numpy_result(name, *operands))


@pytest.mark.parametrize("name", ["gcd", "lcm", "power", "bitwise_count"])
@pytest.mark.parametrize("target", runnable_targets())
def test_random_integers_match_numpy(name, target):
    rng, op = np.random.default_rng(0), OPS[name]
    for dtypes in exact_signatures(op):
        if dtypes[0].kind in "iu":
            *parts, factor = rng.integers(0, 2**64, (op.arity + 1, 2000), np.uint64)
            factor >>= rng.integers(0, 64, 2000, np.uint64)
            operands = [((x >> x % 64) * factor).astype(dtypes[0].numpy) for x in parts]
            actual = run(applying(op), *operands, target=target, lanes=target.vector_bytes // 4)
            assert_same_bits(actual, numpy_result(name, *operands))


@pytest.mark.parametrize(
    "target",
    [cpu_target("x86-64-v2"), CpuTarget("aarch64-unknown-linux-gnu", "generic", "+neon")],
    ids=lambda target: target.cpu,
)
@pytest.mark.parametrize("op", OPS.values(), ids=repr)
def test_no_library_is_called(op, target):
    for dtypes in exact_signatures(op):
        if dtypes[-1] in (DType.FLOAT32, DType.FLOAT64, DType.INT64, DType.UINT8):
            code = assembly(loop_text(applying(op), dtypes, target, lanes=4)[0], target)
            callees = re.findall(r"^\s*(?:callq?|bl|jmp|b)\s+(\S+)", code, re.MULTILINE)
            assert set(callees) <= set(re.findall(r"^(\S+):", code, re.MULTILINE))


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
@pytest.mark.parametrize("number", [0.0, 0.1, 0.25, 1.0, -2.0, 2.0**100])
def test_float_division_by_a_constant(name, number):
    (x,) = all_combinations(DType.FLOAT32)

    def emit(builder, value):
        return builder.apply(OPS[name], value, builder.constant(number, DType.FLOAT32))

    with np.errstate(all="ignore"):
        assert_same_bits(run(emit, x), getattr(np, name)(x, np.float32(number)))


def test_a_multiply_and_an_add_are_not_contracted():
    a, b, c = np.random.default_rng(0).standard_normal((3, 1000), dtype=np.float32)

    def emit(builder, a, b, c):
        return builder.apply(OPS["add"], builder.apply(OPS["multiply"], a, b), c)

    assert_same_bits(run(emit, a, b, c), a * b + c)
