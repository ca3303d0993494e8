"""The element types of tensors and scalars."""

from __future__ import annotations

from enum import Enum
from typing import Any

import numpy as np
import numpy.typing as npt

Number = bool | int | float
Array = npt.NDArray[Any]


class DType(Enum):
    """An element type. Its value is NumPy's name for it.

    The IR has no promotion: a front end asks its own framework for the types and inserts casts.
    """

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    def __init__(self, name: str) -> None:
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.kind: str = self.numpy.kind  # "b", "i", "u" or "f"
        self.itemsize: int = self.numpy.itemsize
        self.bits: int = 8 * self.itemsize
        self.is_float: bool = self.kind == "f"

    @classmethod
    def of(cls, dtype: npt.DTypeLike) -> DType:
        """The type that a NumPy dtype stands for. Raises `ValueError` if there is none."""
        found = np.dtype(dtype)
        if not found.isnative or found.name not in cls._value2member_map_:
            raise ValueError(f"dtype {found} is not supported")
        return cls(found.name)

    def __str__(self) -> str:
        return "bool" if self.kind == "b" else f"{self.kind}{self.bits}"
