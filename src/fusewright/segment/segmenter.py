"""Merges stages into kernels.

The nodes are the tensors that are stored and the host ops. Everything else is computed again by
each kernel that needs it, so a view or a cheap op is never the reason for an array. Groups merge
in three rounds: producers with their consumers, then siblings that read the same tensor, and then
small producers that are repeated along their consumer's loops.

With `e = exp(x)`, the nodes of `e / e.sum(1, keepdims=True)` are `e`, the sum and the quotient.
All go row by row, so two merges leave one kernel. In `e + np.sort(e)`, the sort has to run between
`e` and the addition, so those two stay apart.

The search for a cycle is bounded, so a trial merge takes constant time, and the whole is linear in
the fusion. A group that has grown too large to compile quickly is cut afterwards.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.stages import Stage, Stages, aligned_loops, edges_of
from fusewright.analysis.storage import choose_stages, host_reads, stored_results, updated_by
from fusewright.graph import FusionView
from fusewright.graph.contraction import Contraction
from fusewright.ir import Expr, Fusion, HostOp, TensorOp, TensorView, Val, is_segment_boundary
from fusewright.ir.core.exprs import HostCall, IndexedStore
from fusewright.ir.core.nodes import Effect
from fusewright.schedule.automatic import as_if_refined
from fusewright.segment import cutting
from fusewright.segment.assertions import call_edges, store_edges
from fusewright.segment.measuring import in_order, size_edges
from fusewright.segment.summary import LoopSet, Role, Summary

_MAX_SEARCHED_EDGES = 1024


Pair = tuple[TensorOp, TensorOp]


@dataclass(frozen=True, eq=False, slots=True)
class Segment:
    """The ops of one kernel, producers first."""

    ops: list[TensorOp]
    inputs: list[TensorView]
    outputs: list[TensorView]
    refusals: dict[int, str] = field(default_factory=dict)
    """Why it was not fused with an earlier step, by that step's position."""

    @property
    def effect(self) -> Effect:
        return max(op.effect for op in self.ops)


def reads_of(step: Segment | HostOp) -> list[TensorView]:
    return step.inputs if isinstance(step, Segment) else host_reads(step)


def may_stop_at(step: Segment | HostOp) -> bool:
    """Whether the call can end in this step: by its failure, or by an exception from Python."""
    return step.effect is not Effect.PURE or (isinstance(step, HostOp) and step.runs_python)


def segment(fusion: Fusion) -> list[Segment | HostOp]:
    """The kernels and host ops of a fusion that is not scheduled, in an order to run them in."""
    indexer, stages = as_if_refined(fusion, *choose_stages(fusion))
    groups = _Groups(fusion, indexer, stages)
    groups.merge()
    clusters = [piece for members in groups.graph.clusters() for piece in _pieces(members, stages)]
    steps = [_step(fusion, members, stages) for members in clusters]

    needed = {*stored_results(fusion), *(tensor for step in steps for tensor in reads_of(step))}
    for step, members in zip(steps, clusters, strict=True):
        if isinstance(step, Segment):
            step.outputs.extend(x for op in members for x in op.output.family if x in needed)
    positions = {op: at for at, members in enumerate(clusters) for op in members}
    for pair, reason in groups.refusals():
        earlier, later = sorted(positions[op] for op in pair)
        if earlier < later and isinstance(step := steps[later], Segment):
            step.refusals.setdefault(earlier, reason)
    return steps


def _pieces(members: list[TensorOp], stages: Stages) -> list[list[TensorOp]]:
    if isinstance(members[0], HostOp):
        return [members]
    return [list(map(_op, x)) for x in cutting.cut([stages[op.output] for op in members])]


def _step(fusion: Fusion, members: list[TensorOp], stages: Stages) -> Segment | HostOp:
    if isinstance(members[0], HostOp):
        return members[0]
    ops = [x.op for op in members for x, _ in reversed(stages[op.output].recipes) if x.op]
    view: FusionView[Val, Expr] = FusionView(fusion, ops)
    inputs = [value for value in view.parameters if isinstance(value, TensorView)]
    return Segment(cast(list[TensorOp], list(view.exprs)), inputs, [])


