"""pandas' arithmetic on the arrays that it holds, where that differs from NumPy's.

A kernel's dtypes cannot depend on values, so the trace is abandoned where those of pandas do.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fusewright.frontends.numpy.arrays.proxies import (
    ArrayProxy,
    ElementProxy,
    ScalarProxy,
    invoke,
    specialized,
)
from fusewright.frontends.numpy.labelled.objects import ARITHMETIC, LOGICAL
from fusewright.frontends.numpy.record.trace import Trace

_PYTHON_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}


def unary(name: str, x: ArrayProxy) -> Any:
    if x.dtype.kind == "b" and name in ("neg", "pos"):
        return operator.invert(x) if name == "neg" else x.copy("K")
    return getattr(operator, name)(x)


def binary(name: str, x: ArrayProxy, other: Any, is_reflected: bool) -> Any:
    """`x` is the array of the object whose method it is, and `other` an array or a number."""
    trace, kinds = x._trace, {_kind(x), _kind(other)}
    if name in LOGICAL and kinds != {"b"} and not kinds <= {"i", "u"}:
        raise trace.abandon("mixes dtypes in a logical operator of pandas")
    if name in ("truediv", "floordiv", "pow") and kinds == {"b"}:
        raise TypeError(f"pandas has no {name} for booleans")
    if name in ARITHMETIC:
        other = _weak(other, x.dtype)
    left, right = (other, x) if is_reflected else (x, other)
    result = getattr(operator, f"__{name}__")(left, right)
    # Where a divisor is zero, pandas gives a float64 that is infinite or NaN.
    is_as_numpy = result.dtype == np.float64 or (name == "mod" and result.dtype.kind == "f")
    is_division = name in ("floordiv", "mod") and not is_as_numpy
    if is_division and (type(right) in (ArrayProxy, ElementProxy) or right == 0):
        raise trace.abandon("divides by what may be zero, for which pandas has another dtype")
    return result


def can_hold(x: ArrayProxy, other: Any) -> bool:
    """Whether `x` keeps its dtype when `where`, `clip` or `fillna` puts `other` into it."""
    if not _PYTHON_KINDS.get(other.__class__):
        return bool(other.dtype == x.dtype)
    if x.dtype == np.float64 and _kind(other) in "if":
        return _kind(other) == "f" or bool(-(2**53) <= other <= 2**53)
    if x.dtype == np.float32 and _kind(other) in "if":
        number = specialized(other)
        return bool(
            number != number or (abs(number) <= 2**24 and float(np.float32(number)) == number)
        )
    if x.dtype.kind in "iu" and _kind(other) == "i":
        limits = np.iinfo(x.dtype)
        return bool(limits.min <= other <= limits.max)
    return _kind(x) == _kind(other) == "b"


def _kind(x: Any) -> str:
    return _PYTHON_KINDS.get(x.__class__) or x.dtype.kind


def _weak(number: Any, dtype: np.dtype[Any]) -> Any:
    """pandas makes a Python number of NumPy's, so `float32 * np.float64(2)` is a float32."""
    if not issubclass(number.__class__, np.integer | np.floating):
        return number
    kind = float if _kind(number) == "f" else int
    if (weak := np.result_type(dtype, kind())) == np.result_type(dtype, number.dtype):
        return number
    if type(number) is ElementProxy:
        return number.astype(weak) if weak.kind in "fc" else number.item()
    if type(number) is ScalarProxy and kind is float:
        return invoke(number._trace, Trace.evaluate, float, number)
    return kind(specialized(number))
