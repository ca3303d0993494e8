"""Measures the math library's error. Run it for the table in docs/reference/numerics.md:

python -m tests.codegen.math.accuracy [FUNCTION ...]
"""

import functools
import math
import sys

import mpmath
import numpy as np
import scipy.special

from fusewright.codegen.math import FUNCTIONS
from fusewright.ir.op_table import OPS
from tests.codegen.elementwise import applying, run, runnable_targets
from tests.codegen.math.operands import operands_for

BITS = 120


def exact_log_sum(x, y, base):
    """With enough bits for any cancellation."""
    with mpmath.workprec(3 * BITS):
        high, gap = max(x, y), max(-abs(x - y), -2000)
        return high + mpmath.log1p(base**gap) / mpmath.log(base)


# The functions that mpmath does not have under NumPy's or SciPy's name.
EXACT = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "logaddexp": lambda x, y: exact_log_sum(x, y, mpmath.e),
    "logaddexp2": lambda x, y: exact_log_sum(x, y, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "ndtr": mpmath.ncdf,
    "expit": mpmath.sigmoid,
    "logit": lambda x: mpmath.log(x / (1 - x)),
    "gammaln": lambda x: mpmath.loggamma(x).real,
}


def numpy_function(name):
    return getattr(np, name, None) or getattr(scipy.special, name)


def in_doubt(name, operands, estimate):
    """Where NumPy's or SciPy's float64 result is not good enough to measure against."""
    finite = np.isfinite([estimate, *operands]).all(axis=0)
    if name.startswith("logaddexp"):
        cancels = np.abs(estimate) < 1e-4 * np.abs(np.maximum(*operands))
        return finite & (cancels | (operands[0].dtype == np.float64))
    if operands[0].dtype == np.float32:
        return np.zeros_like(finite)
    if name == "gammaln":  # SciPy overflows at a subnormal, and a little early.
        return np.isfinite(operands[0]) & (operands[0] != np.minimum(np.rint(operands[0]), 0))
    if name in ("erfc", "ndtr", "expit"):  # SciPy gives 0 for some subnormal results.
        return finite & (np.abs(operands[0]) < 1000)
    return finite & (estimate != 0) & np.all(operands, axis=0)  # mpmath has no -0.0.


def exact_results(name, operands):
    """The results rounded to float64, and what that rounding left over, in its own ulp."""
    wide = [operand.astype(np.float64) for operand in operands]
    rounded = numpy_function(name)(*wide)
    rest = np.zeros_like(rounded)
    function = EXACT.get(name) or getattr(mpmath, name.replace("arc", "a"))
    with mpmath.workprec(BITS):
        for i in np.flatnonzero(in_doubt(name, operands, rounded)):
            exact = function(*(mpmath.mpf(operand[i]) for operand in wide))
            rounded[i] = exact
            if operands[0].dtype == np.float64:
                rest[i] = (exact - rounded[i]) / math.ulp(rounded[i])
    return rounded, rest


@functools.cache
def sample(name, dtype, count):
    with np.errstate(all="ignore"):
        operands = operands_for(name, np.random.default_rng(0), dtype, count)
        return operands, *exact_results(name, operands)


def ulp_errors(actual, rounded, rest=0):
    """Infinite where a NaN, an infinity or a sign is wrong."""
    with np.errstate(all="ignore"):
        expected = rounded.astype(actual.dtype)
        info = np.finfo(actual.dtype)
        _, exponent = np.frexp(np.maximum(np.abs(rounded), info.smallest_normal))
        errors = np.abs((actual - rounded) / np.ldexp(1.0, exponent - 1 - info.nmant) - rest)
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(expected))] = np.inf
    errors[np.isinf(expected) & (actual == expected) | np.isnan(expected) & np.isnan(actual)] = 0
    return errors


def beside_negative_roots(errors, x, rounded):
    """Where x < 0 and the result is under 1/8, the errors of `gammaln` count in ulp of 1/8."""
    _, exponent = np.frexp(np.where(np.isfinite(rounded), rounded, 1))
    return np.where(x < 0, np.ldexp(errors, np.minimum(exponent + 2, 0)), errors)


def worst_error(name, dtype, target, count):
    """The largest error in ulp, and the operands that have it."""
    operands, rounded, rest = sample(name, dtype, count)
    errors = ulp_errors(run(applying(OPS[name]), *operands, target=target), rounded, rest)
    if name == "gammaln":
        errors = beside_negative_roots(errors, operands[0], rounded)
    return errors.max(), [operand[errors.argmax()] for operand in operands]


def table_row(name):
    """The worst errors in float32 and in float64, each with FMA and without."""
    targets = [target.values[0] for target in runnable_targets()]
    float32_count = 20_000 if name.startswith("logaddexp") else 2_000_000
    for dtype, count in ((np.float32, float32_count), (np.float64, 20_000)):
        errors = {target: worst_error(name, dtype, target, count)[0] for target in targets}
        for has_fma in (True, False):
            yield max((errors[x] for x in targets if x.has_fma == has_fma), default=math.nan)
    sample.cache_clear()


if __name__ == "__main__":
    for name in sys.argv[1:] or [*FUNCTIONS, "gammaln"]:
        print(f"| `{name}` |", *(f"{error:.2f} |" for error in table_row(name)), flush=True)
