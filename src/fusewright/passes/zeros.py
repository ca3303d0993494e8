"""Takes huge arrays of zeros from NumPy, if little of them is written.

The system zeroes a fresh page when it is first touched, so `np.zeros` costs nothing for the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fusewright.ir import Full, Fusion, Pad, Scalar, Scatter, TensorOp, TensorView, ops, ops_of
from fusewright.ir.core.exprs import HostCall
from fusewright.ir.library_calls import LIBRARY_CALLS
from fusewright.passes.assigning import is_small_part
from fusewright.passes.dead_code import remove_dead_code
from fusewright.passes.slivers import is_small
from fusewright.passes.sweep import sweep

FRESH_BYTES = 2**25
"""Below this, the C library hands out memory that it has used before, and has to clear it."""


def leave_zeros_untouched(fusion: Fusion) -> None:
    chosen = {op.output for op in ops_of(fusion, Full) if _is_worth_it(op)}

    def allocate(op: TensorOp) -> Sequence[TensorView] | None:
        x = op.output
        if x not in chosen:
            return None
        x.allocation = None  # It is the default, and the host op's result has that.
        zeros = LIBRARY_CALLS[f"zeros {x.dtype.value}"]
        return ops.host_call(fusion, "zeros", zeros, x.shape, [(x.dtype, x.shape)])

    if chosen:
        sweep(fusion, [allocate])
        remove_dead_code(fusion)


def _is_worth_it(op: Full) -> bool:
    x, shapes, value = op.output, op.output.fusion.shapes, op.inputs[0]
    assert isinstance(value, Scalar)
    zero, pads = x.fusion.constant(0, x.dtype), _updates_of(x)
    if shapes.glance(value) != 0 or not x.shape or pads is None:
        return False
    size = math.prod(x.shape, start=x.fusion.size(x.dtype.itemsize))
    is_fresh = shapes.is_positive(size - FRESH_BYTES)
    return is_fresh and all(map(is_small_part, pads)) and shapes.are_equal(value, zero)


def _updates_of(x: TensorView) -> list[Pad] | None:
    """The pads over it, if it is then returned, or updated in place at some indices."""
    pads: list[Pad] = []
    while x.has_default_layout:
        match list(x.uses):
            case [Pad() as pad] if pad.inputs[1] is x and pad.source is not x:
                pads.append(pad)
                x = pad.output
            case [HostCall() as call] if call.in_place and call.inputs[0] is x:
                return pads
            case [Scatter() as scatter] if scatter.source is x and x not in scatter.inputs[1:]:
                x = scatter.output
                return (
                    pads
                    if is_small([n.extent for n in scatter.lined_up(1) if n], x.shape)
                    else None
                )
            case uses:
                return None if uses or x not in x.fusion.outputs else pads
    return None
