"""Random operands for each function: over its whole range, and crowded around its hard cases."""

import numpy as np


def any_floats(rng, dtype, count):
    """Random bits: every exponent is as likely as any other."""
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def small(rng, count, low=-54, high=0):
    """Numbers of either sign, whose binary logarithms are uniform."""
    return rng.choice([-1, 1], count) * 2 ** rng.uniform(low, high, count)


def operands_for(name, rng, dtype, count):
    if name == "power":
        parts = power_parts(rng, dtype, count)
    elif name in ("arctan2", "hypot"):
        parts = point_parts(rng, dtype, count)
    elif name in ("logaddexp", "logaddexp2"):
        parts = log_sum_parts(np.log(2) if name == "logaddexp2" else 1, rng, dtype, count)
    else:
        general = (
            any_floats(rng, dtype, count),
            small(rng, count, -30, 5),
            rng.uniform(-2, 2, count),
        )
        parts = [(x,) for x in (*general, *hard_cases(name, rng, np.finfo(dtype), count))]
    return [
        np.concatenate([x.astype(dtype) for x in column]) for column in zip(*parts, strict=True)
    ]


def hard_cases(name, rng, info, count):
    lowest, highest = np.log(info.smallest_subnormal) - 2, np.log(info.max) + 2
    subnormals = info.smallest_normal * rng.uniform(0, 2, count)
    match name:
        case "exp" | "expm1" | "sinh" | "cosh" | "expit":
            return [rng.uniform(lowest, highest, count)]
        case "exp2":
            return [rng.uniform(lowest, highest, count) / np.log(2)]
        case "sin" | "cos" | "tan":  # Next to multiples of pi/2, nearly every bit cancels.
            sizes = 2 ** rng.uniform(0, 24, (2, count))
            return [np.rint(sizes[0]) * (np.pi / 2), sizes[1]]
        case "log" | "log2" | "log10" | "arccosh" | "cbrt":
            return [1 + small(rng, count), subnormals]
        case "log1p" | "arcsin" | "arccos" | "arctanh":
            return [np.sign(small(rng, count)) + small(rng, count), subnormals]
        case "erfc" | "ndtr":
            return [np.sqrt(-2 * lowest) * rng.uniform(-1, 1, count), rng.uniform(-7, 7, count)]
        case "gammaln":  # Its roots, its poles, and where one formula gives way to another.
            whole = rng.integers(-40, 10, count) + small(rng, count, -info.nmant, -1)
            roots = rng.choice([1, 2], count) + small(rng, count)
            return [
                whole,
                roots,
                rng.uniform(-40, 40, count),
                rng.uniform(-8, 8, count),
                subnormals,
            ]
        case "logit":
            return [rng.choice([0.5, 1], count) + small(rng, count), subnormals]
    return [rng.uniform(-7, 7, count)]


def power_parts(rng, dtype, count):
    """Bases of every size, with exponents that take the result over its whole range."""
    info = np.finfo(dtype)
    near_one = 1 + small(rng, count, -info.nmant, -1)
    for base in (np.abs(any_floats(rng, dtype, count)), near_one, rng.uniform(0.5, 2, count)):
        x = base.astype(dtype)
        yield x, rng.uniform(info.minexp - info.nmant - 3, info.maxexp + 2, count) / np.log2(x)
    yield rng.uniform(-9, 9, count), rng.integers(-30, 30, count)


def point_parts(rng, dtype, count):
    info = np.finfo(dtype)
    x = any_floats(rng, dtype, count)
    yield x, any_floats(rng, dtype, count)
    yield x, x * small(rng, count, -30, 3)
    yield rng.uniform(-2, 2, (2, count))
    yield rng.uniform(-1, 1, (2, count)) * rng.choice([info.max, info.smallest_normal], count)


def log_sum_parts(log_base, rng, dtype, count):
    lowest = np.log(np.finfo(dtype).smallest_subnormal) - 2
    yield any_floats(rng, dtype, count), any_floats(rng, dtype, count)
    yield rng.uniform(-4, 2, (2, count))
    yield small(rng, count, -70, 3), rng.uniform(lowest, 0, count) * rng.choice([1, 0.05], count)
    # Probabilities whose sum is near 1, or as near as their logarithms can make it.
    for log_p in rng.uniform(lowest, 0, count), np.log(rng.uniform(0, 1, count)):
        x = (log_p / log_base).astype(dtype)
        y = np.log1p(-np.exp(x.astype(np.float64) * log_base)) / log_base
        yield x, y * (1 + small(rng, count, -70, 0))
