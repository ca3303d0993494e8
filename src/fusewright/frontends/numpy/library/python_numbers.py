"""Python's own bools, ints and floats, where they are computed from arrays: `math.sqrt(x.sum())`.

Such a number is a `Symbol` with a `computed` value, of type bool, int64 or float64. Where Python
would raise, or give an int of over 64 bits or a complex number, a check fails.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon, unknown_values
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.hosting import host
from fusewright.frontends.numpy.library import ufunc_loops, ufuncs
from fusewright.frontends.numpy.library.operands import (
    DType,
    Operand,
    comes_from_arrays,
    fits,
    is_number,
    load,
    traced_value,
)
from fusewright.frontends.numpy.library.registry import FUNCTIONS, records
from fusewright.frontends.numpy.record import checks, sizes
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.frontends.numpy.record.trace import Trace

_BOOL, _INT, _FLOAT = map(np.dtype, (bool, np.int64, np.float64))


_MAX_EXACT = 2**53  # A float holds every int up to here.
_MAX_ESTIMATE = 2.0**63 * (1 - 2.0**-40)  # An int with a smaller float estimate fits in 64 bits.

_BITWISE = np.bitwise_and, np.bitwise_or, np.bitwise_xor
_SHIFTS = np.left_shift, np.right_shift
_DIVISIONS = np.divide, np.floor_divide, np.remainder
_GROWING = np.add, np.subtract, np.multiply, np.power, np.negative, np.absolute, np.floor_divide

_ROUNDINGS = {int: "trunc", round: "rint", math.trunc: "trunc", math.floor: "floor"}
_ROUNDINGS[math.ceil] = "ceil"

_SAME_NAMES = """
    cbrt copysign cos cosh erf erfc exp exp2 expm1 fabs fmod hypot isfinite isinf isnan log log10
    log1p log2 nextafter sin sinh sqrt tan tanh
"""
_MATH = {
    **{getattr(math, name): name for name in _SAME_NAMES.split()},
    **{getattr(math, f"a{x}"): f"arc{x}" for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    math.atan2: "arctan2",
    math.degrees: "rad2deg",
    math.radians: "deg2rad",
    math.pow: "power",
    math.lgamma: "gammaln",
}
_BINARY = "copysign", "fmod", "hypot", "nextafter", "arctan2", "power"
_NEVER_RAISING = "cbrt copysign erf erfc fabs isfinite isinf isnan tanh arcsinh arctan arctan2"
_HOSTED = math.gamma, math.remainder, math.ulp

CALLABLES = frozenset([bool, math.isclose, *_ROUNDINGS, *_MATH, *_HOSTED])


def of_value(tape: Tape, value: Value) -> Symbol:
    return Symbol("", value.dtype.type(1).item(), computed=tape.tensor(value))


def _op(tape: Tape, name: str, first: Value, *others: Value | float) -> Value:
    lifted = (x if isinstance(x, Value) else tape.scalar(x, first.dtype) for x in others)
    return tape.elementwise(name, first, *lifted)


def _kind(x: Operand) -> str:
    """That of a real number, of Python's or NumPy's, or of an array with no axes."""
    kind = ""
    if isinstance(x, Array) and not x.shape:
        kind = "f" if x.dtype.name == "bfloat16" else x.dtype.kind
    elif is_number(x):
        kind = "i" if type(traced_value(x)) is int else np.asarray(traced_value(x)).dtype.kind
    if kind not in ("b", "i", "u", "f"):
        raise unknown_values()
    return kind


def _load(trace: Trace, x: Operand, dtype: DType) -> Value:
    if not fits(x, _INT):
        raise Abandon("combines an int of over 64 bits with a number from an array")
    value = load(trace, x, dtype)
    own = x.dtype if isinstance(x, Array) else type(traced_value(x))
    if dtype == _INT and own == np.uint64:
        trace.tape.forbid(_op(trace.tape, "less", value, 0))
    return value


def _load_exactly(trace: Trace, x: Operand) -> Value:
    """As a float, where Python would not round an int."""
    tape, value = trace.tape, _load(trace, x, _FLOAT)
    if _kind(x) in "iu" and not (type(x) is int and abs(x) <= _MAX_EXACT):
        tape.forbid(_op(tape, "greater_equal", _op(tape, "absolute", value), float(_MAX_EXACT)))
    return value


# Operators.


def apply_operator(function: Any, ufunc: np.ufunc, trace: Trace, *operands: Operand) -> Any:
    """`function` is the operator, and `ufunc` NumPy's. At least one of the numbers is computed."""
    if ufunc in ufunc_loops.COMPARISONS or not any(
        np.iscomplexobj(traced_value(x)) for x in operands
    ):
        return _operate(trace, ufunc, *operands)
    # Python's complex arithmetic differs from NumPy's, and from release to release.
    given = [to_float(trace, x) if _is_computed_int(x) else x for x in operands]
    return host.recorder(function, function.__name__)(trace, *given)


def _is_computed_int(x: Operand) -> bool:
    return type(x) is Symbol and x.computed is not None and type(x.value) is int


