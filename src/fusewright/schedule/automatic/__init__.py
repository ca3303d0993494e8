"""The automatic schedulers. Internal.

    refinement  cuts axes where a reshape would otherwise leave a division in an index
    short_axes  compiles in the size of an axis that is too short for a vector
    chains      gives costly functions that feed each other loops of their own
    dimensions  puts the loops in memory order, and merges those that run on into each other
    problem     is what a scheduler is given
    loops       is how it writes down a tiling, through the primitives of `by_axis`
    selection   picks one of these:

    pointwise   no reduction
    transpose   no reduction, but an input lies across the others
    inner       the contiguous dimension is reduced: sums and normalizations of rows, or of all
    outer       the contiguous dimension is kept: sums and normalizations of columns
    combined    both at once
    short_rows  stands in for `inner` and `combined` if a row is only a few vectors
    searches    stands in for `inner` if all that is reduced is a position, an `any` or an `all`
    sequential  a scan, a scatter or a compaction
    products    a matmul or attention

    streaming   then looks at whether the arrays fit the cache

A scheduler shapes each stored tensor's loops. Which loops are then shared, and so what stays
in registers or in cache, follows from the dependencies: see `fusewright.lower.nest`.
"""

from fusewright.schedule.automatic.refinement import as_if_refined
from fusewright.schedule.automatic.selection import schedule_automatically

__all__ = ["as_if_refined", "schedule_automatically"]
