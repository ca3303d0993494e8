"""Prepares scatters to share a pass, or to update the array of their base with no copy."""

from __future__ import annotations

import math

from fusewright.analysis import costs
from fusewright.ir import (
    Elementwise,
    Full,
    Fusion,
    Scalar,
    Scatter,
    TensorOp,
    TensorView,
    View,
    ops,
    ops_of,
)
from fusewright.ir.core.exprs import CheckIndex
from fusewright.passes.dead_code import remove_dead_code

_VALUES_PER_PLACE = 8


def unchain(op: TensorOp) -> list[TensorView] | None:
    """Scatters that combine many values into the same few places each start from the identity.

    They can then share one pass, as the corners of a cell do in a simulation.
    """
    if not isinstance(op, Scatter) or not (op.reducer and op.reducer.op) or op.output.dtype.is_half:
        return None
    base, fusion = op.source, op.output.fusion
    last = base.op.inputs[-1] if isinstance(base.op, Elementwise) else base
    is_chained = isinstance(last.definition, Scatter)
    if not is_chained or _is_written(op.output):
        return None
    values, places = (
        math.prod((axis.extent for axis in axes if axis), start=fusion.size(1))
        for axes in (op.lined_up(1), op.output.axes)
    )
    if not fusion.shapes.is_positive(values - (places * _VALUES_PER_PLACE).at_least(costs.LARGE)):
        return None
    blank = ops.full(base.shape, fusion.constant(op.reducer.identity[0](base.dtype), base.dtype))
    (own,) = op.output.twins()
    Scatter([blank, *op.inputs[1:]], [own], op.parameter)
    return [ops.elementwise(op.reducer.op, base, own)]


def _is_written(result: TensorView) -> bool:
    """Whether it, or a later scatter of its chain, is stored into an argument."""
    while later := [x for x in result.uses if isinstance(x, Scatter) and x.source is result]:
        result = later[0].output
    return any(write.value is result for write in result.fusion.writes)


def scatter_in_place(fusion: Fusion) -> None:
    """A chain of scatters gets one layout: the one that its result needs, or its first base's."""
    if not (scatters := ops_of(fusion, Scatter)):
        return
    written = {write.value for write in fusion.writes}
    for op in reversed(scatters):
        result = op.output
        base = _own_base(op.source, may_be_input=result in written)
        is_free = not isinstance(base.op, Scatter) or result.allocation is not None
        if base.is_layout_open and is_free:
            base.set_allocation_domain(base.axes[at] for at in result.memory_order)
        operands = [base, *op.inputs[1:]]
        if result in written:
            written.add(base)
            operands[1:-1] = (_unchecked(x) for _, x in op.operands[1:-1])
        op._rebuilt(operands, op.outputs, ())
    for result in (op.output for op in scatters):
        if result.op and result.allocation is None:
            result.set_allocation_domain(result.axes[at] for at in result.op.source.memory_order)
    remove_dead_code(fusion)


def _own_base(base: TensorView, may_be_input: bool) -> TensorView:
    """One that can have an array to itself."""
    if isinstance(base.op, Full) and isinstance(value := base.op.inputs[0], Scalar):
        return ops.full(base.shape, value)
    is_shared = isinstance(base.op, View) or len(base.family) > 1 or not (base.op or may_be_input)
    return ops.copy(base) if is_shared else base


def _unchecked(indices: TensorView) -> TensorView:
    """Before an argument is updated, a kernel of its own checks them. It need not store them."""
    if not isinstance(check := indices.op, CheckIndex):
        return indices
    given, extent = check.source, check.inputs[1]
    assert isinstance(extent, Scalar)
    is_from_end = ops.elementwise("less", given, given.fusion.size(0))
    return ops.elementwise("where", is_from_end, ops.elementwise("add", given, extent), given)
