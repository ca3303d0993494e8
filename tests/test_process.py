"""A process that uses jitted functions stays well behaved. Each test starts one of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import gc, os, sys, threading, time
import numpy as np
import fusewright as fw

@fw.jit(strict=True)
def centre(x):
    return x - x.sum(0) // len(x)

def grid(rows=600):
    return np.arange(rows * 500).reshape(rows, 500) % 97

def is_right(rows):
    before, x = fw.stats().kernel_runs, grid(rows)
    return np.array_equal(centre(x), centre.__wrapped__(x)) and fw.stats().kernel_runs > before

def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
"""

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="measures as only Linux can")


@pytest.fixture
def run(tmp_path):
    def run(body, **environment):
        script = tmp_path / "script.py"
        main = textwrap.indent(textwrap.dedent(body), "    ")
        script.write_text(f"{PRELUDE}\nif __name__ == '__main__':{main}")
        result = subprocess.run(
            [sys.executable, "-W", "error", "-W", "ignore::DeprecationWarning", script],
            env={**os.environ, "FUSEWRIGHT_NUM_THREADS": "3", **environment},
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.split()

    return run


def test_many_threads_call_and_compile_at_once(run):
    body = """
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        everyone = threading.Barrier(8)
        selected = fw.jit(lambda x, k: (x[x > k] * 2).sum(), strict=True)

        def work(number):
            own = fw.jit(lambda x: (x * number).max(number % 2), strict=True)
            everyone.wait()
            for rows in range(300, 310):
                x = grid(rows + number % 3)
                assert np.array_equal(own(x), own.__wrapped__(x)) and is_right(rows)
                assert selected(x, rows % 90) == selected.__wrapped__(x, rows % 90)
            return number

        with ThreadPoolExecutor(8) as threads:
            print(sum(threads.map(work, range(8))))
    """
    assert run(body) == ["28"]


@needs_fork
def test_a_child_forked_while_other_threads_run_trace_and_compile(run):
    body = """
        import itertools, signal

        @fw.jit(strict=True)
        def chain(x, length):
            for _ in range(length):
                x = x + 1
            return x

        def keep(work):
            threading.Thread(target=lambda: list(map(work, itertools.count())), daemon=True).start()

        assert is_right(600)
        keep(lambda _: is_right(600))
        keep(lambda n: chain(np.zeros(2 + n), 300 + n % 40).shape)
        for _ in range(5):
            time.sleep(0.03)
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(not (is_right(700) and chain(np.zeros(3), 2).sum() == 6))
            print(os.waitpid(child, 0)[1], flush=True)
        os._exit(0)
    """
    assert run(body) == ["0"] * 5


@needs_fork
def test_a_child_forked_while_other_threads_use_the_memory_pool_can_use_it(run):
    body = """
        import signal
        double, x = fw.jit(lambda x: x * 2, strict=True), np.ones(2048)

        def churn():
            while True:
                [double(x) for _ in range(200)]

        double(x)
        for _ in range(3):
            threading.Thread(target=churn, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                fw.set_pool_limit(0)  # It waits for the pool's lock.
                os._exit(int(double(x).sum() != 4096))
            print(os.waitpid(child, 0)[1], flush=True)
        os._exit(0)
    """
    assert run(body) == ["0"] * 10


@needs_fork
def test_a_child_forked_while_another_thread_rests_the_collector_collects(run):
    body = """
        from fusewright.collector import collector_at_rest
        inside = threading.Event()

        def rest():
            with collector_at_rest():
                inside.set()
                time.sleep(60)

        threading.Thread(target=rest, daemon=True).start()
        inside.wait()
        for _ in range(2):
            if child := os.fork():
                os.waitpid(child, 0)
                break
            print(gc.isenabled(), flush=True)
            gc.disable()  # The program's own choice holds for its children.
        os._exit(0)
    """
    assert run(body) == ["True", "False"]


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_multiprocessing(run, method):
    body = f"""
        import multiprocessing
        assert is_right(600)
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            (got,) = pool.map(centre, [grid()])
            print(np.array_equal(got, centre.__wrapped__(grid())), *pool.map(is_right, [9, 700]))
    """
    assert run(body) == ["True"] * 3


def test_joblib_sends_functions_of_the_main_script(run):
    body = """
        from joblib import Parallel, delayed

        @fw.host
        def largest(x):
            return np.array(max(x.ravel().tolist()))

        @fw.jit(strict=True)
        def scaled(x, *, by=2):
            return largest(centre(x)) * by

        def work(function):
            return function(grid(9)), function.__qualname__, fw.stats().kernel_runs > 0

        for backend in ("loky", "threading"):
            (result,) = Parallel(2, backend)([delayed(work)(scaled)])
            print(result == (scaled.__wrapped__(grid(9)), "scaled", True))
    """
    assert run(body) == ["True"] * 2


@needs_linux
def test_idle_workers_sleep_and_do_not_delay_the_exit(run):
    body = """
        def threads():
            return set(os.listdir("/proc/self/task"))

        def state(thread):
            with open(f"/proc/self/task/{thread}/stat") as stat:
                return stat.read().rpartition(")")[2].split()[0]

        before = threads()
        assert is_right(2000)
        workers = threads() - before
        while any(state(worker) != "S" for worker in workers):
            time.sleep(0.01)
        for _ in range(20):
            time.sleep(0.01)
            assert {state(worker) for worker in workers} == {"S"}
        print(len(workers))
    """
    assert run(body) == ["2"]


@needs_linux
def test_an_idle_pool_goes_back_to_the_system_and_leaves_no_thread(run):
    body = """
        import signal
        from fusewright.runtime import arrays
        double, x = fw.jit(lambda x: x * 2, strict=True), np.ones(2**18)
        fw.set_num_threads(1)
        np.ones(2**21).sum()  # After this, malloc takes smaller blocks from its heap.
        double(x)
        threads, before = len(os.listdir("/proc/self/task")), resident_bytes()

        def fill_and_wait():
            signal.alarm(60)
            results = [double(x) for _ in range(40)]
            pin = np.ones(2**18)  # The heap cannot shrink past it.
            assert resident_bytes() > before + 2**26 and all(y[-1] == 2 for y in results)
            results.clear()
            while len(os.listdir("/proc/self/task")) > threads:
                time.sleep(0.01)
            print(resident_bytes() < before + 2**24, flush=True)

        arrays.sweep_ms.value = 20
        fill_and_wait()
        fill_and_wait()
        arrays.sweep_ms.value = 10**6  # Neither the fork nor the exit waits for this sweeper.
        [double(x) for _ in range(40)]
        if os.fork() == 0:
            arrays.sweep_ms.value, threads, before = 20, 1, resident_bytes()
            fill_and_wait()
            os._exit(0)
        os.wait()
    """
    assert run(body) == ["True"] * 3


def test_a_clean_exit_amid_calls_and_compilations(run):
    body = """
        import atexit
        atexit.register(lambda: print(is_right(700)))

        def forever(work):
            while True:
                work()

        assert is_right(600)
        for work in (lambda: is_right(600), lambda: fw.jit(lambda x: np.exp(x))(np.ones(9))):
            threading.Thread(target=forever, args=[work], daemon=True).start()
        time.sleep(0.1)
    """
    assert run(body) == ["True"]


@needs_linux
def test_the_floating_point_mode_is_the_callers_and_is_left_alone(run):
    body = """
        import ctypes, platform
        library = ctypes.CDLL(None)
        upward = {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
        thirds = fw.jit(lambda x: (x / 3, np.exp(x * -1e4) / 0), strict=True)
        x = np.random.default_rng(0).random(2_000_000)
        for mode in (0, upward, 0):
            library.fesetround(mode)
            for _ in range(5):
                assert np.array_equal(thirds(x)[0], x / 3)
            print(library.fegetround() == mode, np.float64(1e-310) / 2 > 0)
    """
    assert run(body) == ["True"] * 6


@needs_linux
@pytest.mark.parametrize(
    ("ours", "openmp", "expected"), [("", "", "1"), ("", "4,2", "4"), ("2", "4", "2")]
)
def test_the_number_of_threads(run, ours, openmp, expected):
    body = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        before = len(os.listdir("/proc/self/task"))
        assert is_right(2000)
        print(fw.get_num_threads(), len(os.listdir("/proc/self/task")) - before + 1)
    """
    assert run(body, FUSEWRIGHT_NUM_THREADS=ours, OMP_NUM_THREADS=openmp) == [expected] * 2


def test_counts_offsets_and_positions_past_32_bits(run):
    body = """
        size = 2**32 + 4099
        x = np.zeros(size, np.uint8)  # Only the pages that are touched take memory.
        x[[2**31 + 1, 2**32 + 2, -1]] = 5, 9, 7

        @fw.jit(strict=True)
        def far(x, i):
            x[-3:] += 1
            return x[:: 2**31 + 1] * 2, x[i] + 1, x[2**32 :].max()

        print(*np.hstack(far(x, np.array([2**32 + 2, -1]))), *x[-4:])

        @fw.jit(strict=True)
        def many(rows, columns):
            both = rows[:, None] & columns
            return np.count_nonzero(rows[:, None] | ~columns), both.argmax()

        rows, columns = np.arange(2**15 + 3) == 2**15 + 2, np.arange(2**16) == 5
        print(*many(rows, columns))
    """
    count, position = (2**15 + 3) * (2**16 - 1) + 1, (2**15 + 2) * 2**16 + 5
    assert list(map(int, run(body))) == [0, 10, 18, 10, 9, 9, 0, 1, 1, 8, count, position]


@needs_linux
def test_running_out_of_memory_raises_and_changes_nothing(run):
    body = """
        import resource

        @fw.jit(strict=True)
        def outer(x, y):
            z = x[:, None] * x
            y += 1
            return z

        ordered = fw.jit(lambda x, y: np.sort(x[:, None] * x)[0], strict=True)
        small, large, y = np.ones(9), np.ones(2**16), np.zeros(2)
        for function in (outer, ordered):
            function(small, y)
        with open("/proc/self/statm") as statm:
            used = int(statm.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.RLIM_INFINITY))
        for function in (outer, ordered, fw.jit(lambda x, y: np.unique(x[:, None] * x))):
            try:
                function(large, y)
            except MemoryError:
                print("MemoryError")
        print(y[0], is_right(600))
    """
    assert run(body) == [*["MemoryError"] * 3, "1.0", "True"]


@needs_linux
def test_a_million_calls_leave_nothing_behind(run):
    body = """
        step = fw.jit(lambda x, rate: x * rate, strict=True)
        selected = fw.jit(lambda x: x[x > 0] + 1, strict=True)
        x, signs = np.ones(8), np.random.default_rng(0).standard_normal((50, 30))

        def usage(calls):
            for call in range(calls):
                step(x, call * 0.5)
            for call in range(calls // 100):
                selected(signs[call % 50])
            gc.collect()
            return np.array([sys.getallocatedblocks(), resident_bytes(), sys.getrefcount(x)])

        print(*-(usage(10_000) - usage(1_000_000)))
    """
    blocks, resident, references = map(int, run(body))
    assert blocks < 200 and resident < 2**20 and references == 0


@needs_linux
def test_code_is_freed_with_its_function(run):
    body = """
        def executable_bytes():
            gc.collect()
            with open("/proc/self/maps") as maps:
                ranges = [line.split()[0].split("-") for line in maps if "x" in line.split()[1]]
            return sum(int(end, 16) - int(start, 16) for start, end in ranges)

        def compiled():
            function = fw.jit(lambda x: x[x > 0] + 1, strict=True)
            function(np.ones(9))
            return function

        compiled()
        before = executable_bytes()
        functions = [compiled() for _ in range(8)]
        print(executable_bytes() > before)
        del functions
        gc.collect()
        compiled()  # Dead code is unloaded when other code is loaded.
        print(executable_bytes() == before)
    """
    assert run(body) == ["True"] * 2
