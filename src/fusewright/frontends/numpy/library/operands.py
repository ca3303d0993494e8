"""Turns whatever NumPy accepts as an array into arrays and values of the tape."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.python.inspection import ABSENT as ABSENT
from fusewright.frontends.numpy.python.inspection import is_scalar
from fusewright.frontends.numpy.record.sizes import examples
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Shape, Tape, Value, broadcast_shapes
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.dtypes import kind_of

Operand = Any
"""An `Array`, a `Symbol`, a number, a range, or nested lists and tuples of those."""

DType = np.dtype[Any]

_FLOAT = np.dtype(float)


def arrays_in(tree: Operand) -> list[Array]:
    if type(tree) in (list, tuple):
        return [array for item in tree for array in arrays_in(item)]
    return [tree] if isinstance(tree, Array) else []


def comes_from_arrays(tree: Operand) -> bool:
    if type(tree) in (list, tuple):
        return any(map(comes_from_arrays, tree))
    return isinstance(tree, Array) or (isinstance(tree, Symbol) and tree.computed is not None)


def is_number(operand: Operand) -> bool:
    return isinstance(operand, Symbol | bool | np.bool_) or is_scalar(operand)


def traced_value(operand: Operand) -> Any:
    """The value of a number in this call. Only its type may be relied on."""
    return operand.value if isinstance(operand, Symbol) else operand


def as_array(trace: Trace, operand: Operand, dtype: DType | None = None) -> Array:
    """`np.asarray`, except that an `Array` keeps its dtype."""
    if isinstance(operand, Array):
        return Array.of(operand.read(trace.tape)) if operand.is_scalar else operand
    if type(operand) is Symbol and operand.computed:
        own = operand.computed.dtype if dtype is None else dtype
        return Array.of(assignable(trace, operand, own))
    if not comes_from_arrays(operand):
        array: Array = trace.evaluate(np.asarray, operand, dtype)
        return array
    tape = trace.tape
    items = [_as_item(trace, item, dtype) for item in operand]
    if len({item.shape for item in items}) > 1:
        raise ValueError("the items of the sequence differ in shape")
    dtype = dtype or np.result_type(*(item.dtype for item in items))
    rows = [tape.unsqueeze(tape.cast(item.read(tape), dtype), (0,)) for item in items]
    return Array.of(tape.concatenate(rows, 0))


def _as_item(trace: Trace, item: Operand, dtype: DType | None) -> Array:
    """A number among arrays is lifted, so that it may change from one trace to the next."""
    if type(item) in (int, float) and (number := np.asarray(item, dtype)).dtype.kind in "iuf":
        return Array.of(trace.tape.full((), number.item(), number.dtype))
    if type(item) is Symbol and type(item.value) is float and dtype in (None, _FLOAT):
        return Array.of(trace.tape.tensor(load(trace, item, _FLOAT)))
    if isinstance(item, Array) and item.is_scalar and dtype is not None:
        return Array.of(assignable(trace, item, dtype))
    return as_array(trace, item, dtype)


def as_operand(trace: Trace, operand: Operand) -> Operand:
    """An `Array` or a number. Python's numbers stay as they are, since they promote weakly."""
    if isinstance(operand, Array) or is_number(operand):
        return operand
    if type(operand) not in (list, tuple, range):
        raise Abandon(f"uses a {type(operand).__name__} as an array")
    return as_array(trace, operand)


def type_of(operand: Operand) -> Any:
    """What `ufunc.resolve_dtypes` takes for an `Array` or a number."""
    if isinstance(operand, Array):
        return operand.dtype
    kind = type(traced_value(operand))
    return kind if kind in (int, float, complex) else np.dtype(kind)


def common_type(*operands: Operand) -> DType:
    return np.result_type(*(x.dtype if isinstance(x, Array) else traced_value(x) for x in operands))


def fits(operand: Operand, dtype: DType) -> bool:
    """False for a Python int that is outside the range of the integer type `dtype`.

    A true answer needs no guard if `load` follows, whose conversion misses when it overflows.
    """
    number = traced_value(operand)
    if type(number) is not int or dtype.kind not in "iu":
        return True
    return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max)


