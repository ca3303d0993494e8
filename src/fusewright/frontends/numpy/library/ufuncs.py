"""Ufuncs, and the other functions that work element by element."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.hosting import host
from fusewright.frontends.numpy.library import (
    compaction,
    reductions,
    scans,
    scatters,
    segments,
    ufunc_loops,
)
from fusewright.frontends.numpy.library.creation import in_order
from fusewright.frontends.numpy.library.operands import (
    DType,
    Operand,
    arrays_in,
    as_array,
    as_operand,
    fits,
    is_number,
    load,
    traced_value,
    type_of,
)
from fusewright.frontends.numpy.library.registry import (
    Recorder,
    adapt,
    folding,
    records,
    require_default,
)
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Tape, Value, broadcast_shapes
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir import ops
from fusewright.ir.core.dtypes import kind_of

_BOOL = np.dtype(bool)
_REPEATING = ops.cast, ops.expand, ops.reshape
_SHORTCUTS = frozenset([-1, 0.5, *range(1, ufunc_loops.MAX_MULTIPLIED["f"] + 1)])


ELEMENTWISE: dict[Recorder, np.ufunc] = {}
"""The recorders of NumPy's own ufuncs that give one element for each."""

IN_PLACE: set[Recorder] = set()
"""Those of them that are operators such as `+=`."""


def note_elementwise(recorder: Recorder, ufunc: np.ufunc) -> Recorder:
    if ufunc.nout == 1 and not ufunc.signature and getattr(np, ufunc.__name__, None) is ufunc:
        ELEMENTWISE[recorder] = ufunc
    return recorder


def recorder_of(function: Any) -> Recorder | None:
    """The recorder of a ufunc of NumPy's or SciPy's, or of one of its methods."""
    if type(function) is BuiltinFunctionType and ufunc_loops.is_known(function.__self__):
        return _method_recorder(function.__self__, function.__name__)
    return call_recorder(function) if ufunc_loops.is_known(function) else None


@functools.cache
def call_recorder(ufunc: np.ufunc) -> Recorder:
    hosted = host.recorder(ufunc, ufunc.__name__, ufunc.nin)
    if ufunc.signature:
        return folding(ufunc, hosted)

    def record(
        trace: Trace,
        *args: Operand,
        out: Operand = None,
        where: Operand = True,
        dtype: Any = None,
        order: Any = "K",
    ) -> Any:
        require_default("order", order, "K", "C", "F")
        inputs, outputs = args[: ufunc.nin], args[ufunc.nin :]
        if len(inputs) < ufunc.nin or len(outputs) > ufunc.nout or (outputs and out is not None):
            raise TypeError(f"wrong number of arguments to {ufunc.__name__}")
        outputs = outputs or (out if type(out) is tuple else (out,))
        if out is not None and len(outputs) != ufunc.nout:
            raise TypeError(f"out must have an item for each result of {ufunc.__name__}")
        targets = (*outputs, *[None] * (ufunc.nout - len(outputs)))
        results = _results(trace, ufunc, inputs, targets, where, dtype, order)
        return tuple(results) if ufunc.nout > 1 else results[0]

    recorder = host.preferring(adapt(record, f"numpy.{ufunc.__name__}"), hosted)
    return note_elementwise(folding(ufunc, recorder), ufunc)


@functools.cache
def _method_recorder(ufunc: np.ufunc, method: str) -> Recorder | None:
    operand_count = {"reduce": 1, "accumulate": 1, "outer": 2, "reduceat": 0, "at": 3}.get(method)
    if operand_count is None:
        return None
    function, name = getattr(ufunc, method), f"{ufunc.__name__}.{method}"
    hosted = host.recorder(function, name, operand_count, in_place=method == "at")
    if method == "at":
        return host.preferring(scatters.at_recorder(ufunc), hosted)
    fused = None
    if method == "reduce" and ufunc in reductions.UFUNCS:
        fused = reductions.reduce_recorder(ufunc)
    elif method == "accumulate" and ufunc in scans.UFUNCS:
        fused = scans.accumulate_recorder(ufunc)
    elif method == "reduceat" and ufunc in segments.UFUNCS:
        fused = segments.reduceat_recorder(ufunc)
    elif method == "outer" and (ufunc.nin, ufunc.nout, ufunc.signature) == (2, 1, None):
        fused = _outer_recorder(ufunc)
    return folding(function, host.preferring(fused, hosted))


