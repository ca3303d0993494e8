"""Activations and their gradients. At a kink or a NaN, each does as ATen's vector code does."""

from __future__ import annotations

import math
from typing import Any

from fusewright.frontends.common.terms import Term, apply, where
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.joins import concatenate
from fusewright.frontends.torch.ops.promotion import pointwise
from fusewright.frontends.torch.ops.registry import formula

# Made of straight lines.

pointwise("relu")(lambda x: x.at_least(0))
pointwise("threshold")(lambda x, limit, value: where(x <= limit, value, x))
pointwise("threshold_backward")(lambda grad, x, limit: where(x <= limit, 0, grad))
pointwise("leaky_relu _prelu_kernel")(lambda x, slope: where(x > 0, x, x * slope))
pointwise("hardtanh", operands=3)(lambda x, low, high: x.at_least(low).at_most(high))
pointwise("hardtanh_backward")(lambda grad, x, low, high: where((x > low) & (x < high), grad, 0))
pointwise("hardsigmoid")(lambda x: (x + 3).at_least(0).at_most(6) / 6)
pointwise("hardsigmoid_backward")(lambda grad, x: where(abs(x) < 3, grad * (1 / 6), 0))
pointwise("hardswish")(lambda x: x * (x + 3).at_least(0).at_most(6) / 6)


@pointwise("leaky_relu_backward")
def _leaky_relu_backward(grad: Term, x: Term, slope: Any, is_result: bool) -> Term:
    if is_result and slope < 0:
        raise Decline  # The sign of the operand is lost, and ATen says so.
    return where(x > 0, grad, grad * slope)


@pointwise("_prelu_kernel_backward")
def _prelu_backward(grad: Term, x: Term, slope: Term) -> tuple[Term, Term]:
    return where(x > 0, grad, grad * slope), where(x > 0, 0, grad * x)


@pointwise("hardswish_backward")
def _hardswish_backward(grad: Term, x: Term) -> Term:
    return where(x <= -3, 0, where(x >= 3, grad, grad * (x / 3 + 0.5)))


# Made of exponentials.


def _gated(value: Any, exponent: Term) -> Any:
    """value / (1 + exp(exponent)), which costs less than `sigmoid`."""
    return apply("rough_divide", value, 1 + exponent.exp())


pointwise("sigmoid_backward")(lambda grad, y: grad * (1 - y) * y)
pointwise("tanh_backward")(lambda grad, y: grad * (1 - y * y))
pointwise("silu")(lambda x: _gated(x, -x))
pointwise("mish")(lambda x: x * x.exp().log1p().tanh())
pointwise("log_sigmoid_backward")(lambda grad, x, buffer: grad * (-x).sigmoid())


@pointwise("silu_backward.default")
def _silu_backward(grad: Term, x: Term) -> Any:
    gate = _gated(1, -x)
    return grad * gate * (1 + x * (1 - gate))


@pointwise("mish_backward.default")
def _mish_backward(grad: Term, x: Term) -> Any:
    gate = x.exp().log1p().tanh()
    return grad * (gate + x * x.sigmoid() * (1 - gate * gate))


@pointwise("elu")
def _elu(x: Term, alpha: Any, scale: Any, input_scale: Any) -> Term:
    return where(x < 0, apply("expm1", x * input_scale) * (alpha * scale), x * scale)


@pointwise("celu")
def _celu(x: Term, alpha: Any) -> Term:
    if not alpha:
        raise Decline
    return _elu(x, alpha, 1, 1 / alpha)


@pointwise("elu_backward")
def _elu_backward(
    grad: Term, alpha: Any, scale: Any, input_scale: Any, is_result: bool, x: Term
) -> Term:
    if is_result and alpha < 0:
        raise Decline
    slope = x + alpha * scale if is_result else (x * input_scale).exp() * (alpha * scale)
    return where(x > 0, grad * scale, grad * input_scale * slope)


@pointwise("softplus")
def _softplus(x: Term, beta: Any, limit: Any) -> Term:
    scaled = x * beta
    return where(scaled > limit, x, scaled.exp().log1p() / beta)


@pointwise("softplus_backward")
def _softplus_backward(grad: Term, x: Term, beta: Any, limit: Any) -> Term:
    scaled = x * beta
    return where(scaled > limit, grad, grad * scaled.sigmoid())


@pointwise("log_sigmoid_forward")
def log_sigmoid(x: Term) -> tuple[Term, Term]:
    """And the buffer that ATen's backward pass takes."""
    small = (-abs(x)).exp()
    return x.at_most(0) - small.log1p(), small


# GELU is x P(x), where P is the normal distribution function, or is close to it.

_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _probability(x: Term, approximate: str) -> Any:
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which costs less.
        return _gated(1, x * (x * x * (-2 * _CUBIC) - 2 * _LINEAR))
    if approximate != "none":
        raise Decline
    return apply("erf", x * math.sqrt(0.5)) * 0.5 + 0.5


pointwise("gelu")(lambda x, approximate: x * _probability(x, approximate))


@pointwise("gelu_backward")
def _gelu_backward(grad: Term, x: Term, approximate: str) -> Any:
    p = _probability(x, approximate)
    if approximate == "tanh":
        density = p * (1 - p) * (x * x * (6 * _CUBIC) + 2 * _LINEAR)
    else:
        density = (x * x * -0.5).exp() * (_LINEAR / 2)
    return grad * (p + x * density)


# One half of an axis gates the other.


def _halves(x: Term, axis: int, size: Any) -> tuple[Term, Term]:
    return x.window(axis, 0, size).wide, x.window(axis, size, size).wide.sigmoid()


@formula("glu")
def _glu(call: Call, x: Term, dim: int) -> Any:
    value, gate = _halves(x, x.axis(dim), call.shape[dim])
    return value * gate


@formula("glu_backward")
def _glu_backward(call: Call, grad: Term, x: Term, dim: int) -> Term:
    value, gate = _halves(x, x.axis(dim), grad.shape[dim])
    gated = grad.wide * gate
    return concatenate([gated, gated * (1 - gate) * value], x.axis(dim), x.shape[dim])