class _Groups:
    """A node is the op that makes a stored tensor, and one of a group's nodes names it."""

    def __init__(self, fusion: Fusion, indexer: Indexer, stages: Stages) -> None:
        self._stages = stages
        bases = {updated_by(tensor.op) for tensor in stages}
        self._summaries = {_op(stage): Summary.of(stage, bases) for stage in stages.values()}
        self._links: dict[TensorOp, list[tuple[Pair, LoopSet]]] = {op: [] for op in self._summaries}
        """For each group, the edges of its stages, and the loops that are aligned in each."""
        self._edges: list[Pair] = []
        for producer, consumer in edges_of(stages):
            self._edges.append(edge := (_op(producer), _op(consumer)))
            link = edge, aligned_loops(indexer, producer, consumer)
            for op in edge:
                self._links[op].append(link)
        self._refused: dict[Pair, tuple[list[Summary], str]] = {}
        """For each pair, the groups that it was last refused for, and why."""

        ops = (x.op for x in indexer.tensors if x.op and (x in stages or not x.op.is_fusible))
        reads = {op: self._reads(op) for op in ops}
        waits = size_edges(fusion, reads) + call_edges(fusion)
        nodes = in_order(reads, waits) if waits else list(reads)
        self._readers: dict[TensorView, list[TensorOp]] = {}
        for node in nodes:
            for tensor in dict.fromkeys(reads[node]):
                self._readers.setdefault(tensor, []).append(node)
        self._flow = [(x.op, node) for x, nodes in self._readers.items() if x.op for node in nodes]
        for pair in self._flow:
            for call, op in (pair, pair[::-1]):
                if isinstance(call, HostCall) and (old := self._summaries.get(op)):
                    self._summaries[op] = replace(old, host_calls=old.host_calls | {call})
        edges = [*self._flow, *waits, *self._reads_before_assignments()]
        before_stores = store_edges(fusion, nodes, edges)
        for side, role in enumerate((Role.CHECKS, Role.STORES)):
            for op in {edge[side] for edge in before_stores} & self._summaries.keys():
                self._summaries[op] = replace(self._summaries[op], roles=role)
        if before_stores:
            nodes = in_order(reads, edges := edges + before_stores)
        self.graph = Contraction(nodes, edges)

    def merge(self) -> None:
        # What two groups cannot be, they may become once one of them has a reduction.
        pairs = [*self._edges, *self._siblings()]
        while len(refused := [pair for pair in pairs if not self._join(pair)]) < len(pairs):
            pairs = refused
        for producer, consumer in reversed(self._edges):
            one, other = self.graph.find(producer), self.graph.find(consumer)
            whole = one is not other and self._summaries[other].after(self._summaries[one])
            if whole and not (_boundary(self._between(one, other)) or self._obstacle(one, other)):
                self._commit(one, other, whole)

    def refusals(self) -> Iterator[tuple[Pair, str]]:
        """Each pair that might have been fused and was not, with the reason."""
        for pair in self._flow:
            if not (op := pair[0]).is_fusible:
                yield pair, f"{op.name} has no kernel"
        for pair, (_, reason) in self._refused.items():
            if self.graph.find(pair[0]) is not self.graph.find(pair[1]):
                yield pair, reason
        for pair in self._edges:
            if self.graph.find(pair[0]) is self.graph.find(pair[1]):
                yield pair, cutting.REASON

    def _reads(self, node: TensorOp) -> list[TensorView]:
        if not node.is_fusible:
            return host_reads(node)
        return [read.tensor for read in self._stages[node.output].reads]

    def _reads_before_assignments(self) -> Iterator[Pair]:
        """If these stay in order, the assignment or the scatter can be done in place."""
        for tensor, readers in self._readers.items():
            if updated_by(last := readers[-1]) is tensor:
                yield from ((reader, last) for reader in readers[:-1])

    def _siblings(self) -> Iterator[Pair]:
        """Stages with the same loops, which could share their loads of some tensor."""
        for readers in self._readers.values():
            alike: dict[LoopSet, list[TensorOp]] = {}
            for op in readers:
                if stage := self._stages.get(op.output):
                    alike.setdefault(stage.kept | stage.reduced, []).append(op)
            for ops in alike.values():
                yield from itertools.pairwise(ops)

    def _join(self, pair: Pair) -> bool:
        one, other = map(self.graph.find, pair)
        if one is other:
            return True
        summaries = [self._summaries[one], self._summaries[other]]
        if pair in self._refused and self._refused[pair][0] == summaries:
            return False
        links = self._between(one, other)
        whole = _boundary(links) or summaries[0].join(summaries[1], [loops for _, loops in links])
        reason = whole if isinstance(whole, str) else self._obstacle(one, other)
        if reason:
            self._refused[pair] = summaries, reason
        else:
            self._commit(one, other, cast(Summary, whole))
        return not reason

    def _between(self, one: TensorOp, other: TensorOp) -> list[tuple[Pair, LoopSet]]:
        links = min(self._links[one], self._links[other], key=len)
        return [link for link in links if set(map(self.graph.find, link[0])) == {one, other}]

    def _obstacle(self, one: TensorOp, other: TensorOp) -> str | None:
        """What keeps two groups apart, although one tiling would suit both."""
        others = self.graph.between_near(one, other, _MAX_SEARCHED_EDGES)
        if others is None:
            return "too much else runs between them"
        return f"{others[0].name} has to run between them" if others else None

    def _commit(self, one: TensorOp, other: TensorOp, whole: Summary) -> None:
        group = self.graph.merge(one, other)
        self._summaries[group] = whole
        few, many = sorted((self._links.pop(one), self._links.pop(other)), key=len)
        many += few
        self._links[group] = many


def _boundary(links: list[tuple[Pair, LoopSet]]) -> str | None:
    for (producer, consumer), _ in links:
        if is_segment_boundary(producer):
            return "a segment boundary lies between them"
        if isinstance(producer, IndexedStore):
            return f"{producer.name} may store into any element until it has ended"
        if updated_by(consumer) in producer.outputs:
            return f"{consumer.name} updates an array that is whole by then"
    return None


def _op(stage: Stage) -> TensorOp:
    return cast(TensorOp, stage.tensor.op)
