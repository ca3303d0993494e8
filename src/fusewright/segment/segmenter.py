"""Merges stages into kernels.

The nodes are the tensors that are stored and the host ops. Everything else is computed again by
each kernel that needs it, so a view or a cheap op is never the reason for an array. Groups merge
in three rounds: producers with their consumers, then siblings that read the same tensor, and then
small producers that are repeated along their consumer's loops.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.stages import Stage, aligned_loops, edges_of
from fusewright.analysis.storage import choose_stages, viewed
from fusewright.graph import FusionView
from fusewright.graph.contraction import Contraction
from fusewright.ir import Expr, Fusion, TensorView, Val
from fusewright.ir.exprs import HostCall, TensorOp
from fusewright.schedule.automatic import refine
from fusewright.segment.summary import LoopSet, Summary


@dataclass(frozen=True, eq=False, slots=True)
class Segment:
    """The ops of one kernel, producers first."""

    ops: list[TensorOp]
    inputs: list[TensorView]
    outputs: list[TensorView]


def segment(fusion: Fusion) -> list[Segment | HostCall]:
    """The kernels and host ops of a fusion that is not scheduled, in an order to run them in."""
    indexer, stages = refine(*choose_stages(fusion))
    groups = _Groups(indexer, stages)
    groups.merge()
    steps: list[Segment | HostCall] = []
    results = set(fusion.results)
    for members in groups.graph.clusters():
        if isinstance(members[0], HostCall):
            steps.append(members[0])
            continue
        ops = [x.op for op in members for x, _ in reversed(stages[op.output].recipes) if x.op]
        view: FusionView[Val, Expr] = FusionView(fusion, ops)
        inputs = [value for value in view.parameters if isinstance(value, TensorView)]
        outputs = [op.output for op in members if op.output in results or groups.escapes(op)]
        steps.append(Segment(cast(list[TensorOp], list(view.exprs)), inputs, outputs))
    for tensor in stages:
        tensor.loop_domain = tensor.logical_domain  # As it was before `refine`.
    return steps


class _Groups:
    """A node is the op that makes a stored tensor, and one of a group's nodes names it."""

    def __init__(self, indexer: Indexer, stages: Mapping[TensorView, Stage]) -> None:
        self._stages = stages
        self._summaries = {_op(stage): Summary.of(stage) for stage in stages.values()}
        self._edges = {
            (_op(producer), _op(consumer)): aligned_loops(indexer, producer, consumer)
            for producer, consumer in edges_of(stages)
        }
        self._links: dict[TensorOp, list[tuple[TensorOp, LoopSet]]] = {
            op: [] for op in self._summaries
        }
        """For each group, the stages that it has an edge with, and the loops aligned in it."""
        for (producer, consumer), aligned in self._edges.items():
            self._links[producer].append((consumer, aligned))
            self._links[consumer].append((producer, aligned))

        nodes = dict.fromkeys(
            x.op for x in indexer.tensors if x.op and (x in stages or isinstance(x.op, HostCall))
        )
        self._readers: dict[TensorView, list[TensorOp]] = {}
        for node in nodes:
            for tensor in dict.fromkeys(self._reads(node)):
                self._readers.setdefault(tensor, []).append(node)
        edges = [(x.op, node) for x, readers in self._readers.items() if x.op for node in readers]
        self.graph = Contraction(nodes, edges)

    def merge(self) -> None:
        # What two groups cannot be, they may become once one of them has a reduction.
        pairs = [*self._edges, *self._siblings()]
        while len(refused := [pair for pair in pairs if not self._join(*pair)]) < len(pairs):
            pairs = refused
        for producer, consumer in reversed(self._edges):
            one, other = self.graph.find(producer), self.graph.find(consumer)
            if one is not other:
                self._commit(one, other, self._summaries[other].after(self._summaries[one]))

    def escapes(self, op: TensorOp) -> bool:
        """Whether another group reads what `op` makes."""
        group = self.graph.find(op)
        return any(self.graph.find(x) is not group for x in self._readers.get(op.output, ()))

    def _reads(self, node: TensorOp) -> list[TensorView]:
        if isinstance(node, HostCall):
            return [viewed(operand)[0] for _, operand in node.operands]
        return [read.tensor for read in self._stages[node.output].reads]

    def _siblings(self) -> Iterator[tuple[TensorOp, TensorOp]]:
        """Stages with the same loops, which could share their loads of some tensor."""
        for readers in self._readers.values():
            alike: dict[LoopSet, list[TensorOp]] = {}
            for op in readers:
                if not isinstance(op, HostCall):
                    alike.setdefault(frozenset(self._stages[op.output].loops.values()), []).append(
                        op
                    )
            for ops in alike.values():
                yield from itertools.pairwise(ops)

    def _join(self, one: TensorOp, other: TensorOp) -> bool:
        find = self.graph.find
        one, other = sorted((find(one), find(other)), key=lambda group: len(self._links[group]))
        if one is other:
            return True
        edges = [aligned for stage, aligned in self._links[one] if find(stage) is other]
        return self._commit(one, other, self._summaries[one].join(self._summaries[other], edges))

    def _commit(self, one: TensorOp, other: TensorOp, whole: Summary | str) -> bool:
        if isinstance(whole, str) or self.graph.between(one, other):
            return False
        group = self.graph.merge(one, other)
        self._summaries[group] = whole
        self._links[group] = self._links[one] + self._links[other]
        return True


def _op(stage: Stage) -> TensorOp:
    return cast(TensorOp, stage.tensor.op)
