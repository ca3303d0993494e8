"""Reductions across the contiguous dimension: each lane keeps a column.

    tasks: strips of columns
        for chunk of rows:              one such pass for each round of reductions
            for vector in strip:
                unroll row in chunk:

A strip is narrow enough to stay in the cache from one pass to the next. If the columns are too
long for that, the rows are cut into blocks as well, and each pass is a phase.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.schedule.automatic.dimensions import Dimension
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.problem import Problem

_STRIP_ELEMENTS = 2**16
_MAX_STRIP_WIDTH = 2048
_MAX_STRIP_HEIGHT = 256  # A taller one would be so narrow that memory is read in short runs.

# Each block of rows leaves a whole row of totals behind, so blocks are few and tall.
_MAX_BLOCKS = 64
_MIN_BLOCK_HEIGHT = 128


def schedule_outer(problem: Problem, columns: Sequence[Dimension]) -> None:
    stages = [loops for loops in problem.stages if loops.has(columns)]
    height = problem.largest(loops.besides(columns) for loops in stages)
    excess = height * problem.count(columns) - _STRIP_ELEMENTS
    cuts_columns = problem.is_positive(excess.at_most(height - _MAX_STRIP_HEIGHT))
    width = columns[-1].extent.at_most(_MAX_STRIP_WIDTH).at_least(1)
    if not cuts_columns:
        width = width.at_most(problem.enough(_STRIP_ELEMENTS, height))
    for loops in problem.stages:
        if loops not in stages:
            tile_flat(problem, loops)
            continue
        tasks, planes = problem.grouped(loops, columns[:-1], height * columns[-1].extent)
        last = loops.axes[columns[-1]]
        strip, vector, lanes = loops.cut(last, width.ceil_div(problem.lanes), problem.lanes)
        rows = loops.besides(columns)
        if not rows:
            loops.arrange([*tasks, strip], [*planes, vector], lanes=lanes)
            continue
        serial = loops.of(rows)
        serial[-1], chunk = loops.cut(serial[-1], problem.chunk)
        is_last = not loops.reduced and not loops.tensor.uses
        if cuts_columns:
            step = problem.count(rows[1:]) if len(rows) > 1 else problem.fusion.size(problem.chunk)
            least = problem.enough(_MIN_BLOCK_HEIGHT, step)
            count = rows[0].extent if len(rows) > 1 else rows[0].extent.ceil_div(problem.chunk)
            block, serial[0] = loops.cut(serial[0], count.ceil_div(_MAX_BLOCKS).at_least(least))
            tasks.append(block)
        if is_last:  # With no total to keep in a register, it is best to write row by row.
            loops.arrange([*tasks, strip], [*planes, *serial, chunk, vector], lanes=lanes)
        else:
            loops.arrange([*tasks, strip], [*planes, *serial, vector], [chunk], lanes, chunk)
    if not cuts_columns:
        problem.keep(stages)
