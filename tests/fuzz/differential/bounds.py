"""How far one operation may be from NumPy's bits. This file is copied into each failure's script.

Each public function takes the operands of an operation, and returns None if the result must have
NumPy's bits, or else a `Bound`. The bounds are those of docs/reference/numerics.md.
"""

import functools
import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from scipy.spatial import distance

from tests.fuzz.differential.values import is_float

_EXACT_IF_COMPLEX = """add subtract negative positive conjugate rint equal not_equal less less_equal
    greater greater_equal isnan isinf isfinite logical_and logical_or logical_xor logical_not"""
_EXACT_IF_REAL = """multiply divide floor_divide remainder fmod divmod sqrt square reciprocal floor
    ceil trunc sign absolute fabs modf frexp ldexp nextafter spacing heaviside degrees radians
    deg2rad rad2deg copysign signbit"""
_EXTREMES = ("maximum", "minimum", "fmax", "fmin")
_CLASSIFIERS = ("isnan", "isinf", "isfinite", "signbit")
_WIDE_EPSILON = np.finfo(np.longdouble).eps


class Unspecified(Exception):
    """NumPy itself promises nothing for these operands."""


class Bound(NamedTuple):
    truth: Any  # The result, computed in extended precision.
    radius: Any  # Negative where NumPy's bits are due, and infinite where anything goes.
    signs_zeros: bool = False  # Whether a zero must have the sign of `truth`.
    is_vague: Any = False  # Where any result will do that is not finite.


def widen(x):
    x = np.asarray(x)
    if x.dtype == ml_dtypes.bfloat16:
        x = x.astype(np.float32)
    return x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)


def limits(dtype):
    """The spacing of floats at 1 and at 0, and the largest."""
    info = ml_dtypes.finfo(dtype)
    return (np.longdouble(float(x)) for x in (info.eps, info.smallest_subnormal, info.max))


def _ulp(x, dtype):
    epsilon, least, _ = limits(dtype)
    size = np.where(np.isfinite(x) & (x != 0), abs(x), least)
    return np.maximum(np.ldexp(epsilon, np.frexp(size)[1] - 1), least)


def _finite(x):
    """The magnitudes of `x`, with the parts that are not finite left out."""
    return abs(np.nan_to_num(x, posinf=0, neginf=0))


def _carried(dtype):
    """The limits of the type in which sums and products are carried."""
    return limits(np.promote_types(dtype, np.float32))


def cast(x, dtype):
    if is_float(np.asarray(x).dtype) and np.dtype(dtype).kind in "iu":
        whole, info = np.trunc(widen(x).real), np.iinfo(dtype)
        if not ((whole >= info.min) & (whole < float(info.max + 1))).all():
            raise Unspecified("an integer cast of a float that is out of range")


def exact(bound):
    """For an operation inside an expression, which can have no witness."""
    if bound:
        raise Unspecified("an inexact operation has no witness")


def assignment(target, source):
    cast(source, target.dtype)
    # NumPy copies in place between overlapping vectors, and gets it right only if steps are equal.
    if np.ndim(source) == target.ndim == 1 and np.shares_memory(source, target):
        steps = source.strides[0], target.strides[0]
        if steps[0] != steps[1] and steps[0] * steps[1] >= 0:
            raise Unspecified("an assignment between vectors that overlap at different steps")


def masking(target, mask):
    if np.shares_memory(target, mask):
        is_itself = (mask.ctypes.data, mask.strides) == (target.ctypes.data, target.strides)
        if not is_itself:
            raise Unspecified("NumPy reads a mask while it writes to it, and may run out of bounds")


def any_zero(result, *operands):
    """`result` is picked from `operands` by order, which does not tell the two zeros apart."""
    if is_float(np.asarray(result).dtype):
        if (
            np.iscomplexobj(result)
            and np.size(result) < operands[0].size
            and np.isnan(result).any()
        ):
            return Bound(widen(result), 0, is_vague=np.isnan(result))  # Nor two NaNs.
        parts = [part for x in map(widen, operands) for part in (x.real, x.imag)]
        if any((np.signbit(part) & (part == 0)).any() for part in parts):
            return Bound(widen(result), 0)
    return None


