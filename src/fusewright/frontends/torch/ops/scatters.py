"""Writes at indices that a tensor holds. An index out of range raises as in eager.

Where each element can tell from a mask or from one index what becomes of it, the write is
elementwise. Any other is a scatter, which on a GPU is left to ATen.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.frontends.common.indices import are_adjacent, place
from fusewright.frontends.common.terms import Operand, Term, apply, forbid, where
from fusewright.frontends.torch.lowering import Call, Decline, call_of
from fusewright.frontends.torch.ops.indexing import unwrapped
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import DType, ops
from fusewright.ir.core.reducers import RUNNING

_KINDS = {"sum": "sum", "mean": "sum", "prod": "prod", "amax": "max", "amin": "min"}
_PLACES_PER_VALUE = 16

Places = Sequence[Term | int]


def _store(x: Term, places: Places, values: Term, kind: str | None = None) -> Term:
    """16-bit floats are added up in float32, which a few values for a large `x` do not repay."""
    call = call_of(x)
    call.require_cpu()
    is_arithmetic = kind in ("sum", "prod")
    if values.dtype is not x.dtype or not _fits(x, places, values):
        raise Decline
    if is_arithmetic and x.dtype is DType.BOOL:
        raise Decline
    if is_arithmetic and x.dtype.is_half:
        if call.is_less(values.count(values.axes()) * _PLACES_PER_VALUE, x.count(x.axes())):
            raise Decline
        x, values = x.wide, values.wide
    given = [at if isinstance(at, int) else at.tensor for at in places]
    return Term(x.context, ops.store_at(x.tensor, given, values.tensor, kind))


def _fits(x: Term, places: Places, values: Term) -> bool:
    """Whether the indices broadcast, and the values to them. The graph may not have asked."""
    for at, size in enumerate(values.shape):
        sizes = [x.shape[axis] for axis, place in enumerate(places) if place == at]
        sizes += (place.shape[at] for place in places if isinstance(place, Term))
        first, *others = [n for n in sizes if n.value != 1] or [size.fusion.size(1)]
        if not all(n.value == 1 or x.context.is_equal(n, first) for n in (size, *others)):
            return False
    return True


def _checked(index: Term, x: Term, axis: int) -> Term:
    return Term(x.context, ops.check_index(index.tensor, x.shape[axis]))


# `index_put`.


@formula("index_put _unsafe_index_put")
def _index_put(
    call: Call, x: Term, indices: Sequence[Term | None], value: Term, accumulate: bool
) -> Term:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if value.dtype is not x.dtype or not given:
        raise Decline
    if any(index.dtype not in (DType.INT32, DType.INT64) for index in given.values()):
        return _put_by_mask(call, x, indices, value, accumulate)
    axes, count = list(given), max(index.ndim for index in given.values())
    of_whole = place(x.ndim, axes, count, are_adjacent(axes)).of_whole
    if value.ndim > (rank := count + len(of_whole)):
        raise Decline
    places: dict[int, Term | int] = dict(of_whole)
    for axis, index in given.items():
        places[axis] = _checked(index, x, axis).with_rank(count).unsqueeze([*of_whole.values()])
    kind = "sum" if accumulate else None
    return _store(x, [places[axis] for axis in x.axes()], value.with_rank(rank), kind)


def _put_by_mask(
    call: Call, x: Term, indices: Sequence[Term | None], value: Term, accumulate: bool
) -> Term:
    """`x[mask] = number`."""
    *skipped, mask = indices
    is_masked = mask is not None and mask.dtype is DType.BOOL and all(i is None for i in skipped)
    if mask is None or not is_masked or value.ndim:
        raise Decline
    sizes = x.shape[len(skipped) :][: mask.ndim]
    if len(sizes) < mask.ndim or not all(map(call.is_equal, sizes, mask.shape)):
        raise Decline
    mask = mask.unsqueeze(range(mask.ndim, x.ndim - len(skipped)))
    return where(mask, x + value if accumulate else value, x)


# One index for each slice along an axis.


def _by_slices(x: Term, dim: int, index: Term, source: Term, kind: str | None) -> Term:
    if not x.ndim or source.ndim != x.ndim or source.dtype is not x.dtype:
        raise Decline
    axis, index = x.axis(dim), index.with_rank(1)
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    if len(shape) != x.ndim or not all(map(x.context.is_equal, source.shape, shape)):
        raise Decline
    places: list[Term | int] = list(x.axes())
    places[axis] = _checked(unwrapped(index), x, axis).along(axis, x.ndim)
    return _store(x, places, source, kind)


@formula("index_add.default")
def _index_add(call: Call, x: Term, dim: int, index: Term, source: Term, alpha: Any) -> Term:
    is_plain = type(alpha) in (int, float) and alpha == 1
    return _by_slices(x, dim, index, source if is_plain else source * alpha, "sum")


@formula("index_copy.default")
def _index_copy(call: Call, x: Term, dim: int, index: Term, source: Term) -> Term:
    if index.dtype is not DType.INT64:
        raise Decline
    return _by_slices(x, dim, index, source, None)


# One index for each element.


def _hits(x: Term, dim: int, index: Term, source: Any) -> Term | None:
    """For a scatter of one element into each line along `dim`: which elements those are."""
    axis = x.axis(dim)
    shape = [1 if at == axis else size for at, size in enumerate(x.shape)]
    for each in (index, source) if isinstance(source, Term) else (index,):
        if not x.ndim or each.ndim != x.ndim or not all(map(x.context.is_equal, each.shape, shape)):
            return None
    index = unwrapped(index)
    forbid(index >= x.shape[axis])
    return x.positions(axis).equals(index)  # type: ignore[no-any-return]


def _by_elements(x: Term, dim: int, index: Term, source: Operand) -> tuple[Places, Term]:
    """The index may be shorter than the source, and along its other axes than `x`."""
    call, values = call_of(x), source if isinstance(source, Term) else x.like(source)
    if not 0 < x.ndim == index.ndim or (isinstance(source, Term) and source.ndim != x.ndim):
        raise Decline
    shape, places = index.shape, list[Term | int]()
    for axis, stride in enumerate(call.node.args[2].meta["val"].stride()):
        limits = [*values.shape[axis : axis + 1], *([] if axis == x.axis(dim) else [x.shape[axis]])]
        if any(call.is_less(limit, shape[axis]) for limit in limits):
            raise Decline
        if values.ndim:
            values = values.window(axis, 0, shape[axis])
        is_whole = axis == x.axis(dim) or call.is_equal(shape[axis], x.shape[axis])
        places.append(axis if is_whole else index.positions(axis))
        if type(stride) is int and stride == 0:  # One index then serves a whole row.
            index = index.window(axis, 0, 1)
    places[x.axis(dim)] = _checked(unwrapped(index), x, x.axis(dim))
    return places, values.expand(shape)


@formula("scatter.src scatter.value")
def _scatter(call: Call, x: Term, dim: int, index: Term, source: Operand) -> Term:
    if (hits := _hits(x, dim, index, source)) is not None:
        return where(hits, source, x)
    return _store(x, *_by_elements(x, dim, index, source))


@formula("scatter_add")
def _scatter_add(call: Call, x: Term, dim: int, index: Term, source: Term) -> Term:
    if (hits := _hits(x, dim, index, source)) is not None:
        return where(hits, x + source, x)
    return _store(x, *_by_elements(x, dim, index, source), "sum")


@formula("scatter_reduce.two")
def _scatter_reduce(
    call: Call, x: Term, dim: int, index: Term, source: Term, reduce: str, include_self: bool
) -> Term:
    """Without `include_self`, a place starts from the identity. One with no value keeps `x`."""
    if reduce not in _KINDS:
        raise Decline
    kind, (places, values) = _KINDS[reduce], _by_elements(x, dim, index, source)
    if include_self and reduce != "mean":
        return _store(x, places, values, kind)
    identity = Term(
        call, ops.full([], call.fusion.constant(RUNNING[kind].identity[0](x.dtype), x.dtype))
    )
    totals = _store(x if include_self else identity.expand(x.shape), places, values, kind)
    counts = _counts(x, places, values)
    if reduce == "mean":
        divisors = (counts + int(include_self)).at_least(1).to(totals.dtype)
        totals = apply("divide" if x.dtype.is_float else "floor_divide", totals, divisors)
    return totals if include_self else where(counts > 0, totals.to(x.dtype), x)


def _counts(x: Term, places: Places, values: Term) -> Term:
    """How many values each place gets. It has size 1 along the axes that no index depends on."""
    indices = [at for at in places if isinstance(at, Term)]
    alike = [at for at in places if isinstance(at, int) and all(i.is_unit(at) for i in indices)]
    shapes = ([1 if at in alike else n for at, n in enumerate(each.shape)] for each in (x, values))
    zeros, ones = (indices[0].like(number).expand(shape) for number, shape in enumerate(shapes))
    return _store(zeros, places, ones, "sum")
