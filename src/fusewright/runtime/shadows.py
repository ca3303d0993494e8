"""CuPy's arrays, as far as a trace needs them. CuPy is never imported: its arrays show that it is.

Tracing and planning look only at an array's form and address, so they are given its *shadow*: an
ndarray with the same, whose elements must not be read.
"""

import ctypes
import sys
from typing import Any

import numpy as np


def is_cupy_array(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


class Shadow(np.ndarray[Any, Any]):
    original: Any

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on a GPU>"

    __str__ = __repr__


def shadow_of(array: Any) -> Shadow:
    start = np.frombuffer((ctypes.c_char * array.itemsize).from_address(array.data.ptr or 1), "u1")
    shadow = np.lib.stride_tricks.as_strided(
        start.view(f"V{array.itemsize}"), array.shape, array.strides
    )
    made = shadow.view(array.dtype, Shadow)
    made.original = array
    return made
