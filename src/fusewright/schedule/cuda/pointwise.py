"""Elementwise work: all the dimensions as one, so that no thread idles whatever the shape.

    blocks: tiles of the whole
        unroll a few times:
            threads: adjacent vectors

Where an operand is broadcast or sliced, each vector then costs a division. So rows that nearly fill
whole tiles have blocks of their own instead.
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
        row, tile = problem.count(dimensions[-1:], lanes), _THREADS * unroll
        spare = row + row // 8 - row.ceil_div(tile) * tile
        apart = (
            len(dimensions) - 1
            if dimensions[1:] and not is_small and problem.is_positive(spare)
            else 0
        )
        for loops in alike:
            tensor, axes = loops.tensor, loops.of(dimensions)
            for axis in axes[:apart]:
                tensor.parallelize(tensor.loop_domain.index(axis), Parallel.BLOCK_X)
            arrange(tensor, axes[:apart] + tiling.cut(tensor, axes[apart:]))