def _outer_recorder(ufunc: np.ufunc) -> Recorder:
    def record(
        trace: Trace,
        A: Operand,
        B: Operand,
        *,
        out: Operand = None,
        where: Operand = True,
        dtype: Any = None,
    ) -> Array:
        left, right = as_array(trace, A), as_array(trace, B)
        left = left.unsqueeze(tuple(range(left.ndim, left.ndim + right.ndim)))
        (target,) = out if type(out) is tuple else (out,)
        return call(trace, ufunc, left, right, out=target, where=where, dtype=dtype)

    return adapt(record, f"numpy.{ufunc.__name__}.outer")


def call(
    trace: Trace,
    ufunc: np.ufunc,
    *inputs: Operand,
    out: Operand = None,
    where: Operand = True,
    dtype: Any = None,
) -> Array:
    """Record a ufunc that has one result."""
    return _results(trace, ufunc, inputs, [out], where, dtype)[0]


def _results(
    trace: Trace,
    ufunc: np.ufunc,
    inputs: Sequence[Operand],
    outs: Sequence[Operand],
    where: Operand,
    dtype: Any,
    order: str = "K",
) -> list[Array]:
    if any(out is not None and (not isinstance(out, Array) or out.is_scalar) for out in outs):
        raise TypeError("out must be an array")
    operands = [as_operand(trace, operand) for operand in inputs]
    types = (*map(type_of, operands), *(None if out is None else out.dtype for out in outs))
    resolved = _resolve(ufunc, types, None if dtype is None else np.dtype(dtype))
    loop = list(resolved[: ufunc.nin])
    has_booleans = any(x == _BOOL for x in types[: ufunc.nin])  # With those, a large int overflows.
    if (
        ufunc in ufunc_loops.COMPARISONS
        and not has_booleans
        and any(map(_may_not_fit, operands, loop))
    ):
        loop = _widen_comparison(operands)

    if ufunc is np.power and (power := _small_power(trace, operands, loop[0])):
        results = [power]
    else:
        values = [_load_input(trace, x, x_type) for x, x_type in zip(operands, loop, strict=True)]
        results = _apply(trace.tape, ufunc, values, resolved[-1])

    # An `out` may be the mask, and its shape is that of every result.
    mask = None if where is True else _mask(trace, where)
    shape = broadcast_shapes([x.shape for x in (results[0], mask, *outs) if x is not None])
    if any(out is not None and out.shape != shape for out in outs):
        raise ValueError(f"out does not have the shape of the result, {shape}")
    tape, iterated = trace.tape, arrays_in([*operands, where, *outs])

    def new(value: Value) -> Array:
        # The elements outside the mask are undefined, so these will do.
        value = tape.broadcast_to(value, shape)
        return (Array.of(value, iterated) if order == "K" else in_order(value, order)).decayed()

    return [
        new(value) if out is None else _store(tape, value, out, mask)
        for value, out in zip(results, outs, strict=True)
    ]


def _load_input(trace: Trace, x: Operand, dtype: DType) -> Value:
    """A ufunc makes a bool of a Python int by way of int64, which may overflow."""
    if dtype == _BOOL and type_of(x) is int:
        return trace.tape.cast(load(trace, x, np.dtype(np.int64)), dtype)
    return load(trace, x, dtype)


def _store(tape: Tape, value: Value, out: Array, mask: Value | None) -> Array:
    if mask is None:
        out.write(tape, value)
    else:
        out.write_where(tape, mask, value)
    return out


def _mask(trace: Trace, where: Operand) -> Value:
    mask = as_operand(trace, where)
    if type_of(mask) != _BOOL:
        raise Abandon("passes a where= that is not boolean")
    return load(trace, mask, _BOOL)


def _resolve(ufunc: np.ufunc, types: tuple[Any, ...], dtype: DType | None) -> tuple[DType, ...]:
    """The types of the inner loop that NumPy would run."""
    if dtype is None:
        return ufunc.resolve_dtypes(types)
    return ufunc.resolve_dtypes(types, signature=(*[None] * ufunc.nin, *[dtype] * ufunc.nout))


