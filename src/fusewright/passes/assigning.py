"""Turns the pads that would cost more than they touch into assignments to one array.

A pad fuses, but it goes over its whole output, and so a chain costs its length times that size. An
`Assign` costs what it touches, and a launch. So in a large tensor, these are assigned:

    small windows in a long chain    `for k in range(100): y[k] = row(k)` stores 100 rows
    small windows in a host op's     the rest of that array is not gone over
    the pieces of a long join        no element is tested against every piece's edges
    windows with a step              no index is divided, and no source gathered
"""

from __future__ import annotations

import math
from collections import Counter
from typing import cast

from fusewright.analysis import costs
from fusewright.analysis.windows import are_same, window_in
from fusewright.ir import Fusion, Pad, Scalar, TensorView, Val, ops_of
from fusewright.ir.arrays import window_of
from fusewright.ir.core.axis import Domain
from fusewright.ir.core.exprs import Assign, LibraryOp
from fusewright.ir.core.fusion import Reach, Write
from fusewright.ir.queries.kinds import viewed
from fusewright.passes.dead_code import remove_dead_code

SMALL_SHARE = 4
"""A part is small if the whole is more than so many times as large."""

MOST_FUSED_PIECES, MOST_FUSED_UPDATES = 4, 8


def assign_in_place(fusion: Fusion) -> None:
    """One chain's arrays all get the same layout."""
    pads = ops_of(fusion, Pad)
    chains: dict[Val, Val] = {}  # Each pad's output, and the output of the first in its chain.
    for pad in pads:
        chains[pad.output] = chains.get(pad.inputs[1], pad.output)
    lengths = Counter(chains.values())
    orders = {
        first: tensor.memory_order
        for tensor, first in chains.items()
        if isinstance(tensor, TensorView) and tensor.allocation is not None
    }
    for pad in pads:
        first, base = chains[pad.output], pad.inputs[1]
        if not _is_better_assigned(pad, lengths[first]):
            continue
        if isinstance(base, TensorView):
            order = orders.setdefault(first, base.memory_order)
            if base.is_layout_open:
                base.set_allocation_domain(base.axes[at] for at in order)
        if pad.output.allocation is None:
            order = orders.get(first, pad.output.memory_order)
            pad.output.set_allocation_domain(pad.output.axes[at] for at in order)
        pad._detach()
        Assign(pad.inputs, [pad.output], pad.parameter)
        _write_by_assigning(pad)


def _write_by_assigning(pad: Pad) -> None:
    """If the assignment makes the only write of its input, it may as well do so in place."""
    fusion, base = pad.output.fusion, cast(TensorView, pad.inputs[1])
    writes = [x for x in fusion.writes if viewed(x.destination)[0] is base]
    if len(writes) != 1 or writes[0].value is not pad.source or writes[0].reach is not Reach.ALL:
        return
    # What can fail would have to come first, and the input would be worked on as a copy.
    is_safe = not fusion.effects and not ops_of(fusion, LibraryOp)
    if is_safe and pad.output not in fusion.outputs:
        if are_same(writes[0].destination, window_in(base, pad)):
            whole = Write(base, pad.output, Reach.UPDATES)
            fusion.writes[fusion.writes.index(writes[0])] = whole
        remove_dead_code(fusion)


def is_small_part(pad: Pad) -> bool:
    whole, part = _count(pad, pad.output.logical_domain), _count(pad, pad.output.root_domain)
    return whole.fusion.shapes.is_positive(whole - (part * SMALL_SHARE).at_least(costs.LARGE))


def _is_better_assigned(pad: Pad, chain_length: int) -> bool:
    result, base = pad.output, pad.inputs[1]
    has_step = any(x and x.step.value not in (1, -1) for x in window_of(result))
    if has_step or (pad.is_piece and chain_length > MOST_FUSED_PIECES):
        return result.fusion.shapes.is_positive(_count(pad, result.logical_domain) - costs.LARGE)
    return (
        not pad.is_piece
        and (chain_length > MOST_FUSED_UPDATES or _is_spare_array(base))
        and is_small_part(pad)
    )


def _is_spare_array(base: Val) -> bool:
    """Whether a host op has left it in memory, for this pad alone."""
    if not isinstance(base, TensorView) or len(base.uses) > 1 or base in base.fusion.outputs:
        return False
    return isinstance(base.op, Assign) or (
        isinstance(base.op, LibraryOp) and base.fusion.runs_numpy
    )


def _count(pad: Pad, domain: Domain) -> Scalar:
    return math.prod((axis.extent for axis in domain), start=pad.output.fusion.size(1))
