"""What lies behind a value, and how it prints."""

import numpy as np

from fusewright import ir
from fusewright.graph import find_cycle, is_dependency
from fusewright.ir import DType, Fusion, Scalar, ops
from fusewright.ir.core.nodes import Effect
from tests.ir.fusions import blank, diamonds, for_arrays, unary


class Clock(ir.Expr):
    """An expr with no inputs, whose value varies."""

    effect = Effect.ORDERED


def read_clock(fusion):
    Clock([], [now := Scalar(fusion, DType.INT64)])
    return now


def test_is_computable():
    fusion, x = blank(2)
    a, b = x.shape
    value = (a + 1) * b
    assert ir.is_computable(value, iter([a, b])) and ir.is_computable(value, [a + 1, b])
    assert ir.is_computable(value, [value]) and ir.is_computable([])
    assert not ir.is_computable(value, [a]) and not ir.is_computable([a, value], [value])
    assert ir.is_computable([fusion.size(0), read_clock(fusion) + 1, ops.iota(fusion, 3)])
    assert ir.is_computable(ops.copy(x), [x]) and not ir.is_computable(ops.copy(x))


def test_sizes_and_strides():
    fusion, x = for_arrays(np.empty((1, 3, 4))[..., ::2])
    one, *sizes = x.shape
    (stride,) = x.strides.values()
    values = [x, x.axes[1], one, *sizes, sizes[0] + 1, stride, fusion.add_scalar_input(DType.INT64)]
    assert list(filter(ir.is_size, values)) == sizes
    assert list(filter(ir.is_stride, values)) == [stride]


def test_one_varying_expr_makes_all_after_it_impure():
    fusion, x, out = unary(1)
    now = read_clock(fusion)
    assert all(map(ir.is_pure, [x, out, x.shape[0] * 2, fusion.size(1)]))
    assert not any(map(ir.is_pure, [now, x.shape[0] * (now + 1), ops.select(out, 0, now)]))


def test_op_count_counts_what_is_shared_once():
    _, x = blank(1)
    assert [ir.op_count(diamonds(x, count)) for count in (0, 1, 100)] == [0, 1, 100]
    assert ir.op_count(ops.elementwise("add", *ops.welford(x, [0])[:2])) == 2
    assert ir.op_count(ops.select(x, 0, x.shape[0] - 1)) == 2


def test_a_cycle_that_a_rewrite_made():
    fusion, x, first = unary()
    second = ops.copy(first)
    fusion.add_output(after := ops.copy(second))
    assert not find_cycle(fusion, fusion.outputs) and not ir.is_self_dependent(first)
    ir.replace_operand(first.op, x, second)
    assert set(find_cycle(fusion, [after])) == {first, first.op, second, second.op}
    assert find_cycle(fusion, [after], stop_at=[second]) == []
    assert list(filter(ir.is_self_dependent, [x, first, second, after])) == [first, second]
    assert is_dependency(fusion, first, first.op.source)


def test_names():
    fusion, x, out = unary(1)
    dtypes = DType.FLOAT64, DType.BOOL, DType.UINT8
    values = [x, out, x.shape[0], *map(fusion.add_scalar_input, dtypes), fusion.size(7)]
    assert [value.name for value in values] == ["T0", "T1", "i0", "f1", "b2", "u3", "7"]


def test_several_nodes_as_text():
    _, x, out = unary(1)
    nodes = [x, out.op, x.definition, x.shape[0]]
    assert ", ".join(map(str, nodes)) == "T0: f32[x0{i0}], T1 = negative(T0), None, i0"
    assert [node for node in nodes if isinstance(node, ir.Val)] == [x, x.shape[0]]
    assert (f"{x.shape[0]:>4}", f"{out.op}") == ("  i0", "T1 = negative(T0)")


def test_inline_text():
    _, x, out = unary(1)
    size = (x.shape[0] + 1).ceil_div(x.shape[0])
    nodes = {
        x: "T0",
        size: "ceildiv((i0 + 1), i0)",
        ops.elementwise("add", out, out): "add(negative(T0), negative(T0))",
        ops.full([], size).op: "full(ceildiv((i0 + 1), i0))",
        ops.welford(out, [0])[1]: "welford(negative(T0), 0.0, 1.0)[1]",
        out.split(0, 4).loop_domain[0]: "split(x1, 4)[0]",
    }
    assert {node: format(node, "inline") for node in nodes} == nodes


def test_the_inline_text_of_stacked_diamonds_is_short_and_means_the_same():
    symbol = Fusion().add_scalar_input(DType.INT64)
    text = format(diamonds(symbol, 100), "inline")
    assert len(text) < 3000
    assert eval(text, {symbol.name: 3}) == 3 * 2**100