def _may_not_fit(operand: Operand, dtype: DType) -> bool:
    is_computed = isinstance(operand, Symbol) and operand.computed and type(operand.value) is int
    return dtype.kind in "iu" if is_computed else not fits(operand, dtype)


def _widen_comparison(operands: Sequence[Operand]) -> list[DType]:
    """`pixels < 1000` is no error, though 1000 is no uint8."""
    signed, unsigned = np.dtype(np.int64), np.dtype(np.uint64)
    loop = [signed if fits(x, signed) and type_of(x) != unsigned else unsigned for x in operands]
    if not all(map(fits, operands, loop)):
        raise Abandon("compares with an integer of more than 64 bits")
    return loop


def _apply(tape: Tape, ufunc: np.ufunc, values: Sequence[Value], result_type: DType) -> list[Value]:
    if results := ufunc_loops.record(tape, ufunc, values):
        return results
    if ufunc.nout > 1:
        raise Abandon(f"calls {ufunc.__name__}, which has no kernel")
    shape = broadcast_shapes([value.shape for value in values])
    # An operand that has been broadcast would have the same element computed many times.
    values = [_unbroadcast(tape, value) for value in values]
    own = broadcast_shapes([value.shape for value in values])
    result = host.call(tape, ufunc, ufunc.__name__, values, own, result_type)
    return [tape.broadcast_to(result, shape)]


def _unbroadcast(tape: Tape, x: Value) -> Value:
    """The one element that `x` repeats, if views and casts alone make it of that. Otherwise `x`."""
    source, casts = x, []
    while any(type(size) is not int or size != 1 for size in source.shape):
        if source.ref < 0 or (op := tape.op(source.ref)).kind.function not in _REPEATING:
            return x
        casts.append(source.dtype)
        source = tape.value(op.operands[0])
    if source is x:
        return x
    element = tape.squeeze(source, tuple(range(len(source.shape))))
    return functools.reduce(tape.cast, reversed(casts), element)


def _small_power(trace: Trace, operands: Sequence[Operand], dtype: DType) -> Value | None:
    """NumPy's shortcuts for the exponents 2, 0.5 and -1, and products for other small ones."""
    base, exponent = operands
    if not is_number(exponent) or not isinstance(base, Array):
        return None
    tape, kind = trace.tape, kind_of(dtype)
    if kind == "f" and not trace.evaluate(operator.contains, _SHORTCUTS, exponent):
        return None
    power = trace.concrete(exponent)
    if kind in "fc" and power == -1:
        return tape.elementwise("reciprocal", load(trace, base, dtype))
    if kind in "fc" and power == 0.5 and not base.is_scalar:  # They differ at -inf.
        return tape.elementwise("sqrt", load(trace, base, dtype))
    if power not in range(1, ufunc_loops.MAX_MULTIPLIED[kind] + 1):
        return None
    multiply = functools.partial(tape.elementwise, "multiply")
    return ufunc_loops.by_squaring(load(trace, base, dtype), int(power.real), multiply)


def power_operator(trace: Trace, base: Operand, exponent: Operand, out: Operand = None) -> Array:
    if isinstance(base, Array) and base.dtype == _BOOL and type(traced_value(exponent)) is int:
        raise Abandon("raises booleans to a power")  # The dtype depends on the exponent's value.
    return call(trace, np.power, base, exponent, out=out)


@records(np.where, folds=True)
def where(trace: Trace, condition: Operand, *choices: Operand) -> Any:
    if not choices:
        return compaction.nonzero(trace, condition)
    if len(choices) != 2:
        raise Abandon("calls numpy.where with one choice, or more than two")
    operands = [as_operand(trace, operand) for operand in (condition, *choices)]
    # Not `common_type`: here a Python float that comes before a bfloat16 makes a float32.
    zeros = (
        np.zeros((), x.dtype) if isinstance(x, Array) else type(traced_value(x))(0)
        for x in operands
    )
    dtype = np.where(*zeros).dtype
    if not all(fits(choice, dtype) for choice in operands[1:]):
        raise Abandon(f"passes numpy.where an integer that is out of range for {dtype}")
    values = map(load, [trace] * 3, operands, (_BOOL, dtype, dtype))
    return Array.of(trace.tape.where(*values), arrays_in(operands))
