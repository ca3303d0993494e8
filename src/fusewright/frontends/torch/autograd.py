"""Amends the `autograd.Function` in which AOTAutograd puts a forward and a backward graph."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import _functorch
from torch.autograd import Function

from fusewright.frontends.torch.interception import intercepting


@contextlib.contextmanager
def amending() -> Iterator[None]:
    """Amend the function that AOTAutograd defines meanwhile, if the graph needs gradients."""
    before = set(Function.__subclasses__())
    yield
    for function in Function.__subclasses__():
        if function not in before and hasattr(function, "compiled_bw"):
            # No kernel overwrites a saved tensor. Unless told so, it may refuse `retain_graph`.
            function.metadata.bw_donated_idxs = []
            _allow_vmap(function)
            _refuse_every_double_backward(function)


def _allow_vmap(function: Any) -> None:
    """Its backward pass first looks for `torch.vmap`, and raises. Ours takes batched gradients."""
    original = function.backward

    def backward(*args: Any) -> Any:
        transforms = _functorch.get_interpreter_stack()
        if not transforms or any(x.key() != _functorch.TransformType.Vmap for x in transforms):
            return original(*args)
        answers = [None]
        with intercepting(
            _functorch, "peek_interpreter_stack", lambda peek: answers.pop() if answers else peek()
        ):
            return original(*args)

    function.backward = staticmethod(backward)


class _Anchor(Function):  # type: ignore[misc]
    """An empty tensor that, for autograd, depends on all the operands. It keeps none alive."""

    @staticmethod
    def forward(context: Any, *operands: torch.Tensor) -> torch.Tensor:
        return torch.empty(0)


def _refuse_every_double_backward(function: Any) -> None:
    """The gradients have a node that raises, but it leads only to the arguments that were saved.

    For any other argument, autograd would skip that node, and take the second derivative for zero.
    """
    original, refuse = function.forward, function._double_backward

    def forward(context: Any, *args: Any) -> Any:
        with torch.enable_grad():
            needed = itertools.compress(args, context.needs_input_grad)
            context.anchor = _Anchor.apply(*needed)
        return original(context, *args)

    def double_backward(context: Any, run: Any, arguments: list[Any]) -> Any:
        return refuse(context, run, [context.anchor, *arguments])

    function.forward = staticmethod(forward)
    function._double_backward = staticmethod(double_backward)
