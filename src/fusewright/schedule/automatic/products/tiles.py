"""The loops of a product, of its packed operands and of its epilogue.

    tasks: batches, blocks of rows, blocks of columns
        for block of the depth:
            pack the rows' operand                          stays in the second-level cache
            for panel of columns:
                pack the columns' operand                   stays in the first
                for tile of rows:
                    for k: tile += x[rows, k] * y[k, panel]     stays in registers
                    add the tile to the block
        run the epilogue on the block

A tall product packs all its panels first. Each tile of rows then meets them in turn, for the whole
depth, and goes to its epilogue. So its rows are read once, in place, and are never packed.

Each function here shapes one stage. That they interleave so follows from the loops that they share.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusewright.ir import DType, IterDomain, Scalar, TensorView
from fusewright.schedule.automatic import by_axis
from fusewright.schedule.automatic.dimensions import Dimension
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.problem import MAX_SIDE
from fusewright.schedule.tuning import pack
from fusewright.targets import CpuTarget

TASKS_PER_CORE = 4

CHUNK = 8
"""How many steps of the depth are unrolled, where an operand is read in place."""


Blocks = dict[Dimension, list[Scalar | int]]


class Tile(NamedTuple):
    """The totals that stay in registers: `height` rows of `width` vectors."""

    height: int
    width: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.width * self.lanes


def lanes_for(tensor: TensorView, target: CpuTarget) -> int:
    return min(target.vector_bytes // tensor.dtype.itemsize, MAX_SIDE)


def register_tile(target: CpuTarget, width: int, lanes: int, dtype: DType) -> Tile:
    """The tallest that leaves room for a row of one operand and an element of the other."""
    is_fused = target.has_fma and (dtype.is_float or target.is_arm)
    spare = target.vector_registers - width - (1 if is_fused else 2)
    return Tile(min(spare // width, 8), width, lanes)


def panel_room(target: CpuTarget, dtype: DType) -> int:
    """How many packed elements stay in a core's own cache while rows stream past them."""
    return target.caches.second * 5 // 8 // dtype.itemsize


def even_blocks(extent: Scalar, count: Scalar, multiple: int) -> Scalar:
    """The size of each of at most `count` blocks, which is a positive multiple of `multiple`."""
    return extent.ceil_div(count.at_least(1) * multiple).at_least(1) * multiple


class Pieces(NamedTuple):
    """One stage's loops, once the blocks are cut. Each list is empty if it lacks that dimension."""

    tasks: list[IterDomain]
    steps: list[IterDomain]
    rows: list[IterDomain]
    columns: list[IterDomain]
    depth: list[IterDomain]
    panels: list[IterDomain]


class Taps(NamedTuple):
    """Short dimensions of the depth, which run whole for each block of its longer one."""

    dimensions: Sequence[Dimension] = ()
    """They follow that one in the memory of the columns' operand."""
    run: int = 1
    """How many of the last loops of the depth are one run there."""
    go_outside: bool = False
    """Whether a tile goes along the block innermost."""


NO_TAPS = Taps()


@dataclass(frozen=True, slots=True)
class Frame:
    """Which dimension is which to one product, and how each is cut."""

    tasks: list[Dimension]
    steps: list[Dimension]
    """They run in turn, just inside the tasks."""
    rows: Dimension | None
    columns: Dimension
    depth: Dimension
    blocks: Blocks
    """The factors that cut the last three into blocks. With two, tasks share the depth as well."""
    tile: Tile
    is_by_rows: bool = False
    """Whether a tile of rows goes through all the panels in turn, rather than the reverse."""
    taps: Taps = NO_TAPS
    is_depth_first: bool = False
    """Whether a tile goes through all the steps before the next tile starts."""
    panels: Dimension | None = None
    """If the columns' operand lies in panels, this counts them, and `columns` is within one."""

    def cut(self, loops: Loops, without: Collection[Dimension | None] = ()) -> Pieces:
        def own(dimensions: Sequence[Dimension | None]) -> list[Dimension]:
            return [x for x in dimensions if x and x in loops.axes and x not in without]

        tasks, steps = loops.of(own(self.tasks)), loops.of(own(self.steps))
        pieces = Pieces(tasks, steps, [], [], [], [])
        dimensions = self.rows, self.columns, self.depth, self.panels
        for dimension, inner in zip(dimensions, pieces[2:], strict=True):
            for each in own([dimension]):
                *blocks, axis = loops.cut(loops.axes[each], *self.blocks.get(each, ()))
                if blocks and inner is pieces.depth:
                    steps.append(blocks.pop())
                tasks += blocks
                inner.append(axis)
        pieces.depth.extend(loops.of(own(self.taps.dimensions)))
        return pieces

    def cut_rows(self, loops: Loops, pieces: Pieces) -> tuple[list[IterDomain], list[IterDomain]]:
        """The loop over tiles and the loop inside one, if there are rows."""
        both = [x for axis in pieces.rows for x in loops.cut(axis, self.tile.height)]
        return both[:1], both[1:]


