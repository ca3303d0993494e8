"""Schedules a kernel around one product: its packed operands, its tiles and its epilogue."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import Variable, iterations
from fusewright.analysis.stages import Stage, Stages
from fusewright.analysis.storage import scheduled_stages
from fusewright.ir import Fusion, Scalar
from fusewright.schedule.automatic.dimensions import Dimension, find_runs
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.problem import Problem
from fusewright.schedule.automatic.products import tiles, windows
from fusewright.schedule.automatic.products.forms import Choice, Form, choose_form
from fusewright.schedule.automatic.products.roles import Packing, Product, Role, problem_of
from fusewright.schedule.automatic.products.stencils import is_stencil, schedule_stencil
from fusewright.schedule.automatic.products.tiles import Blocks, Frame, Taps, even_blocks
from fusewright.schedule.automatic.refinement import refine
from fusewright.schedule.inlining import store
from fusewright.schedule.options import KernelOptions, Residence, Streamed
from fusewright.targets import CpuTarget

_MAX_PANEL_VECTORS = 768
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 32, 320
_NARROW_BLOCK_COLUMNS, _MAX_BLOCK_COLUMNS = 96, 384
_MIN_STEPS, _FEW_ROWS = 4, 256
_REPAYING_ROWS, _MAX_TURNED_BLOCK_ROWS, _MAX_STREAMED_ROWS = 192, 384, 2048
_MAX_RUN = 1024
"""The most terms that are added one after another, since the error grows with them."""
_TASK_TERMS = 2**21
_STREAMED = {Form.TALL: Streamed.ROWS, Form.PANELS: Streamed.PANELS}
_THIN_COST = 8
"""How much more a term costs if it has a load of its own."""


def schedule_matmul(
    fusion: Fusion,
    indexer: Indexer,
    stages: Stages,
    stage: Stage,
    target: CpuTarget,
    is_positive: Callable[[Scalar], bool],
) -> KernelOptions | None:
    """Returns None, and changes nothing, if the product is better run as any other sum."""
    if is_stencil(indexer, stages, stage, is_positive):
        return schedule_stencil(fusion, stage, target, is_positive)
    choice = choose_form(indexer, stages, stage, target, is_positive)
    if choice is None:
        return None
    product, form, tile = choice.product.cached(), choice.form, choice.tile
    copies = [store(product.total.cache_after())] if form is Form.SHALLOW else []
    square = store(product.total.cache_after()) if choice.is_turned else None
    packs = {side: product.pack(side) for side in choice.packed}

    indexer, stages = refine(fusion, *scheduled_stages(fusion))
    roles = product.groups(stages)
    if form is Form.WINDOWS:
        packed = stages[packs[Role.COLUMNS].copies[0]]
        roles = windows.depth_as_stored(roles, packed)
        forced = windows.joined_rows(stages[product.total], product, roles, is_positive)
    else:
        forced = _few_rows(indexer, stages, product, roles, packs.get(Role.ROWS), is_positive)
    problem = problem_of(fusion, target, indexer, stages, roles, tile.lanes, is_positive, forced)
    by_tensor = {loops.tensor: loops for loops in problem.stages}
    total = by_tensor.pop(product.total)
    dimensions = {
        role: [each for each in total.axes if roles[each.variables[0]] is role] for role in Role
    }
    frame = (_frame_of_panels if form is Form.PANELS else _frame)(
        problem, dimensions, choice, target
    )
    if form is Form.WINDOWS:
        frame = replace(frame, taps=windows.taps_of(frame, indexer, packed, is_positive))

    if rows := packs.get(Role.ROWS):
        is_across = rows.along is Role.ROWS and form is not Form.DOTS
        without = dimensions[Role.COLUMNS] if choice.shares_rows else []
        copy_loops = by_tensor.pop(rows.copies[0])
        tiles.pack_rows(frame, copy_loops, is_across, without, choice.shares_rows)
    if columns := packs.get(Role.COLUMNS):
        tiles.pack_columns(frame, list(map(by_tensor.pop, columns.copies)), len(columns.copies) > 1)
    for copy in copies:
        tiles.tile_product(frame, by_tensor.pop(copy))
    flat = [loops for loops in by_tensor.values() if loops.kept != total.kept]
    passes = [loops for loops in by_tensor.values() if loops not in flat]
    is_turned = form is Form.WINDOWS and windows.is_stored_along(frame.rows, passes)
    for loops in by_tensor.values():
        if loops in flat:
            tile_flat(problem, loops)
        elif square:
            tiles.tile_squares(frame, loops, loops.tensor is square)
        elif is_turned:
            tiles.tile_pass_across(frame, loops, 2 * tile.lanes)
        else:
            lanes = tile.lanes * (1 if frame.panels else min(tile.width, 2))
            is_by_tiles = form in (Form.SHALLOW, Form.TALL)
            tiles.tile_pass(frame, loops, lanes, is_by_tiles, goes_down=is_by_tiles and not forced)
    if form is Form.DOTS:
        tiles.tile_dots(frame, total)
    else:
        tiles.tile_product(frame, total, is_unrolled=form is Form.STRIPS)
    phases = [rows.copies[0]] if rows and choice.shares_rows else []
    tiled = [x for x in problem.stages if x.tensor not in phases and x not in flat]
    problem.keep(
        [x for x in tiled if not (total.spans_tasks and x in by_tensor.values())], Residence.CACHE
    )
    if form is not Form.STRIPS:
        problem.keep_in_registers((total.partials or [total.tensor])[0])
    return KernelOptions("matmul", residences=problem.residences, streamed=_STREAMED.get(form))


def _few_rows(
    indexer: Indexer,
    stages: Stages,
    product: Product,
    roles: Mapping[Variable, Role],
    packing: Packing | None,
    is_positive: Callable[[Scalar], bool],
) -> list[Variable]:
    """The loops over rows, if they should be one although some operand tells them apart.

    Else the other operand would be packed again for each few rows. A division for each row is less.
    """
    stage = stages[product.total]
    rows = [variable for variable, role in roles.items() if role is Role.ROWS]
    if len(rows) < 2 or (packing and packing.along is Role.ROWS):  # Its lanes go along the rows.
        return []
    runs = find_runs(indexer, stages, roles)
    last = next(run for run in runs[stage] if rows[-1] in run)
    height = iterations(last).as_scalar(zero := stage.tensor.fusion.size(0))
    return rows if len(last) < len(rows) and is_positive(zero + _FEW_ROWS - height) else []


def _frame_of_panels(
    problem: Problem, dimensions: dict[Role, list[Dimension]], choice: Choice, target: CpuTarget
) -> Frame:
    """Each task takes all the rows, which are few, past some of the panels."""
    (panels, columns), (depth,) = dimensions[Role.COLUMNS], dimensions[Role.DEPTH]
    *outer_rows, rows = dimensions[Role.ROWS]
    tasks, tile = [*dimensions[Role.BATCH], *outer_rows], choice.tile
    # Each task packs the rows again, which takes some columns to repay.
    cores = problem.fusion.size(target.cores).ceil_div(problem.count(tasks))
    across = problem.count([panels, columns]).ceil_div(cores * _MAX_BLOCK_COLUMNS) * cores
    blocks: Blocks = {
        panels: [even_blocks(panels.extent, across, 1)],
        depth: [even_blocks(depth.extent, depth.extent.ceil_div(_MAX_RUN // 2), tile.lanes)],
    }
    return Frame(tasks, [], rows, columns, depth, blocks, tile, panels=panels)


def _frame(
    problem: Problem, dimensions: dict[Role, list[Dimension]], choice: Choice, target: CpuTarget
) -> Frame:
    """Blocks are as large as suits the caches, or smaller if the cores would lack tasks."""
    form, tile, dtype = choice.form, choice.tile, choice.product.total.dtype
    *outer_columns, columns = dimensions[Role.COLUMNS]
    *outer_depth, depth = dimensions[Role.DEPTH]
    tasks = [*dimensions[Role.BATCH], *dimensions[Role.ROWS][:-1], *outer_columns]
    rows, size = next(reversed(dimensions[Role.ROWS]), None), problem.fusion.size
    height = rows.extent if rows else size(1)

    # In elements: a panel fills the first cache, and a strip half of it. Blocks fit the second.
    caches, itemsize = target.caches, dtype.itemsize
    steps = min(caches.first // target.vector_bytes, _MAX_PANEL_VECTORS) // tile.width
    strip, room = caches.first // 2 // itemsize, caches.second * 7 // 8 // itemsize
    tallest = min(room // steps, _MAX_BLOCK_ROWS) if form is Form.BLOCKS else _MAX_BLOCK_ROWS

    blocks: Blocks = {}
    # Narrow blocks share the work more evenly, and cost nothing if they share one copy of the rows.
    widest = size(
        min(room // tallest, _NARROW_BLOCK_COLUMNS if choice.shares_rows else _MAX_BLOCK_COLUMNS)
    )
    taps: list[Dimension] = []
    if form is Form.WINDOWS:
        outer_depth, depth, taps, block = windows.cut_depth(problem, dimensions[Role.DEPTH], steps)
        blocks[depth], widest = [block], size(_NARROW_BLOCK_COLUMNS)
        tallest = room // 2 // _NARROW_BLOCK_COLUMNS
    elif form is Form.BLOCKS:
        count = depth.extent.ceil_div(steps)
        blocks[depth] = [even_blocks(depth.extent, count, tile.lanes)]
    elif form is Form.TALL:
        blocks[depth] = [even_blocks(depth.extent, depth.extent.ceil_div(_MAX_RUN), tile.lanes)]
        panels = size(tiles.panel_room(target, dtype) // tile.columns) // depth.extent
        widest = panels.at_least(1) * tile.columns
        # To be turned, a block of the result is kept whole.
        tallest = _MAX_TURNED_BLOCK_ROWS if choice.is_turned else _MAX_STREAMED_ROWS
    elif form is Form.STRIPS:
        blocks[depth], widest = [tiles.CHUNK], size(strip)
    elif form is Form.SHALLOW:
        widest = size(min(caches.second // 4, 2**17) // itemsize) // depth.extent
        widest = widest.at_least(tile.columns).at_most(room // tallest if outer_depth else strip)
    down, across = height.ceil_div(tallest), columns.extent.ceil_div(widest)

    # Each task packs for itself, so there are no more than it takes to even out the cores' work.
    terms = problem.count(x for each in dimensions.values() for x in each)
    task_terms = _TASK_TERMS // (_THIN_COST if form in (Form.STRIPS, Form.DOTS) else 1)
    per_core = terms.ceil_div(task_terms * target.cores).at_most(tiles.TASKS_PER_CORE)
    wanted = (per_core * target.cores).ceil_div(problem.count(tasks))
    multiple = tile.width if form is Form.DOTS else tile.columns
    if form is Form.DOTS:  # Its tasks cost nothing to start, and all threads should end together.
        across = across.ceil_div(wanted) * wanted.at_most(columns.extent.ceil_div(multiple))
    if choice.shares_depth:
        count = depth.extent.ceil_div(blocks[depth][0])
        shares = wanted.ceil_div(down * across).at_most(count // _MIN_STEPS)
        blocks[depth].insert(0, even_blocks(count, shares, 1))
    elif form is Form.TALL:
        # Rows cost little to read again, but each block of them packs the columns again.
        cores = size(target.cores).ceil_div(problem.count(tasks))
        most = columns.extent // (2 * tile.columns) // cores * cores
        across = wanted.at_most(most).at_least(across)
        most = (height // _REPAYING_ROWS).at_least(cores).at_most(height // _MIN_BLOCK_ROWS)
        down = wanted.ceil_div(across).at_most(most).at_least(down)
    else:
        most = columns.extent // multiple
        # Each block of columns reads all of the rows' operand again.
        if not choice.shares_rows and form is not Form.WINDOWS:
            most = most.at_most((wanted * columns.extent).ceil_div(height * 2))
        across = wanted.ceil_div(down).at_most(most).at_least(across)
        down = wanted.ceil_div(across).at_most(height // _MIN_BLOCK_ROWS).at_least(down)
    blocks[columns] = [even_blocks(columns.extent, across, multiple)]
    if rows:
        whole = math.lcm(tile.height, tile.lanes) if choice.is_turned else tile.height
        blocks[rows] = [even_blocks(height, down, whole)]
    is_by_rows = form is Form.TALL or (form is Form.SHALLOW and not outer_depth)
    frame = Frame(tasks, outer_depth, rows, columns, depth, blocks, tile, is_by_rows, Taps(taps))
    return replace(frame, is_depth_first=form is Form.TALL)
