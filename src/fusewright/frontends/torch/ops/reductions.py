"""Sums, extremes, running totals, variances and norms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from fusewright.frontends.common import formulas, scans
from fusewright.frontends.common.terms import Term, apply, arange, where
from fusewright.frontends.torch.lowering import Call, Decline, call_of
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import DType, Reduction, ops
from fusewright.ir.core.reducers import ARG_REDUCERS

Dims = Sequence[int] | int | None

_MAX_PASSES, _MAX_PASSES_OF_LONG_ROWS = 8, 2
_LONG_ROW = 64  # From so many elements for each place, ATen's heap is seldom disturbed.
_LAST = 2**30  # Added to a position, it makes a label that loses every tie.


def _total(reduce: Callable[[Term, list[int]], Term]) -> Callable[..., Term]:
    """A reduction whose elements are first cast to the type of its result."""

    def lowering(call: Call, x: Term, dims: Dims = None, *keepdim: bool, dtype: Any = None) -> Term:
        return reduce(x.to(call.dtype).wide, x.axes(dims))

    return lowering


formula("sum")(_total(Term.sum))
formula("mean")(_total(Term.mean))
formula("nansum")(_total(lambda x, axes: where(apply("isnan", x), 0, x).sum(axes)))
formula("prod")(_total(lambda x, axes: x.reduce("prod", axes)))
formula("amax max.default")(_total(lambda x, axes: x.reduce("max", axes)))
formula("amin min.default")(_total(lambda x, axes: x.reduce("min", axes)))


@formula("aminmax")
def _aminmax(call: Call, x: Term, dim: Dims, keepdim: bool) -> list[Term]:
    return [x.reduce(kind, x.axes(dim)) for kind in ("min", "max")]


def _truth(kind: str) -> Callable[..., Term]:
    def lowering(call: Call, x: Term, dims: Dims = None, keepdim: bool = False) -> Term:
        return x.to(DType.BOOL).reduce(kind, [] if dims == [] else x.axes(dims))

    return lowering


formula("any")(_truth("or"))
formula("all")(_truth("and"))
formula("count_nonzero")(lambda call, x, dims: x.to(DType.BOOL).to(call.dtype).sum(x.axes(dims)))


formula("max.dim")(lambda call, x, dim, keepdim: formulas.located("max", x, x.axes(dim)))
formula("min.dim")(lambda call, x, dim, keepdim: formulas.located("min", x, x.axes(dim)))
formula("argmax")(lambda call, x, dim, keepdim: formulas.located("max", x, x.axes(dim))[1])
formula("argmin")(lambda call, x, dim, keepdim: formulas.located("min", x, x.axes(dim))[1])


@formula("topk.default")
def _topk(call: Call, x: Term, k: Any, dim: int, largest: bool, is_sorted: bool) -> list[Term]:
    """A pass over each row for each place. As in ATen, a NaN is larger than any number."""
    call.require_cpu()
    axis, kind = x.axis(dim), "max" if largest else "min"
    is_plain = x.ndim and x.dtype in (DType.FLOAT32, DType.FLOAT64) and not x.is_unit(axis)
    if not (
        is_plain and type(k) is int and k <= _MAX_PASSES and call.is_less(x.shape[axis], _LAST)
    ):
        raise Decline
    if k > _MAX_PASSES_OF_LONG_ROWS and not call.is_less(x.shape[axis], _LONG_ROW * k):
        raise Decline
    labels, worst = x.positions(axis).to(DType.INT32), -math.inf if largest else math.inf
    if not largest:
        is_nan = apply("isnan", x)
        x, labels = where(is_nan, worst, x), where(is_nan, labels + _LAST, labels)
    found, is_taken = [], None
    for _ in range(k):
        left = x, labels
        if is_taken is not None:
            left = where(is_taken, worst, x), where(is_taken, 2 * _LAST - 1, labels)
        best = ops.reduce_states(Reduction, [ARG_REDUCERS[kind]], [y.tensor for y in left], [axis])
        value, label = (Term(call, each).unsqueeze([axis]) for each in best)
        is_taken = labels.equals(label) if is_taken is None else is_taken | labels.equals(label)
        found.append((where(label >= _LAST, math.nan, value), label & (_LAST - 1)))
    places, results = arange(call, k).along(axis, x.ndim), list(found[0])
    for place, pair in enumerate(found[1:], 1):
        results = [where(places.equals(place), *each) for each in zip(pair, results, strict=True)]
    return results


def _running(total: Callable[[Term, int], Any]) -> Callable[..., Any]:
    def lowering(call: Call, x: Term, dim: int, dtype: Any = None) -> Any:
        call.require_cpu()
        if call.dtype is DType.BOOL:
            raise Decline
        return total(x.to(call.dtype).wide.with_rank(1), x.axis(dim))

    return lowering


def _carried(kind: str, x: Term, axis: int) -> Term:
    """ATen carries a float32's total in float64, and a 16-bit float's in float32."""
    is_single = call_of(x).dtype is DType.FLOAT32
    return scans.scan(kind, x.to(DType.FLOAT64) if is_single else x, axis)


formula("cumsum.default")(_running(functools.partial(_carried, "sum")))
formula("cumprod.default")(_running(functools.partial(_carried, "prod")))
formula("logcumsumexp.default")(_running(scans.logsumexp))
formula("cummax.default")(_running(functools.partial(scans.located, "max")))
formula("cummin.default")(_running(functools.partial(scans.located, "min")))


@formula("var_mean")
def _var_mean(call: Call, x: Term, dims: Dims, correction: Any, keepdim: bool) -> list[Term]:
    axes = x.axes(dims)
    mean, _, squares = formulas.moments(x.wide, axes)
    freedom = squares.like(x.count(axes)) - (1 if correction is None else correction)
    return [squares / freedom.at_least(0), mean]


@formula("std_mean")
def _std_mean(*args: Any, **options: Any) -> list[Term]:
    variance, mean = _var_mean(*args, **options)
    return [variance.sqrt(), mean]


formula("var")(lambda *args, **options: _var_mean(*args, **options)[0])
formula("std")(lambda *args, **options: _std_mean(*args, **options)[0])


@formula("logsumexp")
def _logsumexp(call: Call, x: Term, dims: Dims, keepdim: bool) -> Any:
    return formulas.logsumexp(x.to(call.dtype).wide, x.axes(dims))


@formula("linalg_vector_norm")
def _norm(call: Call, x: Term, order: Any, dims: Dims = None, *keepdim: bool, dtype: Any) -> Any:
    if not isinstance(order, int | float):
        raise Decline
    return formulas.vector_norm(x.to(call.dtype).wide, order, x.axes(dims))
