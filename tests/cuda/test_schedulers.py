"""The automatic schedulers: their results, and the decisions that make them fast."""

import re
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw
from benchmarks.workloads import WORKLOADS, make_arguments
from tests.cuda.emulator.threads import WARP
from tests.cuda.gpus import assemble, emulated

softmax, rmsnorm, layernorm_bwd, standardize = map(
    WORKLOADS.get, ("softmax", "rmsnorm", "layernorm_bwd", "standardize")
)
LARGE = "layernorm_bwd", "bias_gelu", "heat_3d", "column_sum", "pairwise_distances", "rope"


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check(gpu, fn, *arguments, epsilons=8):
    """Against NumPy in float64. Terms cancel, so an error is relative to the largest result."""
    wide = [x.astype(np.float64) if x.dtype.kind in "fV" else x for x in arguments]
    results = map(as_tuple, (gpu.jit(fn)(*arguments), fn(*arguments), fn(*wide)))
    for got, plain, precise in zip(*results, strict=True):
        assert (got.dtype, got.shape) == (plain.dtype, plain.shape)
        tolerance = epsilons * float(ml_dtypes.finfo(got.dtype).eps) * np.abs(precise).max()
        np.testing.assert_allclose(got.astype("f8"), precise, 0, tolerance, equal_nan=False)


def kernels_of(fn, *arguments, target="cuda:sm_90"):
    return fw.explain(fn, *arguments, target=target).kernels


def hollow(*shape, dtype=np.float32):
    """An array whose pages are never touched."""
    return np.zeros(shape, dtype)


def hollow_arguments(name, rows, columns, dtype):
    zeros = mock.Mock(standard_normal=np.zeros, random=np.zeros)
    zeros.integers = lambda high, size: np.zeros(size, int)
    with mock.patch("numpy.random.default_rng", return_value=zeros):
        arguments = make_arguments(name, rows, columns)
    return [hollow(*x.shape, dtype=dtype) if x.dtype == np.float32 else x for x in arguments]


@pytest.mark.parametrize("size", [(67, 263), (96, 512)], ids=str)
@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads(gpu, name, size):
    check(gpu, WORKLOADS[name], *make_arguments(name, *size))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ["silu_mul", "rmsnorm", "column_sum", "transpose_add", "rope"])
def test_workloads_in_16_bits(gpu, name, dtype):
    check(gpu, WORKLOADS[name], *(x.astype(dtype) for x in make_arguments(name, 72, 528)))


@pytest.mark.parametrize(
    ("target", "dtype"), [("cuda:sm_90", np.float32), ("cuda:sm_80", ml_dtypes.bfloat16)]
)
@pytest.mark.parametrize("name", WORKLOADS)
def test_large_workloads_assemble_with_no_spills(name, target, dtype):
    arguments = hollow_arguments(name, 4096, 4096, dtype)
    for kernel in kernels_of(WORKLOADS[name], *arguments, target=target):
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", assemble(kernel.assembly))) == {"0"}
        assert re.findall(r"\.extern \.func\s+(\w+)", kernel.assembly) in ([], ["__assertfail"])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [4096, 8192, 16384])
def test_a_row_and_its_weights_do_not_spill(columns, dtype):
    def rmsnorm(x, w):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w

    arguments = np.empty((2048, columns), dtype), np.empty(columns, dtype)
    (kernel,) = kernels_of(rmsnorm, *arguments, target="cuda:sm_90")
    assert set(re.findall(r"(\d+) bytes spill", assemble(kernel.assembly))) == {"0"}


@pytest.mark.parametrize("columns", [2, 3, 5, 8, 24, 40, 100, 384, 1000, 1537, 6000, 16384])
def test_rows_of_every_length_in_registers(gpu, columns):
    x = normal(max(3, 600 // columns), columns)
    check(gpu, softmax, x)
    (kernel,) = kernels_of(softmax, x)
    assert "for " not in kernel.loops and ".local" not in kernel.assembly


@pytest.mark.parametrize(("columns", "dtype"), [(20_000, "f4"), (20_001, "f4"), (33_001, "f2")])
def test_longer_rows_are_in_shared_memory(gpu, columns, dtype):
    x = normal(3, columns, dtype=dtype)
    check(gpu, softmax, x)
    (kernel,) = kernels_of(softmax, x)
    assert "in scratch" in kernel.loops and kernel.loops.count("tasks") == 1
    assert (".shared.global" in kernel.assembly) == (dtype == "f4")


def test_the_longest_rows_are_read_again():
    with emulated(MULTIPROCESSOR_COUNT=1, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN=48 * 1024) as gpu:
        check(gpu, softmax, normal(4, 17_000))
        assert [(x.blocks, x.shared_bytes < 1024) for x in gpu.driver.launches] == [(4, True)]


@pytest.mark.parametrize("shape", [(2, 70_000), (70_001,)], ids=str)
def test_a_few_long_rows_are_cut_into_pieces(gpu, shape):
    check(gpu, softmax, x := normal(*shape))
    assert kernels_of(softmax, x)[0].loops.count("threads:") == 5


@pytest.mark.parametrize("shape", [(3, 500), (30, 8), (100, 131), (700, 3), (2000, 40)], ids=str)
def test_columns(gpu, shape):
    check(gpu, standardize, normal(*shape), epsilons=32)


@pytest.mark.parametrize("shape", [(300, 24), (20, 1200), (5, 9000), (3, 17_000)], ids=str)
def test_rows_and_columns_at_once(gpu, shape):
    check(gpu, layernorm_bwd, *make_arguments("layernorm_bwd", *shape))


@pytest.mark.parametrize(("rows", "blocks"), [(7, 4), (64, 4), (65, 8)])
def test_groups_of_rows_fill_whole_waves_of_blocks(rows, blocks):
    with emulated(MULTIPROCESSOR_COUNT=2) as gpu:
        check(gpu, layernorm_bwd, *make_arguments("layernorm_bwd", rows, 2048))
        assert gpu.driver.launches[0].blocks == blocks


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("size", [(150, 520), (61, 492)], ids=str)
def test_the_tilings_for_large_arrays(name, size):
    """To a GPU with one multiprocessor, these are large."""
    with emulated(MULTIPROCESSOR_COUNT=1) as gpu:
        check(gpu, WORKLOADS[name], *make_arguments(name, *size))


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("shape", [(70, 300), (1500, 36)], ids=str)
def test_every_kind_of_reduction(gpu, shape, axis):
    def totals(x, n):
        return x.argmax(axis), x.min(axis), (n > 5).any(axis), n.sum(axis), (x * 1j).sum(axis)

    x = np.rint(3 * normal(*shape))
    arguments = x, x.astype(np.int8)
    for got, expected in zip(gpu.jit(totals)(*arguments), totals(*arguments), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_long_sum_meets_the_pairwise_bound(gpu):
    x = np.full((2, 150_000), 0.1, np.float32)
    check(gpu, lambda x: (x.sum(), x.sum(1)), x, epsilons=2)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1), ()], ids=str)
