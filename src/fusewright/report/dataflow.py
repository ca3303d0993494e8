"""The picture of the steps: each kernel is a cluster, and each edge between two is an array.

Graphviz's time grows with the square of the ranks that edges cross, and so does the clutter. So a
large graph has one node in each cluster, shows repeated steps once, and breaks its long edges.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

import graphviz

from fusewright.ir import TensorView
from fusewright.report import wording
from fusewright.report.drawing import GREY, LINE, label, new_graph
from fusewright.report.folding import Fold, folded
from fusewright.report.outline import Array, Kind, Step

MAX_DRAWN_OPS = 80
_MAX_READERS = 2
_MAX_SPAN = 4
_MAX_STUBS = 3

# The fill and the outline.
_COLOURS = {
    Kind.KERNEL: ("#e6f0fd", "#4c8bdf"),
    Kind.HOST: ("#fff1dc", "#dd9231"),
    Kind.LOOP: ("#efe8fc", "#9673d9"),
    Kind.ASSIGN: ("#f0f2f5", LINE),
}


def has_ops_drawn(steps: Sequence[Step]) -> bool:
    return sum(len(step.ops) for step in steps) <= MAX_DRAWN_OPS


def draw_steps(steps: Sequence[Step], anchor: str | None = None) -> graphviz.Digraph:
    """With an `anchor`, each step links to that prefix and its label."""
    return _Drawing(steps, anchor).graph


def _cluster(step: Step) -> str:
    return f"cluster_{step.label.replace('.', '_')}"


class _Drawing:
    def __init__(self, steps: Sequence[Step], anchor: str | None) -> None:
        self.graph = new_graph("steps", compound="true")
        self._anchor, self._draws_ops = anchor, has_ops_drawn(steps)
        self._names: dict[Hashable, str] = {}
        self._homes: dict[Step, Step | Fold] = {}
        self._order: dict[Step | Fold, int] = {}
        self._edges: set[tuple[str, str]] = set()
        self._labelled: set[Array] = set()
        self._items(self.graph, steps)
        # The steps of a large graph make one straight column, in the order that they run in.
        for earlier, later in itertools.pairwise([] if self._draws_ops else self._order):
            self.graph.edge(self._name(earlier), self._name(later), style="invis", weight="100")
        for item in self._order:
            if isinstance(item, Fold):
                self._connect_fold(item)
            else:
                self._connect(item)
        if not steps:
            self.graph.node("nothing", "nothing runs", shape="plaintext")

    def _name(self, key: Hashable) -> str:
        return self._names.setdefault(key, f"n{len(self._names)}")

    def _link(self, step: Step) -> dict[str, str]:
        tip = {"tooltip": label(step.title, width=200)}
        return tip if self._anchor is None else {**tip, "href": f"#{self._anchor}{step.label}"}

    def _items(self, graph: graphviz.Digraph, steps: Sequence[Step]) -> None:
        for item in list[Step | Fold](steps) if self._draws_ops else folded(steps):
            if isinstance(item, Step):
                self._step(graph, item)
                continue
            self._order[item] = len(self._order)
            self._homes.update(dict.fromkeys(item.steps, item))
            text, link = label(f"{item.label}.", item.title), self._link(item.steps[0])
            graph.node(self._name(item), text, shape="box3d", style="filled", margin="0.2", **link)

    def _step(self, graph: graphviz.Digraph, step: Step) -> None:
        (fill, outline), link = _COLOURS[step.kind], self._link(step)
        self._homes[step], self._order[step] = step, len(self._order)
        if not step.kernel:
            text = label(f"{step.label}. {step.title}")
            graph.node(self._name(step), text, fillcolor=fill, color=outline, **link)
            return
        with graph.subgraph(name=_cluster(step)) as cluster:
            title = label(f"{step.label}. {step.name}")
            style = "filled,rounded"
            cluster.attr(label=title, labeljust="l", style=style, fillcolor=fill, color=outline)
            cluster.attr(**link)
            if self._draws_ops:
                for op in step.ops:
                    cluster.node(self._name((step, op)), label(op.name), **link)
            else:
                names = step.work(5)
                lines = [", ".join(names[at : at + 2]) for at in (0, 2, 4)]
                cluster.node(self._name(step), label(*lines), **link)

    def _node_of(self, step: Step, tensor: TensorView) -> str:
        """The node of the op that makes `tensor`."""
        home = self._homes[step]
        return self._name((step, tensor.op) if self._draws_ops and step.kernel else home)

    def _connect(self, step: Step) -> None:
        readers: dict[TensorView, list[str]] = {}
        if self._draws_ops and step.kernel:
            for op in step.ops:
                for _, tensor in op.operands:
                    readers.setdefault(tensor, []).append(self._name((step, op)))
                    if tensor.op in step.ops:
                        self._edge(self._name((step, tensor.op)), self._name((step, op)))
        stubs: dict[str, None] = {}
        for tensor, array in step.reads:
            maker = array.maker
            is_near = maker in self._homes and maker and self._is_near(self._homes[maker], step)
            if not (is_near or self._draws_ops):
                stubs[f"from step {maker.label}" if maker else array.label or array.form] = None
                continue
            source = self._node_of(maker, array.tensor) if maker and is_near else self._given(array)
            options = {"label": self._form_once(array)} if is_near else {}
            targets = readers.get(tensor, [self._name((step, step.ops[0]) if readers else step)])
            if len(targets) > _MAX_READERS:  # One edge to the cluster stands for them all.
                targets = targets[:1]
                options |= {"lhead": _cluster(step)}
            for target in targets:
                self._edge(source, target, **options)
                options.pop("label", None)
        self._stub(step, list(stubs))
        for array in step.writes:
            if array.is_result:
                self._terminal(name := self._name((array, "result")), "result", array.form)
                self._edge(self._node_of(step, array.tensor), name)

    def _connect_fold(self, fold: Fold) -> None:
        for step in fold.steps:
            for _, array in step.reads:
                home = self._homes.get(array.maker) if array.maker else None
                if home and home is not fold and self._is_near(home, fold):
                    self._edge(self._name(home), self._name(fold), label=self._form_once(array))
        if results := [x for step in fold.steps for x in step.writes if x.is_result]:
            self._terminal(
                name := self._name((fold, "result")), wording.count(len(results), "result")
            )
            self._edge(self._name(fold), name)

    def _form_once(self, array: Array) -> str:
        text = "" if array in self._labelled else f" {array.form}"
        self._labelled.add(array)
        return text

    def _is_near(self, one: Step | Fold, other: Step | Fold) -> bool:
        return self._draws_ops or abs(self._order[one] - self._order[other]) <= _MAX_SPAN

    def _given(self, array: Array) -> str:
        if array not in self._names:
            origin = f"from step {array.maker.label}" if array.maker else array.label
            self._terminal(self._name(array), origin, array.form)
        return self._name(array)

    def _stub(self, step: Step, origins: list[str]) -> None:
        """One note for all that the step reads from the inputs, or from far away."""
        if origins:
            rest = [f"and {len(origins) - _MAX_STUBS:,} more"] if len(origins) > _MAX_STUBS else []
            lines = [wording.ending(x, 29) for x in origins[:_MAX_STUBS]]
            text, name = label(*lines, *rest), self._name((step, "stub"))
            self.graph.node(name, text, shape="plain", style="", fontsize="9", fontcolor=GREY)
            self._edge(name, self._name(step))

    def _terminal(self, name: str, *lines: str) -> None:
        self.graph.node(name, label(*lines), fillcolor="#e9f7ee", color="#4fa36f")

    def _edge(self, source: str, target: str, **attributes: str) -> None:
        if (key := (source, target)) not in self._edges:
            self._edges.add(key)
            self.graph.edge(source, target, **attributes)
