"""Elementwise work: one pass through memory, in tasks of a few thousand elements.

    tasks: the outer dimensions, blocks of rows, blocks of columns
        for row in block:
            for vector in block:

A block is as many rows as fill a task, or part of one long row. Where a row is only a few vectors,
a loop along it would cost more than its body. The loop down a group of rows then goes inside, and
each mask, branch and broadcast operand is worked out once for the group.
"""

from __future__ import annotations

from fusewright.ir import Pad
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.problem import TASK_ELEMENTS, Problem

# Main memory is slow to read in columns once rows are wider than two cache lines.
_MAX_NARROW_ROW = 32
_MAX_NARROW_PADDED_ROW = 128  # Finding the edges of the pads in each row would cost more.
_GROUP_ELEMENTS = 1024


def schedule_pointwise(problem: Problem) -> None:
    for loops in problem.stages:
        tile_flat(problem, loops)
    widest = max(problem.stages, key=lambda loops: len(loops.stage.loops)).stage.kept
    problem.keep([loops for loops in problem.stages if loops.stage.kept == widest])


def tile_flat(problem: Problem, loops: Loops) -> None:
    """Tile one stage with no regard to the others. Those with equal dimensions get equal loops."""
    if not loops.kept:
        return
    *outer, last = loops.kept
    has_pads = any(isinstance(x.op, Pad) for each in problem.stages for x, _ in each.stage.recipes)
    limit = _MAX_NARROW_PADDED_ROW if has_pads else _MAX_NARROW_ROW
    if outer and not loops.reduced and problem.is_narrow(outer, last.extent, limit):
        height = problem.enough(_GROUP_ELEMENTS, last.extent)
        tasks, planes = problem.grouped(loops, outer[:-1], problem.count(loops.kept[-2:]))
        task, group, row = loops.cut(
            loops.axes[outer[-1]], TASK_ELEMENTS // _GROUP_ELEMENTS, height
        )
        vector, lanes = loops.cut(loops.axes[last], problem.few_lanes)
        loops.arrange([*tasks, task], [*planes, group, vector, row], lanes=lanes)
        return
    count = TASK_ELEMENTS // problem.lanes
    factors = [count // problem.chunk, problem.chunk] if problem.is_staggered else [count]
    block, *vectors, lanes = loops.cut(loops.axes[last], *factors, problem.lanes)
    tasks, rows = problem.grouped(loops, outer, last.extent)
    loops.arrange([*tasks, block], [*rows, *vectors, *loops.of(loops.reduced)], lanes=lanes)
