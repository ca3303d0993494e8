"""The first few lowerings."""

from __future__ import annotations

from typing import Any

import torch

from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.registry import lowers
from fusewright.ir import TensorView, ops

aten = torch.ops.aten


@lowers(aten.tanh.default)
def tanh(call: Call, x: TensorView) -> TensorView:
    return ops.elementwise("tanh", ops.cast(x, call.dtype))


@lowers(aten.add.Tensor)
def add(call: Call, x: Any, y: Any, *, alpha: Any) -> TensorView:
    if alpha != 1 or not (isinstance(x, TensorView) and isinstance(y, TensorView)):
        raise Decline
    rank = len(call.shape)
    pair = (ops.broadcast(ops.cast(z, call.dtype), range(rank - z.ndim)) for z in (x, y))
    return ops.elementwise("add", *pair)


@lowers(aten.view.default, aten._unsafe_view.default)
def view(call: Call, x: TensorView, size: Any) -> TensorView:
    return call.reshape(x, call.shape)


@lowers(aten.clone.default)
def clone(call: Call, x: TensorView, *, memory_format: Any) -> TensorView:
    return x
