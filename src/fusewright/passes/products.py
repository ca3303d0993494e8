"""Writes matmuls out as sums of products, which kernels can run, unless a library is quicker."""

from __future__ import annotations

from collections.abc import Callable

from fusewright.ir import Matmul, Scalar, TensorOp, TensorView
from fusewright.ir.products import has_kernel, library_wins, product


def write_out(op: TensorOp, is_positive: Callable[[Scalar], bool]) -> list[TensorView] | None:
    """A rule for `sweep`."""
    if not isinstance(op, Matmul) or not has_kernel(op.output.dtype):
        return None
    (_, a), (_, b) = op.operands
    return None if library_wins(a, b, is_positive) else [product(a, b)]
