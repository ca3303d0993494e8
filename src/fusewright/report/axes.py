"""The picture of a tensor's axes: from its root domain, through each transform, to its loops."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

import graphviz

from fusewright.ir import Fusion, IterDomain, Parallel, Resize, TensorView
from fusewright.ir.core.axis import Transform, transforms_between
from fusewright.ir.core.scalar import Symbols
from fusewright.ir.core.shapes import known_value
from fusewright.report.drawing import GREY, label, new_graph

_FILLS = {Parallel.SERIAL: "white", Parallel.UNROLL: "#fff1dc", Parallel.VECTOR: "#dff5e7"}
_PARALLEL_FILL = "#e6f0fd"


def alike_tensors(fusion: Fusion, values: Symbols) -> list[list[TensorView]]:
    """The tensors that have loops or transforms, in groups whose pictures differ only in names."""
    groups: dict[Hashable, list[TensorView]] = {}
    for tensor in fusion.tensors:
        steps = _transforms(tensor)
        if steps or (tensor.op and tensor.loop_domain and not tensor.is_inlined):
            axes = _axes(tensor)
            forms = tuple((_extent(x, values), x.is_reduction, x.parallel) for x in axes)
            links = tuple((_verb(step, values), *map(axes.index, step.axes)) for step in steps)
            key = forms, links, tuple(map(axes.index, tensor.loop_domain)), tensor.is_inlined
            groups.setdefault(key, []).append(tensor)
    return list(groups.values())


def draw_axes(tensor: TensorView, values: Symbols) -> graphviz.Digraph:
    """The top row is the root domain, and the bottom row the loops, outermost on the left."""
    graph = new_graph("axes", ranksep="0.16", nodesep="0.12", ordering="out", bgcolor="transparent")
    steps = _transforms(tensor)
    # An axis that nothing transforms is in both rows.
    twins = {axis: f"{axis.name}_root" for axis in tensor.root_domain if axis in tensor.loop_domain}

    def add(name: str, axis: IterDomain, is_loop: bool) -> None:
        parallel = axis.parallel if is_loop else Parallel.SERIAL
        how = "" if parallel is Parallel.SERIAL else parallel.value
        graph.node(
            name,
            label(f"{axis.name}: {_extent(axis, values)}", how),
            fillcolor=_FILLS.get(parallel, _PARALLEL_FILL),
            color="#d6455d" if axis.is_reduction else GREY if is_loop else "#cbd2d9",
        )

    for axis in _axes(tensor):
        add(axis.name, axis, axis in tensor.loop_domain)
    rows = [("max", [axis.name for axis in tensor.loop_domain])]
    if steps or tensor.root_domain != tensor.loop_domain:
        rows.append(("min", [twins.get(axis, axis.name) for axis in tensor.root_domain]))
        for axis, twin in twins.items():
            add(twin, axis, False)
            graph.edge(twin, axis.name, style="dotted", arrowhead="none")
    for number, step in enumerate(steps):
        verb = label(_verb(step, values))
        graph.node(f"t{number}", verb, shape="plain", style="", fontsize="10", fontcolor=GREY)
        for value in step.inputs:
            graph.edge(value.name, f"t{number}", arrowhead="none")
        graph.edges((f"t{number}", value.name) for value in step.outputs)
    for rank, names in rows:
        with graph.subgraph(graph_attr={"rank": rank}) as row:
            for name in names:
                row.node(name)
            for left, right in itertools.pairwise(names):
                row.edge(left, right, style="invis")
    return graph


def _transforms(tensor: TensorView) -> list[Transform]:
    return transforms_between(tensor.root_domain, tensor.loop_domain)


def _axes(tensor: TensorView) -> list[IterDomain]:
    made = (axis for step in _transforms(tensor) for axis in step.axes)
    return list(dict.fromkeys([*tensor.root_domain, *made, *tensor.loop_domain]))


def _extent(axis: IterDomain, values: Symbols) -> str:
    value = known_value(axis.extent, values)
    return axis.extent.name if value is None else f"{value:,}"


def _verb(step: Transform, values: Symbols) -> str:
    if not isinstance(step, Resize):
        return step.name
    start, stride = (known_value(x, values) for x in (step.start, step.step))
    place = "" if start is None else f" at {start}"
    return (
        ("pad" if step.grows else "slice")
        + place
        + ("" if stride in (1, None) else f" by {stride}")
    )
