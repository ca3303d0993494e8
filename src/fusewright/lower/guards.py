"""What can be said of a guard before the loops inside it have run.

Splitting 100 elements by 16 gives the guard `99 - 16 * o - i`. It only falls as `i` grows. So at
`i = 15` it tells whether a whole tile is in range, and at `i = 0` whether any of it is.
"""

from __future__ import annotations

from collections.abc import Iterable, Set

from fusewright.analysis.poly import ZERO, Atom, Poly, Variable


def whole_tile(guard: Poly, bound: Set[Variable]) -> Poly | None:
    """A condition on the `bound` variables that makes the guard hold for all the others."""
    inner = guard.variables - bound
    if not _falls_with(guard, inner):
        return None
    condition = guard.substitute({variable: variable.extent - 1 for variable in inner})
    return None if (condition.constant or 0) < 0 else condition


def loop_limit(guard: Poly, variable: Variable, bound: Set[Variable]) -> Poly | None:
    """The value of `variable` from which the guard fails, whatever the loops inside do."""
    unbound = guard.variables - bound
    step = guard.coefficient(variable)
    if step is None or not step.constant or not _falls_with(guard, unbound):
        return None
    return guard.substitute(dict.fromkeys(unbound, ZERO)) // -step + 1


def extremes(condition: Poly, bound: Set[Variable]) -> tuple[Poly, Poly] | None:
    """Its least and greatest value over the loops that are not `bound`, if it is linear in them."""
    if condition.has_lookup:
        return None
    least: dict[Atom, Poly] = {}
    greatest: dict[Atom, Poly] = {}
    for variable in condition.variables - bound:
        if (step := condition.coefficient(variable)) is None or step.constant is None:
            return None
        ends = ZERO, variable.extent - 1
        least[variable], greatest[variable] = ends if step.constant > 0 else ends[::-1]
    return condition.substitute(least), condition.substitute(greatest)


def turning_points(conditions: Iterable[Poly], variable: Variable) -> list[Poly] | None:
    """The values of `variable` at which a condition starts or ceases to hold, if they are known."""
    points: dict[Poly, None] = {}
    for condition in conditions:
        if (step := condition.coefficient(variable)) is None or step.constant is None:
            return None
        if step.constant:
            falling = -condition - 1 if step.constant > 0 else condition
            points[falling.substitute({variable: ZERO}) // Poly.of(abs(step.constant)) + 1] = None
    return list(points)


def _falls_with(guard: Poly, variables: Set[Variable]) -> bool:
    for variable in variables:
        step = guard.coefficient(variable)
        if step is None or not step.is_of_sizes or any(factor > 0 for _, factor in step.terms):
            return False
    return True
