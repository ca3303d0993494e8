"""Reductions along rows of a few vectors, as many rows at a time as there are lanes.

    tasks: blocks of rows
        for group of rows in block:
            for vector in row: for row in group: ...    leaves a vector of totals for each row
            transpose those vectors, and combine them   leaves one total in each lane
            lanes row in group: ...                     what is done once for a row
            for vector in row: for row in group: ...    the next pass

Taken one by one, such a row spends its time waiting: for its lanes to be combined, and then for a
division or a square root of a single number.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir import IterDomain, Parallel
from fusewright.schedule.automatic.dimensions import Dimension
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.problem import MAX_SIDE, TASK_ELEMENTS, Problem
from fusewright.schedule.sizes import bound, is_at_most

# A row's vectors are added in order, and then its lanes. These keep that within a sum's bound.
_MAX_VECTORS, _MAX_LENGTH = 16, 128

# A stage that is also reduced across the rows leaves a row of totals behind for each task.
_MAX_BLOCKS = 64


def has_short_rows(problem: Problem, rows: Sequence[Dimension]) -> bool:
    insides = [loops.besides(rows) for loops in problem.stages if _takes_part(loops, rows)]
    if not rows or any(inside[1:] for inside in insides):
        return False
    limit = min(_MAX_VECTORS * _side(problem), _MAX_LENGTH)
    return problem.is_narrow(rows, problem.largest(insides), limit)


def schedule_short_rows(problem: Problem, rows: Sequence[Dimension]) -> None:
    stages = [loops for loops in problem.stages if _takes_part(loops, rows)]
    side, length = _side(problem), problem.largest(loops.besides(rows) for loops in stages)
    groups = problem.enough(TASK_ELEMENTS, length * side)
    if any(loops.reduced == list(rows) for loops in stages):
        groups = groups.at_least(rows[-1].extent.ceil_div(side * _MAX_BLOCKS))
    for loops in problem.stages:
        if loops not in stages:
            tile_flat(problem, loops)
            continue
        tasks, planes = problem.grouped(loops, rows[:-1], length * rows[-1].extent)
        task, group, row = loops.cut(loops.axes[rows[-1]], groups, side)
        tasks.append(task)
        if not (inside := loops.of(loops.besides(rows))):
            loops.arrange(tasks, [*planes, group], lanes=row)
            continue
        vector, lanes = loops.cut(inside[0], side)
        # In a loop, the size that was asked about may be known while this stage's own is not.
        if is_at_most(vector.extent, _MAX_VECTORS, problem.is_positive):
            bound(vector.extent, _MAX_VECTORS, problem.is_positive)
        loops.arrange(tasks, [*planes, group, vector, row], (), lanes, row)
        if lanes.is_reduction and not row.is_reduction:
            _combine_across(loops, row)
    problem.keep(stages)


def _combine_across(loops: Loops, row: IterDomain) -> None:
    """Give the last step of a reduction the rows as its lanes."""
    for at, axis in enumerate(loops.tensor.loop_domain):
        if axis is row or axis.parallel is Parallel.VECTOR:
            loops.tensor.parallelize(at, Parallel.VECTOR if axis is row else Parallel.UNROLL)


def _takes_part(loops: Loops, rows: Sequence[Dimension]) -> bool:
    return loops.has(rows) or (len(rows) == 1 and loops.reduced == list(rows))


def _side(problem: Problem) -> int:
    return min(problem.few_lanes, MAX_SIDE)
