"""The steps that must wait for an assertion, though no tensor flows from it to them.

In `assert np.isfinite(x).all(); np.linalg.svd(x)`, the host op may hang on what the assertion
refuses. In `assert (x > 0).all(); x *= 2`, the product can be stored straight into `x` only once
the assertion has passed. So it is with the indices in `x += table[i]`.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir import Fusion, Scatter, TensorOp
from fusewright.ir.core.exprs import Assertion, Check, HostCall
from fusewright.segment.measuring import Edge

_MAX_STORE_EDGES = 1 << 14


def call_edges(fusion: Fusion) -> list[Edge]:
    """Paths from each assertion to every later host call. The effects are in program order."""
    edges: list[Edge] = []
    awaited: list[TensorOp] = []
    for op in dict.fromkeys(tensor.op for tensor in fusion.effects if tensor.op):
        if awaited and isinstance(op, HostCall):
            edges += [(earlier, op) for earlier in awaited]
            awaited = [op]
        elif isinstance(op, Assertion):
            awaited.append(op)
    return edges


def store_edges(fusion: Fusion, nodes: Sequence[TensorOp], edges: Sequence[Edge]) -> list[Edge]:
    """To each op whose value is written, from each check that depends on none of those.

    The `nodes` are in an order that the `edges` allow.
    """
    written = {write.value.op for write in fusion.writes}
    for op in reversed(nodes):  # Each in a chain of scatters stores into the same array.
        if op in written and isinstance(op, Scatter):
            written.add(op.source.op)
    stores = [op for op in nodes if op in written]
    checks = [op for op in nodes if isinstance(op, Check)]
    if not 0 < len(stores) * len(checks) <= _MAX_STORE_EDGES:
        return []
    places, later = {op: at for at, op in enumerate(nodes)}, set(stores)
    for earlier, op in sorted(edges, key=lambda edge: places[edge[0]]):
        if earlier in later:
            later.add(op)
    pairs = ((check, store) for check in checks if check not in later for store in stores)
    return [pair for pair in pairs if _is_worth_waiting_for(*pair)]


def _is_worth_waiting_for(check: TensorOp, store: TensorOp) -> bool:
    """A pass over an index for each element costs as much as the copy that it spares."""
    ranks = [len(op.output.layout.order) for op in (check, store)]
    is_sparse = not store.is_fusible or isinstance(store, Scatter)
    return isinstance(check, Assertion) or is_sparse or ranks[0] < ranks[1]
