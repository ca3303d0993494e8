"""Elementwise work: all the dimensions as one, so that no thread idles whatever the shape.

    blocks: tiles of the whole
        unroll a few times:
            threads: adjacent vectors

Where an operand is broadcast, each vector costs a division, which memory hides.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir import Parallel
from fusewright.schedule.automatic.problem import Loops
from fusewright.schedule.cuda.tiling import Problem, Tiling, arrange

_THREADS = 128
_FILLING_BLOCKS = 16
"""So many on each multiprocessor occupy all its threads. Only past that is a loop unrolled."""


def schedule_pointwise(problem: Problem, stages: Sequence[Loops]) -> None:
    """Stages with equal dimensions get equal loops."""
    for dimensions in dict.fromkeys(tuple(loops.axes) for loops in stages if loops.axes):
        alike = [loops for loops in stages if tuple(loops.axes) == dimensions]
        lanes = problem.lanes(alike, dimensions[-1:])
        filling = _THREADS * _FILLING_BLOCKS * problem.target.multiprocessors
        is_small = problem.fits(problem.count(dimensions, lanes), filling)
        unroll = 1 if is_small else problem.unroll(alike, lanes)
        tiling = Tiling(Parallel.BLOCK_X, Parallel.THREAD_X, _THREADS, lanes, unroll)
        for loops in alike:
            arrange(loops.tensor, tiling.cut(loops.tensor, loops.of(dimensions)))
