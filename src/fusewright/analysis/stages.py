"""What each stored tensor computes, and what it reads.

A *stage* is a tensor that is stored. It has loops, and in each iteration it computes one element.
Every other tensor is computed where it is needed, at whichever index is needed. So one pass from
the outputs to the inputs hands indices backward, until they reach a stage or an input.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fusewright import budget
from fusewright.analysis.indexing import Cuts, Indexer, Indices
from fusewright.analysis.poly import ZERO, Lookup, Poly, Variable, variables_of
from fusewright.errors import ScheduleError
from fusewright.ir import (
    IterDomain,
    Scalar,
    Select,
    TensorView,
    indexed_input_axis,
    is_reduction,
)
from fusewright.ir.core import exprs


class Element(NamedTuple):
    """A tensor at one index for each of its axes."""

    tensor: TensorView
    position: tuple[Poly, ...]

    @property
    def as_index(self) -> Lookup:
        return Lookup.of(self.tensor, self.position)


def own_index(tensor: TensorView) -> Lookup:
    """One that the tensor's op works out as it goes: a bisection's probe, a compaction's count."""
    return Lookup.of(tensor, ())


class Recipe(NamedTuple):
    """The operands of the op that makes an element."""

    operands: list[Element | Scalar]
    conditions: list[Poly]
    """The first operand exists only if none of these is negative."""


@dataclass(eq=False, slots=True)
class Stage:
    own: Element
    loops: dict[IterDomain, Variable]
    """The loop domain, without its broadcasts and the targets of an indexed store."""
    guards: list[Poly]
    """An iteration is a hole if one of these is negative."""
    cuts: Cuts
    ordered: tuple[Variable, ...] = ()
    """The loops that have to be nested in this order, and run one iteration after another."""
    recipes: dict[Element, Recipe] = field(default_factory=dict)
    """The elements that it computes, consumers first."""
    reads: list[Element] = field(default_factory=list)
    """The elements that it loads. The first of a reduction's outputs stands for all of them."""

    @property
    def tensor(self) -> TensorView:
        return self.own.tensor

    @property
    def is_reduction(self) -> bool:
        return is_reduction(self.tensor.op)

    @property
    def kept(self) -> frozenset[Variable]:
        return frozenset(x for axis, x in self.loops.items() if not axis.is_reduction)

    @property
    def reduced(self) -> frozenset[Variable]:
        return frozenset(x for axis, x in self.loops.items() if axis.is_reduction)

    @property
    def carried(self) -> frozenset[Variable]:
        """The loops in which one iteration depends on another."""
        return self.reduced.union(self.ordered)

    @property
    def is_sequential(self) -> bool:
        """Whether it is a scan or an indexed store."""
        return isinstance(self.tensor.op, exprs.Scan | exprs.IndexedStore)

    @property
    def scattered(self) -> frozenset[Variable]:
        """A scatter's loops along which it does not store side by side. They cannot be lanes."""
        if not isinstance(op := self.tensor.op, exprs.Scatter):
            return frozenset()
        indices = self.recipes[self.own].operands[1 : 1 + len(op.targets)]
        positions = (at for x in indices if isinstance(x, Element) for at in x.position)
        return self.reduced.union(variables_of(positions))


Stages = Mapping[TensorView, Stage]
Demands = Sequence[tuple[Stage, Element]]


def expand_stages(indexer: Indexer, is_stored: Callable[[TensorView, Demands], bool]) -> Stages:
    """The stages, producers first. `is_stored` is asked about each tensor, consumers first."""
    stages: dict[TensorView, Stage] = {}
    pending: dict[TensorView, dict[tuple[Stage, Element], None]] = {}

    def compute(stage: Stage, element: Element, root: Indices) -> None:
        budget.spend(budget.RECIPE)
        recipe = stage.recipes[element] = _recipe(indexer, element, root)
        for operand in recipe.operands:
            if isinstance(operand, Element):
                first = operand.tensor.family[0]
                pending.setdefault(first, {})[stage, Element(first, operand.position)] = None

    for tensor in reversed(indexer.tensors):
        demands = list(pending.pop(tensor, ()))
        is_given = not tensor.op or not tensor.op.is_fusible or tensor.op.output is not tensor
        if not is_given and not is_stored(tensor, demands):
            for stage, element in demands:
                logical = dict(zip(tensor.axes, element.position, strict=True))
                compute(stage, element, root := indexer.to_root(tensor, logical, stage.cuts))
                stage.cuts |= root.cuts and _sure_cuts(indexer, stage, root.cuts)
            continue
        for stage, element in demands:
            stage.reads.append(element)
        if not is_given:
            budget.spend(budget.STAGE)
            own = indexer.from_loops(tensor)
            logical = {axis: own.of[axis] for axis in tensor.logical_domain}
            root = indexer.to_root(tensor, logical, own.cuts)
            domain = indexer.graph.loops[tensor]
            places = _targets(tensor, root)
            loops = {x: indexer.variable(x) for x in domain if not (x.is_broadcast or x in places)}
            element = _element(tensor, tensor.axes, own.of | places)
            if tensor.triangle:
                _add_diagonal(tensor, loops, own, root)
            stage = stages[tensor] = Stage(element, loops, own.conditions, own.cuts | root.cuts)
            stage.ordered = tuple(loops[x] for x in _ordered_loops(indexer, tensor))
            compute(stage, element, root)
    return dict(reversed(stages.items()))


