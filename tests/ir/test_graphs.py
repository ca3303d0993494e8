"""A fusion, a tensor's history and an ID graph, under the functions of `fusewright.graph`."""

import pytest

import fusewright.graph as fg
from fusewright.analysis.id_graph import IdGraph
from fusewright.graph import Direction
from fusewright.ir import DType, ops
from fusewright.ir.reshape import plan_reshape
from tests.ir.fusions import blank, unary


def test_a_fusion_is_a_graph():
    fusion, x = blank(2)
    e = ops.elementwise("exp", x)
    total = ops.broadcast(row := ops.reduce("sum", e, [1]), [1])
    fusion.add_output(y := ops.elementwise("divide", e, total))
    assert (fusion.inputs, fusion.outputs) == ([x], [y])
    assert (fusion.inputs(y.op), fusion.outputs(y.op)) == ((e, total), (y,))
    assert fg.topo_exprs(fusion, fusion.outputs) == [e.op, row.op, total.op, y.op]
    assert list(fg.chains(fusion, e, [y])) == [[e, row, total, y], [e, y]]
    assert fg.is_dependency(fusion, x, y) and not fg.is_dependency(fusion, y, x)
    view = fg.FusionView(fusion, [e.op, row.op], extra_outputs=True)
    assert (view.parameters, view.roots) == ((x,), (row, e))


def test_members_and_attributes_lead_to_axes_and_sizes():
    fusion, x = blank(1)
    start = fusion.add_scalar_input(DType.INT64)
    window = ops.slice_(x, [ops.Window(start, 1, 2)])
    assert fg.topo_order(fusion, [window]) == [x, window.op, window]
    members = fg.topo_order(fusion, [window], members=True)
    assert {*x.axes, *x.shape, *window.root_domain, window.axes[0].definition} <= set(members)
    assert start not in members
    assert start in fg.topo_order(fusion, [window], members=True, attributes=True)


def test_a_history_leads_from_the_root_to_the_loops_and_back():
    _, x = blank(2)
    flat = ops.reshape(x, *plan_reshape((3, 4), (12,))).split(0, 8)
    merge, split = flat.axes[0].definition, flat.loop_domain[0].definition
    assert fg.topo_exprs(flat.history, flat.loop_domain) == [merge, split]
    path = fg.exprs_between(flat.history, flat.loop_domain, flat.root_domain)
    assert list(path) == [(split, Direction.BACKWARD), (merge, Direction.BACKWARD)]
    assert fg.project_to(flat.history, flat.loop_domain[1], flat.root_domain) == [*flat.root_domain]
    behind = fg.topo_order(flat.history, flat.loop_domain[:1], members=True, attributes=True)
    assert {*x.shape, flat.loop_domain[1].extent} <= set(behind)


def test_a_history_leaves_out_a_schedule_that_was_discarded():
    _, _, out = unary(1)
    discarded = out.split(0, 4).loop_domain
    out.reset_loops().split(0, 8)
    assert fg.reachable(out.fusion, out.axes, discarded) == list(discarded)
    assert fg.reachable(out.history, out.axes, discarded + out.loop_domain) == [*out.loop_domain]


def test_the_history_of_a_tensor_with_no_transforms():
    _, x, _ = unary(2)
    assert fg.topo_order(x.history, x.axes) == list(x.axes)
    assert not fg.exprs_between(x.history, x.loop_domain, x.root_domain)


@pytest.mark.parametrize("join_broadcasts", [False, True])
def test_an_id_graph_links_the_axes_of_different_tensors(join_broadcasts):
    fusion, x, y = blank(2, 1)
    row = ops.broadcast(y, [0])
    fusion.add_output(out := ops.elementwise("add", x, row).merge(0).split(0, 4))
    graph = IdGraph(fusion.tensors, join_broadcasts)
    loops = graph.groups(out.loop_domain)
    assert [step.first.name for step in fg.topo_exprs(graph, loops)] == ["merge", "split"]
    assert fg.inputs_of(graph, loops) == list(graph.groups(x.axes))
    reached = fg.reachable(graph, loops, graph.groups(row.axes))
    assert reached == list(graph.groups(row.axes if join_broadcasts else y.axes))
