"""Sums, extremes, variances and norms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fusewright.frontends.common import formulas
from fusewright.frontends.common.terms import Term, apply, where
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import DType

Dims = Sequence[int] | int | None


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
