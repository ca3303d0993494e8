"""Convolutions and their gradients, as sums of products over sliding windows.

An image is `[batch, channels, *positions]`. Weights are `[groups, outputs, inputs, *taps]`, with
the channels of one group. As in every framework, a convolution does not flip its weights.

A result whose layout is open gets its channels last, since the lanes go along those. So that is
how an image passes from one layer to the next, whatever layout the first was given.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.frontends.common.terms import Term, settled
from fusewright.frontends.common.windows import Slide, folded, framed, padded, taps, windows
from fusewright.ir import ops
from fusewright.ir.ops import Size
from fusewright.ir.products import dot, factor


def filtered(x: Term, weights: Term, counts: Sequence[Size]) -> Term:
    """The dot product of `weights`, which has the rank of `x`, with each window that it covers."""
    slides = [Slide(size, count) for size, count in zip(weights.shape, counts, strict=True)]
    return contracted(windows(x, slides), weights, x.ndim)


def convolved(x: Term, weights: Term, slides: Sequence[Slide], is_flipped: bool = False) -> Term:
    rank, groups = len(slides), weights.shape[0]
    if _is_depthwise(weights):
        weights = _channels_last(weights)
    patches = _patches(x, groups, slides)
    places, window = range(3, 3 + rank), range(3 + rank, patches.ndim)
    if is_flipped:
        for axis in window:
            patches = patches.flip(axis)
    patches = patches.permute([0, *places, 1, 2, *window]).unsqueeze([2 + rank])
    return _ungrouped(_channels_first(contracted(patches, weights, 1 + rank), 2))


def transposed(
    y: Term, weights: Term, slides: Sequence[Slide], shape: Sequence[Size], is_planar: bool
) -> Term:
    """The gradient of the image, whose positions have this `shape`, from that of the result.

    With a stride, most taps miss a given position. So what each window has for each of its taps is
    stored, and then folded. If it `is_planar`, that has its channels first.
    """
    rank, groups = len(slides), weights.shape[0]
    window = range(3, 3 + rank)
    if all(slide.stride == 1 for slide in slides):
        back = [slide.backward(extent) for slide, extent in zip(slides, shape, strict=True)]
        return convolved(y, weights.permute([0, 2, 1, *window]), back, is_flipped=True)
    if _is_depthwise(weights):
        y = y.stored().unsqueeze(range(y.ndim, y.ndim + rank))
        parts = [y, _channels_last(weights).select(1, 0).select(1, 0).unsqueeze(range(1, 1 + rank))]
        return folded(lambda _, left, right: left.wide * right, parts, slides, shape)
    weights = weights.permute([*window, 0, 2, 1])
    if not is_planar:
        weights = weights.copied([rank + 2, *range(rank + 2)])
    y = in_groups(y.wide, groups).permute([0, *window, 1, 2])
    shares = contracted(y.unsqueeze([*range(1 + rank, 1 + 2 * rank), 2 + 2 * rank]), weights, 1)
    shares = _channels_first(shares, 2)
    planes = [0, 1, 2, *range(3 + rank, shares.ndim), *window]
    shares = shares.copied(planes) if is_planar else shares.stored()
    return _ungrouped(folded(lambda _, share: share, [shares], slides, shape))


def weight_gradient(x: Term, grad: Term, groups: Size, slides: Sequence[Slide]) -> Term:
    """From the image and the gradient of the result."""
    rank = len(slides)
    places, window = range(3, 3 + rank), range(3 + rank, 3 + 2 * rank)
    patches = _patches(x, groups, slides).permute([1, 2, *window, 0, *places]).unsqueeze([1])
    grad = in_groups(grad, groups).permute([1, 2, 0, *places]).unsqueeze(range(2, 3 + rank))
    if grad.is_unit(1) and patches.is_unit(2):
        total = (patches * grad.wide).sum(range(3 + rank, patches.ndim))
        return _without_last(total, 1 + rank)
    return contracted(patches, grad.wide, 1 + rank)


def _is_depthwise(weights: Term) -> bool:
    return weights.is_unit(1) and weights.is_unit(2)


def _channels_last(weights: Term) -> Term:
    """Depthwise ones, in case the lanes go along the channels."""
    return weights.copied([*range(1, weights.ndim), 0])


def _patches(x: Term, groups: Size, slides: Sequence[Slide]) -> Term:
    """`[batch, groups, channels, *windows, *taps]`, as a view of an array with no edge to test."""
    if all(slide.size == 1 for slide in slides) and any(slide.stride > 1 for slide in slides):
        ((_, x),) = taps(padded(x, slides), slides)  # The pixels that it takes become one run.
        x, slides = x.wide.copied(), [Slide(1, slide.length) for slide in slides]
    return windows(in_groups(framed(x.wide, slides), groups), slides)


def contracted(left: Term, right: Term, count: int) -> Term:
    """The sum of their products along the last `count` axes."""
    right = right.with_rank(left.ndim)
    axes = [axis for axis in range(left.ndim - count, left.ndim) if not left.is_unit(axis)]
    if not axes:
        return _without_last(left * right, count)
    total = Term(left.context, dot(factor(left.tensor), factor(right.tensor), *axes))
    return _without_last(total, count - len(axes))


def _without_last(x: Term, count: int) -> Term:
    return Term(x.context, ops.squeeze(x.tensor, range(x.ndim - count, x.ndim)))


def _channels_first(x: Term, count: int) -> Term:
    cut = x.ndim - count
    return x.permute([0, *range(cut, x.ndim), *range(1, cut)])


def in_groups(x: Term, groups: Size) -> Term:
    """With its axis of channels split into groups."""
    batch, channels, *rest = x.shape
    return x.reshape([batch, groups, settled(x.context, channels // groups), *rest])


def _ungrouped(x: Term) -> Term:
    batch, groups, channels, *rest = x.shape
    return x.reshape([batch, groups * channels, *rest])
