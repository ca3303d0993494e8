"""Finds where a graph changes tensors in place, and where it could.

AOTAutograd makes `cache[:, at] = x` pure: `index_put` copies all of the cache, and a `copy_` at the
graph's end copies it back. If nothing needs the old cache, ATen's in-place op does for both.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright.analysis.costs import MOST_FUSED_UPDATES, SMALL_SHARE
from fusewright.frontends.torch.values import Geometry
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


def is_view(target: Any) -> bool:
    """`as_strided` counts from the start of the storage, which only a run can tell."""
    if not getattr(target, "is_view", False) or target.namespace != "aten":
        return target in UNMARKED_VIEWS
    may_copy = target.has_kernel_for_dispatch_key("CompositeImplicitAutograd")  # As `reshape` may.
    return not may_copy and target is not aten.as_strided.default


def in_place_inside(inner: Node) -> Callable[..., torch.Tensor]:
    """Takes a tensor, a view of it and the other arguments of `inner`, and gives the tensor."""
    change = getattr(IN_PLACE[inner.target], "_op", IN_PLACE[inner.target])  # With no wrapper.
    if inner.target is aten.index_put.default and None not in inner.args[1]:
        change = torch.Tensor.index_put_  # It takes a list of indices in a third less time.

    def update(x: torch.Tensor, view: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        change(view, *args, **kwargs)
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


class Facts(NamedTuple):
    """What a conversion knows of the graph's tensors."""

    geometry: Callable[[Node], Geometry | None]
    size: Callable[[Node], Scalar]
    are_alike: Callable[[Node, Node], bool]
    """Whether two have one dense layout."""


class ArgumentUpdates:
    """The ops that may change an argument itself.

    `x.view(4, -1)[2, i] = y` updates a row of a view of `x`, puts the row back in the view, and
    views that as `x` again. The innermost update does it all, if it is made in place.
    """

    def __init__(self, module: GraphModule, facts: Facts) -> None:
        self.innermost: dict[Node, Node] = {}
        """For each op that makes a new version of all of an argument."""
        self.left_out: set[Node] = set()
        """The ops inside those, and the last `copy_`s."""
        self._facts, self._bases = facts, _bases(module)
        graph = module.graph
        self._returned = {self._bases.get(x, x) for x in graph.output_node().all_input_nodes}
        for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
            self._follow(copy)

    def _follow(self, copy: Node) -> None:
        argument, last = copy.args[:2]
        node, nests = self._unviewed(last), []
        while node.target in IN_PLACE and node not in self._returned:
            old, nest = self._unviewed(node.args[0]), self._nest(node)
            if not (self._facts.are_alike(node, node.args[0]) and _is_last_reader(old, node, copy)):
                return
            nests.append(nest)
            node = old
        if not nests or node is not argument or argument.op != "placeholder":
            return
        # A kernel stores a few windows straight into the argument, unless they are read again.
        are_windows = all(nest[-1].target in _WINDOWS for nest in nests)
        is_unread = all(len(x.users) == 1 for x in (last, nests[0][0]))
        if are_windows and is_unread and len(nests) <= MOST_FUSED_UPDATES:
            return
        if self._facts.are_alike(last, argument) and all(map(self._is_sparing, nests)):
            self.innermost |= {nest[0]: nest[-1] for nest in nests}
            self.left_out.update([copy], *(nest[1:] for nest in nests))

    def _unviewed(self, node: Node) -> Node:
        """The tensor of which it is just another shape or order of axes."""
        return self._whole_views(node)[-1]

    def _whole_views(self, node: Node) -> list[Node]:
        """It, and the tensors before it that it shows all of, with no gaps."""
        facts, chain = self._facts, [node]
        while is_view(node.target) and isinstance(node.meta.get("val"), torch.Tensor):
            source = node.args[0]
            if not (facts.are_alike(node, node) and facts.are_alike(source, source)):
                break
            is_same_type = node.meta["val"].dtype is source.meta["val"].dtype
            if not (is_same_type and statically_known_true(_numel(node) == _numel(source))):
                break
            chain.append(node := source)
        return chain

    def _nest(self, node: Node) -> list[Node]:
        """It and the ops inside it. `x[a, b] = y` updates `x[a]`, and puts that back in `x`."""
        if node.target not in _WINDOWS or node.kwargs:
            return [node]
        x, part, *window = node.args
        chain = self._whole_views(part)
        if (inner := chain[-1]).target not in IN_PLACE or any(len(y.users) > 1 for y in chain):
            return [node]
        are_alike, operand = self._facts.are_alike, inner.args[0]
        for view in self._whole_views(operand):
            is_same_order = view is operand and part is inner
            is_same_order = is_same_order or (are_alike(inner, operand) and are_alike(part, view))
            is_window = view.target is _WINDOWS[node.target] and [*view.args[1:]] == window
            if is_same_order and is_window and not view.kwargs and self._are_same(view.args[0], x):
                return [node, *chain[:-1], *self._nest(inner)]
        return [node]

    def _are_same(self, one: Node, other: Node) -> bool:
        """A graph may take one view of a tensor several times."""
        places = [(_viewed(x), self._facts.geometry(x)) for x in (one, other)]
        return one is other or (places[0] == places[1] and places[0][1] is not None)

    def _is_sparing(self, nest: list[Node]) -> bool:
        """Whether it leaves most of a large tensor as it was. That is assumed of later calls."""
        whole, innermost = self._facts.size(nest[0]), nest[-1]
        excess = whole - _LEAST_ELEMENTS
        if innermost.target in _WINDOWS:
            excess = excess.at_most(whole - self._facts.size(innermost.args[1]) * SMALL_SHARE)
        return whole.fusion.shapes.is_positive(excess + 1)


def _numel(node: Node) -> Any:
    return node.meta["val"].numel()


def _viewed(node: Node) -> Node:
    while is_view(node.target):
        node = node.args[0]
    return node


def _is_last_reader(old: Node, update: Node, copy: Node) -> bool:
    """Whether all that comes of the `old` tensor goes into `update`, or is used up before it.

    A kernel may compute a cheap value again from the operand, so even such a value must not last.
    """
    reached, waiting = {update, copy}, [old]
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
