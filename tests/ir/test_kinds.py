"""Which kind of operation an expr is, and which axes it reaches indirectly."""

import numpy as np
import pytest

from fusewright import ir
from fusewright.ir import DType, ops
from fusewright.ir.reshape import ReshapePlan, plan_reshape
from tests.ir.fusions import add_input, blank


@pytest.fixture
def made():
    """One fusion, whose outputs are made by one op of each kind, and those ops by name."""
    fusion, x = blank(2)
    i, one = add_input(fusion, 2, DType.INT32), fusion.constant(1, DType.FLOAT32)
    tensors = {
        "unary": ops.elementwise("negative", x),
        "binary": ops.elementwise("add", x, one),
        "ternary": ops.elementwise("where", ops.cast(x, DType.BOOL), x, x),
        "cast": ops.cast(x, DType.FLOAT64),
        "copy": ops.copy(x),
        "unmoved": ops.permute(x, [0, 1]),
        "permute": ops.permute(x, [1, 0]),
        "boundary": ops.segment_boundary(x),
        "sum": ops.reduce("sum", x, [1]),
        "grouped": ops.grouped_reduce(["min", "max"], [x, x], [0])[0],
        "welford": ops.welford(x, [0])[0],
        "matmul": ops.matmul(x, x),
        "reshape": ops.reshape(x, *plan_reshape((3, 4), (12,))),
        "broadcast": ops.broadcast(x, [0]),
        "slice": ops.slice_(x, [ops.Window(1, 1, 2), None]),
        "select": ops.select(x, 1, 0),
        "index_select": ops.index_select(x, i, 1),
        "gather": ops.gather(x, i, 1),
        "scatter": ops.scatter(x, i, x, 1),
        "full": ops.full([3], one),
        "qr": ops.host_call(fusion, "qr", np.linalg.qr, [x], [(x.dtype, x.shape)] * 2)[0],
    }
    for tensor in tensors.values():
        fusion.add_output(tensor)
    return {name: tensor.op for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("query", "names"),
    [
        (ir.is_reduction, "sum grouped welford"),
        (ir.is_pointwise, "unary binary ternary cast copy unmoved boundary"),
        (ir.is_plain_copy, "copy unmoved"),
        (ir.is_segment_boundary, "boundary"),
    ],
)
def test_predicates(made, query, names):
    assert [name for name, op in made.items() if query(op)] == names.split()
    x = made["copy"].source
    assert not query(x.definition)
    assert not query((x.shape[0] + 1).definition)


def test_only_a_host_op_may_have_outputs_that_do_not_line_up(made):
    assert [name for name, op in made.items() if not ir.has_uniform_outputs(op)] == ["qr"]


def test_ops_of_lists_live_exprs_producers_first():
    fusion, x = blank(2)
    ops.reduce("max", x, [0])
    assert not ir.reductions(fusion)
    cast = ops.cast(x, DType.FLOAT64)
    rows = ops.welford(cast, [1])[0]
    fusion.add_output(total := ops.reduce("sum", rows, [0]))
    assert ir.ops_of(fusion, ir.Reduction, ir.Cast) == [cast.op, rows.op, total.op]
    assert ir.reductions(fusion) == [rows.op, total.op]
    assert ir.ops_of(fusion, ir.Matmul) == ir.ops_of(fusion) == []


def test_is_used_by():
    _, x = blank(1)
    ops.squeeze(row := ops.broadcast(x, [0]), [0])
    assert ir.is_used_by(row, ir.Squeeze) and ir.is_used_by(x, ir.Cast, ir.View)
    assert not ir.is_used_by(x, ir.Squeeze) and not ir.is_used_by(x)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (DType.FLOAT32, [0, 1, -np.inf, np.inf]),
        (DType.INT8, [0, 1, -128, 127]),
        (DType.UINT64, [0, 1, 0, 2**64 - 1]),
    ],
)
def test_each_sibling_has_its_own_starting_value(dtype, expected):
    fusion, _ = blank(1)
    kinds, x = ["sum", "prod", "max", "min"], add_input(fusion, 1, dtype)
    for totals in (ops.grouped_reduce(kinds, [x] * 4, [0]), [ops.reduce(k, x, [0]) for k in kinds]):
        starts = [ir.reduction_init(total) for total in totals]
        assert [(start.value, start.dtype) for start in starts] == [(n, dtype) for n in expected]


