"""Chooses, for each call, between the compiled graphs and the one that Dynamo captured."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._guards import TracingContext
from torch.fx import GraphModule

from fusewright.frontends.torch.overlaps import OverlapCheck
from fusewright.frontends.torch.storage import is_transforming
from fusewright.frontends.torch.values import leaves
from fusewright.runtime import stats


class Changes(NamedTuple):
    """What a trace shows of a graph's writes."""

    arguments: list[Any]
    """AOTAutograd's descriptions of those whose elements are changed."""
    returns_views: bool
    """Whether a view of one is returned at a place that only holds if it has no offset."""


class Check:
    """Given the arguments of a call, says why it must run in eager, if it must."""

    def __init__(self, module: GraphModule, examples: Sequence[Any], changes: Changes) -> None:
        state = own_tensors(module)
        self._own, positions = tuple(state.values()), {name: at for at, name in enumerate(state)}
        changed = {
            len(state) + x.idx if hasattr(x, "idx") else positions[x.target]
            for x in changes.arguments
        }
        self._overlap = OverlapCheck([*self._own, *leaves(examples)], changed)
        self._viewed = changed if changes.returns_views else set()
        self._has_lists = has_lists(examples)

    def __call__(self, args: Sequence[Any]) -> str | None:
        given = [*self._own, *(leaves(args) if self._has_lists else args)]
        if self._viewed and any(given[at].storage_offset() for at in self._viewed):
            return "it returns a symbolic view of a changed argument that has an offset"
        return "it changes a tensor that overlaps another" if self._overlap(given) else None


class Traced(NamedTuple):
    """Dynamo's graph, and what AOTAutograd made of it."""

    module: GraphModule
    compiled: Any = None
    check: Check | None = None
    reason: str = ""
    """Why every call runs in eager, if nothing is `compiled`."""

    def function(self) -> Callable[..., Any]:
        module, compiled, declines, _ = self
        if compiled is None:
            return functools.partial(_run_in_eager, module, self.reason)

        def call(*args: Any) -> Any:
            if is_transforming():
                if TracingContext.try_get():  # DDP asks for the fake results that AOTAutograd kept.
                    return compiled(*args)
                return _run_in_eager(module, "its tensors may be dual or fake", *args)
            if declines and (reason := declines(args)):
                return _run_in_eager(module, reason, *args)
            return compiled(*args)

        return call


def has_lists(examples: Sequence[Any]) -> bool:
    """As the graphs of compiled autograd have among their arguments."""
    return any(isinstance(x, list | tuple | dict) for x in examples)


def own_tensors(module: GraphModule) -> dict[str, torch.Tensor]:
    """Such as an optimizer's. For AOTAutograd they are the first arguments."""
    state: dict[str, torch.Tensor] = dict(module.named_parameters(remove_duplicate=False))
    return state | dict(module.named_buffers(remove_duplicate=False))


def _run_in_eager(module: GraphModule, reason: str, *args: Any) -> Any:
    if log := stats.logger():
        log.info("running a PyTorch graph in eager: %s", reason)
    return module.forward(*args)
