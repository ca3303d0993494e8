"""Reductions with siblings, lookups, host ops and symbolic axes, compiled and against NumPy."""

import numpy as np
import pytest

import fusewright as fw
from fusewright import ir
from fusewright.ir import DType, Fusion, Layout, Memory, Parallel, Scalar, evaluate, ops, verify
from fusewright.runtime.executable import Executable
from fusewright.runtime.failures import RunFailure
from fusewright.schedule import inline_at, inline_most, propagate, recompute
from tests.frontends.compare import assert_same, check, from_source, integers, uniform
from tests.ir.fusions import add_input, blank, for_arrays, run

BLOCK, UNROLL, VECTOR = Parallel.BLOCK_X, Parallel.UNROLL, Parallel.VECTOR


def agrees(build, reference, *calls, schedule=None):
    """The evaluator and one program give `reference`'s results, for each list of arrays."""
    fusion, *inputs = for_arrays(*calls[0])
    for tensor in build(*inputs):
        fusion.add_output(tensor)
    verify(fusion)
    expected = [list(map(np.array, reference(*arrays))) for arrays in calls]
    assert_same([evaluate(fusion, arrays) for arrays in calls], expected)
    program = Executable(fusion, calls[0], schedule).bind(calls[0])
    assert_same([program(b"", *arrays) for arrays in calls], expected)


def moments(x, axes):
    wide = x.astype(np.float64)
    count = np.ones_like(wide).sum(axes)
    mean = wide.sum(axes) / np.maximum(count, 1)
    squares = np.square(wide - np.expand_dims(mean, axes)).sum(axes)
    return [total.astype(x.dtype) for total in (mean, squares, count)]


def welford(axes):
    return lambda x: ops.welford(x, axes), lambda x: moments(x, axes)


def grouped(axes):
    """Siblings of three dtypes."""

    def build(x):
        whole = ops.cast(ops.elementwise("multiply", x, x), DType.INT16)
        operands = [x, whole, ops.cast(ops.elementwise("negative", x), DType.FLOAT64)]
        return ops.grouped_reduce(["sum", "min", "max"], operands, axes)

    def reference(x):
        low = (x * x).astype(np.int16).min(axes, initial=2**15 - 1)
        total = x.sum(axes, np.float64).astype(x.dtype)
        return total, low, (-x).astype(np.float64).max(axes, initial=-np.inf)

    return build, reference


def matrices(*shapes, dtype=np.float32):
    return [[uniform(*shape, dtype=dtype)] for shape in shapes]


@pytest.mark.parametrize("reduction", [welford, grouped])
@pytest.mark.parametrize(
    ("axes", "dtype", "large"),
    [((1,), np.float32, (2, 70_001)), ((0,), np.float64, (1100, 3)), ((0, 1), np.float32, (9, 99))],
)
def test_siblings_under_automatic_schedules(reduction, axes, dtype, large):
    agrees(*reduction(axes), *matrices((5, 37), (32, 64), (0, 3), (3, 0), large, dtype=dtype))


@pytest.mark.parametrize("reduction", [welford, grouped])
@pytest.mark.parametrize("axes", [(1,), ()])
def test_siblings_of_one_element(reduction, axes):
    agrees(*reduction(axes), *matrices((5, 1)))


def everywhere(reference):
    propagate(reference)
    inline_most(reference.fusion)


def twice(total):
    partial = total.split(1, 4).split(1, 3).rfactor([2])
    total.rfactor([1])
    everywhere(partial.parallelize(1, BLOCK).parallelize(3, VECTOR))


SCHEDULES = {
    "nothing": lambda a, b, c: None,
    "reduced lanes": lambda a, b, c: b.split(1, 8).parallelize(2, VECTOR),
    "odd lanes": lambda a, b, c: everywhere(c.split(1, 3).parallelize(2, VECTOR)),
    "kept lanes": lambda a, b, c: everywhere(a.split(0, 4).parallelize(1, VECTOR)),
    "unrolled, outermost": lambda a, b, c: c.split(1, 3).parallelize(2, UNROLL).reorder({1: 0}),
    "rfactor lanes": lambda a, b, c: everywhere(b.split(1, 8).rfactor([1]).parallelize(2, VECTOR)),
    "rfactor tasks": lambda a, b, c: c.split(1, 5).rfactor([2]).parallelize(1, BLOCK),
    "rfactor twice": lambda a, b, c: twice(b),
    "cache before": lambda a, b, c: (b.split(1, 4).cache_before(), inline_at(c.cache_before(), 1)),
    "cache, then rfactor": lambda a, b, c: a.cache_before().split(1, 4).rfactor([1]),
    "cache after": lambda a, b, c: inline_at(b.cache_after(), 1),
    "recompute": lambda a, b, c: recompute(b, *ir.consumers(b)).split(1, 4).parallelize(2, VECTOR),
    "propagate to them": lambda a, b, c: everywhere(*(x.split(0, 2) for x in ir.consumers(c))),
    "global memory": lambda a, b, c: everywhere(c.set_memory(Memory.GLOBAL).parallelize(0, BLOCK)),
}


