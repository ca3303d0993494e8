"""Lets scatters that combine many values into the same few places share one pass.

Each starts from the identity, and their results are combined afterwards. So the corners of a cell
in a simulation are deposited together.
"""

from __future__ import annotations

import math

from fusewright.analysis import costs
from fusewright.ir import Elementwise, Scatter, TensorOp, TensorView, ops

_VALUES_PER_PLACE = 8


def unchain(op: TensorOp) -> list[TensorView] | None:
    """A rule for `sweep`."""
    if not isinstance(op, Scatter) or not (op.may_regroup and op.reducer and op.reducer.op):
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
