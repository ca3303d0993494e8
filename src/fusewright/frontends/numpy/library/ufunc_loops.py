"""The inner loop of a ufunc, as ops of the table. Most loops are the one op of the same name."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fusewright.frontends.numpy.library import entropies
from fusewright.frontends.numpy.record.tape import Tape, Value, has_kernel

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)

MAX_MULTIPLIED = {"f": 4, "c": 3, "i": 64, "u": 64}
"""By kind, the largest exponent whose power is a product. Each multiplication adds half an ulp of
error to a float, and two to a complex number."""

_T = TypeVar("_T")
_DOUBLE = np.dtype(np.float64)

# The op for each result, where that is not the ufunc's own name.
_OPS = {
    "degrees": ("rad2deg",),
    "radians": ("deg2rad",),
    "float_power": ("power",),
    "divmod": ("floor_divide", "remainder"),
    "modf": ("modf_fraction", "trunc"),
    "frexp": ("frexp_fraction", "frexp_exponent"),
}


def is_known(ufunc: Any) -> bool:
    """Others may run any code at all: `np.frompyfunc` makes ufuncs."""
    return type(ufunc) is np.ufunc and any(
        getattr(sys.modules.get(module), "__dict__", {}).get(ufunc.__name__) is ufunc
        for module in ("numpy", "scipy.special")
    )


def op_names(ufunc: np.ufunc) -> tuple[str, ...]:
    """One for each result. The op table may lack them."""
    return _OPS.get(ufunc.__name__, (ufunc.__name__,))


def by_squaring(base: _T, exponent: int, multiply: Callable[[_T, _T], _T]) -> _T:
    result = base
    for bit in f"{exponent:b}"[1:]:
        result = multiply(result, result)
        if bit == "1":
            result = multiply(result, base)
    return result


def record(tape: Tape, ufunc: np.ufunc, values: Sequence[Value]) -> list[Value] | None:
    """The results of the loop for the types of `values`, or None if it has no kernel."""
    dtypes = tuple(value.dtype for value in values)
    kinds = {dtype.kind for dtype in dtypes}
    if ufunc is np.power and kinds == {"i"}:
        return [_signed_power(tape, *values)]
    if ufunc in COMPARISONS and kinds == {"i", "u"}:
        return [_mixed_comparison(tape, ufunc, values)]
    if ufunc is np.positive and kinds == {"b"}:  # Older releases of NumPy have no such loop.
        return list(values)
    if (formula := entropies.FORMULAS.get(ufunc.__name__)) and kinds == {"f"}:
        return [tape.cast(formula(tape, *(tape.cast(x, _DOUBLE) for x in values)), dtypes[0])]
    names = op_names(ufunc)
    if not all(has_kernel(name, dtypes) for name in names):
        return None
    results = [tape.elementwise(name, *values) for name in names]
    # C leaves the exponent of an infinity or a NaN open. The op gives 0, and Windows -1.
    if ufunc is np.frexp and (exponent := np.frexp(np.inf)[1]):
        is_finite = tape.elementwise("isfinite", *values)
        results[1] = tape.where(is_finite, results[1], tape.scalar(exponent, results[1].dtype))
    return results


def _is_negative(tape: Tape, x: Value) -> Value:
    return tape.elementwise("less", x, tape.scalar(0, x.dtype))


def _as_unsigned(tape: Tape, x: Value) -> Value:
    return tape.cast(x, np.dtype(f"u{x.dtype.itemsize}"))


def _signed_power(tape: Tape, base: Value, exponent: Value) -> Value:
    """A negative exponent fails the call, and NumPy then raises its own error. CuPy truncates."""
    is_on_gpu = tape.is_on_gpu(base) or tape.is_on_gpu(exponent)
    if not is_on_gpu:
        tape.forbid(_is_negative(tape, exponent))
    power = tape.elementwise("power", _as_unsigned(tape, base), _as_unsigned(tape, exponent))
    power = tape.cast(power, base.dtype)
    if not is_on_gpu:
        return power
    zero, one = (tape.scalar(number, base.dtype) for number in (0, 1))
    is_unit = tape.elementwise("equal", tape.elementwise("absolute", base), one)
    return tape.where(_is_negative(tape, exponent), tape.where(is_unit, power, zero), power)


def _mixed_comparison(tape: Tape, ufunc: np.ufunc, values: Sequence[Value]) -> Value:
    """Of an int64 and a uint64. A negative number compares with any unsigned one as -1 with 0."""
    (signed,) = (x for x in values if x.dtype.kind == "i")
    if_negative = bool(ufunc(*(-1 if x is signed else 0 for x in values)))
    otherwise = tape.elementwise(ufunc.__name__, *(_as_unsigned(tape, x) for x in values))
    return tape.where(
        _is_negative(tape, signed), tape.scalar(if_negative, otherwise.dtype), otherwise
    )