def elementwise(ufunc, operands, dtype=None, out=None, where=True):
    name = ufunc.__name__
    types = [type(x) if type(x) in (int, float, complex) else np.asarray(x).dtype for x in operands]
    signature = (*[None] * ufunc.nin, *[dtype and np.dtype(dtype)] * ufunc.nout)
    loop = ufunc.resolve_dtypes((*types, *[None] * ufunc.nout), signature=signature)
    is_cast_under_a_mask = out is not None and where is not True and out.dtype != loop[-1]
    if is_cast_under_a_mask and any(np.may_share_memory(out, x) for x in (*operands, where)):
        raise Unspecified("NumPy may cast the elements outside the mask too, against its manual")
    if name in _CLASSIFIERS and out is not None and out.dtype == bool and not out.flags.forc:
        raise Unspecified("NumPy 2.4's vector loops for these misread the strides of `out`")
    if not is_float(loop[0]) or name in _EXACT_IF_COMPLEX.split():
        return None
    operands = [np.asarray(x).astype(each) for x, each in zip(operands, loop, strict=False)]
    if name in ("copysign", "signbit") and np.isnan(operands[-1]).any():
        raise Unspecified("the sign of a NaN")
    if loop[0].kind != "c" and name in _EXACT_IF_REAL.split():
        return None
    if name in _EXTREMES:
        bound = any_zero(ufunc(*operands), *operands)
    elif name in ("erf", "erfc", "ndtr"):
        bound = _error_function(ufunc, *operands, loop[-1])
    else:
        bound = _function(ufunc, list(map(widen, operands)), loop[-1])
    if out is not None and out.dtype != loop[-1]:
        exact(bound)
    return bound and bound._replace(radius=np.where(where, bound.radius, -1))


def _function(ufunc, operands, dtype):
    truth, name = ufunc(*operands), ufunc.__name__
    radius = (1.5 if dtype.itemsize == 2 else 4) * _ulp(truth, dtype)
    scale = _finite(truth)  # The reference is rounded too, and some of its formulas cancel.
    if name.startswith("logaddexp"):
        scale = scale + _finite(np.maximum(*operands))
    if operands[0].dtype.kind != "c":
        return Bound(truth, radius + 8 * _WIDE_EPSILON * scale, signs_zeros=True)

    *_, largest = limits(dtype)
    are_finite = functools.reduce(np.logical_and, map(np.isfinite, operands))
    is_free = are_finite & (abs(truth) > largest) & (name in ("multiply", "square"))
    is_power = "power" in name
    if name == "log1p":
        scale = scale + 1
    elif name == "expm1":  # C99 has none, and NumPy's loses the limits that `exp` has.
        truth = np.where(are_finite & np.isfinite(truth), truth, np.exp(operands[0]) - 1)
        scale = scale + _finite(operands[0])
    elif is_power or name == "exp2":
        angle = abs(operands[0] if name == "exp2" else operands[1] * np.log(operands[0]))
        scale, is_free = scale * (1 + _finite(angle)), ~(angle < 2**16) & (operands[0] != 0)
    radius = np.where(is_free, np.inf, radius + 8 * _WIDE_EPSILON * scale)
    # C99 leaves open the sign of an infinity beside a NaN.
    is_vague = ~are_finite & np.isnan(truth)
    # Any error in one part is small beside a magnitude that even `truth` cannot hold.
    return Bound(truth, radius, is_vague=is_vague | (are_finite & ~np.isfinite(truth) & is_power))


def _error_function(ufunc, x, dtype):
    """SciPy has only float64, loses digits in the tail, and underflows early."""
    x = x.astype(np.float64)
    truth = widen(ufunc(x))
    doubt = (8 + 2 * _finite(widen(x)) ** 2 * (truth < 0.5)) * _ulp(truth, np.float64)
    doubt += np.finfo(np.float64).tiny * (ufunc.__name__ != "erf")
    return Bound(truth, 4 * _ulp(truth, dtype) + doubt, signs_zeros=True)


def _prepared(function, operands, dtype):
    """The result's dtype, and the operands in extended precision if that is a float."""
    dtype = np.dtype(dtype or np.asarray(function(*operands)).dtype)
    for x in operands:
        cast(x, dtype)
    if not is_float(dtype):
        return dtype, None
    is_narrowed = [not np.can_cast(np.asarray(x).dtype, dtype) for x in operands]
    return dtype, [
        widen(np.asarray(x).astype(dtype) if narrows else x)
        for x, narrows in zip(operands, is_narrowed, strict=True)
    ]


def total(function, operands, dtype=None, divides=False, is_pairwise=True):
    """`function` adds up the elements of one operand, or products of the elements of several."""
    dtype, wide = _prepared(function, operands, dtype)
    if wide is None:
        return None
    truth, mass = function(*wide), abs(function(*map(_finite, wide)))
    count = math.prod(max(x.size, 1) for x in wide)
    epsilon, least, largest = _carried(dtype)
    if not divides and is_pairwise and dtype.itemsize > 2:
        are_halves = all((_finite(part) % 0.5 == 0).all() for part in (wide[0].real, wide[0].imag))
        if are_halves and (mass * epsilon < 0.5).all():  # No order of the terms rounds.
            return None
    steps = 15 + math.log2(count) if is_pairwise else np.real(function(*map(np.ones_like, wide)))
    steps = len(wide) * (steps + 3)  # The 3 are for conversions, products and a division.
    peaks = [_finite(x).max(initial=1) for x in wide]
    radius = steps * epsilon / 2 * mass + _ulp(truth, dtype) / 2
    if len(wide) > 1 or divides:  # A product can underflow.
        radius = radius + least * count * (math.prod(peaks) if len(wide) > 2 else 1)
    reach = math.prod(peaks) * count if len(wide) > 1 or divides else mass
    # With products, whether an infinity turns into a NaN depends on their order.
    is_vague = ~np.isfinite(truth) & (len(wide) > 1 or (divides and dtype.kind == "c"))
    return Bound(truth, np.where(reach < largest / 2, radius, np.inf), is_vague=is_vague)