def _operate(trace: Trace, ufunc: np.ufunc, *operands: Operand) -> Symbol | Array:
    tape, kinds = trace.tape, set(map(_kind, operands))
    if any(isinstance(traced_value(x), np.generic) for x in operands):
        return ufuncs.call(trace, ufunc, *operands)
    is_for_ints = ufunc in (*_BITWISE, *_SHIFTS, np.invert)
    if ufunc is np.matmul or (is_for_ints and "f" in kinds):
        raise TypeError(f"{ufunc.__name__} does not take these numbers")
    if ufunc is np.invert and kinds == {"b"}:
        raise Abandon("inverts a bool, of which Python may warn")
    is_reciprocal = ufunc is np.power and type(operands[1]) is int and operands[1] < 0
    if ufunc in _BITWISE and kinds == {"b"}:
        values = [_load(trace, x, _BOOL) for x in operands]
    elif (ufunc is np.divide and "f" not in kinds) or (
        ufunc in ufunc_loops.COMPARISONS and "f" in kinds
    ):
        values = [_load_exactly(trace, x) for x in operands]
    else:
        values = [
            _load(trace, x, _FLOAT if "f" in kinds or is_reciprocal else _INT) for x in operands
        ]

    if ufunc in _DIVISIONS and not (type(operands[1]) in (int, float) and operands[1]):
        tape.forbid(_op(tape, "equal", values[1], 0))
    if ufunc in _SHIFTS:
        tape.forbid(_op(tape, "less", values[1], 0))
    if values[0].dtype == _INT:
        _forbid_overflow(tape, ufunc, values)
    if ufunc is np.power and type(operands[1]) in (int, float) and operands[1] == 2:
        result = tape.elementwise("multiply", values[0], values[0])
    else:
        result = cast(list[Value], ufunc_loops.record(tape, ufunc, values))[0]
    if ufunc is np.power and result.dtype == _FLOAT:
        _forbid_math_errors(tape, result, values)
    return of_value(tape, result)


def _forbid_overflow(tape: Tape, ufunc: np.ufunc, values: list[Value]) -> None:
    if ufunc not in _GROWING and ufunc is not np.left_shift:
        return
    floats = [tape.cast(x, _FLOAT) for x in values]
    if ufunc is np.left_shift:
        estimate = _op(tape, "multiply", floats[0], _op(tape, "exp2", floats[1]))
    else:
        estimate = tape.elementwise(ufunc.__name__, *floats)
    tape.forbid(_op(tape, "greater", _op(tape, "absolute", estimate), _MAX_ESTIMATE))


def _forbid_math_errors(tape: Tape, result: Value, operands: list[Value]) -> None:
    """Python raises where C makes a NaN of numbers, or an infinity of finite ones."""

    def holds_of_all(test: Callable[[Value], Value]) -> Value:
        return functools.reduce(functools.partial(_op, tape, "logical_and"), map(test, operands))

    are_numbers = holds_of_all(lambda x: _op(tape, "equal", x, x))
    are_finite = holds_of_all(lambda x: _op(tape, "isfinite", x))
    is_invalid = _op(tape, "logical_and", _op(tape, "isnan", result), are_numbers)
    overflows = _op(tape, "logical_and", _op(tape, "isinf", result), are_finite)
    tape.forbid(_op(tape, "logical_or", is_invalid, overflows))


# Functions.


def call(trace: Trace, function: Any, /, *args: Operand, **kwargs: Operand) -> Any:
    """One of `CALLABLES`, of which an argument comes from arrays."""
    tape = trace.tape
    if function in _ROUNDINGS and len(args) == 1 and not kwargs:
        number = trace.as_number(args[0])  # It may be wanted as a size.
        if not comes_from_arrays(number):
            return trace.evaluate(function, number)
    if function not in (bool, math.isclose):
        checks.prefer_a_break(trace)
    if function is math.isclose and len(args) == 2 and {"rel_tol", "abs_tol"}.issuperset(kwargs):
        return of_value(tape, _is_close(trace, *args, **kwargs))
    if function is round and len(args) == 2 and _is_element(args[0]) and not kwargs:
        return _round_to_digits(trace, *args)
    if function is math.log and len(args) == 2 and not kwargs:
        return _operate(trace, np.divide, *(call(trace, math.log, x) for x in args))
    name = _MATH.get(function)
    if kwargs or function in (*_HOSTED, math.isclose) or len(args) != 1 + (name in _BINARY):
        return _call_on_host(trace, function, args, kwargs)
    if function is bool:
        return of_value(tape, truth(trace, args[0]))
    if not name:
        return of_value(tape, _rounded(trace, function, args[0]))
    values = [_as_float(trace, x) for x in args]
    result = tape.elementwise(name, *values)
    if function is math.lgamma:  # SciPy's keeps the sign of -inf.
        result = tape.where(_op(tape, "isinf", *values), tape.scalar(math.inf, _FLOAT), result)
    if name not in _NEVER_RAISING.split():
        _forbid_math_errors(tape, result, values)
    return of_value(tape, result)


