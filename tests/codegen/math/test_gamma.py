"""`gammaln`, whose bound is absolute beside its negative roots."""

import numpy as np
import scipy.special

from fusewright.ir.core.dtypes import DType
from fusewright.ir.op_table import OPS
from tests.codegen.elementwise import applying, assert_same_bits, edge_values, run
from tests.codegen.math.accuracy import sample, worst_error
from tests.codegen.math.test_functions import every_dtype, every_target

SAMPLES = {np.float32: 20_000, np.float64: 300}
GAMMALN = applying(OPS["gammaln"])


@every_dtype
@every_target
def test_within_4_ulp(dtype, target):
    error, operands = worst_error("gammaln", dtype, target, SAMPLES[dtype])
    assert error <= 4, operands


@every_dtype
@every_target
def test_roots_poles_and_infinities_are_scipys(dtype, target):
    x = np.array([1, 2, 0, -0.0, -1, -2, -40, -1e30, np.inf, -np.inf, np.nan], dtype)
    x = np.append(x, np.finfo(dtype).max)
    assert_same_bits(run(GAMMALN, x, target=target), scipy.special.gammaln(x))
    with np.errstate(over="ignore"):
        assert_same_bits(OPS["gammaln"].reference(x), scipy.special.gammaln(x))


@every_dtype
def test_a_result_ignores_the_other_lanes_and_their_number(dtype):
    (x,), _, _ = sample("gammaln", dtype, SAMPLES[dtype])
    x = np.concatenate([x, edge_values(DType.of(dtype))])
    order = np.random.default_rng(0).permutation(len(x))
    alone = run(GAMMALN, x, lanes=1)
    for lanes in (3, 16):
        assert_same_bits(run(GAMMALN, x[order], lanes=lanes), alone[order])
