"""The code of every op that promises NumPy's bits, for every type that it takes."""

import numpy as np
import pytest

from fusewright.codegen import complexes
from fusewright.codegen.math import FUNCTIONS
from fusewright.ir.dtypes import DType
from fusewright.ir.op_table import OPS
from tests.codegen.elementwise import (
    all_combinations,
    applying,
    as_plain_reals,
    assert_same_bits,
    run,
    runnable_targets,
)

EXACT_OPS = [op for op in OPS.values() if op.name not in FUNCTIONS]


def signatures(op):
    for dtype in DType:
        if dtype.is_complex and op.name in (*complexes.FUNCTIONS, "absolute"):
            continue
        dtypes = (DType.BOOL, dtype, dtype) if op.name == "where" else (dtype,) * op.arity
        try:
            op.result_type(*dtypes)
        except ValueError:
            continue
        yield dtypes


def check(op, **options):
    for dtypes in signatures(op):
        operands = all_combinations(*dtypes)
        with np.errstate(all="ignore"):
            expected = op.reference(*operands)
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
def test_float_division_matches_numpy_at_every_ratio(name, dtype):
    rng = np.random.default_rng(0)
    x, y = (rng.standard_normal((2, 50_000)) * 2 ** rng.uniform(0, 60, (2, 50_000))).astype(dtype)
    assert_same_bits(run(applying(OPS[name]), x, y), getattr(np, name)(x, y))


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
