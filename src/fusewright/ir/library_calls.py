"""The functions of NumPy's that the compiler itself calls. A stored program knows them by name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.ir.core.dtypes import DType
from fusewright.ir.core.exprs import Matmul


def _zeros(dtype: DType, *shape: Any) -> Any:
    return np.zeros(shape, dtype.numpy)


def _any(mask: Any) -> Any:
    """`argmax` is a microsecond quicker to start than `any`."""
    flat = mask.ravel("K")
    return np.array(flat[flat.argmax()])


def _all(mask: Any) -> Any:
    flat = mask.ravel("K")
    return np.array(flat[flat.argmin()])


LIBRARY_CALLS: dict[str, Callable[..., Any]] = {
    "all": _all,
    "any": _any,
    "argmax": lambda mask: np.array(mask.argmax()),
    "argmin": lambda mask: np.array(mask.argmin()),
    "matmul": Matmul.run,
    **{f"zeros {dtype.value}": functools.partial(_zeros, dtype) for dtype in DType},
}
