import operator

import networkx as nx
import pytest
import torch
from torch import fx, nn
from torch.fx.passes.shape_prop import ShapeProp

from fusewright.adapters import from_fx
from fusewright.graph import CycleError, FusionView, inputs_of, is_dependency
from tests.adapters.reference import assert_agrees, described, names_of


class Halves(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.scale = nn.Parameter(torch.ones(2))

    def forward(self, x, y):
        halves = self.linear(x).split(2, dim=1)
        return {"a": halves[0] * self.scale, "b": [torch.add(y * y, other=halves[1])[0], None]}


ARGUMENTS = torch.ones(3, 4), torch.ones(3, 2)


def test_a_symbolic_trace_cannot_tell_a_tuple_from_a_tensor():
    module = fx.symbolic_trace(Halves())
    graph = from_fx(module)
    assert described(graph) == [
        "linear = Linear(x)",
        "split = split(linear)",
        "getitem = getitem(split)",
        "mul = mul(getitem, scale)",
        "mul_1 = mul(y, y)",
        "getitem_1 = getitem(split)",
        "add = add(mul_1, getitem_1)",
        "getitem_2 = getitem(add)",
    ]
    assert set(graph.exprs) < set(module.graph.nodes)
    assert names_of(graph.parameters) == ["x", "y"]
    assert names_of(graph.results) == ["mul", "getitem_2"]
    assert names_of(inputs_of(graph, graph.results[:1])) == ["x", "scale"]
    assert graph.shape(graph.value("linear")) is None


def test_propagated_shapes_reveal_the_tuples():
    module = fx.symbolic_trace(Halves())
    ShapeProp(module).propagate(*ARGUMENTS)
    graph = from_fx(module)
    assert described(graph)[1:3] == [
        "split[0], split[1] = split(linear)",
        "mul = mul(split[0], scale)",
    ]
    assert described(graph)[-1] == "getitem_2 = getitem(add)"
    assert graph.value("getitem_1") is graph.value("split[1]")
    assert graph.shape(graph.value("split[1]")) == (3, 2)
    assert not is_dependency(graph, graph.value("split[0]"), graph.results[1])
    with pytest.raises(KeyError, match=r"tuple of 2 values: name one, such as 'split\[0\]'"):
        graph.value("split")
    with pytest.raises(KeyError, match="no value named 'z'"):
        graph.value("z")


def test_a_tuple_may_be_used_whole_or_sliced():
    def function(x):
        parts = x.chunk(3)
        return torch.cat(parts[1:]), parts[-1], x.max(dim=0)

    module = fx.symbolic_trace(function)
    ShapeProp(module).propagate(torch.ones(6, 2))
    graph = from_fx(module)
    assert described(graph)[1] == "cat = cat(chunk[1], chunk[2])"
    assert names_of(graph.results) == ["cat", "chunk[2]", "max_1[0]", "max_1[1]"]


def test_an_exported_program_knows_its_weights_and_symbolic_sizes():
    batch = torch.export.Dim("batch")
    program = torch.export.export(Halves(), ARGUMENTS, dynamic_shapes=({0: batch}, {0: batch}))
    graph = from_fx(program)
    assert names_of(graph.parameters) == ["x", "y"]
    assert len(from_fx(program.graph_module).parameters) == 5
    assert names_of(from_fx(program.module()).parameters) == ["x", "y"]
    (split,) = graph.definitions(graph.value("getitem"))
    assert graph.op_name(split) == "aten.split.Tensor"
    symbol, _ = graph.shape(graph.value("x"))
    assert isinstance(symbol, str)
    assert [graph.shape(value) for value in graph.outputs(split)] == [(symbol, 2)] * 2
    assert names_of(FusionView(graph, [split]).roots) == ["split[0]", "split[1]"]


def test_a_changed_buffer_is_not_a_result_of_a_program():
    program = torch.export.export(nn.BatchNorm1d(4), ARGUMENTS[:1]).run_decompositions()
    assert len(from_fx(program).results) == 1
    assert len(from_fx(program.graph_module).results) == 4


def test_the_graph_that_a_compile_back_end_gets():
    graphs = []

    def backend(module, inputs):
        graphs.append(from_fx(module))
        return module

    torch.compile(lambda x: x.topk(2)[1] + x.sort().indices[:, :2], backend=backend)(ARGUMENTS[0])
    (graph,) = graphs
    assert [graph.shape(value) for value in graph.outputs(graph.exprs[0])] == [(3, 2)] * 2
    assert is_dependency(graph, graph.parameters[0], graph.results[0])


def test_branches_are_subgraphs():
    class Branching(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    graph = from_fx(torch.export.export(Branching(), ARGUMENTS[:1]))
    (cond,) = graph.definitions(graph.results[0])
    assert graph.op_name(cond) == "cond"
    assert [[branch.op_name(e) for e in branch.exprs] for branch in graph.subgraphs(cond)] == [
        ["aten.sin.default"],
        ["aten.cos.default"],
    ]
    assert graph.subgraphs(graph.exprs[0]) == ()


def test_a_cycle_is_reported():
    module = fx.symbolic_trace(lambda x: x.sin().cos())
    _, sin, cos, _ = module.graph.nodes
    sin.args = (cos,)
    with pytest.raises(CycleError) as error:
        from_fx(module)
    assert {sin, cos} <= set(error.value.cycle)


def test_a_module_that_is_not_traced_is_refused():
    with pytest.raises(TypeError, match=r"not Halves\. torch\.fx\.symbolic_trace"):
        from_fx(Halves())


@pytest.mark.parametrize("decomposed", [False, True])
def test_an_exported_transformer_agrees_with_networkx(decomposed):
    model = nn.Transformer(16, 2, 1, 1, 32, batch_first=True).eval()
    program = torch.export.export(model, (torch.ones(2, 5, 16), torch.ones(2, 3, 16)))
    program = program.run_decompositions() if decomposed else program
    graph = from_fx(program)

    nodes = [node for node in program.graph.nodes if node.op != "output"]
    reference = nx.DiGraph((node.name, user.name) for node in nodes for user in node.users)
    reference.add_nodes_from(node.name for node in nodes)
    tensors = {n.name: n.meta["val"] for n in nodes if isinstance(n.meta.get("val"), torch.Tensor)}
    value_of = {name: graph.value(name) for name in tensors}
    assert_agrees(graph, reference, value_of)

    assert all(graph.shape(value_of[name]) == tensor.shape for name, tensor in tensors.items())
    assert list(graph.exprs) == [
        node for node in nodes if node.op == "call_function" and node.target is not operator.getitem
    ]
    assert any(len(graph.outputs(expr)) > 1 for expr in graph.exprs)
