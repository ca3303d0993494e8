"""Work is counted, not timed: every hash of a node is one unit."""

from itertools import islice

import pytest

import fusewright.graph as fg
from fusewright.graph import Body, Direction, ExplicitGraph, FusionView


class Node:
    hashes = 0

    def __hash__(self):
        Node.hashes += 1
        return id(self) >> 4

    def __eq__(self, other):
        assert self is other, "only a set or a dict may compare nodes"
        return True


def nodes(count):
    return [Node() for _ in range(count)]


# A shape returns its mapping, and a first and a last value that a strict path joins.


def chain(size):
    values = nodes(size + 1)
    return {Node(): ([values[i]], [values[i + 1]]) for i in range(size)}, values[0], values[-1]


def diamonds(size):
    values, mapping = nodes(size + 1), {}
    for i in range(size):
        left, right = nodes(2)
        mapping[Node()] = [values[i]], [left]
        mapping[Node()] = [values[i]], [right]
        mapping[Node()] = [left, right], [values[i + 1]]
    return mapping, values[0], values[-1]


def wide_expr(size):
    """A chain, all of whose values go into one expr with as many outputs."""
    mapping, first, _ = chain(size)
    outputs, last = nodes(size), Node()
    mapping[Node()] = [value for _, (value,) in mapping.values()], outputs
    mapping[Node()] = outputs, [last]
    return mapping, first, last


def hub(size):
    """One value with many definitions and many uses."""
    first, middle, last = nodes(3)
    mapping = {Node(): ([first], [middle]) for _ in range(size)}
    return mapping | {Node(): ([middle], [last]) for _ in range(size)}, first, last


QUERIES = {
    "forward": lambda g, a, z: fg.exprs_between(g, [a], [z]).inputs,
    "backward": lambda g, a, z: fg.exprs_between(g, [z], [a], permissive=True).reversed().outputs,
    "exhaustive": lambda g, a, z: fg.reachable(g, [a], [z, Node()], permissive=True),
    "values_between": lambda g, a, z: fg.values_between(g, [a], [z]),
    "dependencies_to": lambda g, a, z: fg.dependencies_to(g, [a], [z]),
    "project_to": lambda g, a, z: fg.project_to(g, z, [a]),
    "reverse_order": lambda g, a, z: fg.reverse_topo_order(g, [z], require_all_outputs=True),
    "inputs_of": lambda g, a, z: fg.inputs_of(g, [z]),
    "terminal_outputs": lambda g, a, z: fg.terminal_outputs(g, [a, z]),
    "is_dependency": lambda g, a, z: fg.is_dependency(g, a, z),
    "exprs_on_paths": lambda g, a, z: fg.exprs_on_paths(g, [a], [z]),
    "outputs_of": lambda g, a, z: fg.outputs_of(g, [a], [z]),
    "chains": lambda g, a, z: list(islice(fg.chains(g, a, [z]), 3)),
    "walk": lambda g, a, z: list(fg.walk(g, g.uses(a), direction=Direction.BOTH)),
    "view": lambda g, a, z: FusionView(g, fg.topo_exprs(g, [z])[::-1], extra_outputs=True).roots,
}


def work(query, mapping, first, last):
    graph = ExplicitGraph(mapping)
    before = Node.hashes
    assert query(graph, first, last)
    return Node.hashes - before


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        (name, shape)
        for name in QUERIES
        for shape in (chain, diamonds, wide_expr, hub)
        # The values of a view have one definition at most.
        if (name, shape) != ("view", hub)
    ],
)
def test_work_is_linear(name, shape):
    assert work(QUERIES[name], *shape(400)) <= 4.2 * work(QUERIES[name], *shape(100))


def test_a_search_stops_once_the_targets_are_reached():
    def one_step(graph, first, last):
        return fg.exprs_between(graph, [first], graph.outputs(graph.uses(first)[0]))

    assert work(one_step, *chain(1000)) == work(one_step, *chain(2))


def test_chains_do_not_enter_dead_ends():
    mapping, first, _ = diamonds(100)
    target = Node()
    mapping[Node()] = [first], [target]
    assert work(lambda g, a, z: list(fg.chains(g, a, [z])), mapping, first, target) < 50


DEPTH = 100_000


@pytest.fixture(scope="module")
def deep():
    return ExplicitGraph({f"e{i}": ([i], [i + 1]) for i in range(DEPTH)})


def test_deep_graphs_need_no_recursion(deep):
    assert len(fg.exprs_between(deep, [DEPTH], [0])) == DEPTH
    assert len(fg.topo_order(deep, [DEPTH])) == 2 * DEPTH + 1
    assert len(fg.dependents(deep, [0], [DEPTH])) == DEPTH
    assert fg.find_chain(deep, 0, DEPTH) == list(range(DEPTH + 1))
    assert fg.is_dependency(deep, 0, DEPTH)
    assert FusionView.of_body(Body(deep, [0], [DEPTH])).root_exprs == (f"e{DEPTH - 1}",)


def test_a_long_cycle_needs_no_recursion():
    ring = ExplicitGraph({f"e{i}": ([i], [(i + 1) % DEPTH]) for i in range(DEPTH)})
    assert len(fg.find_cycle(ring, [0])) == 2 * DEPTH


def nested_view_work(depth):
    """Bodies within bodies, each of which also reads its own parameter."""
    body = None
    for _ in range(depth):
        read, fused, parameter, middle, result = nodes(5)
        mapping = {fused: ([parameter], [middle]), read: ([parameter, middle], [result])}
        graph = ExplicitGraph(mapping, bodies={fused: body} if body else {})
        body = Body(graph, [parameter], [result])
    before = Node.hashes
    assert len(FusionView.of_body(body).exprs) == depth + 1
    return Node.hashes - before


def test_deeply_nested_bodies_take_linear_work_and_no_recursion():
    assert nested_view_work(4000) <= 4.2 * nested_view_work(1000)


@pytest.mark.parametrize("flipped", [False, True])
def test_a_dependency_query_costs_about_as_much_as_its_shorter_end(flipped):
    def unrelated(size):
        (long, first, last), (short, start, end) = chain(size), chain(3)
        ends = (start, last) if flipped else (first, end)
        return work(lambda g, a, z: not fg.is_dependency(g, a, z), long | short, *ends)

    assert unrelated(1000) == unrelated(100)
