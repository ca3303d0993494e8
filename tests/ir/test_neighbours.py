"""The values next to others."""

from types import SimpleNamespace

import pytest

from fusewright import ir
from fusewright.analysis.stages import Element
from fusewright.ir import DType, IterDomain, Scalar, TensorView, ops
from tests.ir.fusions import blank


@pytest.fixture
def t():
    """`(x * x + y) * s`, its mean, and a tensor that nothing needs."""
    fusion, x, y = blank(2, 2)
    s = fusion.add_scalar_input(DType.FLOAT32)
    square = ops.elementwise("multiply", x, x)
    total = ops.elementwise("add", square, y)
    scaled = ops.elementwise("multiply", total, s)
    dead = ops.copy(square)
    mean, squares, count = ops.welford(scaled, [1])
    fusion.add_output(scaled)
    fusion.add_output(last := ops.copy(mean))
    return SimpleNamespace(**locals())


def test_producers(t):
    assert ir.producers(t.square) == [t.x]
    assert ir.producers(t.x) == ir.producers([]) == []
    assert ir.producers(iter([t.scaled, t.total, t.dead])) == [t.total, t.s, t.square, t.y]
    assert ir.producers(t.scaled, Scalar) == [t.s]


def test_the_sole_producer(t):
    (producer,) = ir.producers(t.scaled, TensorView)
    assert producer is t.total
    with pytest.raises(ValueError, match="too many"):
        (producer,) = ir.producers(t.total, TensorView)


def test_consumers_include_dead_code(t):
    assert ir.consumers(t.x) == [t.square]
    assert ir.consumers([t.square, t.y]) == [t.total, t.dead]
    assert ir.consumers(t.scaled, TensorView) == [t.mean, t.squares, t.count]
    assert ir.consumers(t.last) == ir.consumers(t.s, Scalar) == []


def test_siblings(t):
    assert ir.siblings(t.squares) == ir.siblings(t.squares, TensorView) == [t.mean, t.count]
    assert ir.siblings(t.x) == ir.siblings(t.total) == ir.siblings(t.mean, Scalar) == []


def test_axes_and_sizes_have_neighbours_too(t):
    whole = t.last.axes[0]
    outer, inner = t.last.split(0, 4).loop_domain
    assert (ir.producers(inner), ir.siblings(inner)) == ([whole], [outer])
    assert ir.consumers(whole, IterDomain) == [outer, inner]
    assert ir.consumers(whole.extent) == [outer.extent]


def test_input_tensors_include_those_of_factories(t):
    assert ir.input_tensors(t.last) == [t.x, t.y]
    assert ir.input_tensors([t.y, t.dead]) == [t.y, t.x]
    assert ir.input_tensors(t.s) == ir.input_tensors([]) == []
    filled, counted = ops.full([3], t.s), ops.iota(t.fusion, 3)
    both = ops.elementwise("add", filled, ops.cast(counted, DType.FLOAT32))
    assert ir.input_tensors(both) == [filled, counted]


def test_output_tensors_are_never_those_given(t):
    assert ir.output_tensors(t.x) == ir.output_tensors(t.s) == [t.scaled, t.last]
    assert ir.output_tensors([t.x, t.scaled]) == [t.last]
    assert ir.output_tensors(t.last) == ir.output_tensors(t.dead) == ir.output_tensors([]) == []
    t.fusion.add_write(t.x, t.dead)
    assert ir.output_tensors(t.square) == [t.scaled, t.last, t.dead]


def test_tensors_of(t):
    exprs = [t.scaled.op, t.square.op, t.total.op, (t.x.shape[0] + 1).definition]
    assert ir.tensors_of(exprs) == [t.total, t.scaled, t.x, t.square, t.y]


def test_the_live_tensors_but_for_some(t):
    rest = [tensor for tensor in t.fusion.tensors if tensor not in {t.x, t.y, t.total}]
    assert rest == [t.square, t.scaled, t.mean, t.squares, t.count, t.last]


def test_first_tensor_sees_through_an_element(t):
    assert ir.first_tensor([t.s, t.y, t.x]) is t.y
    assert ir.first_tensor([t.s, Element(t.x, ()), t.y]) is t.x
    assert ir.first_tensor([t.s, t.x.axes[0]]) is ir.first_tensor([]) is None