def tile_product(frame: Frame, loops: Loops, is_unrolled: bool = False) -> None:
    """Also for the copy of a finished tile into its block, which has no depth."""
    pieces = frame.cut(loops)
    tile, row = frame.cut_rows(loops, pieces)
    panel, vector, lanes = loops.cut(pieces.columns[0], frame.tile.width, frame.tile.lanes)
    places = [*tile, panel] if frame.is_by_rows else [panel, *tile]
    outer = [*places, *pieces.steps] if frame.is_depth_first else [*pieces.steps, *places]
    outer[:0] = pieces.panels
    depth = pieces.depth[1:] + pieces.depth[:1] if frame.taps.go_outside else pieces.depth
    serial, unrolled = (outer, depth) if is_unrolled else ([*outer, *depth], [])
    partials = loops.arrange(pieces.tasks, serial, [*unrolled, *row, vector], lanes, *depth)
    for partial in partials:
        pack(partial)
    pack(loops.tensor, [*tile, *row, *pieces.panels, panel, vector, lanes])


def tile_dots(frame: Frame, loops: Loops) -> None:
    """Each element of a tile is a vector of its own, with lanes along the depth.

    A tile's columns lie far apart, and the next tile goes on where each ended. A core reads a few
    long runs of memory faster than it reads one, or many short ones.
    """
    pieces = frame.cut(loops)
    tile, row = frame.cut_rows(loops, pieces)
    (block,), width = frame.blocks[frame.columns], frame.tile.width
    column, panel = by_axis.split(loops.tensor, pieces.columns[0], block // width, width)
    step, lanes = loops.cut(pieces.depth[0], frame.tile.lanes)
    serial = [panel, *tile, *pieces.steps, step]
    for partial in loops.arrange(pieces.tasks, serial, [*row, column], lanes):
        pack(partial)
    pack(loops.tensor, [*tile, *row, column, panel])


def pack_rows(
    frame: Frame,
    loops: Loops,
    is_across: bool,
    without: Collection[Dimension] = (),
    is_phase: bool = False,
) -> None:
    """The copy serves all of the dimensions that it goes `without`, and is made once for them.

    The operand `is_across` if it is contiguous along its rows, and not along the depth.
    """
    pieces = frame.cut(loops, without)
    tile, row = frame.cut_rows(loops, pieces)
    tasks, steps = (pieces.tasks + pieces.steps, []) if is_phase else pieces[:2]
    if is_across and row:
        chunk, step = loops.cut(pieces.depth[0], CHUNK)
        loops.arrange(tasks, [*steps, chunk, *tile], [step], *row)
        inner = [*tile, chunk, step, *row]
    else:
        vector, lanes = loops.cut(pieces.depth[0], frame.tile.lanes)
        tasks, steps = (tasks + tile, steps) if is_phase else (tasks, steps + tile)
        loops.arrange(tasks, [*steps, *row, vector], lanes=lanes)
        inner = [*tile, *row, vector, lanes]
    pack(loops.tensor, inner, drops_others=True)


def pack_columns(frame: Frame, copies: Sequence[Loops], is_turned: bool) -> None:
    """An operand that is contiguous along the depth `is_turned` between its first two copies."""
    for loops in copies:
        pieces = frame.cut(loops)
        panel, vector, lanes = loops.cut(pieces.columns[0], frame.tile.width, frame.tile.lanes)
        outer = pieces.depth[: -frame.taps.run]
        run = by_axis.merge(loops.tensor, pieces.depth[len(outer) :])
        if not is_turned:  # All the block's panels at once, since that reads longer runs.
            chunk, step = loops.cut(run, CHUNK)
            serial = [*pieces.steps, *outer, chunk, panel]
            loops.arrange(pieces.tasks, serial, [step, vector], lanes)
            inner = [panel, *outer, chunk, step, vector, lanes]
        else:
            square, step = loops.cut(run, frame.tile.lanes)
            down, along = (lanes, step) if loops is copies[0] else (step, lanes)
            serial = [*pieces.steps, panel, vector, *outer, square]
            loops.arrange(pieces.tasks, serial, [down], along)
            inner = [*outer, square, down, vector, along]
        pack(loops.tensor, inner, drops_others=True)


def tile_pass(
    frame: Frame, loops: Loops, lanes: int, is_by_tiles: bool, goes_down: bool = False
) -> None:
    """Along each row of a block, as an epilogue goes. It may take a tile of rows at a time.

    If it `goes_down` the rows of a tile innermost, the mask of their last vector is made once.
    """
    pieces = frame.cut(loops)
    tile, row = frame.cut_rows(loops, pieces) if is_by_tiles else ([], pieces.rows)
    vectors = [x for axis in pieces.columns + pieces.depth for x in loops.cut(axis, lanes)]
    inside = [*vectors[:1], *row] if goes_down else [*row, *vectors[:1]]
    loops.arrange(pieces.tasks, [*pieces.steps, *tile, *pieces.panels, *inside], (), *vectors[1:])


def tile_squares(frame: Frame, loops: Loops, is_copy: bool) -> None:
    """For an epilogue whose result is contiguous along the rows. A copy turns the block for it."""
    pieces, side = frame.cut(loops), frame.tile.lanes
    (down, row), (across, column) = (loops.cut(x[0], side) for x in (pieces.rows, pieces.columns))
    if is_copy:
        loops.arrange(pieces.tasks, [across, down], [row], column)
    else:
        loops.arrange(pieces.tasks, [across, down, column], (), row)


def tile_pass_across(frame: Frame, loops: Loops, lanes: int) -> None:
    """For an epilogue whose result is contiguous along the rows. It gathers from the block."""
    pieces = frame.cut(loops)
    vector, lane = loops.cut(pieces.rows[0], lanes)
    loops.arrange(pieces.tasks, [vector, *pieces.columns], (), lane)
