"""Maximum and average pooling, and their gradients. On a GPU they are left to ATen."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, cast

from fusewright.frontends.common.convolution import contracted
from fusewright.frontends.common.terms import Operand, Term, apply, arange, as_term, where
from fusewright.frontends.common.windows import Slide, folded, framed, taps, windows
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.convolutions import (
    MAX_WRITTEN_TAPS,
    fold_count,
    has_channels_last,
    slides_of,
)
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import DType
from fusewright.ir.ops import Size

_TINY, _WIDE_ROW = 2**11, 32

_MAX_SUMMED_TAPS = 9
"""A sum of more is not written out, but is a dot product with ones."""


def _rank(call: Call) -> int:
    return 3 if "3d" in call.node.target.name() else 2


def _slides(
    call: Call, shape: Sequence[Size], size: Any, stride: Any, padding: Any, dilation: Any = (1,)
) -> list[Slide]:
    """`shape` is that of the pooled tensor."""
    return slides_of(size, shape[-_rank(call) :], stride or size, dilation, padding)


def _even_slides(call: Call, x: Term, shape: Sequence[Size]) -> list[Slide]:
    """Those of adaptive pooling, if its windows are all of one size."""
    pairs = list(zip(x.shape[-_rank(call) :], shape[-_rank(call) :], strict=True))
    if not all(call.is_equal(extent // count * count, extent) for extent, count in pairs):
        raise Decline
    return _slides(call, shape, [extent // count for extent, count in pairs], None, [0])


def _tap_count(slides: Sequence[Slide]) -> int:
    return math.prod(cast(int, slide.size) for slide in slides)


def _starts(call: Call, slides: Sequence[Slide]) -> list[Term]:
    """Along each axis, where the windows begin. That may be in the padding."""
    return [
        arange(call, slide.length).along(axis, len(slides)) * slide.stride - slide.before
        for axis, slide in enumerate(slides)
    ]


def _require_gain(x: Term, loses: bool) -> None:
    """Where ATen's own loops are quicker, only a tiny tensor gains by saving their call."""
    if loses and x.context.is_less(_TINY, x.count(x.axes())):
        raise Decline


def _is_last(call: Call) -> bool:
    """ATen has vector code only for tensors whose channels are last."""
    return has_channels_last(call.node.args[0])


def _is_padded(slides: Sequence[Slide]) -> bool:
    return any(slide.before for slide in slides)


def _is_strided(slides: Sequence[Slide]) -> bool:
    return any(slide.stride > 1 for slide in slides)


def _with_taps(x: Term, slides: Sequence[Slide]) -> Term:
    return x.stored().unsqueeze(range(x.ndim, x.ndim + len(slides)))


def _folded(term: Any, parts: Sequence[Term], slides: Sequence[Slide], x: Term) -> Term:
    if fold_count(slides) > MAX_WRITTEN_TAPS:
        raise Decline
    return folded(term, [_with_taps(y, slides) for y in parts], slides, x.shape[-len(slides) :])


# The maximum.


def _maximum(call: Call, x: Term, slides: Sequence[Slide]) -> list[Term]:
    """And its position in the image: the first of several, but the last NaN."""
    if not x.dtype.is_float or _tap_count(slides) > MAX_WRITTEN_TAPS:
        raise Decline
    extents, count = x.shape[-len(slides) :], _tap_count(slides)
    needs_indices = any(user.args[1:] != (0,) and user.users for user in call.node.users)
    if _is_last(call):  # A padded copy takes as long as ATen, unless the windows overlap.
        are_apart = all(slide.stride >= cast(int, slide.size) for slide in slides)
        _require_gain(x, needs_indices or (_is_padded(slides) and (are_apart or count > 9)))
    else:
        _require_gain(x, needs_indices and count > 16)
    if call.is_less(2**30, x.count(x.axes()[-len(slides) :])):
        raise Decline

    def flat(position: Sequence[Any]) -> Any:
        pairs = zip(position, extents, strict=True)
        return functools.reduce(lambda total, pair: total * pair[1] + pair[0], pairs, zero)

    zero: Any = call.fusion.size(0)
    best, offset = x.wide.like(-math.inf), as_term(call, -1, DType.INT32)
    for tap, element in taps(framed(x, slides, -math.inf), slides):
        wins = (element.wide > best) | apply("isnan", element.wide)
        distance = flat([at * slide.dilation for at, slide in zip(tap, slides, strict=True)])
        best, offset = where(wins, element.wide, best), where(wins, distance, offset)
    # If all is -inf, it is the first tap that is not padding.
    zero, starts = as_term(call, 0, DType.INT64), _starts(call, slides)
    firsts = [
        start.at_least(apply("remainder", start, slide.dilation) if slide.dilation > 1 else 0)
        for start, slide in zip(starts, slides, strict=True)
    ]
    return [best, where(offset < 0, flat(firsts), flat(starts) + offset.to(DType.INT64))]


