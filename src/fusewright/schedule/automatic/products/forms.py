"""Picks a tiling for one product, from its sizes and from how its operands lie in memory.

Packing an operand pays only if each element is then used many times. With a few rows, the other
operand is read once, in place and in the order of memory, and that is all the time there is.

Each question is whether a size is small, so a product of unknown sizes is tiled as a large one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from fusewright.analysis.costs import CHEAP
from fusewright.analysis.stages import Stage, Stages, edges_of
from fusewright.ir import Scalar
from fusewright.schedule.automatic.dimensions import MAX_SHORT, walk_order
from fusewright.schedule.automatic.products.roles import Product, Role
from fusewright.schedule.automatic.products.tiles import Tile, lanes_for, register_tile
from fusewright.targets import CpuTarget

_LIGHT_WORK, _LIGHT_PACKING = 2**17, 2**13
"""Up to so many terms and packed elements, a second kernel would not repay its compilation."""

FEW_BATCHES = 64

_MAX_THIN = 8
_MAX_NARROW_VECTORS, _MAX_UNPACKED_VECTORS = 16, 4
_MIN_DOT_VECTORS, _MAX_DOT_DEPTH = 4, 2**16
_MAX_SHALLOW_VECTOR, _MAX_SHALLOW, _MAX_UNBLOCKED_DEPTH = 32, 256, 1024
_FIRST_CACHE_ELEMENTS, _SECOND_CACHE_ELEMENTS = 2**12, 2**15
_MIN_SHARED_DEPTH, _MAX_SHARED_RESULT = 2048, 2**18
_MAX_SHARED_ROWS = 2**19
_CACHE_PERIOD = 512

ROWS, COLUMNS, DEPTH = Role.ROWS, Role.COLUMNS, Role.DEPTH


class Form(Enum):
    BLOCKS = "a block of the depth at a time, into a block of the result"
    SHALLOW = "the whole depth at once, so that each tile of rows goes straight to its epilogue"
    STRIPS = "a few rows, by an operand that is read in place along its columns"
    DOTS = "a few rows, by an operand that is read in place along the depth"


class Choice(NamedTuple):
    product: Product
    form: Form
    tile: Tile
    packed: tuple[Role, ...] = ROWS, COLUMNS
    shares_depth: bool = False
    """Whether tasks each sum a part of the depth, and a second phase adds those up."""
    shares_rows: bool = False
    """Whether a first phase packs the rows' operand, once for all the blocks of columns."""


