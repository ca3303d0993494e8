"""A product with one set of weights for each channel: a filter, or a depthwise convolution.

    tasks: the outer dimensions, blocks of the last or the last but one
        for tile in block:
            for tap:
                tile += x[tile + tap] * weights[tap]        stays in registers
            run the epilogue on the tile

Nothing is used often enough to be packed. A tile's vectors share each weight, and hide the latency
of each other's sums. They lie along a long row, or else one in each of a few rows.
"""

from __future__ import annotations

from collections.abc import Callable

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import Variable, iterations
from fusewright.analysis.stages import Stage, Stages
from fusewright.analysis.storage import scheduled_stages
from fusewright.ir import Fusion, Scalar
from fusewright.schedule.automatic.dimensions import MAX_SHORT, Dimension, find_runs, walk_order
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.problem import TASK_ELEMENTS, Problem
from fusewright.schedule.automatic.products.roles import Product, Role, problem_of
from fusewright.schedule.automatic.products.tiles import even_blocks, lanes_for
from fusewright.schedule.automatic.refinement import as_if_refined, refine
from fusewright.schedule.options import KernelOptions
from fusewright.schedule.tuning import pack
from fusewright.targets import CpuTarget

_VECTORS = 8

_MAX_CHAIN = 256
"""A longer sum is taken in parts, as a matmul's is, to keep its rounding error down."""


def is_stencil(
    indexer: Indexer, stages: Stages, stage: Stage, is_positive: Callable[[Scalar], bool]
) -> bool:
    """Its windows have to slide over an array along which there is room for lanes."""
    product = Product.of(stage.tensor)
    if Role.COLUMNS in product.roles or not product.sliding(stage, Role.ROWS):
        return False
    indexer, stages = as_if_refined(stage.tensor.fusion, indexer, stages)
    stage = stages[stage.tensor]
    walks = (walk_order(read, stage.reduced) for read in stage.reads)
    if stage.kept.isdisjoint(max(walks, key=len, default=[])[-1:]):
        return False
    runs = find_runs(indexer, stages, _depth(stage))[stage]
    last = [run for run in runs if run[0] in stage.kept][-1]
    return is_positive(iterations(last).as_scalar(stage.tensor.fusion.size(0)) - MAX_SHORT)


def schedule_stencil(
    fusion: Fusion, stage: Stage, target: CpuTarget, is_positive: Callable[[Scalar], bool]
) -> KernelOptions:
    product = Product.of(stage.tensor).cached()
    indexer, stages = refine(fusion, *scheduled_stages(fusion))
    stage, lanes = stages[product.total], lanes_for(product.total, target)
    problem = problem_of(fusion, target, indexer, stages, _depth(stage), lanes, is_positive)
    total = next(loops for loops in problem.stages if loops.stage is stage)
    *outer, last = total.kept
    goes_down = bool(outer) and (
        product.variables(stage)[last.variables[-1]] is Role.BATCH  # Each vector has its weights.
        or bool(_taps_along(total, outer[-1]))
        or not is_positive(last.extent - _VECTORS * lanes)
    )
    tiled = [x for x in problem.stages if x is total or x.kept == total.kept]
    for loops in problem.stages:
        if loops in tiled:
            _tile(problem, loops, lanes, goes_down)
        else:
            tile_flat(problem, loops)
    pack(total.tensor)
    problem.keep_in_registers((total.partials or [total.tensor])[0])
    return KernelOptions("stencil", residences=problem.residences)


def _depth(stage: Stage) -> dict[Variable, Role]:
    return {x: Role.DEPTH for x in stage.loops.values() if x in stage.reduced}


def _tile(problem: Problem, loops: Loops, lanes: int, goes_down: bool) -> None:
    *outer, last = loops.kept
    if goes_down:
        *outer, rows = outer
        tasks, planes = problem.grouped(loops, outer, rows.extent * last.extent)
        is_known = rows.extent.value is not None  # Then the tiles can be even.
        height = (
            even_blocks(rows.extent, rows.extent.ceil_div(_VECTORS - 1), 1)
            if is_known
            else _VECTORS
        )
        count = problem.enough(TASK_ELEMENTS, last.extent * height)
        block, tile, inside = loops.cut(loops.axes[rows], count, height)
        vector, lane = loops.cut(loops.axes[last], lanes)
        serial = [*planes, tile, vector]
    else:
        tasks, planes = problem.grouped(loops, outer, last.extent)
        count = problem.fusion.size(TASK_ELEMENTS // (_VECTORS * lanes))
        block, tile, inside, lane = loops.cut(loops.axes[last], count, _VECTORS, lanes)
        serial = [*planes, tile]
    depth = loops.of(loops.reduced)
    shared = loops.of(_taps_along(loops, rows)) if goes_down else []
    if depth and problem.is_positive(depth[-1].extent - _MAX_CHAIN):
        part, step = loops.cut(depth.pop(), _MAX_CHAIN)
        serial, depth, shared = [*serial, *depth, part], [step], []
    serial += [axis for axis in depth if axis not in shared]
    for partial in loops.arrange([*tasks, block], serial, [*shared, inside], lane, *depth):
        pack(partial)


def _taps_along(loops: Loops, rows: Dimension) -> list[Dimension]:
    """A few taps that go the way of the tile. Unrolled, they load much the same vectors."""
    indices = (index.variables for read in loops.stage.reads for index in read.position)
    together = {x for variables in indices if rows.variables[-1] in variables for x in variables}
    few = (x for x in loops.reduced if 0 < (x.extent.value or 0) < _VECTORS)
    return [x for x in few if together.issuperset(x.variables)][:1]
