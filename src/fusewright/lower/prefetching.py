"""Fetches the next row while the costliest pass works on this one.

In a softmax, the pass that finds the maximum waits for memory, and the one that takes exponentials
leaves memory idle. The hardware reads only a few lines ahead, so it cannot overlap the two.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fusewright.analysis.poly import ONE, Lookup
from fusewright.analysis.storage import cost_of_stage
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
