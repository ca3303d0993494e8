"""Elementwise work in which some inputs lie across the output.

    tasks: the outer dimensions, blocks of rows, blocks of columns
        for square tile in block:
            copy the tile of each such input, a vector at a time along its own rows
            compute the tile, a vector at a time along the output's rows

The lowering sees that the copy is written by rows and read by columns, and turns it in registers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from fusewright.analysis.poly import Variable
from fusewright.analysis.stages import Element, Stage, Stages
from fusewright.ir import TensorView
from fusewright.ir.queries.kinds import viewed
from fusewright.schedule.automatic.dimensions import Dimension, is_short, memory_order, walk_order
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.problem import MAX_SIDE, Problem
from fusewright.schedule.options import Residence

# Main memory wants long runs along both sides of a block, but a small array needs several blocks.
_MIN_BLOCK_SIDE, _MAX_BLOCK_SIDE = 64, 256
_ELEMENTS_FOR_SIDE = 4096

# Each tile takes many instructions to compile. Any more inputs are gathered.
_MAX_TILES = 4
_MAX_UNROLLED_COST = 8


def crossing_tensors(stages: Stages) -> list[TensorView]:
    """The inputs, or views of them, that are all contiguous along one loop but the innermost."""
    order = [variable for variable in memory_order(stages) if not is_short(variable)]
    elements = {element for stage in stages.values() for element in (*stage.recipes, *stage.reads)}
    counts = Counter(element.tensor for element in elements)
    found: dict[Variable, dict[Element, TensorView]] = {}
    for stage in stages.values():
        for element, source in whole_views(stage):
            walk = [variable for variable in walk_order(source) if not is_short(variable)]
            if counts[element.tensor] == 1 and len(walk) > 1 and order[-1] in walk[:-1]:
                found.setdefault(walk[-1], {}).setdefault(source, element.tensor)
    return list(max(found.values(), key=len).values())[:_MAX_TILES] if found else []


def whole_views(stage: Stage) -> Iterator[tuple[Element, Element]]:
    """The views of inputs whose axes are the stage's loops, each with the input's own element."""
    for element in (*stage.recipes, *stage.reads):
        loops = Counter(index.atom for index in element.position if index.constant is None)
        is_input = viewed(element.tensor)[0].op is None
        if is_input and loops and element != stage.own and loops == Counter(stage.loops.values()):
            source = element
            while source in stage.recipes:
                operand = stage.recipes[source].operands[0]
                assert isinstance(operand, Element)
                source = operand
            if source.tensor.op is None:
                yield element, source


def tile_sides(copy: Loops) -> tuple[Dimension | None, Dimension]:
    """The dimension along which a crossing input is contiguous, if any, and the output's."""
    *outer, columns = copy.kept
    contiguous = walk_order(copy.stage.reads[0])[-1:]
    return next((each for each in outer if each.variables[-1] in contiguous), None), columns


def schedule_transpose(problem: Problem, copies: Sequence[TensorView]) -> None:
    """`copies` are those of the crossing tensors."""
    model = next(loops for loops in problem.stages if loops.tensor is copies[0])
    rows, columns = tile_sides(model)
    side = min(problem.few_lanes, MAX_SIDE)
    block_side = problem.count(model.kept) // _ELEMENTS_FOR_SIDE
    across = block_side.at_least(_MIN_BLOCK_SIDE).at_most(_MAX_BLOCK_SIDE) // side
    for loops in problem.stages:
        if rows is None or loops.kept != model.kept or loops.short:
            tile_flat(problem, loops)
            continue
        outer = loops.besides([rows, columns])
        tasks, planes = problem.grouped(loops, outer, rows.extent * columns.extent)
        row_block, row_tile, row = loops.cut(loops.axes[rows], across, side)
        block, tile, column = loops.cut(loops.axes[columns], across, side)
        tasks, tiles = [*tasks, row_block, block], [*planes, row_tile, tile]
        if loops.tensor in copies:
            loops.arrange(tasks, tiles, [column], row)
        elif problem.cost <= _MAX_UNROLLED_COST:
            loops.arrange(tasks, tiles, [row], column)
        else:
            loops.arrange(tasks, [*tiles, row], lanes=column)
    if rows is not None:
        problem.keep(
            [x for x in problem.stages if x.kept == model.kept and not x.short], Residence.CACHE
        )
