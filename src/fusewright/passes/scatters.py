"""Prepares each scatter to update the array of its base, with no copy in between."""

from __future__ import annotations

from fusewright.ir import (
    Full,
    Fusion,
    Scalar,
    Scatter,
    TensorView,
    View,
    ops,
    ops_of,
)
from fusewright.ir.core.exprs import CheckIndex
from fusewright.passes.dead_code import remove_dead_code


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
