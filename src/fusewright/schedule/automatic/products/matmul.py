"""Picks a tiling for one product, from its sizes and from how its operands lie in memory.

Packing an operand pays only if each element is then used many times. With a few rows, the other
operand is read once, in place and in the order of memory, and that is all the time there is.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from fusewright.analysis.stages import Stage, edges_of
from fusewright.analysis.storage import CHEAP, scheduled_stages
from fusewright.ir import Fusion, Scalar
from fusewright.schedule.automatic.dimensions import MAX_SHORT, Dimension, Stages, walk_order
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.problem import Problem
from fusewright.schedule.automatic.products import tiles
from fusewright.schedule.automatic.products.roles import Product, Role, problem_of
from fusewright.schedule.automatic.products.tiles import Frame, Tile, even_blocks
from fusewright.schedule.automatic.refinement import refine
from fusewright.targets import CpuTarget

_LIGHT_WORK = 2**17
"""Up to so many terms, one kernel serves all shapes: another would not repay its compilation."""

_MAX_THIN = 8
_MIN_DOT_VECTORS = 4
_MAX_SMALL_OPERAND = 64 * 64
_MAX_NARROW_VECTORS = 16

_PANEL_BYTES = 24 * 1024
_MAX_BLOCK_ROWS, _MAX_BLOCK_COLUMNS = 192, 192
_MIN_BLOCK_ROWS = 32
_MAX_STRIP_BYTES, _MIN_STRIP_BYTES = 8192, 1024
_MAX_PHASE_ELEMENTS = 2**21

IsPositive = Callable[[Scalar], bool]


class Form(Enum):
    """How the operand that has the columns is read."""

    PACKED = "through panels"
    STRIPS = "in place, along its columns"
    DOTS = "in place, along the depth"


class Choice(NamedTuple):
    product: Product
    form: Form
    tile: Tile
    packs_rows: bool = True


def schedule_matmul(
    fusion: Fusion, stages: Stages, stage: Stage, target: CpuTarget, is_positive: IsPositive
) -> bool:
    """Returns False, and changes nothing, if the product is better run as any other sum."""
    choice = _choose(stages, stage, target, is_positive)
    if choice is None:
        return False
    product, form, tile, packs_rows = choice
    if product.total in fusion.results:
        product = product.cached()
    sides = [Role.ROWS] * packs_rows + [Role.COLUMNS] * (form is Form.PACKED)
    stages = product.inline_prologues(sides)
    along = {side: product.along(stages[product.total], side) for side in sides}
    packs = {
        side: product.pack(side, 2 if (side, along[side]) == (Role.COLUMNS, Role.DEPTH) else 1)
        for side in sides
    }

    indexer, stages = refine(fusion, *scheduled_stages(fusion))
    roles = product.variables(stages[product.total])
    groups = dict(sorted(roles.items(), key=lambda pair: pair[1] is Role.DEPTH))
    problem = problem_of(fusion, indexer, stages, groups, tile.lanes, is_positive)
    by_tensor = {loops.tensor: loops for loops in problem.stages}
    total = by_tensor.pop(product.total)
    dimensions = {
        role: [each for each in total.axes if roles[each.variables[0]] is role] for role in Role
    }
    frame = _frame(problem, dimensions, form, tile, product.total.dtype.itemsize, target)

    for copy in packs.get(Role.ROWS, ()):
        size = math.prod(map(product.size, (Role.ROWS, Role.DEPTH)), start=product.size(Role.BATCH))
        is_phase = form is Form.PACKED and not is_positive(size - _MAX_PHASE_ELEMENTS)
        without = dimensions[Role.COLUMNS] * is_phase
        is_across = along[Role.ROWS] is Role.ROWS and form is not Form.DOTS
        tiles.pack_rows(frame, by_tensor.pop(copy), is_across, without, is_phase)
    tiles.pack_columns(frame, [by_tensor.pop(copy) for copy in packs.get(Role.COLUMNS, ())])
    for loops in by_tensor.values():
        if loops.kept == total.kept:
            tiles.tile_epilogue(frame, loops, problem.lanes)
        else:
            tile_flat(problem, loops)
    if form is Form.DOTS:
        tiles.tile_dots(frame, total)
    else:
        tiles.tile_product(frame, total, is_unrolled=form is Form.STRIPS)
    return True


def _choose(
    stages: Stages, stage: Stage, target: CpuTarget, is_positive: IsPositive
) -> Choice | None:
    def exceeds(role: Role, limit: int) -> bool:
        return role in product.roles and (is_light or is_positive(product.size(role) - limit))

    product, fusion = Product.of(stage.tensor), stage.tensor.fusion
    lanes = tiles.lanes_for(product.total, target)
    if Role.DEPTH not in product.roles or not {Role.ROWS, Role.COLUMNS} & set(product.roles):
        return None
    is_light = not is_positive(math.prod(product.terms.shape, start=fusion.size(1)) - _LIGHT_WORK)
    if is_light and not {Role.ROWS, Role.COLUMNS} <= set(product.roles):
        return None
    is_deep = exceeds(Role.DEPTH, _MIN_DOT_VECTORS * lanes - 1)
    if Role.COLUMNS not in product.roles or _is_stored_across(stages, stage, product):
        product = product.transposed
    if not exceeds(Role.COLUMNS, _MAX_THIN) and is_deep and exceeds(Role.ROWS, _MAX_THIN):
        product = product.transposed
    if not exceeds(Role.COLUMNS, MAX_SHORT) and not is_deep:
        return None

    has_rows, is_thin = Role.ROWS in product.roles, not exceeds(Role.ROWS, _MAX_THIN)
    is_cheap = product.cost(stages, Role.COLUMNS) <= CHEAP
    along = product.along(stage, Role.COLUMNS) if is_cheap else None
    if is_thin and along is Role.DEPTH and is_deep:
        return Choice(product, Form.DOTS, Tile(4, 3, lanes) if has_rows else Tile(1, 4, lanes))
    if not has_rows:
        is_wide = along is Role.COLUMNS and exceeds(Role.COLUMNS, _MAX_NARROW_VECTORS * lanes)
        return Choice(product, Form.STRIPS, Tile(1, 4, lanes)) if is_wide else None
    width = 1 + exceeds(Role.COLUMNS, lanes)
    size = product.size(Role.COLUMNS) * product.size(Role.DEPTH)
    is_small = not is_light and not is_positive(size - _MAX_SMALL_OPERAND)
    if along is Role.COLUMNS and (is_thin or is_small):
        packs_rows = is_thin or product.cost(stages, Role.ROWS) > CHEAP
        return Choice(product, Form.STRIPS, Tile(4, width, lanes), packs_rows)
    width += exceeds(Role.COLUMNS, _MAX_NARROW_VECTORS * lanes)
    return Choice(product, Form.PACKED, tiles.register_tile(target, width, lanes))


def _is_stored_across(stages: Stages, stage: Stage, product: Product) -> bool:
    """Whether a result has to be laid out with the product's rows innermost."""
    roles = product.variables(stage)
    readers = [stage, *(consumer for producer, consumer in edges_of(stages) if producer is stage)]
    fixed = [each.own for each in readers if each.tensor.allocation is not None]
    return any(roles.get(x) is Role.ROWS for own in fixed[:1] for x in walk_order(own)[-1:])


