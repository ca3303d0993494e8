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
from dataclasses import dataclass, field, replace

from fusewright.analysis.costs import cost_of_stage
from fusewright.analysis.poly import Variable, iterations
from fusewright.analysis.stages import Stage, Stages
from fusewright.ir import Cast, Full, IterDomain, Scalar, Scan, Scatter, TensorView, View
from fusewright.ir.core.exprs import Compress, Iota
from fusewright.ir.core.tensor import MAX_LANES
from fusewright.schedule.automatic.dimensions import Dimension, is_short
from fusewright.schedule.automatic.inner import cut_row, schedule_inner
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.problem import MANY_ELEMENTS, Problem
from fusewright.schedule.inlining import store
from fusewright.schedule.scatters import privatize
from fusewright.schedule.tuning import stagger

_SIDE_BY_SIDE = _VECTORS_PER_INDEX = 4
_MAX_HIDDEN_COST = 48
"""Work of up to this cost takes about as long as the waits of a single thread."""

_MAX_COPIES = 16
_VALUES_PER_PLACE, _ROWS_PER_PLACE = 4, 16  # What it takes to repay a copy of the result.
_APART_BYTES = 128  # Lines are fetched in pairs.
_MAX_STRIP_WIDTH = 2048

# Each vector of a compaction has a branch that may go the wrong way.
_COMPRESSED_LANES, _MAX_COMPRESSED_COST = 32, 24


@dataclass(frozen=True, slots=True)
class _Pieces:
    """Cuts the outermost loop of several stages alike."""

    count: Scalar
    _lengths: dict[tuple[Dimension, ...], Scalar] = field(default_factory=dict)

    def cut(self, loops: Loops, loop: IterDomain) -> list[IterDomain]:
        length = loop.extent.ceil_div(self.count).at_least(1)
        return loops.cut(loop, self._lengths.setdefault(tuple(loops.axes), length))


def store_operands(stages: Stages, is_positive: Callable[[Scalar], bool]) -> bool:
    """Those that are better computed in loops of their own. Returns whether there were any."""
    chosen = []
    for stage in stages.values():
        op = stage.tensor.op
        if op and stage.is_sequential and (_is_by_lanes(stage) or _is_held_up(stage, is_positive)):
            chosen += [x for _, x in op.operands if x.is_inlined and _takes_work(x)]
    for tensor in chosen:
        store(tensor)
    return bool(chosen)


def _is_by_lanes(stage: Stage) -> bool:
    """Whether it is a scatter that stores no whole vectors, and so would compute none."""
    if not stage.scattered:
        return False
    axes = dict(zip(stage.tensor.axes, stage.own.position, strict=True))
    last = [axes[x].atom for x in stage.tensor.allocation_domain if not x.is_broadcast][-1:]
    return not any(
        x in stage.kept - stage.scattered and not is_short(x)
        for x in last
        if isinstance(x, Variable)
    )


def _is_held_up(stage: Stage, is_positive: Callable[[Scalar], bool]) -> bool:
    """Whether one thread would have to do much costly work."""
    count = iterations(stage.carried).as_scalar(stage.tensor.fusion.size(0))
    is_costly = stage.kept <= stage.carried and cost_of_stage(stage) > _MAX_HIDDEN_COST
    return is_costly and is_positive(count - MANY_ELEMENTS)


