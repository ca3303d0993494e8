"""Writes matmuls out as sums of products, which kernels can run, unless a library is quicker."""

from __future__ import annotations

from collections.abc import Callable

from fusewright.ir import Expand, Matmul, Scalar, TensorOp, TensorView, ops
from fusewright.ir.products import has_kernel, is_blas, is_huge, product
from fusewright.ir.queries.kinds import viewed

_MIN_SYMMETRIC_WORK = 2**24

IsPositive = Callable[[Scalar], bool]


def write_out(op: TensorOp, is_positive: IsPositive) -> list[TensorView] | None:
    """A rule for `sweep`."""
    if not isinstance(op, Matmul) or not has_kernel(op.output.dtype):
        return None
    (_, a), (_, b) = op.operands
    declines = op.may_use_numpy and (_is_symmetric(a, b, is_positive) or is_huge(a, b, is_positive))
    return None if declines else [product(a, b)]


def drop_repeats(op: TensorOp) -> list[TensorView] | None:
    """A rule for `sweep`. An operand that is repeated for each of a batch is packed only once."""
    if not isinstance(op, Matmul) or op.source.ndim != op.operands[1][1].ndim:
        return None
    operands = [x for _, x in op.operands]
    for at, (x, other) in enumerate((operands, operands[::-1])):
        if isinstance(x.op, Expand):
            pairs = zip(x.op.source.axes, x.axes, other.axes, strict=True)
            repeated = [
                place < x.ndim - 2 and not theirs.is_broadcast
                for place, (old, new, theirs) in enumerate(pairs)
                if old.is_broadcast and not new.is_broadcast
            ]
            if all(repeated):
                operands[at] = x.op.source
                return [ops.matmul(operands[0], operands[1], op.may_use_numpy)]
    return None


def _is_symmetric(a: TensorView, b: TensorView, is_positive: IsPositive) -> bool:
    """NumPy has BLAS compute only half of `x @ x.T`."""
    if not is_blas(a, b) or viewed(a)[0] is not viewed(b)[0] or a.shape != b.shape[::-1]:
        return False
    if a is b or 1 in (a.shape[0].value, a.shape[1].value):
        return False
    return is_positive(a.shape[-2] * a.shape[-2] * a.shape[-1] - _MIN_SYMMETRIC_WORK)
