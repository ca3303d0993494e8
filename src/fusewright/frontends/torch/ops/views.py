"""Views and copies. A kernel computes none of them: each only changes the index that is read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusewright.frontends.common.terms import Term, settled
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import ops
from fusewright.ir.ops import Size


def position(x: Term, axis: int, index: Size | None) -> Size:
    """Where a slice starts: a negative index counts from the end, and stops at 0."""
    if index is None or not x.context.is_less(index, 0):
        return index or 0
    return (x.shape[axis] + (max(index, -(2**62)) if isinstance(index, int) else index)).at_least(0)


@formula("alias detach clone lift_fresh_copy expand _to_copy")
def _same(call: Call, x: Term, *args: Any, pin_memory: bool | None = None, **options: Any) -> Term:
    if pin_memory:
        raise Decline
    return x


@formula("copy")
def _copy(call: Call, x: Term, source: Term, non_blocking: bool) -> Term:
    return source


@formula("view.default _unsafe_view _reshape_alias squeeze")
def _reshape(call: Call, x: Term, *args: Any) -> Term:
    return x.reshape(call.shape)


formula("unsqueeze")(lambda call, x, dim: x.unsqueeze([dim % (x.ndim + 1)]))
formula("permute")(lambda call, x, dims: x.permute([x.axis(dim) for dim in dims]))
formula("t")(lambda call, x: x.permute(x.axes()[::-1]))


@formula("transpose")
def _transpose(call: Call, x: Term, one: int, other: int) -> Term:
    swaps = {x.axis(one): x.axis(other), x.axis(other): x.axis(one)}
    return x.permute([swaps.get(axis, axis) for axis in x.axes()])


@formula("slice")
def _slice(call: Call, x: Term, dim: int, start: Size | None, end: Any, step: Size) -> Term:
    axis = x.axis(dim)
    return x.window(axis, position(x, axis, start), call.shape[axis], step)


@formula("select")
def _select(call: Call, x: Term, dim: int, index: Size) -> Term:
    return x.select(x.axis(dim), position(x, x.axis(dim), index))


@formula("split unsafe_split split_with_sizes")
def _split(call: Call, x: Term, sizes: Any, dim: int) -> list[Term | None]:
    pieces: list[Term | None] = []
    start = call.fusion.size(0)
    for result in call.results:
        pieces.append(result and x.window(x.axis(dim), start, result.shape[dim]))
        start += result.shape[dim] if result else 0
    return pieces


@formula("unbind")
def _unbind(call: Call, x: Term, dim: int) -> list[Term]:
    return [x.select(x.axis(dim), at) for at in range(len(call.results))]


@formula("flip")
def _flip(call: Call, x: Term, dims: Sequence[int]) -> Term:
    if dims:
        for axis in x.axes(dims):
            x = x.flip(axis)
    return x


@formula("repeat")
def _repeat(call: Call, x: Term, counts: Sequence[Size]) -> Term:
    """Each axis that repeats gets a new one in front, with which it is then merged."""
    x, counts = x.with_rank(len(counts)), [settled(call, count) for count in counts]
    shape = [size for pair in zip(counts, x.shape, strict=True) for size in pair]
    return x.unsqueeze(range(0, len(shape), 2)).expand(shape).reshape(call.shape)


@formula("diagonal")
def _diagonal(call: Call, x: Term, offset: int, one: int, other: int) -> Term:
    pair, length = (x.axis(one), x.axis(other)), call.shape[-1]
    x = x.window(pair[0], max(-offset, 0), length).window(pair[1], max(offset, 0), length)
    rest = [axis for axis in x.axes() if axis not in pair]
    if length == 1:
        return x.permute([*rest, *pair])
    terms = [[len(rest) if axis in pair else rest.index(axis)] for axis in x.axes()]
    return Term(call, ops.restride(x.tensor, terms, [length]))
