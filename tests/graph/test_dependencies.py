import random

import pytest

from fusewright.graph import (
    CycleError,
    chains,
    dependents,
    exprs_on_paths,
    find_chain,
    is_dependency,
    outputs_of,
    values_on_paths,
)
from tests.graph import naive
from tests.graph.naive import graph_of

DIAMOND = graph_of("neg: x -> a; mul: x x -> b; add: b a w -> y; exp: w -> z")
LOOP = graph_of("enter: x -> a; back: b -> a; next: a -> b")


def test_one_input_makes_a_dependency():
    assert is_dependency(DIAMOND, "w", "y") and is_dependency(DIAMOND, "w", "w")
    assert not is_dependency(DIAMOND, "y", "w") and not is_dependency(DIAMOND, "x", "z")


def test_attributes_and_members_are_not_dataflow():
    graph = graph_of("f: x -> y", members={"y": "i"}, attributes={"f": "k"})
    assert not is_dependency(graph, "i", "y")
    assert dependents(graph, "ik", "y") == []


def test_nodes_on_paths_leave_out_side_inputs():
    assert values_on_paths(DIAMOND, "x", "yz") == list("xbay")
    assert exprs_on_paths(DIAMOND, "x", "yz") == ["mul", "neg", "add"]


def test_paths_stop_at_a_source_but_dependents_look_behind_it():
    graph = graph_of("f: a -> b; g: b -> c; h: c -> d")
    assert values_on_paths(graph, "ac", "d") == list("cd")
    assert dependents(graph, "ac", "d") == list("bd")
    assert outputs_of(graph, "ac", "dcb") == list("db")


def test_chains_are_distinct_and_come_before_their_extensions():
    assert ["".join(chain) for chain in chains(DIAMOND, "x", "ybx")] == ["x", "xay", "xb", "xby"]
    assert list(chains(graph_of("f: x -> y; g: x -> y"), "x", "y")) == [["x", "y"]]
    assert find_chain(DIAMOND, "x", "y") == list("xay")
    assert find_chain(DIAMOND, "x", "z") == []


def test_a_chain_never_returns_to_its_source():
    assert list(chains(LOOP, "a", "ab")) == [["a"], ["a", "b"]]


@pytest.mark.parametrize(
    "function", [values_on_paths, exprs_on_paths, dependents, outputs_of, find_chain]
)
def test_only_is_dependency_allows_cycles(function):
    assert is_dependency(LOOP, "x", "b") and not is_dependency(LOOP, "b", "x")
    with pytest.raises(CycleError):
        function(LOOP, "x", "b")


def test_random_dependencies_agree_with_the_fixed_point():
    for seed in range(500):
        graph, values = naive.random_graph(random.Random(seed), cyclic=True)
        for source in values:
            found = {target for target in values if is_dependency(graph, source, target)}
            assert found == naive.computed_from(graph, source), seed


def test_random_queries_agree_with_their_definitions():
    for seed in range(2000):
        rng = random.Random(seed)
        graph, values = naive.random_graph(rng, cyclic=False)
        sources, targets = naive.some(rng, values), naive.some(rng, values)
        downstream = {value for source in sources for value in naive.computed_from(graph, source)}

        order = naive.topo_order(graph, targets, stop_at=sources)
        on_paths = [node for node in order if node in downstream]
        assert values_on_paths(graph, iter(sources), iter(targets)) == on_paths, seed
        on_paths = [e for e in filter(naive.is_expr, order) if downstream & set(graph.inputs(e))]
        assert exprs_on_paths(graph, iter(sources), iter(targets)) == on_paths

        computed = [v for v in naive.topo_order(graph, targets) if v in downstream - set(sources)]
        assert dependents(graph, iter(sources), iter(targets)) == computed
        outputs = naive.unique(target for target in targets if target in computed)
        assert outputs_of(graph, iter(sources), iter(targets)) == outputs

        source = rng.choice(values[:3])
        assert list(chains(graph, source, iter(targets))) == naive.chains(graph, source, targets)
        first = [*naive.chains(graph, source, values[-1:]), []][0]
        assert find_chain(graph, source, values[-1]) == first
