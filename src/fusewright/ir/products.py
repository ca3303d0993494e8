"""Matmul and attention as reductions, which any scheduler can run and two run well."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fusewright.ir import ops
from fusewright.ir.core.axis import IterDomain, Merge
from fusewright.ir.core.dtypes import Array, Constant, DType
from fusewright.ir.core.exprs import Cast, Elementwise, Factor, Reduction, Reshape, TensorOp
from fusewright.ir.core.reducers import REDUCERS, Arithmetic, Reducer
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.core.tensor import TensorView
from fusewright.ir.op_table.builder import V
from fusewright.ir.op_table.contracted import weight_unit

_MIN_HUGE_SIDE = 1536

MAX_FEATURES = 512
"""With more, a block of keys outgrows the cache. The scores are then stored, unless they would
take much more room than the values."""

PANEL_VECTORS = 3, 2
"""A right operand that lies in panels so many vectors wide is read in place. The first is best."""


def lowest(dtype: DType) -> Constant:
    """The least finite float."""
    return float(np.finfo(dtype.numpy).min)


def _add(code: Arithmetic[V], left: Sequence[V], right: Sequence[V]) -> list[V]:
    return [code.apply("dot_add", left[0], right[0])]


def _larger(code: Arithmetic[V], left: Sequence[V], right: Sequence[V]) -> list[V]:
    return [code.apply("where", code.apply("greater", right[0], left[0]), right[0], left[0])]


def _rescale(code: Arithmetic[V], left: Sequence[V], right: Sequence[V]) -> list[V]:
    """The side with the lower peak is scaled down to the other's.

    The left is a running total, so its peak is never -inf. A peak of +inf gives a NaN.
    """
    apply, dtype = code.apply, left[0].dtype
    one, unit = code.constant(1, dtype), code.constant(1 / weight_unit(dtype), dtype)
    is_left = apply("greater", left[0], right[0])
    peak = apply("where", is_left, left[0], right[0])
    gap = apply("add", apply("subtract", left[0], peak), apply("subtract", right[0], peak))
    scale = apply("multiply", apply("softmax_weight", gap), unit)
    left_weight = apply("multiply", left[1], apply("where", is_left, one, scale))
    right_weight = apply("multiply", right[1], apply("where", is_left, scale, one))
    weight = apply("add", left_weight, right_weight)
    inverse = apply("divide", one, apply("where", apply("less", weight, one), one, weight))
    shares = (
        apply("multiply", mean, apply("multiply", each, inverse))
        for mean, each in ((left[2], left_weight), (right[2], right_weight))
    )
    return [peak, weight, apply("add", *shares)]


def _rescaled(states: Sequence[Array], axes: tuple[int, ...]) -> list[Any]:
    peaks, weights, means = states
    peak = peaks.max(axes, keepdims=True, initial=lowest(DType.of(peaks.dtype)))
    weights = weights * np.exp(peaks - peak)
    weight = weights.sum(axes, keepdims=True)
    mean = (weights / np.maximum(weight, 1) * means).sum(axes)
    return [peak.squeeze(axes), weight.squeeze(axes), mean]


_SUM = REDUCERS["sum"]

DOT = Reducer("dot", _SUM.identity, _add, _SUM.reference)
"""A sum that stays in its own precision, as in BLAS, and may take in the multiply before it."""

ONLINE_SOFTMAX = Reducer("attention", (lowest, *_SUM.identity * 2), _rescale, _rescaled, cost=32)
"""The peak of the scores, the sum of the weights `exp(score - peak)`, and the weighted mean.

A weighted sum could overflow where the mean does not. The peak's own weight is 1, so the sum of the
weights is below 1 only if it is 0.
"""

CAUSAL_SOFTMAX = replace(ONLINE_SOFTMAX)
"""The same, where a key that comes after the query has no weight, and need not be looked at."""

PEAK = replace(REDUCERS["max"], combine=_larger, cost=1)
"""A maximum that may miss a NaN, since that score's weight will be a NaN all the same."""


def has_kernel(dtype: DType) -> bool:
    return dtype.kind in "fiu"


def product(a: TensorView, b: TensorView) -> TensorView:
    """`ops.matmul` in a form that kernels can run. 16-bit floats are summed as float32."""
    (left, right), depth = ops.line_up(a, b)
    if left.ndim == 1:  # As long as an array, so it needs the care that a sum gets.
        return ops.multiply_out(a, b)
    return ops.cast(dot(factor(left), factor(right), depth), a.dtype)


