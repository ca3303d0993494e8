"""The table of lowerings.

A lowering takes a `Call` and then every argument of the op's schema, defaults included. A tensor
comes as a `TensorView`, and a number that can change from call to call as a `Scalar`. It returns a
tensor for each of `call.results`, with that dtype and shape, or raises `Decline`. Strides, aliasing
and mutation are not its concern: it may return an operand.

Most are written as *formulas*, which take and return `Term`s. Their results are rounded and
broadcast for them, and lose any axes of size 1 that the op does not keep.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from fusewright.frontends.common.terms import Operand, Term, as_term
from fusewright.frontends.torch.lowering import Call, Result
from fusewright.frontends.torch.values import leaves, map_leaves
from fusewright.ir import TensorView

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[Any, Callable[..., Any]] = {}

FORMULAS: dict[str, Callable[..., Any]] = {}
"""By the name that each was registered under."""


def lowers(*overloads: Any) -> Callable[[Lowering], Lowering]:
    """Register the lowering of these overloads, such as `aten.add.Tensor`."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(overloads, lowering))
        return lowering

    return register


def formula(names: str) -> Callable[[Lowering], Lowering]:
    """Register a formula for ATen's ops: "max.dim" is one overload, and "add" all of them."""

    def register(function: Lowering) -> Lowering:
        def lowering(call: Call, *args: Any, **kwargs: Any) -> list[TensorView | None]:
            def term(x: Any) -> Any:
                return Term(call, x) if isinstance(x, TensorView) else x

            args, kwargs = map_leaves(term, (args, kwargs))
            pairs = zip(leaves(function(call, *args, **kwargs)), call.results, strict=True)
            return [result and _conformed(call, value, result) for value, result in pairs]

        lowering.__module__ = function.__module__
        for name in names.split():
            FORMULAS[name] = function
            overloads = list(overloads_of(name))
            assert overloads, f"name the overload of {name} that a graph holds"
            lowers(*overloads)(lowering)
        return function

    return register


def overloads_of(name: str) -> Iterator[Any]:
    """Those that a graph can hold: they change no argument, and are not made of other ops."""
    namespace, _, name = name.rpartition("::")
    name, _, chosen = name.partition(".")
    packet = getattr(getattr(torch.ops, namespace or "aten"), name)
    if chosen:
        yield getattr(packet, chosen)
        return
    for overload, schema in packet._schemas.items():
        full = f"{schema.name}.{overload}".rstrip(".")
        if (
            not schema.is_mutable
            and torch._C._dispatch_has_kernel(full)
            and not torch._C._dispatch_has_kernel_for_dispatch_key(
                full, "CompositeImplicitAutograd"
            )
        ):
            yield getattr(packet, overload or "default")


def _conformed(call: Call, value: Operand, result: Result) -> TensorView:
    term = as_term(call, value, result.dtype)
    fit = term.reshape if term.ndim > len(result.shape) else term.expand
    return fit(result.shape).tensor