def _frame(
    problem: Problem,
    dimensions: dict[Role, list[Dimension]],
    form: Form,
    tile: Tile,
    itemsize: int,
    target: CpuTarget,
) -> Frame:
    """Blocks are as large as suits the caches, or smaller if the cores would lack tasks."""
    *outer_columns, columns = dimensions[Role.COLUMNS]
    *steps, depth = dimensions[Role.DEPTH]
    tasks = [*dimensions[Role.BATCH], *dimensions[Role.ROWS][:-1], *outer_columns]
    rows = next(reversed(dimensions[Role.ROWS]), None)
    height = rows.extent if rows else problem.fusion.size(1)
    wanted = problem.enough(tiles.TASKS_PER_CORE * target.cores, problem.count(tasks))

    blocks: dict[Dimension, Scalar | int] = {}
    down = height.ceil_div(_MAX_BLOCK_ROWS)
    if form is Form.STRIPS:
        blocks[depth] = tiles.CHUNK
        least, most = (size // itemsize for size in (_MIN_STRIP_BYTES, _MAX_STRIP_BYTES))
    else:
        least, most = tile.columns, _MAX_BLOCK_COLUMNS
    if form is Form.PACKED:
        count = depth.extent.ceil_div(_PANEL_BYTES // (tile.columns * itemsize))
        blocks[depth] = even_blocks(depth.extent, count, tile.lanes)
    across = wanted.ceil_div(down).at_most(columns.extent // least)
    across = across.at_least(columns.extent.ceil_div(most))
    multiple = tile.width if form is Form.DOTS else tile.columns
    blocks[columns] = even_blocks(columns.extent, across, multiple)
    if rows:
        down = wanted.ceil_div(across).at_most(height // _MIN_BLOCK_ROWS).at_least(down)
        blocks[rows] = even_blocks(height, down, tile.height)
    return Frame(tasks, steps, rows, columns, depth, blocks, tile)
