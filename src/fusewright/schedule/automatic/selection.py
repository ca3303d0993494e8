"""Picks the scheduler for a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import replace

from fusewright.analysis.costs import cost_of_stage, short_sum
from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import variables_of
from fusewright.analysis.stages import Element, Stage, Stages, spreads_a_total, widest
from fusewright.analysis.storage import scheduled_stages
from fusewright.ir import Fusion, Parallel, Scalar, TensorView
from fusewright.ir.core.exprs import CheckIndex
from fusewright.ir.products import is_attention, is_product
from fusewright.schedule.automatic.chains import chain_cuts
from fusewright.schedule.automatic.combined import schedule_combined
from fusewright.schedule.automatic.dimensions import (
    Dimension,
    find_dimensions,
    is_short,
    walk_order,
)
from fusewright.schedule.automatic.inner import schedule_inner
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.outer import schedule_outer
from fusewright.schedule.automatic.pointwise import schedule_pointwise
from fusewright.schedule.automatic.problem import MANY_ELEMENTS, Problem
from fusewright.schedule.automatic.products.attention import schedule_attention
from fusewright.schedule.automatic.products.library import is_for_blas, schedule_for_blas
from fusewright.schedule.automatic.products.matmul import schedule_matmul
from fusewright.schedule.automatic.refinement import refine
from fusewright.schedule.automatic.searches import are_searches, schedule_searches
from fusewright.schedule.automatic.sequential import schedule_sequential, store_operands
from fusewright.schedule.automatic.short_axes import fix_short_sizes
from fusewright.schedule.automatic.short_rows import has_short_rows, schedule_short_rows
from fusewright.schedule.automatic.streaming import exceeds_cache, stream_results
from fusewright.schedule.automatic.transpose import crossing_tensors, schedule_transpose
from fusewright.schedule.inlining import inline_most, store
from fusewright.schedule.options import KernelOptions
from fusewright.schedule.tuning import stagger
from fusewright.targets import CpuTarget

_MAX_UNROLLED_COST = 512
_MIN_DOUBLED_COST, _MAX_DOUBLED_COST = 20, 100


def schedule_automatically(
    fusion: Fusion, target: CpuTarget, is_positive: Callable[[Scalar], bool]
) -> KernelOptions:
    """Schedule a fusion that has no host op.

    Sizes are run-time values, and so are most tile sizes. The few choices that depend on them go
    through `is_positive`, which says whether a scalar is above 0 in this call.
    """
    inline_most(fusion)
    indexer, stages = scheduled_stages(fusion)
    if total := next((x for x in stages if is_attention(x.op)), None):
        return schedule_attention(fusion, total, target, is_positive)
    product = next((stage for stage in stages.values() if is_product(stage.tensor.op)), None)
    if product and is_for_blas(indexer, stages, product, is_positive):
        return _around_blas(fusion, indexer, stages, product, target, is_positive)
    if product and (
        options := schedule_matmul(fusion, indexer, stages, product, target, is_positive)
    ):
        return options
    indexer, stages = refine(fusion, indexer, stages)
    if fix_short_sizes(fusion, indexer, stages, is_positive):
        indexer, stages = scheduled_stages(fusion)
    if any(stage.is_sequential for stage in stages.values()):
        return _sequential(fusion, indexer, stages, target, is_positive)
    reduces = any(stage.reduced for stage in stages.values())
    copies = [] if reduces else [tensor.cache_after() for tensor in crossing_tensors(stages)]
    cuts = [] if copies else chain_cuts(indexer, stages)
    for tensor in copies:
        store(tensor)
    for tensor in cuts:
        stagger(store(tensor))
    if copies or cuts:
        indexer, stages = scheduled_stages(fusion)

    problem = _problem(fusion, indexer, stages, target, is_positive)
    reductions = [each for each in problem.stages if each.reduced]
    inner = [each for each in reductions if list(each.axes)[-1] in each.reduced]
    if copies:
        schedule_transpose(problem, copies)
    elif not reductions:
        schedule_pointwise(problem)
    elif not inner:
        schedule_outer(_widened(problem), reductions[0].kept)
    elif has_short_rows(problem, inner[0].kept):
        schedule_short_rows(problem, inner[0].kept)
    elif inner[0].kept and any(each.reduced == inner[0].kept for each in reductions):
        schedule_combined(problem, inner[0].kept)
    elif are_searches(problem, inner[0].kept):
        schedule_searches(problem, inner[0].kept)
    else:
        schedule_inner(_widened(problem), inner[0].kept)
    if product and product.reduced:
        name = "matmul"
    elif reduces:
        name = "normalization" if spreads_a_total(stages) else "reduction"
    else:
        name = "transpose" if copies else "pointwise"
    is_large = exceeds_cache(problem)
    if is_large and target.has("sse2"):
        stream_results(problem)
    return KernelOptions(name, is_large, problem.residences)


def _sequential(
    fusion: Fusion,
    indexer: Indexer,
    stages: Stages,
    target: CpuTarget,
    is_positive: Callable[[Scalar], bool],
) -> KernelOptions:
    if store_operands(stages, is_positive):
        indexer, stages = refine(fusion, *scheduled_stages(fusion))
    kinds = {type(x.op).__name__.lower() for x, stage in stages.items() if stage.is_sequential}
    problem = _problem(fusion, indexer, stages, target, is_positive)
    added = schedule_sequential(problem)
    if is_large := exceeds_cache(problem) and not added:
        if target.has("sse2"):
            stream_results(problem)
    elif added:
        indexer, stages = scheduled_stages(fusion)
        others = {tensor: stages[tensor] for tensor in added}
        schedule_pointwise(_problem(fusion, indexer, others, target, is_positive))
    return KernelOptions(max(kinds), is_large, problem.residences)


def _around_blas(
    fusion: Fusion,
    indexer: Indexer,
    stages: Stages,
    product: Stage,
    target: CpuTarget,
    is_positive: Callable[[Scalar], bool],
) -> KernelOptions:
    """The other stages are scheduled as if the product were an input."""
    schedule_for_blas(product)
    if len(stages) > 1:
        indexer, stages = refine(fusion, indexer, stages, kept=list(product.loops))
        others = {tensor: stage for tensor, stage in stages.items() if not tensor.delegated}
        schedule_pointwise(_problem(fusion, indexer, others, target, is_positive))
    return KernelOptions("matmul")


def _problem(
    fusion: Fusion,
    indexer: Indexer,
    stages: Stages,
    target: CpuTarget,
    is_positive: Callable[[Scalar], bool],
) -> Problem:
    busy = widest(stages.values())
    cost = sum(map(cost_of_stage, busy))

    found = find_dimensions(fusion, indexer, stages)
    dimensions = dict.fromkeys(each for axes in found.values() for each in axes)
    short: dict[Dimension, Parallel] = {}
    for each in reversed(dimensions):
        # A short loop goes innermost, which would put it out of order with another.
        is_free = not any(_is_one_of_ordered(each, stage) for stage in found)
        if is_free and all(map(is_short, each.variables)) and len(short) + 1 < len(dimensions):
            copies = math.prod(variable.extent.constant or 1 for variable in each.variables)
            is_constant = all(axes[each].extent.value for axes in found.values() if each in axes)
            unrolls = is_constant and (cost + 1) * copies <= _MAX_UNROLLED_COST
            short[each] = Parallel.UNROLL if unrolls else Parallel.SERIAL
            cost = (cost + 1) * copies if unrolls else cost
    is_staggered = any(tensor.is_staggered for tensor in stages)
    # Unrolled, staggered loops would be one block of code, and LLVM would undo them.
    unroll = Parallel.SERIAL if is_staggered else Parallel.UNROLL
    loops = [
        Loops(
            stage,
            {each: axis for each, axis in axes.items() if each not in short},
            {axis: short[each] for each, axis in axes.items() if each in short},
            unroll,
        )
        for stage, axes in found.items()
    ]
    lanes = _lanes(_sizes(busy), target)
    # Two vectors side by side hide each other's latency. With AVX-512, too many lanes would idle.
    is_slow = max(map(cost_of_stage, busy)) >= _MIN_DOUBLED_COST and cost <= _MAX_DOUBLED_COST
    doubles = is_slow and lanes * max(_sizes(busy)) <= target.vector_bytes < 64
    most_lanes = 2 * lanes if doubles else lanes
    return Problem(fusion, target, loops, most_lanes, lanes, cost, is_positive, is_staggered)


def _is_one_of_ordered(dimension: Dimension, stage: Stage) -> bool:
    return set(dimension.variables) < set(stage.ordered)


def _widened(problem: Problem) -> Problem:
    """A long sum of narrow integers adds up each chunk before it widens anything."""
    busy = widest(loops.stage for loops in problem.stages)
    sums = [x.tensor.op for x in busy if x.tensor.op and short_sum(x.tensor.op)]
    if not sums or not problem.is_positive(problem.count(problem.stages[0].axes) - MANY_ELEMENTS):
        return problem
    sizes = _sizes(busy, but=[x for op in sums for x in (op.source, op.output)])
    lanes = max(_lanes(sizes, problem.target), problem.lanes)
    return replace(problem, lanes=lanes, few_lanes=lanes)


def _sizes(stages: list[Stage], but: Container[TensorView] = ()) -> set[int]:
    """Each part of a complex number has registers of its own."""
    elements = (x for stage in stages for x in (*stage.recipes, *stage.reads) if _is_wide(stage, x))
    return {x.dtype.part.itemsize for x, _ in elements if x not in but}


def _is_wide(stage: Stage, element: Element) -> bool:
    """The checked index of a whole row is one number for all the lanes."""
    if not isinstance(element.tensor.op, CheckIndex):
        return True
    return variables_of(element.position).issuperset(walk_order(stage.own)[-1:])


def _lanes(sizes: set[int], target: CpuTarget) -> int:
    """Fill a register with the narrowest type, as long as the widest needs no more than two."""
    return min(target.vector_bytes // min(sizes), 2 * target.vector_bytes // max(sizes))
