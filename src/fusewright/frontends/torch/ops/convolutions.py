"""Convolutions, plain and transposed, and their gradients. On a GPU they are left to ATen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright.frontends.common import convolution
from fusewright.frontends.common.terms import Term, settled
from fusewright.frontends.common.windows import Slide
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.products import require_kernel
from fusewright.frontends.torch.ops.registry import formula
from fusewright.frontends.torch.values import leaves
from fusewright.ir import DType, Scalar
from fusewright.ir.ops import Size
from fusewright.targets import host_target

aten = torch.ops.aten

MAX_WRITTEN_TAPS = 49
"""Where there is code for each."""

_SMALL_STENCIL, _SMALL_PRODUCT = 2**20, 2**23
"""Up to so many terms, a call of oneDNN costs more than its work."""

_FEW_PIXELS, _LONG_DEPTH, _CACHED_ELEMENTS = 64, 512, 2**19


def slides_of(
    sizes: Sequence[Size], counts: Sequence[Size], *options: Sequence[Size]
) -> list[Slide]:
    """The `options` are the strides, dilations and paddings. One number may serve every axis."""
    rank = len(counts)
    if any(len(each) not in (1, rank) for each in (sizes, *options)):
        raise Decline
    sizes, *columns = (_constants([*each] * (rank // len(each))) for each in (sizes, *options))
    rows = zip(sizes, counts, *columns, strict=True)
    slides = [Slide(*row) for row in rows]
    if any(min(slide.stride, slide.dilation, slide.before + 1) < 1 for slide in slides):
        raise Decline
    return slides


def fold_count(slides: Sequence[Slide]) -> int:
    """How many windows may hold one position."""
    return math.prod(_constants([slide.backward(1).size for slide in slides]))


def _constants(sizes: Sequence[Size]) -> list[int]:
    values = [size.value if isinstance(size, Scalar) else size for size in sizes]
    if None in values:
        raise Decline
    return [int(value or 0) for value in values]


@formula("convolution")
def _convolution(call: Call, x: Term, weight: Term, bias: Term | None, *options: Any) -> Term:
    stride, padding, dilation, is_transposed, added, groups = options
    if not all(0 <= n < max(*steps) for n, *steps in zip(added, stride, dilation, strict=False)):
        raise Decline  # The graph has not asked.
    weights = _by_group(x, weight, groups, bias)
    counts = (x.shape if is_transposed else call.shape)[2:]
    slides = slides_of(weight.shape[2:], counts, stride, dilation, padding)
    _require_gain(call, x.shape[0], weights, slides, goes_back=is_transposed)
    if is_transposed:
        is_planar = not has_channels_last(call.node) and _is_returned(call.node)
        y = convolution.transposed(x, weights, slides, call.shape[2:], is_planar)
    else:
        y = convolution.convolved(x, weights, slides)
    return y if bias is None else y + bias.wide.along(1, y.ndim)


@formula("convolution_backward")
def _convolution_backward(
    call: Call, grad: Term, x: Term, weight: Term, *options: Any
) -> list[Term | None]:
    _, stride, padding, dilation, is_transposed, _, groups, _ = options
    weights = _by_group(x, weight, groups, grad)
    image, result = (grad, x) if is_transposed else (x, grad)
    slides = slides_of(weight.shape[2:], result.shape[2:], stride, dilation, padding)
    _require_gain(call, x.shape[0], weights, slides, goes_back=True)
    of_x = of_weight = None
    if call.results[0]:
        # The tensors that were saved have eager's layout, and this one will meet them.
        is_planar = not statically_known_true(call.node.meta["val"][0].stride(1) == 1)
        if is_transposed:
            of_x = convolution.convolved(grad, weights, slides)
        else:
            of_x = convolution.transposed(grad, weights, slides, x.shape[2:], is_planar)
        of_x = of_x.to(x.dtype).copied(x.axes() if is_planar else [0, *x.axes()[2:], 1])
    if call.results[1]:
        of_weight = convolution.weight_gradient(image, result, groups, slides).reshape(weight.shape)
    return [of_x, of_weight, grad.wide.sum([0, *grad.axes()[2:]])]


def _by_group(x: Term, weight: Term, groups: Size, other: Term | None) -> Term:
    dtypes = {each.dtype for each in (x, weight, other) if each is not None}
    if len(dtypes) > 1 or not x.dtype.is_float or x.ndim != weight.ndim:
        raise Decline
    require_kernel(x.tensor)
    if x.dtype is DType.FLOAT16 and host_target().has("avx512fp16"):  # oneDNN uses that.
        raise Decline
    channels, *rest = weight.shape
    (groups,) = _constants([groups])
    return weight.wide.reshape([groups, settled(x.context, channels // groups), *rest])


def has_channels_last(node: Any) -> bool:
    """In eager's layout, which is not always that of our kernels."""
    example = node.meta["val"]
    return bool(statically_known_true((example.stride(1) == 1) & (example.shape[1] > 1)))


