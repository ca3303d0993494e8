"""Picks the scheduler for a kernel."""

from __future__ import annotations

from collections.abc import Callable

from fusewright.analysis.stages import Stage, edges_of
from fusewright.analysis.storage import cost_of, scheduled_stages
from fusewright.ir import Fusion, Scalar
from fusewright.schedule.automatic.combined import schedule_combined
from fusewright.schedule.automatic.dimensions import Stages, find_dimensions
from fusewright.schedule.automatic.inner import schedule_inner
from fusewright.schedule.automatic.outer import schedule_outer
from fusewright.schedule.automatic.pointwise import schedule_pointwise
from fusewright.schedule.automatic.problem import Loops, Problem
from fusewright.schedule.automatic.refinement import refine
from fusewright.schedule.automatic.transpose import crossing_tensors, schedule_transpose
from fusewright.schedule.inlining import inline_most
from fusewright.targets import CpuTarget


def schedule_automatically(
    fusion: Fusion, target: CpuTarget, is_positive: Callable[[Scalar], bool]
) -> str:
    """Schedule a fusion that has no host op, and return the name of the scheduler.

    Sizes are run-time values, and so are most tile sizes. The few choices that depend on them go
    through `is_positive`, which says whether a scalar is above 0 in this call.
    """
    inline_most(fusion)
    indexer, stages = refine(fusion, *scheduled_stages(fusion))
    copies = []
    if not any(stage.reduced for stage in stages.values()):
        copies = [tensor.cache_after() for tensor in crossing_tensors(stages)]
    if copies:
        for copy in copies:
            copy.inline_position = None
        indexer, stages = scheduled_stages(fusion)

    loops = [Loops(*pair) for pair in find_dimensions(fusion, indexer, stages).items()]
    widest = max(len(stage.loops) for stage in stages.values())
    busy = [stage for stage in stages.values() if len(stage.loops) == widest]
    cost = sum(cost_of(x.op) for stage in busy for x, _ in stage.recipes if x.op)
    problem = Problem(fusion, loops, _lanes(busy, target), cost, is_positive)

    reductions = [each for each in loops if each.reduced]
    if copies:
        schedule_transpose(problem, copies)
        return "transpose"
    if not reductions:
        schedule_pointwise(problem)
        return "pointwise"
    inner = [each for each in reductions if list(each.axes)[-1] in each.reduced]
    if not inner:
        schedule_outer(problem, reductions[0].kept)
    elif inner[0].kept and any(each.reduced == inner[0].kept for each in reductions):
        schedule_combined(problem, inner[0].kept)
    else:
        schedule_inner(problem, inner[0].kept)
    return "normalization" if _spreads_a_total(stages) else "reduction"


def _lanes(stages: list[Stage], target: CpuTarget) -> int:
    """Fill a register with the narrowest type, as long as the widest needs no more than two."""
    sizes = {x.dtype.itemsize for stage in stages for x, _ in (*stage.recipes, *stage.reads)}
    return min(target.vector_bytes // min(sizes), 2 * target.vector_bytes // max(sizes))


def _spreads_a_total(stages: Stages) -> bool:
    """Whether the result of a reduction is repeated along some axis again."""
    totals = {stage for stage in stages.values() if stage.reduced}
    for producer, consumer in edges_of(stages):
        if producer in totals:
            if len(consumer.loops) > len(producer.kept):
                return True
            totals.add(consumer)
    return False
