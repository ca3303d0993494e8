"""Replacing values, in one expr and throughout a fusion."""

import numpy as np
import pytest

from fusewright import ir
from fusewright.graph import CycleError
from fusewright.ir import DType, IterDomain, Scalar, TensorView, evaluate, ops, verify
from tests.frontends.compare import uniform
from tests.ir.fusions import add_input, blank, row_sums, unary

X, Y = uniform(3, 4, dtype=np.float32), uniform(3, 4, dtype=np.float32, seed=1)


def outputs(fusion, *arguments):
    verify(fusion)
    return evaluate(fusion, arguments)


def like(tensor, dtype=None):
    return TensorView(tensor.fusion, dtype or tensor.dtype, map(IterDomain, tensor.shape))


def test_replace_operand_makes_a_new_expr_with_the_same_outputs():
    fusion, x, y = blank(2, 2)
    fusion.add_output(square := ops.elementwise("multiply", x, x))
    old = square.op
    new = ir.replace_operand(old, x, y)
    assert (new.name, new.inputs, new.outputs) == ("multiply", (y, y), (square,))
    assert (square.op, list(x.uses), list(y.uses), old.inputs) == (new, [], [new], (x, x))
    np.testing.assert_array_equal(outputs(fusion, X, Y), [Y * Y])


def test_replace_operand_returns_an_expr_that_does_not_change():
    fusion, x, out = unary(2)
    op = out.op
    assert ir.replace_operand(op, add_input(fusion, 2), x) is op
    assert ir.replace_operand(op, x, x) is op


def test_replace_operand_looks_at_attributes():
    fusion, x = blank(1)
    start, other = (fusion.add_scalar_input(DType.INT64) for _ in range(2))
    fusion.add_output(window := ops.slice_(x, [ops.Window(start, 1, 2)]))
    assert ir.replace_operand(window.axes[0].definition, start, other).start is other
    np.testing.assert_array_equal(outputs(fusion, X[0], 0, 2), [X[0, 2:]])


def test_an_expr_is_replaced_only_once():
    _, x, y = blank(2, 2)
    op = ops.copy(x).op
    ir.replace_operand(op, x, y)
    with pytest.raises(ValueError, match="has been replaced"):
        ir.replace_operand(op, x, y)


def test_replace_outputs_moves_the_definition():
    _, x = blank(2)
    low, high = ops.grouped_reduce(["min", "max"], [x, x], [1])
    new = like(high)
    op = ir.replace_outputs(low.op, iter([low, new]))
    assert (op.name, op.outputs, list(x.uses)) == ("min_max", (low, new), [op])
    assert (low.op, new.op, high.op) == (op, op, None)


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda x, out: [], "needs 1 different"),
        (lambda x, out: [like(out), like(out)], "needs 1 different"),
        (lambda x, out: [like(out, DType.INT8)], "kinds or dtypes"),
        (lambda x, out: [Scalar(x.fusion, x.dtype)], "kinds or dtypes"),
        (lambda x, out: [ops.copy(x)], "defined already"),
        (lambda x, out: [x], "an argument"),
    ],
)
def test_replace_outputs_refuses(choose, message):
    _, x, out = unary()
    op = out.op
    with pytest.raises(ValueError, match=message):
        ir.replace_outputs(op, choose(x, out))
    assert out.op is op


def test_a_constant_cannot_be_given_a_definition():
    fusion, x = blank(1)
    with pytest.raises(ValueError, match="a constant"):
        ir.replace_outputs((x.shape[0] + 1).definition, [fusion.size(3)])


def test_arithmetic_that_was_rebuilt_is_not_handed_out_for_its_old_operands():
    _, x = blank(2)
    rows, columns = x.shape
    ir.replace_operand((rows + 1).definition, rows, columns)
    assert (rows + 1).evaluate({rows: 3, columns: 10}) == 4


def test_replace_all_uses_reaches_outputs_and_writes():
    fusion, x, y = blank(2, 2)
    old, new = ops.elementwise("negative", x), ops.elementwise("sqrt", x)
    fusion.add_output(old)
    fusion.add_output(ops.elementwise("multiply", old, old))
    fusion.add_write(y, old)
    ir.replace_all_uses(old, new)
    root, written = np.sqrt(X), Y.copy()
    np.testing.assert_array_equal(outputs(fusion, X, written), [root, root * root])
    np.testing.assert_array_equal(written, root)
    assert not old.uses


