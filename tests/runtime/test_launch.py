import ctypes
import gc
import weakref

import numpy as np
import pytest

import fusewright as fw
from fusewright.runtime.arrays import DEFAULT_POOL_LIMIT, address_of
from fusewright.runtime.launch import Phase, prepare_launch
from fusewright.runtime.stats import stats
from tests.runtime.phases import increment, library, python_launch


@pytest.mark.parametrize("work_ns", [0, 1e6])
def test_the_parameters_of_a_phase(work_ns):
    seen = []

    def phase(params, begin, end, scratch):
        seen.append((params[:6], begin, end, scratch))
        params[0] = -7

    x, y = np.zeros(3), np.zeros(9)[::-2]
    launch = python_launch(phase, work_ns=work_ns, arrays=2, scalars=[-5, 2**40], memory=100)
    assert [launch(x, y), launch(y, x)] == [-7, -7]
    for (slots, begin, end, scratch), arrays in zip(seen, [(x, y), (y, x)], strict=True):
        status, workspace, *rest = slots
        assert (status, begin, end) == (0, 0, 1)
        assert rest == [arrays[0].ctypes.data, arrays[1].ctypes.data, -5, 2**40]
        assert workspace % 64 == scratch % 64 == 0
        assert abs(workspace - scratch) >= 100


def test_nothing_runs_for_no_tasks():
    x = np.zeros(1, np.int64)
    assert increment(0)(x) == 0
    assert x[0] == 0
    assert prepare_launch([], [], b"", 0, None)() == 0


def test_a_launch_counts_once():
    phase = Phase(library().address("increment"), 1, 1, 0)
    launch = prepare_launch([phase] * 3, [0], b"", 0, None)
    x = np.zeros(1, np.int64)
    before = stats().kernel_runs
    launch(x)
    launch(x)
    assert (stats().kernel_runs - before, x[0]) == (2, 6)


@pytest.mark.parametrize("arguments", [(), (np.zeros(1),) * 2, (np.int64(1),), (None,)])
def test_wrong_arguments_raise(arguments):
    with pytest.raises(TypeError, match="exactly 1 ndarrays"):
        increment(1)(*arguments)


@pytest.mark.parametrize(("workspace_bytes", "scratch_bytes"), [(2**60, 0), (0, 2**70)])
def test_too_much_memory_raises(workspace_bytes, scratch_bytes):
    x = np.zeros(4, np.int64)
    phase = Phase(library().address("increment"), 4, 1e6, scratch_bytes)
    with pytest.raises(MemoryError):
        prepare_launch([phase], [0], b"", workspace_bytes, None)(x)
    increment(4)(x)
    assert x.tolist() == [1] * 4


def test_memory_is_reused_within_a_bound():
    kept_bytes = ctypes.c_int64.from_address(address_of("kept_bytes"))
    modest = prepare_launch([], [], b"", 2**20, None)
    huge = prepare_launch([], [], b"", 2 * DEFAULT_POOL_LIMIT, None)
    fw.set_pool_limit(0)
    fw.set_pool_limit(DEFAULT_POOL_LIMIT)
    for launch in (modest, modest, huge, modest):
        launch()
        assert 2**20 <= kept_bytes.value < 2**21


def test_a_launch_keeps_its_owner_alive_and_no_longer():
    owner = np.zeros(1)
    reference = weakref.ref(owner)
    launch = prepare_launch([], [], b"", 0, owner)
    del owner
    gc.collect()
    assert reference() is not None
    del launch
    assert reference() is None
