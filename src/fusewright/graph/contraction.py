"""Merging the nodes of a DAG into clusters, without ever making a cycle.

The clusters are kept in a topological order, as in Pearce and Kelly's algorithm. A path between
two of them lies wholly between their places in that order, so a query looks nowhere else.

Say that the order is `a b c d`, with the edges `a -> b` and `c -> d`. Between `a` and `d`, a search
forward from `a` finds `b`, and one backward from `d` finds `c`. Nothing is found by both, so the
two may merge, and the order becomes `c ad b`. With `b -> c` too, both would find `b` and `c`.
"""

import math
from collections.abc import Iterable
from typing import Generic

from fusewright.graph.protocol import V


class Contraction(Generic[V]):
    """Clusters of `nodes`, which come producers first. One of its members names each cluster."""

    def __init__(self, nodes: Iterable[V], edges: Iterable[tuple[V, V]]) -> None:
        self._place = {node: place for place, node in enumerate(nodes)}
        self._parent = {node: node for node in self._place}
        self._after: dict[V, dict[V, None]] = {node: {} for node in self._place}
        self._before: dict[V, dict[V, None]] = {node: {} for node in self._place}
        for producer, consumer in edges:
            self._after[producer][consumer] = self._before[consumer][producer] = None

    def find(self, node: V) -> V:
        """The name of the cluster that holds `node`."""
        while (parent := self._parent[node]) != node:
            self._parent[node] = self._parent[parent]
            node = parent
        return node

    def clusters(self) -> list[list[V]]:
        """The clusters and their members, both producers first."""
        members: dict[V, list[V]] = {name: [] for name in sorted(self._place, key=self._place_of)}
        for node in self._parent:
            members[self.find(node)].append(node)
        return list(members.values())

    def between(self, one: V, other: V) -> list[V]:
        """The clusters on a path from either of these to the other, which keep them apart."""
        return self.between_near(one, other, math.inf) or []

    def between_near(self, one: V, other: V, max_edges: float) -> list[V] | None:
        """As `between`, but None if it or `merge` would search more than so many edges one way."""
        first, last = sorted((self.find(one), self.find(other)), key=self._place_of)
        earlier, later = self._crossing(first, last, max_edges)
        if earlier is None or later is None:
            return None
        return sorted(set(earlier).intersection(later), key=self._place_of)

    def merge(self, one: V, other: V) -> V:
        """Join two clusters that have nothing `between` them, and return the name of the whole."""
        first, last = sorted((self.find(one), self.find(other)), key=self._place_of)
        earlier, later = (sorted(x or (), key=self._place_of) for x in self._crossing(first, last))
        places = sorted(self._place.pop(name) for name in (*earlier, first, last, *later))
        kept, gone = sorted((first, last), key=lambda name: -self._degree(name))
        del places[len(earlier) + bool(later)]
        self._place.update(zip((*earlier, kept, *later), places, strict=True))
        self._parent[gone] = kept
        for edges, mirrored in ((self._after, self._before), (self._before, self._after)):
            for neighbour in edges.pop(gone):
                del mirrored[neighbour][gone]
                if neighbour != kept:
                    edges[kept][neighbour] = mirrored[neighbour][kept] = None
        return kept

    def _place_of(self, name: V) -> int:
        return self._place[name]

    def _degree(self, name: V) -> int:
        return len(self._after[name]) + len(self._before[name])

    def _crossing(
        self, first: V, last: V, max_edges: float = math.inf
    ) -> tuple[list[V] | None, list[V] | None]:
        """The clusters between the two that a merge has to move before it, and after it.

        If none has to go after, the merged cluster takes the last one's place and nothing moves.
        """
        later = self._reach(first, last, self._after, max_edges)
        return self._reach(last, first, self._before, max_edges) if later else [], later

    def _reach(
        self, start: V, end: V, edges: dict[V, dict[V, None]], max_edges: float
    ) -> list[V] | None:
        """What `edges` lead to from `start`, among the clusters placed between it and `end`.

        None if that takes more than `max_edges`.
        """
        place = self._place
        low, high = sorted((place[start], place[end]))
        seen: set[V] = set()
        pending = [start]
        while pending:
            neighbours = edges[pending.pop()]
            if (max_edges := max_edges - len(neighbours)) < 0:
                return None
            for name in neighbours:
                if low < place[name] < high and name not in seen:
                    seen.add(name)
                    pending.append(name)
        return list(seen)
