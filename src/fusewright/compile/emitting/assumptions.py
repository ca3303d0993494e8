"""Has a program check what it takes for granted, as soon as the sizes in question are known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from fusewright.compile.program.steps import Check, Ending, Measure, Relation, Step, Test
from fusewright.graph import topo_order
from fusewright.ir import Fusion, Scalar


def with_checks(steps: Sequence[Step], fusion: Fusion) -> list[Step]:
    """Once the inputs are measured, all is known but the sizes that host ops decide."""
    start = _after_measures(steps, 0)
    shapes, zero = fusion.shapes, fusion.size(0)
    failures = [
        Test(size, Relation.AT_MOST if is_positive else Relation.ABOVE, zero)
        for size, is_positive in shapes.signs.items()
    ]
    failures += [Test(one, Relation.DIFFERS, other) for one, other in shapes.equalities]
    known_from: dict[Scalar, int] = {}
    for at, step in enumerate(steps[start:], start):
        if isinstance(step, Measure):
            for size in shapes.measured.intersection(step.view.shape):
                known_from.setdefault(size, _after_measures(steps, at))
    sides = [side for test in failures for side in (test.left, test.right)]
    for node in topo_order(fusion, sides) if known_from else ():
        if isinstance(node, Scalar) and node.definition:
            known_from[node] = _latest(node.definition.inputs, known_from, start)
    due = defaultdict(list)
    for test in failures:
        due[_latest([test.left, test.right], known_from, start)].append(test)
    result = list(steps)
    for at in sorted(due, reverse=True):
        ending = Ending.MISS if at == start else Ending.UNEXPECTED
        result.insert(at, Check(tuple(due[at]), ending))
    return result


def _after_measures(steps: Sequence[Step], at: int) -> int:
    return next(x for x in range(at, len(steps)) if not isinstance(steps[x], Measure))


def _latest(parts: Iterable[object], known_from: dict[Scalar, int], start: int) -> int:
    return max(known_from.get(part, start) for part in parts if isinstance(part, Scalar))
