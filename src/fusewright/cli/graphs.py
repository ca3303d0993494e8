"""Describes and draws an ONNX or HLO graph, or the part between two of its values."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import graphviz

from fusewright.adapters import ModelGraph, from_hlo, from_onnx
from fusewright.cli.terminal import Mistake, existing_file
from fusewright.errors import FusewrightError
from fusewright.graph import exprs_on_paths, is_dependency, topo_exprs
from fusewright.report.drawing import GREY, label, new_graph
from fusewright.report.wording import count, ending

Model = ModelGraph[Any, Any]

_MAX_LISTED = 12
_MAX_NAME = 24
_MAX_SPAN = 24


def load_model(text: str) -> Model:
    path = existing_file(text, "model.onnx or module.hlo")
    if (suffix := path.suffix.lower()) in (".hlo", ".txt"):  # XLA's dumps end in .txt.
        return from_hlo(path)
    if suffix != ".onnx":
        raise Mistake(
            f"cannot tell what '{text}' holds: ONNX ends in .onnx, and HLO text in .hlo or .txt"
        )
    try:
        return from_onnx(path)
    except ModuleNotFoundError:
        raise FusewrightError("reading ONNX needs onnx-ir: pip install onnx-ir") from None


def part_between(model: Model, source: str | None, target: str | None) -> list[Any]:
    """The exprs on any path, producers first. With one end given, the other is the model's."""
    targets = model.results if target is None else [_value(model, target)]
    if source is None:
        exprs = topo_exprs(model, targets)
    else:
        exprs = exprs_on_paths(model, [start := _value(model, source)], targets)
        if not exprs and start not in targets:
            is_swapped = target is not None and is_dependency(model, targets[0], start)
            hint = ", but one leads the other way: swap --from and --to" if is_swapped else ""
            end = "a result" if target is None else repr(target)
            raise FusewrightError(f"no path leads from {source!r} to {end}{hint}")
    return list(exprs)


def summary(model: Model) -> Iterator[str]:
    depth = max(_depths(model, model.exprs).values(), default=0)
    yield f"{count(len(model.exprs), 'op')}, of which the longest chain has {depth:,}"
    for noun, values in (("input", model.parameters), ("output", model.results)):
        yield f"\n{count(len(values), noun)}:"
        yield from (f"    {_typed(model, value)}" for value in values[:_MAX_LISTED])
        yield from (
            [f"    and {len(values) - _MAX_LISTED:,} more"] if len(values) > _MAX_LISTED else []
        )
    graphs, seen = [model], {model}
    for graph in graphs:
        inner = dict.fromkeys(x for expr in graph.exprs for x in graph.subgraphs(expr))
        graphs += [x for x in inner if x not in seen]
        seen.update(inner)
    for title, group in (
        ("ops", graphs[:1]),
        (f"ops in {count(len(graphs) - 1, 'subgraph')}", graphs[1:]),
    ):
        if names := Counter(graph.op_name(expr) for graph in group for expr in graph.exprs):
            yield f"\n{title}:"
            yield from (f"{number:>9,}  {name}" for name, number in names.most_common())


def listing(model: Model, exprs: Sequence[Any]) -> Iterator[str]:
    yield f"{count(len(exprs), 'op')} on the way:"
    for expr in exprs:
        outputs = ", ".join(_typed(model, value) for value in model.outputs(expr))
        inputs = ", ".join(value.name for value in model.inputs(expr))
        yield f"    {outputs} = {model.op_name(expr)}({inputs})"


def draw(model: Model, exprs: Sequence[Any]) -> graphviz.Digraph:
    """Weights and constants are left out. An edge that would be long starts from a note instead."""
    parameters, results = set(model.parameters), set(model.results)
    exprs = [x for x in exprs if model.inputs(x) or not results.isdisjoint(model.outputs(x))]
    graph, depths = new_graph("model"), _depths(model, exprs)
    names = {expr: f"n{at}" for at, expr in enumerate(exprs)}
    for expr, name in names.items():
        outputs = model.outputs(expr)
        text = label(model.op_name(expr), *(_brief(model, x) for x in outputs[:3]))
        fill = "#e6f0fd" if results.isdisjoint(outputs) else "#e9f7ee"
        tip = label(*(_typed(model, x) for x in outputs[:3]), width=400)
        graph.node(name, text, fillcolor=fill, tooltip=tip)
        notes = []
        for value in dict.fromkeys(model.inputs(expr)):
            makers = model.definitions(value)
            near = [x for x in makers if x in names and depths[expr] - depths[x] <= _MAX_SPAN]
            graph.edges((names[maker], name) for maker in near)
            is_constant = value not in parameters and not any(map(model.inputs, makers))
            if not (near or is_constant):
                notes.append(_brief(model, value))
        if notes:
            more = [f"and {len(notes) - 4:,} more"] if len(notes) > 4 else []
            graph.node(
                f"{name}_in", label(*notes[:4], *more), shape="plain", style="", fontcolor=GREY
            )
            graph.edge(f"{name}_in", name)
    return graph


def _depths(model: Model, exprs: Sequence[Any]) -> dict[Any, int]:
    depths: dict[Any, int] = {}
    for expr in exprs:
        makers = (maker for value in model.inputs(expr) for maker in model.definitions(value))
        depths[expr] = 1 + max((depths.get(maker, 0) for maker in makers), default=0)
    return depths


def _value(model: Model, name: str) -> Any:
    values = [*model.parameters, *(x for expr in model.exprs for x in model.outputs(expr))]
    names = [str(value.name) for value in values]
    try:
        return model.value(name if name in names else name.removeprefix("%"))
    except KeyError as error:
        choices = ", ".join(map(repr, difflib.get_close_matches(name, names) or names[:3]))
        raise Mistake(f"{error.args[0]}; it has {choices}, among others") from None


def _brief(model: Model, value: Any) -> str:
    """An exporter's name is a long path, whose end says the most."""
    name = str(value.name)
    return _typed(model, value).replace(name, ending(name, _MAX_NAME), 1)


def _typed(model: Model, value: Any) -> str:
    if (shape := model.shape(value)) is None:
        return str(value.name)
    return f"{value.name} [{','.join('?' if size is None else str(size) for size in shape)}]"
