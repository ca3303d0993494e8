"""Elementwise work: one pass through memory, in tasks of a few thousand elements.

    tasks: the outer dimensions, blocks of rows, blocks of columns
        for row in block:
            for vector in block:

A block is as many rows as fill a task, or part of one long row. Where a row is only a few vectors,
a loop along it would cost more than its body. The loop down a group of rows then goes inside, and
each mask, branch and broadcast operand is worked out once for the group.
"""

from __future__ import annotations

from fusewright.ir import IterDomain
from fusewright.schedule.automatic.problem import TASK_ELEMENTS, Loops, Problem

# Main memory is slow to read in columns once rows are wider than two cache lines.
_MAX_NARROW_ROW = 32
_GROUP_ROWS = 32


def schedule_pointwise(problem: Problem) -> None:
    for loops in problem.stages:
        tile_flat(problem, loops)


def tile_flat(problem: Problem, loops: Loops) -> None:
    """Tile one stage with no regard to the others. Those with equal dimensions get equal loops."""
    if not loops.kept:
        return
    *outer, last = loops.kept
    tasks, rows = loops.of(outer), list[IterDomain]()
    if tasks and not loops.reduced and problem.is_narrow(outer, last.extent, _MAX_NARROW_ROW):
        groups = problem.enough(TASK_ELEMENTS, last.extent * _GROUP_ROWS)
        tasks[-1], group, row = loops.cut(tasks[-1], groups, _GROUP_ROWS)
        vector, lanes = loops.cut(loops.axes[last], problem.lanes)
        return loops.arrange(tasks, [group, vector, row], lanes=lanes)
    block, vector, lanes = loops.cut(
        loops.axes[last], TASK_ELEMENTS // problem.lanes, problem.lanes
    )
    if tasks:
        tasks[-1], *rows = loops.cut(tasks[-1], problem.enough(TASK_ELEMENTS, last.extent))
    loops.arrange([*tasks, block], [*rows, vector, *loops.of(loops.reduced)], lanes=lanes)
