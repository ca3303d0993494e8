"""The table of lowerings.

A lowering takes a `Call` and then every argument of the op's schema, defaults included. A tensor
comes as a `TensorView`, and a number that can change from call to call as a `Scalar`. It returns a
tensor for each of `call.results`, with that dtype and shape, or raises `Decline`. Strides, aliasing
and mutation are not its concern: it may return an operand.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[Any, Callable[..., Any]] = {}


def lowers(*overloads: Any) -> Callable[[Lowering], Lowering]:
    """Register the lowering of these overloads, such as `aten.add.Tensor`."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(overloads, lowering))
        return lowering

    return register
