"""Matmuls and attention. On a GPU they are left to the libraries that ATen calls."""

from __future__ import annotations

import math
from typing import Any

import torch

from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.registry import lowers
from fusewright.ir import DType, Scalar, TensorView, ops
from fusewright.ir.products import attend, has_kernel
from fusewright.passes.products import is_huge
from fusewright.targets import host_target

aten = torch.ops.aten


@lowers(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def _matmul(call: Call, a: TensorView, b: TensorView) -> TensorView:
    return ops.cast(_wide_product(call, a, b), call.dtype)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def _add_matmul(
    call: Call, bias: TensorView, a: TensorView, b: TensorView, *, beta: Any, alpha: Any
) -> TensorView:
    if isinstance(beta, Scalar) or isinstance(alpha, Scalar):
        raise Decline
    total = _scaled(_wide_product(call, a, b), alpha)
    if beta:  # Otherwise, even a NaN in the bias is ignored.
        total = ops.elementwise("add", total, _scaled(_like(bias, total), beta))
    return ops.cast(total, call.dtype)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _attention(
    call: Call,
    query: TensorView,
    key: TensorView,
    value: TensorView,
    dropout: Any,
    is_causal: bool,
    *,
    attn_mask: TensorView | None,
    scale: Any,
) -> tuple[TensorView, TensorView]:
    """The result, and the log of each row's sum. Both are 0 for a row that is all masked."""
    if dropout or value.axes[-1].is_broadcast:
        raise Decline
    _require_kernel(query)
    key, value = (_for_each_head(call, x, query) for x in (key, value))
    query, key, value = (ops.cast(x, x.dtype.working) for x in (query, key, value))
    scores = ops.matmul(query, ops.permute(key, [0, 1, 3, 2]), may_use_numpy=False)
    if scale is None and isinstance(depth := query.shape[-1].value, int):
        scale = depth**-0.5
    elif scale is None:
        root = ops.elementwise("sqrt", ops.cast(ops.full([], query.shape[-1]), DType.FLOAT64))
        scale = ops.elementwise("reciprocal", root)
    scores = _scaled(scores, scale)
    zero, nothing = (call.fusion.constant(x, scores.dtype) for x in (0, -math.inf))
    if attn_mask is not None:
        scores = ops.elementwise("add", scores, _like(attn_mask, scores))
    if is_causal:
        rows, columns = (ops.iota(call.fusion, n) for n in scores.shape[2:])
        rows, columns = ops.broadcast(rows, [0, 1, 3]), ops.broadcast(columns, [0, 1, 2])
        rows, columns = (ops.cast(x, DType.INT32) for x in (rows, columns))
        scores = ops.elementwise("where", ops.elementwise("less", rows, columns), nothing, scores)

    peak, weight, total = attend(scores, value, is_causal)
    mean = ops.elementwise("divide", total, weight)
    result = ops.elementwise("where", ops.elementwise("equal", weight, zero), zero, mean)
    peak, weight = (ops.select(x, 3, 0) for x in (peak, weight))
    log_sum = ops.elementwise("add", peak, ops.elementwise("log", weight))
    log_sum = ops.elementwise("where", ops.elementwise("equal", weight, zero), zero, log_sum)
    return ops.cast(result, call.dtype), log_sum


def _wide_product(call: Call, a: TensorView, b: TensorView) -> TensorView:
    """16-bit floats are rounded only once, after the bias."""
    _require_kernel(a)
    a, b = (ops.cast(x, x.dtype.working) for x in (a, b))
    if is_huge(a, b, call.sizes.is_positive):
        raise Decline
    return ops.matmul(a, b, may_use_numpy=False)


def _require_kernel(x: TensorView) -> None:
    """ATen uses the instructions that some CPUs have for bfloat16, which are twice as quick."""
    is_native = x.dtype is DType.BFLOAT16 and host_target().has("avx512bf16")
    if not has_kernel(x.dtype) or is_native:
        raise Decline


def _for_each_head(call: Call, x: TensorView, query: TensorView) -> TensorView:
    """Keys or values, repeated for the heads of their group."""
    batch, heads, *matrix = x.shape
    if x.axes[1].is_broadcast or call.is_equal(heads, query.shape[1]):
        return x
    x = ops.expand(ops.broadcast(x, [2]), [None, None, query.shape[1] // heads, None, None])
    return call.reshape(x, [batch, query.shape[1], *matrix])


def _like(x: TensorView, model: TensorView) -> TensorView:
    return ops.broadcast(ops.cast(x, model.dtype), range(model.ndim - x.ndim))


def _scaled(x: TensorView, factor: float | Scalar | TensorView) -> TensorView:
    if isinstance(factor, int | float):
        return (
            x if factor == 1 else ops.elementwise("multiply", x, x.fusion.constant(factor, x.dtype))
        )
    factor = ops.full([], factor) if isinstance(factor, Scalar) else factor
    return ops.elementwise("multiply", x, _like(factor, x))
