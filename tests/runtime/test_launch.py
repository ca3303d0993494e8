import ctypes
import gc
import weakref

import numpy as np
import pytest

import fusewright as fw
from fusewright.runtime.arrays import DEFAULT_POOL_LIMIT, address_of
from fusewright.runtime.failures import RunFailure
from fusewright.runtime.stats import stats
from tests.runtime.phases import increment, library, prepare_launch, python_launch


@pytest.mark.parametrize("work_ns", [0, 1e6])
def test_the_parameters_of_a_phase(work_ns):
    seen = []

    def phase(params, begin, end, scratch):
        seen.append((params[:6], begin, end, scratch))
        params[0] = -7

    x, y = np.zeros(3), np.zeros(9)[::-2]
    launch = python_launch(phase, work_ns=work_ns, arrays=2, scalars=[-5, 2**40], memory=100)
    for arrays in (x, y), (y, x):
        with pytest.raises(RunFailure):
            launch(*arrays)
    for (slots, begin, end, scratch), arrays in zip(seen, [(x, y), (y, x)], strict=True):
        status, workspace, *rest = slots
        assert (status, begin, end) == (0, 0, 1)
        assert rest == [arrays[0].ctypes.data, arrays[1].ctypes.data, -5, 2**40]
        assert workspace % 64 == scratch % 64 == 0
        assert abs(workspace - scratch) >= 100


def test_nothing_runs_for_no_tasks():
    x = np.zeros(1, np.int64)
    increment(0)(x)
    assert x[0] == 0
    assert prepare_launch([])() == []


def test_a_launch_counts_once():
    phase = library().address("increment"), 1, 1, 0
    launch = prepare_launch([phase] * 3, 1)
    x = np.zeros(1, np.int64)
    before = stats().kernel_runs
    launch(x)
    launch(x)
    assert (stats().kernel_runs - before, x[0]) == (2, 6)


@pytest.mark.parametrize(
    "arguments", [(), (b"",), (b"", np.zeros(1), np.zeros(1)), (None, np.zeros(1)), (b"1", None)]
)
def test_wrong_arguments_raise(arguments):
    with pytest.raises(TypeError, match="0 bytes of numbers and 1 arrays"):
        increment(1).func(*arguments)


@pytest.mark.parametrize("argument", [np.int64(1), None, np.zeros((1, 1))])
def test_what_is_no_array_of_the_right_rank_is_not_read(argument):
    with pytest.raises(RunFailure):
        increment(1)(argument)


@pytest.mark.parametrize(("workspace_bytes", "scratch_bytes"), [(2**60, 0), (0, 2**63 - 1)])
def test_too_much_memory_raises(workspace_bytes, scratch_bytes):
    x = np.zeros(4, np.int64)
    phase = library().address("increment"), 4, 1e6, scratch_bytes
    with pytest.raises(MemoryError):
        prepare_launch([phase], 1, workspace_bytes=workspace_bytes)(x)
    increment(4)(x)
    assert x.tolist() == [1] * 4


def test_memory_is_reused_within_a_bound():
    kept_bytes = ctypes.c_int64.from_address(address_of("kept_bytes"))
    modest = prepare_launch([], workspace_bytes=2**20)
    huge = prepare_launch([], workspace_bytes=2 * DEFAULT_POOL_LIMIT)
    fw.set_pool_limit(0)
    fw.set_pool_limit(DEFAULT_POOL_LIMIT)
    for launch in (modest, modest, huge, modest):
        launch()
        assert 2**20 <= kept_bytes.value < 2**21


def test_a_launch_keeps_its_owner_alive_and_no_longer():
    owner = np.zeros(1)
    reference = weakref.ref(owner)
    launch = prepare_launch([], owner=owner)
    del owner
    gc.collect()
    assert reference() is not None
    del launch
    assert reference() is None
