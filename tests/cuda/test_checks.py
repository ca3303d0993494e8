"""Indices and operands that NumPy refuses. CuPy survives them all, and so must its context."""

import numpy as np
import pytest

import fusewright as fw
from fusewright.ir import DType, Fusion, Layout, ops
from fusewright.runtime.cuda import CudaLoader, Device
from fusewright.runtime.cuda.cupy import CupyLibrary
from fusewright.runtime.failures import RunFailure
from tests.cuda.emulator.driver import CudaError
from tests.cuda.emulator.threads import DeviceAssertion
from tests.cuda.gpus import run_fusion

X = np.arange(24, dtype=np.float32).reshape(4, 6)
INSIDE, OUTSIDE = np.array([0, -1, 2, 1]), np.array([7, -13, 2**32 + 2, -(2**63)])


def outcome(gpu, fn, arguments):
    """The result or the type of the error, and what became of the arguments."""
    arguments = [x.copy() for x in arguments]
    try:
        return gpu.run(fn, *arguments), arguments
    except (IndexError, ZeroDivisionError) as error:
        return type(error), arguments


def assert_as_cupy(gpu, fn, *calls, is_fused=True):
    """If it `is_fused`, no call is handed back to CuPy, or waits for the GPU."""
    compiled = fw.jit(fn, strict=True)

    def watched(*arguments):
        launches, waits = fw.stats().kernel_runs, gpu.driver and gpu.driver.waits
        result = compiled(*arguments)
        assert fw.stats().kernel_runs > launches and waits == (gpu.driver and gpu.driver.waits)
        return result

    for at, arguments in enumerate([*calls, *calls]):
        ours = watched if is_fused and at >= len(calls) else compiled
        np.testing.assert_equal(outcome(gpu, ours, arguments), outcome(gpu, fn, arguments))


def store_row(x, at):
    x[at[0]] = -1
    x[at[1], at[2]] += 100


def swap(x, at):
    x[[0, 9]] = x[[9, 0]] + 1


def update_picked_row(x, at):
    row = x[at[0]]
    row += 1
    return row


def handled(x, at):
    try:
        return x[at]
    except IndexError:
        return x * 0