def _maximum_backward(
    call: Call, grad: Term, x: Term, slides: Sequence[Slide], indices: Term
) -> Term:
    """ATen scatters, which costs next to nothing. A gather keeps up if it only interleaves."""
    pairs = zip(slides, x.shape[-len(slides) :], strict=True)
    is_tiled = all(
        slide.size == slide.stride <= 2
        and not slide.before
        and call.is_equal(slide.length * slide.stride, extent)
        for slide, extent in pairs
    )
    _require_gain(x, not is_tiled or (call.is_less(x.shape[-1], _WIDE_ROW) and not _is_last(call)))

    def term(position: Term, share: Term, index: Term) -> Term:
        return where(index.equals(position), share.wide, 0)

    return _folded(term, [grad, indices], slides, x)


@formula("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(call: Call, x: Term, *options: Any) -> list[Term]:
    return _maximum(call, x, _slides(call, call.shape, *options[:4]))


@formula("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def _max_pool_backward(call: Call, grad: Term, x: Term, *options: Any) -> Term:
    return _maximum_backward(call, grad, x, _slides(call, grad.shape, *options[:4]), options[-1])


@formula("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Term, shape: Any) -> list[Term]:
    return _maximum(call, x, _even_slides(call, x, call.shape))


@formula("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def _adaptive_max_pool_backward(call: Call, grad: Term, x: Term, indices: Term) -> Term:
    return _maximum_backward(call, grad, x, _even_slides(call, x, grad.shape), indices)


# The average.


def _total(call: Call, x: Term, slides: Sequence[Slide]) -> Term:
    if not x.dtype.is_float:
        raise Decline
    if _is_last(call):
        _require_gain(x, _is_strided(slides) and (_is_padded(slides) or _tap_count(slides) > 9))
    else:
        _require_gain(x, _is_strided(slides) and _is_padded(slides) and len(slides) == 3)
    whole = framed(x, slides)
    if _tap_count(slides) <= _MAX_SUMMED_TAPS:
        return functools.reduce(operator.add, (each.wide for _, each in taps(whole, slides)))
    ones = x.wide.like(1).expand([slide.size for slide in slides]).copied()
    return contracted(windows(whole.wide, slides), ones, len(slides))


def _divisor(call: Call, x: Term, slides: Sequence[Slide], *options: Any) -> Operand:
    """What lies beyond the padding never counts."""
    rounds_up, counts_padding, given = options
    if _rank(call) == 3 and x.dtype.bits < 32:  # ATen refuses that.
        raise Decline
    if given is not None:
        if not isinstance(given, int) or not given:
            raise Decline
        return given
    if not rounds_up and (counts_padding or not _is_padded(slides)):
        return _tap_count(slides)
    lengths = []
    for start, slide, extent in zip(
        _starts(call, slides), slides, x.shape[-len(slides) :], strict=True
    ):
        margin = slide.before if counts_padding else 0
        length = (start + slide.size).at_most(extent + margin) - start.at_least(-margin)
        lengths.append(length.to(x.dtype.working))
    return cast(Term, functools.reduce(operator.mul, lengths))


def _average_backward(grad: Term, x: Term, slides: Sequence[Slide], divisor: Operand) -> Term:
    _require_gain(x, fold_count(slides) > (4 if _is_strided(slides) else 9))
    return _folded(lambda _, share: share, [grad.wide / divisor], slides, x)


@formula("avg_pool2d avg_pool3d")
def _avg_pool(call: Call, x: Term, *options: Any) -> Any:
    slides = _slides(call, call.shape, *options[:3])
    return _total(call, x, slides) / _divisor(call, x, slides, *options[3:])


@formula("avg_pool2d_backward avg_pool3d_backward")
def _avg_pool_backward(call: Call, grad: Term, x: Term, *options: Any) -> Term:
    slides = _slides(call, grad.shape, *options[:3])
    return _average_backward(grad, x, slides, _divisor(call, x, slides, *options[3:]))


@formula("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_avg_pool(call: Call, x: Term, shape: Any) -> Any:
    slides = _even_slides(call, x, call.shape)
    return _total(call, x, slides) / _tap_count(slides)


@formula("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def _adaptive_avg_pool_backward(call: Call, grad: Term, x: Term) -> Term:
    slides = _even_slides(call, x, grad.shape)
    return _average_backward(grad, x, slides, _tap_count(slides))
