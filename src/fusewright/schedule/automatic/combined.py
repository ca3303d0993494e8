"""Reductions along rows and along columns in one pass, as in the gradient of a layer norm.

tasks: blocks of rows
    for group of rows in block:
        for row in group:
            the passes of `inner`, of which one also adds the row to the group's column totals
        add those to the block's totals
add up the blocks' totals
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir import Parallel
from fusewright.schedule.automatic import by_axis
from fusewright.schedule.automatic.dimensions import Dimension
from fusewright.schedule.automatic.inner import cut_row
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.problem import Problem

_GROUP_ROWS = 16

# Each block leaves a whole row of totals behind.
_MAX_BLOCKS = 32
_MIN_BLOCK_GROUPS = 2


def schedule_combined(problem: Problem, rows: Sequence[Dimension]) -> None:
    count = rows[0].extent if len(rows) > 1 else rows[0].extent.ceil_div(_GROUP_ROWS)
    per_block = count.ceil_div(_MAX_BLOCKS).at_least(_MIN_BLOCK_GROUPS)
    for loops in problem.stages:
        is_column_total = loops.reduced == list(rows)
        if not is_column_total and not loops.has(rows):
            tile_flat(problem, loops)
            continue
        outer = loops.of(rows)
        outer[-1], row = loops.cut(outer[-1], _GROUP_ROWS)
        block, outer[0] = loops.cut(outer[0], per_block)
        serial, chunk, lanes = cut_row(problem, loops, loops.besides(rows))
        first_step = row if is_column_total else chunk
        loops.arrange([block], [*outer, row, *serial], [chunk] if chunk else [], lanes, first_step)
        if is_column_total and serial:
            by_axis.parallelize(loops.tensor, serial[0], Parallel.BLOCK_X)
    problem.keep([x for x in problem.stages if x.has(rows) or x.reduced == list(rows)])
