"""The steps that must wait for a host op only because it decides a size.

In `np.arange(len(x[mask]))`, no tensor flows from the selection to the kernel that counts.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from typing import cast

from fusewright.graph import topo_order
from fusewright.ir import Expr, Fusion, HostOp, TensorOp, TensorView, Val

Reads = Mapping[TensorOp, Sequence[TensorView]]
"""For the op of each step, the stored tensors that it reads."""

Edge = tuple[TensorOp, TensorOp]


def size_edges(fusion: Fusion, reads: Reads) -> list[Edge]:
    """From the op that measures a size to each that uses it. The effects are in program order."""
    measurers: dict[Val | Expr, TensorOp] = {}
    for op in (tensor.op for tensor in fusion.effects if fusion.shapes.measured):
        if isinstance(op, HostOp):
            for size in (x for output in cast(list[TensorView], op.outputs) for x in output.shape):
                if size in fusion.shapes.measured:
                    measurers.setdefault(size, op)
    if not measurers:
        return []
    return [
        (measurers[part], op)
        for op, tensors in reads.items()
        for part in topo_order(fusion, op.outputs, stop_at=tensors, members=True, attributes=True)
        if measurers.get(part, op) is not op
    ]


def in_order(reads: Reads, edges: Sequence[Edge]) -> list[TensorOp]:
    """The steps, each as early in the given order as these further `edges` allow."""
    ops = list(reads)
    places = {op: at for at, op in enumerate(ops)}
    sorter = TopologicalSorter(
        {places[op]: [places[x.op] for x in tensors if x.op] for op, tensors in reads.items()}
    )
    for earlier, later in edges:
        sorter.add(places[later], places[earlier])
    sorter.prepare()
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for at in sorter.get_ready():
            heapq.heappush(ready, at)
        sorter.done(at := heapq.heappop(ready))
        order.append(ops[at])
    return order
