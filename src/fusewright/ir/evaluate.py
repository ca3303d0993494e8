"""Runs a fusion op by op in NumPy, ignoring its loops. Slow, and the reference for the tests."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.graph import topo_exprs
from fusewright.ir import exprs
from fusewright.ir.axis import Resize
from fusewright.ir.dtypes import Array, Number
from fusewright.ir.fusion import Fusion
from fusewright.ir.nodes import Val
from fusewright.ir.permutations import find_permutation
from fusewright.ir.scalar import Scalar
from fusewright.ir.tensor import TensorView

Symbols = dict[Scalar, Number]


def evaluate(fusion: Fusion, values: Sequence[Any]) -> list[Array]:
    """The outputs of a fusion that has no rfactor, given its arguments. It does the writes."""
    symbols = bind_symbols(fusion, values)
    known: dict[Val, Any] = dict(zip(fusion.arguments, values, strict=True))
    destinations = [write.destination for write in fusion.writes]
    with np.errstate(all="ignore"):
        for op in topo_exprs(fusion, fusion.roots + destinations):
            if not isinstance(op, exprs.TensorOp):
                continue
            operands = [
                x.dtype.numpy.type(x.evaluate(symbols)) if isinstance(x, Scalar) else known[x]
                for x in op.inputs
            ]
            result = apply_op(op, operands, symbols)
            results = result if len(op.outputs) > 1 else [result]
            known.update(zip(op.outputs, map(np.asarray, results), strict=True))
    outputs = [known[tensor].copy() for tensor in fusion.outputs]
    for destination, value in [(known[to], known[value].copy()) for to, value in fusion.writes]:
        destination[...] = value
    return outputs


def bind_symbols(fusion: Fusion, values: Sequence[Any]) -> Symbols:
    """The value of each scalar input, and of each size and stride of a tensor input."""
    symbols: Symbols = {}
    for given, value in zip(fusion.arguments, values, strict=True):
        if isinstance(given, Scalar):
            symbols[given] = given.dtype.numpy.type(value).item()
            continue
        for axis, size, stride in zip(given.axes, value.shape, value.strides, strict=True):
            symbols[axis.extent] = size
            if axis in given.strides:
                symbols[given.strides[axis]] = stride // given.dtype.itemsize
    return symbols


def shape_of(tensor: TensorView, symbols: Symbols) -> tuple[int, ...]:
    return tuple([int(extent.evaluate(symbols)) for extent in tensor.shape])


def view_function(op: exprs.View, symbols: Symbols) -> Callable[[Array], Array]:
    """The op as a function of arrays. It copies nothing, unless a reshape has to."""
    output = op.output
    if isinstance(op, exprs.Copy):
        order = find_permutation(output.root_domain, output.logical_domain)
        return operator.methodcaller("transpose", order)
    if isinstance(op, exprs.Select):
        index = int(op.index.evaluate(symbols))
        return operator.itemgetter((*[slice(None)] * op.axis, index, ...))
    if isinstance(op, exprs.Slice):
        return window_function(output, symbols)
    shape = shape_of(output, symbols)
    if isinstance(op, exprs.Restride):
        return lambda x: restrided(x, op.terms, shape)
    if isinstance(op, exprs.Expand):
        return lambda x: np.broadcast_to(x, shape)
    return operator.methodcaller("reshape", shape)


def restrided(x: Array, terms: Sequence[Sequence[int]], shape: Sequence[int]) -> Array:
    """What `ops.restride` makes of a real array, which may be CuPy's."""
    tricks = (
        np if isinstance(x, np.ndarray | np.generic) else sys.modules["cupy"]
    ).lib.stride_tricks
    view: Array = tricks.as_strided(x, shape, summed_strides(x.strides, terms, len(shape)))
    return view


def summed_strides(
    strides: Sequence[int], terms: Sequence[Sequence[int]], rank: int
) -> tuple[int, ...]:
    pairs = list(zip(strides, terms, strict=True))
    return tuple(sum(stride for stride, axes in pairs if at in axes) for at in range(rank))


def window_of(tensor: TensorView) -> list[Resize | None]:
    """For each axis of a slice or a pad, its resize, or None if it is whole."""
    pairs = zip(tensor.root_domain, tensor.logical_domain, strict=True)
    steps = [None if before is after else after.definition for before, after in pairs]
    return [step if isinstance(step, Resize) else None for step in steps]


def window_function(tensor: TensorView, symbols: Symbols) -> Callable[[Array], Array]:
    """Takes from an array the window that a slice's or a pad's resizes stand for."""
    index: list[Any] = []
    for resize in window_of(tensor):
        if resize is None:
            index.append(slice(None))
            continue
        start, step, extent = (
            int(x.evaluate(symbols)) for x in (resize.start, resize.step, resize.parts[1].extent)
        )
        stop = start + step * extent
        index.append(slice(start, stop if stop >= 0 else None, step) if extent else slice(0))
    return operator.itemgetter((*index, ...))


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
            return totals if totals[1:] else totals[0]
        case exprs.SegmentBoundary():
            return operands[0]
        case exprs.Pad() | exprs.Assign():
            result = np.full(shape_of(op.output, symbols), operands[1], dtype)
            window_function(op.output, symbols)(result)[...] = operands[0]
            return result
        case exprs.CheckIndex():
            return np.arange(operands[1])[operands[0]]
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