def load(trace: Trace, operand: Operand, dtype: DType) -> Value:
    """The value of an `Array` or a number, as `dtype`."""
    tape = trace.tape
    if isinstance(operand, Array):
        return tape.cast(operand.read(tape), dtype)
    # Python's numbers are converted, which may overflow. NumPy's are cast, which wraps around.
    if type(operand) is float and dtype == _FLOAT:
        return tape.scalar(operand, dtype)
    number = traced_value(operand)
    own = number.dtype if isinstance(number, np.generic) else dtype
    if isinstance(operand, Symbol) and operand.computed and type(number) is int:
        return _convert_int(tape, operand.computed, dtype)
    if isinstance(operand, Symbol) and not operand.is_specialized:
        return tape.cast(trace.scalars.load(operand, own), dtype)
    return tape.scalar(np.asarray(number, own).astype(dtype).item(), dtype)


def _convert_int(tape: Tape, number: Value, dtype: DType) -> Value:
    """As NumPy converts Python's: to a float by way of float64, and to an integer if it fits."""
    if dtype.kind not in "biu":
        return tape.cast(tape.cast(number, _FLOAT), dtype)
    converted = tape.cast(number, dtype)
    if dtype.kind != "b":
        _require_fit(tape, number, converted)
    return converted


def assignable(trace: Trace, source: Operand, dtype: DType) -> Value:
    """What assigning `source` to an array of `dtype` would store."""
    if type(source) in (list, tuple, range):
        return load(trace, as_array(trace, source, dtype), dtype)
    source = as_operand(trace, source)
    if isinstance(traced_value(source), np.generic) and dtype.kind in "iu":
        element = np.empty(1, dtype)
        element[0] = trace.concrete(source)  # This checks the range, as a cast would not.
        source = element[0]
    value = load(trace, source, dtype)
    if isinstance(source, Array) and source.is_scalar and dtype.kind == "i":
        if not trace.tape.is_on_gpu(number := source.read(trace.tape)):  # To CuPy it is an array.
            _require_fit(trace.tape, number, value)
    elif isinstance(source, Symbol) and source.computed:
        if source.computed.dtype.kind == "c" and dtype.kind not in "bc":
            raise TypeError("a Python complex number cannot be stored as a real one")
        if dtype.kind in "iu" and type(source.value) is not int:
            _require_fit(trace.tape, source.computed, value)
    return value


def _require_fit(tape: Tape, number: Value, stored: Value) -> None:
    """NumPy refuses a scalar that an integer type cannot hold, though it casts any array.

    For an unsigned type, it refuses only Python's numbers.
    """
    if kind_of(number.dtype) in "fc":
        whole, limits = tape.elementwise("trunc", tape.cast(number, _FLOAT)), np.iinfo(stored.dtype)
        low, high = (tape.scalar(float(x), _FLOAT) for x in (limits.min, limits.max + 1))
        tests = tape.elementwise("greater_equal", whole, low), tape.elementwise("less", whole, high)
        tape.forbid(tape.elementwise("logical_not", tape.elementwise("logical_and", *tests)))
    elif not np.can_cast(number.dtype, stored.dtype):
        tape.forbid(tape.elementwise("not_equal", tape.cast(stored, number.dtype), number))
        if number.dtype.kind != stored.dtype.kind:
            signed = stored if number.dtype.kind == "u" else number
            tape.forbid(tape.elementwise("less", signed, tape.scalar(0, signed.dtype)))


def as_mask(trace: Trace, where: Operand, shape: Shape) -> Value | None:
    """The `where=` of a call on an array of `shape`, or None if it takes every element."""
    if where is True:
        return None
    mask = as_array(trace, where, np.dtype(bool))
    if mask.dtype != bool or broadcast_shapes([mask.shape, shape]) != shape:
        raise ValueError(f"where= must be booleans that broadcast to {shape}")
    return mask.read(trace.tape)


def on_doubles(tape: Tape, name: str, *operands: Value | float) -> Value:
    """An op of the table, which takes each number as a float64."""
    values = (x if isinstance(x, Value) else tape.scalar(x, _FLOAT) for x in operands)
    return tape.elementwise(name, *values)


def miniature(x: Operand) -> Any:
    """A real operand like `x` with at most one element, to ask NumPy for types and errors."""
    if not isinstance(x, Array):
        return traced_value(x)
    return np.ones([min(extent, 1) for extent in examples(x.shape)], x.dtype)


def deliver(trace: Trace, result: Array, out: Operand, *, casts: bool = False) -> Array:
    """`result`, or else the array `out` after `result` has been written to it."""
    if out is None:
        return result
    if not isinstance(out, Array) or out.is_scalar:
        raise TypeError("out must be an array")
    if out.shape != result.shape or not (casts or out.dtype == result.dtype):
        raise Abandon("passes an out= whose shape or dtype is not the result's")
    out.write(trace.tape, result.read(trace.tape))
    return out
