"""Reductions along the contiguous dimension, and whatever comes before and after them in a row.

    tasks: blocks of rows
        for row in block:
            for chunk in row: ...       one such pass for each round of reductions
            for chunk in row: ...

A row is still in the cache when the next pass wants it, so a normalization reads memory once.
A few long rows, or the single one of a full reduction, are cut into tasks instead. Each pass is
then a phase, and a short one between them combines the tasks' totals.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir import IterDomain
from fusewright.schedule.automatic.dimensions import Dimension
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.problem import TASK_ELEMENTS, Problem

_FEW_ROWS = 4
_LONG_ROW = 2**16

# The tasks' totals are combined by one thread, so there should not be very many.
_PIECE_ELEMENTS = 4 * TASK_ELEMENTS


def schedule_inner(problem: Problem, rows: Sequence[Dimension], is_search: bool = False) -> None:
    stages = [loops for loops in problem.stages if loops.has(rows)]
    length = problem.largest(loops.besides(rows) for loops in stages)
    few = problem.fusion.size(_FEW_ROWS) - problem.count(rows)
    cuts_rows = not rows or problem.is_positive(few.at_most(length - _LONG_ROW))
    for loops in problem.stages:
        if loops not in stages:
            tile_flat(problem, loops)
            continue
        tasks, inside = loops.of(rows), loops.besides(rows)
        serial, chunk, lanes = cut_row(problem, loops, inside, not is_search)
        if not cuts_rows:
            tasks, serial[:0] = problem.grouped(loops, rows, length)
        elif inside:
            chunk_elements = problem.fusion.size((problem.chunk if chunk else 1) * problem.lanes)
            step = problem.count(inside[1:]) if len(inside) > 1 else chunk_elements
            # A reduction visits a piece's holes too, so a small array gets a small piece.
            steps = problem.count(inside).ceil_div(step.at_least(1)).at_least(1)
            size = problem.enough(_PIECE_ELEMENTS, step).at_most(steps)
            piece, serial[0] = loops.cut(serial[0], size)
            tasks.append(piece)
        loops.arrange(tasks, serial, [chunk] if chunk else [], lanes, chunk, is_search=is_search)
    if not cuts_rows:
        problem.keep(stages)


def cut_row(
    problem: Problem, loops: Loops, inside: Sequence[Dimension], has_chunks: bool = True
) -> tuple[list[IterDomain], IterDomain | None, IterDomain | None]:
    """The loops of one pass over a row: the serial ones, the vectors of a chunk, and the lanes."""
    if not inside:
        return [], None, None
    *serial, last = loops.of(inside)
    if not has_chunks:
        vectors, lanes = loops.cut(last, problem.lanes)
        return [*serial, vectors], None, lanes
    chunks, chunk, lanes = loops.cut(last, problem.chunk, problem.lanes)
    return [*serial, chunks], chunk, lanes
