import re

import numpy as np
import pytest

from fusewright.codegen.machine import assembly
from fusewright.codegen.math import FUNCTIONS
from fusewright.ir.dtypes import DType
from fusewright.ir.op_table import OPS
from fusewright.targets import CpuTarget, cpu_target
from tests.codegen.elementwise import (
    all_combinations,
    applying,
    assert_same_bits,
    loop_text,
    run,
    runnable_targets,
)
from tests.codegen.math.accuracy import (
    exact_results,
    numpy_function,
    sample,
    ulp_errors,
    worst_error,
)
from tools import fit_coefficients

SAMPLES = {np.float32: 100_000, np.float64: 2_000}

every_function = pytest.mark.parametrize("name", FUNCTIONS)
every_dtype = pytest.mark.parametrize("dtype", SAMPLES)
every_target = pytest.mark.parametrize("target", runnable_targets())


@every_function
@every_dtype
@every_target
def test_within_4_ulp_over_the_whole_range(name, dtype, target):
    error, operands = worst_error(name, dtype, target, SAMPLES[dtype])
    assert error <= 4, operands


@every_function
@every_dtype
@every_target
def test_special_values(name, dtype, target):
    operands = all_combinations(*[DType.of(dtype)] * OPS[name].arity)
    actual = run(applying(OPS[name]), *operands, target=target)
    with np.errstate(all="ignore"):
        rounded, rest = exact_results(name, operands)
        expected = rounded.astype(dtype)
    assert ulp_errors(actual, rounded, rest).max() <= 4
    plain = np.isin(expected, [0, 1, -1]) | ~np.isfinite(expected)
    assert_same_bits(actual[plain], expected[plain])


@every_function
@every_dtype
def test_a_result_ignores_the_other_lanes_and_their_number(name, dtype):
    operands, _, _ = sample(name, dtype, SAMPLES[dtype])
    order = np.random.default_rng(0).permutation(len(operands[0]))
    alone = run(applying(OPS[name]), *operands, lanes=1)
    for lanes in (3, 8, 40, 64):
        shuffled = run(applying(OPS[name]), *(x[order] for x in operands), lanes=lanes)
        assert_same_bits(shuffled, alone[order])


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
@every_dtype
@every_target
def test_bounded_functions_never_pass_one(name, dtype, target):
    x = np.linspace(-21, 21, 1_000_001, dtype=dtype)
    assert np.abs(run(applying(OPS[name]), x, target=target)).max() <= 1


@pytest.mark.parametrize("name", ["exp", "expm1"])
@every_dtype
@every_target
def test_overflow_starts_at_the_right_float(name, dtype, target):
    edge = np.log(np.finfo(dtype).max)
    x = edge + np.arange(-4, 5, dtype=dtype) * np.spacing(edge)
    with np.errstate(over="ignore"):
        expected = numpy_function(name)(x.astype(np.float64)).astype(dtype)
    assert_same_bits(np.isinf(run(applying(OPS[name]), x, target=target)), np.isinf(expected))


@pytest.mark.parametrize("name", ["sin", "cos"])
@every_target
def test_the_float64_nearest_to_a_multiple_of_half_pi(name, target):
    x = np.array([6381956970095103 * 2.0**797])
    actual = run(applying(OPS[name]), x, target=target)
    assert ulp_errors(actual, *exact_results(name, [x])).max() <= 4


@every_dtype
@every_target
def test_powers_that_a_float_can_hold_are_exact(dtype, target):
    limit = 2 ** np.finfo(dtype).nmant
    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(53) if abs(x**y) < limit]
    cases += [(x * x, 0.5, x) for x in range(2000)] + [(2, y, 2.0**y) for y in range(-149, 128)]
    x, y, expected = np.array(cases, dtype).T
    assert_same_bits(run(applying(OPS["power"]), x, y, target=target), expected)


@every_function
@pytest.mark.parametrize(
    "target",
    [
        cpu_target("x86-64-v2"),
        cpu_target("x86-64-v4"),
        CpuTarget("aarch64-unknown-linux-gnu", "generic", "+neon"),
    ],
    ids=lambda target: target.cpu,
)
def test_no_library_is_called(name, target):
    for dtype in (DType.FLOAT32, DType.FLOAT64):
        text, _ = loop_text(applying(OPS[name]), [dtype] * OPS[name].arity, target, lanes=8)
        callees = re.findall(r"^\s*(?:callq?|bl)\s+(\S+)", assembly(text, target), re.MULTILINE)
        assert {callee.lstrip("_") for callee in callees} <= {"payne_hanek"}


def test_the_coefficients_are_what_the_tool_writes():
    assert fit_coefficients.OUTPUT.read_text() == fit_coefficients.module_text()
