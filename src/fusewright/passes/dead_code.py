"""Removes the ops that nothing needs."""

from __future__ import annotations

from fusewright.graph import Direction, topo_exprs, walk
from fusewright.ir import Fusion, TensorOp


def remove_dead_code(fusion: Fusion) -> None:
    """Detach the ops that no result, effect or write needs, so that every use is a live one."""
    live = topo_exprs(fusion, [*fusion.roots, *(write.destination for write in fusion.writes)])
    values = dict.fromkeys([*fusion.arguments, *(x for op in live for x in op.inputs + op.outputs)])
    kept = set(live)
    starts = [use for value in values for use in value.uses if use not in kept]
    for expr in list(walk(fusion, starts, direction=Direction.FORWARD)):
        if isinstance(expr, TensorOp) and expr not in kept:
            expr._detach()
