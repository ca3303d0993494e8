"""Measures the math library's error. Run it for the table in docs/numerics.md:

python -m tests.codegen.math.accuracy
"""

import functools

import mpmath
import numpy as np
import scipy.special

from fusewright.codegen.math import FUNCTIONS
from fusewright.ir.op_table import OPS
from tests.codegen.elementwise import applying, run, runnable_targets


def any_floats(rng, dtype, count):
    """Random bits: every exponent is as likely as any other."""
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def unary_operands(name, rng, dtype, count):
    info = np.finfo(dtype)
    signs = rng.choice([-1, 1], count)
    parts = [any_floats(rng, dtype, count), signs * 2 ** rng.uniform(-30, 5, count)]
    parts.append(rng.uniform(-2, 2, count))
    if name in ("exp", "expm1"):
        parts.append(rng.uniform(np.log(info.smallest_subnormal) - 2, np.log(info.max) + 2, count))
    elif name in ("sin", "cos"):  # Next to multiples of pi/2, nearly every bit cancels.
        parts.append(np.rint(2 ** rng.uniform(0, 24, count)) * (np.pi / 2))
        parts.append(2 ** rng.uniform(0, 24, count))
    elif name in ("log", "log1p"):
        parts.append((1 if name == "log" else -1) + signs * 2 ** rng.uniform(-54, 0, count))
        parts.append(info.smallest_normal * rng.uniform(0, 2, count))
    else:
        parts.append(rng.uniform(-7, 7, count))
    return [np.concatenate([part.astype(dtype) for part in parts])]


def power_operands(rng, dtype, count):
    """Bases of every size, with exponents that take the result over its whole range."""
    info = np.finfo(dtype)
    near_one = 1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, -1, count)
    bases = [np.abs(any_floats(rng, dtype, count)), near_one, rng.uniform(0.5, 2, count)]
    x = np.concatenate([base.astype(dtype) for base in bases])
    y = rng.uniform(info.minexp - info.nmant - 3, info.maxexp + 2, len(x)) / np.log2(x)
    small_x, small_y = rng.uniform(-9, 9, count), rng.integers(-30, 30, count)
    return [np.concatenate(pair).astype(dtype) for pair in ((x, small_x), (y, small_y))]


def numpy_function(name):
    return scipy.special.erf if name == "erf" else getattr(np, name)


def exact_results(name, operands):
    """The results rounded to float64, and what that rounding left over, in its own ulp."""
    wide = [operand.astype(np.float64) for operand in operands]
    rounded = numpy_function(name)(*wide)
    rest = np.zeros_like(rounded)
    if operands[0].dtype == np.float64:
        with mpmath.workprec(120):
            for i in np.flatnonzero(np.isfinite([rounded, *wide]).all(axis=0) & (rounded != 0)):
                exact = getattr(mpmath, name)(*(mpmath.mpf(operand[i]) for operand in wide))
                rest[i] = (exact - rounded[i]) / np.spacing(abs(rounded[i]))
    return rounded, rest


@functools.cache
def sample(name, dtype, count):
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        if name == "power":
            operands = power_operands(rng, dtype, count)
        else:
            operands = unary_operands(name, rng, dtype, count)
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


def worst_error(name, dtype, target, count):
    """The largest error in ulp, and the operands that have it."""
    operands, rounded, rest = sample(name, dtype, count)
    errors = ulp_errors(run(applying(OPS[name]), *operands, target=target), rounded, rest)
    return errors.max(), [operand[errors.argmax()] for operand in operands]


if __name__ == "__main__":
    for name in FUNCTIONS:
        for dtype, count in ((np.float32, 2_000_000), (np.float64, 30_000)):
            errors = [
                f"{target.id} {worst_error(name, dtype, *target.values, count)[0]:.2f}"
                for target in runnable_targets()
            ]
            print(name, dtype.__name__, *errors, sep="\t")
        sample.cache_clear()
