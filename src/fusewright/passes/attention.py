"""Finds `softmax(scores) @ values` in the dataflow, and makes it one reduction over the keys.

The division by the row's sum may come before the matmul or after it, and so may a multiplication by
the reciprocal. Whatever made the scores from a matmul (a scale, a mask, a cap) is left as it is.
"""

from __future__ import annotations

from fusewright.ir import (
    Broadcast,
    Cast,
    Elementwise,
    Matmul,
    Reduction,
    Scalar,
    TensorOp,
    TensorView,
    Val,
    View,
    ops,
)
from fusewright.ir.products import attend

_MAX_SEARCHED = 64


def fuse_attention(op: TensorOp) -> list[TensorView] | None:
    """A rule for `sweep`."""
    if isinstance(op, Matmul):
        weights, views = _before_views(op.source)
        quotient = _quotient(weights) if _is_private(weights, 1) else None
        matmul, powers = op, quotient and quotient[0]
    else:
        quotient, views = _quotient(op.output), []
        if not (quotient and isinstance(quotient[0].op, Matmul) and _is_private(quotient[0], 1)):
            return None
        matmul, powers = quotient[0].op, quotient[0].op.source
    if not (
        quotient and powers and _is_private(powers, 2) and _is_total(quotient[1], "sum", powers)
    ):
        return None
    scores, (_, (_, values)) = _scores(powers), matmul.operands
    if scores is None or not _suits(matmul.source, values, matmul.output):
        return None
    for view in views:
        scores = _replayed(view, scores)
    _, weight, total = attend(ops.cast(scores, values.dtype.working), values)
    return [ops.cast(ops.elementwise("divide", total, weight), op.output.dtype)]


def _suits(weights: TensorView, values: TensorView, result: TensorView) -> bool:
    """One query makes only a row of scores. Scores that several batches share are best stored."""
    if min(weights.ndim, values.ndim) < 2 or not values.dtype.is_float:
        return False
    real = [sum(not axis.is_broadcast for axis in x.axes) for x in (weights, result)]
    matrices = *weights.axes[-2:], result.axes[-1]
    return real[0] == real[1] and not any(axis.is_broadcast for axis in matrices)


def _scores(powers: TensorView) -> TensorView | None:
    """The `x` of `exp(x - max(x))`, if it is made element by element from a matmul."""
    shifted = _operands(powers, "exp")
    match shifted and _operands(_uncast(shifted[0]), "subtract"):
        case [TensorView() as scores, TensorView() as peak] if _is_total(peak, "max", scores):
            return scores if _follows_matmul(scores) else None
    return None


def _follows_matmul(tensor: TensorView) -> bool:
    sources: list[TensorView] = [tensor]
    for source in sources:
        if isinstance(source.op, Elementwise | Cast | View) and len(sources) < _MAX_SEARCHED:
            sources += [x for _, x in source.op.operands if x not in sources]
    return any(isinstance(source.op, Matmul) for source in sources)


def _quotient(tensor: TensorView) -> tuple[TensorView, TensorView] | None:
    """The `x` and `y` of `x / y`, or of `x * (1 / y)`."""
    match _operands(tensor, "divide"):
        case [TensorView() as x, TensorView() as y]:
            return x, y
    factors = _operands(tensor, "multiply")
    for top, inverse in (factors, factors[::-1]) if factors else ():
        if isinstance(top, TensorView) and isinstance(inverse, TensorView):
            is_spread = isinstance(inverse.op, Broadcast)
            inner = inverse.op.source if isinstance(inverse.op, Broadcast) else inverse
            match _operands(inner, "reciprocal") or _operands(inner, "divide"):
                case [TensorView() as y] | [Scalar(value=1), TensorView() as y]:
                    return top, _replayed(inverse.op, y) if is_spread and inverse.op else y
    return None


def _is_total(total: TensorView, kind: str, of: TensorView) -> bool:
    """Whether `total` is that reduction of `of` along its last axis, which it keeps."""
    spread, last = _uncast(total).op, of.ndim - 1
    if not isinstance(spread, Broadcast) or spread.positions != (last,):
        return False
    op = _uncast(spread.source).op
    if not isinstance(op, Reduction) or op.name != kind or _uncast(op.source) is not _uncast(of):
        return False
    return [at for at, axis in enumerate(op.output.root_domain) if axis.is_reduction] == [last]


def _before_views(tensor: TensorView) -> tuple[TensorView, list[TensorOp]]:
    """Go back through casts, and through views that leave the last axis alone."""
    views: list[TensorOp] = []
    while _is_private(tensor, 1) and isinstance(op := tensor.op, View | Cast):
        if not (tensor.ndim and op.source.ndim) or op.lined_up(0)[-1] is not tensor.axes[-1]:
            break
        if op.source.axes[-1].is_broadcast or not op.source.dtype.is_float:
            break
        views, tensor = [op] * isinstance(op, View) + views, op.source
    return tensor, views


def _replayed(view: TensorOp, source: TensorView) -> TensorView:
    (twin,) = view.output.twins()
    twin.dtype = source.dtype
    type(view)([source, *view.inputs[1:]], [twin], view.parameter)
    return twin


def _uncast(tensor: Val) -> TensorView:
    """16-bit floats are widened to be reduced, and narrowed again."""
    assert isinstance(tensor, TensorView)
    while isinstance(tensor.op, Cast) and tensor.op.source.dtype.working is tensor.dtype.working:
        tensor = tensor.op.source
    return tensor


def _operands(tensor: TensorView, name: str) -> list[Val]:
    op = tensor.op
    return list(op.inputs) if isinstance(op, Elementwise) and op.name == name else []


def _is_private(tensor: TensorView, uses: int) -> bool:
    """If anything else needs the weights, they have to be stored all the same."""
    return len(tensor.uses) <= uses and tensor not in tensor.fusion.outputs