@pytest.mark.parametrize("reduction", [welford, grouped])
@pytest.mark.parametrize("name", SCHEDULES)
def test_siblings_under_hand_schedules(reduction, name):
    def schedule(fusion):
        (op,) = ir.reductions(fusion)
        SCHEDULES[name](*op.outputs)

    calls = matrices((5, 37), (8, 48), (3, 2), (0, 3), (3, 0))
    agrees(*reduction((1,)), *calls, schedule=schedule)


def test_one_sibling_is_read_in_the_kernel_one_after_a_host_op_and_one_never():
    def build(x):
        mean, squares, _ = ops.welford(x, [1])
        return ops.elementwise("subtract", x, ops.broadcast(mean, [1])), ops.matmul(squares, x)

    def reference(x):
        mean, squares, _ = moments(x, 1)
        return x - mean[:, None], squares @ x

    agrees(build, reference, *matrices((5, 37), dtype=np.float64))


def test_the_operands_of_a_grouped_reduction_broadcast():
    agrees(
        lambda x, y: ops.grouped_reduce(["prod", "sum"], [x, y], [1]),
        lambda x, y: [x.prod(1), y[:, 0] * x.shape[1]],
        [integers(5, 19), integers(5, 1)],
    )


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_welford_confines_a_special_value_to_its_row(value):
    x = uniform(3, 37)
    x[1, 36] = value
    fusion, tensor = for_arrays(x)
    fusion.add_output(ops.welford(tensor, [1])[1])
    (squares,) = run(fusion, x)
    np.testing.assert_allclose(squares, [x[0].var() * 37, np.nan, x[2].var() * 37])


@pytest.mark.parametrize(
    ("function", "shape", "axis", "mean"),
    [(np.var, (2**23 + 7,), None, 1e4), (np.std, (2**21 + 1, 5), 0, 1e6)],
)
def test_the_spread_of_a_large_array_far_from_zero(function, shape, axis, mean):
    x = np.random.default_rng(0).standard_normal(shape, np.float32) + np.float32(mean)
    compiled = fw.jit(lambda x: function(x, axis, ddof=1), strict=True)
    assert any("welford" in kernel.ops for kernel in fw.explain(compiled, x).kernels)
    result = compiled(x)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, function(x, axis, np.float64, ddof=1), rtol=2e-7)


@pytest.mark.parametrize("axis", [0, 1])
def test_select(axis):
    agrees(
        lambda x: [ops.select(ops.elementwise("exp", x), axis, x.shape[axis] - 2)],
        lambda x: [np.exp(x).take(-2, axis)],
        *matrices((5, 37), (2, 2)),
    )


def lanes(fusion):
    everywhere(fusion.outputs[0].merge(0).split(0, 8).parallelize(1, VECTOR))


@pytest.mark.parametrize("schedule", [None, lanes])
@pytest.mark.parametrize(
    ("axis", "shapes"),
    [
        (1, [((5, 9), (5, 37)), ((0, 9), (0, 3)), ((5, 0), (5, 0))]),
        (0, [((9, 37), (3, 37))]),
        (1, [((1, 9), (5, 3))]),
        (1, [((5, 9), (1, 3))]),
        (0, [((1, 9), (3, 9))]),
    ],
)
def test_gather(axis, shapes, schedule):
    rng = np.random.default_rng(0)
    agrees(
        lambda x, i: [ops.gather(ops.elementwise("negative", x), i, axis)],
        lambda x, i: [np.take_along_axis(-x, i, axis)],
        *([uniform(*x), rng.integers(-x[axis], x[axis], i, np.int8)] for x, i in shapes),
        schedule=schedule,
    )


def put(x, i, values, axis):
    np.put_along_axis(x := x.copy(), i, values, axis)
    return x


def test_scatter_leaves_its_source_alone():
    agrees(
        lambda x, i, y: [ops.elementwise("add", ops.scatter(x, i, ops.copy(y), 1), x)],
        lambda x, i, y: [put(x, i, y, 1) + x],
        [uniform(4, 9), integers(4, 7) - 4, uniform(4, 7, seed=1)],
        [uniform(4, 9), integers(4, 0), uniform(4, 0)],
    )


@pytest.mark.parametrize("index", [9, -10])
@pytest.mark.parametrize("use", [ops.gather, lambda x, i, axis: ops.scatter(x, i, x, axis)])
def test_a_bad_index_fails_although_nothing_reads_the_result(use, index):
    arrays = uniform(9), np.array([0] * 8 + [index])
    fusion, x, i = for_arrays(*arrays)
    use(x, i, 0)
    with pytest.raises(RunFailure):
        run(fusion, *arrays)


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 4), (4, 5)],
        [(4,), (4,)],
        [(4,), (2, 4, 5)],
        [(2, 3, 4), (4,)],
        [(2, 1, 3, 4), (6, 4, 5)],
        [(3, 1), (1, 5)],
        [(3, 0), (0, 5)],
    ],
)
def test_matmul(shapes):
    agrees(lambda a, b: [ops.matmul(a, b)], lambda a, b: [a @ b], [uniform(*x) for x in shapes])


