"""Arrays whose elements are functions of their positions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import ufuncs
from fusewright.frontends.numpy.library.creation import array, as_shape
from fusewright.frontends.numpy.library.operands import (
    DType,
    Operand,
    arrays_in,
    as_array,
    as_operand,
    common_type,
    load,
    traced_value,
)
from fusewright.frontends.numpy.library.registry import (
    SUBSCRIPTS,
    Integers,
    records,
    require_default,
)
from fusewright.frontends.numpy.library.shapes import broadcast_arrays, moveaxis, reshape
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.tape import Shape, Tape, Value, broadcast_shapes
from fusewright.frontends.numpy.record.trace import Trace

_INDEX = np.dtype(np.int64)


@records(np.arange)
def _arange(
    trace: Trace,
    start: Operand,
    stop: Operand = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
) -> Any:
    require_default("device", device, None, "cpu")
    bounds = (*((0, start) if stop is None else (start, stop)), 1 if step is None else step)
    if arrays_in(bounds):
        start, stop, bounds = trace.concrete((start, stop, bounds))
    if all(isinstance(traced_value(bound), int | np.signedinteger) for bound in bounds):
        ends: list[Any] = [x if type(x) is Size else int(x) for x in trace.integers(bounds)]
        first, last, stride = *ends[:2], int(ends[2])
        result_type = np.dtype(_INDEX if dtype is None else dtype)
        # NumPy takes the difference of the bounds in their own types.
        types = [
            result_type,
            *(x.dtype for x in map(traced_value, bounds) if isinstance(x, np.integer)),
        ]
        if all(_holds_exactly(each, bound) for each in types for bound in (first, last, stride)):
            positions = Span.of(first, last, stride)
            array = Array.of(trace.tape.cast(trace.tape.arange(positions), result_type))
            array.storage.series = positions
            return array
    return trace.evaluate(np.arange, start, stop, step, dtype)


def _holds_exactly(dtype: DType, bound: int) -> bool:
    """Whether NumPy, which counts in `dtype` itself, gets what counting in int64 gives."""
    if dtype.kind not in "fi":
        return False
    limit = int(2 ** np.finfo(dtype).nmant if dtype.kind == "f" else np.iinfo(dtype).max // 2)
    return -limit <= bound <= limit


@records(np.linspace)
def _linspace(
    trace: Trace,
    start: Operand,
    stop: Operand,
    num: Integers = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    require_default("device", device, None, "cpu")
    tape, ends = trace.tape, [as_operand(trace, end) for end in (start, stop)]
    apply, (count,) = functools.partial(ufuncs.call, trace), as_shape([num])
    wide = common_type(*ends, 0.0)
    first, last = (Array.of(tape.tensor(load(trace, x, wide)), arrays_in(x)) for x in ends)
    span, intervals = apply(np.subtract, last, first), count - bool(endpoint)
    if _equal_ends_span_nothing():  # That span is a new array, in C order.
        span = ufuncs.where(trace, apply(np.equal, first, last), wide.type(0), span)
        span = Array.of(span.read(tape))
    positions = Array.of(
        tape.unsqueeze(tape.arange(Span(0, count)), tuple(range(1, span.ndim + 1)))
    )
    steps = Array.of(load(trace, positions, wide))
    step: Any = np.nan
    if intervals > 0:
        intervals = trace.numbers.of_size(intervals)
        # If a step underflows, NumPy divides the positions instead of the span.
        step = apply(np.divide, span, intervals)
        is_zero = apply(np.equal, step, 0).read(tape)
        vanishes = Array.of(tape.reduce("max", is_zero, tuple(range(step.ndim))))
        divisor = Array.of(tape.tensor(load(trace, intervals, wide)))
        steps = apply(np.divide, steps, ufuncs.where(trace, vanishes, divisor, 1))
        span = ufuncs.where(trace, vanishes, span, step)
    result = apply(np.add, apply(np.multiply, steps, span), first)
    if endpoint and count > 1:
        result = ufuncs.where(trace, apply(np.equal, positions, intervals), last, result)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        result = apply(np.floor, result)
    result = Array.of(result.read(tape), [span])
    result = array(trace, moveaxis(trace, result, 0, axis) if axis else result, dtype, copy=None)
    return (result, step) if retstep else result


@functools.cache
@np.errstate(invalid="ignore")
def _equal_ends_span_nothing() -> bool:
    """In older releases of NumPy, the span from an infinity to itself is NaN."""
    return bool(np.linspace(np.inf, np.inf, 3)[1] == np.inf)


def _along(tape: Tape, vector: Value, axis: int, rank: int) -> Value:
    return tape.unsqueeze(vector, tuple(at for at in range(rank) if at != axis))


def _dense(tape: Tape, lines: Sequence[Value], shape: Shape) -> Array:
    return Array.of(tape.concatenate([tape.broadcast_to(x, (1, *shape)) for x in lines], 0))


@records(np.indices)
def _indices(trace: Trace, dimensions: Integers, dtype: Any = int, sparse: Any = False) -> Any:
    tape, shape = trace.tape, as_shape(tuple(dimensions))
    if not shape or not all(_holds_exactly(np.dtype(dtype), n) for n in shape):
        return trace.evaluate(np.indices, shape, dtype, sparse)
    vectors = [tape.cast(tape.arange(Span(0, extent)), np.dtype(dtype)) for extent in shape]
    lines = [_along(tape, vector, axis, len(shape)) for axis, vector in enumerate(vectors)]
    return tuple(map(Array.of, lines)) if sparse else _dense(tape, lines, shape)


def _is_counting(item: Operand) -> bool:
    if type(item) is not slice or item.step is not None:
        return False
    bounds = map(traced_value, (item.start or 0, item.stop))
    return all(type(x) is int and abs(x) < 2**53 for x in bounds)


def _ogrid(trace: Trace, key: Operand) -> Any:
    """But for plain counts, NumPy makes the vectors, which are short beside their grid."""
    if type(key) is tuple and len(key) > 1 and all(map(_is_counting, key)):
        bounds = [trace.integers((item.start or 0, item.stop)) for item in key]
        if any(Size in map(type, pair) for pair in bounds) and all(a <= b for a, b in bounds):
            lines = (trace.tape.arange(Span.of(*pair)) for pair in bounds)
            return tuple(
                Array.of(_along(trace.tape, x, at, len(key))) for at, x in enumerate(lines)
            )
    return trace.evaluate(operator.getitem, np.ogrid, trace.concrete(key))


def _mgrid(trace: Trace, key: Operand) -> Any:
    tape, lines = trace.tape, _ogrid(trace, key)
    if isinstance(lines, Array):
        return lines
    shape = broadcast_shapes([line.shape for line in lines])
    return _dense(tape, [line.read(tape) for line in lines], shape)


SUBSCRIPTS.update({id(np.ogrid): _ogrid, id(np.mgrid): _mgrid})


@records(np.meshgrid)
def _meshgrid(
    trace: Trace, *xi: Operand, copy: Any = True, sparse: Any = False, indexing: Any = "xy"
) -> Sequence[Array]:
    container: type = type(np.meshgrid(copy=copy, sparse=sparse, indexing=indexing))
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids: Sequence[Array] = [
        reshape(trace, as_array(trace, x), [-1 if at == axis else 1 for at in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    if not sparse:
        grids = broadcast_arrays(trace, *grids)
    if copy:
        grids = [Array.of(grid.read(trace.tape)) for grid in grids]
    return list(grids) if container is list else tuple(grids)
