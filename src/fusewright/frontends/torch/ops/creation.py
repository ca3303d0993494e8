"""Tensors that are made from nothing. A kernel that reads one computes it in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fusewright.frontends.common import formulas
from fusewright.frontends.common.terms import Operand, Term, arange
from fusewright.frontends.torch.lowering import Call, Decline
from fusewright.frontends.torch.ops.registry import formula
from fusewright.ir import DType, Scalar


def check_options(pin_memory: bool | None = None, generator: Any = None, **others: Any) -> None:
    """The others are the dtype, the device and the layout, which the result's metadata has."""
    if pin_memory or generator is not None:
        raise Decline


def _filled(fill: Callable[..., Operand]) -> Callable[..., Operand]:
    def lowering(call: Call, *args: Any, **options: Any) -> Operand:
        check_options(**options)
        return fill(*args)

    return lowering


# What is empty is usually overwritten whole, and then these zeros are never stored.
_EMPTY = "empty.memory_format empty_like new_empty empty_strided new_empty_strided"
formula(f"zeros.default zeros_like new_zeros zero {_EMPTY}")(_filled(lambda *args: 0))
formula("ones.default ones_like new_ones")(_filled(lambda *args: 1))
formula("full.default full_like new_full fill scalar_tensor")(_filled(lambda *args: args[-1]))


@formula("arange")
def _arange(call: Call, *bounds: Any, **options: Any) -> Any:
    check_options(**options)
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    is_whole = all(x.dtype.kind == "i" if isinstance(x, Scalar) else type(x) is int for x in bounds)
    if not (is_whole or call.dtype.is_float):
        raise Decline
    index = arange(call, call.shape[0]).to(DType.INT64 if is_whole else DType.FLOAT64)
    index = index if step == 1 else index * step
    return index if start == 0 else index + start


@formula("eye")
def _eye(call: Call, *sizes: Any, **options: Any) -> Term:
    check_options(**options)
    rows, columns = call.shape
    return formulas.diagonal_test(call, "equal", rows, columns, 0)
