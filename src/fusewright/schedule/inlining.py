"""Where each tensor is computed: in loops of its own, or inside those of its consumers."""

from __future__ import annotations

import operator

from fusewright.analysis.storage import choose_stages
from fusewright.errors import ScheduleError
from fusewright.graph import inputs_of
from fusewright.ir import Fusion, IterDomain, TensorView, producers, replace_operand
from fusewright.ir.core.nodes import expect


def inline_most(fusion: Fusion) -> None:
    """Compute every tensor as near to its consumers as their loops allow.

    A tensor is computed wherever it is read, and never stored, unless that would repeat costly
    work, or it has been given a memory or a layout. One that is stored shares every loop with its
    consumers that it can, and so takes the least room.
    """
    _, stages = choose_stages(expect(fusion, Fusion))
    for tensor in fusion.tensors:
        if tensor.op is not None:
            tensor.is_inlined = tensor.family[0] not in stages
            tensor.inline_position = None


def inline(tensor: TensorView) -> None:
    """Compute it wherever it is read. One that has to be in memory, such as a sum, stays there."""
    if tensor.op is None:
        raise ScheduleError(f"cannot inline {tensor.name}: it is an input")
    if tensor.is_staggered:
        raise ScheduleError(f"cannot inline {tensor.name}: it is staggered")
    tensor.is_inlined = True


def store(tensor: TensorView) -> TensorView:
    """Give it loops of its own, and share with its consumers all that can be. Returns it."""
    if tensor.op is None:
        raise ScheduleError(f"cannot store {tensor.name}: it is an input")
    tensor.is_inlined, tensor.inline_position = False, None
    return tensor


def inline_at(tensor: TensorView, position: int) -> None:
    """Compute `tensor` inside its consumers' first `position` loops, and store only the rest.

        for i: for j: t[i, j] = exp(x[i, j])        for i:
        for i: for j: y[i, j] = t[i, j] + 1    ->       for j: t[j] = exp(x[i, j])
                                                        for j: y[i, j] = t[j] + 1

    That is position 1. Position -1 is inside all its loops. Whether the consumers have those
    loops is checked once the whole schedule is known.
    """
    tensor = expect(tensor, TensorView).family[0]
    loops, position = tensor.loop_domain, operator.index(position)
    if tensor.op is None:
        raise ScheduleError(f"cannot inline {tensor.name}: it is an input")
    if not -len(loops) - 1 <= position <= len(loops):
        raise ScheduleError(f"cannot inline {tensor} at {position}: it has {len(loops)} loops")
    position %= len(loops) + 1
    for at, loop in enumerate(loops[:position]):
        if loop.is_reduction:
            raise ScheduleError(
                f"cannot inline {tensor.name} at position {position}: axis {at} ({loop}) is a "
                f"reduction, so its consumers would read a partial result. "
                f"Use a position of at most {at}."
            )
    # Inside a loop that it does not vary with, a tensor is made anew in each iteration.
    sources = inputs_of(tensor.fusion, loops[:position], stop_at=tensor.logical_domain)
    tensor.is_inlined = any(isinstance(axis, IterDomain) and axis.is_broadcast for axis in sources)
    tensor.inline_position = None if tensor.is_inlined else position


def recompute(tensor: TensorView, consumer: TensorView) -> TensorView:
    """Give `consumer` a copy of `tensor` of its own, made from the same operands. Returns it.

    The two can then be inlined at different places, and neither has to be kept for the other.
    """
    op, reader = expect(tensor, TensorView).op, expect(consumer, TensorView).op
    if op is None or not op.is_fusible:
        raise ScheduleError(f"cannot recompute {tensor.name}: no kernel computes it")
    if reader is None or tensor not in producers(consumer):
        raise ScheduleError(f"cannot recompute {tensor.name} for {consumer.name}: it is not read")
    twins = tensor.twins()
    tensor.fusion.keep_for_effect(type(op)(op.inputs, twins, op.parameter))
    replace_operand(reader, tensor, twin := twins[op.outputs.index(tensor)])
    return twin
