"""Turns the pads that would cost more than they touch into assignments to one array.

A pad fuses, but it goes over its whole output, and so a chain costs its length times that size. An
`Assign` costs what it touches, and a launch. So in a large tensor, these are assigned:

    small windows in a long chain    `for k in range(100): y[k] = row(k)` stores 100 rows
    small windows in a host op's     the rest of that array is not gone over
    the pieces of a long join        no element is tested against every piece's edges
    a window of an argument          the new elements need no array of their own
    windows with a step              no index is divided, and no source gathered
"""

from __future__ import annotations

import math
from collections import Counter

from fusewright.analysis import costs
from fusewright.ir import Fusion, Pad, Scalar, Scatter, TensorView, Val, ops_of
from fusewright.ir.arrays import window_of
from fusewright.ir.core.exprs import Assign, LibraryOp
from fusewright.passes.narrowing import is_written_back, widen_write
from fusewright.passes.slivers import is_read_in_slivers, is_small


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
        widen_write(pad)


def is_small_part(pad: Pad) -> bool:
    return is_small([axis.extent for axis in pad.output.root_domain], pad.output.shape)


def _is_better_assigned(pad: Pad, chain_length: int) -> bool:
    result, base = pad.output, pad.inputs[1]
    has_step = any(x and x.step.value not in (1, -1) for x in window_of(result))
    if has_step or (pad.is_piece and chain_length > costs.MOST_FUSED_PIECES):
        return result.fusion.shapes.is_positive(_excess(result)) and not is_read_in_slivers(result)
    if is_written_back(pad) and not is_read_in_slivers(result):
        return result.fusion.shapes.is_positive(_excess(result))
    return (
        not pad.is_piece
        and (chain_length > costs.MOST_FUSED_UPDATES or _is_spare_array(base))
        and is_small_part(pad)
    )


def _excess(x: TensorView) -> Scalar:
    return math.prod(x.shape, start=x.fusion.size(1)) - costs.LARGE


def _is_spare_array(base: Val) -> bool:
    """Whether a host op or a scatter has left it in memory, for this pad alone."""
    if not isinstance(base, TensorView) or len(base.uses) > 1 or base in base.fusion.outputs:
        return False
    return isinstance(base.op, Assign | Scatter) or (
        isinstance(base.op, LibraryOp) and base.fusion.runs_numpy
    )
