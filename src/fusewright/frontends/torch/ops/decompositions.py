"""The ops that AOTAutograd writes as other ops.

Tracing a decomposition takes far longer than lowering a formula, and it is paid for every node on
the first call. So no op that is common in models has one, and PyTorch's own serve the rare ones.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright.frontends.torch.ops import transformers

aten = torch.ops.aten

BORROWED = """_unsafe_masked_index _weight_norm_interface addr channel_shuffle diag_embed
diagonal_backward dist linalg_cross pixel_shuffle pixel_unshuffle rot90 trace"""

_MEAN, _MAX = 1, 2  # Modes of a bag of embeddings.


@functools.cache
def _table() -> dict[Any, Any]:
    norms = (
        aten.native_layer_norm.default,
        aten.native_group_norm.default,
        aten._native_batch_norm_legit.no_stats,
    )
    return {
        **get_decompositions([getattr(aten, name).default for name in BORROWED.split()]),
        aten.cat.default: _cat,
        aten._transformer_encoder_layer_fwd.default: transformers.encoder_layer,
        aten._embedding_bag_backward.default: _bag_backward,
        aten.embedding_dense_backward.default: _embedding_backward,
        aten._native_batch_norm_legit_functional.default: _batch_norm,
        aten.native_batch_norm_backward.default: _batch_norm_backward,
        **{norm: functools.partial(_mixed, norm) for norm in norms},
    }


def decompositions() -> dict[Any, Any]:
    return dict(_table())


def _mixed(norm: Any, x: torch.Tensor, *options: Any) -> Any:
    """With float32 weights, the statistics of a 16-bit input are float32. The metadata says not."""
    dtypes = {each.dtype for each in options if isinstance(each, torch.Tensor)}
    if dtypes != {torch.float32} or x.dtype not in (torch.bfloat16, torch.float16):
        return NotImplemented
    y, *statistics = norm(x.float(), *options)
    return y.to(x.dtype), *statistics


def _batch_norm(*args: Any) -> Any:
    """If it is not training, it is the op that leaves the running statistics alone."""
    *tensors, is_training, momentum, eps = args
    if is_training:
        return _mixed(aten._native_batch_norm_legit_functional.default, *args)
    results = aten._native_batch_norm_legit_no_training(*tensors, momentum, eps)
    return *results, *(running.clone() for running in tensors[3:])


# A kernel reads no empty tensor. These two drop the empty operands that models often have.


def _cat(pieces: Sequence[torch.Tensor], dim: int = 0) -> Any:
    """Such as a cache of keys at its first step."""
    kept = [x for x in pieces if not statically_known_true(x.numel() == 0)]
    if len(kept) in (0, len(pieces)) or len({x.dtype for x in pieces}) > 1:
        return NotImplemented
    return aten.cat(kept, dim)


def _batch_norm_backward(*args: Any) -> Any:
    """A frozen batch norm saves empty statistics."""
    *tensors, mean, _, is_training, eps, mask = args
    if is_training or mean is None:
        return NotImplemented
    return aten.native_batch_norm_backward(*tensors, None, None, False, eps, mask)


# Gradients that add up at indices.


def _embedding_backward(
    grad: torch.Tensor, index: torch.Tensor, rows: int, padding: int, is_scaled: bool
) -> Any:
    if is_scaled or not grad.is_cpu or not _has_elements(grad):
        return NotImplemented
    if padding >= 0:
        grad = grad.masked_fill((index == padding)[..., None], 0)
    table = grad.new_zeros(rows, grad.shape[-1])
    return aten.index_add(table, 0, index.flatten(), grad.reshape(-1, grad.shape[-1]))


def _bag_backward(
    grad: torch.Tensor, index: torch.Tensor, offsets: torch.Tensor, *args: Any
) -> Any:
    """Each index gets the gradient of its bag, which is found among the `offsets`."""
    _, sizes, _, rows, is_scaled, mode, is_sparse, weights, *padding = args
    is_plain = grad.is_cpu and grad.dtype in (torch.float32, torch.float64) and mode != _MAX
    if is_scaled or is_sparse or not (is_plain and _has_elements(grad, index)):
        return NotImplemented
    positions = torch.arange(index.shape[0], dtype=offsets.dtype, device=offsets.device)
    bags = torch.searchsorted(offsets[: grad.shape[0]], positions, right=True) - 1
    shares = (grad / sizes[: grad.shape[0], None].clamp_min(1) if mode == _MEAN else grad)[bags]
    if offsets.shape[0] > grad.shape[0]:  # The last one says where the last bag ends.
        shares = shares.masked_fill((positions >= offsets[-1])[:, None], 0)
    shares = shares if weights is None else shares * weights[:, None]
    return _embedding_backward(shares, index, rows, padding[0] if padding else -1, is_scaled)


def _has_elements(*tensors: torch.Tensor) -> bool:
    return all(statically_known_true(x.numel() > 0) for x in tensors)
