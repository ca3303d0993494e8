"""Elementwise work: one pass through memory, in tasks of a few thousand elements.

    tasks: the outer dimensions, blocks of rows, blocks of columns
        for row in block:
            for vector in block:

A block is as many rows as fill a task, or part of one long row.
"""

from __future__ import annotations

from fusewright.schedule.automatic.problem import TASK_ELEMENTS, Loops, Problem


def schedule_pointwise(problem: Problem) -> None:
    for loops in problem.stages:
        tile_flat(problem, loops)


def tile_flat(problem: Problem, loops: Loops) -> None:
    """Tile one stage with no regard to the others. Those with equal dimensions get equal loops."""
    if not loops.kept:
        return
    *outer, last = loops.kept
    block, vector, lanes = loops.cut(
        loops.axes[last], TASK_ELEMENTS // problem.lanes, problem.lanes
    )
    tasks, rows = loops.of(outer), []
    if tasks:
        tasks[-1], *rows = loops.cut(tasks[-1], problem.enough(TASK_ELEMENTS, last.extent))
    loops.arrange([*tasks, block], [*rows, vector, *loops.of(loops.reduced)], lanes=lanes)
