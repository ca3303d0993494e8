"""Puts a kernel's loops in memory order, and merges those that run on into each other.

Every stage follows one order. For `x[a, b, c] + bias[c]`, both arrays are read in order along
`a, b, c`. One step of `a` is a whole run of `b` in both, so those two become one *dimension*.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import ONE, ZERO, Lookup, Poly, Variable
from fusewright.analysis.stages import Element, Stage, Stages
from fusewright.ir import Fusion, IterDomain, Scalar, TensorView
from fusewright.ir.core.axis import Domain
from fusewright.ir.core.exprs import Iota
from fusewright.schedule.automatic import by_axis

Groups = Mapping[Variable, object]
"""Some loops, outermost first. Only those with equal values may be merged."""

MAX_SHORT = 4
"""A loop of at most this constant extent is too short for lanes, and is unrolled instead."""


@dataclass(frozen=True, eq=False, slots=True)
class Dimension:
    """A loop that several stages may have."""

    variables: tuple[Variable, ...]
    """The loops that were merged to make it, outermost first."""
    extent: Scalar


def is_short(variable: Variable) -> bool:
    return 0 < (variable.extent.constant or 0) <= MAX_SHORT


def find_runs(
    indexer: Indexer, stages: Stages, given: Groups | None = None, forced: Collection[Variable] = ()
) -> dict[Stage, list[tuple[Variable, ...]]]:
    """Each stage's loops in memory order, in runs that can be merged."""
    rank = _ranks(stages, given)
    layouts = {tensor: _layout(stage, rank) for tensor, stage in stages.items()}
    orders = {
        stage: _in_order(sorted(stage.loops.values(), key=rank.__getitem__), stage)
        for stage in stages.values()
    }
    indices = {stage: list(_indices(indexer, stage, layouts)) for stage in orders}
    pairs = dict.fromkeys(pair for order in orders.values() for pair in itertools.pairwise(order))
    outer_of = {
        inner: outer
        for outer, inner in pairs
        if not given or given.get(outer) == given.get(inner)
        if all(_are_alike(outer, inner, stage) for stage in orders)
        if outer in forced or all(_run_on(outer, inner, x, indices[x]) for x in orders)
    }
    runs: dict[Stage, list[tuple[Variable, ...]]] = {}
    for stage, order in orders.items():
        ending: dict[Variable | None, tuple[Variable, ...]] = {}
        for variable in order:
            ending[variable] = (*ending.pop(outer_of.get(variable), ()), variable)
        runs[stage] = list(ending.values())
    return runs


def find_dimensions(
    fusion: Fusion,
    indexer: Indexer,
    stages: Stages,
    given: Groups | None = None,
    forced: Collection[Variable] = (),
) -> dict[Stage, dict[Dimension, IterDomain]]:
    """Merge each stage's loops, and list them outermost first. Lays out the results to match.

    The `given` loops are taken in that order instead, inside any others. Those that are `forced`
    are merged even if some index then has to divide them apart.
    """
    runs, rank = find_runs(indexer, stages, given, forced), _ranks(stages, given)
    for result in filter(stages.__contains__, fusion.results):
        result.set_allocation_domain(_layout(stages[result], rank))
    dimensions: dict[Variable, Dimension] = {}
    found: dict[Stage, dict[Dimension, IterDomain]] = {}
    for stage in runs:
        axes, found[stage] = {x: axis for axis, x in stage.loops.items()}, {}
        for run in runs[stage]:
            axis = by_axis.merge(stage.tensor, [axes[variable] for variable in run])
            found[stage][dimensions.setdefault(run[0], Dimension(run, axis.extent))] = axis
    return found


def _ranks(stages: Stages, given: Groups | None) -> dict[Variable, int]:
    order = functools.reduce(_in_order, stages.values(), memory_order(stages))
    return {variable: at for at, variable in enumerate([*order, *(given or ())])}


def _in_order(variables: list[Variable], stage: Stage) -> list[Variable]:
    """With the stage's ordered loops dealt out anew to the places that they have."""
    ordered = iter(stage.ordered)
    return [next(ordered) if variable in stage.ordered else variable for variable in variables]


