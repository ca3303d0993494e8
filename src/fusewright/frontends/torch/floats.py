"""Keeps a float that changes from call to call, such as a learning rate, out of the guards.

Dynamo passes such a float in a tensor. But unless its only uses are as an operand of `+ - * /`,
AOTAutograd takes it for a constant after all, and each new value compiles the graph again. So the
other ops that optimizers give it to are written with those four: `x.add_(y, alpha=rate)` becomes
`x.copy_(x + y * rate)`.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node

from fusewright.frontends.torch.values import leaves, map_leaves


def _as_tensor(x: Any, model: Tensor) -> Any:
    return x if isinstance(x, Tensor) else model.new_ones(()) * x


_FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda x, other, *, alpha=1: x + other * alpha,
    "sub": lambda x, other, *, alpha=1: x - other * alpha,
    "mul": lambda x, other: x * other,
    "div": lambda x, other: x / other,
    "addcmul": lambda x, tensor1, tensor2, value=1: x + tensor1 * value * tensor2,
    "addcdiv": lambda x, tensor1, tensor2, value=1: x + tensor1 * value / tensor2,
    "fma": lambda x, y, z: x * y + z,
    "lerp": lambda x, end, weight: torch.lerp(x, end, _as_tensor(weight, x)),
    "pow": lambda x, y: torch.pow(_as_tensor(x, y), y),
    "full_like": lambda x, fill_value: torch.ones_like(x) * fill_value,
}
_FOREACH = "_foreach_"


def keep_floats_symbolic(module: GraphModule) -> None:
    nodes = [node for node in module.graph.nodes if _needs_formula(node)]
    for node in nodes:
        node.args = _name_of(node), *node.args
        node.op, node.target = "call_function", written_out
    if nodes:
        module.recompile()


def _name_of(node: Node) -> str:
    """That of a tensor's method, or of one of PyTorch's functions."""
    if node.op == "call_method":
        return str(node.target)
    if node.target is torch.ops.prims.fma.default:
        return "fma"
    name = getattr(node.target, "__name__", "")
    is_known = node.target is operator.pow or getattr(torch, name, None) is node.target
    return name if node.op == "call_function" and is_known else ""


def _stem(name: str) -> str:
    return name.removeprefix(_FOREACH).removesuffix("_")


def _examples(arguments: Any) -> list[Any]:
    return [x.meta.get("example_value") if isinstance(x, Node) else x for x in leaves(arguments)]


def _needs_formula(node: Node) -> bool:
    """Its tensors must be plain and of one float type, so that there is nothing to promote."""
    name = _name_of(node)
    stem, examples = _stem(name), _examples((node.args, node.kwargs))
    if stem not in _FORMULAS or not any(isinstance(x, torch.SymFloat) for x in examples):
        return False
    tensors = [x for x in examples if isinstance(x, Tensor)]
    if isinstance(examples[0], Tensor) == (stem == "pow") or not tensors:
        return False  # A constant exponent is worth a compilation.
    dtype = tensors[0].dtype
    if not all(type(x) is FakeTensor and x.dtype is dtype for x in tensors):
        return False
    # The result of a write to what the op also reads depends on ATen's order.
    written = tensors[: len(leaves(node.args[:1]))] if name.endswith("_") else []
    owners = [x.untyped_storage()._cdata for x in tensors]
    if not dtype.is_floating_point or any(owners.count(x) > 1 for x in owners[: len(written)]):
        return False
    try:
        given = inspect.signature(_FORMULAS[stem]).bind(*node.args, **node.kwargs).arguments
    except TypeError:
        return False
    # An older form of `addcdiv` has its number first.
    return all(isinstance(x, Tensor) for x in _examples(given.get("tensor1", [])))


def _item(argument: Any, at: int) -> Any:
    return argument[at] if isinstance(argument, list | tuple) else argument


def written_out(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Does what the op of this name does."""
    if not name.startswith(_FOREACH):
        return _apply(name, *args, **kwargs)
    count = max(len(x) for x in args if isinstance(x, list | tuple))
    return [
        _apply(name, *(_item(x, at) for x in args), **{k: _item(x, at) for k, x in kwargs.items()})
        for at in range(count)
    ]


def _apply(name: str, /, *args: Any, **kwargs: Any) -> Tensor:
    first = next(x for x in args if isinstance(x, Tensor))
    result = _FORMULAS[_stem(name)](*map(_widened, args), **map_leaves(_widened, kwargs))
    return first.copy_(result.to(first.dtype)) if name.endswith("_") else result.to(first.dtype)


def _widened(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32)) if isinstance(x, Tensor) else x