@pytest.mark.parametrize(
    "source",
    [
        "np.ptp(x), np.ptp(x, 0), np.ptp(x, -1, keepdims=True), np.ptp(x, ())",
        "np.ptp((i * 40).astype(np.int8), 1)",
        "np.ptp(np.where(i == 3, np.nan, x), 0)",
        "np.take_along_axis(np.exp(x), i - 5, 1).sum(1)",
        "np.take_along_axis(x, np.argsort(y, 0), 0)",
        "np.take_along_axis(x.T, i.reshape(-1), None)",
        "np.put_along_axis(x, i, y, 1); x + 1",
        "np.put_along_axis(x[::-1].T, i.T[:2] - 5, 7, 0); None",
        "z = x * 2; np.put_along_axis(z, i[:1], z[::-1] + 0, -1); z, x",
    ],
)
def test_from_numpy(source):
    check(from_source(source), uniform(5, 11), uniform(5, 11, seed=1), integers(5, 11))


@pytest.mark.parametrize("rows", [1, 5])
def test_a_symbolic_axis_has_to_be_settled(rows):
    fusion, y = blank(2)
    x = fusion.add_tensor_input(DType.FLOAT32, Layout.dense([None, False]))
    fusion.add_output(ops.elementwise("add", ops.elementwise("negative", x), y))
    with pytest.raises(fw.FusewrightError, match="still symbolic"):
        Executable(fusion, [np.ones((rows, 3), np.float32)] * 2)
    ir.substitute(
        fusion, {x.shape[0]: fusion.size(1) if rows == 1 else Scalar(fusion, DType.INT64)}
    )
    verify(fusion)
    arrays = uniform(5, 7, dtype=np.float32), uniform(rows, 7, dtype=np.float32, seed=1)
    assert_same(run(fusion, *arrays), [arrays[0] - arrays[1]])


@pytest.mark.parametrize("rows", [(1, 1), (1, 5), (5, 1), (5, 5), (0, 1)])
def test_two_symbolic_axes_broadcast_either_way(rows):
    fusion = Fusion()
    inputs = [fusion.add_tensor_input(DType.FLOAT64, Layout.dense([None])) for _ in rows]
    fusion.add_output(out := ops.elementwise("add", *inputs))
    assert out.axes[0].is_symbolic
    sizes = [fusion.size(1) if size == 1 else Scalar(fusion, DType.INT64) for size in rows]
    ir.substitute(fusion, {x.shape[0]: size for x, size in zip(inputs, sizes, strict=True)})
    arrays = [uniform(size, seed=at) for at, size in enumerate(rows)]
    assert_same(run(fusion, *arrays), [arrays[0] + arrays[1]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, i: ops.elementwise("nope", x), "'nope' is not one of"),
        (lambda x, i: ops.reduce("mean", x, [0]), "'mean' is not one of"),
        (lambda x, i: ops.reduce("sum", x, [2]), "has no axes"),
        (lambda x, i: ops.welford(i, [0]), "takes floats"),
        (lambda x, i: ops.grouped_reduce(["sum"], [x, x], [0]), "takes 1 operands"),
        (lambda x, i: ops.grouped_reduce(["sum"] * 2, [x, ops.select(x, 0, 0)], [0]), "one rank"),
        (lambda x, i: ops.grouped_reduce(["sum"] * 2, [x, blank(2)[1]], [0]), "another fusion"),
        (lambda x, i: ops.broadcast(x, [3]), "cannot insert"),
        (lambda x, i: ops.broadcast(x, [0, 0]), "cannot insert"),
        (lambda x, i: ops.squeeze(x, [2]), "has no axes"),
        (lambda x, i: ops.squeeze(x, [0]), "only a broadcast"),
        (lambda x, i: ops.select(x, 2, 0), "has no axes"),
        (lambda x, i: ops.select(x, 0, -1), "no position -1"),
        (lambda x, i: ops.select(ops.broadcast(x, [0]), 0, 1), "no position 1"),
        (lambda x, i: ops.gather(x, x, 0), "cannot be an index"),
        (lambda x, i: ops.gather(x, ops.select(i, 0, 0), 0), "ranks differ"),
        (lambda x, i: ops.scatter(x, i, i, 0), "cannot scatter"),
        (lambda x, i: ops.matmul(x, i), "one dtype"),
        (lambda x, i: ops.matmul(ops.broadcast(x, [2]), x), "summed over differ"),
        (lambda x, i: ops.matmul(x, blank(2)[1]), "fusion"),
        (lambda x, i: ops.host_call(Fusion(), "f", abs, [x], [(x.dtype, [])]), "another fusion"),
    ],
)
def test_refusals(build, message):
    fusion, x = blank(2)
    with pytest.raises(ValueError, match=message):
        build(x, add_input(fusion, 2, DType.INT64))
