"""Show that each function of `fusewright.graph` is linear, race two against networkx, in Markdown.

From the repository's root:

    pip install networkx .
    python -m benchmarks.graph_scaling --shapes chain fan --only topo_exprs

A time is the CPU time of this process, so other work on the machine counts for less. The garbage
collector stays on, but does not look at the graphs under test.
The exit code is 1 if a function grows more than `GROWTH_LIMIT` times, or if networkx is faster.
"""

import argparse
import gc
import inspect
import random
import sys
import time
from dataclasses import dataclass
from itertools import islice
from types import SimpleNamespace

import networkx as nx

import fusewright.graph as fg

SMALL, LARGE = 10_000, 100_000
GROWTH_LIMIT = 40
"""From `SMALL` to `LARGE` exprs, linear work grows 10 times and quadratic work 100 times."""


class Node:
    """Hashed by identity, as the nodes of fusewright, torch.fx and onnx-ir are."""

    __slots__ = ()


# A shape yields the inputs of one expr after another, and each expr adds its output to `values`.


def chain(values, size):
    for _ in range(size):
        yield values[-1:]


def diamonds(values, size):
    for _ in range(size // 3):
        top = values[-1]
        yield [top]
        yield [top]
        yield values[-2:]


def fan(values, size):
    for _ in range(size - 1):
        yield values[:1]
    yield values[1:]


def random_dag(values, size):
    """Each expr reads up to three values from anywhere before it, and the last reads the rest."""
    rng, read = random.Random(0), set()
    for _ in range(size - 1):
        inputs = rng.choices(values, k=rng.randint(1, 3))
        read.update(inputs)
        yield inputs
    yield [value for value in values if value not in read]


SHAPES = {"chain": chain, "diamonds": diamonds, "fan": fan, "random": random_dag}


@dataclass(slots=True)
class Case:
    """Every expr lies on a path from the `first` value to the `last`."""

    mapping: dict
    graph: fg.ExplicitGraph
    values: list
    first: Node
    last: Node
    path: fg.Path


def build(shape, size):
    values, mapping = [Node()], {}
    for inputs in SHAPES[shape](values, size):
        values.append(Node())
        mapping[Node()] = inputs, values[-1:]
    graph, first, last = fg.ExplicitGraph(mapping), values[0], values[-1]
    return Case(mapping, graph, values, first, last, fg.exprs_between(graph, [first], [last]))


def on_each(function, graph, items):
    for item in items:
        function(graph, item)


def with_endless_chain(graph):
    """Forward from 0 there is no end, so `is_dependency` has to exhaust the graph backward."""
    forward = {"uses": lambda value: (~value,), "outputs": lambda expr: (~expr + 1,)}
    return SimpleNamespace(definitions=graph.definitions, inputs=graph.inputs, **forward)


# Each query has to cover the whole graph: one that could stop early looks for an absent value.
QUERIES = {
    "ExplicitGraph": lambda c: fg.ExplicitGraph(c.mapping),
    "exprs_between": lambda c: fg.exprs_between(c.graph, [c.first], [c.last]),
    "exprs_between, back": lambda c: fg.exprs_between(c.graph, [c.last], c.values, permissive=True),
    "Path": lambda c: (c.path.reversed(), c.path.inputs, c.path.outputs),
    "near_side": lambda c: on_each(fg.near_side, c.graph, c.path),
    "far_side": lambda c: on_each(fg.far_side, c.graph, c.path),
    "reachable": lambda c: fg.reachable(c.graph, [c.first], [Node()], permissive=True),
    "values_between": lambda c: fg.values_between(c.graph, [c.first], [c.last]),
    "dependencies_to": lambda c: fg.dependencies_to(c.graph, [c.first], [c.last]),
    "project_to": lambda c: fg.project_to(c.graph, c.last, [c.first]),
    "topo_order": lambda c: fg.topo_order(c.graph, [c.last]),
    "topo_exprs": lambda c: fg.topo_exprs(c.graph, [c.last]),
    "reverse_topo_order": lambda c: fg.reverse_topo_order(c.graph, [c.last]),
    "inputs_of": lambda c: fg.inputs_of(c.graph, [c.last]),
    "terminal_outputs": lambda c: fg.terminal_outputs(c.graph, c.values),
    "find_cycle": lambda c: fg.find_cycle(c.graph, [c.last]),
    "is_dependency": lambda c: fg.is_dependency(with_endless_chain(c.graph), 0, c.last),
    "values_on_paths": lambda c: fg.values_on_paths(c.graph, [c.first], [c.last]),
    "exprs_on_paths": lambda c: fg.exprs_on_paths(c.graph, [c.first], [c.last]),
    "dependents": lambda c: fg.dependents(c.graph, [c.first], [c.last]),
    "outputs_of": lambda c: fg.outputs_of(c.graph, [c.first], c.values),
    "chains": lambda c: list(islice(fg.chains(c.graph, c.first, [c.last]), 10)),
    "find_chain": lambda c: fg.find_chain(c.graph, c.first, c.last),
    "operand_exprs": lambda c: on_each(fg.operand_exprs, c.graph, c.mapping),
    "user_exprs": lambda c: on_each(fg.user_exprs, c.graph, c.mapping),
    "walk": lambda c: list(fg.walk(c.graph, c.graph.uses(c.first), direction=fg.Direction.BOTH)),
    "FusionView": lambda c: fg.FusionView(c.graph, c.mapping, extra_outputs=True),
    "FusionView.of_body": lambda c: fg.FusionView.of_body(fg.Body(c.graph, [c.first], [c.last])),
}
assert {name for name in fg.__all__ if inspect.isfunction(getattr(fg, name))} <= QUERIES.keys()


def best_time(query, case, runs):
    gc.collect()
    gc.freeze()
    times = []
    for _ in range(runs):
        start = time.process_time()
        query(case)
        times.append(time.process_time() - start)
    return min(times)


def growth(query, small, large):
    """The two times, taken back to back. Near the limit, the median of three such pairs."""

    def pair():
        return best_time(query, small, 2), best_time(query, large, 1)

    before, after = first = pair()
    if after <= 0.75 * GROWTH_LIMIT * before:
        return first
    return sorted([first, pair(), pair()], key=lambda times: times[1] / times[0])[1]


def race(case):
    """Our time and networkx's for each question, on the same graph of values and exprs."""
    peer = nx.DiGraph()
    for expr, (inputs, outputs) in case.mapping.items():
        peer.add_edges_from([(value, expr) for value in inputs])
        peer.add_edges_from([(expr, value) for value in outputs])
    rng = random.Random(0)
    pairs = [rng.sample(case.values, 2) for _ in range(5)]

    def dependencies(pairs):
        return (
            lambda c: [fg.is_dependency(c.graph, *pair) for pair in pairs],
            lambda c: [nx.has_path(peer, *pair) for pair in pairs],
        )

    questions = {
        "is_dependency, first to last": dependencies([(case.first, case.last)]),
        "is_dependency, last to first": dependencies([(case.last, case.first)]),
        "is_dependency, 5 random pairs": dependencies(pairs),
    }
    assert all(ours(case) == theirs(case) for ours, theirs in questions.values())
    questions["topo_exprs"] = QUERIES["topo_exprs"], lambda c: list(nx.topological_sort(peer))
    return {name: taking_turns(queries, case) for name, queries in questions.items()}


def taking_turns(queries, case):
    """The best time of each. Turns let a slow spell of the machine reach them all."""
    rounds = [[best_time(query, case, 1) for query in queries] for _ in range(3)]
    return [min(times) for times in zip(*rounds, strict=True)]


def print_table(title, shapes, rows):
    print(f"\n| {title} | {' | '.join(shapes)} |\n|---|{'--:|' * len(shapes)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--only", nargs="*", choices=QUERIES, default=list(QUERIES), metavar="NAME")
    options = parser.parse_args()

    growths, races, misses = {}, {}, []
    for shape in options.shapes:
        gc.unfreeze()
        small, large = build(shape, SMALL), build(shape, LARGE)
        for name in options.only:
            before, after = growth(QUERIES[name], small, large)
            growths.setdefault(name, []).append(f"{after * 1e3:.0f} ({after / before:.0f}x)")
            if after > GROWTH_LIMIT * before:
                misses.append(f"{name} on {shape} grows {after / before:.0f} times")
        for name, (ours, theirs) in race(large).items():
            races.setdefault(name, []).append(f"{ours * 1e3:.3g} / {theirs * 1e3:.3g}")
            if ours > theirs:
                misses.append(f"{name} on {shape} takes {ours / theirs:.2f} times networkx's time")

    print_table(f"ms at {LARGE:,} exprs (growth from {SMALL:,})", options.shapes, growths)
    print_table(f"ms, ours / networkx {nx.__version__}", options.shapes, races)
    sys.exit("\n".join(misses) or 0)


if __name__ == "__main__":
    main()
