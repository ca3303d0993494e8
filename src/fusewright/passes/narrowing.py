"""Turns a write of a whole input, of which only some windows are new, into writes of those.

A pure graph has `x[1:] += y` as a new `x`: a pad over the old one, which is then copied back.
"""

from __future__ import annotations

from fusewright.analysis.windows import are_apart, are_same, window_in
from fusewright.ir import Broadcast, Fusion, Pad, Reshape, Squeeze, TensorView
from fusewright.ir.core.fusion import Reach, Write
from fusewright.passes.dead_code import remove_dead_code

MAX_WINDOWS = 8
"""A longer chain of pads is better assigned in place."""


def narrow_writes(fusion: Fusion) -> None:
    writes: list[Write] = []
    for write in fusion.writes:
        _add_narrowed(write, writes)
    if writes != fusion.writes:
        fusion.writes.clear()
        for write in writes:
            fusion.add_write(*write)
        remove_dead_code(fusion)


def _add_narrowed(write: Write, writes: list[Write]) -> None:
    """The old elements may be left out only if none of the earlier `writes` has changed them."""
    base, pads = _unshaped(write.value), []
    while isinstance(base.op, Pad) and isinstance(base.op.inputs[1], TensorView):
        pads.append(base.op)
        base = base.op.inputs[1]
    if not (
        0 < len(pads) <= MAX_WINDOWS
        and write.reach is Reach.ALL
        and _is_destination(base, write)
        and all(are_apart(earlier.destination, base) for earlier in writes)
    ):
        writes.append(write)
        return
    for pad in reversed(pads):
        _add_narrowed(Write(window_in(base, pad), pad.source), writes)


def _is_destination(base: TensorView, write: Write) -> bool:
    """Whether it is a true view of the destination's elements, in their order."""
    destination = write.destination
    if write.value.layout.unit != destination.layout.unit:  # The value would be repeated.
        return False
    is_dense = destination.op is None and destination.has_default_layout and not destination.strides
    return are_same(base, destination) or (is_dense and _unshaped(base) is destination)


def _unshaped(x: TensorView) -> TensorView:
    """The same elements in the same order, as they were before any change of shape."""
    while isinstance(x.op, Broadcast | Squeeze | Reshape):
        x = x.op.source
    return x
