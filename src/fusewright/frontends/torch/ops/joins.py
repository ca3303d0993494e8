"""Ops that put a tensor beside or inside another: joins, pads, and the gradients of slices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from fusewright.frontends.common import formulas
from fusewright.frontends.common.terms import Operand, Term, where
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.registry import formula
from fusewright.frontends.torch.ops.views import position
from fusewright.ir import ops
from fusewright.ir.ops import Size

_MAX_PIECES = 16
"""A kernel tests each element against every piece's edges, so ATen copies more than these."""


def concatenate(pieces: Sequence[Term], axis: int, extent: Size) -> Term:
    if len(pieces) > _MAX_PIECES:
        raise Decline
    if len(pieces) == 1:
        return pieces[0]
    return Term(pieces[0].context, ops.concatenate([x.tensor for x in pieces], axis, extent))


def _padded(x: Term, axis: int, start: Size, size: Size, fill: Operand = 0) -> Term:
    shape = [*x.shape[:axis], size, *x.shape[axis + 1 :]]
    return x.like(fill).expand(shape).updated(axis, start, x)


@formula("cat")
def _cat(call: Call, pieces: Sequence[Term], dim: int) -> Term:
    return concatenate([x.to(call.dtype) for x in pieces], pieces[0].axis(dim), call.shape[dim])


@formula("stack")
def _stack(call: Call, pieces: Sequence[Term], dim: int) -> Term:
    return _cat(call, [x.unsqueeze([dim % len(call.shape)]) for x in pieces], dim)


@formula("roll")
def _roll(call: Call, x: Term, shifts: Sequence[Size], dims: Sequence[int]) -> Term:
    y = x if dims and x.ndim else x.reshape([x.count(x.axes())])
    for shift, dim in zip(shifts, dims or [0], strict=True):
        axis, size, shift = y.axis(dim), y.shape[dim], call.fusion.size(shift)
        if call.is_less(shift, 0):  # A kernel's `//` is for sizes, which are not negative.
            shift += (shift * -1).ceil_div(size) * size
        shift -= shift // size * size
        if call.is_less(0, shift):
            pieces = y.window(axis, size - shift, shift), y.window(axis, 0, size - shift)
            y = concatenate(pieces, axis, size)
    return y.reshape(x.shape)


# Writing into a slice, and the gradient of reading one.


@formula("slice_scatter")
def _slice_scatter(
    call: Call, x: Term, part: Term, dim: int, start: Size | None, end: Any, step: Size
) -> Term:
    return x.updated(x.axis(dim), position(x, x.axis(dim), start), part, step)


@formula("select_scatter")
def _select_scatter(call: Call, x: Term, part: Term, dim: int, index: Size) -> Term:
    return _slice_scatter(call, x, part.unsqueeze([x.axis(dim)]), dim, index, None, 1)


@formula("slice_backward")
def _slice_backward(call: Call, grad: Term, shape: Any, *window: Any) -> Term:
    return _slice_scatter(call, grad.like(0).expand(call.shape), grad, *window)


@formula("select_backward")
def _select_backward(call: Call, grad: Term, shape: Any, dim: int, index: Size) -> Term:
    return _select_scatter(call, grad.like(0).expand(call.shape), grad, dim, index)


# Pads.


def _sides(x: Term, widths: Sequence[Size]) -> Iterator[tuple[int, Size, Size]]:
    """Each axis that is padded, with the widths before and after it."""
    for at, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        if before != 0 or after != 0:
            yield x.ndim - 1 - at, before, after


@formula("constant_pad_nd")
def _constant_pad(call: Call, x: Term, widths: Sequence[Size], fill: Operand) -> Term:
    """A negative width cuts."""
    for axis, *sides in _sides(x, widths):
        head, tail = (call.fusion.size(n) * -1 if call.is_less(n, 0) else 0 for n in sides)
        if not call.is_less(0, kept := x.shape[axis] - head - tail):
            return x.like(fill)
        x = x.window(axis, head, kept)
        x = _padded(x, axis, 0 if head else sides[0], call.shape[axis], fill)
    return x


def _edges(call: Call, size: Size, before: Size, after: Size) -> Iterator[tuple[Size, Size, bool]]:
    """For each side that has a pad: where what it copies starts, its width, and whether it is the
    first. A reflection copies as much as it is wide, and a replication one element."""
    if call.is_less(before, 0) or call.is_less(after, 0):
        raise Decline
    size, reflects = call.fusion.size(size), _reflects(call)
    if call.is_less(0, before):
        yield int(reflects), before, True
    if call.is_less(0, after):
        yield size - 1 - (after if reflects else 0), after, False


def _reflects(call: Call) -> bool:
    return "reflection" in call.node.target.name()


_COPYING_PADS = [f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)]


@formula(" ".join(_COPYING_PADS))
def _copying_pad(call: Call, x: Term, widths: Sequence[Size]) -> Term:
    for axis, before, after in _sides(x, widths):
        pieces = [x]
        for start, width, is_first in _edges(call, x.shape[axis], before, after):
            edge = x.window(axis, start, width if _reflects(call) else 1).flip(axis)
            edge = edge.expand([*x.shape[:axis], width, *x.shape[axis + 1 :]])
            pieces.insert(0 if is_first else len(pieces), edge)
        x = concatenate(pieces, axis, call.shape[axis])
    return x


@formula(" ".join(f"{name}_backward" for name in _COPYING_PADS))
def _copying_pad_backward(call: Call, grad: Term, x: Term, widths: Sequence[Size]) -> Term:
    grad = grad.wide
    for axis, before, after in _sides(x, widths):
        size = x.shape[axis]
        edges = list(_edges(call, size, before, after))
        total = grad.window(axis, before, size)
        for start, width, is_first in edges:
            edge = grad.window(axis, 0 if is_first else size + before, width)
            edge = edge.flip(axis) if _reflects(call) else edge.sum([axis])
            total += _padded(edge, axis, start, size)
        grad = total
    return grad


# Triangles.


def _triangle(call: Call, x: Term, comparison: str, offset: Size) -> Term:
    rows, columns = x.shape[-2:]
    offset = call.fusion.size(offset).at_least(rows * -1).at_most(columns)
    return where(formulas.diagonal_test(call, comparison, rows, columns, offset), x, 0)


formula("tril")(lambda call, x, offset: _triangle(call, x, "greater_equal", offset))
formula("triu")(lambda call, x, offset: _triangle(call, x, "less_equal", offset))
