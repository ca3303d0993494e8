"""Applies rules to every op, producers first, in time linear in the fusion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from fusewright.ir import Fusion, HostOp, Memory, TensorOp, TensorView, Val, is_used_by, ops
from fusewright.ir.queries.kinds import viewed
from fusewright.ir.rewrite.rebuilding import replace_operands

Rule = Callable[[TensorOp], Sequence[TensorView] | None]
"""Gives a tensor to stand for each output of the op, or None to leave it."""


def sweep(fusion: Fusion, rules: Sequence[Rule]) -> None:
    """An op's operands are final when a rule sees it. So are those of an op that a rule makes."""
    replaced: dict[Val, Val] = {}
    settled: set[TensorOp | None] = {None}
    for original in fusion.ops:
        fusion.places = original.output.places
        op: TensorOp | None = replace_operands(original, replaced)
        results = cast(Sequence[TensorView], original.outputs)
        while op and op not in settled:
            if better := next(filter(None, (rule(op) for rule in rules)), None):
                results, op = better, better[0].op
            else:
                settled.add(op)
        if results[0] is not original.output and is_used_by(original.output, HostOp):
            results = [_laid_out_as(original.output, results[0]), *results[1:]]
        if results[0] is not original.output and original.output.memory is not Memory.LOCAL:
            viewed(results[0])[0].memory = original.output.memory  # It was to be stored.
        replaced.update(zip(original.outputs, results, strict=True))

    fusion.places = ()

    def now(tensor: TensorView) -> TensorView:
        return cast(TensorView, replaced.get(tensor, tensor))

    # Each output has to stay an array of its own, with its layout. Adding it again sees to that.
    outputs = [(now(x), None if x.allocation is None else x.memory_order) for x in fusion.outputs]
    writes = [write._replace(value=now(write.value)) for write in fusion.writes]
    fusion.effects[:] = dict.fromkeys(map(now, fusion.effects))
    fusion.outputs.clear()
    fusion.writes.clear()
    for tensor, order in outputs:
        fusion.add_output(tensor, order)
    for write in writes:
        fusion.add_write(*write)


def _laid_out_as(model: TensorView, tensor: TensorView) -> TensorView:
    """A host op relies on the layout that was set for its operand, so a replacement keeps it."""
    if model.allocation is None:
        return tensor
    if not tensor.is_layout_open:
        tensor = ops.segment_boundary(tensor)
    return tensor.set_allocation_domain(tensor.axes[at] for at in model.memory_order)
