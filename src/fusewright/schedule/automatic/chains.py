"""Cuts a long chain of dependent instructions into loops of its own.

A core overlaps the iterations of a loop only as far as its window of instructions reaches. One
iteration of `log1p(exp(x))` fills that window with instructions that wait for each other. It is a
third quicker to take the `exp` of a few vectors, and then the `log1p` of those.
"""

from __future__ import annotations

from collections import Counter

from fusewright.analysis.costs import cost_of
from fusewright.analysis.indexing import Indexer
from fusewright.analysis.selections import skippable
from fusewright.analysis.stages import Element, Stage, Stages
from fusewright.ir import TensorView

_COSTLY = 13
"""The cost of the cheapest function that is a polynomial."""

_MAX_CUTS = 8


def chain_cuts(indexer: Indexer, stages: Stages) -> list[TensorView]:
    """The results of costly functions that lead to another in the same iteration."""
    counts = Counter(element.tensor for stage in stages.values() for element in stage.recipes)
    cuts = []
    for stage in stages.values():
        leading: set[object] = set()
        skipped = set().union(*skippable(stage).values())
        for element, recipe in stage.recipes.items():
            op = element.tensor.op
            is_costly = op is not None and cost_of(op) >= _COSTLY
            is_single = counts[element.tensor] == 1 and element not in skipped
            if is_costly and element in leading and is_single and _is_own(indexer, stage, element):
                cuts.append(element.tensor)
            if is_costly or element in leading:
                leading.update(recipe.operands)
    return cuts if len(cuts) <= _MAX_CUTS else []


def _is_own(indexer: Indexer, stage: Stage, element: Element) -> bool:
    """Whether the tensor's loops would be the stage's, so that it takes next to no room."""
    pairs = zip(element.tensor.axes, element.position, strict=True)
    loops = {indexer.variable(axis): index.atom for axis, index in pairs if not axis.is_broadcast}
    return bool(loops) and loops == {variable: variable for variable in stage.loops.values()}
