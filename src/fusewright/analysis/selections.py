"""The work that a stage does only for the elements that a mask selects."""

from __future__ import annotations

from fusewright.analysis.costs import CHEAP, cost_of
from fusewright.analysis.stages import Element, Stage
from fusewright.ir import Elementwise


def skippable(stage: Stage) -> dict[Element, set[Element]]:
    """For each selection, what only its chosen operand needs, if that is worth a branch."""
    found = {}
    for element, recipe in stage.recipes.items():
        if isinstance(op := element.tensor.op, Elementwise) and op.name == "where_selected":
            mask, _, otherwise = recipe.operands
            needed = {stage.own, mask, otherwise}
            for other, (operands, _) in stage.recipes.items():  # Consumers come first.
                needed.update(operands if other in needed and other != element else ())
            own = stage.recipes.keys() - needed
            if sum(cost_of(x.tensor.op) for x in own if x.tensor.op) > CHEAP:
                found[element] = own
    return found
