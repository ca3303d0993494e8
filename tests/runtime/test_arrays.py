"""The pool that large arrays get their memory from."""

import ctypes
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewright as fw
from fusewright.runtime import arrays

MIB = 2**20
double = fw.jit(lambda x: x * 2, strict=True)


def kept_bytes():
    return ctypes.c_int64.from_address(arrays.address_of("kept_bytes")).value


@pytest.fixture(autouse=True)
def empty_pool():
    fw.set_pool_limit(0)
    fw.set_pool_limit(arrays.DEFAULT_POOL_LIMIT)
    yield
    fw.set_pool_limit(arrays.DEFAULT_POOL_LIMIT)


def test_memory_is_used_again_only_once_every_view_is_gone():
    x = np.arange(MIB // 8)
    view = double(x)[5:]
    address = view.base.ctypes.data
    assert address % 64 == 0
    other = double(-x)
    assert other.ctypes.data != address
    np.testing.assert_array_equal(view, 2 * x[5:])
    del view
    assert double(x).ctypes.data == address


def test_the_limit_bounds_what_is_kept():
    fw.set_pool_limit(3 * MIB)
    results = [double(np.zeros(MIB // 8)) for _ in range(5)]
    assert kept_bytes() == 0
    results.clear()
    assert kept_bytes() == 3 * MIB
    double(np.zeros(MIB))  # Larger than the limit.
    assert kept_bytes() == 3 * MIB
    fw.set_pool_limit(MIB)
    assert kept_bytes() == MIB
    fw.set_pool_limit(0)
    double(np.zeros(MIB // 8))
    assert kept_bytes() == 0


def test_calls_of_mixed_sizes_share_their_temporaries():
    def scores(x, y):
        return np.exp(x @ y).sum()

    compiled, y = fw.jit(scores, strict=True), np.full((64, 1024), 0.01)
    rising = list(range(64, 1025, 32))
    for rows in [*rising, *np.random.default_rng(0).permutation(rising)]:
        x = np.full((rows, 64), 0.5)
        np.testing.assert_allclose(compiled(x, y), scores(x, y))
    assert 8 * MIB <= kept_bytes() < 14 * MIB


def test_a_result_never_holds_a_block_that_is_far_too_large():
    double(np.zeros(4 * MIB // 8))
    result = double(np.ones(MIB // 8))
    assert kept_bytes() == 4 * MIB and result[-1] == 2


def test_very_many_blocks():
    results = [double(np.full(4096, float(at))) for at in range(300)]
    assert [x[-1] for x in results] == [2 * at for at in range(300)]
    results.clear()
    assert 0 < kept_bytes() < 300 * 4096 * 8


def test_threads_never_share_a_block():
    """With no GIL they take, give and shrink at the same time."""

    def work(number):
        x = np.full(4096 + number, number)
        for turn in range(1000):
            results = [double(x) for _ in range(4)]
            if turn % 100 == number:
                fw.set_pool_limit(turn * 1000)
            assert all(y[0] == y[-1] == 2 * number for y in results)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    fw.set_pool_limit(0)
    assert kept_bytes() == 0


def test_a_pooled_array_is_an_ordinary_one():
    x = np.arange(MIB // 8)
    result = double(x)
    assert result.flags.owndata and result.flags.writeable and result.base is None
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)), 2 * x)
    for size in (3 * x.size, 10):
        result.resize(size, refcheck=False)
        np.testing.assert_array_equal(result, np.r_[2 * x, np.zeros(2 * x.size)][:size])
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_intermediates_are_freed_at_their_last_use():
    def chain(x):
        for _ in range(8):
            x = np.cumsum(x * 0.5)
        return x

    compiled, x = fw.jit(chain, strict=True), np.ones(MIB // 8)
    compiled(x)
    tracemalloc.start()
    compiled(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * MIB


@pytest.mark.parametrize(("limit", "error"), [(-1, ValueError), (1.5, TypeError), ("1", TypeError)])
def test_a_bad_limit(limit, error):
    with pytest.raises(error):
        fw.set_pool_limit(limit)