def _call_on_host(trace: Trace, function: Any, args: Any, kwargs: dict[str, Operand]) -> Any:
    """For a rare function whose result is surely a float."""
    has_digits = function is round and len(args) == 2 and args[1] is not None
    is_float = function in (*_HOSTED, math.hypot) or (has_digits and _kind(args[0]) == "f")
    if kwargs or not is_float:
        raise unknown_values()
    return host.recorder(function, function.__name__, len(args))(trace, *args)


def truth(trace: Trace, x: Operand) -> Value:
    if isinstance(x, Array) and any(size != 1 for size in x.shape):
        raise ValueError("only an array of one element has a truth value")
    value = load(trace, x, _BOOL)
    return trace.tape.squeeze(value, tuple(range(len(value.shape)))) if value.shape else value


def _is_element(x: Operand) -> bool:
    return isinstance(x, Array) and x.is_scalar


def _round_to_digits(trace: Trace, x: Array, digits: Operand) -> Any:
    if digits is None:
        return call(trace, round, x)
    round(x.dtype.type(1), trace.concrete(digits))  # Raises if this type has no such method.
    return FUNCTIONS[id(np.round)](trace, x, digits)


def _rounded(trace: Trace, function: Any, x: Operand) -> Value:
    tape, kind = trace.tape, _kind(x)
    if isinstance(x, Array):
        function(x.dtype.type(1) if x.is_scalar else np.ones((), x.dtype))  # As above.
        if kind != "f" and function in (math.floor, math.ceil):  # They take it as a float.
            _load_exactly(trace, x)
    if kind != "f":
        return _load(trace, x, _INT)
    whole = _op(tape, _ROUNDINGS[function], _load(trace, x, _FLOAT))
    tape.forbid(_op(tape, "logical_not", _op(tape, "less", _op(tape, "absolute", whole), 2.0**63)))
    return tape.cast(whole, _INT)


def _is_close(
    trace: Trace, a: Operand, b: Operand, rel_tol: Operand = 1e-9, abs_tol: Operand = 0.0
) -> Value:
    op = functools.partial(_op, trace.tape)
    x, y, relative, absolute = (_as_float(trace, each) for each in (a, b, rel_tol, abs_tol))
    trace.tape.forbid(op("less", op("fmin", relative, absolute), 0))
    largest = op("maximum", op("absolute", x), op("absolute", y))
    slack = op("fmax", op("multiply", relative, largest), absolute)
    is_near = op("less_equal", op("absolute", op("subtract", x, y)), slack)
    return op("logical_or", op("equal", x, y), op("logical_and", is_near, op("isfinite", largest)))


def _as_float(trace: Trace, x: Operand) -> Value:
    _kind(x)
    return _load(trace, x, _FLOAT)


@records(float, folds=True)
def to_float(trace: Trace, x: Operand) -> Symbol:
    return of_value(trace.tape, _as_float(trace, x))


@records(method="item")
def _item(trace: Trace, a: Array) -> Any:
    if any(size != 1 for size in a.shape):
        raise ValueError("only an array of one element has an item")
    if a.dtype.kind in "iu" and (found := trace.elements(a.read(trace.tape))):
        return trace.evaluate(np.generic.item, found[0])
    x = a.squeeze(tuple(range(a.ndim))) if a.shape else a
    dtype = {"b": _BOOL, "f": _FLOAT}.get(_kind(x), _INT)
    return of_value(trace.tape, _load(trace, x, dtype))


@records(method="tolist")
def _tolist(trace: Trace, a: Array) -> Any:
    if (found := trace.elements(a.read(trace.tape), is_needed=True)) is None:
        return trace.concrete(a).tolist() if a.shape else _item(trace, a)
    items = [trace.evaluate(np.generic.item, x) for x in found]
    nested = np.fromiter(items, object, len(items)).reshape(sizes.examples(a.shape))
    return nested.tolist()


def _all(trace: Trace, x: Array) -> Symbol:
    if trace.is_on_gpu:
        raise Abandon("compares CuPy arrays, which gives an array and no bool")
    return of_value(trace.tape, trace.tape.reduce("min", x.read(trace.tape), tuple(range(x.ndim))))


@records(np.allclose, folds=True)
def _allclose(
    trace: Trace,
    a: Operand,
    b: Operand,
    rtol: Operand = 1e-5,
    atol: Operand = 1e-8,
    equal_nan: Any = False,
) -> Symbol:
    return _all(trace, FUNCTIONS[id(np.isclose)](trace, a, b, rtol, atol, equal_nan))


@records(np.array_equal, folds=True)
def _array_equal(trace: Trace, a1: Operand, a2: Operand) -> Symbol | bool:
    if not (isinstance(a1, Array) and isinstance(a2, Array)):
        raise Abandon("compares an array with something else")
    return a1.shape == a2.shape and _all(trace, ufuncs.call(trace, np.equal, a1, a2))


def as_index(trace: Trace, index: Operand) -> Operand:
    """With NumPy's integer in place of each computed int."""
    if type(index) is tuple:
        return tuple(as_index(trace, item) for item in index)
    if type(index) is slice:
        return slice(*as_index(trace, (index.start, index.stop, index.step)))
    return Array.of(index.computed).decayed() if _is_computed_int(index) else index
