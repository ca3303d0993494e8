"""Which statements share which loops.

The nest is built from the outside in. At each depth, two statements may be in one loop if it is the
same loop for both, if the later one reads only what the earlier one made in the same iteration, and
if nothing outside the loop has to run between them.

Take `e = exp(x)`, `s = sum(e)` and `y = e / s`, over rows `i` and columns `j`. All three share `i`.
Then `e` and `s` share `j`, but `y` must wait for `s`, and gets a `j` of its own. What `e` has in
common with all its consumers is `i`, so one row of it is stored. No rule mentions softmax.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fusewright.graph.contraction import Contraction
from fusewright.lower.statements import Level, Statement, refusal

# How many of the clusters before it a cluster tries to join as a sibling.
_SIBLING_REACH = 8


@dataclass(eq=False, slots=True)
class Nest:
    level: Level
    children: list[Nest | Statement]
    statements: list[Statement]
    """All that are inside, at any depth."""


def statements_in(node: Nest | Statement) -> list[Statement]:
    return node.statements if isinstance(node, Nest) else [node]


def build_nest(statements: Sequence[Statement], depth: int = 0) -> list[Nest | Statement]:
    """The loops at `depth` and the statements beside them. At depth 0, these are the phases."""
    nodes: list[Nest | Statement] = []
    for cluster in _Clustering(statements, depth).clusters():
        for statement in cluster:
            if statement.init_depth == depth:
                nodes.append(_alone(statement.init(), depth))
        if depth == len(cluster[0].levels):
            nodes += cluster
        else:
            children = build_nest(cluster, depth + 1)
            inside = [statement for child in children for statement in statements_in(child)]
            nodes.append(Nest(cluster[0].levels[depth], children, inside))
    return nodes


def _alone(statement: Statement, depth: int) -> Nest | Statement:
    node: Nest | Statement = statement
    for level in reversed(statement.levels[depth:]):
        node = Nest(level, [node], [statement])
    return node


class _Clustering:
    """Sorts statements into the loops of one depth."""

    def __init__(self, statements: Sequence[Statement], depth: int) -> None:
        self.depth = depth
        self.conflicts: dict[Statement, list[Statement]] = {each: [] for each in statements}
        self.edges = [(p, c) for p in statements for c in p.readers if c in self.conflicts]
        self.graph = Contraction(statements, self.edges)
        for producer, consumer in self.edges:
            level = self._level(producer)
            is_last = depth == len(producer.levels) - 1
            if level and (
                not producer.readers[consumer].issuperset(level.variables)
                or (is_last and producer.tensor.is_staggered)
            ):
                self.conflicts[producer].append(consumer)
                self.conflicts[consumer].append(producer)

    def clusters(self) -> list[list[Statement]]:
        for producer, consumer in self.edges:
            self._honour_inlining(producer, consumer)
        # A producer with one consumer goes first, since it then needs next to no storage.
        for producer, consumer in sorted(self.edges, key=lambda edge: len(edge[0].readers)):
            if producer.tensor.inline_position is None:
                self._join(producer, consumer)
        earlier: dict[Level | None, list[Statement]] = {}
        for first, *_ in self.graph.clusters():
            if first.tensor.inline_position is None:
                siblings = earlier.setdefault(self._level(first), [])
                if not any(self._join(other, first) for other in siblings[:-_SIBLING_REACH:-1]):
                    siblings.append(first)
        return self.graph.clusters()

    def _level(self, statement: Statement) -> Level | None:
        return statement.levels[self.depth] if self.depth < len(statement.levels) else None

    def _honour_inlining(self, producer: Statement, consumer: Statement) -> None:
        stage, position = producer.stage, producer.tensor.inline_position
        remaining = {x for level in producer.levels[self.depth :] for x in level.variables}
        loops = stage.tensor.loop_domain[: position or 0]
        wanted = [loop for loop in loops if stage.loops.get(loop) in remaining]
        if not wanted:
            return
        # Whatever has to run between the two must come into the loop as well.
        for other in (*self.graph.between(producer, consumer), consumer):
            if not self._join(producer, other):
                raise refusal(
                    stage,
                    wanted[0],
                    f"it is inlined at {position}, but cannot share that loop with "
                    f"{other.tensor}, whose loops differ or which needs it finished",
                )

    def _join(self, one: Statement, other: Statement) -> bool:
        graph, conflicts = self.graph, self.conflicts
        one, other = sorted((graph.find(one), graph.find(other)), key=lambda x: len(conflicts[x]))
        if one is other:
            return True
        if self._level(one) is None or self._level(one) != self._level(other):
            return False
        if any(graph.find(rival) is other for rival in conflicts[one]) or graph.between(one, other):
            return False
        conflicts[other] += conflicts[one]
        conflicts[graph.merge(one, other)] = conflicts[other]
        return True
