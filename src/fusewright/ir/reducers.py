"""The ways to reduce an axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fusewright.ir.dtypes import DType, Number


@dataclass(frozen=True, slots=True, eq=False)
class Reducer:
    """An associative and commutative elementwise op, and the value that it leaves alone."""

    name: str
    op: str
    identity: Callable[[DType], Number]


def _lowest(dtype: DType) -> Number:
    return -np.inf if dtype.is_float else 0 if dtype.kind == "b" else np.iinfo(dtype.numpy).min


def _highest(dtype: DType) -> Number:
    return np.inf if dtype.is_float else 1 if dtype.kind == "b" else np.iinfo(dtype.numpy).max


REDUCERS = {
    reducer.name: reducer
    for reducer in (
        Reducer("sum", "add", lambda dtype: 0),
        Reducer("prod", "multiply", lambda dtype: 1),
        Reducer("max", "maximum", _lowest),
        Reducer("min", "minimum", _highest),
    )
}
