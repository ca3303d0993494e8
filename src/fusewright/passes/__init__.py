"""A fusion becomes a simpler one with the same results, before it is segmented. Internal.

sweep       applies one rule to every op, producers first
folding     constants, and tensors that hold one value
cancelling  copies, casts, permutes and broadcasts that undo each other
sharing     common subexpressions
division    of narrow signed integers by one number, which becomes a multiplication
unchaining  scatters into the same few places, which then share a pass
sequential  scans, indexed stores and searches, which on a GPU are host ops
dead_code   ops that nothing needs
factors     reshapes around matmuls that cut an axis alike
attention   a matmul of a softmax, which becomes one reduction
words       a matmul of narrow integers, which takes two or four at a time
products    other matmuls, which become sums unless a library is quicker
narrowing   writes of a whole input, of which only some windows are new
zeros       huge arrays of zeros, whose pages stay untouched
masks       searches of long masks in memory, which NumPy ends sooner
slivers     small parts of an updated tensor, which are read without making all of it
scatters    get the array of their base to update
assigning   pads that would cost more than they touch, which become stores into one array
aliasing    results that are views, and need no kernel
"""

import functools

from fusewright.ir import Fusion, Matmul, ops_of
from fusewright.passes.aliasing import alias_shifts, alias_views
from fusewright.passes.assigning import assign_in_place
from fusewright.passes.attention import fuse_attention
from fusewright.passes.cancelling import cancel
from fusewright.passes.dead_code import remove_dead_code
from fusewright.passes.division import multiply_by_reciprocal
from fusewright.passes.factors import share_factors
from fusewright.passes.folding import fold
from fusewright.passes.masks import search_in_numpy
from fusewright.passes.narrowing import narrow_writes
from fusewright.passes.products import drop_repeats, write_out
from fusewright.passes.scatters import scatter_in_place
from fusewright.passes.sequential import as_host_op
from fusewright.passes.sharing import Sharing
from fusewright.passes.slivers import copy_slivers
from fusewright.passes.sweep import sweep
from fusewright.passes.unchaining import unchain
from fusewright.passes.words import multiply_in_words
from fusewright.passes.zeros import leave_zeros_untouched

__all__ = ["simplify", "write_out_products"]


def simplify(fusion: Fusion, is_on_cpu: bool = False, shares_numbers: bool = True) -> None:
    """Run every pass. What they take for granted joins the assumptions of `fusion.shapes`.

    On a GPU, matmuls stay host ops.
    """
    sharing, is_positive = Sharing(fusion.shapes, shares_numbers), fusion.shapes.is_positive
    for_target = [multiply_by_reciprocal, unchain] if is_on_cpu else [as_host_op]
    sweep(fusion, [fold, cancel, sharing.earlier_twin, *for_target])
    remove_dead_code(fusion)
    narrow_writes(fusion)
    if is_on_cpu and ops_of(fusion, Matmul):
        if fusion.shapes.speculates:
            share_factors(fusion)
        for rule in (
            drop_repeats,
            fuse_attention,
            multiply_in_words,
            functools.partial(write_out, is_positive=is_positive),
        ):
            sweep(fusion, [rule])
            remove_dead_code(fusion)
    if is_on_cpu and fusion.runs_numpy:
        leave_zeros_untouched(fusion)
        search_in_numpy(fusion)
    copy_slivers(fusion)
    scatter_in_place(fusion)
    assign_in_place(fusion)
    alias_views(fusion)
    if is_on_cpu:
        alias_shifts(fusion)


def write_out_products(fusion: Fusion) -> None:
    """The one pass that comes before a hand schedule. It leaves no size to a library."""
    if ops_of(fusion, Matmul):
        sweep(fusion, [functools.partial(write_out, is_positive=lambda _: False)])
        remove_dead_code(fusion)
