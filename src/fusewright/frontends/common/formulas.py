"""Functions that are made of several ops. Each works in the type of its operands.

A reduction keeps its axes, with size 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from fusewright.frontends.common.context import Context
from fusewright.frontends.common.terms import Operand, Term, apply, arange, where
from fusewright.ir import Fusion, Reduction, TensorView, ops
from fusewright.ir.core.reducers import ARG_REDUCERS
from fusewright.ir.ops import Size


def on_tensors(formula: Callable[..., Term], *arguments: Any) -> TensorView:
    """Call a formula with tensors in place of its terms, and a fusion in place of its context."""

    def wrapped(x: Any) -> Any:
        if isinstance(x, TensorView):
            return Term(Context(x.fusion), x)
        return Context(x) if isinstance(x, Fusion) else x

    return formula(*map(wrapped, arguments)).tensor


# Element by element.


def replace_nonfinite(x: Term, nan: Operand, highest: Operand, lowest: Operand) -> Term:
    y = where(x.equals(math.inf), highest, x)
    y = where(x.equals(-math.inf), lowest, y)
    return where(apply("isnan", x), nan, y)


def round_decimals(x: Term, scale: Operand, is_fraction: bool) -> Term:
    """To a multiple of `scale`, a power of ten, or of its reciprocal, which no float holds."""
    there, back = ("multiply", "divide") if is_fraction else ("divide", "multiply")
    return apply(back, apply("rint", apply(there, x, scale)), scale)


def diagonal_test(context: Context, name: str, rows: Size, columns: Size, offset: Size) -> Term:
    """A matrix of `row + offset` compared with `column`. The sum must not overflow."""
    shifted = arange(context, rows).along(0, 2) + offset
    return apply(name, shifted, arange(context, columns))


# Along some axes.


def located(kind: str, x: Term, axes: Sequence[int]) -> list[Term]:
    """The "max" or the "min", and the first flat index that has it. A NaN beats any number."""
    axes = [axis for axis in axes if not x.is_unit(axis)]
    labels = x.flat_positions(axes)
    if not axes:
        return [x, labels.expand(x.shape)]
    states = ops.reduce_states(Reduction, [ARG_REDUCERS[kind]], [x.tensor, labels.tensor], axes)
    return [Term(x.context, state).unsqueeze(axes) for state in states]


def moments(x: Term, axes: Sequence[int]) -> tuple[Term, Term, Term]:
    """The mean, the deviations from it, and the sum of their squares.

    It takes two passes. The mean square less the squared mean would take one, but it cancels.
    """
    mean = x.mean(axes)
    deviations = x - mean
    return mean, deviations, (deviations * deviations).sum(axes)


def standardized(x: Term, axes: Sequence[int], eps: Operand) -> tuple[Term, Term, Term, Term]:
    """The result, the mean, the reciprocal standard deviation and the sum of squared deviations."""
    mean, deviations, squares = moments(x, axes)
    scale = 1 / (squares / x.count(axes) + eps).sqrt()
    return deviations * scale, mean, scale, squares


def vector_norm(x: Term, order: float, axes: Sequence[int]) -> Any:
    if order == 0:
        return x.differs(0).to(x.dtype).sum(axes)
    if math.isinf(order) or x.count(axes) == 1:
        return abs(x).reduce("max" if order > 0 else "min", axes)
    if order == 1:
        return abs(x).sum(axes)
    if order == 2:
        return (x * x).sum(axes).sqrt()
    return apply("power", apply("power", abs(x), order).sum(axes), 1 / order)


def softmax(x: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    """And the peak. With that taken off, no exponential overflows."""
    peak = x.reduce("max", axes)
    weights = (x - peak).exp()
    return weights * (1 / weights.sum(axes)), peak


def log_softmax(x: Term, axes: Sequence[int]) -> Any:
    shifted = x - x.reduce("max", axes)
    return shifted - shifted.exp().sum(axes).log()


def logsumexp(x: Term, axes: Sequence[int]) -> Any:
    peak = x.reduce("max", axes)
    peak = where(apply("isinf", peak), 0, peak)
    return (x - peak).exp().sum(axes).log() + peak
