"""Picks a tiling for one product, from its sizes and from how its operands lie in memory.

Packing an operand pays only if each element is then used many times. With a few rows, the other
operand is read once, in place and in the order of memory, and that is all the time there is.

Each question is whether a size is small, so a product of unknown sizes is tiled as a large one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from fusewright.analysis.costs import CHEAP
from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import Variable, iterations
from fusewright.analysis.stages import Stage, Stages, edges_of
from fusewright.ir import Scalar
from fusewright.ir.products import PANEL_VECTORS
from fusewright.schedule.automatic.dimensions import MAX_SHORT, find_runs, walk_order
from fusewright.schedule.automatic.products.roles import Product, Role
from fusewright.schedule.automatic.products.tiles import Tile, lanes_for, panel_room, register_tile
from fusewright.schedule.automatic.refinement import as_if_refined
from fusewright.targets import CpuTarget

_LIGHT_WORK, _LIGHT_VECTOR_WORK, _LIGHT_PACKING = 2**17, 2**10, 2**13
"""Up to so many terms and packed elements, a second kernel would not repay its compilation."""

FEW_BATCHES = 64

_MAX_THIN, _MAX_GATHERING_ROWS = 8, 15
_FEW_TURNED_ROWS, _MAX_TURNED_ROWS = 64, 160
_MAX_NARROW_VECTORS, _MAX_UNPACKED_VECTORS = 16, 4
_MIN_DOT_VECTORS = 4
_MAX_SHALLOW_VECTOR, _MAX_SHALLOW, _MAX_UNBLOCKED_DEPTH = 32, 256, 1024
_FIRST_CACHE_ELEMENTS, _SECOND_CACHE_ELEMENTS = 2**12, 2**15
_MIN_SHARED_DEPTH, _MAX_SHARED_RESULT = 2048, 2**18
_MAX_SHARED_ROWS = 2**19
_CACHE_PERIOD = 512

ROWS, COLUMNS, DEPTH = Role.ROWS, Role.COLUMNS, Role.DEPTH

IsPositive = Callable[[Scalar], bool]


class Form(Enum):
    BLOCKS = "a block of the depth at a time, into a block of the result"
    SHALLOW = "the whole depth at once, so that each tile of rows goes straight to its epilogue"
    TALL = "many rows, read in place to the end of the depth, by columns that are packed whole"
    PANELS = "by an operand that already lies in panels, and is read in place"
    STRIPS = "a few rows, by an operand that is read in place along its columns"
    DOTS = "a few rows, by an operand that is read in place along the depth"
    WINDOWS = "as blocks, with rows that are overlapping windows of an array, and are read in place"


class Choice(NamedTuple):
    product: Product
    form: Form
    tile: Tile
    packed: tuple[Role, ...] = ROWS, COLUMNS
    shares_depth: bool = False
    """Whether tasks each sum a part of the depth, and a second phase adds those up."""
    shares_rows: bool = False
    """Whether a first phase packs the rows' operand, once for all the blocks of columns."""
    is_turned: bool = False
    """Whether the result is contiguous along the rows, and so is turned before its epilogue."""


def choose_form(
    indexer: Indexer, stages: Stages, stage: Stage, target: CpuTarget, is_positive: IsPositive
) -> Choice | None:
    """None if the product is better run as any other sum."""
    product = Product.of(stage.tensor)
    sides = {ROWS, COLUMNS}.intersection(product.roles)
    if DEPTH not in product.roles or not sides:
        return None
    indexer, stages = as_if_refined(stage.tensor.fusion, indexer, stages)
    stage = stages[stage.tensor]
    for each in (product, product.transposed) if len(sides) == 2 else ():
        if choice := _Chooser(indexer, stages, each, True, target, is_positive).for_windows():
            return choice
    if COLUMNS not in sides or (ROWS in sides and _is_stored_across(stages, stage, product)):
        product = product.transposed
    return _Chooser(indexer, stages, product, len(sides) == 2, target, is_positive).choose()