def test_replace_all_uses_can_insert_ops():
    fusion, x, _ = unary(2)
    ir.replace_all_uses(x, ops.elementwise("add", ops.elementwise("sqrt", x), x))
    np.testing.assert_array_equal(outputs(fusion, X), [-(np.sqrt(X) + X)])


def test_substitute_replaces_all_at_once():
    fusion, x, y = blank(2, 2)
    fusion.add_output(ops.elementwise("subtract", x, y))
    assert ir.substitute(fusion, {x: y, y: x}) == {x: y, y: x}
    np.testing.assert_array_equal(outputs(fusion, X, Y), [Y - X])


def test_substitute_reaches_outputs():
    fusion, _, out = unary(2)
    ir.substitute(fusion, {out: ops.elementwise("multiply", out, out)})
    np.testing.assert_array_equal(outputs(fusion, X), [X * X])


def test_substitute_reaches_operands_attributes_and_extents_and_says_what_it_rebuilt():
    fusion, x = blank(1)
    old, new = (fusion.add_scalar_input(DType.INT64) for _ in range(2))
    rest = x.shape[0] - old
    fusion.add_output(ops.slice_(x, [ops.Window(old, 1, rest)]))
    fusion.add_output(ops.select(x, 0, old + 1))
    mapping = {old: new}
    assert ir.substitute(fusion, mapping) == {old: new, rest: x.shape[0] - new, old + 1: new + 1}
    assert mapping == {old: new}
    window, element = outputs(fusion, X[0], 0, 2)
    assert (window.tolist(), element) == (X[0, 2:].tolist(), X[0, 3])


def test_substitute_reaches_strides_and_domains():
    fusion = ir.Fusion()
    x = fusion.add_tensor_input(DType.FLOAT32, ir.Layout.of(X[0, ::2]))
    fusion.add_output(out := ops.copy(x).split(0, 4))
    stride, axis = Scalar(fusion, DType.INT64), IterDomain(x.shape[0])
    ir.substitute(fusion, {x.strides[x.axes[0]]: stride, out.axes[0]: axis})
    assert (list(x.strides.values()), out.axes) == ([stride], (axis,))
    assert out.loop_domain[0].definition.inputs == (axis,)
    verify(fusion)


def test_a_substitution_that_makes_a_cycle_changes_nothing():
    fusion, x, out = unary(2)
    before = str(fusion)
    with pytest.raises(CycleError):
        ir.substitute(fusion, {x: out})
    assert str(fusion) == before


def test_substituted_copies_only_what_changes():
    fusion, x = blank(3)
    a, b, c = x.shape
    kept = b * c
    original = (a + 1) * kept
    copy = ir.substituted(original, {a: c})
    assert copy.definition.inputs == (c + 1, kept)
    assert original.definition.inputs == (a + 1, kept)
    assert ir.substituted(kept, {a: c}) is kept
    assert ir.substituted(original, {original: a}) is a
    assert ir.substituted(original, {a: fusion.size(2), kept: fusion.size(5)}).value == 15


def test_substituted_does_not_look_inside_a_replacement():
    _, x = blank(1)
    (size,) = x.shape
    assert ir.substituted(size * 2, {size: size + 1}) is (size + 1) * 2


@pytest.mark.parametrize(
    "replace",
    [
        lambda out, old, new: ir.replace_operand(out.op, old, new),
        lambda out, old, new: ir.replace_all_uses(old, new),
        lambda out, old, new: ir.substitute(out.fusion, {old: new}),
    ],
)
def test_a_replacement_keeps_the_kind_the_dtype_and_the_rank(replace):
    fusion, x, out = unary(2)
    for new in (x.shape[0], add_input(fusion, 2, DType.INT8), add_input(fusion, 1)):
        with pytest.raises(ValueError, match="differ"):
            replace(out, x, new)
    assert out.op.inputs == (x,)


def test_rfactor_returns_the_partial_result_of_the_sibling_that_was_given():
    fusion, x = blank(2)
    totals = ops.welford(x, [1])
    fusion.add_output(totals[0])
    partial = ir.rfactor(totals[1].split(1, 4), [1])
    partials = ir.producers(totals[2])
    assert partials[1] is partial and partial.op.outputs == tuple(partials)
    assert [type(tensor.op) for tensor in (partial, totals[0])] == [ir.Welford] * 2
    assert len({tensor.loop_domain for tensor in totals}) == 1
    verify(fusion)


def test_rfactor_needs_a_reduction_with_an_axis_to_spare():
    _, x, out = row_sums()
    for tensor in (x, out):
        with pytest.raises(ValueError, match="cannot rfactor"):
            ir.rfactor(tensor, [1])
