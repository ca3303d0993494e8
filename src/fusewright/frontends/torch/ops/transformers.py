"""The one op in which `nn.TransformerEncoderLayer` does inference, as ops that fuse.

Its mask differs from that of the module's other path: any element that is not zero hides its key,
and none is added to a score.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_OF_SCORES, _OF_KEYS, _OF_HEADS = range(3)  # ATen's numbers for the types of mask.


def encoder_layer(
    x: Tensor,
    features: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    is_norm_first: bool,
    eps: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Any:
    parameters = in_weight, in_bias, out_weight, out_bias
    norms = (first_scale, first_shift), (second_scale, second_shift)
    others = *norms[0], *norms[1], up_weight, up_bias, down_weight, down_bias
    if not _is_usual(x, features, heads, *parameters, *others):
        return NotImplemented
    if (hidden := _hidden(x, heads, mask, mask_type)) is NotImplemented:
        return NotImplemented

    def attend(y: Tensor) -> Tensor:
        return _attend(y, heads, hidden, *parameters)

    def feed_forward(y: Tensor) -> Tensor:
        activate = functional.gelu if uses_gelu else functional.relu
        y = activate(functional.linear(y, up_weight, up_bias))
        return functional.linear(y, down_weight, down_bias)

    x = x.contiguous()
    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if is_norm_first:
            x = block(functional.layer_norm(x, [features], *norm, eps)) + x
        else:
            x = functional.layer_norm(block(x) + x, [features], *norm, eps)
    return x


def _is_usual(x: Tensor, features: int, heads: int, *parameters: Tensor) -> bool:
    """ATen has its own errors for the rest, and its own kernels for a GPU."""
    if x.is_nested or x.ndim != 3 or x.dtype not in _FLOATS:
        return False
    if not all(each.is_cpu and each.dtype is x.dtype for each in (x, *parameters)):
        return False
    shapes = x.shape[2:], parameters[0].shape, parameters[1].shape
    fits = shapes == ((features,), (3 * features, features), (3 * features,))
    return bool(fits and heads > 0 and features % heads == 0 and x.numel() > 0)


def _hidden(x: Tensor, heads: int, mask: Tensor | None, mask_type: int | None) -> Any:
    """Booleans with the four axes of the scores, or None if every key counts."""
    if mask is None:
        return None
    batch, tokens, _ = x.shape
    shapes = {
        _OF_SCORES: (tokens, tokens),
        _OF_KEYS: (batch, tokens),
        _OF_HEADS: (batch, heads, tokens, tokens),
    }
    if mask_type not in shapes or mask.shape != shapes[mask_type] or not mask.is_cpu:
        return NotImplemented
    if mask_type == _OF_SCORES:
        mask = mask[None, None]
    return (mask[:, None, None] if mask_type == _OF_KEYS else mask) != 0


def _attend(x: Tensor, heads: int, hidden: Tensor | None, *parameters: Tensor) -> Tensor:
    in_weight, in_bias, out_weight, out_bias = parameters
    projections = functional.linear(x, in_weight, in_bias).unflatten(2, (3, heads, -1))
    queries, keys, values = projections.permute(2, 0, 3, 1, 4).unbind()
    bias = None if hidden is None else torch.where(hidden, -math.inf, x.new_zeros(()))
    means, _ = aten._scaled_dot_product_flash_attention_for_cpu(
        queries, keys, values, attn_mask=bias
    )
    result = functional.linear(means.transpose(1, 2).flatten(2), out_weight, out_bias)
    if hidden is None:
        return result
    # A query with no key left gets 0 from that op, and NaN from this layer.
    return result.masked_fill(hidden.all(3).any(1)[..., None], math.nan)