def walk_order(element: Element, reduced: Collection[Variable] = ()) -> list[Variable]:
    """The loops that move through a tensor, from the one with the longest stride."""
    index = dict(zip(element.tensor.axes, element.position, strict=True))
    order: dict[Variable, None] = {}
    for axis in element.tensor.allocation_domain:
        # Where several loops make up one axis, an outer one is multiplied by more sizes. Sliding
        # windows tie, and are best reduced side by side, since each is usually short.
        products = [product for product, _ in index[axis].terms]
        for product in sorted(products, key=lambda x: (-len(x), set(x).isdisjoint(reduced))):
            order.update((atom, None) for atom in product if isinstance(atom, Variable))
    return list(order)


def memory_order(stages: Stages) -> list[Variable]:
    """From the inside out, take the loop that the least data has another loop inside of."""
    walks: Counter[tuple[Variable, ...]] = Counter()
    for stage in stages.values():
        for read in stage.reads:
            if read.tensor not in stages:
                walks[tuple(walk_order(read, stage.reduced))] += 1
        if stage.tensor.allocation is not None:  # It costs more to scatter than to gather.
            walks[tuple(walk_order(_with_rows_in_turn(stage)))] += 4
    widest_first = sorted(stages.values(), key=lambda stage: -len(stage.loops))
    remaining = list(dict.fromkeys(x for stage in widest_first for x in stage.loops.values()))
    order = []
    while remaining:
        objections: Counter[Variable] = Counter()
        for walk, count in walks.items():
            for variable in [variable for variable in walk if variable in remaining][:-1]:
                objections[variable] += count * 8 ** len(walk)
        order.append(min(reversed(remaining), key=objections.__getitem__))
        remaining.remove(order[-1])
    return order[::-1]


def _with_rows_in_turn(stage: Stage) -> Element:
    """Its own element. An index that is looked up counts as the loops that it is looked up by."""
    tensor, position = stage.own
    found = (sum(x.position, ZERO) if isinstance(x := at.atom, Lookup) else at for at in position)
    return Element(tensor, tuple(found))


def _layout(stage: Stage, rank: Mapping[Variable, int]) -> Domain:
    """The order in which a stage is stored: the one that it must have, or that of its loops."""
    tensor = stage.tensor
    if tensor.allocation is not None:
        return tensor.allocation
    index = dict(zip(tensor.axes, stage.own.position, strict=True))
    depths = {axis: max((rank[x] for x in index[axis].variables), default=0) for axis in index}
    return tuple(sorted(index, key=depths.__getitem__))


def _indices(
    indexer: Indexer, stage: Stage, layouts: Mapping[TensorView, Domain]
) -> Iterator[Poly]:
    """Every function of its loops that a stage has to compute, but for the edges of its pads."""
    for tensor, position in (stage.own, *stage.reads):
        address = indexer.address(tensor, position, layouts.get(tensor, ()))
        # What a looked-up index is made from is among these too.
        yield address.substitute({x: ZERO for x in address.atoms() if isinstance(x, Lookup)})
    yield from stage.guards
    for tensor, position in stage.recipes:
        yield from position if isinstance(tensor.op, Iota) else ()


def _are_alike(outer: Variable, inner: Variable, stage: Stage) -> bool:
    if outer in stage.ordered or inner in stage.ordered:
        return (outer, inner) in itertools.pairwise(stage.ordered)
    return all((outer in loops) == (inner in loops) for loops in (stage.kept, stage.reduced))


def _run_on(outer: Variable, inner: Variable, stage: Stage, indices: Sequence[Poly]) -> bool:
    """Whether the stage would not have to divide the two apart again."""
    if outer in stage.loops.values():
        edges = (x for recipe in stage.recipes.values() for x in recipe.conditions)
        for index in (*indices, *(x for x in edges if not _is_edge_along(x, outer))):
            long, short = index.coefficient(outer), index.coefficient(inner)
            if short is None or long != short * inner.extent:
                return False
    return True


def _is_edge_along(condition: Poly, loop: Variable) -> bool:
    """Such a one is also an edge along that loop merged with the next."""
    return condition.variables == {loop} and condition.coefficient(loop) in (ONE, -ONE)