def _takes_work(tensor: TensorView) -> bool:
    while tensor.is_inlined and isinstance(tensor.op, View | Cast):
        tensor = tensor.op.source
    return tensor.is_inlined and not isinstance(tensor.op, Full | Iota)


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
        problem = replace(problem, lanes=problem.few_lanes, is_staggered=isinstance(op, Scatter))
    is_slow = isinstance(op, Scan) and op.rounds_in_order and not lead.short
    is_grouped = is_slow and bool(rows) and problem.is_positive(rows[-1].extent - _SIDE_BY_SIDE)
    is_scatter = isinstance(op, Scatter)
    has_totals = not is_grouped and any(loops.stage.is_reduction for loops in stages)
    added = []
    for loops in stages:
        inside = loops.besides(rows)
        is_alone = loops.stage.is_reduction or not inside
        has_chunks = has_totals or is_alone or is_scatter
        serial, chunk, lanes = cut_row(problem, loops, inside, has_chunks)
        if is_scatter and chunk and not is_alone:
            serial, chunk = [*serial, chunk], None
            _stagger_if_read(loops)
        group = [loops.take_group(rows[-1], _SIDE_BY_SIDE)] if is_grouped else []
        tasks, outer = problem.grouped(loops, rows, length * (_SIDE_BY_SIDE if group else 1))
        if pieces and inside:
            piece, serial[0] = pieces.cut(loops, serial[0])
            tasks.append(piece)
        unrolled = [*([] if is_alone else group), *([chunk] if chunk else [])]
        serial = [*outer, *(group if is_alone else []), *serial]
        loops.arrange(tasks, serial, unrolled, lanes, chunk)
        if pieces and loops.stage.is_sequential:
            added += privatize(loops.tensor, piece, _gap(problem, loops))
    problem.keep(stages)
    return added


def _across(problem: Problem, lead: Loops, stages: list[Loops]) -> list[TensorView]:
    """Each lane has a column of its own."""
    *planes, columns = rows = lead.besides(lead.carried)
    wide = min(_VECTORS_PER_INDEX * problem.few_lanes, MAX_LANES)
    is_by_rows = lead.stage.scattered and columns.variables[-1] not in lead.stage.scattered
    if (
        is_by_rows
        and problem.cost <= _MAX_HIDDEN_COST
        and problem.is_positive(columns.extent - wide + 1)
    ):
        problem = replace(problem, lanes=wide)
    height = problem.largest(loops.besides(rows) for loops in stages)
    pieces = None if planes else _pieces(problem, stages, _ROWS_PER_PLACE)
    strips = problem.enough(
        1 if pieces else problem.target.cores, problem.count(planes).at_least(1)
    )
    least = problem.enough(MANY_ELEMENTS // 2, height)
    least = least.at_least(_APART_BYTES // lead.tensor.dtype.itemsize)
    width = columns.extent.ceil_div(strips).at_least(least).at_most(_MAX_STRIP_WIDTH)
    vectors = width.at_most(columns.extent).at_least(1).ceil_div(problem.lanes)
    added = []
    for loops in stages:
        tasks, outer = problem.grouped(loops, planes, height * columns.extent)
        strip, vector, lanes = loops.cut(loops.axes[columns], vectors, problem.lanes)
        serial = loops.of(loops.besides(rows))
        if columns.variables[-1] in lead.stage.scattered and not loops.stage.is_reduction:
            _stagger_if_read(loops)
        if pieces and serial:
            piece, serial[0] = pieces.cut(loops, serial[0])
            tasks.append(piece)
        loops.arrange([*tasks, strip], [*outer, *serial, vector], lanes=lanes)
        if pieces and loops.stage.is_sequential:
            added += privatize(loops.tensor, piece, _gap(problem, loops))
    return added


def _stagger_if_read(loops: Loops) -> None:
    """A load has to wait until the stores before it have their addresses, so those come early."""
    if loops.tensor.uses and not loops.short:
        stagger(loops.tensor)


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


def _pieces(problem: Problem, stages: list[Loops], per_place: int) -> _Pieces | None:
    """Into how many tasks to cut the scatters' values, if any. It depends on the shapes alone."""
    count = problem.fusion.size(_MAX_COPIES)
    for loops in (x for x in stages if x.stage.is_sequential):
        op = loops.tensor.op
        if not (isinstance(op, Scatter) and op.may_regroup and loops.carried):
            return None
        values, places = problem.count(loops.carried), _places(problem, loops) * per_place
        count = count.at_most(problem.count(loops.axes) // (MANY_ELEMENTS // 2))
        count = count.at_most(values // places.at_least(1))
    return _Pieces((count // 2 * 2).at_least(1)) if problem.is_positive(count - 1) else None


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
