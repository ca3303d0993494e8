"""Which kernels matmuls and attention become. `tests.fuzz.products` tries them at random."""

import re

import numpy as np
import pytest
import scipy.special

import fusewright as fw
from benchmarks import workloads
from fusewright import schedule
from fusewright.codegen.machine import assembly
from fusewright.frontends.numpy import capture
from fusewright.ir import Parallel
from fusewright.targets import cpu_target, host_target
from tests.conftest import AARCH64
from tests.frontends.compare import from_source
from tests.ir import fusions


def small_integers(*shape, seed=0):
    """Any order of summation then gives the same bits."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32)


def launches(function, *arguments, target=None):
    fusion, values, _ = capture(function, arguments, {})
    return fusions.launches(fusion, values, target or host_target())


def schedulers(function, *arguments):
    report = fw.explain(function, *arguments)
    return [kernel.scheduler for kernel in report.kernels], report.host_ops


@pytest.mark.parametrize(
    "source",
    [
        "x @ y",
        "np.dot(x, y)",
        "np.tensordot(x, y, 1)",
        "np.einsum('mk,kn->nm', x, y)",
        "np.maximum(x @ y + i, 0).astype(np.float16)",
        "(x * 2 + 1) @ abs(y) - i",
        "x @ y.astype(np.float64)",
    ],
)
def test_a_matmul_is_one_kernel_with_its_prologue_and_epilogue(source):
    arguments = small_integers(70, 300), small_integers(300, 90, seed=1), small_integers(90)
    function = from_source(source)
    assert schedulers(function, *arguments) == (["matmul"], [])
    got = fw.jit(function, strict=True)(*arguments)
    np.testing.assert_array_equal(got, function(*arguments), strict=True)


@pytest.mark.parametrize("orders", ["CC", "CF", "FC"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 700, 1100), (5, 700, 1100), (333, 1601, 401), (530, 1024, 401), (70, 9001, 300)],
)
def test_large_matmuls_in_each_form(rows, depth, columns, orders):
    x = np.asarray(small_integers(rows, depth), order=orders[0])
    y = np.asarray(small_integers(depth, columns, seed=1), order=orders[1])
    np.testing.assert_array_equal(fw.jit(workloads.matmul, strict=True)(x, y), x @ y, strict=True)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (3, 3, 20_001),
        (6, 131, 1001),
        (3, 99, 128),
        (1, 13, 20_001),
        (7, 2001, 101),
        (5, 9001, 7),
        (3, 70_001, 2),
    ],
)
def test_thin_matmuls_read_nothing_beside_their_operands(rows, depth, columns):
    def framed(x):
        return np.pad(x, 1, constant_values=np.nan)[1:-1, 1:-1]

    x, y = framed(small_integers(rows, depth)), framed(small_integers(depth, columns, seed=1))
    y[-1, -1] = np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(fw.jit(workloads.matmul, strict=True)(x, y), x @ y)


@pytest.mark.parametrize(
    ("source", "dtype", "rows"),
    [
        ("np.maximum(x @ y.T + i, 0)", np.float32, (1, 3, 12, 23, 150, 700)),
        ("(x[:, None] @ y.T * i).T", np.float64, (2, 30, 131)),
        ("x.astype(np.int32) @ y.T - i", np.int8, (12, 200)),
    ],
)
def test_a_layer_reads_nothing_beside_its_operands_at_any_number_of_rows(source, dtype, rows):
    def framed(*shape):
        inside = small_integers(*shape, seed=sum(shape)).astype(dtype)
        return np.pad(inside, 1, constant_values=99)[1:-1, 1:-1]

    function = from_source(source)
    compiled = fw.jit(function, strict=True)
    for count, depth, columns in zip(rows, [1301, 389] * 3, [203, 530, 131] * 2, strict=False):
        arguments = framed(count, depth), framed(columns, depth), framed(1, columns)[0]
        np.testing.assert_array_equal(compiled(*arguments), function(*arguments), strict=True)


@pytest.mark.parametrize("rows", [12, 100, 1000])
def test_a_layer_packs_one_operand_and_fetches_the_other_ahead(rows):
    x, y = np.zeros((rows, 768), np.float32), np.zeros((768, 768), np.float32)
    (step,) = launches(from_source("x @ y.T"), x, y, None, target=cpu_target("x86-64-v3"))
    assert len(step.kernel.loops.phases) == 1 and "llvm.prefetch" in step.kernel.code.text


@pytest.mark.parametrize("vectors", [2, 3])
def test_an_operand_that_lies_in_panels_is_read_in_place(vectors):
    function = from_source("np.maximum(x @ y.swapaxes(0, 1).reshape(x.shape[1], -1) + i, 0)")
    compiled, width = fw.jit(function, strict=True), vectors * host_target().vector_bytes // 4
    for rows, depth, count in (2, 700, 37), (13, 1301, 5), (41, 130, 60):
        x, y = small_integers(rows, depth), small_integers(count, depth, width, seed=1)
        arguments = x, y, small_integers(count * width)
        np.testing.assert_array_equal(compiled(*arguments), function(*arguments), strict=True)
    (kernel,) = fw.explain(function, *arguments).kernels
    assert kernel.loops.count("in scratch") <= 2 and "prefetch" in kernel.loops


@pytest.mark.parametrize("rows", [1, 4])
def test_dot_products_keep_their_totals_in_registers(rows):
    x, y = np.zeros((2, 900, 900), np.float32)
    target = cpu_target("x86-64-v3")
    (step,) = launches(from_source("x @ y.T"), x[:rows], y, None, target=target)
    blocks = re.split(r"^\.LBB\w+:", assembly(step.kernel.code.text, target), flags=re.MULTILINE)
    innermost = max(blocks, key=lambda block: block.count("vfmadd"))
    assert not re.search(r"mm\d+, -?\d*\(%rsp\)", innermost)


def test_a_mask_that_is_looked_up_for_each_key_is_gathered_once():
    def attend(q, table, at):
        scores = np.where(table[at].astype(bool), q @ q.mT, -np.inf)
        return scipy.special.softmax(scores, -1) @ q

    rng = np.random.default_rng(0)
    arguments = rng.random((3, 70, 16), np.float32), np.arange(9) % 3, rng.integers(9, size=70)
    (kernel,) = fw.explain(attend, *arguments).kernels
    assert kernel.scheduler == "attention"
    assert "bool(" not in kernel.loops.rpartition("\ntasks")[2]
    np.testing.assert_allclose(fw.jit(attend, strict=True)(*arguments), attend(*arguments), 1e-5)


@pytest.mark.parametrize("source", ["np.maximum(x @ y, 0)", "x @ x.T"])
def test_a_matmul_can_be_scheduled_by_hand(source):
    def by_hand(fusion):
        (out,) = fusion.outputs
        out.split(1, 8).parallelize(0, Parallel.BLOCK_X).parallelize(2, Parallel.VECTOR)
        schedule.propagate(out)
        schedule.inline_most(fusion)

    function, arguments = from_source(source), (*small_integers(2, 37, 37), None)
    got = fw.jit(function, schedule=by_hand, strict=True)(*arguments)
    np.testing.assert_array_equal(got, function(*arguments), strict=True)


def test_every_thread_count_gives_the_same_bits():
    rng, before = np.random.default_rng(0), fw.get_num_threads()
    x, y = (rng.standard_normal(shape, np.float32) for shape in [(70, 9001), (9001, 300)])
    compiled, results = fw.jit(workloads.matmul, strict=True), []
    try:
        for count in 1, 2, 5:
            fw.set_num_threads(count)
            results.append(compiled(x, y).tobytes())
    finally:
        fw.set_num_threads(before)
    assert len(set(results)) == 1


def test_a_changed_weight_is_read_at_the_next_call():
    x, weights = small_integers(70, 300), small_integers(300, 90, seed=1)
    layer = fw.jit(lambda x: x @ weights, strict=True)
    layer(x)
    weights[7] += 1
    np.testing.assert_array_equal(layer(x), x @ weights)


@pytest.mark.parametrize(
    ("source", "shape", "dtype"),
    [
        ("x @ y", (2000, 2000), np.float32),
        ("x.T @ x", (1000, 200), np.float64),
        ("x @ y", (20, 20), np.complex64),
    ],
)
def test_what_blas_does_better_is_a_host_op(source, shape, dtype):
    x, y = np.zeros((2, *shape), dtype)
    assert schedulers(from_source(source), x, y, None) == ([], ["matmul"])


@pytest.mark.parametrize("function", [workloads.attention, workloads.causal_attention])
def test_attention_is_one_kernel_whose_memory_is_linear(function):
    def extra_bytes(length):
        (step,) = launches(function, *np.zeros((3, 2, length, 64), np.float32))
        assert step.kernel.scheduler == "attention"
        (result,) = step.outputs
        assert [x.fusion.shapes.example(x) for x in result.shape] == [2, length, 64]
        return fusions.room_of(step)

    assert extra_bytes(16_384) <= 8 * extra_bytes(2048) < 2**24


@pytest.mark.parametrize(
    "source",
    [
        "softmax(q @ k.mT, -1) @ v",
        "v.mT @ softmax(k @ q.mT, -2)",
        "np.einsum('jbe,ijb->ibe', v.swapaxes(0, 1), softmax(np.einsum('bid,bjd->ijb', q, k), 1))",
        "v.mT @ (e := np.exp((s := k @ q.mT) - s.max(1, keepdims=True))) / e.sum(1, keepdims=True)",
        "softmax((q @ k.mT).astype(float) + 1e9, -1).astype(v.dtype) @ v",
    ],
)
def test_ways_to_write_attention(source):
    function = eval(f"lambda q, k, v: {source}", {"np": np, "softmax": scipy.special.softmax})
    arguments = small_integers(3, 2, 70, 32) / 4
    assert schedulers(function, *arguments) == (["attention"], [])
    got = fw.jit(function, strict=True)(*arguments)
    np.testing.assert_allclose(got, function(*arguments), 0, 1e-6, strict=True)


@pytest.mark.parametrize("axis", [None, 0, (0, 2), -2])
def test_a_softmax_along_another_axis_is_not_attention(axis):
    def function(q, k, v):
        return scipy.special.softmax(q @ k.mT, axis=axis) @ v

    arguments = small_integers(3, 2, 20, 32) / 4
    names, host_ops = schedulers(function, *arguments)
    assert "attention" not in names
    assert not host_ops
    got = fw.jit(function, strict=True)(*arguments)
    np.testing.assert_allclose(got, function(*arguments), 0, 1e-6, strict=True)


def test_weights_that_are_also_returned_are_stored():
    def attend(q, k, v):
        weights = workloads.softmax(q @ k.mT)
        return weights @ v, weights

    arguments = small_integers(3, 2, 70, 32) / 4
    assert "attention" not in schedulers(attend, *arguments)[0]
    for got, want in zip(fw.jit(attend, strict=True)(*arguments), attend(*arguments), strict=True):
        np.testing.assert_allclose(got, want, 0, 1e-6)


@pytest.mark.parametrize(
    ("target", "instruction", "count"),
    [
        (cpu_target("x86-64-v4"), r"vfmadd\w+ps\s+%zmm", 24),
        (cpu_target("x86-64-v3"), r"vfmadd\w+ps\s+%ymm", 12),
        (cpu_target("x86-64-v2"), r"\smulps\s", 9),
        (AARCH64, r"fmla\s+v\d+\.4s", 24),
    ],
    ids=["avx512", "avx2", "sse", "neon"],
)
def test_a_tile_stays_in_each_target_s_registers(target, instruction, count):
    x, y = np.zeros((2, 600, 600), np.float32)
    (step,) = launches(workloads.matmul, x, y, target=target)
    blocks = re.split(r"^\.LBB\w+:", assembly(step.kernel.code.text, target), flags=re.MULTILINE)
    (innermost,) = (x for x in blocks if len(re.findall(instruction, x)) == count)
    assert not re.search(r"mm\d+, -?\d*\(%rsp\)|st[rp]\s+q\d+.*\[sp", innermost)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "source", ["x @ y", "np.maximum(x @ y, 1).T * 2", "x[::-1] @ y", "x @ x.mT"]
)
def test_a_small_product_is_left_to_blas(source, dtype):
    function = from_source(source)
    compiled = fw.jit(function, strict=True)
    for shapes in ((17, 9), (9, 5)), ((2, 300), (300, 3)), ((5, 6, 7), (7, 8)), ((5, 0), (0, 3)):
        for order in "CF":
            x, y = (np.asarray(small_integers(*shape), dtype, order) for shape in shapes)
            np.testing.assert_array_equal(compiled(x, y), function(x, y), strict=True)
    (kernel,) = fw.explain(function, np.ones((17, 9), dtype), np.ones((9, 5), dtype)).kernels
    assert "by BLAS" in kernel.loops


def test_blas_is_not_given_a_misaligned_array():
    x, y = small_integers(17, 9), small_integers(9, 5)
    odd = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    np.testing.assert_array_equal(fw.jit(workloads.matmul, strict=True)(odd, y), x @ y)


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("x @ y.T", [(24, 700), (300, 700)]),  # The few rows are turned.
        ("x @ y.T", [(3, 70_000), (20, 70_000)]),  # They are packed once, in a phase of their own.
        ("x.T @ y", [(700, 300), (700, 22)]),  # An operand is read across its rows.
        ("x @ y", [(16, 300), (40, 300, 4)]),  # The columns come in short runs.
        ("x[:, 1:] @ y", [(90, 4, 300), (300, 70)]),  # The rows do.
        ("np.einsum('abk,nk->nab', x, y)", [(20_000, 2, 2), (6, 2)]),
        ("np.broadcast_to(x, (50, 40, 300)) @ y", [(40, 300), (50, 300, 9)]),
    ],
)
def test_products_whose_sides_are_not_as_they_are_written(source, shapes):
    function, (x, y) = from_source(source), (small_integers(*shape) for shape in shapes)
    np.testing.assert_array_equal(fw.jit(function, strict=True)(x, y), function(x, y), strict=True)
    assert not any(kernel.spills for kernel in fw.explain(function, x, y).kernels)
