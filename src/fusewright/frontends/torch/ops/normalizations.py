"""Softmax, and the layer, group and batch norms, with their gradients.

The three norms differ only in their axes. An RMS norm is one op only on a GPU.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright.frontends.common import formulas
from fusewright.frontends.common.convolution import in_groups
from fusewright.frontends.common.terms import Term, limits_of, settled, where
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import ops

# Softmax.


@formula("_softmax")
def _softmax(call: Call, x: Term, dim: int, to_float: bool) -> Term:
    return formulas.softmax(x.to(call.dtype).wide, x.axes(dim))[0]


@formula("_safe_softmax")
def _safe_softmax(call: Call, x: Term, dim: int, dtype: Any) -> Term:
    """A row that is all masked gives zeros."""
    shares, peak = formulas.softmax(x.to(call.dtype).wide, x.axes(dim))
    return where(peak.equals(-math.inf), 0, shares)


@formula("_log_softmax")
def _log_softmax(call: Call, x: Term, dim: int, to_float: bool) -> Any:
    return formulas.log_softmax(x.to(call.dtype).wide, x.axes(dim))


@formula("_softmax_backward_data")
def _softmax_backward(call: Call, grad: Term, y: Term, dim: int, dtype: Any) -> Any:
    grad, y = grad.wide, y.wide
    return y * (grad - (grad * y).sum(y.axes(dim)))


@formula("_log_softmax_backward_data")
def _log_softmax_backward(call: Call, grad: Term, y: Term, dim: int, dtype: Any) -> Any:
    grad = grad.wide
    return grad - y.wide.exp() * grad.sum(y.axes(dim))


# What the norms share. The *scale* is the reciprocal of the standard deviation.


def _affine(x: Term, weight: Term | None, bias: Term | None = None) -> Any:
    x = x if weight is None else x * weight.wide
    return x if bias is None else x + bias.wide


def _by_channel(x: Term, *vectors: Term | None) -> list[Any]:
    return [None if vector is None else vector.wide.along(1, x.ndim) for vector in vectors]


def _gradients(
    grad: Term,
    x: Term,
    statistics: Sequence[Term],
    weight: Term | None,
    axes: Sequence[int],
    shared: Sequence[int],
) -> list[Term]:
    """Of `x`, the weight and the bias.

    The mean and the scale were taken along `axes`, and the weight is repeated along `shared`.
    """
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    mean, scale = (each.wide.reshape(kept) for each in statistics)
    grad, y = grad.wide, (x.wide - mean) * scale
    of_weight, of_bias = (grad * y).sum(shared), grad.sum(shared)
    of_y = _affine(grad, weight)
    if axes == shared:  # The weight is constant along the axes, so the same two sums will do.
        totals = [_affine(total, weight) for total in (of_weight, of_bias)]
    else:
        totals = [(of_y * y).sum(axes), of_y.sum(axes)]
    slope, offset = (total / x.count(axes) for total in totals)
    return [(of_y - offset - y * slope) * scale, of_weight, of_bias]


# Layer norm and RMS norm.


@formula("native_layer_norm")
def _layer_norm(call: Call, x: Term, shape: Any, weight: Any, bias: Any, eps: Any) -> list[Term]:
    y, mean, scale, _ = formulas.standardized(x.wide, x.axes()[-len(shape) :], eps)
    return [_affine(y, weight, bias), mean, scale]


@formula("native_layer_norm_backward")
def _layer_norm_backward(
    call: Call, grad: Term, x: Term, shape: Any, mean: Term, scale: Term, weight: Any, *rest: Any
) -> list[Term]:
    axes, cut = x.axes(), x.ndim - len(shape)
    return _gradients(grad, x, (mean, scale), weight, axes[cut:], axes[:cut])


@formula("_fused_rms_norm.default")
def _rms_norm(call: Call, x: Term, shape: Any, weight: Any, eps: Any) -> list[Term]:
    x = x.wide
    eps = limits_of(x.dtype).eps if eps is None else eps
    scale = 1 / ((x * x).mean(x.axes()[-len(shape) :]) + eps).sqrt()
    return [_affine(x * scale, weight), scale]


@formula("_fused_rms_norm_backward")
def _rms_norm_backward(
    call: Call, grad: Term, x: Term, shape: Any, scale: Term, weight: Any, mask: Any
) -> list[Term]:
    axes, cut = x.axes(), x.ndim - len(shape)
    scale = scale.wide.reshape([*x.shape[:cut], *[1] * len(shape)])
    y, of_y = x.wide * scale, _affine(grad.wide, weight)
    return [(of_y - y * (of_y * y).mean(axes[cut:])) * scale, (grad.wide * y).sum(axes[:cut])]


# Group norm. The axis of channels is split in two: the groups, and the channels of one.


def _by_group(x: Term, vector: Term | None) -> Term | None:
    return None if vector is None else vector.reshape([*x.shape[1:3], *[1] * (x.ndim - 3)])


@formula("native_group_norm")
def _group_norm(call: Call, x: Term, weight: Any, bias: Any, *options: Any) -> list[Term]:
    *_, groups, eps = options
    if _has_channels_last(call):
        return _group_norm_by_channel(x.wide, groups, eps, *_by_channel(x, weight, bias))
    z = in_groups(x, groups)
    y, mean, scale, _ = formulas.standardized(z.wide, z.axes()[2:], eps)
    return [_affine(y, _by_group(z, weight), _by_group(z, bias)).reshape(x.shape), mean, scale]


@formula("native_group_norm_backward")
def _group_norm_backward(
    call: Call, grad: Term, x: Term, mean: Term, scale: Term, weight: Any, *options: Any
) -> list[Term]:
    *_, groups, _ = options
    if _has_channels_last(call):
        statistics = [_for_channels(x, each.wide) for each in (mean, scale)]
        (weight,) = _by_channel(x, weight)
        return _gradients_by_channel(grad.wide, x.wide, statistics, weight, groups)
    z, grad = in_groups(x, groups), in_groups(grad, groups)
    axes, shared = z.axes()[2:], [0, *z.axes()[3:]]
    of_x, *others = _gradients(grad, z, (mean, scale), _by_group(z, weight), axes, shared)
    return [of_x.reshape(x.shape), *others]


# With channels last, a group is a few lanes of each vector. So sums are first taken by channel.


def _has_channels_last(call: Call) -> bool:
    example = call.node.args[0].meta["val"]
    is_image = example.is_cpu and example.ndim > 3
    return bool(is_image and statically_known_true(example.stride(1) == 1))


def _group_mean(x: Term, sums: Term, groups: int) -> Any:
    """From the sums of each channel of `x`."""
    return in_groups(sums, groups).mean([2]) / x.count(x.axes()[2:])


def _for_channels(x: Term, of_groups: Term) -> Term:
    """Stored, so that no kernel has to work out the group of each lane."""
    (batch, channels), groups = x.shape[:2], of_groups.shape[1]
    shape = batch, groups, settled(x.context, channels // groups)
    spread = of_groups.reshape([batch, groups, 1]).expand(shape)
    spread = spread.reshape([batch, channels, *[1] * (x.ndim - 2)])
    return Term(x.context, ops.segment_boundary(spread.tensor))


def _group_norm_by_channel(x: Term, groups: int, eps: Any, *affine: Any) -> list[Term]:
    pixels = x.axes()[2:]
    mean = _group_mean(x, x.sum(pixels), groups)
    deviations = x - _for_channels(x, mean)
    scale = 1 / (_group_mean(x, (deviations * deviations).sum(pixels), groups) + eps).sqrt()
    return [_affine(deviations * _for_channels(x, scale), *affine), mean, scale]


def _gradients_by_channel(
    grad: Term, x: Term, statistics: Sequence[Term], weight: Any, groups: int
) -> list[Term]:
    (mean, scale), pixels = statistics, x.axes()[2:]
    y = (x - mean) * scale
    sums = (grad * y).sum(pixels), grad.sum(pixels)
    slope, offset = (_for_channels(x, _group_mean(x, _affine(s, weight), groups)) for s in sums)
    return [(_affine(grad, weight) - offset - y * slope) * scale, *(s.sum([0]) for s in sums)]


# Batch norm.


@formula("_native_batch_norm_legit.no_stats _native_batch_norm_legit_functional")
def _batch_norm(call: Call, x: Term, *options: Any) -> list[Term]:
    """The result, the batch's mean and scale, and any new running mean and variance."""
    *vectors, is_training, momentum, eps = options
    if not is_training:
        raise Decline
    weight, bias, *running = _by_channel(x, *vectors)
    axes = [0, *x.axes()[2:]]
    y, mean, scale, squares = formulas.standardized(x.wide, axes, eps)
    momentum, variance = mean.like(momentum), squares / (mean.like(x.count(axes)) - 1)
    pairs = zip(running, (mean, variance), strict=False)
    updated = [new * momentum + old * (1 - momentum) for old, new in pairs]
    return [_affine(y, weight, bias), mean, scale, *updated]


@formula("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(call: Call, x: Term, *options: Any) -> list[Term]:
    """The result, the mean and the scale. On a CPU those two are empty."""
    *vectors, _, eps = options
    weight, bias, mean, variance = _by_channel(x, *vectors)
    scale = 1 / (variance + eps).sqrt()
    return [_affine((x.wide - mean) * _affine(scale, weight), None, bias), mean, scale]


@formula("native_batch_norm_backward")
def _batch_norm_backward(call: Call, grad: Term, x: Term, *options: Any) -> list[Term]:
    *vectors, is_training, eps, _ = options
    weight, old_mean, old_variance, *statistics = _by_channel(x, *vectors)
    axes = [0, *x.axes()[2:]]
    if is_training:
        return _gradients(grad, x, statistics, weight, axes, axes)
    scale = 1 / (old_variance + eps).sqrt()
    _, *others = _gradients(grad, x, (old_mean, scale), weight, axes, axes)
    return [grad.wide * _affine(scale, weight), *others]
