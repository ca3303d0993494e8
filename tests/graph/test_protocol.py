import pickle

import pytest

from fusewright.graph import Body, CycleError, ExplicitGraph, UnreachableError
from tests.graph.naive import graph_of


def test_uses_and_definitions_list_each_expr_once_in_mapping_order():
    graph = graph_of("square: x x -> y y; abs: x -> y")
    assert graph.uses("x") == graph.definitions("y") == ("square", "abs")
    assert graph.inputs("square") == ("x", "x")
    assert graph.outputs("square") == ("y", "y")


def test_unknown_nodes():
    graph = graph_of("neg: x -> y")
    assert graph.uses("z") == graph.definitions("z") == graph.members("z") == ()
    assert graph.attributes("neg") == ()
    assert graph.body("neg") is None
    with pytest.raises(KeyError):
        graph.inputs("abs")


def test_the_arguments_are_read_once_and_copied():
    outputs, body = ["y"], Body(graph_of("neg: p -> r"), ["p"], ["r"])
    graph = ExplicitGraph(
        {"f": (iter("x"), outputs)},
        members={"x": iter("ij")},
        attributes={"f": iter("k")},
        bodies={"f": body},
    )
    outputs.clear()
    assert (graph.inputs("f"), graph.outputs("f")) == (("x",), ("y",))
    assert (graph.members("x"), graph.attributes("f")) == (("i", "j"), ("k",))
    assert graph.body("f") is body


def test_errors_name_their_nodes_briefly():
    assert str(UnreachableError(["a", "b"])) == "cannot reach 'a', 'b'"
    assert str(CycleError(["x", "f"])) == "the graph has a cycle: 'x' -> 'f' -> 'x'"
    assert str(UnreachableError(range(1000))).endswith("11 and 988 more")


def test_errors_are_value_errors_that_survive_pickling():
    unreachable, cycle = pickle.loads(pickle.dumps([UnreachableError([0]), CycleError([0, "f"])]))
    assert isinstance(unreachable, ValueError) and unreachable.missing == [0]
    assert isinstance(cycle, ValueError) and cycle.cycle == [0, "f"]


@pytest.mark.parametrize("count", [1, 2, 16, 17, 18, 100])
def test_any_number_of_uses_are_listed_once_each(count):
    graph = ExplicitGraph({expr: (["x", "y", "x"], []) for expr in range(count)})
    assert graph.uses("x") == graph.uses("y") == tuple(range(count))
