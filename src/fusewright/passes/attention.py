"""Finds `softmax(scores) @ values` in the dataflow, and makes it one reduction over the keys.

The division by the row's sum may come before the matmul or after it, and so may a multiplication by
the reciprocal. Whatever made the scores from a matmul (a scale, a mask, a cap) is left as it is.
The weights may be either operand, as long as the matmul sums along the axis of the softmax.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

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


class _Softmax(NamedTuple):
    scores: TensorView
    views: list[TensorOp]
    """Those that lie between the softmax and the matmul."""


def fuse_attention(op: TensorOp) -> list[TensorView] | None:
    """A rule for `sweep`."""
    quotient = _quotient(op.output)
    matmul = quotient[0].op if quotient and _is_private(quotient[0], 1) else op
    if not isinstance(matmul, Matmul) or min(x.ndim for _, x in matmul.operands) < 2:
        return None
    (_, left), (_, right) = matmul.operands
    for weights, values, depth in (left, right, -1), (right, left, -2):
        if quotient:
            found = _softmax(weights, quotient[1], weights.ndim + depth, [])
        else:
            found = _divided(weights, weights.ndim + depth)
        if found and _suits(weights, values, matmul.output):
            scores = functools.reduce(_replayed, found.views, found.scores)
            if depth == -1:
                return [ops.cast(_attended(scores, values), op.output.dtype)]
            result = _turned(_attended(_turned(scores), _turned(values)))
            return [ops.cast(result, op.output.dtype)]
    return None


def _attended(scores: TensorView, values: TensorView) -> TensorView:
    """Weights can be narrowed, but scores cannot: only their differences are sure to be small."""
    dtype = max(scores.dtype.working, values.dtype.working, key=lambda each: each.bits)
    _, weight, mean = attend(ops.cast(scores, dtype), ops.cast(values, dtype))
    zero, nan = (scores.fusion.constant(number, dtype) for number in (0, math.nan))
    return ops.elementwise("where", ops.elementwise("equal", weight, zero), nan, mean)


def _turned(x: TensorView) -> TensorView:
    return ops.permute(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _suits(weights: TensorView, values: TensorView, result: TensorView) -> bool:
    """One query makes only a row of scores. Scores that several batches share are best stored."""
    real = [sum(not axis.is_broadcast for axis in x.axes) for x in (weights, result)]
    has_unit = any(axis.is_broadcast for axis in (*weights.axes[-2:], *result.axes[-2:]))
    return values.dtype.is_float and real[0] == real[1] and not has_unit


def _divided(weights: TensorView, axis: int) -> _Softmax | None:
    """Goes back to the division through casts, and through views that leave `axis` whole."""
    views: list[TensorOp] = []
    while _is_private(weights, 1) and isinstance(op := weights.op, View | Cast):
        places = [at for at, each in enumerate(op.lined_up(0)) if each is weights.axes[axis]]
        if len(places) != 1 or not op.source.dtype.is_float:
            return None
        if isinstance(op, View):
            views.insert(0, op)
        weights, axis = op.source, places[0]
        if weights.axes[axis].is_broadcast:
            return None
    quotient = _quotient(weights) if _is_private(weights, 1) else None
    return quotient and _softmax(*quotient, axis, views)


def _softmax(
    powers: TensorView, total: TensorView, axis: int, views: list[TensorOp]
) -> _Softmax | None:
    """If `powers` is `exp(x - max(x))`, and `x` is made element by element from a matmul."""
    if not _is_private(powers, 2) or not _is_total(total, "sum", powers, axis):
        return None
    shifted = _operands(powers, "exp")
    match shifted and _operands(_uncast(shifted[0]), "subtract"):
        case [TensorView() as scores, TensorView() as peak] if _is_total(peak, "max", scores, axis):
            return _Softmax(scores, views) if _follows_matmul(scores) else None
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
    if factors:
        for top, inverse in (factors, factors[::-1]):
            if isinstance(top, TensorView) and isinstance(inverse, TensorView):
                is_spread = isinstance(inverse.op, Broadcast)
                inner = inverse.op.source if isinstance(inverse.op, Broadcast) else inverse
                match _operands(inner, "reciprocal") or _operands(inner, "divide"):
                    case [TensorView() as y] | [Scalar(value=1), TensorView() as y]:
                        return top, _replayed(y, inverse.op) if is_spread and inverse.op else y
    return None


def _is_total(total: TensorView, kind: str, of: TensorView, axis: int) -> bool:
    """Whether `total` is that reduction of `of` along `axis`, which it keeps."""
    spread = _uncast(total).op
    if not isinstance(spread, Broadcast) or spread.positions != (axis,):
        return False
    op = _uncast(spread.source).op
    if not isinstance(op, Reduction) or op.name != kind or _uncast(op.source) is not _uncast(of):
        return False
    return [at for at, each in enumerate(op.output.root_domain) if each.is_reduction] == [axis]


def _replayed(source: TensorView, view: TensorOp) -> TensorView:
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
