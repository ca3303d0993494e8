import random

import pytest

from fusewright.graph import Direction, operand_exprs, user_exprs, walk
from tests.graph import naive
from tests.graph.naive import BACKWARD, BOTH, FORWARD, graph_of

GRAPH = graph_of("load: -> x; neg: x -> a; mul: x x -> b; add: b a b -> y")


def test_neighbours_are_listed_once_in_order():
    assert operand_exprs(GRAPH, "add") == ["mul", "neg"]
    assert user_exprs(GRAPH, "load") == ["neg", "mul"]


def test_a_walk_is_breadth_first():
    assert list(walk(GRAPH, ["add"])) == ["add", "mul", "neg", "load"]
    assert list(walk(GRAPH, ["load"], direction=FORWARD)) == ["load", "neg", "mul", "add"]
    assert list(walk(GRAPH, ["neg"], direction=BOTH)) == ["neg", "load", "add", "mul"]


def test_expand_is_asked_once_and_only_on_resuming():
    asked = []
    walker = walk(GRAPH, ["add", "add"], expand=lambda expr: asked.append(expr) or expr == "add")
    assert (next(walker), asked) == ("add", [])
    assert (next(walker), asked) == ("mul", ["add"])
    assert (list(walker), asked) == (["neg"], ["add", "mul", "neg"])


@pytest.mark.parametrize("direction", Direction)
def test_random_walks_agree_with_a_plain_queue(direction):
    for seed in range(1000):
        rng = random.Random(seed)
        graph, values = naive.random_graph(rng, cyclic=True)
        exprs = ["", *(expr for value in values for expr in graph.uses(value))]
        starts, skipped = naive.some(rng, exprs), naive.some(rng, exprs, 2)
        expected = naive.unique(starts)
        for expr in expected:
            operands = [e for value in graph.inputs(expr) for e in graph.definitions(value)]
            users = [e for value in graph.outputs(expr) for e in graph.uses(value)]
            assert operand_exprs(graph, expr) == naive.unique(operands)
            assert user_exprs(graph, expr) == naive.unique(users)
            if expr not in skipped:
                onward = {BACKWARD: operands, FORWARD: users, BOTH: operands + users}[direction]
                expected += naive.unique(e for e in onward if e not in expected)
        expand = set(expected).difference(skipped).__contains__
        assert list(walk(graph, iter(starts), direction=direction, expand=expand)) == expected, seed