def dot(
    left: TensorView, right: TensorView, *axes: int, multiply: str = "dot_multiply"
) -> TensorView:
    terms = ops.elementwise(multiply, left, right)
    return ops.reduce_states(Reduction, [DOT], [terms], axes)[0]


def attend(scores: TensorView, values: TensorView, is_causal: bool = False) -> list[TensorView]:
    """`softmax(scores) @ values` as the states of `ONLINE_SOFTMAX`, each of the result's shape.

    If all of a row's scores are -inf, its weight is 0, and so is its mean of finite values.
    """
    (scores, values), keys = ops.line_up(scores, values)
    is_flat = any(axis.is_broadcast for axis in scores.axes[-3:-1])  # They are a row or a column.
    queries, features = scores.shape[-3], values.shape[-1]
    excess = (features - MAX_FEATURES).at_most(features * 2 - queries)
    if is_flat or scores.fusion.shapes.is_positive(excess):
        return _in_steps(scores, factor(values), keys)
    states: list[ops.Operand] = [scores, scores.fusion.constant(1, scores.dtype), factor(values)]
    return ops.reduce_states(
        Reduction, [CAUSAL_SOFTMAX if is_causal else ONLINE_SOFTMAX], states, [keys]
    )


def _in_steps(scores: TensorView, values: TensorView, keys: int) -> list[TensorView]:
    floor = scores.fusion.constant(lowest(scores.dtype), scores.dtype)
    peak = ops.elementwise("maximum", ops.reduce("max", scores, [keys]), floor)
    shifted = ops.elementwise("subtract", scores, ops.broadcast(peak, [keys]))
    weights = ops.elementwise("exp", shifted)
    weight = ops.reduce("sum", weights, [keys])
    shares = ops.elementwise("multiply", weights, ops.broadcast(inverse_weight(weight), [keys]))
    mean = dot(factor(shares), values, keys)
    return [*(ops.expand(x, mean.shape) for x in (peak, weight)), mean]


def inverse_weight(weight: TensorView) -> TensorView:
    """The factor from a weighted sum to its mean. With no weight, the sum stays as it is."""
    one = weight.fusion.constant(1, weight.dtype)
    divisor = ops.elementwise("where", ops.elementwise("less", weight, one), one, weight)
    return ops.elementwise("divide", one, divisor)


def factor(x: TensorView) -> TensorView:
    result = TensorView(x.fusion, x.dtype, map(IterDomain, x.shape))
    Factor([x], [result])
    return result


def repeat(x: TensorView, axis: int, times: Scalar, extent: Scalar) -> TensorView:
    """Each position of `axis` so many times, up to `extent`. This undoes a schedule's split."""
    shape = [times if at == axis + 1 else None for at in range(x.ndim + 1)]
    x = ops.expand(ops.broadcast(x, [axis + 1]), shape)
    root = list(map(IterDomain, x.shape))
    Merge(root[axis], root[axis + 1], whole := IterDomain(extent), exact=False)
    result = TensorView(x.fusion, x.dtype, root, [*root[:axis], whole, *root[axis + 2 :]])
    Reshape([x], [result])
    return result


def is_product(op: TensorOp | None) -> bool:
    """Not if an operand has turned out to hold one value, and has been folded to a scalar."""
    is_dot = isinstance(op, Reduction) and op.reducers == (DOT,)
    terms = op.source.op if op and is_dot else None
    is_of_two = isinstance(terms, Elementwise) and len(terms.operands) == 2
    return (
        is_of_two and terms is not None and terms.name in ("dot_multiply", "dot_pairs", "dot_quads")
    )


def is_attention(op: TensorOp | None) -> bool:
    return isinstance(op, Reduction) and op.reducers[0] in (ONLINE_SOFTMAX, CAUSAL_SOFTMAX)


def is_tiled(op: TensorOp | None) -> bool:
    """Whether it needs a tiling of its own, which suits no other reduction."""
    return is_product(op) or is_attention(op)


def is_huge(a: TensorView, b: TensorView, is_positive: Callable[[Scalar], bool]) -> bool:
    """Then BLAS gains by a further level of blocks, and an epilogue is too slight to matter."""
    if not is_blas(a, b):
        return False
    return is_positive(a.shape[-2].at_most(a.shape[-1]).at_most(b.shape[-1]) - _MIN_HUGE_SIDE)


def is_blas(a: TensorView, b: TensorView) -> bool:
    """A 16-bit operand would first have to be converted whole."""
    is_cast = any(isinstance(x.op, Cast) and x.op.source.dtype.bits < 32 for x in (a, b))
    return a.dtype in (DType.FLOAT32, DType.FLOAT64) and min(a.ndim, b.ndim) > 1 and not is_cast
