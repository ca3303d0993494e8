"""Finds the C loops of `np.matmul`, which kernels call for small products: see `codegen.blas`."""

import ctypes
import functools

import numpy as np

from fusewright.codegen.blas import symbol_for
from fusewright.ir import DType


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's ABI."""

    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
    )


@functools.cache
def matmul_loops() -> dict[str, int]:
    """The address of each, by the name that a kernel declares."""
    functions = _Ufunc.from_address(id(np.matmul)).functions
    signatures = {DType.FLOAT32: "ff->f", DType.FLOAT64: "dd->d"}
    return {symbol_for(x): functions[np.matmul.types.index(signatures[x])] for x in signatures}
