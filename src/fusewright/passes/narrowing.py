"""Turns a write of a whole input, of which only some windows are new, into writes of those.

A pure graph has `x[1:] += y` as a new `x`: a pad over the old one, which is then copied back. If
such a pad is to be an assignment, that makes the write itself, and the write is widened again.
"""

from __future__ import annotations

from typing import cast

from fusewright.analysis import costs
from fusewright.analysis.windows import are_apart, are_same, window_in
from fusewright.ir import Broadcast, Fusion, Pad, Reshape, Squeeze, TensorView, ops_of
from fusewright.ir.core.exprs import LibraryOp, Select, Slice
from fusewright.ir.core.fusion import Reach, Write
from fusewright.ir.queries.kinds import viewed
from fusewright.passes.dead_code import remove_dead_code


def narrow_writes(fusion: Fusion) -> None:
    writes: list[Write] = []
    for write in fusion.writes:
        _add_narrowed(write, writes)
    if writes != fusion.writes:
        fusion.writes.clear()
        for write in writes:
            fusion.add_write(*write)
        remove_dead_code(fusion)


def widen_write(pad: Pad) -> None:
    """If its assignment makes the only write of an input, it may as well do so in place."""
    fusion, base = pad.output.fusion, cast(TensorView, pad.inputs[1])
    if write := _write_made_by(pad):
        if are_same(write.destination, window_in(base, pad)):
            fusion.writes[fusion.writes.index(write)] = Write(base, pad.output, Reach.UPDATES)
        remove_dead_code(fusion)


def is_written_back(pad: Pad) -> bool:
    """Whether it updates an input, whose old elements serve at most to make the new ones."""
    if not (write := _write_made_by(pad)):
        return False
    others = [x for x in pad.inputs[1].uses if x is not pad]
    if not all(isinstance(x, Slice | Select) for x in others):
        return False
    reads = [x.output for x in others if isinstance(x, Slice | Select) for _ in x.output.uses]
    return len(reads) <= 1 and all(are_same(x, write.destination) for x in reads)


def _write_made_by(pad: Pad) -> Write | None:
    fusion = pad.output.fusion
    writes = [x for x in fusion.writes if viewed(x.destination)[0] is pad.inputs[1]]
    if len(writes) != 1 or writes[0].value is not pad.source or writes[0].reach is not Reach.ALL:
        return None
    # What can fail would have to come first, and the input would be worked on as a copy.
    is_safe = not fusion.effects and not ops_of(fusion, LibraryOp)
    return writes[0] if is_safe and pad.output not in fusion.outputs else None


def _add_narrowed(write: Write, writes: list[Write]) -> None:
    """The old elements may be left out only if none of the earlier `writes` has changed them."""
    base, pads = _unshaped(write.value), []
    while isinstance(base.op, Pad) and isinstance(base.op.inputs[1], TensorView):
        pads.append(base.op)
        base = base.op.inputs[1]
    if not (
        0 < len(pads) <= costs.MOST_FUSED_UPDATES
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