def test_other_starting_values(made):
    totals = [*made["welford"].outputs, made["matmul"].output]
    assert [ir.reduction_init(tensor).value for tensor in totals] == [0] * 4
    assert ir.reduction_init(made["copy"].output) is ir.reduction_init(made["copy"].source) is None


def test_reshapes_are_those_that_transform_an_axis(made):
    x = made["copy"].source
    x.fusion.add_output(ops.reshape(x, ReshapePlan((), (0,)), []))
    idle = ir.TensorView(x.fusion, x.dtype, map(ir.IterDomain, x.shape))
    ir.Reshape([x], [idle])
    x.fusion.add_output(idle)
    assert ir.reshapes(x.fusion) == [made["reshape"]]


def test_cast_widths(made):
    assert ir.cast_widths(made["cast"]) == (4, 8)
    assert ir.cast_widths(made["ternary"].source.op) == (4, 1)


def test_the_axes_of_a_lookup(made):
    x = made["copy"].source
    inputs = {name: axis for name, op in made.items() if (axis := ir.indexed_input_axis(op))}
    outputs = {name: axis for name, op in made.items() if (axis := ir.indexed_output_axis(op))}
    assert inputs == dict.fromkeys(["select", "index_select", "gather"], x.axes[1])
    assert outputs == {name: made[name].output.axes[1] for name in ("index_select", "gather")}


def test_a_single_index_leaves_no_axis():
    fusion, x = blank(2)
    op = ops.index_select(x, add_input(fusion, 0, DType.INT64), 1).op
    assert (ir.indexed_input_axis(op), ir.indexed_output_axis(op)) == (x.axes[1], None)


def test_positions_skip_reduction_axes():
    _, x = blank(2)
    total = ops.reduce("sum", ops.broadcast(x, [1]), [0])
    ops.squeeze(total, [0])
    ops.select(total, 1, 0)
    assert [ir.is_squeezed(total, axis) for axis in total.logical_domain] == [False, True, False]
    read = [ir.is_read_indirectly(total, axis) for axis in total.logical_domain]
    assert read == [False, False, True]


def test_a_lookup_of_one_sibling_is_not_one_of_the_other():
    _, x = blank(2)
    low, high = ops.grouped_reduce(["min", "max"], [x, x], [0])
    ops.select(low, 0, 0)
    assert [ir.is_read_indirectly(tensor, low.axes[0]) for tensor in (low, high)] == [True, False]


def test_indirect_reads_and_writes(made):
    x, scattered = made["scatter"].source, made["scatter"].output

    def each_axis(query):
        return [query(tensor, axis) for tensor in (x, scattered) for axis in tensor.axes]

    assert each_axis(ir.is_read_indirectly) == [False, True, False, False]
    assert each_axis(ir.is_written_indirectly) == [False, False, False, True]
    either = each_axis(lambda *at: ir.is_read_indirectly(*at) or ir.is_written_indirectly(*at))
    assert either == [False, True, False, True]


def test_tables_and_indices():
    fusion, taken, gathered, selected = blank(1, 1, 1)
    i, j = (add_input(fusion, 1, DType.INT32) for _ in range(2))
    checked = ops.index_select(taken, i, 0).op.indices
    ops.gather(gathered, j, 0)
    ops.select(selected, 0, 0)
    tensors = [taken, gathered, selected, i, j, checked]
    assert list(filter(ir.is_lookup_table, tensors)) == [taken, gathered]
    assert [x for x in tensors if ir.is_lookup_table(x, ir.IndexSelect)] == [taken]
    assert [x for x in tensors if ir.is_lookup_table(x, ir.Gather)] == [gathered]
    assert list(filter(ir.is_lookup_index, tensors)) == [i, checked]
