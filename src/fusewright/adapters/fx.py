"""A torch.fx graph, from a symbolic trace, `torch.export` or `torch.compile`.

In FX a node is both an operation and its result, and a tuple is taken apart by `getitem` nodes.
Here a node is the expr, each element of its tuple is an output, and those `getitem`s only give the
outputs further names.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fusewright.adapters.model import ModelGraph, Shape, cycle_at, sorted_exprs
from fusewright.graph import CycleError

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.fx import GraphModule, Node


@dataclass(frozen=True, slots=True, eq=False)
class FxValue:
    """The result of `node`, or one element of it, such as `split[1]`."""

    name: str
    node: Node
    shape: Shape | None

    def __repr__(self) -> str:
        return self.name


class FxGraph(ModelGraph[FxValue, "Node"]):
    __slots__ = ()

    def shape(self, value: FxValue) -> Shape | None:
        return value.shape

    def op_name(self, expr: Node) -> str:
        from torch._ops import OpOverload

        if expr.op == "call_module":
            return type(_attribute(expr)).__name__
        if isinstance(expr.target, str | OpOverload):
            return str(expr.target)
        return str(getattr(expr.target, "__name__", expr.target))

    def _open(self, expr: Node) -> Iterator[ModelGraph[FxValue, Node]]:
        from torch.fx import GraphModule

        fetched = [node for node in expr.all_input_nodes if node.op == "get_attr"]
        for node in [expr, *fetched] if expr.op == "call_module" else fetched:
            if isinstance(module := _attribute(node), GraphModule):
                yield from_fx(module)


def from_fx(graph_module: GraphModule | ExportedProgram) -> ModelGraph[FxValue, Node]:
    """The graph of a `GraphModule` or an `ExportedProgram`. Its exprs are the nodes that call.

    A module's parameters are its placeholders. A program knows which of them are weights, and its
    parameters and results are only those that its caller passes and gets.
    """
    from torch.export import ExportedProgram
    from torch.export.graph_signature import InputKind, OutputKind
    from torch.fx import GraphModule

    if not isinstance(graph_module, GraphModule | ExportedProgram):
        raise TypeError(
            f"from_fx takes a GraphModule or an ExportedProgram, not {type(graph_module).__name__}."
            " torch.fx.symbolic_trace and torch.export.export make them."
        )
    graph = graph_module.graph
    parameters = [node for node in graph.nodes if node.op == "placeholder"]
    results = [node.args[0] for node in graph.nodes if node.op == "output"]
    if isinstance(graph_module, ExportedProgram):
        signature = graph_module.graph_signature
        inputs = zip(parameters, signature.input_specs, strict=True)
        outputs = zip(results[0], signature.output_specs, strict=True)
        parameters = [node for node, spec in inputs if spec.kind is InputKind.USER_INPUT]
        results = [node for node, spec in outputs if spec.kind is OutputKind.USER_OUTPUT]

    # The value of each node, or its values in the nested tuples that the node returns.
    trees: dict[Node, Any] = {}
    mapping: dict[Node, tuple[list[FxValue], list[FxValue]]] = {}
    for node in _sorted_nodes(graph):
        if _unpacks(node, trees):
            trees[node] = trees[node.args[0]][node.args[1]]
            continue
        trees[node] = _tree_of(node, node.name, _example_of(node))
        if node.op not in ("placeholder", "get_attr"):
            mapping[node] = _values_in((node.args, node.kwargs), trees), _leaves(trees[node])

    names: dict[str, FxValue | tuple[FxValue, ...]] = {}
    for node, tree in trees.items():
        names[node.name] = tuple(_leaves(tree)) if isinstance(tree, tuple) else tree
        names.update((value.name, value) for value in _leaves(tree))
    return FxGraph(mapping, _values_in(parameters, trees), _values_in(results, trees), names)


def _sorted_nodes(graph: Any) -> list[Node]:
    """A graph that is being edited may have its nodes out of order, or a cycle."""
    mapping = {
        node: ([read.name for read in node.all_input_nodes], [node.name])
        for node in graph.nodes
        if node.op != "output"
    }
    try:
        return sorted_exprs(mapping)
    except CycleError as error:
        raise cycle_at("FX graph", error.cycle) from None


def _unpacks(node: Node, trees: dict[Node, Any]) -> bool:
    """Whether `node` picks from a tuple. A `getitem` may also index a tensor."""
    from torch.fx import Node

    return (
        node.target is operator.getitem
        and len(node.all_input_nodes) == 1
        and isinstance(node.args[0], Node)
        and isinstance(trees[node.args[0]], tuple)
        and isinstance(node.args[1], int | slice)
    )


def _example_of(node: Node) -> object:
    """What `torch.export`, `torch.compile` or `ShapeProp` recorded of the node's result."""
    keys = ("val", "example_value", "tensor_meta")
    return next((node.meta[key] for key in keys if key in node.meta), None)


def _tree_of(node: Node, name: str, example: Any) -> Any:
    from torch import Size

    # The record that `ShapeProp` keeps of one tensor is itself a named tuple.
    if hasattr(example, "shape"):
        # A size that began as a symbol may have been specialized since.
        shape = tuple(int(size) if size.isdigit() else size for size in map(str, example.shape))
        return FxValue(name, node, shape)
    if isinstance(example, tuple | list) and not isinstance(example, Size):
        return tuple(_tree_of(node, f"{name}[{i}]", element) for i, element in enumerate(example))
    return FxValue(name, node, None)


def _leaves(tree: Any) -> list[FxValue]:
    return [leaf for part in tree for leaf in _leaves(part)] if isinstance(tree, tuple) else [tree]


def _values_in(arguments: Any, trees: dict[Node, Any]) -> list[FxValue]:
    """The values of the nodes in `arguments`, at any nesting, in order and with repeats."""
    from torch.fx import map_arg

    values: list[FxValue] = []
    map_arg(arguments, lambda node: values.extend(_leaves(trees[node])))
    return values


def _attribute(node: Node) -> object:
    return operator.attrgetter(node.target)(node.graph.owning_module)