@dataclass(slots=True)
class _Chooser:
    indexer: Indexer
    stages: Stages
    product: Product
    has_two_sides: bool
    target: CpuTarget
    is_positive: IsPositive
    is_turned: bool = False

    def choose(self) -> Choice | None:
        if self._is_light():
            tile = self._register_tile(2, self._lanes)
            return Choice(self.product, Form.SHALLOW, tile) if self.has_two_sides else None
        if fitting := self._tile_of_panels():
            return Choice(self.product, Form.PANELS, fitting, (ROWS,))
        if self._is_better_transposed():
            self.product, self.is_turned = self.product.transposed, True
        rows, columns, depth = (self._room(MAX_SHORT, role) for role in (ROWS, COLUMNS, DEPTH))
        if self.is_positive(rows.at_most(columns).at_least(rows.at_least(columns).at_most(depth))):
            return None  # Two of the three are short. As one question, it makes the fewest kernels.
        few = depth.at_most(self._room(_MAX_GATHERING_ROWS, ROWS))
        if self._along(COLUMNS) is DEPTH and self.is_positive(few.at_most(self._long(COLUMNS))):
            return None  # Turning it in squares would mostly move padding.
        thin = self._thin() if self._within(_MAX_THIN, ROWS) else None
        return thin or (self._tiled() if self.has_two_sides else None)

    def for_windows(self) -> Choice | None:
        """Packed, they would hold each element once for every tap. With one tap, it is a matmul."""
        product, stage = self.product, self.stages[self.product.total]
        if not product.has_windows(stage, ROWS) or product.cost(self.stages, ROWS):
            return None
        if not product.sliding(stage, ROWS) and (
            self._along(ROWS) is not DEPTH
            or self._within(_MAX_SHALLOW, DEPTH)
            or self._within(_MAX_THIN, ROWS)
            or self._within(MAX_SHORT, COLUMNS)
        ):
            return None
        spare = self._room(_FIRST_CACHE_ELEMENTS, Role.BATCH, ROWS, COLUMNS)
        shares_depth = self.is_positive(spare.at_most(self._size(DEPTH) - _MIN_SHARED_DEPTH))
        return Choice(self.product, Form.WINDOWS, self._fitting_tile(), (COLUMNS,), shares_depth)

    def _is_light(self) -> bool:
        if not self.has_two_sides:
            return self._within(_LIGHT_VECTOR_WORK, *Role)
        light = self._room(_LIGHT_WORK, *Role).at_most(self._room(_MAX_UNBLOCKED_DEPTH, DEPTH))
        light = light.at_most(self._room(_LIGHT_PACKING, COLUMNS, DEPTH))
        return self.is_positive(light.at_most(self._room(FEW_BATCHES, Role.BATCH)))

    def _tile_of_panels(self) -> Tile | None:
        """If the columns' operand lies as `[panel, depth, column]`, and a panel suits a tile."""
        if not self.has_two_sides or not self._along(COLUMNS):
            return None
        columns, depth = self._runs(COLUMNS), self._runs(DEPTH)
        order = [x for run in (*columns[:1], *depth, *columns[1:]) for x in run]
        walk = self.product.walk(self.stages[self.product.total], COLUMNS)
        if (len(columns), len(depth)) != (2, 1) or walk[-len(order) :] != order:
            return None
        spare = self._room(self._cached // 2, ROWS, DEPTH)
        for width in PANEL_VECTORS:
            excess = self._run(COLUMNS) - width * self._lanes
            if self.is_positive(spare.at_most(self._number(1) - excess.at_least(excess * -1))):
                return self._register_tile(width, self._lanes)
        return None

    def _is_better_transposed(self) -> bool:
        """The result is then stored across the lanes, which a long depth has to make up for."""
        if self._within(_MAX_THIN, ROWS) or self._within(_MIN_DOT_VECTORS * self._lanes, DEPTH):
            return False
        width, height = self._run(COLUMNS), self._run(ROWS)
        is_one_run = self._run_count(COLUMNS) == 1
        if self.is_positive(self._number((MAX_SHORT if is_one_run else self._lanes) + 1) - width):
            return is_one_run or self.is_positive(height - width)
        # The few rows are cheaper to turn than the large operand, which is then read in place.
        few = self._room(_MAX_TURNED_ROWS, ROWS).at_most(self._size(DEPTH) - _MAX_SHALLOW)
        # More of them are turned only if they then stay in the cache, for the whole depth.
        room = self._number(panel_room(self.target, self.product.total.dtype))
        spare = room - self._size(DEPTH) * (6 * self._lanes)
        few = few.at_most(self._room(_FEW_TURNED_ROWS, ROWS).at_least(spare))
        is_turned = self._along(COLUMNS) is DEPTH and self._run_count(ROWS) == 1
        return is_turned and self.is_positive(few.at_most(self._long(COLUMNS)))

    def _thin(self) -> Choice | None:
        """The large operand is read once, in place."""
        product, lanes, has_rows = self.product, self._lanes, self.has_two_sides
        least = _MIN_DOT_VECTORS * lanes if has_rows else MAX_SHORT
        if self._along(COLUMNS) is DEPTH and not self._within(least, DEPTH):
            tile = Tile(4, 3, lanes) if has_rows else Tile(1, 4, lanes)
            if self._within(self._cached // 2, ROWS, DEPTH):
                return Choice(product, Form.DOTS, tile, (ROWS,))
            if not self._within(_MAX_THIN, COLUMNS):  # Else the tasks would be too few.
                return Choice(product, Form.DOTS, tile, (ROWS,), shares_rows=True)
        if self._along(COLUMNS) is not COLUMNS or (not has_rows and self._is_narrow):
            return None
        is_wide = self.is_positive(self._run(COLUMNS) - 2 * lanes)
        tile = Tile(4, self.target.vector_registers // 8 if is_wide else 1, lanes)
        if self._within(_MAX_SHALLOW if has_rows else _MAX_SHALLOW_VECTOR, DEPTH):
            fits = not self._is_narrow or (is_wide and self._divides(tile.columns, COLUMNS))
            return Choice(product, Form.SHALLOW, tile, (ROWS,)) if fits else None
        if self._is_narrow:
            return Choice(product, Form.BLOCKS, tile, (ROWS,), shares_depth=True)
        tile = Tile(4, 2, lanes) if has_rows else Tile(1, 4, lanes)
        return Choice(product, Form.STRIPS, tile, (ROWS,), shares_depth=True)

    def _tiled(self) -> Choice:
        tile, along = self._tile(), self._along(ROWS)
        # Across its rows, an operand is slow to pack, and a few columns would not repay that.
        is_across = along is ROWS and self._within(_MAX_UNPACKED_VECTORS * tile.lanes, COLUMNS)
        is_readable = along is DEPTH or is_across
        if self._is_tall(tile):
            return Choice(self.product, Form.TALL, tile, (COLUMNS,), is_turned=self.is_turned)
        is_small = self._within(_SECOND_CACHE_ELEMENTS, COLUMNS, DEPTH)
        if self._within(_MAX_UNBLOCKED_DEPTH if is_small else _MAX_SHALLOW, DEPTH):
            return self._shallow(tile, reads_rows=is_readable and is_small)
        spare = self._room(_MAX_SHARED_RESULT, Role.BATCH, ROWS, COLUMNS)
        shares_depth = self.is_positive(spare.at_most(self._size(DEPTH) - _MIN_SHARED_DEPTH))
        is_read_once = is_readable and self._within(_MAX_UNPACKED_VECTORS * tile.lanes, COLUMNS)
        if not (shares_depth or is_read_once) and self._within(
            _MAX_SHARED_ROWS, Role.BATCH, ROWS, DEPTH
        ):
            return Choice(self.product, Form.BLOCKS, tile, shares_rows=True)
        # In place, rows that are a power of two apart would push each other out of the cache.
        reads_rows = is_readable and (self._is_narrow or not self._divides(_CACHE_PERIOD, DEPTH))
        packed = (COLUMNS,) if reads_rows else (ROWS, COLUMNS)
        return Choice(self.product, Form.BLOCKS, tile, packed, shares_depth)

    def _is_tall(self, tile: Tile) -> bool:
        """Whether the rows are many, and two panels of the whole depth stay in the cache."""
        if self._along(ROWS) is not DEPTH or self._run_count(DEPTH) > 1:
            return False
        if self.product.cost(self.stages, ROWS) and not self.is_turned:  # Packing does it once.
            return False
        depth, width = self._size(DEPTH), self._size(COLUMNS).at_most(2 * tile.columns)
        spare = self._number(panel_room(self.target, self.product.total.dtype)) - depth * width
        return self.is_positive(spare.at_most(depth - _MAX_SHALLOW).at_most(self._long(ROWS)))

    def _shallow(self, tile: Tile, reads_rows: bool) -> Choice:
        spare = self._room(_FIRST_CACHE_ELEMENTS, COLUMNS, DEPTH)
        vectors = self._size(COLUMNS).ceil_div(tile.lanes)
        odd = (vectors - vectors // 2 * 2).at_most(self._number(_MAX_THIN) - vectors)
        if tile[:2] == (8, 2) and self.is_positive(spare.at_most(odd)):
            tile = self._register_tile(1, tile.lanes)  # In pairs, the odd one wastes much.
        # A small operand is read in place, unless its vectors would be masked.
        is_tiny = self.is_positive(
            spare.at_most(self._number(1) - self._rest(tile.columns, COLUMNS))
        )
        in_place = {ROWS: reads_rows, COLUMNS: self._along(COLUMNS) is COLUMNS and is_tiny}
        return Choice(
            self.product, Form.SHALLOW, tile, tuple(x for x in in_place if not in_place[x])
        )

    def _tile(self) -> Tile:
        if self.is_positive(self._run(COLUMNS).ceil_div(self._lanes) - _MAX_NARROW_VECTORS):
            # NEON loads each row's element into a register of its own, so its tile has fewer rows.
            return self._register_tile(4 if self.target.is_arm else 3, self._lanes)
        return self._fitting_tile()

    def _register_tile(self, width: int, lanes: int) -> Tile:
        return register_tile(self.target, width, lanes, self.product.total.dtype)

    def _fitting_tile(self) -> Tile:
        """With the width that pads the columns least."""
        lanes = self._lanes
        vectors = self._run(COLUMNS).ceil_div(lanes)
        if not self.is_positive(vectors - 1):
            return self._register_tile(1, lanes)
        is_threes = self.is_positive(vectors.ceil_div(2) * 2 - vectors.ceil_div(3) * 3)
        return self._register_tile(3 if is_threes else 2, lanes)

    # Questions.

    @property
    def _lanes(self) -> int:
        return lanes_for(self.product.total, self.target)

    @property
    def _cached(self) -> int:
        """The elements that fill a core's own cache."""
        return self.target.caches.second // self.product.total.dtype.itemsize

    @property
    def _is_narrow(self) -> bool:
        return not self.is_positive(self._run(COLUMNS) - _MAX_NARROW_VECTORS * self._lanes)

    def _along(self, side: Role) -> Role | None:
        """What an operand is contiguous along, if it is cheap enough to be read in place."""
        is_cheap = self.product.cost(self.stages, side) <= CHEAP
        return self.product.along(self.stages[self.product.total], side) if is_cheap else None

    def _runs(self, role: Role) -> list[tuple[Variable, ...]]:
        """The loops that the role's axes will be merged into."""
        stage = self.stages[self.product.total]
        roles = self.product.groups(self.stages)
        if len(own := [(x,) for x in roles if roles[x] is role]) < 2:
            return list(own)
        runs = find_runs(self.indexer, self.stages, roles)[stage]
        return [run for run in runs if roles[run[0]] is role]

    def _run_count(self, role: Role) -> int:
        return len(self._runs(role))

    def _run(self, role: Role) -> Scalar:
        """The extent of the innermost of those."""
        runs = self._runs(role)
        return (
            self._size(role) if len(runs) < 2 else iterations(runs[-1]).as_scalar(self._number(0))
        )

    def _number(self, value: int) -> Scalar:
        return self.product.total.fusion.size(value)

    def _size(self, *roles: Role) -> Scalar:
        return math.prod(map(self.product.size, roles), start=self._number(1))

    def _room(self, limit: int, *roles: Role) -> Scalar:
        return self._number(limit + 1) - self._size(*roles)

    def _long(self, role: Role) -> Scalar:
        return self._size(role) - _MAX_NARROW_VECTORS * self._lanes

    def _within(self, limit: int, *roles: Role) -> bool:
        return self.is_positive(self._room(limit, *roles))

    def _rest(self, multiple: int, role: Role) -> Scalar:
        return self._size(role) - self._size(role) // multiple * multiple

    def _divides(self, multiple: int, role: Role) -> bool:
        return not self.is_positive(self._rest(multiple, role))


def _is_stored_across(stages: Stages, stage: Stage, product: Product) -> bool:
    """Whether a result has to be laid out with the product's rows innermost."""
    roles = product.variables(stage)
    readers = [stage, *(consumer for producer, consumer in edges_of(stages) if producer is stage)]
    fixed = [each.own for each in readers if each.tensor.allocation is not None]
    return any(roles.get(x) is ROWS for own in fixed[:1] for x in walk_order(own)[-1:])
