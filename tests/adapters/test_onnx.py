import random
import re

import networkx as nx
import numpy as np
import onnx
import onnx_ir
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

from fusewright.adapters import ModelError, from_onnx
from fusewright.graph import CycleError, inputs_of, is_dependency
from tests.adapters.reference import assert_agrees, described, names_of


def node(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs.split(","), outputs.split(","), **attributes)


def scope(nodes, inputs, outputs, weights=""):
    def infos(names):
        return [helper.make_tensor_value_info(name, 1, ["n", None, 4]) for name in names.split()]

    initializers = [numpy_helper.from_array(np.ones(4, "f"), name) for name in weights.split()]
    return helper.make_graph(nodes, "scope", infos(inputs), infos(outputs), initializers)


def small_model():
    nodes = [
        node("Clip", "x,,high", "clipped"),
        node("Split", "clipped", "left,right"),
        node("LayerNormalization", "left,w", "y,,deviation"),
        node("Mul", "right,right", "unused"),
    ]
    return helper.make_model(scope(nodes, "x high w", "y x", weights="w"))


@pytest.mark.parametrize("form", ["proto", "ir", "path", "str", "text"])
def test_every_form_of_a_model_gives_its_graph(form, tmp_path):
    model = small_model()
    path = tmp_path / ("model.txtpb" if form == "text" else "model.onnx")
    onnx.save(model, path)
    forms = {"proto": model, "ir": onnx_ir.from_proto(model), "str": str(path)}
    graph = from_onnx(forms.get(form, path))
    assert described(graph) == [
        "clipped = Clip(x, high)",
        "left, right = Split(clipped)",
        "y, deviation = LayerNormalization(left, w)",
        "unused = Mul(right, right)",
    ]
    assert (names_of(graph.parameters), names_of(graph.results)) == (["x", "high"], ["y", "x"])
    assert names_of(inputs_of(graph, graph.results)) == ["x", "high", "w"]
    assert graph.shape(graph.value("x")) == ("n", None, 4)
    assert graph.shape(graph.value("left")) is None


def test_the_exprs_and_values_are_those_of_the_model():
    model = onnx_ir.from_proto(small_model())
    graph = from_onnx(model)
    assert graph.exprs == tuple(model.graph)
    assert graph.results == tuple(model.graph.outputs)


def test_nodes_out_of_order_are_sorted():
    nodes = [node("Exp", "a", "y"), node("Neg", "x", "a")]
    graph = from_onnx(helper.make_model(scope(nodes, "x", "y")))
    assert described(graph) == ["a = Neg(x)", "y = Exp(a)"]


def test_captures_at_any_depth_are_inputs():
    scan = scope([node("Add", "item,deep", "sum"), node("Mul", "sum,w", "s")], "item", "s")
    then = scope([node("Scan", "carried", "t", body=scan), node("Add", "t,local", "u")], "", "u")
    otherwise = scope([], "", "returned")
    body = scope(
        [
            node("Add", "x,own", "local"),
            node("If", "go", "next", then_branch=then, else_branch=otherwise),
        ],
        "i go carried",
        "go next",
        weights="own",
    )
    nodes = [
        node("Neg", "x", "deep"),
        node("Abs", "x", "returned"),
        node("Exp", "x", "carried"),
        node("Loop", "count,,start", "y", body=body),
    ]
    graph = from_onnx(helper.make_model(scope(nodes, "x count start", "y", weights="w")))
    loop = graph.exprs[-1]
    assert names_of(graph.inputs(loop)) == ["count", "start", "x", "returned", "deep", "w"]
    assert graph.uses(graph.value("deep")) == graph.uses(graph.value("returned")) == (loop,)
    # The body's own `carried` hides the outer one.
    assert not is_dependency(graph, graph.value("carried"), graph.value("y"))

    (inside,) = graph.subgraphs(loop)
    assert described(inside)[1] == "next = If(go, returned, deep, w, carried, local)"
    assert names_of(inside.parameters) == ["i", "go", "carried", "x", "returned", "deep", "w"]


def test_external_data_is_not_read(tmp_path):
    model = helper.make_model(scope([node("Add", "x,w", "y")], "x", "y", weights="w"))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").unlink()
    graph = from_onnx(path)
    assert graph.shape(graph.value("w")) == (4,)


@pytest.mark.parametrize("through_a_body", [False, True])
def test_a_cycle_is_reported(through_a_body, tmp_path):
    branch = scope([node("Neg", "y", "b")], "", "b")
    first = node("If", "x", "a", then_branch=branch) if through_a_body else node("Add", "x,y", "a")
    path = tmp_path / "ring.onnx"
    onnx.save(helper.make_model(scope([first, node("Exp", "a", "y")], "x", "y")), path)
    with pytest.raises(CycleError, match=r"ring\.onnx") as error:
        from_onnx(path)
    cycle = error.value.cycle
    assert len(cycle) == 4
    assert {part.name for part in cycle if isinstance(part, onnx_ir.Value)} == {"a", "y"}


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ([node("Add", "x,ghost", "y")], "'ghost' is read"),
        ([node("Neg", "x", "other")], "'y' is read"),
        (
            [node("If", "x", "y", then_branch=scope([node("Neg", "z", "b")], "", "b"))],
            "'z' is read",
        ),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], "'y'"),
    ],
)
def test_a_value_has_exactly_one_source(nodes, problem):
    with pytest.raises(ModelError, match=problem):
        from_onnx(helper.make_model(scope(nodes, "x", "y")))


def test_a_file_cut_anywhere_is_named(tmp_path):
    data, path = small_model().SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ModelError, match=re.escape(str(path))):
            from_onnx(path)


@pytest.mark.parametrize("suffix", [".onnx", ".json", ".txtpb", ".bin"])
@pytest.mark.parametrize("data", [b"HloModule m\n", b"PK\x03\x04\xff\xfe", b"\x89PNG\r\n", b"{}"])
def test_a_foreign_file_is_named(data, suffix, tmp_path):
    path = tmp_path / f"foreign{suffix}"
    path.write_bytes(data)
    with pytest.raises(ModelError, match=re.escape(str(path))):
        from_onnx(path)


def test_a_damaged_file_is_read_or_named(tmp_path):
    rng, path = random.Random(0), tmp_path / "damaged.onnx"
    clean, refused = small_model().SerializeToString(), 0
    for _ in range(500):
        data = bytearray(clean)
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data)
        try:
            graph = from_onnx(path)
        except ModelError as error:
            assert str(path) in str(error)
            refused += 1
        else:
            assert inputs_of(graph, graph.results)
    assert 0 < refused < 500


def test_what_is_no_model_at_all(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        from_onnx(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match="not bytes"):
        from_onnx(small_model().SerializeToString())


def test_minilm_agrees_with_networkx():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    graph, proto = from_onnx(path), onnx.load(path).graph
    reference = nx.DiGraph((a, b) for one in proto.node for a in one.input if a for b in one.output)
    reference.add_nodes_from(name for one in proto.node for name in one.output)
    assert_agrees(graph, reference, {name: graph.value(name) for name in reference})

    assert [graph.op_name(expr) for expr in graph.exprs] == [one.op_type for one in proto.node]
    assert names_of(graph.parameters) == ["input_ids", "attention_mask", "token_type_ids"]
    assert graph.shape(*graph.results) == ("batch_size", "sequence_length", 384)
