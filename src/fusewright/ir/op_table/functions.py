"""The approximate functions, whose code is in the back end's math library."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from fusewright.ir.op_table.rows import ElementwiseOp, library, row


def _function(name: str, arity: int, cost: int) -> ElementwiseOp:
    return row(name, arity, cost, {"f": library(name)})


def _special(name: str, cost: int, function: Callable[[float], float]) -> ElementwiseOp:
    """A function of `scipy.special`. SciPy is not a dependency, so the reference is `function`."""

    def reference(x: Any) -> Any:
        wide = np.vectorize(function, otypes=[np.float64])(np.asarray(x, np.float64))
        return wide.astype(np.asarray(x).dtype)[()]

    return row(name, 1, cost, {"f": library(name)}, reference=reference)


def _ndtr(x: float) -> float:
    a = -x / math.sqrt(2)
    if not 1 < a < 28:
        return math.erfc(a) / 2
    # In the tail, the rounding of `a` would cost x^2 ulp.
    return math.erfc(a) / 2 * math.exp(Fraction(a) ** 2 - Fraction(x) ** 2 / 2)


def _expit(x: float) -> float:
    small = math.exp(-abs(x))
    return (small if x < 0 else 1) / (1 + small)


def _logit(x: float) -> float:
    return float(2 * np.arctanh(2 * x - 1) if x > 0.25 else np.log(x) - np.log1p(-x))


def _gammaln(x: float) -> float:
    if not math.isfinite(x):
        return x
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):  # It is too large, or at a pole.
        return math.inf


ROWS = (
    _function("exp", 1, 15),
    _function("exp2", 1, 13),
    _function("expm1", 1, 20),
    _function("log", 1, 20),
    _function("log2", 1, 21),
    _function("log10", 1, 22),
    _function("log1p", 1, 25),
    _function("logaddexp", 2, 60),
    _function("logaddexp2", 2, 60),
    # Not of signed integers: a negative exponent is an error, for which a front end must check.
    row("power", 2, 90, {"f": library("power"), "u": library("unsigned_power")}),
    _function("cbrt", 1, 40),
    _function("hypot", 2, 25),
    _function("sin", 1, 25),
    _function("cos", 1, 25),
    _function("tan", 1, 28),
    _function("arcsin", 1, 25),
    _function("arccos", 1, 28),
    _function("arctan", 1, 35),
    _function("arctan2", 2, 40),
    _function("sinh", 1, 28),
    _function("cosh", 1, 27),
    _function("tanh", 1, 20),
    _function("arcsinh", 1, 45),
    _function("arccosh", 1, 40),
    _function("arctanh", 1, 35),
    _special("erf", 25, math.erf),
    _special("erfc", 50, math.erfc),
    _special("ndtr", 50, _ndtr),
    _special("expit", 25, _expit),
    _special("logit", 40, _logit),
    _special("gammaln", 120, _gammaln),
)
