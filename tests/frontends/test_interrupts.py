"""An interrupt gets through once, and leaves the arguments as NumPy could have left them."""

import gc
import signal
import sys
import time

import numpy as np
import pytest
from llvmlite.binding import JITLibraryBuilder

import fusewright as fw
from fusewright.collector import collector_at_rest

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")


def call_with_alarm(seconds, function, *arguments, kind=TimeoutError):
    """Whether the alarm's exception has come, during the call or while this waits after it.

    It has no `with` and no loop, since Python can raise on their edges, outside the `try`.
    """

    def handler(*_):
        raise kind("late")

    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        function(*arguments)
        time.sleep(1)
    except kind as error:
        return error.args == ("late",)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    return False


def states_of(function, arguments):
    """The first elements of the arguments at every line of an uncompiled run."""
    states = set()

    def note(frame, event, _):
        states.add(tuple(x.flat[0] for x in arguments))
        return note if frame.f_code is function.__code__ else None

    before = sys.gettrace()
    sys.settrace(note)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    return states


def straight(u, v):
    v[:] = np.sin(v) * 0 + v + 1
    u += np.cos(u).round() * 0 + 1
    v += 1


def accumulates(u, v):
    v += 1
    np.add.at(u, np.arange(len(u)) // 2, 1)


def sorts_between(u, v):
    u += 1
    v += np.sort(np.sin(np.arange(len(u)) * u))[0].round() * 0 + 1
    u += 1


def sorts_in_a_loop(u, v):
    for _ in range(6):
        u[:10] += 1
        v += np.sort(np.sin(v))[0] * 0 + 1


@pytest.mark.parametrize("kind", [TimeoutError, KeyboardInterrupt])
@pytest.mark.parametrize("function", [straight, accumulates, sorts_between, sorts_in_a_loop])
def test_no_moment_tears_the_writes(function, kind):
    def arguments():
        return np.zeros(100_000), np.zeros(100_000)

    compiled, states = fw.jit(function, strict=True), states_of(function, arguments())
    compiled(*arguments())
    for seconds in np.geomspace(2e-5, 1e-2, 40):
        u, v = arguments()
        assert call_with_alarm(seconds, compiled, u, v, kind=kind)
        assert (u[0], v[0]) in states


def both_in_place(u, v):
    for _ in range(5000):
        u[:50_000] += np.sin(u[:50_000]) * 0 + 1
        v[:50_000] += 1


def one_in_place(u, v):
    for _ in range(5000):
        u[:1000] += 1
        v += np.sin(v) * 0 + 1


def one_before_the_loop(u, v):
    u += 1
    for _ in range(5000):
        v += np.sin(v) * 0 + 1


def stopped_in_its_loop(function):
    compiled, runs = fw.jit(function, strict=True), fw.stats().kernel_runs
    u, v = np.zeros(200_000), np.zeros(200_000)

    def once_it_runs(*_):
        if v[0] or u[0] not in (0, 1):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise TimeoutError

    before = signal.signal(signal.SIGALRM, once_it_runs)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
            compiled(u, v)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert fw.stats().kernel_runs > runs
    return u, v


@pytest.mark.parametrize("function", [both_in_place, one_in_place, one_before_the_loop])
def test_a_long_loop_stops_between_its_steps(function):
    u, v = stopped_in_its_loop(function)
    assert 0 < v[0] < 5000
    assert u[0] == 1 if function is one_before_the_loop else u[0] - v[0] in (0, 1)
    assert (v[:50_000] == v[0]).all()


def in_turns(u):
    for step in range(10_000):
        part = slice(step % 3 * 20_000, (step % 3 + 1) * 20_000)
        u[part] = np.sin(u[part]) ** 1.5 + 0.1


def rolls_back(u, v):
    try:
        in_turns(u)
    except BaseException:
        u[:] = 0
        raise


def rolls_back_in_an_inner_function(u, v):
    def attempt():
        try:
            in_turns(u)
        except Exception:
            u[:] = 0
            raise

    attempt()


@pytest.mark.parametrize("function", [rolls_back, rolls_back_in_an_inner_function])
def test_a_loop_that_is_stopped_reaches_the_handlers_around_it(function):
    assert not stopped_in_its_loop(function)[0].any()


@pytest.fixture
def no_collector_callbacks():
    """JAX has one, and Python drops an exception that a signal's handler raises inside it."""
    callbacks, gc.callbacks[:] = gc.callbacks.copy(), []
    yield
    gc.callbacks[:] = callbacks


def test_a_first_call_can_be_interrupted_at_any_moment(no_collector_callbacks):
    def normalize(x, scale):
        x -= np.sort(x)[len(x) // 2]
        return x / (np.abs(x).max() * scale)

    expected = normalize(np.arange(9.0), 2.0)
    fw.jit(normalize)(np.arange(9.0), 2.0)
    for seconds in np.geomspace(1e-4, 0.05, 40):
        compiled = fw.jit(normalize, strict=True)
        assert call_with_alarm(seconds, compiled, np.arange(9.0), 2.0)
        np.testing.assert_array_equal(compiled(np.arange(9.0), 2.0), expected)


def test_a_timeout_in_a_guard_is_no_miss(monkeypatch):
    from fusewright.frontends.numpy.guards import entries

    def same(left, right):
        if is_armed:
            signal.raise_signal(signal.SIGALRM)
        return left == right

    monkeypatch.setitem(entries._NAMES, "same", same)
    compiled, is_armed = fw.jit(lambda x, name: x * len(name)), False
    compiled(np.ones(2), "".join("ab"))
    is_armed, traces = True, fw.stats().traces
    assert call_with_alarm(100, compiled, np.ones(2), "".join("ab"))
    assert fw.stats().traces == traces


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_a_function_that_handles_its_own_timeout_still_does():
    @fw.jit
    def until_stopped(u, steps):
        try:
            for _ in range(steps):
                u += np.sin(u) * 0 + 1
        except TimeoutError:
            u[0] = -1

    until_stopped(u := np.zeros(100_000), 10)
    with collector_at_rest():  # Python drops what is raised in a weak reference's callback.
        assert not call_with_alarm(0.2, until_stopped, u, 100_000)
    assert u[0] == -1


def test_an_interrupt_in_a_finalizer_of_the_compiler_gets_through(monkeypatch):
    class Finalized:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def interrupted_load(*args):
        monkeypatch.undo()
        Finalized()
        return JITLibraryBuilder.link(*args)

    @fw.jit(strict=True)
    def increment(x):
        x += 1

    x = np.zeros(9)
    fw.jit(np.negative)(x)  # The runtime's own code is loaded.
    monkeypatch.setattr(JITLibraryBuilder, "link", interrupted_load)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            increment(x)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not x.any()
    increment(x)
    assert (x == 1).all()
