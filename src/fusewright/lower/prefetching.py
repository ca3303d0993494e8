"""Fetches the next row while the costliest pass works on this one.

In a softmax, the pass that finds the maximum waits for memory, and the one that takes exponentials
leaves memory idle. The hardware reads only a few lines ahead, so it cannot overlap the two.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping

from fusewright.analysis.poly import ONE, ZERO, Lookup, Poly, Variable
from fusewright.analysis.storage import cost_of_stage
from fusewright.ir.products import is_product
from fusewright.lower import kernel_ir as ir
from fusewright.lower.body import Body
from fusewright.lower.nest import Nest
from fusewright.lower.statements import Statement


def add_prefetches(nest: Nest, bodies: Mapping[Statement, Body]) -> None:
    """Add to the bodies, for the innermost loops in `nest` that hold several passes."""
    for rows in _loops_of_passes(nest, bodies):
        (row,) = rows.level.variables
        readers = [x for x in rows.statements if _array_loads(x, bodies[x])]
        busiest = max(
            (x for x in rows.statements if x.lane and not x.is_init),
            key=lambda x: (len(x.levels), cost_of_stage(x.stage)),
        )
        ahead = {
            (load.buffer, load.address + step): None
            for statement in readers
            for load in _array_loads(statement, bodies[statement])
            if load.address.variables <= set(busiest.stage.loops.values())
            and (step := load.address.coefficient(row))
            and step.terms
        }
        bodies[busiest].instructions += [ir.Prefetch(*each) for each in ahead]


def _loops_of_passes(nest: Nest, bodies: Mapping[Statement, Body]) -> Iterator[Nest]:
    for child in nest.children:
        if isinstance(child, Nest) and not child.level.is_unrolled:
            if inner := list(_loops_of_passes(child, bodies)):
                yield from inner
                continue
            passes = [x for x in child.children if isinstance(x, Nest)]
            if sum(any(_array_loads(x, bodies[x]) for x in each.statements) for each in passes) > 1:
                yield child


def _array_loads(statement: Statement, body: Body) -> list[ir.Load]:
    """Those that run through an array a vector at a time."""
    return [
        load
        for load in body.instructions
        if isinstance(load, ir.Load) and load.buffer.home is ir.Home.ARRAY
        if statement.lane and load.address.coefficient(statement.lane) == ONE
        if not any(isinstance(atom, Lookup) for atom in load.address.atoms())
    ]


def next_panels(
    path: list[Nest], bodies: Mapping[Statement, Body]
) -> Iterator[tuple[Nest, ir.Block]]:
    """For each loop over a product's tiles, what fetches a share of the next panel in each turn."""
    children = [child for child in path[-1].children if isinstance(child, Nest)]
    for child in children:
        yield from next_panels([*path, child], bodies)
    for copying, tiles in itertools.pairwise(children):
        copy = copying.statements[0]
        is_tiles = any(isinstance(x, Statement) or x.level.is_unrolled for x in tiles.children)
        if is_tiles and copy.tensor.packing and is_product(tiles.statements[-2:][0].tensor.op):
            loads = _array_loads(copy, bodies[copy])[:1]
            yield from ((tiles, _fetch_share(path, copy, x, *tiles.level.variables)) for x in loads)


def _fetch_share(path: list[Nest], copy: Statement, load: ir.Load, turn: Variable) -> ir.Block:
    outer = [x for nest in path for x in nest.level.variables]
    inner = [x for level in copy.levels[len(path) :] for x in level.variables]
    if copy.lane is None or any(load.address.coefficient(x) is None for x in inner):
        return []
    places, carry = {copy.lane: ZERO}, ONE
    for variable in reversed(outer):  # They count on like the digits of a number.
        if load.address.coefficient(variable) is None:
            break
        count = Poly.of(variable) + carry
        carry = count // variable.extent
        places[variable] = count - carry * variable.extent
    longest = max(inner, key=lambda x: x.extent.constant or math.inf)
    share = (longest.extent + turn.extent - 1) // turn.extent
    places[longest] = Poly.of(turn) * share + Poly.of(longest)
    block: ir.Block = [ir.Prefetch(load.buffer, load.address.substitute(dict(places.items())))]
    for variable in reversed(inner):
        is_shared_out = variable == longest
        limits = (
            [share, longest.extent - Poly.of(turn) * share] if is_shared_out else [variable.extent]
        )
        block = [ir.Loop(variable, limits, not is_shared_out and variable == inner[-1], block)]
    return block
