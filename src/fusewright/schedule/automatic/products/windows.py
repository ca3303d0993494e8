"""A product whose rows are overlapping windows of an array, as in a convolution.

    tasks: blocks of pixels, blocks of output channels
        for block of input channels:
            for panel of output channels:
                pack its weights, for every tap
                for tile of pixels:
                    for tap, for channel in block:
                        tile += x[pixels + tap, channel] * weights[channel, tap, panel]

A tile takes one element of the image at a time, so that may have any layout, and is never packed.
The gradient of the weights has the same loops, with taps for rows and pixels for the depth.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import Variable, iterations
from fusewright.analysis.stages import Element, Stage
from fusewright.ir import Scalar
from fusewright.schedule.automatic.dimensions import Dimension, walk_order
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.problem import Problem
from fusewright.schedule.automatic.products.roles import Product, Role
from fusewright.schedule.automatic.products.tiles import Frame, Taps, even_blocks

_FEW_ROWS = 256

_PANELS = 3
"""The second cache keeps up with a tile, and a deeper block has to find its pixels less often."""

IsPositive = Callable[[Scalar], bool]


def depth_as_stored(roles: Mapping[Variable, Role], packed: Stage) -> dict[Variable, Role]:
    """With the depth in the order in which the `packed` operand lies, which is read only once."""
    walk = [x for read in _arrays(packed)[:1] for x in walk_order(read)]
    depth = [x for x in roles if roles[x] is Role.DEPTH]
    depth.sort(key=lambda x: walk.index(x) if x in walk else -1)
    return {x: roles[x] for x in (*(x for x in roles if x not in depth), *depth)}


def joined_rows(
    stage: Stage, product: Product, roles: Mapping[Variable, Role], is_positive: IsPositive
) -> list[Variable]:
    """The loops over rows that become one: those of an image, and if that is small, all."""
    rows, sliding = [x for x in roles if roles[x] is Role.ROWS], product.sliding(stage, Role.ROWS)
    image = rows[next((at for at, x in enumerate(rows) if x in sliding), 0) :]
    pixels = iterations(image).as_scalar(stage.tensor.fusion.size(0))
    return image if image != rows and is_positive(pixels - _FEW_ROWS) else rows


def cut_depth(
    problem: Problem, depth: Sequence[Dimension], steps: int
) -> tuple[list[Dimension], Dimension, list[Dimension], Scalar]:
    """The dimensions that go in turn, the one that is cut, those that run whole, and the block.

    A panel of so many `steps` fills the first cache. A block that divides needs no guard.
    """
    room, at = problem.fusion.size(steps * _PANELS), len(depth) - 1
    while at and problem.is_positive(room // depth[at].extent - 1):
        room, at = room // depth[at].extent, at - 1
    extent = depth[at].extent
    block = even_blocks(extent, extent.ceil_div(room), 1)
    if room.value and extent.value:
        divisors = (n for n in range(int(room.value), 1, -1) if not extent.value % n)
        if 2 * (largest := next(divisors, 0)) > room.value:
            block = problem.fusion.size(largest)
    return list(depth[:at]), depth[at], list(depth[at + 1 :]), block


def taps_of(frame: Frame, indexer: Indexer, packed: Stage, is_positive: IsPositive) -> Taps:
    """How the frame's taps are packed, and in what order a tile goes through them."""
    taps, extent = frame.taps.dimensions, frame.depth.extent
    block = extent.fusion.size(frame.blocks[frame.depth][-1])
    # In a run that is merged, the guard of a ragged block would need a division for each lane.
    is_even = block is extent or (extent.value and block.value and not extent.value % block.value)
    *others, last = [frame.depth, *taps] if is_even or not taps else taps
    addresses = [indexer.address(*read) for read in _arrays(packed)]
    run = list(last.variables)
    for each in reversed(others):
        strides = [(x.coefficient(each.variables[-1]), x.coefficient(run[-1])) for x in addresses]
        if not all(inner and outer == inner * iterations(run) for outer, inner in strides):
            break
        run[:0] = each.variables
    count = sum(each.variables[0] in run for each in (frame.depth, *taps))
    return Taps(taps, count, bool(taps) and is_positive(block - taps[-1].extent))


def is_stored_along(rows: Dimension | None, passes: Sequence[Loops]) -> bool:
    """Whether the kernel has a result in which the rows are one run."""
    walks = (tuple(walk_order(loops.stage.own)) for loops in passes if loops.tensor.allocation)
    return rows is not None and any(x[-len(rows.variables) :] == rows.variables for x in walks)


def _arrays(stage: Stage) -> list[Element]:
    """What it reads, the largest first."""
    return sorted(stage.reads, key=lambda read: -len(walk_order(read)))
