import os
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fusewright.runtime.stats import stats
from fusewright.runtime.threads import get_num_threads, set_num_threads
from tests.runtime.phases import LONG_NS, increment, python_launch, reverse

TIMEOUT_S = 60


@pytest.fixture(autouse=True)
def restore_threads():
    before = get_num_threads()
    yield
    set_num_threads(before)


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 16])
@pytest.mark.parametrize("work_ns", [0, 30_000, LONG_NS])
def test_every_task_runs_once(threads, work_ns):
    set_num_threads(threads)
    for tasks in (1, 2, 3, 15, 16, 17, 1009, 20_011):
        runs = np.zeros(tasks + 1, np.int64)
        launch = increment(tasks, work_ns)
        for _ in range(20):
            launch(runs)
        assert runs.tolist() == [20] * tasks + [0]


@pytest.mark.parametrize("threads", [2, 5])
def test_phases_are_separated_by_a_barrier(threads):
    set_num_threads(threads)
    x = np.arange(30_011)
    launch = reverse(x.size)
    for _ in range(200):
        x += 1
        expected = x[::-1].copy()
        launch(x)
        assert np.array_equal(x, expected)


def test_each_thread_starts_on_its_own_range_with_its_own_scratch():
    set_num_threads(4)
    everyone = threading.Barrier(4, timeout=TIMEOUT_S)
    starts = {}

    def phase(params, begin, end, scratch):
        if threading.get_ident() not in starts:
            starts[threading.get_ident()] = (begin, scratch)
            everyone.wait()

    launch = python_launch(phase, tasks=400, memory=5000)
    owners = []
    for pause in (0, 0.02, 0):  # Workers must answer both when spinning and when asleep.
        time.sleep(pause)
        starts.clear()
        launch()
        begins, scratches = zip(*sorted(starts.values()), strict=True)
        assert begins == (0, 100, 200, 300)
        assert np.diff(sorted(scratches)).min() >= 5000
        owners.append({thread: begin for thread, (begin, _) in starts.items()})
    assert owners[0] == owners[1] == owners[2]
    assert owners[0][threading.get_ident()] == 0


def test_the_caller_takes_over_from_a_stalled_worker_and_waits_for_its_chunk():
    set_num_threads(2)
    caller = threading.get_ident()
    worker_started, rest_done = threading.Event(), threading.Event()
    by_caller, by_worker = [], []

    def phase(params, begin, end, scratch):
        if threading.get_ident() == caller:
            worker_started.wait(TIMEOUT_S)
            by_caller.extend(range(begin, end))
            if end == 160:
                rest_done.set()
        else:
            worker_started.set()
            rest_done.wait(TIMEOUT_S)
            time.sleep(0.02)
            by_worker.extend(range(begin, end))

    python_launch(phase, tasks=160)()
    assert by_worker == list(range(80, 90))
    assert by_caller == [*range(80), *range(90, 160)]


@pytest.mark.parametrize(("threads", "work_ns"), [(4, 1000), (1, LONG_NS)])
def test_small_work_or_one_thread_is_one_plain_call(threads, work_ns):
    calls = []
    set_num_threads(3)
    launch = python_launch(lambda _, begin, end, __: calls.append((begin, end)), 100, work_ns)
    set_num_threads(threads)
    launch()
    assert calls == [(0, 100)]


def test_a_caller_that_finds_the_pool_busy_runs_alone():
    set_num_threads(2)
    calls = []
    inner = python_launch(lambda _, begin, end, __: calls.append((begin, end)), tasks=50)
    python_launch(lambda *_: inner(), tasks=2)()
    assert calls == [(0, 50)] * 2


def test_threads_share_one_launch():
    set_num_threads(3)
    launch = reverse(20_011)

    def is_right(seed):
        x = np.random.default_rng(seed).integers(2**60, size=20_011)
        expected = x[::-1].copy()
        for _ in range(101):
            launch(x)
        return np.array_equal(x, expected)

    before = stats().kernel_runs
    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(is_right, range(8)))
    assert stats().kernel_runs == before + 8 * 101


def run_in_a_new_process(script):
    prelude = """
        import os, signal, threading, numpy as np
        from tests.runtime.phases import *
        from fusewright.runtime import pool
        from fusewright.runtime.threads import set_num_threads
        set_num_threads(3)

        def in_background(function):
            def repeat():
                while True:
                    function()
                    started.set()
            started = threading.Event()
            threading.Thread(target=repeat, daemon=True).start()
            started.wait()
    """
    source = textwrap.dedent(prelude) + textwrap.dedent(script)
    result = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_small_kernels_never_load_the_pool():
    script = """
        increment(100, work_ns=100)(np.zeros(100, np.int64))
        print(pool._library.cache_info().currsize)
    """
    assert run_in_a_new_process(script) == "0\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_child_forked_amid_launches_and_compilations_gets_a_whole_pool():
    script = """
        everyone = threading.Barrier(3)
        meet = python_launch(lambda *_: everyone.wait(), tasks=3)
        launch, x = increment(100_000), np.zeros(100_000, np.int64)
        in_background(lambda: launch(x))
        in_background(library.__wrapped__)
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                library.cache_clear()
                y = np.arange(1000)
                reverse(1000)(y)
                meet()
                os._exit(int(y.tolist() != list(range(999, -1, -1))))
            print(os.waitpid(child, 0)[1], end="", flush=True)
        os._exit(0)
    """
    assert run_in_a_new_process(script) == "00000"


def test_the_process_exits_while_kernels_run():
    script = """
        class Late:
            def __del__(self, launch=increment(99), x=np.zeros(99, np.int64), write=os.write):
                launch(x)
                write(1, b"%d" % x[98])

        import json
        json.late = Late()
        launch, x = increment(100_000), np.zeros(100_000, np.int64)
        in_background(lambda: launch(x))
    """
    assert run_in_a_new_process(script) == "1"
