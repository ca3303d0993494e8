"""Cuts a group that would be slow to compile, where the fewest bytes cross.

LLVM's time for each op grows with a kernel's size. A cut stops that growth, but every call then
stores and loads the values that cross it. Both are priced in seconds, over `_CALLS` calls, and each
kernel ends where its price for each op is least. So a formula with many live values stays whole
for longer than a chain with one, and a large array for longer than one that fits the cache.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence

from fusewright.analysis.costs import size_of_stage
from fusewright.analysis.stages import Stage
from fusewright.ir import Scalar

REASON = "one kernel of this size would be slow to compile"

NEVER_CUT, _LARGEST = 400, 4000
"""In ops."""

_SECONDS_OF_A_KERNEL, _SECONDS_OF_AN_OP = 0.06, 0.001
_DOUBLING_SIZE = 3000
"""In a kernel of this size, an op takes twice as long to compile."""

_CALLS, _BYTES_PER_SECOND = 1000, 2e10

# One program serves many sizes, so an array counts as either of two.
_MIN_LARGE, _TYPICAL_SMALL, _TYPICAL_LARGE = 2**15, 2**10, 2**18


def cut(stages: Sequence[Stage]) -> list[Sequence[Stage]]:
    """The `stages` come producers first, and so do the pieces."""
    ends = list(itertools.accumulate(map(size_of_stage, stages), initial=0))
    if ends[-1] <= NEVER_CUT:
        return [stages]
    shapes = stages[0].tensor.fusion.shapes
    counts = {stage: int(shapes.example(_count(stage)) or 0) for stage in stages}
    widest = max(stages, key=counts.__getitem__)
    is_large = shapes.is_positive(_count(widest) - _MIN_LARGE)
    scale = (_TYPICAL_LARGE if is_large else _TYPICAL_SMALL) / max(counts[widest], 1)
    prices = [2 * x * scale * _CALLS / _BYTES_PER_SECOND for x in _crossing_bytes(counts)]
    largest, pieces, start = _LARGEST if is_large else NEVER_CUT, [], 0

    def price_of_an_op(stop: int) -> float:
        size = ends[stop] - ends[start]
        return (
            _SECONDS_OF_A_KERNEL + prices[stop]
        ) / size + _SECONDS_OF_AN_OP * size / _DOUBLING_SIZE

    while ends[-1] - ends[start] > NEVER_CUT:
        last = max(bisect.bisect(ends, ends[start] + largest) - 1, start + 1)
        stop = min(range(start + 1, last + 1), key=price_of_an_op)
        pieces.append(stages[start:stop])
        start = stop
    return [*pieces, stages[start:]] if start < len(stages) else pieces


def _crossing_bytes(counts: Mapping[Stage, int]) -> list[int]:
    """For a cut before each stage, and one after the last. `counts` has their elements."""
    last_reads = {read.tensor: at for at, stage in enumerate(counts) for read in stage.reads}
    changes = [0] * (len(counts) + 1)
    for at, (stage, count) in enumerate(counts.items()):
        if stage.tensor in last_reads:
            nbytes = count * sum(x.dtype.itemsize for x in stage.tensor.family)
            changes[at + 1] += nbytes
            changes[last_reads[stage.tensor] + 1] -= nbytes
    return list(itertools.accumulate(changes))


def _count(stage: Stage) -> Scalar:
    return math.prod(stage.tensor.shape, start=stage.tensor.fusion.size(1))
