"""An ONNX model, through onnx-ir, whose nodes and values are used as they are."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from fusewright.adapters.model import ModelError, ModelGraph, Shape, cycle_at, sorted_exprs
from fusewright.graph import CycleError

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnx_ir import Graph, Model, Node, Value


class OnnxGraph(ModelGraph["Value", "Node"]):
    """One scope of a model. Its parameters end with the values that it `captures` from outside."""

    __slots__ = ("_inner", "captures")

    captures: tuple[Value, ...]

    def __init__(self, scope: Graph, built: Mapping[Graph, OnnxGraph]) -> None:
        """`built` holds the graphs of the scopes that lie within this one."""
        produced = {node: [value for value in node.outputs if value.name != ""] for node in scope}
        own = dict.fromkeys([*scope.inputs, *scope.initializers.values()])
        own.update((value, None) for outputs in produced.values() for value in outputs)
        names = {value.name: value for value in own if value.name}
        captures: dict[Value, None] = {}

        def read(values: Iterable[Value | None]) -> list[Value]:
            # Where a body returns an outer value as it is, onnx-ir makes a namesake of it.
            found = [
                value if value in own else names.get(value.name, value)
                for value in values
                if value is not None
            ]
            captures.update((value, None) for value in found if value not in own)
            return found

        self._inner = {node: [built[inner] for inner in _scopes_of(node)] for node in scope}
        mapping = {}
        for node, outputs in produced.items():
            captured = read(value for inner in self._inner[node] for value in inner.captures)
            mapping[node] = [*read(node.inputs), *dict.fromkeys(captured)], outputs
        results = read(scope.outputs)
        self.captures = tuple(captures)
        # Older exporters list each weight among the inputs as well.
        inputs = [value for value in scope.inputs if value.name not in scope.initializers]
        super().__init__(
            {node: mapping[node] for node in sorted_exprs(mapping)},
            [*inputs, *captures],
            results,
            {value.name: value for value in captures} | names,
        )

    def shape(self, value: Value) -> Shape | None:
        if value.shape is None:
            return None
        return tuple(size if isinstance(size, int) else size.value for size in value.shape)

    def op_name(self, expr: Node) -> str:
        return str(expr.op_type)

    def _open(self, expr: Node) -> list[OnnxGraph]:
        return self._inner[expr]


def from_onnx(
    model_or_path: Model | ModelProto | str | os.PathLike[str],
) -> ModelGraph[Value, Node]:
    """The main graph of an ONNX model. Weights that are kept in other files are not read.

    A node's inputs leave out the omitted ones, and end with the values that its bodies capture.
    Raises `ModelError` if this is no whole model, and `CycleError` if it has a cycle.
    """
    is_path = isinstance(model_or_path, str | os.PathLike)
    place = os.fspath(model_or_path) if is_path else "ONNX model"
    model = _load(model_or_path, place)
    # Protobuf accepts an empty file, and one that is cut between two fields. The opsets come last.
    if not model.graph.outputs or (is_path and not model.opset_imports):
        lacking = "opset imports" if model.graph.outputs else "graph with outputs"
        raise ModelError(f"{place}: not a whole ONNX model, since it has no {lacking}")

    scopes = [model.graph]
    for scope in scopes:
        scopes.extend(inner for node in scope for inner in _scopes_of(node))
    built: dict[Graph, OnnxGraph] = {}
    try:
        for scope in reversed(scopes):
            built[scope] = OnnxGraph(scope, built)
    except CycleError as error:
        raise cycle_at(place, error.cycle) from None
    graph = built[model.graph]
    if graph.captures:
        raise ModelError(
            f"{place}: {graph.captures[0].name!r} is read, but it is not an input, a dense "
            "initializer or the output of a node"
        )
    return graph


def _load(model_or_path: Model | ModelProto | str | os.PathLike[str], place: str) -> Model:
    try:
        import onnx
        import onnx_ir
    except ModuleNotFoundError as error:
        error.add_note("Reading ONNX needs onnx-ir: pip install 'fusewright[onnx]'")
        raise

    if isinstance(model_or_path, onnx_ir.Model):
        return model_or_path
    if not isinstance(model_or_path, onnx.ModelProto | str | os.PathLike):
        raise TypeError(
            "from_onnx takes a path, an onnx_ir.Model or an onnx.ModelProto, "
            f"not {type(model_or_path).__name__}"
        )
    load = onnx_ir.from_proto if isinstance(model_or_path, onnx.ModelProto) else onnx_ir.load
    try:
        return load(model_or_path)
    except OSError:
        raise
    # Each of ONNX's file formats has errors of its own, with no common base.
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        detail = str(cause).partition("\n")[0][:200]
        raise ModelError(f"{place}: not an ONNX model, or a damaged one ({detail})") from error


def _scopes_of(node: Node) -> Iterator[Graph]:
    from onnx_ir import AttributeType

    for attribute in node.attributes.values():
        if attribute.is_ref():
            continue
        if attribute.type is AttributeType.GRAPH:
            yield attribute.value
        elif attribute.type is AttributeType.GRAPHS:
            yield from attribute.value
