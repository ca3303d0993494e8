import pytest

import fusewright as fw
from fusewright.analysis.id_graph import IdGraph
from fusewright.graph import Direction, exprs_between
from tests.frontends.compare import from_source, uniform


def traced(source, *shapes):
    return fw.trace(from_source(source), *(uniform(*shape) for shape in shapes))


def letters(graph, domains):
    """The domains in einsum's notation, with one letter for each group."""
    names = {}
    return " ".join(
        "".join(names.setdefault(group, "abcdefgh"[len(names)]) for group in graph.groups(domain))
        for domain in domains
    )


@pytest.mark.parametrize(
    ("source", "shapes", "exact", "permissive"),
    [
        ("x + y", [(3, 4), (3, 4)], "ab ab ab", "ab ab ab"),
        ("x + y.T", [(3, 4), (4, 3)], "ab ba ab", "ab ba ab"),
        ("x + x.T", [(4, 4)], "ab ab", "ab ab"),
        ("x + y", [(3, 4), (4,)], "ab b ab", "ab b ab"),
        ("x + y", [(3, 4), (3, 1)], "ab ac ab", "ab ab ab"),
        ("x * y", [(3, 1), (1, 4)], "ab cd ad", "ab ab ab"),
        ("x.sum(0) + y", [(3, 4), (4,)], "ab b b", "ab b b"),
        ("x[:, 1:] + y", [(3, 5), (3, 4)], "ab ac ac", "ab ac ac"),
        ("x.reshape(2, -1) + y", [(2, 3, 4), (2, 12)], "abc ad ad", "abc ad ad"),
        ("x.ravel() + 1, x.reshape(-1) * 2", [(3, 4)], "ab c c", "ab c c"),
        ("x.reshape(-1) + y.reshape(-1)", [(3, 4), (2, 6)], "ab cd e", "ab cd e"),
        ("x.reshape(3, 4) + 1, x.reshape(2, 6) + 1", [(12,)], "a bc de", "a bc de"),
    ],
)
def test_the_groups_of_the_inputs_and_outputs(source, shapes, exact, permissive):
    fusion = traced(source, *shapes)
    domains = [tensor.axes for tensor in (*fusion.inputs, *fusion.outputs)]
    assert letters(IdGraph(fusion.tensors), domains) == exact
    assert letters(IdGraph(fusion.tensors, join_broadcasts=True), domains) == permissive


@pytest.mark.parametrize("join_broadcasts", [False, True])
@pytest.mark.parametrize(
    "source", ["x + x.T", "e = np.exp(x); e * e.T", "x - x.sum(1)", "y[:, None] * y"]
)
def test_two_axes_of_a_tensor_are_never_one_group(source, join_broadcasts):
    fusion = traced(source, (4, 4), (4,))
    graph = IdGraph(fusion.tensors, join_broadcasts)
    for tensor in fusion.tensors:
        for domain in (tensor.root_domain, tensor.logical_domain):
            assert len(set(graph.groups(domain))) == len(domain)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda t: t.merge(0).split(0, 4), "ab ab"),
        (lambda t: t.merge(0).split(0, 8), "ab cd"),
        (lambda t: t.merge(1, 0).split(0, 4), "ab cd"),
        (lambda t: t.split(1, 4), "ab cde"),
    ],
)
def test_only_equal_transforms_give_equal_groups(step, expected):
    fusion = traced("np.exp(-x)", (3, 4))
    _, middle, out = fusion.tensors
    domains = middle.merge(0).split(0, 4).loop_domain, step(out).loop_domain
    assert letters(IdGraph(fusion.tensors), domains) == expected


def test_a_path_leads_back_through_a_reshape():
    fusion = traced("np.exp(x.reshape(-1))", (3, 4))
    (x,), (out,) = fusion.inputs, fusion.outputs
    out.split(0, 5)
    graph = IdGraph(fusion.tensors)
    path = exprs_between(graph, graph.groups(out.loop_domain), graph.groups(x.axes))
    steps = [(type(group.first).__name__, direction) for group, direction in path]
    assert steps == [("Split", Direction.BACKWARD), ("Merge", Direction.BACKWARD)]


def test_axes_that_line_up_have_one_extent():
    fusion = traced("x.reshape(-1) + y", (3, 4), (12,))
    (x, y), graph = fusion.inputs, IdGraph(fusion.tensors)
    rows, columns = map(graph.extent, x.axes)
    assert graph.extent(y.axes[0]) == rows * columns


@pytest.mark.parametrize(
    ("step", "divides"),
    [
        (lambda t: t.split(1, 4), False),  # The next call may have another size.
        (lambda t: t.split(1, 1), True),
        (lambda t: t.split(1, 8).split(2, 4), True),
        (lambda t: t.split(1, 8).split(2, 3), False),
        (lambda t: t.merge(0).split(0, t.shape[1]), True),
    ],
)
def test_which_splits_leave_no_holes(step, divides):
    fusion = traced("-x", (3, 4))
    split = step(fusion.outputs[0]).loop_domain[-1].definition
    assert IdGraph(fusion.tensors).divides(split) is divides
