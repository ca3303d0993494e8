"""A fusion becomes a simpler one with the same results, before it is segmented. Internal.

sweep       applies one rule to every op, producers first
folding     constants, and tensors that hold one value
cancelling  copies, casts, permutes and broadcasts that undo each other
sharing     common subexpressions
assigning   long chains of pads, which become stores into one array
cleanup     dead code, and results that are views and need no kernel
"""

from fusewright.ir import Fusion
from fusewright.ir.evaluate import Symbols
from fusewright.passes.assigning import assign_in_place
from fusewright.passes.cancelling import cancel
from fusewright.passes.cleanup import alias_views, remove_dead_code
from fusewright.passes.folding import fold
from fusewright.passes.sharing import Assumptions, Sharing
from fusewright.passes.sweep import sweep

__all__ = ["Assumptions", "simplify"]


def simplify(fusion: Fusion, values: Symbols, is_repeated: bool = False) -> Assumptions:
    """Run every pass. Returns the pairs of scalars that now have to be equal, as in `values`.

    A fusion that `is_repeated` is a block of a loop, so its chains of updates go on and on.
    """
    sharing = Sharing(values)
    sweep(fusion, [fold, cancel, sharing.earlier_twin])
    remove_dead_code(fusion)
    assign_in_place(fusion, is_repeated)
    alias_views(fusion)
    return sharing.assumptions
