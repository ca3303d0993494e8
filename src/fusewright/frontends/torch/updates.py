"""Finds where a graph changes tensors in place, and where it could.

AOTAutograd makes `cache[:, at] = x` pure: `index_put` copies all of the cache, and a `copy_` at the
graph's end copies it back. If nothing needs the old cache, ATen's in-place op does for both.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fusewright.ir import Scalar

aten = torch.ops.aten

UNMARKED_VIEWS = aten._unsafe_view.default, aten.unsafe_split.Tensor

_LEAST_ELEMENTS = 2**14
"""A smaller argument is quicker to write whole, in a kernel."""


def _into(view: Any) -> Callable[..., torch.Tensor]:
    def update(x: torch.Tensor, part: torch.Tensor, *window: Any, **options: Any) -> torch.Tensor:
        view(x, *window, **options).copy_(part)
        return x

    return update


_WINDOWS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
IN_PLACE = {scatter: _into(view) for scatter, view in _WINDOWS.items()} | {
    aten.index_add.default: aten.index_add_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter.value: aten.scatter_.value,
    aten.scatter_add.default: aten.scatter_add_.default,
    aten.scatter_reduce.two: aten.scatter_reduce_.two,
}
"""For an op that copies its first operand and changes a part, one that changes the operand."""


def inner_update(node: Node) -> Node | None:
    """`x[a, b] = y` updates `x[a]`, and puts that back in `x`. Given the second op, the first."""
    if node.target not in _WINDOWS:
        return None
    x, inner, *window = node.args
    if inner.target not in IN_PLACE or len(inner.users) > 1:
        return None
    is_window = _is_window(inner.args[0], _WINDOWS[node.target], x, window)
    return inner if is_window and not node.kwargs else None


def _is_window(view: Node, target: Any, x: Node, window: Sequence[Any]) -> bool:
    """Whether it is `target(x, *window)`. A graph may take one window of a tensor several times."""
    if view.target is not target or view.kwargs or [*view.args[1:]] != [*window]:
        return False
    if view.args[0] is x:
        return True
    is_view = x.target in _WINDOWS.values() and not x.kwargs
    return is_view and _is_window(view.args[0], x.target, x.args[0], x.args[1:])


def nested_in_place(node: Node) -> Callable[..., torch.Tensor]:
    """As `IN_PLACE`. In place of an inner update's result, it takes that op's other arguments."""
    if (inner := inner_update(node)) is None:
        return IN_PLACE[node.target]
    view, change = _WINDOWS[node.target], nested_in_place(inner)

    def update(x: torch.Tensor, arguments: Any, *window: Any) -> torch.Tensor:
        args, kwargs = arguments
        change(view(x, *window), *args, **kwargs)
        return x

    return update


def may_alias(target: Any) -> bool:
    if not isinstance(target, torch._ops.OpOverload):
        return False
    return target in UNMARKED_VIEWS or any(x.alias_info for x in target._schema.returns)


def changed_in_aten(module: GraphModule, geometry: Callable[[Any], object]) -> set[Node]:
    """What may be changed in place, but for arguments that get one `copy_` after their last use."""
    bases = _bases(module)
    copied: set[Node] = set()
    changed: set[Node] = set()
    for node in module.graph.nodes:
        if node.op != "call_function":
            continue
        used = [bases.get(x, x) for x in node.all_input_nodes]
        changed.update(copied.intersection(used))
        schema = getattr(node.target, "_schema", None)
        is_update = node.target is aten.copy_.default and node.args[0].op == "placeholder"
        if is_update and all(geometry(x.meta.get("val")) for x in node.all_input_nodes):
            copied.add(node.args[0])
        elif schema and schema.is_mutable:
            changed.update(used)
    return changed


def updates_of_arguments(
    module: GraphModule, size: Callable[[Node], Scalar], are_alike: Callable[[Node, Node], bool]
) -> set[Node]:
    """The ops that may change an argument itself, and the `copy_`s that are then left out.

    `size` counts a tensor's elements, and `are_alike` is whether two have one dense layout.
    """
    graph, bases = module.graph, _bases(module)
    returned = {bases.get(x, x) for x in graph.output_node().all_input_nodes}
    found: set[Node] = set()
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        argument, node = copy.args[:2]
        chain = [copy]
        while (
            node.target in IN_PLACE
            and node not in returned
            and are_alike(node, argument)
            and _is_last_reader(node, copy)
            and _is_sparing(node, size)
        ):
            chain += _nest(node)
            node = node.args[0]
        if node is argument and argument.op == "placeholder":
            found.update(chain)
    return found


def _nest(update: Node) -> list[Node]:
    inner = inner_update(update)
    return [update, *_nest(inner)] if inner else [update]


def _is_sparing(update: Node, size: Callable[[Node], Scalar]) -> bool:
    """Whether it leaves most of a large tensor as it was. The answer is assumed of later calls."""
    whole, innermost = size(update), _nest(update)[-1]
    excess = whole - _LEAST_ELEMENTS
    if innermost.target in _WINDOWS:
        excess = excess.at_most(whole - size(innermost.args[1]) * 4)
    return whole.fusion.shapes.is_positive(excess + 1)


def _is_last_reader(update: Node, copy: Node) -> bool:
    """Whether all that comes of its first operand goes into `update`, or is used up before it.

    A kernel may compute a cheap value again from the operand, so even such a value must not last.
    """
    reached, waiting = {update, copy}, [update.args[0]]
    while waiting:
        for user in waiting.pop().users.keys() - reached:
            if user > update:
                return False
            reached.add(user)
            waiting.append(user)
    return True


def _bases(module: GraphModule) -> dict[Node, Node]:
    """For each node that may be a view, the one that owns the memory."""
    bases: dict[Node, Node] = {}
    for node in module.graph.nodes:
        if node.all_input_nodes and (may_alias(node.target) or node.target is operator.getitem):
            bases[node] = bases.get(first := node.all_input_nodes[0], first)
    return bases
