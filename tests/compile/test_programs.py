"""One program, planned for an example, at other sizes. No front end is involved."""

import contextlib
import sys

import numpy as np
import pytest

import fusewright as fw
from fusewright.compile.emitting.emitter import completed
from fusewright.compile.planning.planner import plan
from fusewright.compile.program import steps as ir
from fusewright.compile.program.program import StepGraph
from fusewright.graph import inputs_of
from fusewright.ir import DType, ops
from fusewright.runtime.executable import Executable, pack
from fusewright.runtime.failures import UnexpectedResult
from fusewright.targets import host_target
from tests.frontends.compare import integers
from tests.ir.fusions import for_arrays


def bound(fusion, *example):
    run = Executable(fusion, example).bind(example)

    def call(*arguments):
        arrays = [x for x in arguments if isinstance(x, np.ndarray)]
        return run(pack(fusion, arguments), *arrays)

    call.run = run
    return call


@contextlib.contextmanager
def python_calls():
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        yield names
    finally:
        sys.setprofile(None)


def row_sums(x):
    fusion, tensor = for_arrays(x)
    fusion.add_output(ops.reduce("sum", tensor, [1]))
    return fusion


def test_a_new_size_in_a_compiled_class_runs_no_python():
    call = bound(row_sums(example := integers(5, 100)), example)
    for rows, columns in (6, 101), (7, 99), (9, 120):
        x = integers(rows, columns)
        with python_calls() as names:
            (result,) = call.run(b"", x)
        assert names == ["__exit__", "python_calls"]
        np.testing.assert_array_equal(result, x.sum(1))


def test_a_new_class_compiles_its_kernel_once():
    call = bound(row_sums(example := integers(5, 100)), example)
    shapes = [(5000, 2), (2, 200_000), (0, 7), (7, 0), (3000, 3), (5, 100)]
    counts = []
    for _ in range(2):
        before = fw.stats().compilations
        for shape in shapes:
            np.testing.assert_array_equal(call(x := integers(*shape))[0], x.sum(1))
        counts.append(fw.stats().compilations - before)
    assert counts[0] > 0 and counts[1] == 0


def test_a_kernel_after_a_store_is_compiled_before_it():
    """So an interrupt while it compiles finds the arguments as they were."""
    fusion, x, y = for_arrays(integers(9), integers(5, 100))
    fusion.add_write(x, doubled := ops.elementwise("add", x, x))
    fusion.add_output(ops.reduce("sum", y, [1]))
    program = completed(plan(fusion, [integers(9), integers(5, 100)], host_target()))
    kinds = [type(step) for step in program.steps if isinstance(step, ir.Launch | ir.Prepare)]
    first = next(step for step in program.steps if isinstance(step, ir.Launch))
    assert first.segment.outputs == [doubled]
    assert kinds == [ir.Prepare, ir.Launch, ir.Launch]


def test_a_false_assumption_runs_nothing():
    fusion, x = for_arrays(example := integers(9))
    fusion.add_write(x, ops.elementwise("add", x, x))
    fusion.shapes.examples[x.shape[0]] = 9
    assert not fusion.shapes.is_positive(x.shape[0] - 10)
    call = bound(fusion, example)
    short, long = np.ones(10, np.int64), np.ones(11, np.int64)
    assert (call(short), call(long)) == ([], None)
    assert (short.tolist(), long.tolist()) == ([2] * 10, [1] * 11)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_host_op_is_given_views_at_any_size(order):
    """The reshape is a view in one order, and a copy in the other."""
    seen = []

    def double(x):
        seen.append(np.shares_memory(x, given))
        return x * 2

    fusion, x = for_arrays(given := np.asarray(integers(4, 6), order=order))
    start = fusion.add_scalar_input(DType.INT64)
    rest = ops.slice_(x, [ops.Window(start, 1, x.shape[0] - start), None])
    flat = ops.reshape(rest, ops.plan_reshape((3, 6), (18,))[0], [])
    fusion.add_output(*ops.host_call(fusion, "double", double, [flat], [(x.dtype, flat.shape)]))
    call = bound(fusion, given, 1)
    for shape, first in ((4, 6), 1), ((9, 2), 4), ((30, 17), 0):
        given = np.asarray(integers(*shape), order=order)
        np.testing.assert_array_equal(call(given, first)[0], given[first:].ravel() * 2)
    assert seen == [order == "C"] * 3


def differences_of_the_large(example):
    fusion, x = for_arrays(example)
    fusion.shapes.measured.add(count := fusion.add_scalar_input(DType.INT64))
    fusion.shapes.examples[count] = 5
    assert fusion.shapes.is_positive(count - 2)
    (kept,) = ops.host_call(fusion, "large", lambda x: x[x > 4], [x], [(x.dtype, [count])])
    later, earlier = (ops.slice_(kept, [ops.Window(at, 1, count - 1)]) for at in (1, 0))
    fusion.add_output(ops.elementwise("subtract", later, earlier))
    return fusion


def test_a_host_op_decides_a_size():
    call = bound(differences_of_the_large(example := np.arange(10)), example, 5)
    for seed in range(5):
        x = integers(50 + seed, seed=seed)
        np.testing.assert_array_equal(call(x, 5)[0], np.diff(x[x > 4]))
    with pytest.raises(UnexpectedResult):
        call(np.arange(7), 5)


@pytest.mark.parametrize("change", [np.ravel, np.float32, np.transpose, lambda x: x[1:]])
def test_a_host_result_of_another_form_is_not_read(change):
    fusion, x = for_arrays(example := integers(4, 6))
    function = lambda x: np.array(change(x))  # noqa: E731
    (result,) = ops.host_call(fusion, "change", function, [x], [(x.dtype, x.shape)])
    fusion.add_output(ops.elementwise("negative", result))
    with pytest.raises(UnexpectedResult):
        bound(fusion, example)(example)


def test_a_program_is_a_graph():
    fusion, x, _, z = for_arrays(*(arrays := [integers(4, 6)] * 3))
    (ordered,) = ops.host_call(fusion, "sort", np.sort, [x], [(x.dtype, x.shape)])
    fusion.add_output(ops.elementwise("add", ordered, z))
    program = plan(fusion, arrays, host_target())
    (result,) = program.steps[-1].reads
    graph = StepGraph(step for step in program.steps if not isinstance(step, ir.Allocate))
    assert set(inputs_of(graph, [result])) == {program.inputs[0], program.inputs[2]}


def test_a_write_through_a_reshape_of_a_packed_field():
    def clear(x):
        flat = x.T.reshape(-1)
        flat[flat > 4] = 0

    ours, theirs = (np.zeros((6, 5), [("tag", np.int8), ("value", np.int64)]) for _ in range(2))
    ours["value"] = theirs["value"] = integers(6, 5)
    fw.jit(clear, strict=True)(ours["value"].T)
    clear(theirs["value"].T)
    np.testing.assert_array_equal(ours, theirs)


def test_a_loop_needs_few_programs_for_all_sizes():
    def relax(x, y):
        for _ in range(30):
            x, y = x - x.sum(0) // 3, y - y.sum(1, keepdims=True) % 5
        return x, y

    compiled, rng = fw.jit(relax, strict=True), np.random.default_rng(0)
    before = fw.stats().traces
    for _ in range(40):
        x, y = (integers(*2 ** rng.integers(1, 7, 2)) for _ in range(2))
        np.testing.assert_equal(compiled(x, y), relax(x, y))
    assert fw.stats().traces - before <= 6
