"""The primitive that lets several tasks share a scatter. Internal."""

from __future__ import annotations

from fusewright.errors import ScheduleError
from fusewright.ir import Elementwise, IterDomain, Memory, Scalar, Scatter, TensorView, ops
from fusewright.ir.op_table import OPS
from fusewright.schedule.inlining import inline, store


def privatize(tensor: TensorView, loop: IterDomain, gap: Scalar) -> list[TensorView]:
    """Give each iteration of a loop over the values its own copy of the result to scatter into.

    The copies start from the identity, and are combined with the base in the end. After each come
    `gap` more places along the first target, so that no two share a cache line. Returns the new
    tensors that are stored, and this one. Their loops are yet to be scheduled.
    """
    op, fusion = tensor.op, tensor.fusion
    if not (isinstance(op, Scatter) and op.reducer and op.reducer.op and loop.is_reduction):
        raise ScheduleError(f"cannot privatize {tensor.name}: it does not combine along {loop}")
    (copies,) = tensor.twins()
    own = copies.loop_domain[tensor.loop_domain.index(loop)]
    others = [x for x in copies.loop_domain if x.is_reduction and x is not own]
    copies.axes[op.axis].extent += gap
    copies.logical_domain = own, *copies.axes, *others
    own.is_reduction = False
    identity = fusion.constant(op.reducer.identity[0](tensor.dtype), tensor.dtype)
    blank = store(ops.full(copies.shape, identity)).set_memory(Memory.GLOBAL)
    blank.set_allocation_domain([0, *(at + 1 for at in tensor.memory_order)])
    op._detach()
    Scatter([blank, *op.inputs[1:]], [copies], op.parameter)

    windows: list[ops.Window | None] = [None] * copies.ndim
    windows[op.axis + 1] = ops.Window(0, 1, tensor.shape[op.axis])
    inline(used := ops.slice_(store(copies), windows))
    total = store(ops.reduce(op.reducer.name, used, [0]))
    tensor.root_domain = tensor.logical_domain = tensor.axes
    Elementwise([op.source, total], [tensor.reset_loops()], OPS[op.reducer.op])
    return [blank, total, tensor]
