"""Hand schedules with thread axes and shared memory, and what lowering makes of them."""

import numpy as np
import pytest

import fusewright as fw
from fusewright import schedule
from fusewright.analysis.poly import Poly
from fusewright.ir import Memory, Parallel
from fusewright.lower import kernel_ir as ir
from fusewright.lower.threads.barriers import is_uniform_scope

X = np.random.default_rng(0).integers(-9, 9, (37, 96)).astype(np.float32)


def loops_of(fn, by_hand, x=X):
    return fw.explain(fw.jit(fn, schedule=by_hand), x, target="cuda:sm_90").kernels[0].loops


def check(gpu, fn, by_hand, x=X):
    np.testing.assert_array_equal(gpu.jit(fn, schedule=by_hand)(x), fn(x), strict=True)


def spread(tensor, *ways):
    for at, parallel in enumerate(ways):
        tensor.parallelize(at, parallel)


def mirror(x):
    y = x * 3
    return y + y[:, ::-1]


def rows_through_shared_memory(fusion):
    """A block goes through four rows in turn, and each is read by other threads than made it."""
    (out,) = fusion.outputs
    (y,) = (x for x in fusion.tensors if x.op and x.op.name == "multiply")
    schedule.inline_most(fusion)
    for tensor in out, y:
        tensor.split(1, 96, count=1).split(0, 4)
        spread(tensor, Parallel.BLOCK_X, Parallel.SERIAL, Parallel.SERIAL, Parallel.THREAD_X)
    y.set_memory(Memory.SHARED)


def test_barriers_for_a_read_after_a_write_and_a_write_after_a_read(gpu):
    check(gpu, mirror, rows_through_shared_memory)
    assert loops_of(mirror, rows_through_shared_memory).count("barrier") == 2


@pytest.mark.parametrize("memory", list(Memory))
def test_a_thread_that_reads_only_its_own_needs_no_barrier(gpu, memory):
    def fn(x):
        return (y := x * 3) + y

    def by_hand(fusion):
        (out,) = fusion.outputs
        spread(out.merge(0).split(0, 64), Parallel.BLOCK_X, Parallel.THREAD_X)
        schedule.propagate(out)
        out.op.inputs[0].set_memory(memory).inline_position = None

    check(gpu, fn, by_hand)
    loops = loops_of(fn, by_hand)
    assert "barrier" not in loops
    assert ("[64] in scratch" in loops) == (memory is Memory.SHARED)


def test_a_copy_to_shared_memory_is_waited_for(gpu):
    def fn(x):
        return x[:, ::-1] + 1

    def by_hand(fusion):
        copy = fusion.inputs[0].cache_after().set_memory(Memory.SHARED)
        schedule.inline_most(fusion)
        for tensor in copy, *fusion.outputs:
            tensor.split(1, 4).split(1, 32, count=1)
            spread(tensor, Parallel.BLOCK_X, Parallel.SERIAL, Parallel.THREAD_X, Parallel.VECTOR)

    check(gpu, fn, by_hand)
    lines = [line.split()[0] for line in loops_of(fn, by_hand).splitlines()]
    assert [x for x in lines if x in ("start", "wait", "barrier")] == ["start", "wait", "barrier"]


@pytest.mark.parametrize("reduced", [Parallel.THREAD_X, Parallel.THREAD_Y, Parallel.THREAD_Z])
@pytest.mark.parametrize(("rows", "columns"), [(1, 200), (3, 5), (8, 48), (64, 4)])
def test_a_reduction_along_any_thread_axis(gpu, reduced, rows, columns):
    def by_hand(fusion):
        (out,) = fusion.outputs
        kept = Parallel.THREAD_X if reduced is not Parallel.THREAD_X else Parallel.THREAD_Y
        out.split(1, columns).split(0, rows)
        spread(out, Parallel.BLOCK_X, kept, Parallel.SERIAL, reduced)

    check(gpu, lambda x: x.sum(1), by_hand)


@pytest.mark.parametrize(
    ("factors", "ways", "message"),
    [
        ([], [Parallel.THREAD_X], "axis 0 .* not constant"),
        ([8, 8], [Parallel.SERIAL, *[Parallel.THREAD_X] * 2], "has a THREAD_X axis already"),
        ([33, 24], [Parallel.SERIAL, Parallel.THREAD_Y, Parallel.THREAD_X], "64 x 32 x 1 threads"),
    ],
)
def test_thread_axes_that_cannot_be_honoured(factors, ways, message):
    def by_hand(fusion):
        (out,) = fusion.outputs
        for factor in factors:
            out.split(0, factor)
        spread(out, *ways)

    with pytest.raises(fw.ScheduleError, match=message):
        loops_of(lambda x: x + 1, by_hand)


def test_a_counted_split_refuses_a_longer_axis(gpu):
    with pytest.raises(fw.ScheduleError, match=r"1 pieces of 96 do not cover .* 97 elements"):
        check(gpu, mirror, rows_through_shared_memory, np.zeros((3, 97), np.float32))


def test_a_counted_split_on_a_cpu():
    def by_hand(fusion):
        fusion.outputs[0].split(1, 16, count=7).parallelize(1, Parallel.UNROLL)
        schedule.propagate(fusion.outputs[0])

    np.testing.assert_array_equal(fw.jit(mirror, schedule=by_hand)(X), mirror(X))


def test_too_much_shared_memory_is_refused(gpu):
    def by_hand(fusion):
        fusion.inputs[0].cache_after().set_memory(Memory.SHARED)
        schedule.inline_most(fusion)

    with pytest.raises(fw.FusewrightError, match="needs 400,000 bytes of shared memory"):
        check(gpu, lambda x: x[::-1] + 1, by_hand, np.zeros(100_000, np.float32))


def test_which_scopes_are_uniform():
    block, thread = (ir.range_loop(8, number).variable for number in range(2))
    assert is_uniform_scope(ir.range_loop(Poly.of(block)), {block})
    assert not is_uniform_scope(ir.range_loop(Poly.of(thread) // Poly.of(3)), {block})
    assert is_uniform_scope(ir.Guard([Poly.of(block) - 2], []), {block})
    assert not is_uniform_scope(ir.Guard([Poly.of(block), Poly.of(thread) - 2], []), {block})


def test_a_partial_result_is_set_only_where_it_exists(gpu):
    """On a CPU too. Lanes past its end would clear the totals of the next rows."""

    def by_hand(fusion):
        (total,) = fusion.outputs
        partial = total.split(1, 3).rfactor([1])
        partial.split(2, 8).parallelize(0, Parallel.BLOCK_X).parallelize(3, Parallel.VECTOR)

    x = np.arange(35).reshape(5, 7)
    for jit in gpu.jit, fw.jit:
        assert jit(lambda x: x.sum(), schedule=by_hand)(x) == x.sum()


def test_a_count_across_threads_is_not_held_in_a_byte(gpu):
    def by_threads(fusion):
        (total,) = fusion.outputs
        total.split(1, 256).parallelize(0, Parallel.BLOCK_X).parallelize(2, Parallel.THREAD_X)
        total.rfactor([2])

    count = gpu.jit(lambda x: x.sum(1), schedule=by_threads)
    assert count(np.ones((4, 256), bool)).tolist() == [256] * 4
