"""The workloads as a PyTorch user writes them, with the library's fused ops where it has one."""

import functools
import math

import torch
from torch.nn import functional

from benchmarks import workloads
from benchmarks.workloads import GROUPS, HEADS


def adam_step(weight, gradient, momentum, power):
    momentum = torch.lerp(momentum, gradient, 0.1)
    power = torch.addcmul(0.999 * power, gradient, gradient, value=0.001)
    denominator = (power / (1 - 0.999**10)).sqrt_().add_(1e-8)
    return weight.addcdiv(momentum, denominator, value=-1e-3 / (1 - 0.9**10)), momentum, power


def normal_cdf(x):
    """NumPy's approximation, and not `torch.special.ndtr`, so that all do the same arithmetic."""
    density = (-0.5 * x.square()).exp() / math.sqrt(2 * math.pi)
    tail = density * workloads.normal_tail((1 + 0.2316419 * x.abs()).reciprocal())
    return torch.where(x > 0, 1 - tail, tail)


def black_scholes(spot, strike, years, rate=0.03, volatility=0.25):
    spread = volatility * years.sqrt()
    d1 = ((spot / strike).log() + rate * years) / spread + 0.5 * spread
    discounted = strike * (-rate * years).exp()
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - spot + discounted


def cross_entropy(logits, labels):
    log_probabilities = logits.log_softmax(-1)
    return log_probabilities, functional.nll_loss(log_probabilities, labels)


def add_layernorm(x, residual, scale, shift):
    return functional.layer_norm(x + residual, scale.shape, scale, shift)


def layernorm_bwd(gradient, x, mean, inverse_std, scale):
    shift = scale  # Only its shape is read.
    if x.is_cuda and x.itemsize == 2:  # ATen takes the statistics as its forward pass gives them.
        mean, inverse_std = mean.float(), inverse_std.float()
    return torch.ops.aten.native_layer_norm_backward(
        gradient, x, scale.shape, mean, inverse_std, scale, shift, output_mask=[True] * 3
    )


def split_heads(projected, bias):
    return (projected + bias).unflatten(1, (HEADS, -1)).transpose(0, 1).contiguous()


def rope(x, cosines, sines):
    first, second = x.tensor_split([x.shape[1] // 2], dim=1)
    return cosines * x + sines * torch.cat((-second, first), dim=1)


WORKLOADS = {
    "bias_gelu": lambda x, bias: functional.gelu(x + bias, approximate="tanh"),
    "silu_mul": lambda gate, value: functional.silu(gate) * value,
    "adam_step": adam_step,
    "black_scholes": black_scholes,
    "column_sum": lambda values, weights: torch.sum(values * weights, dim=0),
    "logistic_loss": functional.binary_cross_entropy_with_logits,
    "pairwise_distances": lambda points, others: (points[:, None] - others).square().sum(-1).sqrt(),
    "softmax": lambda logits: logits.softmax(-1),
    "masked_softmax": lambda scores, visible: torch.where(
        visible, scores * 0.125, -math.inf
    ).softmax(-1),
    "cross_entropy": cross_entropy,
    "add_layernorm": add_layernorm,
    "rmsnorm": lambda x, scale: functional.rms_norm(x, scale.shape, scale, eps=1e-6),
    "group_norm": lambda x, scale, shift: functional.group_norm(x, GROUPS, scale, shift),
    "layernorm_bwd": layernorm_bwd,
    "standardize": lambda samples: (samples - samples.mean(0)) / samples.std(0, correction=0),
    "transpose_add": lambda x, flipped: (x + flipped.T).relu(),
    "split_heads": split_heads,
    "merge_heads": lambda heads, residual: residual + heads.transpose(0, 1).flatten(1),
    "rope": rope,
    # Slices and arithmetic are spelled alike in both libraries.
    "laplacian": workloads.laplacian,
    "heat_3d": workloads.heat_3d,
    "matmul": torch.matmul,
    "linear_gelu": lambda x, w, bias: functional.gelu(torch.addmm(bias, x, w), approximate="tanh"),
    "attention": functional.scaled_dot_product_attention,
    "causal_attention": functools.partial(functional.scaled_dot_product_attention, is_causal=True),
}