def _targets(tensor: TensorView, root: Indices) -> dict[IterDomain, Poly]:
    """The index along each target of an indexed store."""
    if not isinstance(op := tensor.op, exprs.IndexedStore):
        return {}
    if isinstance(op, exprs.Compress):
        return {op.targets[0]: Poly.of(own_index(tensor))}
    indices = (_element(x, op.lined_up(at), root.of) for at, x in op.operands[1:-1])
    return {axis: Poly.of(x.as_index) for axis, x in zip(op.targets, indices, strict=True)}


def _ordered_loops(indexer: Indexer, tensor: TensorView) -> list[IterDomain]:
    """What the op's ordered axes have become, from the most significant."""
    assert tensor.op is not None
    if not (axes := [x for x in tensor.op.ordered if not x.is_broadcast]):
        return []
    for cut in itertools.chain(*indexer.graph.histories[tensor]):
        if found := [x for x in cut.inputs if x in axes]:
            at = axes.index(found[0])
            old, new = (
                [x for x in cut.axes if x in side and not x.is_broadcast]
                for side in (cut.inputs, cut.outputs)
            )
            if axes[at : at + len(old)] != old:
                raise ScheduleError(
                    f"cannot merge {old[0]} and {old[1]} of {tensor.name}: "
                    f"{tensor.op.name} would no longer meet its elements in order"
                )
            axes[at : at + len(old)] = new
    return axes


def _sure_cuts(indexer: Indexer, stage: Stage, cuts: Cuts) -> Cuts:
    """Those whose inner index is the stage's own along an axis as long. They need no condition."""
    own = set(zip(stage.own.position, map(indexer.graph.extent, stage.tensor.axes), strict=True))
    return {key: parts for key, parts in cuts.items() if (parts[1], key[1]) in own}


def _add_diagonal(
    tensor: TensorView, loops: Mapping[IterDomain, Variable], own: Indices, root: Indices
) -> None:
    """A guard on kept loops alone skips an element. A partial total may only lose its term."""
    row, column = tensor.triangle
    diagonal = root.of[row] - root.of[column]
    is_on_kept = not any(x.is_reduction and loops[x] in diagonal.variables for x in loops)
    (root if column.is_reduction and is_on_kept else own).conditions.append(diagonal)


def edges_of(stages: Stages) -> list[tuple[Stage, Stage]]:
    """Each producer with each of its consumers, in the order of the consumers."""
    return [
        (stages[tensor], stage)
        for stage in stages.values()
        for tensor in dict.fromkeys(read.tensor for read in stage.reads)
        if tensor in stages
    ]


def widest(stages: Iterable[Stage]) -> list[Stage]:
    """Those with the most loops, in which a kernel spends its time."""
    stages = list(stages)
    most = max(len(stage.loops) for stage in stages)
    return [stage for stage in stages if len(stage.loops) == most]


def spreads_a_total(stages: Stages) -> bool:
    """Whether the result of a reduction is repeated along some axis again."""
    totals = {stage for stage in stages.values() if stage.reduced}
    for producer, consumer in edges_of(stages):
        if producer in totals:
            if len(consumer.loops) > len(producer.kept):
                return True
            totals.add(consumer)
    return False


def aligned_loops(indexer: Indexer, producer: Stage, consumer: Stage) -> frozenset[Variable]:
    """The producer's loops in which the consumer reads only what the same iteration has made."""
    if isinstance(producer.tensor.op, exprs.IndexedStore):
        return frozenset()
    aligned = set(producer.kept)
    for tensor, position in consumer.reads:
        if tensor is producer.tensor:
            for loop, index in indexer.to_loops(tensor, position, consumer.cuts).items():
                if index.atom != producer.loops[loop]:
                    aligned.discard(producer.loops[loop])
    return frozenset(aligned)


def _element(
    tensor: TensorView, lined_up: Sequence[IterDomain | None], index: Mapping[IterDomain, Poly]
) -> Element:
    position = [
        ZERO if axis.is_broadcast or other is None else index[other]
        for axis, other in zip(tensor.axes, lined_up, strict=True)
    ]
    return Element(tensor, tuple(position))


def _recipe(indexer: Indexer, element: Element, root: Indices) -> Recipe:
    tensor, op = element.tensor, element.tensor.op
    assert op is not None
    elements = {0: Element(op.source, element.position)} if isinstance(op, exprs.Scatter) else {}
    for at, x in op.operands[len(elements) :]:
        elements[at] = _element(x, op.lined_up(at), root.of)
    conditions = root.conditions
    if isinstance(op, exprs.Bisect) and not op.source.axes[-1].is_broadcast:
        probe = Poly.of(own_index(tensor))
        elements[0] = Element(op.source, (*elements[0].position[:-1], probe))
    if (axis := indexed_input_axis(op)) and not axis.is_broadcast:
        index = Poly.of(op.index if isinstance(op, Select) else elements[1].as_index)
        pairs = zip(op.source.axes, elements[0].position, strict=True)
        elements[0] = Element(op.source, tuple([index if x is axis else old for x, old in pairs]))
        if isinstance(op, exprs.Lookup):
            conditions = [indexer.graph.extent(axis) - 1]  # A bad index has been replaced by 0.
    if isinstance(op, exprs.Restride):
        own = _element(tensor, tensor.root_domain, root.of).position
        sums = [sum((own[at] for at in term), ZERO) for term in op.terms]
        axes = op.source.axes
        elements[0] = _element(op.source, axes, dict(zip(axes, sums, strict=True)))
    operands = [x if isinstance(x, Scalar) else elements[at] for at, x in enumerate(op.inputs)]
    return Recipe(operands, conditions)
