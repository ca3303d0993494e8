"""Losses and their gradients. Cross entropy comes as a log-softmax and an `nll_loss`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fusewright.frontends.common.terms import Term, forbid, where
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.activations import log_sigmoid
from fusewright.frontends.torch.ops.indexing import gather, take
from fusewright.frontends.torch.ops.promotion import pointwise
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import DType

_NONE, _MEAN = 0, 1  # The values of `reduction`; 2 is a sum.


def _reduced(losses: Term, reduction: int) -> Term:
    if reduction == _NONE:
        return losses
    return (losses.mean if reduction == _MEAN else losses.sum)(losses.axes())


def _spread(grad: Term, slopes: Term, reduction: int) -> Any:
    """The gradient of `_reduced`, given each loss's own slope."""
    return slopes * (grad / slopes.count(slopes.axes()) if reduction == _MEAN else grad)


def _distance(name: str, loss: Callable[..., Term], slope: Callable[..., Term]) -> None:
    """A loss that is a function of the error, and maybe of a width."""

    @pointwise(name, operands=2)
    def forward(x: Term, target: Term, reduction: int, *width: Any) -> Term:
        if width and not width[0] > 0:
            raise Decline
        return _reduced(loss(x - target, *width), reduction)

    @pointwise(f"{name}_backward", operands=3)
    def backward(grad: Term, x: Term, target: Term, reduction: int, *width: Any) -> Any:
        if width and not width[0] > 0:
            raise Decline
        return _spread(grad, slope(x - target, *width), reduction)


def _huber(error: Term, width: Any) -> Term:
    size = abs(error)
    return where(size < width, error * error * 0.5, (size - 0.5 * width) * width)


def _huber_slope(error: Term, width: Any) -> Any:
    return error.at_least(-width).at_most(width)


_distance("mse_loss", lambda error: error * error, lambda error: error * 2)
_distance("huber_loss", _huber, _huber_slope)
_distance("smooth_l1_loss", lambda e, w: _huber(e, w) / w, lambda e, w: _huber_slope(e, w) / w)


# Two classes.


def _weighted(x: Term, weight: Term | None) -> Any:
    return x if weight is None else x * weight


@pointwise("binary_cross_entropy")
def _binary(p: Term, target: Term, weight: Term | None, reduction: int) -> Term:
    if not all(map(p.context.is_equal, p.shape, target.shape)) or p.ndim != target.ndim:
        raise Decline
    forbid(~((p >= 0) & (p <= 1) & (target >= 0) & (target <= 1)))
    losses = (target - 1) * (-p).log1p().at_least(-100) - target * p.log().at_least(-100)
    return _reduced(_weighted(losses, weight), reduction)


@pointwise("binary_cross_entropy_backward")
def _binary_backward(grad: Term, p: Term, target: Term, weight: Any, reduction: int) -> Any:
    slopes = (p - target) / ((1 - p) * p).at_least(1e-12)
    return _spread(grad, _weighted(slopes, weight), reduction)


@pointwise("binary_cross_entropy_with_logits")
def _with_logits(x: Term, target: Term, weight: Any, positive: Any, reduction: int) -> Term:
    log_p, _ = log_sigmoid(x)
    log_p = log_p if positive is None else log_p * ((positive - 1) * target + 1)
    return _reduced(_weighted((1 - target) * x - log_p, weight), reduction)


@pointwise("soft_margin_loss")
def _soft_margin(x: Term, target: Term, reduction: int) -> Term:
    return _reduced((-x * target).exp().log1p(), reduction)


@pointwise("soft_margin_loss_backward")
def _soft_margin_backward(grad: Term, x: Term, target: Term, reduction: int) -> Any:
    return _spread(grad, -target * (-x * target).sigmoid(), reduction)


# Many classes. They lie along axis 1, or along the only axis.


def _targets(x: Term, target: Term, weight: Term | None, ignored: Any) -> tuple[Term, Term, Term]:
    """The classes, whether each counts, and their weights, all with the rank of `x`."""
    if target.ndim != x.ndim - 1 or target.dtype is not DType.INT64:
        raise Decline
    target = target.unsqueeze([min(target.ndim, 1)])
    counts = target.differs(ignored)
    target = where(counts, target, 0)
    weights = x.wide.like(1) if weight is None else take(weight, 0, target).wide
    return target, counts, where(counts, weights, 0)


@formula("nll_loss_forward nll_loss2d_forward")
def _nll_loss(
    call: Call, x: Term, target: Term, weight: Term | None, reduction: int, ignored: Any
) -> list[Any]:
    """The loss, and the total weight."""
    target, counts, weights = _targets(x, target, weight, ignored)
    losses = where(counts, -gather(x, min(x.ndim - 1, 1), target).wide * weights, 0)
    if reduction == _NONE and x.ndim > 1:
        return [losses, 0]
    loss, total = (each.sum(x.axes()) for each in (losses, weights))
    return [loss / total if reduction == _MEAN else loss, total]


@formula("nll_loss_backward nll_loss2d_backward")
def _nll_loss_backward(call: Call, grad: Term, x: Term, target: Term, *options: Any) -> Term:
    """The forward pass has checked the classes."""
    weight, reduction, ignored, total = options
    target, counts, weights = _targets(x, target, weight, ignored)
    grad = grad.wide.reshape(target.shape if reduction == _NONE else [])
    grad = where(counts, -weights * (grad / total.wide if reduction == _MEAN else grad), 0)
    return where(x.positions(min(x.ndim - 1, 1)).equals(target), grad, 0)
