"""Runs a fusion op by op in NumPy, ignoring its loops. Slow, and the reference for the tests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright.graph import topo_exprs
from fusewright.ir.arrays import bind_symbols, shape_of, view_function, window_function
from fusewright.ir.core import exprs
from fusewright.ir.core.dtypes import Array
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.nodes import Val, as_list, expect
from fusewright.ir.core.scalar import Scalar, Symbols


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
