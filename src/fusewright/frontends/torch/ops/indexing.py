"""Reads at indices that a tensor holds, and searches. An index out of range raises as in eager."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.frontends.common.indices import are_adjacent
from fusewright.frontends.common.terms import Operand, Term, where
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import DType, ops

_OUT_OF_RANGE = 2**63 - 1


def unwrapped(index: Term) -> Term:
    """The IR's lookups count a negative index from the end, but most of ATen's refuse it."""
    if index.dtype not in (DType.INT32, DType.INT64):
        raise Decline
    index = index.to(DType.INT64)
    return where(index < 0, _OUT_OF_RANGE, index)


def take(x: Term, axis: int, index: Term) -> Term:
    return Term(x.context, ops.index_select(x.tensor, unwrapped(index).tensor, axis))


def gather(x: Term, axis: int, index: Term) -> Term:
    return Term(x.context, ops.gather(x.tensor, unwrapped(index).tensor, axis))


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
    at = axes[0] if are_adjacent(axes) else 0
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


def _bisect(call: Call, table: Term, keys: Term, is_right: bool) -> Term:
    """As in ATen, what is found in a table that is not sorted is undefined."""
    call.require_cpu()
    if table.dtype is not keys.dtype or table.dtype is DType.BOOL or not table.ndim:
        raise Decline
    rank = max(keys.ndim, 1)
    table, keys = table.wide.with_rank(rank), keys.wide.with_rank(rank)
    return Term(call, ops.bisect(table.tensor, keys.tensor, "right" if is_right else "left"))


@formula("searchsorted.Tensor")
def _searchsorted(
    call: Call, table: Term, keys: Term, out_int32: bool, right: bool, side: Any, sorter: Any
) -> Term:
    if sorter is not None:
        raise Decline
    return _bisect(call, table, keys, right or side == "right")


@formula("bucketize.Tensor")
def _bucketize(call: Call, x: Term, edges: Term, out_int32: bool, right: bool) -> Term:
    if edges.ndim != 1:
        raise Decline
    return _bisect(call, edges, x, right)
