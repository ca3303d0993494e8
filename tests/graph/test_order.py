import random

import pytest

from fusewright.graph import (
    CycleError,
    ExplicitGraph,
    UnreachableError,
    find_cycle,
    inputs_of,
    reverse_topo_order,
    terminal_outputs,
    topo_exprs,
    topo_order,
)
from tests.graph import naive
from tests.graph.naive import graph_of

STATS = graph_of("stats: x -> mean var; sub: x mean -> y")
LOOP = graph_of("enter: x -> a; back: b -> a; next: a -> b; leave: b -> y")


def test_post_order_from_each_target_in_turn():
    assert topo_order(STATS, ["y", "var", "y"]) == ["x", "stats", "mean", "sub", "y", "var"]
    assert topo_exprs(STATS, ["y"]) == ["stats", "sub"]
    assert topo_order(STATS, ["y"], stop_at=["mean"]) == ["x", "mean", "sub", "y"]


def test_members_follow_definitions_and_attributes_follow_inputs():
    graph = graph_of("f: x -> y", members={"y": "i"}, attributes={"f": "k"})
    assert topo_order(graph, "y") == list("xfy")
    assert topo_order(graph, "y", members=True, attributes=True) == list("xkfiy")
    assert topo_order(graph, "y", members=True, stop_at="y") == list("iy")


def test_a_graph_need_not_offer_members_or_attributes():
    graph = naive.ListGraph({"f": ("x", "y")})
    assert topo_order(graph, "y", members=True, attributes=True) == list("xfy")


def test_siblings_include_those_of_exprs_that_siblings_add():
    graph = graph_of("f: x -> a b; g: y -> b c")
    assert topo_order(graph, "a", siblings=True) == list("xfaygbc")


def test_reverse_order_can_require_every_output():
    assert reverse_topo_order(STATS, ["y"]) == ["var", "y", "sub", "mean", "stats", "x"]
    with pytest.raises(UnreachableError) as raised:
        reverse_topo_order(STATS, ["y"], require_all_outputs=True)
    assert raised.value.missing == ["var"]


def test_a_value_made_from_nothing_is_an_input():
    graph = graph_of("iota: -> i; neg: x -> n; add: i n -> y")
    assert inputs_of(graph, "y") == ["i", "x"]
    assert inputs_of(graph, "y", stop_at="n") == ["i", "n"]


def test_terminal_outputs():
    assert terminal_outputs(STATS, ["var", "mean", "y", "var"]) == ["var", "y"]


@pytest.mark.parametrize(
    "function", [topo_order, topo_exprs, reverse_topo_order, inputs_of, terminal_outputs]
)
def test_a_cycle_is_reported_without_the_nodes_that_lead_to_it(function):
    with pytest.raises(CycleError) as raised:
        function(LOOP, "y")
    assert sorted(raised.value.cycle) == ["a", "b", "back", "next"]


def test_a_cycle_that_the_walk_does_not_meet_does_not_matter():
    assert find_cycle(LOOP, "x") == find_cycle(LOOP, "y", stop_at="a") == []


def assert_is_cycle(graph, cycle, **options):
    assert cycle and len(set(cycle)) == len(cycle)
    for index, node in enumerate(cycle):
        assert cycle[index - 1] in naive.prerequisites(graph, node, **options)


def test_random_graphs_agree_with_the_recursive_walk():
    for seed in range(3000):
        rng = random.Random(seed)
        plain, values = naive.random_graph(rng, cyclic=seed % 4 == 0)
        exprs = naive.unique(expr for value in values for expr in plain.definitions(value))
        graph = ExplicitGraph(
            {expr: (plain.inputs(expr), plain.outputs(expr)) for expr in exprs},
            members={value: naive.some(rng, values[:value], 1) for value in values[1:]},
            attributes={expr: naive.some(rng, values[:2], 2) for expr in exprs},
        )
        targets, siblings = naive.some(rng, values), rng.random() < 0.5
        options = {name: rng.random() < 0.5 for name in ("members", "attributes")}
        options["stop_at"] = naive.some(rng, values, 2)
        try:
            expected = naive.topo_order(graph, targets, siblings, **options)
        except naive.Cyclic:
            with pytest.raises(CycleError) as raised:
                topo_order(graph, targets, siblings=siblings, **options)
            assert_is_cycle(graph, raised.value.cycle, **options)
            continue
        assert topo_order(graph, iter(targets), siblings=siblings, **options) == expected, seed
        found = topo_exprs(graph, targets, siblings=siblings, **options)
        assert found == list(filter(naive.is_expr, expected))


def test_random_cycles_are_found():
    for seed in range(1000):
        rng = random.Random(seed)
        graph, values = naive.random_graph(rng, cyclic=True)
        targets, stop_at = naive.some(rng, values), naive.some(rng, values, 2)
        cycle = find_cycle(graph, iter(targets), stop_at=iter(stop_at))
        if cycle:
            assert_is_cycle(graph, cycle, stop_at=stop_at)
        else:
            assert len(naive.topo_order(graph, targets, stop_at=stop_at)) >= len(set(targets))


def test_random_queries_on_the_order():
    for seed in range(1000):
        rng = random.Random(seed)
        graph, values = naive.random_graph(rng, cyclic=False)
        targets, stop_at = naive.some(rng, values), naive.some(rng, values, 2)
        order = naive.topo_order(graph, targets, stop_at=stop_at)

        assert inputs_of(graph, iter(targets), stop_at=iter(stop_at)) == [
            node
            for node in order
            if node in values
            and (node in stop_at or not any(map(graph.inputs, graph.definitions(node))))
        ]
        assert terminal_outputs(graph, iter(targets)) == [
            target
            for target in naive.unique(targets)
            if naive.computed_from(graph, target) & set(targets) == {target}
        ]

        backward = naive.topo_order(graph, targets, siblings=True, stop_at=stop_at)[::-1]
        assert reverse_topo_order(graph, targets, stop_at=stop_at) == backward
        outputs = [v for expr in filter(naive.is_expr, order) for v in graph.outputs(expr)]
        missing = naive.unique(output for output in outputs if output not in order)
        options = {"stop_at": iter(stop_at), "require_all_outputs": True}
        if missing:
            with pytest.raises(UnreachableError) as raised:
                reverse_topo_order(graph, iter(targets), **options)
            assert raised.value.missing == missing
        else:
            assert reverse_topo_order(graph, iter(targets), **options) == backward