LOOKUPS = {
    "rows": lambda x, at: x[at],
    "columns": lambda x, at: x[1:, at] * 2,
    "pairs": lambda x, at: x[at, at[::-1]],
    "labels": lambda x, at: x[np.arange(4), at],
    "narrow": lambda x, at: x[at.astype(np.uint8)],
    "one_row": lambda x, at: x[at[0]],
    "part_of_a_row": lambda x, at: x[at[1], 2:],
    "element": lambda x, at: x[at[0], at[1]],
    "list": lambda x, at: x[[9, -9]] + x[np.array([0, 1, 2, 3, 40]), np.arange(5) * 7].sum(),
    "take": lambda x, at: np.take(x, at) + np.take(x, 99),
    "along": lambda x, at: np.take_along_axis(x, at[:, None], 1),
    "store": store_row,
    "swap": swap,
    "copy": update_picked_row,
    "handled": handled,
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_wraps_around(gpu, name):
    assert_as_cupy(gpu, LOOKUPS[name], (X, INSIDE), (X, OUTSIDE))


def test_the_reference_wraps_as_cupys_manual_says(gpu):
    np.testing.assert_array_equal(gpu.run(lambda x: x[[1, 3]], np.arange(3)), [1, 0])


def scatter(x, at):
    x += 1
    x[at] = 5
    x *= 2


def scatter_along(x, at):
    x += 1
    np.put_along_axis(x, at[:, None], 7, 1)


def sort_rows(x, at):
    return np.sort(-x[at])


@pytest.mark.parametrize("fn", [scatter, scatter_along, sort_rows])
@pytest.mark.parametrize("order", [1, -1])
def test_an_index_wraps_around_in_a_host_op(gpu, fn, order):
    assert_as_cupy(gpu, fn, *[(X, INSIDE), (X, OUTSIDE)][::order], is_fused=False)


def from_an_empty_axis(x, at):
    x += 1
    return x[:0][at]


def from_numpys_own(x, at):
    x += 1
    return x * (np.arange(5) * 2)[np.arange(3) * 3].sum()


def by_numpys_scalar(x, at):
    x += 1
    return x[(np.arange(5) * 2)[3]]


@pytest.mark.parametrize("fn", [from_an_empty_axis, from_numpys_own, by_numpys_scalar])
def test_an_index_that_cupy_refuses_too(gpu, fn):
    assert outcome(gpu, fn, (X, INSIDE))[0] is IndexError
    assert_as_cupy(gpu, fn, (X, INSIDE), is_fused=False)


def test_weights_that_sum_to_zero(gpu):
    def fn(x, weights):
        x += 1
        try:
            mean = np.average(x, weights=weights)
        except ZeroDivisionError:
            return weights
        x *= 2
        return mean

    def unhandled(x, weights):
        x += 1
        return np.average(x, 1, weights[0])

    calls = (X, np.ones_like(X) * [4, 0, 0, 0, 0, 0]), (X, np.zeros(X.shape))
    assert outcome(gpu, unhandled, calls[1])[0] is ZeroDivisionError
    for each in fn, unhandled:
        assert_as_cupy(gpu, each, *calls, is_fused=False)


@pytest.mark.parametrize("function", [np.nanargmax, np.nanargmin])
def test_the_position_in_a_row_of_nans_is_minus_one(gpu, function):
    x = np.where([[0], [1], [0], [1]] | (X % 5 == 0), np.nan, X)
    assert list(gpu.jit(lambda x: function(x, 1))(x)[1::2]) == [-1, -1]
    assert_as_cupy(gpu, lambda x: (function(x, 1), function(x[1]), function(x, 0)), (x,))


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_a_negative_power_of_an_integer_is_truncated(gpu, dtype):
    bases = np.array([-128, -3, -2, -1, 0, 1, 2, 3], dtype)[:, None]
    exponents = np.array([-128, -64, -3, -2, -1, 0, 1, 3], dtype)
    expected = [[0, 0], [0, 0], [0, 0], [1, -1], [0, 0], [1, 1], [0, 0], [0, 0]]
    np.testing.assert_array_equal(gpu.jit(lambda x, y: x**y)(bases, exponents)[:, 3:5], expected)
    assert_as_cupy(gpu, lambda x, y: (x**y, 2**y, x**-1, x**-3), (bases, exponents))


def test_a_total_that_an_element_cannot_hold_is_cast(gpu):
    def fn(small, large):
        small[0] = large.sum()

    assert_as_cupy(gpu, fn, (np.zeros(3, np.int8), np.full(4, 100)))


def test_a_method_that_only_cupy_has_runs_once_and_uncompiled(gpu):
    def fn(x):
        x += 1
        return x.get()

    np.testing.assert_equal(outcome(gpu, fw.jit(fn), [X]), (X + 1, [X + 1]))


def lookup(x, at):
    fusion = Fusion()
    tensors = [fusion.add_tensor_input(DType.of(y.dtype), Layout.of(y)) for y in (x, at)]
    fusion.add_output(ops.index_select(*tensors, 0))
    return fusion


@pytest.mark.parametrize("rows", [4, 0])
def test_a_failed_check_is_reported_and_touches_no_memory_out_of_bounds(gpu, rows):
    arrays = [gpu.cupy.asarray(x) for x in (X[:rows], OUTSIDE)]
    with pytest.raises(RunFailure):
        run_fusion(lookup(X[:rows], OUTSIDE), arrays)
    np.testing.assert_array_equal(arrays[1].get(), OUTSIDE)


def test_with_nowhere_to_report_it_a_failed_check_ends_the_context(emulator, monkeypatch):
    """That is how PyTorch's kernels are launched, since its own fail an assertion too."""
    arrays = [emulator.cupy.asarray(x) for x in (X, OUTSIDE)]
    memory = [emulator.cupy.cuda.alloc(1024) for _ in range(2)]
    device = Device(0, lambda: 0, lambda size: (memory[0], memory[0].ptr))
    monkeypatch.setattr(CupyLibrary, "loader", lambda self: CudaLoader(device))
    monkeypatch.setattr(emulator.cupy.cuda, "alloc", lambda size: memory[1])
    with pytest.raises(DeviceAssertion, match="index or operand is out of range"):
        run_fusion(lookup(X, OUTSIDE), arrays)
    with pytest.raises(CudaError, match="cudaErrorAssert"):
        arrays[0].get()
    with pytest.raises(fw.FusewrightError, match="CUDA_ERROR_ASSERT"):
        run_fusion(lookup(X, OUTSIDE), arrays)


def checked_update(x):
    assert np.all(x >= 0)
    if np.max(x) > 99:
        raise IndexError
    x *= int(x[0, 1]) / float(x.sum())


def test_a_check_on_values_comes_before_any_write(gpu):
    assert_as_cupy(gpu, checked_update, (X,), (X + 99,), (X * 0,), is_fused=False)
    bad = gpu.cupy.asarray(np.where(X == 17, -X, X))
    with pytest.raises(AssertionError):
        fw.jit(checked_update, strict=True)(bad)
    assert bad.get()[0, 1] == 1
