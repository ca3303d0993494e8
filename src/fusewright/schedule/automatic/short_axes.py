"""Compiles in the size of an axis of two to four elements, such as xyz or RGB.

Along such an axis a vector would be nearly empty. With its size a constant, the axis is unrolled,
and the lanes go along the next one. Their addresses are then a few elements apart, which a load and
a shuffle cover. Each size is a kernel of its own, so tiny arrays go without.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import Poly, Size, iterations
from fusewright.analysis.stages import Stages
from fusewright.ir import Fusion, Scalar
from fusewright.ir.products import is_product
from fusewright.schedule.automatic.dimensions import MAX_SHORT, find_runs, walk_order
from fusewright.schedule.sizes import specialize

# With fewer elements than this a call costs more than its kernel.
_LEAST = 2**10


def fix_short_sizes(
    fusion: Fusion, indexer: Indexer, stages: Stages, is_positive: Callable[[Scalar], bool]
) -> bool:
    """Replace each short size that matters by its value. Returns whether there was one."""
    zero, values = fusion.size(0), {}
    for size, count in dict(_candidates(indexer, stages)).items():
        if isinstance(symbol := size.atom, Size):
            n, excess = symbol.scalar, count.as_scalar(zero) - _LEAST
            if is_positive((n - 1).at_most(zero + MAX_SHORT + 1 - n).at_most(excess)):
                values[n] = 2 + sum(is_positive(n - less) for less in range(2, MAX_SHORT))
    return bool(values) and specialize(fusion, values, is_positive)


def _candidates(indexer: Indexer, stages: Stages) -> Iterator[tuple[Poly, Poly]]:
    """Sizes that the lanes would go along or step by, or that are summed; and the work at stake."""
    for stage, runs in find_runs(indexer, stages).items():
        count = iterations(stage.loops.values())
        arrays = [read for read in stage.reads if read.tensor not in stages]
        innermost = {x for read in arrays for x in walk_order(read)[-1:]}
        if is_product(stage.tensor.op):  # In a batch of tiny matrices, every side is short.
            innermost.update(stage.kept)
        if len(runs) > 1:
            for first, *rest in runs:
                if not rest and (
                    (first,) == runs[-1] or first in stage.reduced or first in innermost
                ):
                    yield first.extent, count
        if runs:
            for read in arrays:
                if step := indexer.address(*read).coefficient(runs[-1][-1]):
                    yield step, count
