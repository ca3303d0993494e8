"""Windows that slide over the last axes of a tensor, and the way back from them.

A *tap* is one place in a window. `windows` gives the taps axes of their own, to be reduced along.
`taps` gives a slice for each, to be combined elementwise, which suits a few of them. `folded` is
the adjoint of both. It is written as a gather: each element adds up what its windows hold for it.

`windows` and `taps` ask nothing about sizes, and take an operand that is padded already.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

from fusewright.frontends.common.context import Decline
from fusewright.frontends.common.terms import Term, settled
from fusewright.ir import Scalar, ops
from fusewright.ir.core.dtypes import Number
from fusewright.ir.ops import Size, Window


class Slide(NamedTuple):
    """Along one axis, tap `t` of window `o` is at `o * stride + t * dilation - before`."""

    size: Size
    length: Size
    """How many windows there are."""
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def span(self) -> Size:
        """From the first tap of a window to just past its last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def travel(self) -> Size:
        """The same for one tap, from the first window to the last."""
        return (self.length - 1) * self.stride + 1

    def backward(self, extent: Size) -> Slide:
        """For each of `extent` positions, the windows that may hold it, earliest first.

        The positions go in groups of `stride`, and those of a group get the same windows.
        """
        if self.stride > 1 and self.dilation > 1:
            raise Decline
        earliest = (cast(int, self.span) - 1 - self.before) // self.stride
        latest = (self.before + self.stride - 1) // self.stride
        size = (earliest + latest) // self.dilation + 1
        return Slide(size, (extent + (self.stride - 1)) // self.stride, 1, self.dilation, earliest)


def padded(x: Term, slides: Sequence[Slide], fill: Number = 0) -> Term:
    """So that the first window starts at 0, and the last has all its taps. It may be `x` itself."""
    context = x.context
    placement: list[tuple[Size, Size] | None] = [None] * x.ndim
    for axis, slide in _by_axis(x, slides):
        reach = context.fusion.size(slide.travel) + slide.span - 1
        if slide.before < 0:
            if not context.is_less(-slide.before, x.shape[axis]):
                raise Decline
            x = x.window(axis, -slide.before, x.shape[axis] + slide.before)
        if slide.before > 0 or context.is_less(x.shape[axis], reach):
            before = max(slide.before, 0)
            placement[axis] = before, reach.at_least(x.shape[axis] + before)
    if not any(placement):
        return x
    return Term(context, ops.pad(x.tensor, placement, context.fusion.constant(fill, x.dtype)))


def framed(x: Term, slides: Sequence[Slide], fill: Number = 0) -> Term:
    """`padded`, and in memory. A copy costs less than testing each tap against the edges."""
    whole = padded(x, slides, fill)
    return whole.stored() if whole is x else whole.copied()


def windows(x: Term, slides: Sequence[Slide]) -> Term:
    """`[..., *positions]` as `[..., *windows, *taps]`."""
    for axis, slide in _by_axis(x, slides):
        last, has_taps = x.ndim, not _is_one(slide.size)
        terms = [(at, last) if has_taps and at == axis else (at,) for at in range(last)]
        sizes = [slide.travel, slide.span] if has_taps else [1]
        x = Term(x.context, ops.restride(x.tensor, terms, sizes))
        x = _cut(x, axis, Window(0, slide.stride, slide.length))
        x = _cut(x, last, Window(0, slide.dilation, slide.size))
    return x


def taps(x: Term, slides: Sequence[Slide]) -> Iterator[tuple[tuple[int, ...], Term]]:
    """Each tap in C order, with its element of every window. The sizes have to be `int`s."""
    for tap in _places(slides):
        yield tap, _at_tap(x, slides, tap)


def folded(
    term: Callable[..., Term], parts: Sequence[Term], slides: Sequence[Slide], shape: Sequence[Size]
) -> Term:
    """At each position of `shape`, the sum of `term(position, *parts)` over the taps there.

    The parts broadcast to `[..., *windows, *taps]`, and `position` counts in C order. A `term` is
    also taken of parts that are all 0, and then has to be 0.
    """
    context, rank = parts[0].context, len(slides)
    # A position is a group and a place in it. The first picks the windows, and the second the taps.
    outer = [slide.backward(extent) for slide, extent in zip(slides, shape, strict=True)]
    outer = [back._replace(length=settled(context, back.length)) for back in outer]
    inner = [_in_group(slide, back) for slide, back in zip(slides, outer, strict=True)]
    whole, both = [*(x.length for x in slides), *(x.size for x in slides)], [*outer, *inner]
    parts = [padded(x.expand([*x.shape[: -2 * rank], *whole]), both) for x in parts]

    def elements(tap: Sequence[int]) -> list[Term]:
        mirrored = [cast(int, back.size) - 1 - at for back, at in zip(outer, tap, strict=True)]
        return [_at_tap(x, both, [*tap, *mirrored]) for x in parts]

    terms = list(map(elements, _places(outer)))
    model, first = terms[0][0], parts[0].ndim - 2 * rank
    position: Term | int = 0
    for axis, (slide, extent) in enumerate(zip(slides, shape, strict=True), first):
        along = model.positions(axis) * slide.stride + model.positions(axis + rank)
        position = along if isinstance(position, int) else position * extent + along
    total: Term = functools.reduce(operator.add, (term(position, *each) for each in terms))

    pairs = (at for axis in range(first, first + rank) for at in (axis, axis + rank))
    lengths = [back.length * slide.stride for slide, back in zip(slides, outer, strict=True)]
    total = total.permute([*range(first), *pairs]).reshape([*total.shape[:first], *lengths])
    for axis, extent in enumerate(shape, first):
        total = total.window(axis, 0, extent)
    return total


def _in_group(slide: Slide, back: Slide) -> Slide:
    """Along the taps: those that a group's places are in each of its windows, latest first."""
    before = (cast(int, back.span) - 1 - back.before) * slide.stride - slide.before
    if slide.stride == 1:
        return Slide(back.size, 1)
    return Slide(back.size, slide.stride, 1, slide.stride, before)


def _places(slides: Sequence[Slide]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(cast(int, slide.size)) for slide in slides))


def _at_tap(x: Term, slides: Sequence[Slide], tap: Sequence[int]) -> Term:
    for (axis, slide), at in zip(_by_axis(x, slides), tap, strict=True):
        x = _cut(x, axis, Window(at * slide.dilation, slide.stride, slide.length))
    return x


def _by_axis(x: Term, slides: Sequence[Slide]) -> Iterator[tuple[int, Slide]]:
    return enumerate(slides, x.ndim - len(slides))


def _cut(x: Term, axis: int, window: Window) -> Term:
    if x.context.fusion.size(window.extent) is x.shape[axis]:
        return x
    window = window._replace(step=1) if _is_one(window.extent) else window
    cuts = [window if at == axis else None for at in range(x.ndim)]
    return Term(x.context, ops.slice_(x.tensor, cuts))


def _is_one(size: Size) -> bool:
    return (size.value if isinstance(size, Scalar) else size) == 1
