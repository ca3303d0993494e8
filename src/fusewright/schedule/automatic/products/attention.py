"""Attention, a block of keys at a time. No more than a block of the scores is ever stored.

    tasks: batches, heads, blocks of queries
        for block of keys:
            pack the keys and the values                stay in the second-level cache
            for tile of queries:
                scores = queries @ keys                 stay in the first
                for row: find its peak; weights = exp(scores - peak); sum them
                part = weights @ values
                rescale the weight so far to the new peak, and take the part into the mean
        run the epilogue

The reduction over the keys is first cut in two, as by `rfactor`. Inside one block the peak is known
before the weights are, so that part becomes a maximum, a sum and a product.

A block's weights are not divided by their sum, so its part can be far larger than any value. A
feature whose values are large enough to make it overflow is scaled down as it is packed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, cast

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import Variable, variables_of
from fusewright.analysis.stages import Stage, Stages
from fusewright.analysis.storage import scheduled_stages
from fusewright.ir import Fusion, IterDomain, Reduction, Scalar, TensorView, ops, replace_operand
from fusewright.ir.core.exprs import Cast, Lookup
from fusewright.ir.core.tensor import MAX_LANES
from fusewright.ir.op_table.contracted import weight_unit
from fusewright.ir.products import (
    CAUSAL_SOFTMAX,
    DOT,
    ONLINE_SOFTMAX,
    PEAK,
    dot,
    inverse_weight,
    is_product,
    lowest,
    repeat,
)
from fusewright.schedule.automatic.pointwise import tile_flat
from fusewright.schedule.automatic.products import tiles
from fusewright.schedule.automatic.products.roles import Product, Role, problem_of
from fusewright.schedule.automatic.products.tiles import Blocks, Frame, even_blocks
from fusewright.schedule.automatic.refinement import refine
from fusewright.schedule.inlining import inline, store
from fusewright.schedule.options import KernelOptions, Residence
from fusewright.schedule.tuning import can_mask_triangle, mask_triangle, pack
from fusewright.targets import CpuTarget

_MAX_BLOCK_BYTES = 2**17
_MIN_BLOCK_KEYS, _MAX_BLOCK_KEYS = 128, 1024
_HEADROOM = 4 * _MAX_BLOCK_KEYS  # A block is rounded up to whole tiles, and a sum may round up.
_MIN_BLOCK_QUERIES, _MAX_BLOCK_QUERIES = 48, 512


class _Block(NamedTuple):
    """What is computed for each block of keys."""

    scores: TensorView
    peak: TensorView
    weights: TensorView
    weight: TensorView
    part: TensorView
    mean: TensorView


def schedule_attention(
    fusion: Fusion, total: TensorView, target: CpuTarget, is_positive: Callable[[Scalar], bool]
) -> KernelOptions:
    lanes = tiles.lanes_for(total, target)
    tile = tiles.register_tile(target, 2 if target.vector_registers < 32 else 4, lanes, total.dtype)
    wide = min(4 * lanes, MAX_LANES)
    length = total.root_domain[-2].extent
    block_bytes = min(target.caches.second // 4, _MAX_BLOCK_BYTES)
    most = fusion.size(block_bytes // total.dtype.itemsize) // total.shape[-1]
    count = length.ceil_div(most.at_least(_MIN_BLOCK_KEYS).at_most(_MAX_BLOCK_KEYS))
    size = even_blocks(length, count, math.lcm(tile.columns, wide))
    is_causal = cast(Reduction, total.op).reducers == (CAUSAL_SOFTMAX,)
    _store_lookups(total)
    block = _by_blocks(total, size)

    _, stages = refine(fusion, *scheduled_stages(fusion), kept=_matrix_axes(fusion, block))
    second, first = Product.of(block.part), _score_product(stages, block.scores)
    blocks = {x: store(x.total.cache_after()) for x in (first, second) if x}
    packs = {(first, side): first.pack(side) for side in first.sides} if first else {}
    values = second.pack(Role.COLUMNS).copies
    scaling = _keep_in_range(values[-1], block.mean, size)
    if len(values) == 1:  # With no turn to make, the scaled values are the only copy needed.
        inline(values.pop())

    for tensor in fusion.tensors:
        tensor.reset_loops()
    indexer, stages = scheduled_stages(fusion)
    keys = _loop_of(stages[block.scores], -2)
    if is_causal:
        copies = [copy for each in packs.values() for copy in each.copies] + values + scaling
        _skip_later_keys(indexer, [x for x in stages if x not in copies], block)
    for tensor, stage in stages.items():
        for axis in (axis for axis, variable in stage.loops.items() if variable == keys):
            tensor.split(tensor.loop_domain.index(axis), size)
    indexer, stages = refine(fusion, *scheduled_stages(fusion), kept=_matrix_axes(fusion, block))

    # The loops of the second product: batches and queries, features, blocks of keys, and keys.
    part = stages[block.part]
    inner = variables_of(part.own.position[-2:]) | part.reduced
    if first:
        inner |= stages[first.total].reduced
    order = [*part.loops.values(), *(stages[first.total].reduced if first else ())]
    groups = {x: x if x in inner else None for x in order}
    problem = problem_of(fusion, target, indexer, stages, groups, lanes, is_positive)
    by_tensor = {loops.tensor: loops for loops in problem.stages}

    *tasks, queries = (x for x in by_tensor[block.part].kept if x.variables[0] not in inner)
    features, *steps = (x for x in by_tensor[block.part].kept if x.variables[0] in inner)
    (keys_in_block,) = by_tensor[block.part].reduced
    wanted = problem.enough(tiles.TASKS_PER_CORE * target.cores, problem.count(tasks))
    count = wanted.at_most(queries.extent // _MIN_BLOCK_QUERIES)
    # Each query and feature has the three states of the softmax, which stay in the cache.
    room = fusion.size(target.caches.second // 4 // total.dtype.itemsize) // features.extent
    most = room.at_least(_MIN_BLOCK_QUERIES).at_most(_MAX_BLOCK_QUERIES)
    count = count.at_least(queries.extent.ceil_div(most))
    cuts: Blocks = {queries: [even_blocks(queries.extent, count, tile.height)]}

    frames = {second: Frame(tasks, steps, queries, features, keys_in_block, cuts, tile, True)}
    if first:
        (depth,) = by_tensor[first.total].reduced
        frames[first] = Frame(tasks, steps, queries, keys_in_block, depth, cuts, tile, True)
    for (product, side), (copies, along) in packs.items():
        if side is Role.ROWS:
            tiles.pack_rows(frames[product], by_tensor.pop(copies[0]), along is side, steps)
        else:
            tiles.pack_columns(frames[product], list(map(by_tensor.pop, copies)), len(copies) > 1)
    tiles.pack_columns(frames[second], [by_tensor.pop(x) for x in values + scaling], bool(values))
    for product, copy in blocks.items():
        for tensor in product.total, copy:
            tiles.tile_product(frames[product], by_tensor.pop(tensor))
    flat = []
    for tensor, loops in by_tensor.items():
        if set(loops.besides([*steps, keys_in_block])) == {*tasks, queries}:
            is_late = tensor in (block.weights, block.weight)
            tiles.tile_pass(frames[second], loops, 2 * lanes if is_late else wide, True)
        elif set(loops.besides(steps)) == {*tasks, queries, features}:
            tiles.tile_pass(frames[second], loops, 2 * lanes, bool(loops.reduced or not steps))
        else:
            flat.append(loops)
            tile_flat(problem, loops)
    pack(block.weights)
    problem.keep([loops for loops in problem.stages if loops not in flat], Residence.CACHE)
    # The kernel is of no use if these are whole, whatever else reads them.
    problem.residences.update(dict.fromkeys([block.scores, block.weights], Residence.CACHE))
    for product in blocks:
        problem.keep_in_registers(product.total)
    return KernelOptions("attention", residences=problem.residences)


def _store_lookups(total: TensorView) -> None:
    """A mask that is looked up for each key would be gathered again for each query and head."""
    _, stages = scheduled_stages(total.fusion)
    queries, keys = stages[total].own.position[-2].variables, stages[total].reduced
    for tensor, position in (element for stage in stages.values() for element in stage.recipes):
        op, loops = tensor.op, variables_of(position)
        is_by_lanes = isinstance(op, Lookup) and op.axis == op.source.ndim - 1
        if is_by_lanes and loops & keys and not loops & queries:
            while len(tensor.uses) == 1 and isinstance(use := next(iter(tensor.uses)), Cast):
                tensor = use.output
            store(tensor)


def _by_blocks(total: TensorView, size: Scalar) -> _Block:
    """Compute the online softmax `total` from the totals of blocks of `size` keys."""
    fusion, op, keys = total.fusion, cast(Reduction, total.op), total.ndim - 1
    (_, scores), (_, values) = op.operands
    before = set(fusion.tensors)
    scores = ops.copy(scores)
    floor = fusion.constant(lowest(scores.dtype), scores.dtype)
    largest = _peaks(scores, size)
    peak = ops.elementwise("maximum", _turned(largest), floor)
    shifted = ops.elementwise("subtract", scores, repeat(peak, keys, size, scores.shape[keys]))
    weights = ops.elementwise("softmax_weight", shifted)
    weight = _partial(ops.reduce_states(Reduction, [DOT], [weights], [keys])[0], size)
    part = _partial(dot(weights, values, keys), size)
    mean = ops.elementwise("multiply", _turned(part), inverse_weight(_turned(weight)))
    unit = fusion.constant(1 / weight_unit(scores.dtype), scores.dtype)

    states = [peak, ops.elementwise("multiply", _turned(weight), unit), mean]
    if peak.axes[keys].is_broadcast:
        totals = [ops.expand(ops.squeeze(x, [keys]), total.shape) for x in states]
    else:
        totals = ops.reduce_states(Reduction, [ONLINE_SOFTMAX], states, [keys])
    for old, new in zip(total.family, totals, strict=True):
        for use in list(old.uses):
            replace_operand(use, old, new)
    _inline_new(fusion, before, but=[scores, peak, weights])
    return _Block(scores, largest, weights, weight, part, mean)


def _keep_in_range(values: TensorView, mean: TensorView, size: Scalar) -> list[TensorView]:
    """Scale down the features of a block that have a huge value, and scale their `mean` back up.

    The factor is a power of 2, and all other features are left exactly as they are. Returns the
    new stages: the largest magnitudes, and the values that the product now reads.
    """
    fusion, dtype, keys = values.fusion, values.dtype, values.ndim - 2
    before, (product,), readers = set(fusion.tensors), values.uses, list(mean.uses)
    growth = weight_unit(dtype) * _HEADROOM
    limit, one, down, up = (
        fusion.constant(number, dtype)
        for number in (-lowest(dtype) / growth, 1, 1 / growth, growth)
    )
    largest = _peaks(ops.elementwise("absolute", values), size)
    is_huge = ops.elementwise("greater", _turned(largest), limit)
    shrink, restore = (ops.elementwise("where", is_huge, factor, one) for factor in (down, up))
    scaled = ops.elementwise("multiply", values, repeat(shrink, keys, size, values.shape[keys]))
    replace_operand(product, values, scaled)
    restored = ops.elementwise("multiply", mean, restore)
    for reader in readers:
        replace_operand(reader, mean, restored)
    _inline_new(fusion, before, but=[scaled])
    return [largest, scaled]


def _peaks(x: TensorView, size: Scalar) -> TensorView:
    return _partial(ops.reduce_states(Reduction, [PEAK], [x], [x.ndim - 2])[0], size)


def _partial(whole: TensorView, size: Scalar) -> TensorView:
    """A reduction over the keys, for each block of them."""
    keys = whole.ndim - 1
    return store(whole.split(keys, size).rfactor([keys + 1]))


def _turned(partial: TensorView) -> TensorView:
    """A partial result has its blocks last. This puts them where the keys were."""
    keys = partial.ndim - 2
    return ops.permute(partial, [*range(keys), keys + 1, keys])


def _inline_new(fusion: Fusion, before: set[TensorView], but: list[TensorView]) -> None:
    for tensor in set(fusion.tensors) - before:
        store(tensor)
        if not isinstance(tensor.op, Reduction) and tensor not in but:
            inline(tensor)


def _matrix_axes(fusion: Fusion, block: _Block) -> list[IterDomain]:
    """The keys, the features and the depth, which each have to stay one loop."""
    products = [op.output for op in fusion.ops if is_product(op)]
    depths = [axis for x in products for axis in x.logical_domain if axis.is_reduction]
    return [block.scores.axes[-2], *block.part.axes[-2:], *depths]


def _skip_later_keys(indexer: Indexer, tensors: list[TensorView], block: _Block) -> None:
    """A later key has no weight in the block's totals. What serves only those can skip it too."""
    totals = block.peak, block.weight, block.part
    queries, keys = indexer.graph.groups(block.scores.axes[-3:-1])
    for tensor in reversed(tensors):
        axes = {indexer.graph.group(axis): axis for axis in tensor.root_domain}
        if queries in axes and keys in axes:
            row, column = axes[queries], axes[keys]
            if tensor in totals or can_mask_triangle(tensor, row, column):
                mask_triangle(tensor, row, column, drops_terms=tensor in totals)


def _loop_of(stage: Stage, axis: int) -> Variable:
    """The innermost of the loops along one axis."""
    variables = stage.own.position[axis].variables
    return [x for x in stage.loops.values() if x in variables][-1]


def _score_product(stages: Stages, scores: TensorView) -> Product | None:
    """The product that has the loops of the scores, with queries as rows and keys as columns."""
    for stage in stages.values():
        if is_product(stage.tensor.op) and stage.kept == stages[scores].kept and stage.reduced:
            product = Product.of(stage.tensor)
            for each in product, product.transposed:
                roles = each.variables(stage)
                found = [roles[_loop_of(stages[scores], axis)] for axis in (-3, -2)]
                if found == [Role.ROWS, Role.COLUMNS]:
                    return each.cached()
    return None