def test_empty_and_single(gpu, shape):
    def fn(x):
        return x + 1, x.sum(), x.sum(0) if x.ndim else x * 2

    x = normal(*shape)
    for got, expected in zip(gpu.jit(fn)(x), fn(x), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def accesses_of(gpu, name, dtype):
    gpu.driver.accesses = []
    gpu.jit(WORKLOADS[name])(*(x.astype(dtype) for x in make_arguments(name, 128, 1024)))
    return gpu.driver.accesses


def by_warp(access):
    return np.split(access.addresses, np.flatnonzero(np.diff(access.threads // WARP)) + 1)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("name", ["bias_gelu", "softmax", "add_layernorm", "transpose_add", "rope"])
def test_main_memory_is_moved_16_bytes_a_thread_in_whole_lines(emulator, name, dtype):
    accesses = [x for x in accesses_of(emulator, name, dtype) if "global" in x.opcode]
    assert {access.size for access in accesses} == {16}
    for addresses in (warp for access in accesses for warp in by_warp(access)):
        assert len(set(addresses // 128)) * 8 == len(set(addresses))


def test_a_row_in_registers_is_read_once(emulator):
    loads = [x for x in accesses_of(emulator, "softmax", "f4") if x.opcode == "ld.global"]
    assert sum(x.size * len(x.threads) for x in loads) == 128 * 1024 * 4


def test_a_transposed_tile_has_no_bank_conflicts(emulator):
    accesses = [x for x in accesses_of(emulator, "transpose_add", "f4") if "shared" in x.opcode]
    assert {access.opcode for access in accesses} == {"ld.shared", "st.shared"}
    for addresses in (warp for access in accesses for warp in by_warp(access)):
        assert len(set(addresses // 4 % 32)) == WARP


def test_all_of_a_threads_loads_are_issued_before_its_arithmetic():
    (kernel,) = kernels_of(WORKLOADS["silu_mul"], hollow(4096, 4096), hollow(4096, 4096))
    opcodes = re.findall(r"ld\.global|\.rn\.f32", kernel.assembly)
    assert opcodes.index(".rn.f32") == opcodes.count("ld.global") == 8


@pytest.mark.parametrize(("count", "index"), [(2**28, "i32"), (2**31 + 4, "i64")])
def test_indices_have_32_bits_where_that_is_safe(count, index):
    x = np.lib.stride_tricks.as_strided(np.zeros(1, np.int8), [count], [1])
    llvm = kernels_of(lambda x: x + 1, x)[0].llvm
    assert set(re.findall(r"icmp sge (i\d+)", llvm)) == {index}


def test_indices_of_64_bits_reach_past_4_gib(emulator):
    cupy, memory, rows = emulator.cupy, emulator.driver.memory, normal(2, 300)
    start, apart = cupy.cuda.alloc(1), 2**32 + 1024
    for at, row in enumerate(rows):
        memory.adopt(start.ptr + at * apart, row.view(np.uint8))
    x = cupy.ndarray(rows.shape, rows.dtype, start, (apart, 4))
    np.testing.assert_array_equal(fw.jit(lambda x: x[0] + x[1])(x).get(), rows[0] + rows[1])


def test_new_sizes_of_one_class_compile_nothing(gpu):
    compiled = gpu.jit(softmax)
    compiled(normal(8, 1000))
    before = fw.stats()
    for shape in (50, 1000), (9, 800), (7, 1024):
        compiled(normal(*shape))
    assert (fw.stats().compilations, fw.stats().disk_hits) == (
        before.compilations,
        before.disk_hits,
    )
