"""Compares an adapter's answers with networkx's, on edges that a test read from the framework."""

import random

import networkx as nx

from fusewright import graph as fg


def assert_agrees(graph, reference, value_of, samples=25):
    """`reference` has an edge from each name to each that is computed directly from it.

    `value_of` gives the adapter's value for each of the names that are values.
    """
    name_of = {value: name for name, value in value_of.items()}
    assert len(name_of) == len(value_of)

    def names(nodes):
        return [name_of[node] for node in nodes if node in name_of]

    def values_among(nodes):
        return nodes & value_of.keys()

    everything = list(value_of.values())
    order = names(fg.topo_order(graph, everything))
    assert sorted(order) == sorted(value_of)
    place = {name: place for place, name in enumerate(order)}
    after = {name: values_among(nx.descendants(reference, name)) for name in value_of}
    assert all(place[name] < place[later] for name in after for later in after[name])
    assert set(names(fg.terminal_outputs(graph, everything))) == {n for n in after if not after[n]}

    rng = random.Random(0)
    for source in rng.sample(order, min(samples, len(order))):
        start = value_of[source]
        before = values_among(nx.ancestors(reference, source))
        assert set(names(fg.dependents(graph, [start], everything))) == after[source]
        assert set(names(fg.topo_order(graph, [start]))) == before | {source}
        for target in rng.sample(order, min(8, len(order))):
            end = value_of[target]
            connected = nx.has_path(reference, source, target)
            assert fg.is_dependency(graph, start, end) == connected
            between = (after[source] | {source}) & (nx.ancestors(reference, target) | {target})
            assert set(names(fg.values_on_paths(graph, [start], [end]))) == between
            chain = names(fg.find_chain(graph, start, end))
            assert chain[:1] + chain[-1:] == ([source, target] if connected else [])
            assert set(chain) <= between


def described(graph):
    """Each expr as `outputs = op(inputs)`."""
    return [
        f"{', '.join(names_of(graph.outputs(expr)))} = "
        f"{graph.op_name(expr)}({', '.join(names_of(graph.inputs(expr)))})"
        for expr in graph.exprs
    ]


def names_of(values):
    return [value.name for value in values]
