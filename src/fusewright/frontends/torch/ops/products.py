"""Matmuls, distances and attention. On a GPU they are left to the libraries that ATen calls."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import _disable_current_modes

from fusewright.frontends.common import distances
from fusewright.frontends.common.terms import Term, apply, where
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.registry import formula, lowers
from fusewright.ir import DType, Scalar, TensorView, ops
from fusewright.ir.products import attend, has_kernel, is_huge
from fusewright.targets import host_target

aten = torch.ops.aten

Factor = float | Scalar | TensorView

_MAX_STORED_SCORES = 2**23
_MAX_FEW_TERMS = 2**16
_MIN_ROWS_TO_UNPACK = 256


@lowers(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def _matmul(call: Call, a: TensorView, b: TensorView) -> TensorView:
    result = ops.cast(_wide_product(call, a, b), call.dtype)
    uses = [(user.target, user.args[1:]) for user in call.node.users]
    is_by_rows = result.ndim == 3 and uses == [(aten.transpose.int, (0, 1))]
    return _rows_outermost(result) if is_by_rows else result


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def _add_matmul(
    call: Call, bias: TensorView, a: TensorView, b: TensorView, *, beta: Any, alpha: Any
) -> TensorView:
    if isinstance(beta, Scalar) or isinstance(alpha, Scalar) or not alpha:
        raise Decline  # With an `alpha` of 0, ATen's BLAS does not look at the matrices.
    total = _scaled(_wide_product(call, a, b), alpha)
    if beta:  # Otherwise, even a NaN in the bias is ignored.
        total = ops.elementwise("add", total, _scaled(_like(bias, total), beta))
    return ops.cast(total, call.dtype)


@lowers(aten._int_mm.default)
def _int_matmul(call: Call, a: TensorView, b: TensorView) -> TensorView:
    """With AVX512-VNNI, ATen multiplies bytes four to a lane."""
    is_large = call.is_less(_MAX_FEW_TERMS, math.prod(a.shape, start=b.shape[1]))
    if not a.dtype is b.dtype is DType.INT8 or (is_large and host_target().has("avx512vnni")):
        raise Decline
    return _product(ops.cast(a, call.dtype), ops.cast(b, call.dtype))


@lowers(aten._weight_int8pack_mm.default)
def _scaled_matmul(
    call: Call, x: TensorView, weights: TensorView, scales: TensorView
) -> TensorView:
    """The weights are bytes, with a row and a scale for each column of the result."""
    if scales.dtype is not x.dtype:
        raise Decline
    x, weights = (ops.cast(each, x.dtype.working) for each in (x, weights))
    return ops.cast(_scaled(_product(x, ops.permute(weights, [1, 0])), scales), call.dtype)


@formula("_weight_int4pack_mm_for_cpu.default")
def _grouped_matmul(call: Call, x: Term, weights: Term, group: Any, scales: Term) -> Any:
    """Each byte has two weights, less 8. Each `group` of a column has a scale and an offset."""
    depth, columns = (int(size.value or 0) for size in (x.shape[1], weights.shape[0]))
    if not ((layout := _nibble_layout()) and depth and columns and scales.dtype is x.dtype):
        raise Decline
    block, nibble_axis = layout
    if group not in (32, 64, 128, 256) or depth % group or columns % block:
        raise Decline
    sizes = [size.value for size in (*weights.shape, *scales.shape)]
    is_tuned = x.dtype is DType.BFLOAT16 or host_target().is_arm  # In ATen, for a few rows.
    if sizes != [columns, depth // 2, depth // group, columns, 2] or (
        is_tuned and call.is_less(x.shape[0], _MIN_ROWS_TO_UNPACK)
    ):
        raise Decline
    blocks = [columns // block, depth, block // 2]
    pairs = weights.reshape(blocks).to(DType.INT32).unsqueeze([nibble_axis])
    pairs = pairs.expand([*blocks[:nibble_axis], 2, *blocks[nibble_axis:]])
    shifts = pairs.positions(nibble_axis).to(DType.INT32) * 4
    nibbles = (apply("right_shift", pairs, shifts) & 15).permute([1, 0, 2, 3])
    whole = nibbles.reshape([depth // group, group, columns]).to(DType.FLOAT32) - 8
    scale, offset = (scales.wide.select(2, at).unsqueeze([1]) for at in range(2))
    matrix = (whole * scale + offset).reshape([depth, columns])
    return Term(call, _product(x.wide.tensor, matrix.tensor))


@functools.cache
def _nibble_layout() -> tuple[int, int] | None:
    """ATen's depends on the CPU. It is blocks of so many columns, each as rows of bytes.

    With the axis 2 for the two nibbles, a byte has a column of each half of its block. With 3, it
    has two neighbours.
    """
    with _disable_current_modes():
        values = (
            torch.arange(128 * 32, dtype=torch.int32, device="cpu").view(128, 32) ** 2 % 251 % 16
        )
        packed = aten._convert_weight_to_int4pack_for_cpu(values, 1)
        for block, axis in itertools.product((32, 64), (2, 3)):
            pairs = packed.view(-1, 32, block // 2).int()
            found = torch.stack([pairs & 15, pairs >> 4], axis).transpose(0, 1).flatten(1)
            if torch.equal(found.T, values):
                return block, axis
    return None


@formula("_euclidean_dist.default")
def _euclidean_distances(call: Call, x: Term, y: Term) -> Any:
    """The squares less twice the products, which is how `cdist` takes more than a few rows."""
    if x.dtype is not y.dtype or x.dtype.is_half or x.ndim != y.ndim:
        raise Decline
    last = x.ndim - 1
    y = y.permute([*range(last - 1), last, last - 1])
    products = Term(call, _wide_product(call, x.tensor, y.tensor))
    squares = (x * x).sum([last]) - 2 * products + (y * y).sum([last - 1])
    return squares.at_least(0).sqrt()


@formula("_cdist_forward.default")
def _distances(call: Call, x: Term, y: Term, p: Any, mode: int | None) -> Any:
    if x.dtype is not y.dtype or x.dtype.is_half or not isinstance(p, int | float):
        raise Decline
    rank = len(call.shape)
    x, y = x.with_rank(rank), y.with_rank(rank)
    if p == 0:  # Unlike in a norm, a NaN stays one.
        gaps = x.unsqueeze([rank - 1]) - y.unsqueeze([rank - 2])
        return where(gaps.equals(gaps), gaps.differs(0).to(x.dtype), gaps).sum([rank])
    are_many = not any(call.is_less(n, distances.MANY_POINTS) for n in call.shape[-2:])
    features = int(x.shape[-1].value or 0)
    unrolled = features if features <= distances.MAX_UNROLLED else 0
    return distances.distances(x, y, p, are_many, unrolled)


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
    require_kernel(query)
    key, value = (_for_each_head(call, x, query) for x in (key, value))
    query, key, value = (ops.cast(x, x.dtype.working) for x in (query, key, value))
    scores = _scores(query, key, _scale(query, scale), attn_mask, is_causal)
    zero = call.fusion.constant(0, scores.dtype)
    peak, weight, result = attend(scores, value, is_causal)
    peak, weight = (ops.select(x, 3, 0) for x in (peak, weight))
    log_sum = ops.elementwise("add", peak, ops.elementwise("log", weight))
    log_sum = ops.elementwise("where", ops.elementwise("equal", weight, zero), zero, log_sum)
    result = ops.cast(result, call.dtype)
    batch_stride, head_stride, query_stride, _ = call.node.meta["val"][0].stride()
    if statically_known_true(batch_stride < query_stride):
        result = _rows_outermost(result)
    elif statically_known_true(head_stride < query_stride):
        result = _heads_side_by_side(result)
    return result, log_sum


def _heads_side_by_side(x: TensorView) -> TensorView:
    """The projection that follows then reads a plain matrix."""
    if any(axis.is_broadcast for axis in x.axes[1:]):
        return x
    batch, heads, rows, columns = (x := ops.segment_boundary(x)).axes
    return x.set_allocation_domain([batch, rows, heads, columns])


def _rows_outermost(x: TensorView) -> TensorView:
    """`nn.MultiheadAttention` projects its heads in that order, and is slow to read another."""
    if any(axis.is_broadcast for axis in x.axes):
        return x
    *batches, rows, columns = (x := ops.segment_boundary(x)).axes
    return x.set_allocation_domain([rows, *batches, columns])


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def _attention_backward(
    call: Call,
    gradient: TensorView,
    query: TensorView,
    key: TensorView,
    value: TensorView,
    result: TensorView,
    log_sum: TensorView,
    dropout: Any,
    is_causal: bool,
    *,
    attn_mask: TensorView | None,
    scale: Any,
) -> list[TensorView]:
    """Five matmuls, which store the scores. ATen is slower, but needs no such memory."""
    count = math.prod(query.shape[:3], start=key.shape[2])
    if dropout or call.is_less(_MAX_STORED_SCORES, count):
        raise Decline
    require_kernel(query)
    heads, scale = key.shape[1], _scale(query, scale)
    key, value = (_for_each_head(call, x, query) for x in (key, value))
    gradient, query, key, value, result = (
        ops.cast(x, x.dtype.working) for x in (gradient, query, key, value, result)
    )

    def less_row(x: TensorView, row: TensorView) -> TensorView:
        return ops.elementwise("subtract", x, ops.broadcast(ops.cast(row, x.dtype), [3]))

    scores = _scores(query, key, scale, attn_mask, is_causal)
    weights = ops.elementwise("exp", less_row(scores, log_sum))
    mean = ops.reduce("sum", ops.elementwise("multiply", gradient, result), [3])
    centred = less_row(_product(gradient, _turned(value)), mean)
    by_score = _scaled(ops.elementwise("multiply", weights, centred), scale)
    shared = [
        _product(_turned(_by_groups(call, x, heads)), _by_groups(call, y, heads))
        for x, y in ((by_score, query), (weights, gradient))
    ]
    return [ops.cast(x, call.dtype) for x in (_product(by_score, key), *shared)]


def _scores(
    query: TensorView, key: TensorView, scale: Factor, mask: TensorView | None, is_causal: bool
) -> TensorView:
    scores = _scaled(_product(query, _turned(key)), scale)
    if mask is not None:
        scores = ops.elementwise("add", scores, _like(mask, scores))
    if not is_causal:
        return scores
    rows, columns = (ops.iota(scores.fusion, n) for n in scores.shape[2:])
    rows, columns = ops.broadcast(rows, [0, 1, 3]), ops.broadcast(columns, [0, 1, 2])
    is_later = ops.elementwise("less", *(ops.cast(x, DType.INT32) for x in (rows, columns)))
    nothing = scores.fusion.constant(-math.inf, scores.dtype)
    return ops.elementwise("where", is_later, nothing, scores)


def _scale(query: TensorView, given: Factor | None) -> Factor:
    if given is not None:
        return given
    if isinstance(depth := query.shape[-1].value, int):
        return 1 / math.sqrt(depth)
    root = ops.elementwise("sqrt", ops.cast(ops.full([], query.shape[-1]), DType.FLOAT64))
    return ops.elementwise("reciprocal", root)


def _product(a: TensorView, b: TensorView) -> TensorView:
    return ops.matmul(a, b, may_use_numpy=False)


def _turned(x: TensorView) -> TensorView:
    return ops.permute(x, [0, 1, 3, 2])


def _wide_product(call: Call, a: TensorView, b: TensorView) -> TensorView:
    """16-bit floats are rounded only once, after the bias."""
    require_kernel(a)
    a, b = (ops.cast(x, x.dtype.working) for x in (a, b))
    if is_huge(a, b, call.is_positive):
        raise Decline
    return _product(a, b)


def require_kernel(x: TensorView) -> None:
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


def _by_groups(call: Call, x: TensorView, count: Scalar) -> TensorView:
    """The heads that share their keys become one head, with all their queries."""
    batch, heads, rows, columns = x.shape
    if call.is_equal(heads, count):
        return x
    return call.reshape(x, [batch, count, heads // count * rows, columns])


def _like(x: TensorView, model: TensorView) -> TensorView:
    return ops.broadcast(ops.cast(x, model.dtype), range(model.ndim - x.ndim))


def _scaled(x: TensorView, factor: Factor) -> TensorView:
    if isinstance(factor, int | float):
        return (
            x if factor == 1 else ops.elementwise("multiply", x, x.fusion.constant(factor, x.dtype))
        )
    factor = ops.full([], factor) if isinstance(factor, Scalar) else factor
    return ops.elementwise("multiply", x, _like(factor, x))
