"""The ops whose code is in the back end's math library."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.ir.op_table.rows import ElementwiseOp, Emit, row


def _library(
    name: str, arity: int, cost: int, reference: Callable[..., Any] | None = None
) -> ElementwiseOp:
    code: dict[str, Emit] = {"f": lambda builder, *operands: builder.math(name, *operands)}
    return row(name, arity, cost, code, reference=reference)


def _erf(x: Any) -> Any:
    """NumPy has no `erf`, and SciPy is not a dependency."""
    return np.vectorize(math.erf, otypes=[np.asarray(x).dtype])(x)[()]


ROWS = (
    _library("exp", 1, 15),
    _library("expm1", 1, 20),
    _library("log", 1, 20),
    _library("log1p", 1, 25),
    _library("tanh", 1, 20),
    _library("erf", 1, 25, _erf),
    _library("sin", 1, 25),
    _library("cos", 1, 25),
    # Not of integers: a negative exponent is an error there, which a kernel cannot raise.
    _library("power", 2, 90),
)
