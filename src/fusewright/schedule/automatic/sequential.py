"""Scans, scatters and compactions, whose iterations along some dimensions depend on each other.

The other dimensions are the *rows*, and only those can be shared out among tasks:

    tasks: blocks of rows                   tasks: strips of the contiguous dimension
        for some rows in block:                 for step along the others:
            for vector in row:                      for vector in strip:
                unroll those rows:

A running sum of floats waits for each addition, so a few rows go side by side. If a scatter
combines many values into few places, each task takes some of the values and a copy of the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from fusewright.analysis.costs import cost_of_stage
from fusewright.analysis.poly import iterations, variables_of
from fusewright.analysis.stages import Stage, Stages
from fusewright.ir import IterDomain, Scalar, Scan, Scatter, TensorView
from fusewright.ir.core.exprs import Compress
from fusewright.schedule.automatic.dimensions import Dimension
from fusewright.schedule.automatic.inner import cut_row, schedule_inner
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.problem import MANY_ELEMENTS, Problem
from fusewright.schedule.inlining import store
from fusewright.schedule.scatters import privatize

_SIDE_BY_SIDE = 4
_MAX_HIDDEN_COST = 48
"""Work of up to this cost takes about as long as the waits of a single thread."""

_MAX_COPIES = 16
_VALUES_PER_PLACE, _ROWS_PER_PLACE = 4, 16  # What it takes to repay a copy of the result.
_APART_BYTES = 128  # Lines are fetched in pairs.
_MIN_STRIP_WIDTH, _MAX_STRIP_WIDTH = 32, 2048

# Each vector of a compaction has a branch that may go the wrong way.
_COMPRESSED_LANES, _MAX_COMPRESSED_COST = 32, 24


def store_costly_operands(stages: Stages, is_positive: Callable[[Scalar], bool]) -> bool:
    """Take them out of a long loop that one thread has to run. Returns whether there were any."""
    costly = []
    for stage in stages.values():
        op, zero = stage.tensor.op, stage.tensor.fusion.size(0)
        is_serial = stage.is_sequential and stage.kept <= stage.carried
        is_costly = is_serial and cost_of_stage(stage) > _MAX_HIDDEN_COST and not _combines(stage)
        if (
            op
            and is_costly
            and is_positive(iterations(stage.carried).as_scalar(zero) - MANY_ELEMENTS)
        ):
            costly += [x for _, x in op.operands if x.op and x.is_inlined]
    for tensor in costly:
        store(tensor)
    return bool(costly)


def schedule_sequential(problem: Problem) -> list[TensorView]:
    """Returns the tensors that it has added or defined anew, which are still to be scheduled."""
    waiting, added = list(problem.stages), []
    while leads := [loops for loops in waiting if loops.stage.is_sequential]:
        lead = max(leads, key=lambda loops: len(loops.axes))
        rows = lead.besides(lead.carried)
        stages = [loops for loops in waiting if _goes_by(loops, rows)]
        waiting = [loops for loops in waiting if loops not in stages]
        if not lead.carried:
            for loops in stages:
                tile_flat(problem, loops)
        elif list(lead.axes)[-1] in rows:
            added += _across(problem, lead, stages)
        else:
            added += _along(problem, lead, stages)
    for loops in waiting:
        tile_flat(problem, loops)
    return added


def _goes_by(loops: Loops, rows: Sequence[Dimension]) -> bool:
    if loops.stage.is_sequential:
        return set(loops.besides(loops.carried)) == set(rows)
    return loops.has(rows)


def _along(problem: Problem, lead: Loops, stages: list[Loops]) -> list[TensorView]:
    """The lanes go along the dimension that is carried."""
    rows, op = lead.besides(lead.carried), lead.tensor.op
    length = problem.largest(loops.besides(rows) for loops in stages)
    pieces = None if rows else _pieces(problem, stages, _VALUES_PER_PLACE)
    if not rows:
        beside = _beside_leads(stages, is_any_cost=bool(pieces))
        others = [loops for loops in stages if loops not in beside]
        if others:
            schedule_inner(replace(problem, stages=others), rows)
        stages = beside
    if isinstance(op, Compress) and problem.cost <= _MAX_COMPRESSED_COST * _count_leads(stages):
        problem = replace(problem, lanes=max(problem.lanes, _COMPRESSED_LANES))
    else:
        problem = replace(problem, lanes=problem.few_lanes)
    is_slow = isinstance(op, Scan) and op.rounds_in_order and not lead.short
    is_grouped = is_slow and bool(rows) and problem.is_positive(rows[-1].extent - _SIDE_BY_SIDE)
    has_chunks = not is_grouped and any(loops.stage.is_reduction for loops in stages)
    added = []
    for loops in stages:
        inside, group = loops.besides(rows), []
        is_alone = loops.stage.is_reduction or not inside
        serial, chunk, lanes = cut_row(problem, loops, inside, has_chunks or is_alone)
        if is_grouped:
            loops.axes[rows[-1]], *group = loops.cut(loops.axes[rows[-1]], _SIDE_BY_SIDE)
        tasks, outer = problem.grouped(loops, rows, length * (_SIDE_BY_SIDE if group else 1))
        if pieces and inside:
            piece, serial[0] = loops.cut(serial[0], _share(serial[0], pieces))
            tasks.append(piece)
        unrolled = [*([] if is_alone else group), *([chunk] if chunk else [])]
        serial = [*outer, *(group if is_alone else []), *serial]
        loops.arrange(tasks, serial, unrolled, lanes, chunk)
        if pieces and loops.stage.is_sequential:
            added += privatize(loops.tensor, piece, _gap(problem, loops))
    if rows:
        problem.keep(stages)
    return added


def _across(problem: Problem, lead: Loops, stages: list[Loops]) -> list[TensorView]:
    """Each lane has a column of its own."""
    *planes, columns = rows = lead.besides(lead.carried)
    height = problem.largest(loops.besides(rows) for loops in stages)
    pieces = None if planes else _pieces(problem, stages, _ROWS_PER_PLACE)
    strips = problem.enough(
        1 if pieces else problem.target.cores, problem.count(planes).at_least(1)
    )
    least = problem.enough(MANY_ELEMENTS // 2, height)
    least = least.at_least(_APART_BYTES // lead.tensor.dtype.itemsize)
    width = columns.extent.ceil_div(strips).at_least(least).at_most(_MAX_STRIP_WIDTH)
    if columns.variables[-1] in variables_of(x for x in lead.stage.own.position if x.has_lookup):
        # Each lane stores into another line, so a strip of the result has to stay in the cache.
        fitting = problem.enough(problem.target.caches.second // 4, _places(problem, lead))
        width = width.at_most((fitting // lead.tensor.dtype.itemsize).at_least(_MIN_STRIP_WIDTH))
    vectors = width.at_most(columns.extent).at_least(1).ceil_div(problem.lanes)
    added = []
    for loops in stages:
        tasks, outer = problem.grouped(loops, planes, height * columns.extent)
        strip, vector, lanes = loops.cut(loops.axes[columns], vectors, problem.lanes)
        serial = loops.of(loops.besides(rows))
        if pieces and serial:
            piece, serial[0] = loops.cut(serial[0], _share(serial[0], pieces))
            tasks.append(piece)
        loops.arrange([*tasks, strip], [*outer, *serial, vector], lanes=lanes)
        if pieces and loops.stage.is_sequential:
            added += privatize(loops.tensor, piece, _gap(problem, loops))
    return added


def _count_leads(stages: list[Loops]) -> int:
    return sum(loops.stage.is_sequential for loops in stages)


def _beside_leads(stages: list[Loops], is_any_cost: bool) -> list[Loops]:
    """The sequential stages, and the cheap ones that go through their elements in step."""
    found = {loops.stage for loops in stages if loops.stage.is_sequential}
    cheap = [x.stage for x in stages if is_any_cost or cost_of_stage(x.stage) <= _MAX_HIDDEN_COST]
    for stage in (*reversed(cheap), *cheap):
        pairs = [pair for other in found for pair in ((stage, other), (other, stage))]
        links = [_is_in_step(*pair) for pair in pairs if _reads(*pair)]
        if links and all(links):
            found.add(stage)
    return [loops for loops in stages if loops.stage in found]


def _reads(consumer: Stage, producer: Stage) -> bool:
    return any(read.tensor is producer.tensor for read in consumer.reads)


def _is_in_step(consumer: Stage, producer: Stage) -> bool:
    reads = {read for read in consumer.reads if read.tensor is producer.tensor}
    return reads == {producer.own} and producer.kept == consumer.kept | consumer.reduced


def _combines(stage: Stage) -> bool:
    """Whether it is a scatter whose values can be combined in any grouping."""
    op = stage.tensor.op
    return isinstance(op, Scatter) and op.reducer is not None and not op.output.dtype.is_half


def _pieces(problem: Problem, stages: list[Loops], per_place: int) -> Scalar | None:
    """Into how many tasks to cut the scatters' values, if any. It depends on the shapes alone."""
    count = problem.fusion.size(_MAX_COPIES)
    for loops in (x for x in stages if x.stage.is_sequential):
        if not (_combines(loops.stage) and loops.carried):
            return None
        values, places = problem.count(loops.carried), _places(problem, loops) * per_place
        count = count.at_most(problem.count(loops.axes) // (MANY_ELEMENTS // 2))
        count = count.at_most(values // places.at_least(1))
    return (count // 2 * 2).at_least(1) if problem.is_positive(count - 1) else None


def _share(loop: IterDomain, pieces: Scalar) -> Scalar:
    return loop.extent.ceil_div(pieces).at_least(1)


def _targets(loops: Loops) -> list[IterDomain]:
    op = loops.tensor.op
    assert isinstance(op, Scatter)
    return op.targets


def _places(problem: Problem, loops: Loops) -> Scalar:
    return math.prod((axis.extent for axis in _targets(loops)), start=problem.fusion.size(1))


def _gap(problem: Problem, loops: Loops) -> Scalar:
    tensor, step = loops.tensor, problem.fusion.size(loops.tensor.dtype.itemsize)
    for axis in (x for x in tensor.axes if x is not _targets(loops)[0]):
        step *= axis.extent
    return problem.enough(_APART_BYTES, step.at_least(1))