def contraction(function, operands, result):
    """A sum of products, which BLAS may add up in order. It may also be only a view."""
    if np.may_share_memory(result, operands[0]):
        return None
    return total(function, operands, result.dtype, is_pairwise=False)


def estimate(expected, scale, ulps):
    """For a function with no wider form. `ulps` of `scale` cover the library's error and ours."""
    epsilon, least, _ = limits(np.asarray(expected).dtype)
    return Bound(widen(expected), ulps * (epsilon * _finite(widen(scale)) + least))


def covariance(expected, x):
    count, peaks = x.shape[1], _finite(widen(x)).max(1, initial=0)
    scale = np.outer(peaks, peaks).reshape(np.shape(expected))
    bound = estimate(expected, scale, 8 * count + 40)
    is_safe = 8 * count * scale.max(initial=0) < np.finfo(np.float64).max
    return Bound(bound.truth, bound.radius if is_safe else np.inf, is_vague=~np.isfinite(expected))


def distances(x, y, metric):
    expected = distance.cdist(x, y, metric)
    return estimate(expected, expected, x.shape[1] + 20)


def log_gamma(expected, x):
    """SciPy subtracts logarithms, and overflows at a subnormal `x` and a little early."""
    size = _finite(widen(x))
    bound = estimate(expected, _finite(widen(expected)) + 1 + size * np.log1p(size), 16)
    is_free = (size > 2.55e305) | ((size > 0) & (size < np.finfo(np.float64).tiny))
    return bound._replace(radius=np.where(is_free, np.inf, bound.radius))


def log_sum(expected, x, axis):
    peaks = _finite(widen(x).max(axis, initial=-np.inf))
    return estimate(expected, peaks + 1 + math.log(x.size + 1), 32)


def product(function, x, dtype=None):
    dtype, wide = _prepared(function, [x], dtype)
    if wide is None:
        return None
    (x,), (epsilon, least, largest) = wide, _carried(dtype)
    truth, sizes = function(x), np.where(np.isfinite(x) & (x != 0), abs(x), 1)
    count = x.size / max(np.size(truth), 1) + 1
    radius = 2 * count * epsilon * _finite(truth) + _ulp(truth, dtype) / 2
    is_safe = abs(function(np.maximum(sizes, 1))) < largest / 4  # In every order of the factors.
    is_safe &= abs(function(np.minimum(sizes, 1))) > 4 * least / epsilon
    is_vague = ~np.isfinite(truth) & (dtype.kind == "c")
    return Bound(truth, np.where(is_safe, radius, np.inf), is_vague=is_vague)


def spread(function, x, is_root):
    """`function` is a variance in two passes. With `is_root`, the operation takes its root."""
    dtype = np.asarray(function(x)).dtype
    x, (epsilon, least, largest) = widen(x), _carried(dtype)
    truth, peak = function(x), _finite(x).max(initial=0)
    error = (20 + math.log2(x.size + 1)) * epsilon / 2
    radius = error * _finite(truth) + 2 * (error * peak) ** 2 + 4 * least  # The mean's error too.
    if is_root:
        radius, truth = np.fmin(np.sqrt(radius), radius / np.sqrt(truth)), np.sqrt(truth)
    radius = np.where(4 * x.size * peak**2 < largest, radius + _ulp(truth, dtype), np.inf)
    return Bound(truth, radius, is_vague=~np.isfinite(truth))


def norm(function, x, power):
    """As in NumPy, the powers and their sum are of the result's dtype."""
    dtype = np.asarray(function(x)).dtype
    x, (epsilon, least, largest) = widen(x), limits(dtype)
    truth, peak = function(x), _finite(x).max(initial=0)
    steps = 3 if dtype.itemsize == 2 else 16 + math.log2(x.size + 1) / 2
    steps += abs(np.log(_finite(truth) + least)) * (power > 2)  # The exponent 1/3 is rounded.
    radius = steps * epsilon * _finite(truth) + (x.size * least) ** (1 / power)
    is_safe = 2 * x.size * peak**power < largest
    return Bound(truth, np.where(is_safe, radius, np.inf), is_vague=np.isnan(x).any())
