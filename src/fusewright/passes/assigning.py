"""Turns long chains of pads into assignments to one array.

A pad fuses, but it goes over its whole output, and so a chain costs its length times that size. An
`Assign` costs what it touches. The front end knows the sizes, and marks the pads that are worth it.

So `for k in range(100): y[k] = row(k)` stores 100 rows, and not 100 copies of `y`.
"""

from __future__ import annotations

from collections import Counter

from fusewright.ir import Fusion, Pad, TensorView, Val, ops_of
from fusewright.ir.core.exprs import Assign, Part

LONGEST_FUSED = {Part.PIECE: 4, Part.SMALL: 8}


def assign_in_place(fusion: Fusion) -> None:
    """Replace the marked pads of each long chain. One chain's arrays all get the same layout."""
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
        if not isinstance(part := pad.parameter, Part) or lengths[first] <= LONGEST_FUSED[part]:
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
