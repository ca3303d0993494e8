"""The ufuncs of `scipy.special` that are a product with a logarithm, for operands in float64."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable

from fusewright.frontends.numpy.library.operands import on_doubles
from fusewright.frontends.numpy.record.tape import Tape, Value


def _times_logarithm(logarithm: str, tape: Tape, x: Value, y: Value) -> Value:
    op = functools.partial(on_doubles, tape)
    is_zero = op("logical_and", op("equal", x, 0.0), op("equal", y, y))
    return op("where", is_zero, 0.0, op("multiply", x, op(logarithm, y)))


def _entr(tape: Tape, x: Value) -> Value:
    op = functools.partial(on_doubles, tape)
    inside = op("where", op("equal", x, 0.0), 0.0, op("multiply", op("negative", x), op("log", x)))
    return op("where", op("less", x, 0.0), -math.inf, inside)


def _rel_entr(tape: Tape, x: Value, y: Value) -> Value:
    """Near 1 the ratio has lost the digits that matter, and far from it the ratio may overflow."""
    op = functools.partial(on_doubles, tape)
    ratio = op("divide", x, y)

    def is_between(low: float, high: float) -> Value:
        return op("logical_and", op("greater", ratio, low), op("less", ratio, high))

    apart = op("subtract", op("log", x), op("log", y))
    far = op("where", is_between(sys.float_info.min, math.inf), op("log", ratio), apart)
    near = op("log1p", op("divide", op("subtract", x, y), y))
    inside = op("multiply", x, op("where", is_between(0.5, 2.0), near, far))
    is_zero = op("logical_and", op("equal", x, 0.0), op("greater_equal", y, 0.0))
    is_outside = op("logical_or", op("less_equal", x, 0.0), op("less_equal", y, 0.0))
    result = op("where", is_zero, 0.0, op("where", is_outside, math.inf, inside))
    return op("where", op("logical_or", op("isnan", x), op("isnan", y)), math.nan, result)


FORMULAS: dict[str, Callable[..., Value]] = {
    "entr": _entr,
    "rel_entr": _rel_entr,
    "xlog1py": functools.partial(_times_logarithm, "log1p"),
    "xlogy": functools.partial(_times_logarithm, "log"),
}
