"""What each class of op declares: whether it fuses, its effect, and the buffers it may reuse."""

import numpy as np
import pytest

import fusewright as fw
from fusewright.ir import DType, evaluate, ops, verify
from fusewright.ir.core.callee import Callee
from fusewright.ir.core.nodes import Effect
from fusewright.runtime.executable import Executable
from fusewright.runtime.failures import RunFailure
from tests.ir.fusions import add_input, blank, for_arrays

PURE, MAY_FAIL, ORDERED = Effect


class Draw(Callee):
    is_pure = False


class Update(Callee):
    in_place = staticmethod(np.ndarray.sort)


def call(function, x, dtype=None):
    return ops.host_call(x.fusion, "f", function, [x], [(dtype or x.dtype, x.shape)])[0]


def declared(op):
    return op.is_fusible, op.effect, op.runs_python, op.reuses


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x, i: ops.reduce("sum", x, [0]), (True, PURE, False, {})),
        (lambda x, i: ops.gather(x, i, 0).op.indices, (True, MAY_FAIL, False, {})),
        (lambda x, i: ops.matmul(x, x), (False, PURE, True, {})),
        (lambda x, i: ops.scatter(x, i, x, 0), (True, PURE, False, {0: 0})),
        (lambda x, i: call(np.sort, x), (False, MAY_FAIL, True, {})),
        (lambda x, i: call(Draw(), x), (False, ORDERED, True, {})),
        (lambda x, i: call(Update(), x), (False, MAY_FAIL, True, {0: 0})),
    ],
)
def test_an_op_is_kept_exactly_if_it_has_an_effect(make, expected):
    fusion, x = blank(2)
    op = make(x, add_input(fusion, 2, DType.INT64)).op
    assert declared(op) == expected
    assert (op in fusion.ops) == (op.effect is not PURE)
    assert op.is_pure == (op.effect is not ORDERED)


def smooth(x, i):
    for k in range(1, 60):
        x[k] = x[k - 1] * 0.5


def look_up(x, i):
    for k in range(1, 60):
        x[k] = x[k - 1][i] * 0.5


def sort(x, i):
    for k in range(1, 60):
        x[k] = np.sort(x[k - 1]) * 0.5


@pytest.mark.parametrize(
    ("function", "effect", "runs_python"),
    [(smooth, PURE, False), (look_up, MAY_FAIL, False), (sort, MAY_FAIL, True)],
)
def test_an_unrolled_loop_declares_what_its_body_does(function, effect, runs_python):
    fusion = fw.trace(function, np.ones((60, 8)), np.arange(8))
    assert {op.effect for op in fusion.ops} == {PURE, effect}
    assert any(op.runs_python for op in fusion.ops) == runs_python
    verify(fusion)


def test_an_output_must_fit_the_buffer_that_it_reuses():
    fusion, x = blank(2)
    call(Update(), x, DType.INT8)
    with pytest.raises(fw.FusewrightError, match="cannot make T1 in the buffer of T0"):
        verify(fusion)


def test_an_assertion_fails_if_any_element_is_true():
    fusion, x = for_arrays(flags := np.zeros(5, bool))
    ops.forbid(x)
    verify(fusion)
    assert [op.name for op in fusion.ops] == ["forbid"]
    assert evaluate(fusion, [flags]) == []
    with pytest.raises(IndexError, match="forbidden"):
        evaluate(fusion, [np.arange(5) == 3])


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_a_kernel_asserts_of_every_element_and_of_no_other(size):
    fusion, x = for_arrays(data := np.ones(size, np.float32))
    ops.forbid(ops.elementwise("less_equal", x, fusion.constant(0, x.dtype)))  # Also of padding.
    fusion.add_output(ops.elementwise("negative", x))
    run = Executable(fusion, [data]).bind([data])
    np.testing.assert_array_equal(run(b"", data)[0], -data)
    for at in (0, size // 2, size - 1):
        with pytest.raises(RunFailure):
            run(b"", np.float32(np.arange(size) != at))
