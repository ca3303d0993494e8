"""What goes on around a trace: signals, other threads, debuggers, and the depth of the stack."""

import bdb
import cProfile
import inspect
import itertools
import signal
import subprocess
import sys
import threading
import traceback
import types

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontends.numpy.python import probes
from fusewright.frontends.numpy.recording import Recording
from tests.frontends.compare import assert_same, breaking, check, uniform

X = uniform(5)


class Layer:
    def __init__(self, weight):
        self.weight = weight

    def apply(self, x, scale):
        total = x.sum()
        return x * self.weight * scale + total


# Interrupts.


def stubborn(x, layer):
    """It would swallow any exception, were its handlers to run."""
    x += 1
    for _ in range(2):
        try:
            y = np.sort(layer.apply(x, 2.0))[getattr(layer, "start", 0) :]
            y = y[y > 0]
        except:  # noqa: E722
            y = x
    return y


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError, ValueError])
def test_an_interrupt_anywhere_in_a_trace_reaches_the_caller(kind):
    """A signal comes at every so many calls that the tracer makes, until one comes too late."""

    def handler(number, frame):
        raise kind("from the signal")

    def count_down(frame, event, _):
        nonlocal calls
        if event == "call" and frame.f_code.co_name == "_run":
            calls = abs(calls)
        elif event == "return" and frame.f_code.co_name == "_run" and "sandbox" in frame.f_locals:
            sys.setprofile(None)
        elif event == "call" and calls > 0 and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            calls -= 1
            if not calls:
                signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, handler)
    try:
        for step in itertools.count(1):
            calls, x = -61 * step, np.zeros(5)
            sys.setprofile(count_down)
            try:
                fw.jit(stubborn, strict=True)(x, Layer(X))
            except kind as error:
                assert str(error) == "from the signal" and not x.any()
            else:
                assert calls and step > 10, "the signal was swallowed"
                break
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, previous)


# Other threads.


def waits_on_an_attribute(x, flag, state, read):
    while not flag.done:
        x += 1


def waits_on_an_item(x, flag, state, read):
    for _ in itertools.count():
        if state["done"]:
            break


def waits_on_a_cell(x, flag, state, read):
    while not read():
        pass


def waits_on_a_sum(x, flag, state, read):
    while flag.done + state["done"] < 2:
        pass


def waits_in_a_long_loop(x, flag, state, read):
    for _ in range(10**5):
        if flag.done:
            return
        x[0] += x[1]
        x *= 0.5


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
@pytest.mark.parametrize("fn", [f for name, f in globals().items() if name.startswith("waits_")])
def test_a_loop_that_waits_for_another_thread_is_left_to_python(fn, monkeypatch):
    """The thread waits until the trace has ended, which it so has to do on its own."""

    def finish():
        nonlocal done
        is_real.wait(60)
        done = flag.done = state["done"] = True

    monkeypatch.setattr(probes, "MAX_IDLE_ITERATIONS", 10_000)
    monkeypatch.setattr(Recording, "close", lambda _: is_real.set())
    done, is_real = False, threading.Event()
    flag, state = types.SimpleNamespace(done=False), {"done": False}
    thread = threading.Thread(target=finish)
    thread.start()
    fw.jit(fn)(np.zeros(2), flag, state, lambda: done)
    assert is_real.is_set()
    thread.join()


def test_a_loop_may_depend_on_settings():
    def fn(x, options, layers):
        step, pending = 0, [1] * 40
        while step < options.steps and pending:
            assert options.scales
            if options.mode == "up":
                x = x + pending.pop()
            else:
                raise ValueError(options.mode)
            if options.scales:
                x = x * 0.5
            if layers[step].weight is None:
                break
            step += 1
        return x

    check(fn, X, types.SimpleNamespace(steps=40, mode="up", scales=True), [Layer(1)] * 40)


# Debuggers and profilers.


@pytest.mark.parametrize("install", [sys.settrace, sys.setprofile])
def test_a_hook_may_look_at_every_variable(install):
    lines, texts = set(), set()

    def hook(frame, event, _):
        if frame.f_code.co_filename == __file__:
            lines.add(frame.f_lineno)
            for value in list(frame.f_locals.values()):
                texts.update([repr(value), f"{value}"])
                hasattr(value, "__array_interface__"), getattr(value, "flags", None)
                isinstance(value, dict)
            return hook

    compiled = fw.jit(lambda x, layer, scale: layer.apply(x, scale), strict=True)
    get = sys.gettrace if install is sys.settrace else sys.getprofile
    previous, traces = get(), fw.stats().traces
    install(hook)
    try:
        result = compiled(X, Layer(2), 1.5)
        assert get() is hook
    finally:
        install(previous)
    assert_same(result, Layer(2).apply(X, 1.5))
    assert Layer.apply.__code__.co_firstlineno + 2 in lines
    assert {"<traced float64[5]>", "<traced layer>", "1.5"} <= texts
    compiled(X, Layer(2), 2.5)
    assert fw.stats().traces == traces + 1


