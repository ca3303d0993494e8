"""Long rows in which something is looked for: `argmax`, `argmin`, `any` and `all`.

    for some vectors in row:
        if one of their elements beats the best so far:     rare, for most data
            find which, and keep it
            if nothing can beat that: finish

The tasks are those of `inner`. Positions are wide, and would take most of the time if every vector
carried them along.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from fusewright.analysis.poly import ZERO, Poly
from fusewright.analysis.stages import Element, Stage
from fusewright.ir import Cast, DType, Reduction, View
from fusewright.ir.core.exprs import Iota
from fusewright.ir.core.reducers import SEARCHES
from fusewright.ir.core.tensor import MAX_LANES
from fusewright.schedule.automatic.dimensions import Dimension
from fusewright.schedule.automatic.inner import schedule_inner
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.problem import Problem
from fusewright.schedule.tuning import search

# A row of n vectors has about log(n) new bests, and each is a branch that goes the wrong way.
_MIN_LENGTH, _MIN_ELEMENTS = 128, 2**13
_VECTORS, _MAX_COST = 4, 32


def are_searches(problem: Problem, rows: Sequence[Dimension]) -> bool:
    reductions = [loops for loops in problem.stages if loops.reduced]
    if not all(loops.kept == list(rows) and _is_search(loops) for loops in reductions):
        return False
    length = problem.largest(loops.reduced for loops in reductions)
    excess = (length - _MIN_LENGTH).at_most(length * problem.count(rows) - _MIN_ELEMENTS)
    return problem.is_positive(excess + 1)


def schedule_searches(problem: Problem, rows: Sequence[Dimension]) -> None:
    sizes = set()
    for loops in problem.stages:
        if loops.reduced:
            search(loops.tensor)
            sizes |= _sizes_of_values(loops.stage)
    vectors = _VECTORS if problem.cost <= _MAX_COST else 1
    lanes = min(vectors * problem.target.vector_bytes // max(sizes), MAX_LANES)
    schedule_inner(replace(problem, lanes=lanes), rows, is_search=True)


def _is_search(loops: Loops) -> bool:
    """The plain extreme of numbers costs no more than the comparison would."""
    op = cast(Reduction, loops.tensor.op)
    if loops.short or len(op.reducers) > 1 or op.reducers[0] not in SEARCHES:
        return False
    if len(op.inputs) == 1:
        return op.output.dtype is DType.BOOL
    count = ZERO
    for variable in (x for dimension in loops.reduced for x in dimension.variables):
        count = count * variable.extent + Poly.of(variable)
    return not op.output.dtype.is_complex and _label(loops.stage) == count


def _label(stage: Stage) -> Poly | None:
    """An element's label, if it is simply a counter."""
    label = stage.recipes[stage.own].operands[1]
    while isinstance(label, Element) and label in stage.recipes:
        if isinstance(label.tensor.op, Iota):
            return label.position[0]
        op = label.tensor.op
        if not isinstance(op, Cast | View) or (isinstance(op, Cast) and op.source.dtype.bits < 64):
            break
        label = stage.recipes[label].operands[0]
    return None


def _sizes_of_values(stage: Stage) -> set[int]:
    """Of all that the values are made from, and not the labels."""
    found = {stage.recipes[stage.own].operands[0]}
    for element, recipe in stage.recipes.items():
        found.update(recipe.operands if element in found else ())
    return {x.tensor.dtype.itemsize for x in found if isinstance(x, Element)} or {1}
