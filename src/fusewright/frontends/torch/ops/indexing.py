"""Reads and writes at indices that a tensor holds. An index out of range raises as in eager.

A kernel writes each element of its result once. So a write is lowered only where each element can
tell, from a mask or from one index, what becomes of it. A general scatter runs in ATen.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.frontends.common.terms import Operand, Term, forbid, where
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import DType, ops

_OUT_OF_RANGE = 2**63 - 1


def _unwrapped(index: Term) -> Term:
    """The IR's lookups count a negative index from the end, but most of ATen's refuse it."""
    if index.dtype not in (DType.INT32, DType.INT64):
        raise Decline
    index = index.to(DType.INT64)
    return where(index < 0, _OUT_OF_RANGE, index)


def take(x: Term, axis: int, index: Term) -> Term:
    return Term(x.context, ops.index_select(x.tensor, _unwrapped(index).tensor, axis))


def gather(x: Term, axis: int, index: Term) -> Term:
    return Term(x.context, ops.gather(x.tensor, _unwrapped(index).tensor, axis))


formula("embedding")(lambda call, table, index, *options: take(table, 0, index))


@formula("index_select")
def _index_select(call: Call, x: Term, dim: int, index: Term) -> Term:
    return take(x.with_rank(1), x.axis(dim), index.with_rank(1))


@formula("gather")
def _gather(call: Call, x: Term, dim: int, index: Term, sparse_grad: bool) -> Term:
    """Along its other axes, the index may be shorter than `x`."""
    x, index = x.with_rank(1), index.with_rank(1)
    for axis in x.axes():
        if axis != x.axis(dim):
            x = x.window(axis, 0, index.shape[axis])
    return gather(x, x.axis(dim), index)


@formula("index.Tensor _unsafe_index.Tensor")
def _index(call: Call, x: Term, indices: Sequence[Term | None]) -> Term:
    """The indexed axes are merged into one, and their indices into an index of that."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype not in (DType.INT32, DType.INT64) for index in given.values()):
        raise Decline
    flat, *others = (index.to(DType.INT64) for index in given.values())
    axes, rest = list(given), [axis for axis in x.axes() if axis not in given]
    at = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # If they are apart, they go first.
    if others:
        flat, is_bad = _wrapped(flat, x.shape[axes[0]])
        for axis, other in zip(axes[1:], others, strict=True):
            other, is_outside = _wrapped(other, x.shape[axis])
            flat, is_bad = flat * x.shape[axis] + other, is_bad | is_outside
        flat = where(is_bad, _OUT_OF_RANGE, flat)
        sizes = [x.shape[axis] for axis in rest]
        x = x.permute([*rest[:at], *axes, *rest[at:]]).reshape(
            [*sizes[:at], x.count(axes), *sizes[at:]]
        )
    return Term(call, ops.index_select(x.tensor, flat.tensor, at))


def _wrapped(index: Term, size: Operand) -> tuple[Term, Term]:
    """The index counted from the start, and whether it is out of range."""
    index = where(index < 0, index + size, index)
    return index, (index < 0) | (index >= size)


@formula("index_put _unsafe_index_put")
def _index_put(
    call: Call, x: Term, indices: Sequence[Term | None], value: Term, accumulate: bool
) -> Term:
    """`x[mask] = number`."""
    *skipped, mask = indices
    is_masked = mask is not None and mask.dtype is DType.BOOL and all(i is None for i in skipped)
    if mask is None or not is_masked or value.ndim or value.dtype is not x.dtype:
        raise Decline
    sizes = x.shape[len(skipped) :][: mask.ndim]
    if len(sizes) < mask.ndim or not all(map(call.is_equal, sizes, mask.shape)):
        raise Decline
    mask = mask.unsqueeze(range(mask.ndim, x.ndim - len(skipped)))
    return where(mask, x + value if accumulate else value, x)


def _hits(x: Term, dim: int, index: Term, source: Any) -> Term:
    """For a scatter of one element into each line along `dim`: which elements those are."""
    axis = x.axis(dim)
    shape = [1 if at == axis else size for at, size in enumerate(x.shape)]
    for each in (index, source) if isinstance(source, Term) else (index,):
        if not x.ndim or each.ndim != x.ndim or not all(map(x.context.is_equal, each.shape, shape)):
            raise Decline
    index = _unwrapped(index)
    forbid(index >= x.shape[axis])
    return x.positions(axis).equals(index)  # type: ignore[no-any-return]


@formula("scatter.src scatter.value")
def _scatter(call: Call, x: Term, dim: int, index: Term, source: Operand) -> Term:
    return where(_hits(x, dim, index, source), source, x)


@formula("scatter_add")
def _scatter_add(call: Call, x: Term, dim: int, index: Term, source: Term) -> Term:
    return where(_hits(x, dim, index, source), x + source, x)
