"""Reductions, and whatever comes before and after them in a row.

Here a *row* is what one result is reduced from, whichever way it lies. Threads along x and lanes
always go along the contiguous dimension. Threads along y go along the other side:

    inner   the row is contiguous. A few short rows share a block.
    outer   neighbouring rows are contiguous, so a block takes a strip of them.

A row that fits is one unrolled tile, and stays in registers. A longer one has a loop. If the rows
are too few to fill the GPU, they are cut into pieces with a block each, and a second phase combines
the pieces' totals in a fixed order. There are no atomics.

If an inner reduction comes with one across its rows, as in the gradient of a layer norm, a block
goes through a few rows, and its totals of them are such pieces.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from fusewright.ir import IterDomain, Memory, Parallel, Scalar
from fusewright.schedule.automatic import by_axis
from fusewright.schedule.automatic.dimensions import MAX_SHORT, Dimension
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.cuda.pointwise import schedule_pointwise
from fusewright.schedule.cuda.rows import (
    MAX_CHUNK_ELEMENTS,
    MAX_ROW_THREADS,
    elements_in_registers,
    inputs_of_rows,
    recompute_rows,
)
from fusewright.schedule.cuda.tiling import Problem, Tiling, arrange, is_broadcast_work
from fusewright.schedule.inlining import inline_at, store
from fusewright.schedule.sizes import bound
from fusewright.targets.cuda import WARP

_X, _Y, _BLOCK, _SERIAL = Parallel.THREAD_X, Parallel.THREAD_Y, Parallel.BLOCK_X, Parallel.SERIAL

_THREADS, _MIN_THREADS = 256, 128
_THREAD_ELEMENTS = 16  # What a thread takes of a row, or twice that of a long one.
_SECTOR_THREADS = 8  # So many adjacent vectors make a whole line of the cache.
_MAX_UNROLL = 16
_MAX_STATE_BYTES = 64  # In one thread. Each step of a reduction has such a state.
_FEW_BLOCKS, _MANY_BLOCKS = 4, 16  # For each multiprocessor. The last of many leave it less idle.
_MIN_PIECE_STEPS = 2
_GROUP_ROWS = 16  # So many floats can be added in order at their own precision.

# The vectors that a tile can hold. It is never more than a third empty.
_CAPACITIES = sorted(factor << shift for factor in (2, 3) for shift in range(14))


def schedule_reductions(problem: Problem, stages: Sequence[Loops], has_passes: bool) -> None:
    """`has_passes` if a row is needed again after it has been reduced."""
    while reductions := [loops for loops in stages if loops.reduced]:
        inner = [loops for loops in reductions if list(loops.axes)[-1] in loops.reduced]
        model = (inner or reductions)[0]
        done = _schedule_rows(problem, stages, model, bool(inner), has_passes)
        stages = [loops for loops in stages if loops not in done]
    schedule_pointwise(problem, stages)


def _schedule_rows(
    problem: Problem, stages: Sequence[Loops], model: Loops, is_inner: bool, has_passes: bool
) -> list[Loops]:
    """Schedule the stages that have the model's rows, and return them."""
    rows = model.kept
    ours = [x for x in stages if x.has(rows) and x.reduced in ([], x.besides(rows))]
    sides = list(dict.fromkeys(tuple(x.besides(rows)) for x in ours if x.besides(rows)))
    each = elements_in_registers([loops.stage for loops in ours], model.stage.kept)
    totals = [x for x in stages if rows and x.reduced == rows and tuple(x.kept) in sides]

    def length(lanes: int = 1) -> Scalar:
        return functools.reduce(Scalar.at_least, (problem.count(x, lanes) for x in sides))

    is_inner = is_inner and not (rows and problem.fits(length(), MAX_SHORT))
    if is_inner:
        lanes = problem.lanes(ours, [side[-1] for side in sides])
        most = max(each // lanes, 1) if has_passes else problem.unroll(ours, lanes)
        inputs = inputs_of_rows([loops.stage for loops in ours], model.stage.kept)
        is_crowded = bool(totals) or (has_passes and len(inputs) > 1)
        along = _along_inner(problem, length(lanes), lanes, most, has_passes, is_crowded)
        along = replace(along, unroll=problem.unroll(ours, lanes)) if along.outer else along
        across = Tiling(_BLOCK, _Y, max(_MIN_THREADS // along.threads, 1) if rows else 1)
    else:
        lanes = problem.lanes(ours, rows[-1:])
        while lanes > 1 and lanes * _state_bytes(ours) > _MAX_STATE_BYTES:
            lanes //= 2
        most = max(each // lanes, 1) if has_passes else problem.unroll(ours, lanes)
        across, along = _outer(problem, problem.count(rows, lanes), length(), lanes, most)
        along = replace(along, unroll=problem.unroll(ours, lanes)) if along.outer else along
        is_short = not (along.outer or has_passes or along.threads > 1)
        if is_short and is_broadcast_work([loops.stage for loops in ours]):
            across = problem.unrolled(across, ours, rows)
    copies = [loops.tensor for loops in ours if loops.tensor.memory is Memory.SHARED]
    if along.outer and has_passes:
        recompute_rows([loops.stage for loops in ours], model.stage.kept)
    if along.outer and not copies:
        blocks = problem.count(rows, across.lanes).ceil_div(across.threads)
        along = _in_pieces(problem, along, length(along.lanes), blocks)

    if totals and is_inner and along.outer is None:
        # Two such blocks fit a multiprocessor, and they are long. So the last wave is kept full.
        wave, count = 2 * problem.target.multiprocessors * across.threads, problem.count(rows)
        waves = count.ceil_div(wave * _GROUP_ROWS).at_least(1)
        group = count.ceil_div(waves * wave).at_least(1).at_most(_GROUP_ROWS)
        bound(group, _GROUP_ROWS, problem.is_positive)
        across = replace(across, steps=group)
        columns = [x for x in stages if x not in ours and list(x.axes) == totals[0].kept]
        totals = [x for x in totals if x.kept == totals[0].kept]
        totals += [x for x in columns if not x.reduced]
        _tile(totals, totals[0].kept, along, across, False)
    else:
        totals = []
    _tile(ours, rows, across, along, is_inner)
    for copy in copies:  # Were it in the loop of a pass, that would wait for each tile in turn.
        inline_at(copy, 1)
    return ours + totals


def _along_inner(
    problem: Problem, vectors: Scalar, lanes: int, most: int, has_passes: bool, is_crowded: bool
) -> Tiling:
    """A thread can hold `most` vectors. It should hold few if it `is_crowded` by other arrays."""
    limit = most * (MAX_ROW_THREADS if has_passes else _THREADS)
    if not problem.fits(vectors, limit):
        threads = min(MAX_ROW_THREADS if has_passes else _THREADS, MAX_CHUNK_ELEMENTS // 4 // lanes)
        return Tiling(_SERIAL, _X, threads, lanes)
    capacity = problem.least(vectors, [x for x in _CAPACITIES if x < limit]) or limit
    # With fewer threads to a row, more rows fit a multiprocessor, and some load as others reduce.
    is_long = capacity * lanes > _THREAD_ELEMENTS * _MIN_THREADS and not is_crowded
    unroll = min(max(_THREAD_ELEMENTS * (2 if is_long else 1) // max(lanes, 2), 1), most)
    threads = _power_of_two(max(-(-capacity // unroll), min(capacity, _SECTOR_THREADS)))
    if capacity % threads and capacity > _SECTOR_THREADS and most >= 3:
        threads = capacity // 3 if unroll <= 4 else threads
    threads = min(threads, MAX_ROW_THREADS)
    return Tiling(None, _X, threads, lanes, -(-capacity // threads))


def _outer(
    problem: Problem, vectors: Scalar, height: Scalar, lanes: int, most: int
) -> tuple[Tiling, Tiling]:
    """The tilings across the rows and along them."""
    most = min(most, _MAX_UNROLL)
    width = problem.least(vectors, [1, 2, 4, 8, 16]) or WARP
    heights = [1 << shift for shift in range((most * _THREADS // width).bit_length())]
    if (capacity := problem.least(height, heights[1:])) is None:
        return Tiling(_BLOCK, _X, width, lanes), Tiling(_SERIAL, _Y, _THREADS // width)
    unroll = min(capacity, most)
    if width == WARP:
        width = max(_MIN_THREADS * unroll // capacity, WARP)
    return Tiling(_BLOCK, _X, width, lanes), Tiling(None, _Y, capacity // unroll, 1, unroll)


def _in_pieces(problem: Problem, along: Tiling, vectors: Scalar, blocks: Scalar) -> Tiling:
    """Cut the rows, if there are too few `blocks` of them and each has much to do."""
    count = problem.fusion.size(problem.target.multiprocessors)
    steps = vectors.ceil_div(along.threads * along.unroll)
    missing_blocks = count * _FEW_BLOCKS - blocks
    if not problem.is_positive(missing_blocks.at_most(steps - 2 * _MIN_PIECE_STEPS)):
        return along
    each = steps.ceil_div(count * _MANY_BLOCKS // blocks).at_least(_MIN_PIECE_STEPS)
    return replace(along, outer=_BLOCK, steps=each)


def _tile(
    stages: Sequence[Loops],
    rows: Sequence[Dimension],
    across: Tiling,
    along: Tiling,
    is_inner: bool,
) -> None:
    def in_order(kept: list[IterDomain], row: list[IterDomain]) -> list[IterDomain]:
        return kept + row if is_inner else row + kept

    # For the second phase, which has little to read, and so wants many threads with short loops.
    unroll = 4 if across.lanes * _state_bytes(stages) <= _MAX_STATE_BYTES // 2 else 2
    if is_inner:
        last_across, last_along = Tiling(_BLOCK, _Y), Tiling(_SERIAL, _X, _THREADS, 1, unroll)
    else:
        last_across = Tiling(_BLOCK, _X, _SECTOR_THREADS, across.lanes)
        last_along = Tiling(_SERIAL, _Y, _THREADS // _SECTOR_THREADS, 1, unroll)
    has_pieces = along.outer is _BLOCK

    for loops in stages:
        tensor, kept = loops.tensor, loops.of(rows)
        row = along.cut(tensor, loops.of(loops.besides(rows)))
        if has_pieces and loops.reduced:
            places = [tensor.loop_domain.index(axis) for axis in (*kept, *row)]
            partial = tensor.rfactor(places[len(kept) + 1 :])
            twins = [partial.loop_domain[at] for at in places]
            ordered = in_order(across.cut(partial, twins[: len(kept)]), twins[len(kept) :])
            by_axis.reorder(partial, ordered)
            # It is accumulated in registers, and stored once.
            caches = {member: member.cache_before() for member in partial.family}
            for member in (*caches, *caches.values()):
                store(member)
            arrange(caches[partial], caches[partial].loop_domain)
            (piece,) = (x for x in tensor.loop_domain if x.is_reduction and x.parallel is _BLOCK)
            by_axis.parallelize(tensor, piece, _SERIAL)
            row = last_along.cut(tensor, [piece])
        is_last = has_pieces and (loops.reduced or not row)
        arrange(tensor, in_order((last_across if is_last else across).cut(tensor, kept), row))


def _state_bytes(stages: Sequence[Loops]) -> int:
    return sum(x.dtype.itemsize for loops in stages if loops.reduced for x in loops.tensor.family)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
