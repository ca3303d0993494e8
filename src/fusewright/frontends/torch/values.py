"""What a conversion knows of a tensor, and what a host op knows of its arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from fusewright.frontends.torch.sizes import Expression, Numbers, expression_of
from fusewright.ir import DType, TensorView, arrays
from fusewright.ir.core.callee import Callee
from fusewright.ir.core.dtypes import Array

DTYPES = {getattr(torch, dtype.value): dtype for dtype in DType if not dtype.is_complex}
"""PyTorch's dtypes that kernels take."""


class Geometry(NamedTuple):
    """A tensor as eager PyTorch would lay it out. Strides and the offset count elements."""

    dtype: DType
    shape: tuple[Expression, ...]
    strides: tuple[Expression, ...]
    offset: Expression

    @staticmethod
    def of(example: torch.Tensor) -> Geometry:
        shape, strides = (tuple(map(expression_of, x)) for x in (example.shape, example.stride()))
        offset = expression_of(example.storage_offset())
        return Geometry(DTYPES[example.dtype], shape, strides, offset)

    def hollow(self, numbers: Numbers) -> Array:
        """An array that is laid out like this, for planning. Its elements must not be read."""
        strides = [stride * self.dtype.itemsize for stride in numbers.of(self.strides)]
        return arrays.hollow(numbers.of(self.shape), strides, np.dtype(f"V{self.dtype.itemsize}"))


@dataclass(eq=False, slots=True)
class Value:
    """A tensor of the graph, or any other object that only a run can tell."""

    geometry: Geometry | None
    """None if it is *opaque*: no kernel can read it, so it passes from host op to host op."""
    held: TensorView | None = None
    """Stands for the slot that has the very object, with the strides that eager gives."""
    tensor: TensorView | None = None
    """Its elements, for kernels."""
    base: Value | None = None
    """If it is a view, the value that owns the memory."""
    make: Callable[[], object] | None = None
    """If it is a view, this tries to lower it."""
    remake: Callable[[], object] | None = None
    """If eager would leave gaps between its elements, this has ATen make it so, to be held."""


class Operand(NamedTuple):
    """One of a host op's operands, or a part of its memory."""

    position: int
    geometry: Geometry | None
    """With the offset from the operand's first element. None for an object to pass on as it is."""
    is_view: bool


@dataclass(frozen=True, eq=False, slots=True)
class AtenCall(Callee):
    """The function of a host op. It is never called: `tensors` makes a routine of it.

    Each is unlike any other, so two calls, which may be random, are never taken for one.
    """

    target: Any
    args: Any
    kwargs: dict[str, Any]
    results: Any
    """The structure that the target returns, with a `Value` for each output."""

    ends_with_token = True
    """The op's last output holds nothing. The next host op takes it, so they keep their order."""

    @property
    def is_pure(self) -> bool:
        """Nothing is known of an op that is not PyTorch's own."""
        op = self.target
        if not isinstance(op, torch._ops.OpOverload) or op.namespace not in ("aten", "prims"):
            return False
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        return not (is_random or op._schema.is_mutable or not op._schema.returns)

    def __call__(self) -> None:
        raise NotImplementedError("an ATen op runs only on tensors")


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply to all but the lists, tuples and dicts. A named tuple of ours counts as a leaf."""
    if isinstance(tree, list | tuple) and not isinstance(tree, Operand):
        items = [map_leaves(function, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
