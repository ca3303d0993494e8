"""Makes host ops of the scans, indexed stores and searches, for which a GPU has no kernels.

The front ends leave those to CuPy or ATen. They come here if CPU arrays stand in for a GPU's.
"""

from __future__ import annotations

from typing import Any

from fusewright.ir import Scan, TensorOp, TensorView, ops
from fusewright.ir.core.exprs import Bisect, IndexedStore
from fusewright.ir.evaluation import apply_op


def as_host_op(op: TensorOp) -> list[TensorView] | None:
    """A rule for `sweep`."""
    if not isinstance(op, Scan | IndexedStore | Bisect):
        return None

    def run(*operands: Any) -> Any:
        return apply_op(op, list(operands), {})

    results = [(x.dtype, x.shape) for x in op.output.family]
    return ops.host_call(op.fusion, op.name, run, [x for _, x in op.operands], results)
