"""Raises what eager would, when a kernel finds a bad index or a zero divisor.

A kernel reports only that it failed. So the ops that can fail are run again in ATen, with all that
they depend on, and one of them raises. Kernels change no argument until all of those have passed.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg


class Replay:
    def __init__(self, module: GraphModule, checked: Sequence[Node]) -> None:
        self._module, self._names = module, sorted({str(node.target) for node in checked})
        needed = set(checked)
        for node in reversed(module.graph.nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        self._nodes = [node for node in module.graph.nodes if node in needed]
        placeholders = module.graph.find_nodes(op="placeholder")
        self.positions = [at for at, node in enumerate(placeholders) if node in needed]
        """Those of the graph's arguments that it needs."""

    def raise_error(self, arguments: Sequence[Any]) -> NoReturn:
        given = iter(arguments)
        values: dict[Node, Any] = {}
        for node in self._nodes:
            if node.op == "placeholder":
                values[node] = next(given)
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(self._module)
            elif _can_repeat(node.target) and all(x in values for x in node.all_input_nodes):
                args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = node.target(*args, **kwargs)
        names = " or ".join(self._names)
        raise IndexError(f"an index is out of range, or a divisor is zero, in {names}")


def _can_repeat(target: Any) -> bool:
    """Not if it may have an effect, such as waiting for another process."""
    if isinstance(target, torch._ops.OpOverload):
        return target.namespace in ("aten", "prims") and not target._schema.is_mutable
    return not isinstance(target, torch._ops.HigherOrderOperator)