def test_a_debugger_may_evaluate_expressions():
    answers = []

    def hook(frame, event, _):
        if frame.f_code.co_qualname == "Layer.apply":
            answers.append(eval("len(x), x.shape, self.weight", frame.f_globals, frame.f_locals))
            with pytest.raises(TypeError, match="being traced"):
                eval("int(x[0])", frame.f_globals, frame.f_locals)

    previous = sys.gettrace()
    sys.settrace(hook)
    try:
        result = fw.jit(Layer(2).apply, strict=True)(X, 1.5)
    finally:
        sys.settrace(previous)
    assert answers == [(5, (5,), 2)]
    assert_same(result, Layer(2).apply(X, 1.5))


def test_a_debugger_that_quits_ends_the_call():
    def hook(frame, event, _):
        if frame.f_code.co_name == "apply":
            raise bdb.BdbQuit

    previous = sys.gettrace()
    sys.settrace(hook)
    try:
        with pytest.raises(bdb.BdbQuit):
            fw.jit(Layer(2).apply)(X, 1.5)
    finally:
        sys.settrace(previous)


def test_a_profiler_in_c_sees_the_function():
    with cProfile.Profile() as profile:
        fw.jit(Layer(2).apply, strict=True)(X, 1.5)
    assert "apply" in {getattr(entry.code, "co_name", "") for entry in profile.getstats()}


def test_the_variables_of_a_traceback_can_be_shown_afterwards():
    with pytest.raises(IndexError) as caught:
        fw.trace(lambda x, layer: [x, layer][2], X, Layer(1))
    assert (
        repr(caught.traceback[-1].locals) == "{'x': <traced float64[5]>, 'layer': <traced layer>}"
    )


# Depth.


def test_recursion_is_as_deep_as_it_is_untraced():
    class Chain:
        def down(self, x, n):
            return self.down(x, n - 1) if n else x + 1

    @fw.jit(strict=True)
    def down(x, n):
        return down(x, n - 1) if n else Chain().down(x, 350)

    assert_same(down(X, 350), X + 1)
    with pytest.raises(RecursionError):
        fw.jit(lambda x: Chain().down(x, -1))(X)


def test_a_recursion_that_falls_back_is_as_deep_too():
    class Chain:
        @fw.jit
        def up(self, x, *, top=700):
            return x if x[0] >= top else self.up(x + 1)

    with breaking("branches"):
        assert [Chain().up(np.zeros(1))[0] for _ in range(2)] == [700, 700]


def test_a_function_that_only_shares_a_name_with_its_callee_is_split_in_every_call():
    @fw.jit
    def clip(x):
        if x[0] < 1:
            sys.stdout.flush()
        return np.exp(x).clip(2)

    for _ in range(3):
        runs = fw.stats().kernel_runs
        assert_same(clip(np.zeros(9999)), np.full(9999, 2.0))
        assert fw.stats().kernel_runs > runs


def test_a_first_call_needs_no_more_stack_than_is_left():
    def at_depth(depth, call):
        return at_depth(depth - 1, call) if depth else call(X)

    room = sys.getrecursionlimit() - len(inspect.stack(0))
    for left in range(50, 110, 10):
        assert_same(
            at_depth(room - left, fw.jit(lambda x: np.exp(x).sum() * x)), np.exp(X).sum() * X
        )


DEEP = """
import functools, sys, warnings
import numpy as np
import fusewright as fw

sys.setrecursionlimit(10**6)
warnings.simplefilter("ignore")


class Node:
    def __init__(self, below):
        self.below = below

    @property
    def depth(self):
        return self.below.depth + 1 if self.below else 0


def nest(wrap, depth):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), None)


def down(x, n):
    return down(x, n - 1) if n else x + 1


@fw.jit
def up(x):
    return x if x[0] == 40_000 else up(x + 1)


x = np.zeros(2)
assert up(x)[0] == 40_000
assert fw.jit(lambda x: down(x, 40_000), strict=True)(x)[0] == 1
assert fw.jit(lambda x, node: x + node.depth)(x, nest(Node, 2000))[0] == 1999
for wrap in (lambda inner: (inner,), lambda inner: [inner]):
    assert fw.jit(lambda x, deep: x + len(deep))(x, nest(wrap, 40_000))[0] == 1
    assert len(fw.jit(lambda x: (-x, nest(wrap, 40_000)))(x)[1]) == 1
"""


def test_no_depth_overflows_the_stack():
    subprocess.run([sys.executable, "-c", DEEP], check=True, timeout=300)


def test_an_interrupt_that_passes_a_handler_has_a_line_in_each_frame():
    def function(x):
        try:
            return stop(x) * 2
        finally:
            x = None

    @fw.host
    def stop(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        fw.jit(function)(np.ones(2))
    assert None not in [line for _, line in traceback.walk_tb(caught.tb)]
