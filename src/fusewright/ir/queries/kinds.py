"""Which kind of operation an expr is, and which of them a fusion has."""

from __future__ import annotations

from typing import TypeVar

from fusewright.ir.core import exprs
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.nodes import Expr, Val, expect
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.core.tensor import TensorView

E = TypeVar("E", bound=Expr)


def ops_of(fusion: Fusion, *kinds: type[E]) -> list[E]:
    """The live exprs of these classes, producers first."""
    _check_classes(kinds)
    return [expr for expr in expect(fusion, Fusion).exprs if isinstance(expr, kinds)]


def is_used_by(value: Val, *kinds: type[Expr]) -> bool:
    """Whether some use of `value` is of one of these classes."""
    _check_classes(kinds)
    return any(isinstance(use, kinds) for use in expect(value, Val).uses)


def is_reduction(expr: Expr | None) -> bool:
    """Whether it is a plain, grouped or Welford reduction. A matmul is not one."""
    return isinstance(_optional(expr), exprs.Reduction)


def reductions(fusion: Fusion) -> list[exprs.Reduction]:
    """The live reductions, producers first."""
    return ops_of(fusion, exprs.Reduction)


def reduction_init(tensor: TensorView) -> Scalar | None:
    """The value that this output of a reduction or a matmul starts from."""
    op = expect(tensor, TensorView).op
    if isinstance(op, exprs.Reduction):
        starts = [start for reducer in op.reducers for start in reducer.identity]
        return tensor.fusion.constant(starts[op.outputs.index(tensor)](tensor.dtype), tensor.dtype)
    return tensor.fusion.constant(0, tensor.dtype) if isinstance(op, exprs.Matmul) else None


def is_pointwise(expr: Expr | None) -> bool:
    """Whether each element is made from the operands' elements at the same index."""
    kinds = exprs.Elementwise, exprs.Cast, exprs.Check, exprs.SegmentBoundary
    return is_plain_copy(expr) or isinstance(expr, (*kinds, exprs.MaskedCopy))


def is_plain_copy(expr: Expr | None) -> bool:
    """Whether it is a copy that neither permutes nor marks a segment boundary."""
    copy = _optional(expr)
    return isinstance(copy, exprs.Copy) and copy.output.root_domain == copy.output.logical_domain


def is_segment_boundary(expr: Expr | None) -> bool:
    """Whether it is the copy that keeps its producers and its consumers in different kernels."""
    return isinstance(_optional(expr), exprs.SegmentBoundary)


def reshapes(fusion: Fusion) -> list[exprs.Reshape]:
    """The live reshapes that split or merge some axis."""
    found = ops_of(fusion, exprs.Reshape)
    return [op for op in found if set(op.output.root_domain) != set(op.output.logical_domain)]


def has_uniform_outputs(expr: Expr) -> bool:
    """Whether all its outputs line up axis for axis. Those of a host op need not."""
    return len(expect(expr, Expr).outputs) == 1 or not isinstance(expr, exprs.HostOp)


def cast_widths(op: exprs.Cast) -> tuple[int, int]:
    """The bytes in an element before and after a cast."""
    return expect(op, exprs.Cast).source.dtype.itemsize, op.output.dtype.itemsize


def viewed(tensor: TensorView) -> tuple[TensorView, list[exprs.View]]:
    """The tensor that `tensor` is a view of, and the ops that lead from that one to it."""
    views = []
    while isinstance(tensor.op, exprs.View):
        views.append(tensor.op)
        tensor = tensor.op.source
    return tensor, views[::-1]


def read_by_host(tensor: TensorView) -> tuple[TensorView, list[exprs.View]]:
    """As `viewed`, but a tensor whose layout is set is read from an array of its own."""
    return viewed(tensor) if tensor.allocation is None else (tensor, [])


def _optional(expr: Expr | None) -> Expr | None:
    """An input has no definition, which is of no kind."""
    return expr if expr is None else expect(expr, Expr)


def _check_classes(kinds: tuple[type, ...]) -> None:
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Expr)):
            raise ValueError(f"{kind!r} is not a class of exprs")