def choose_form(
    stages: Stages, stage: Stage, target: CpuTarget, is_positive: Callable[[Scalar], bool]
) -> Choice | None:
    """None if the product is better run as any other sum."""
    product, one = Product.of(stage.tensor), stage.tensor.fusion.size(1)
    lanes = lanes_for(product.total, target)

    def size(*roles: Role) -> Scalar:
        return math.prod(map(product.size, roles), start=one)

    def room(limit: int, *roles: Role) -> Scalar:
        return one + limit - size(*roles)

    def within(limit: int, *roles: Role) -> bool:
        return is_positive(room(limit, *roles))

    def rest(role: Role, multiple: int) -> Scalar:
        return size(role) - size(role) // multiple * multiple

    sides = {ROWS, COLUMNS}.intersection(product.roles)
    if DEPTH not in product.roles or not sides:
        return None
    if COLUMNS not in sides or (ROWS in sides and _is_stored_across(stages, stage, product)):
        product = product.transposed
    light = room(_LIGHT_WORK, *Role).at_most(room(_MAX_UNBLOCKED_DEPTH, DEPTH))
    if len(sides) == 2:
        light = light.at_most(room(_LIGHT_PACKING, COLUMNS, DEPTH)).at_most(
            room(FEW_BATCHES, Role.BATCH)
        )
    if is_positive(light):
        tile = register_tile(target, 2, lanes)
        return Choice(product, Form.SHALLOW, tile) if len(sides) == 2 else None
    is_deep = not within(_MIN_DOT_VECTORS * lanes, DEPTH)
    if within(MAX_SHORT, COLUMNS) and is_deep and not within(_MAX_THIN, ROWS):
        product = product.transposed
    rows, columns, depth = (room(MAX_SHORT, role) for role in (ROWS, COLUMNS, DEPTH))
    if is_positive(rows.at_most(columns).at_least(rows.at_least(columns).at_most(depth))):
        return None  # Two of the three are short. As one question, it makes the fewest kernels.

    along = {
        side: product.along(stage, side) if product.cost(stages, side) <= CHEAP else None
        for side in product.sides
    }
    is_narrow = within(_MAX_NARROW_VECTORS * lanes, COLUMNS)
    if within(_MAX_THIN, ROWS):
        if along[COLUMNS] is DEPTH and is_deep and within(_MAX_DOT_DEPTH, DEPTH):
            tile = Tile(4, 3, lanes) if len(sides) == 2 else Tile(1, 8, lanes)
            return Choice(product, Form.DOTS, tile, (ROWS,))
        if along[COLUMNS] is COLUMNS and (len(sides) == 2 or not is_narrow):
            is_wide = not within(2 * lanes, COLUMNS)
            tile = Tile(4, target.vector_registers // 8 if is_wide else 1, lanes)
            if within(_MAX_SHALLOW if len(sides) == 2 else _MAX_SHALLOW_VECTOR, DEPTH):
                if not is_narrow or (is_wide and is_positive(one - rest(COLUMNS, tile.columns))):
                    return Choice(product, Form.SHALLOW, tile, (ROWS,))
            elif is_narrow:
                return Choice(product, Form.BLOCKS, tile, (ROWS,), shares_depth=True)
            else:
                tile = Tile(4, 2, lanes) if len(sides) == 2 else Tile(1, 4, lanes)
                return Choice(product, Form.STRIPS, tile, (ROWS,), shares_depth=True)
    if len(sides) == 1:
        return None

    if is_narrow:
        vectors = size(COLUMNS).ceil_div(lanes)
        is_threes = is_positive(vectors.ceil_div(2) * 2 - vectors.ceil_div(3) * 3)
        tile = register_tile(target, 1 if within(lanes, COLUMNS) else 2 + is_threes, lanes)
    else:
        # NEON loads each row's element into a register of its own, so its tile has fewer rows.
        tile = register_tile(target, 4 if target.is_arm else 3, lanes)
    # Across its rows, an operand is slow to pack, and a few columns would not repay that.
    is_across = along[ROWS] is ROWS and within(_MAX_UNPACKED_VECTORS * lanes, COLUMNS)
    is_readable = along[ROWS] is DEPTH or is_across
    is_small = within(_SECOND_CACHE_ELEMENTS, COLUMNS, DEPTH)
    if not within(_MAX_UNBLOCKED_DEPTH if is_small else _MAX_SHALLOW, DEPTH):
        spare = room(_MAX_SHARED_RESULT, Role.BATCH, ROWS, COLUMNS)
        shares_depth = is_positive(spare.at_most(size(DEPTH) - _MIN_SHARED_DEPTH))
        if not shares_depth and not is_across and within(_MAX_SHARED_ROWS, Role.BATCH, ROWS, DEPTH):
            return Choice(product, Form.BLOCKS, tile, shares_rows=True)
        # In place, rows that are a power of two apart would push each other out of the cache.
        is_packed = not is_readable
        is_packed = is_packed or not (is_narrow or is_positive(rest(DEPTH, _CACHE_PERIOD)))
        packed = (ROWS, COLUMNS) if is_packed else (COLUMNS,)
        return Choice(product, Form.BLOCKS, tile, packed, shares_depth)
    spare, vectors = room(_FIRST_CACHE_ELEMENTS, COLUMNS, DEPTH), size(COLUMNS).ceil_div(lanes)
    if tile[:2] == (8, 2) and is_positive(
        spare.at_most(vectors - vectors // 2 * 2).at_most(one * _MAX_THIN - vectors)
    ):
        tile = register_tile(target, 1, lanes)  # Of a few vectors in pairs, an odd one wastes much.
    # A small operand is read in place, unless its vectors would be masked.
    is_tiny = is_positive(spare.at_most(one - rest(COLUMNS, tile.columns)))
    in_place = {
        ROWS: is_readable and is_small,
        COLUMNS: along[COLUMNS] is COLUMNS and is_tiny,
    }
    return Choice(product, Form.SHALLOW, tile, tuple(x for x in in_place if not in_place[x]))


def _is_stored_across(stages: Stages, stage: Stage, product: Product) -> bool:
    """Whether a result has to be laid out with the product's rows innermost."""
    roles = product.variables(stage)
    readers = [stage, *(consumer for producer, consumer in edges_of(stages) if producer is stage)]
    fixed = [each.own for each in readers if each.tensor.allocation is not None]
    return any(roles.get(x) is ROWS for own in fixed[:1] for x in walk_order(own)[-1:])