def _is_returned(node: Any) -> bool:
    """Whether the graph returns or saves an image that is made of this one with no convolution."""
    found, rank = [node], node.meta["val"].ndim
    seen = set(found)
    for each in found:
        for user in each.users.keys() - seen:
            if user.op == "output":
                return True
            is_image = any(getattr(x, "ndim", 0) == rank for x in leaves(user.meta.get("val")))
            if is_image and user.target is not node.target:
                found.append(user)
                seen.add(user)
    return False


def _require_gain(
    call: Call, batch: Size, weights: Term, slides: Sequence[Slide], *, goes_back: bool
) -> None:
    """Decline what oneDNN does better. ATen gives it only float32.

    An op `goes_back` if it adds windows up into an image, as a transposed convolution does.
    """
    is_forward = call.node.target is aten.convolution.default
    image = call.node.args[0 if is_forward else 1]
    is_last = has_channels_last(image)  # Then it has no layout to convert.
    is_strided, rank = any(slide.stride > 1 for slide in slides), len(slides)
    folds = fold_count(slides) if goes_back and is_strided else 0
    if folds > MAX_WRITTEN_TAPS or (is_forward and goes_back and not is_strided):
        raise Decline
    groups, _, inputs, *sizes = weights.shape
    taps, one = math.prod(_constants(sizes)), call.fusion.size(1)
    pixels = math.prod((one * slide.length for slide in slides), start=one * batch)
    is_stencil = weights.is_unit(1)
    terms, least = (
        pixels * weights.count(weights.axes()),
        _SMALL_STENCIL if is_stencil else _SMALL_PRODUCT,
    )
    if image.meta["val"].dtype is not torch.float32 or taps == 1 or not call.is_less(least, terms):
        return
    is_tall = call.is_less(_FEW_PIXELS, pixels)  # Otherwise its time goes into reordering weights.
    if is_stencil and is_strided:  # Our padded copy takes longer than the sums.
        loses = taps > 9 or is_last
    elif is_stencil and is_last:
        loses = is_forward and call.is_less(_CACHED_ELEMENTS, pixels * groups)
    elif is_stencil:
        loses = is_forward and taps > 25 and weights.is_unit(2)
    elif rank == 3:
        loses = not folds
    else:  # Both run near the peak, and next to a long sum there is little to gain by fusing.
        is_long = not weights.is_unit(0) or call.is_less(_LONG_DEPTH, inputs * taps)
        loses = is_last and is_tall and is_long
    if loses or folds > 2**rank or (is_tall and _has_much_padding(call, slides)):
        raise Decline


def _has_much_padding(call: Call, slides: Sequence[Slide]) -> bool:
    """Whether over a fifth of the taps lie outside the image. oneDNN skips those."""
    whole = inside = call.fusion.size(1)
    for slide in slides:
        widths = range(slide.before, 0, -slide.stride)
        outside = 2 * sum(-(-width // slide.dilation) for width in widths)
        count = call.fusion.size(slide.length) * slide.size
        whole, inside = whole * count, inside * (count - outside)
    return call.is_less(inside * 5, whole * 4)
