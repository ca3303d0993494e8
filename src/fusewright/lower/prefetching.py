"""Fetches what is read next while the arithmetic on what was read last goes on.

In a softmax, the pass that finds the maximum waits for memory, and the one that takes exponentials
leaves memory idle. The hardware reads only a few lines ahead, so it cannot overlap the two.
A matmul has the same trouble between packing an operand and multiplying by it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from fusewright.analysis.costs import cost_of_stage
from fusewright.analysis.poly import ONE, ZERO, Atom, Lookup, Poly, Variable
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


def add_next_tile(statement: Statement, body: Body) -> None:
    """For a tile that reads its rows in place, and to their ends: fetch the next tile's meanwhile.

    Rows that lie end to end are fetched as one run, at the pace at which these are read.
    """
    depth = statement.stage.reduced.union(*(reader.stage.reduced for reader in statement.readers))
    unrolled = {x for level in statement.levels if level.is_unrolled for x in level.variables}
    loads = [x for x in body.instructions if isinstance(x, ir.Load)]
    for load in [x for x in loads if x.buffer.home is ir.Home.ARRAY][:1]:
        for row in load.address.variables & unrolled:
            if stride := load.address.coefficient(row):
                first = load.address.substitute({row: ZERO})
                start = first.substitute(dict.fromkeys(depth, ZERO))
                ahead = start + (stride + first - start) * row.extent
                body.instructions.insert(0, ir.Prefetch(load.buffer, ahead))


def add_next_panel(statement: Statement, body: Body) -> None:
    """For tiles that take turns at a block of a panel: each fetches a share of the next block."""
    *serial, step = (
        x for level in statement.levels if not level.is_unrolled for x in level.variables
    )
    unrolled = [x for level in statement.levels if level.is_unrolled for x in level.variables]
    for load in _array_loads(statement, body)[:1]:
        if width := load.address.coefficient(step):
            turns = [x for x in serial[-1:] if x not in load.address.variables]
            count = turns[0].extent if turns else ONE
            done = Poly.of(step) + sum((Poly.of(x) * step.extent for x in turns), ZERO)
            start = load.address.substitute(
                dict.fromkeys([step, statement.lane or step, *unrolled], ZERO)
            )
            ahead = start + width * step.extent + done * ((width + count - 1) // count)
            body.instructions.insert(0, ir.Prefetch(load.buffer, ahead))


def next_panels(
    path: list[Nest], bodies: Mapping[Statement, Body]
) -> Iterator[tuple[Nest, ir.Block]]:
    """For the loop over a product's tiles: in each turn, fetch a share of what is packed next."""
    children = [child for child in path[-1].children if isinstance(child, Nest)]
    for child in children:
        yield from next_panels([*path, child], bodies)
    for copying, using in itertools.pairwise(children if len(path) > 1 else ()):
        copy, way = copying.statements[0], [using]
        if not copy.tensor.packing or copy.stage.is_reduction:
            continue
        own = set(copy.stage.loops.values())
        if own.issuperset(using.level.variables) and isinstance(using.children[-1], Nest):
            way.append(using.children[-1])
        (turn,), first = way[-1].level.variables, way[-1].statements[0]
        if (
            first.is_init
            and first.tensor.packing
            and turn not in own
            and not way[-1].level.is_unrolled
        ):
            inner = [x for level in copy.levels[len(path) :] for x in level.variables]
            inner = [x for x in inner if all(x not in nest.level.variables for nest in way)]
            if inner and first.lane in own:
                for load in _array_loads(copy, bodies[copy])[:1]:
                    address = _next(
                        load.address, [x for nest in path for x in nest.level.variables]
                    )
                    yield way[-1], _share(ir.Prefetch(load.buffer, address), copy.lane, inner, turn)


def _next(address: Poly, counters: list[Variable]) -> Poly:
    """The address in the next iteration of a nest, whose counters are like a number's digits."""
    places: dict[Atom, Poly] = {}
    carry = ONE
    for variable in reversed(counters):
        count = Poly.of(variable) + carry
        carry = count // variable.extent
        places[variable] = count - carry * variable.extent
    return address.substitute(places)


def _share(
    fetch: ir.Prefetch, lane: Variable | None, loops: list[Variable], turn: Variable
) -> ir.Block:
    """The longest of the loops is shared out among the turns."""
    longest = max(loops, key=lambda x: x.extent.constant or math.inf)
    share = (longest.extent + turn.extent - 1) // turn.extent
    start = Poly.of(turn) * share
    places: dict[Atom, Poly] = {longest: start + Poly.of(longest), lane or longest: ZERO}
    block: ir.Block = [replace(fetch, address=fetch.address.substitute(places))]
    for variable in reversed(loops):
        if variable == longest:
            block = [ir.Loop(variable, [share, longest.extent - start], False, block)]
        else:
            block = [ir.Loop(variable, [variable.extent], bool(variable.extent.constant), block)]
    return block
