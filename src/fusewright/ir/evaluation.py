"""Runs a fusion op by op in NumPy, ignoring its loops. Slow, and the reference for the tests."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from fusewright.graph import topo_exprs
from fusewright.ir.arrays import bind_symbols, shape_of, view_function, window_function
from fusewright.ir.core import exprs
from fusewright.ir.core.dtypes import Array, Constant, DType
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.nodes import Val, as_list, expect
from fusewright.ir.core.scalar import Scalar, Symbols
from fusewright.ir.op_table import OPS


def evaluate(fusion: Fusion, values: Sequence[Any]) -> list[Array]:
    """Run a fusion that has no rfactor in NumPy, op by op. Does the writes, and returns outputs."""
    values, count = as_list(values), len(expect(fusion, Fusion).arguments)
    if len(values) != count:
        raise ValueError(f"the fusion takes {count} arguments, but got {len(values)}")
    symbols = bind_symbols(fusion, values)
    known: dict[Val, Any] = dict(zip(fusion.arguments, values, strict=True))
    destinations = [write.destination for write in fusion.writes]
    ordered = topo_exprs(fusion, fusion.roots + destinations)
    run_ops([op for op in ordered if isinstance(op, exprs.TensorOp)], known, symbols)
    outputs = [known[tensor].copy() for tensor in fusion.outputs]
    for destination, value in [(known[to], known[x].copy()) for to, x, _ in fusion.writes]:
        destination[...] = value
    return outputs


def run_ops(ops: Sequence[exprs.TensorOp], known: dict[Val, Any], symbols: Symbols) -> None:
    """Add the results of these, in their order, to the `known` arrays."""
    with np.errstate(all="ignore"):
        for op in ops:
            operands = [
                x.dtype.numpy.type(x.evaluate(symbols)) if isinstance(x, Scalar) else known[x]
                for x in op.inputs
            ]
            result = apply_op(op, operands, symbols)
            results = result if len(op.outputs) > 1 else [result]
            known.update(zip(op.outputs, map(np.asarray, results), strict=True))


def apply_op(op: exprs.TensorOp, operands: list[Any], symbols: Symbols) -> Any:
    """The op's result, or a sequence of several."""
    dtype = op.output.dtype.numpy
    match op:
        case exprs.View():
            return view_function(op, symbols)(operands[0])
        case exprs.Elementwise():
            return op.op.reference(*operands)
        case exprs.Cast():
            return operands[0].astype(dtype)
        case exprs.Reduction():
            axes = tuple(at for at, axis in enumerate(op.output.root_domain) if axis.is_reduction)
            states = np.broadcast_arrays(*operands)
            totals = [
                x for reducer, part in op.parts for x in reducer.reference(states[part], axes)
            ]
            return totals if len(totals) > 1 else totals[0]
        case exprs.Scan():
            totals = _scan(op, np.broadcast_arrays(*operands))
            return totals if len(totals) > 1 else totals[0]
        case exprs.Scatter():
            return _scatter(op, *operands)
        case exprs.Compress():
            mask, values = np.broadcast_arrays(*operands)
            return values[mask]
        case exprs.Bisect():
            return _bisect(op, *operands)
        case exprs.SegmentBoundary() | exprs.MaskedCopy():
            return operands[0]
        case exprs.Pad() | exprs.Assign():
            result = np.full(shape_of(op.output, symbols), operands[1], dtype)
            window_function(op.output, symbols)(result)[...] = operands[0]
            return result
        case exprs.CheckIndex():
            return np.arange(operands[1])[operands[0]]
        case exprs.Forbid():
            if operands[0].any():
                raise IndexError("a forbidden condition holds")  # A kernel has one way to fail.
            return operands[0]
        case exprs.IndexSelect():
            return operands[0][(slice(None),) * op.axis + (operands[1],)]
        case exprs.Gather():
            return np.take_along_axis(operands[0], operands[1], op.axis)
        case exprs.Iota():
            return np.arange(shape_of(op.output, symbols)[0], dtype=dtype)
        case exprs.Full():
            return np.full(shape_of(op.output, symbols), operands[0], dtype)
    assert isinstance(op, exprs.HostOp)
    return op.run(*operands)


class _OnArrays:
    """The `Arithmetic` that a reducer's step is written in."""

    def apply(self, name: str, *operands: Any) -> Any:
        return OPS[name].reference(*operands)

    def constant(self, number: Constant, dtype: DType) -> Any:
        return dtype.numpy.type(number)

    def convert(self, value: Any, dtype: DType) -> Any:
        return value.astype(dtype.numpy)


def _scan(op: exprs.Scan, states: Sequence[Array]) -> list[Array]:
    front = range(len(op.positions))
    states = [np.moveaxis(x, op.positions, front) for x in states]
    shape = states[0].shape
    length = math.prod(shape[: len(front)])
    lines = [x.reshape(length, *shape[len(front) :]) for x in states]
    if op.reducer.op:
        lines = [getattr(np, op.reducer.op).accumulate(lines[0], 0, lines[0].dtype)]
    else:  # Each round doubles how far back a total reaches.
        for reach in (2**power for power in range(max(length - 1, 0).bit_length())):
            sides = [x[:-reach] for x in lines], [x[reach:] for x in lines]
            pairs = zip(lines, op.reducer.combine(_OnArrays(), *sides), strict=True)
            lines = [np.concatenate([old[:reach], new]) for old, new in pairs]
    return [np.moveaxis(x.reshape(shape), front, op.positions) for x in lines]


def _scatter(op: exprs.Scatter, base: Array, *operands: Array) -> Array:
    *indices, values = operands
    given, places = iter(indices), []
    for size, at in zip(base.shape, op.follows, strict=True):
        along = [size if axis == at else 1 for axis in range(values.ndim)]
        places.append(next(given) if at is None else np.arange(size).reshape(along))
    values, *places = np.broadcast_arrays(values, *places)
    tests = [(x >= 0) & (x < size) for x, size in zip(places, base.shape, strict=True)]
    is_inside, result = np.logical_and.reduce(tests), base.copy()
    store: Any = getattr(np, op.reducer.op).at if op.reducer and op.reducer.op else operator.setitem
    store(result, tuple(x[is_inside] for x in places), values[is_inside])
    return result


def _bisect(op: exprs.Bisect, table: Array, keys: Array) -> Array:
    batch = np.broadcast_shapes(table.shape[:-1], keys.shape[:-1])
    table, keys = (np.broadcast_to(x, (*batch, x.shape[-1])) for x in (table, keys))
    result = np.empty(keys.shape, np.int64)
    if table.size and not any(table.strides[:-1]):
        batch, table = (), table[(0,) * len(batch)]
    for at in np.ndindex(batch):
        result[at] = np.searchsorted(table[at], keys[at], cast(Any, op.parameter))
    return result
