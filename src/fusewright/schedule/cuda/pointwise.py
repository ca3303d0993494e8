"""Elementwise work: all the dimensions as one, so that no thread idles whatever the shape.

    blocks: tiles of the whole
        unroll a few times:
            threads: adjacent vectors

Where an operand is broadcast or sliced, each vector then costs a division. So if rows nearly
fill whole blocks, a block takes the same stretch of a few rows instead.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir import Parallel
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.cuda.tiling import Problem, Tiling, arrange

_THREADS = 128


def schedule_pointwise(problem: Problem, stages: Sequence[Loops]) -> None:
    """Stages with equal dimensions get equal loops."""
    for dimensions in dict.fromkeys(tuple(loops.axes) for loops in stages if loops.axes):
        alike = [loops for loops in stages if tuple(loops.axes) == dimensions]
        lanes = problem.lanes(alike, dimensions[-1:])
        tiling = Tiling(Parallel.BLOCK_X, Parallel.THREAD_X, _THREADS, lanes)
        tiling = problem.unrolled(tiling, alike, dimensions)
        for loops in alike:
            arrange(loops.tensor, tiling.cut(loops.tensor, loops.of(dimensions)))
