"""A line that cannot be traced costs that line. Everything is compared with plain Python."""

import asyncio
import contextlib
import ctypes
import functools
import gc
import importlib.util
import io
import linecache
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import types
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
import scipy.optimize

import fusewright as fw
from fusewright.frontends.numpy.dispatch import jitted
from fusewright.frontends.numpy.regions import emitting, functions
from tests.frontends.compare import assert_same, breaking, clone, from_source, uniform

X = uniform(5000)
LOG = logging.getLogger(__name__)


def untraceable(value=None):
    time.thread_time()
    return value


def outcome(function, args):
    """Its result or its exception, its arguments afterwards, and what it printed."""
    args = clone(args)
    np.random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result = function(*args)
            result = list(result) if hasattr(result, "__next__") else result
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [(x.name, x.lineno) for x in frames if x.filename == __file__]
            result = type(error).__name__, str(error), lines
    return result, args, printed.getvalue(), np.random.random()


def agree(function, *args, kernels):
    """In a first call and in later ones. A warm call traces nothing and runs so many kernels."""
    compiled, expected = fw.jit(function), outcome(function, args)
    for _ in range(3):
        before = fw.stats()
        assert_same(outcome(compiled, args), expected)
    after = fw.stats()
    assert (after.traces, after.kernel_runs) == (before.traces, before.kernel_runs + kernels)
    return compiled


# Where a break may stand.


def between_statements(x):
    y = np.exp(x) * 2
    print("halfway")
    return y / 3 + 1


def within_an_expression(x):
    return np.exp(x) * 2 + np.random.normal(size=len(x)) * 0.1 + 1


def in_a_loop(x):
    for step in range(3):
        x = np.sin(x) * 0.5 + step
        LOG.debug("step %d", step)
    return x


def in_both_arms(x):
    if x.sum() > 0:
        print("positive")
        return x * 2 + 1
    return untraceable(x) - 1


def in_a_with(x):
    with io.StringIO() as stream:
        y = np.sqrt(x) + 1
        stream.write(str(len(y)))
        return y * 2 + x, stream.getvalue()


def in_a_try(x):
    y = x * 2 + 1
    try:
        y = y + 1
        open("")  # noqa: SIM115
        y = y + 1
    except OSError:
        return np.cos(y) * 3
    finally:
        print("at last")


def in_a_generator(x):
    for step in range(2):
        x = x * 0.5 + step
        yield x


def in_a_comprehension(x):
    return [untraceable(np.exp(x * k) + 1) for k in (1.5, 2.5, 3.5) if untraceable(k) > 2]


def in_some_trips_of_a_comprehension(x):
    return [untraceable(np.exp(x * k) + 1) for k in (1.5, 2.5, 3.5) if k > 2]


def innermost(x):
    y = np.tanh(x) + 1
    print("innermost")
    return y * y + 1


class Middle:
    def __call__(self, x):
        return innermost(x * 2 + 1)


def in_a_callee(x):
    return functools.partial(Middle(), x)()


def with_an_import(x):
    import colorsys

    return np.exp(x) * untraceable(colorsys.ONE_THIRD) + 1


def in_a_dict_comprehension(x):
    return {k: np.exp(x) * k + np.random.normal() for k in (1.5, 2.5)}


def in_a_header(x):
    for value in untraceable(np.exp(x) * 2 + 1)[:2]:
        print(round(value, 6))


def after_a_star(x):
    items = [1, 2]
    print(*items, (np.exp(x) * 2 + items.pop()).argmax(), *items)


def in_a_test_before_a_continue(x):
    while np.exp(x * 0.5).max() > 2:
        x = untraceable(x) - 0.4
        if untraceable(True):
            continue
    return x


def in_a_solver(x):
    def excess(k):
        return (np.exp(x * k) + 1).mean() - 3

    root, outcome = scipy.optimize.brentq(excess, 0, 2, xtol=0.5, full_output=True)
    return root, outcome.function_calls


def until_it_converges(x):
    steps = 0
    while np.abs(x - np.cos(x)).max() > 0.5:
        x = 0.5 * (x + np.cos(x))
        steps += untraceable(1)
    return x, steps


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (between_statements, 2),
        (within_an_expression, 2),
        (in_a_loop, 3),
        (in_both_arms, 2),
        (in_a_with, 2),
        (in_a_try, 3),
        (in_a_generator, 2),
        (in_a_comprehension, 2),
        (in_some_trips_of_a_comprehension, 4),
        (in_a_callee, 3),
        (with_an_import, 2),
        (until_it_converges, 3),
        (in_a_dict_comprehension, 4),
        (in_a_header, 1),
        (after_a_star, 2),
        (in_a_test_before_a_continue, 5),
        (in_a_solver, in_a_solver(X)[1]),
    ],
)
def test_the_code_around_a_break_compiles(function, kernels):
    agree(function, X, kernels=kernels)


def test_a_first_call_is_compiled_too():
    before = fw.stats().kernel_runs
    fw.jit(in_a_loop)(X)
    assert fw.stats().kernel_runs == before + 3


@pytest.mark.filterwarnings("error")
def test_a_coroutine():
    async def smooth(x):
        y = np.exp(x) * 2
        await asyncio.sleep(0)
        return y + x * 3

    before = fw.stats().kernel_runs
    assert_same(asyncio.run(fw.jit(smooth)(X)), asyncio.run(smooth(X)))
    assert fw.stats().kernel_runs == before + 2


def test_an_asynchronous_generator():
    async def counts():
        return [1, 2]

    async def produce(x):
        yield sum(k for k in await counts())
        if len(y := np.exp(x) * 2) < 2:
            return
        yield y

    async def collect(function):
        return [item async for item in function(X)]

    assert_same(asyncio.run(collect(fw.jit(produce))), asyncio.run(collect(produce)))


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_generator_gives_the_same_stream(make):
    def walk(x, rng):
        for _ in range(3):
            x = x * 0.9 + rng.normal(size=len(x)) * rng.uniform()
        return x, rng.random()

    with breaking("calls numpy.random"):
        compiled = fw.jit(walk)
        for seed in range(3):
            assert_same(compiled(X, make(seed)), walk(X, make(seed)))


def test_numbers_that_enter_a_region_do_not_trace_it_again():
    def evolve(x, steps):
        t = 0.0
        for step in range(steps):
            x = x * np.cos(t) + step
            t += untraceable(0.01)
        return x

    compiled = fw.jit(evolve)
    compiled(X, 2)
    before = fw.stats().traces
    assert_same(compiled(X[:4000], 50), evolve(X[:4000], 50))
    assert fw.stats().traces <= before + 1  # The whole is tried for the new count.


# Variables.


def maybe_unbound(x, is_bound):
    if untraceable(is_bound):
        y = x * 2 + 1
    print("next")
    return np.exp(x) + y


def deleted(x):
    y = x * 2 + 1
    print(len(y))
    del y
    return untraceable(np.exp(x)) + y  # noqa: F821


def read_by_a_handler(x):
    y = z = None
    try:
        print("start")
        y = x * 2 + 1
        z = y + np.ones(3)
        y = None
    except ValueError:
        return y, z


def with_nonlocal(x):
    def grow():
        nonlocal x
        x = untraceable(x * 2 + 1)

    y = x + 1
    return x * 3 + (grow() or y) + x


def with_locals(x):
    y = np.exp(x) * 2
    z = y + untraceable(1)
    return sorted(locals()), locals()["z"]


TOTAL = 0


def raise_the_total():
    global TOTAL
    TOTAL += untraceable(100)
    return 1


def with_a_global(x):
    global TOTAL
    TOTAL = 1
    first = TOTAL + raise_the_total()
    TOTAL += raise_the_total()
    return np.exp(x) * first + TOTAL


def with_an_address(x):
    buffer = np.exp(x) * 2 + 1
    address = buffer.ravel().ctypes.data
    other = untraceable(np.cos(x) * 5 - 100)
    return np.float64(ctypes.c_double.from_address(address + 800).value), other


def with_a_folder(x):
    job = {"folder": tempfile.TemporaryDirectory(), "y": np.exp(x) * 2 + 1}
    path, y = job["folder"].name, job["y"] * 2
    return os.path.isdir(path), y


def with_a_table_of_names(x):
    a, b = np.exp(x[None]) * 2, np.cos(x[None]) + 1  # noqa: F841
    return np.asarray(np.bmat("a; b"))


def peek(name):
    return sys._getframe(1).f_locals[name]


def with_a_helper_that_peeks(x):
    hidden = np.exp(x) * 2  # noqa: F841
    return peek("hid" + "den")


def with_a_changed_namespace(x):
    locals()["made"] = untraceable(np.exp(x))
    return locals().get("made")


def with_a_handler_of_the_unbound(x):
    for _ in range(2):
        print(end="")
        try:
            y = np.exp(x) * 2 + y
        except UnboundLocalError:
            y = np.exp(x) * 2
        except NameError:
            y = -x
    return y


def with_a_local_class_in_a_pattern(x):
    from fractions import Fraction

    y = np.exp(x) * 2
    match untraceable(Fraction(1)):
        case Fraction():
            return y + untraceable(1)


class Base:
    def scaled(self, x):
        return x * 2


class Derived(Base):
    def scaled(self, x):
        self.__last = __first = np.exp(x) + 1
        print("derived")
        return super().scaled(self.__last + __first) + 1


def test_a_formula_finds_its_variable():
    def ols(formula, data):
        return sys._getframe(1).f_locals[formula.partition("~ ")[2]] + data

    def fit(x, models, formula):
        z = np.exp(x) * 2  # noqa: F841
        return models.ols(formula, 1)

    agree(fit, X, types.SimpleNamespace(ols=ols), "y ~ z", kernels=1)


def test_a_library_that_reads_the_frame_finds_its_variable():
    pd = pytest.importorskip("pandas")

    def count(x):
        limit = (x * 2 + 1).mean() / 4  # noqa: F841
        return len(pd.DataFrame({"a": x}).query("a > @limit"))

    agree(count, X, kernels=1)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (maybe_unbound, (X, True)),
        (maybe_unbound, (X, False)),
        (deleted, (X,)),
        (read_by_a_handler, (X,)),
        (with_nonlocal, (X,)),
        (with_locals, (X,)),
        (Derived().scaled, (X,)),
        (with_a_global, (X,)),
        (with_an_address, (X,)),
        (with_a_folder, (X,)),
        (with_a_table_of_names, (X,)),
        (with_a_helper_that_peeks, (X,)),
        (with_a_changed_namespace, (X,)),
        (with_a_handler_of_the_unbound, (X,)),
        (with_a_local_class_in_a_pattern, (X,)),
    ],
)
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_variables_are_as_in_python(function, args):
    compiled, before = fw.jit(function), fw.stats().kernel_runs
    with warnings.catch_warnings(action="ignore", category=fw.FallbackWarning):
        for _ in range(3):
            assert_same(outcome(compiled, args), outcome(function, args))
    uncompiled = maybe_unbound, read_by_a_handler, with_a_changed_namespace
    assert fw.stats().kernel_runs > before or function in uncompiled


def test_an_array_dies_when_it_would():
    def function(x):
        y = np.exp(x) + 1
        watch = weakref.ref(y)
        y = y * 2 + 1
        return watch() is None, untraceable(y)

    compiled = fw.jit(function)
    gc.disable()
    try:
        assert [compiled(X)[0] for _ in range(3)] == [True] * 3
    finally:
        gc.enable()


def test_a_temporary_dies_before_a_handler_runs():
    def source(events):
        try:
            yield from range(9)
        finally:
            events.append("closed")

    def function(x):
        events = []
        try:
            _, (_, _) = np.exp(x) * 2, source(untraceable(events))
        except ValueError:
            events.append("handled")
        return events

    compiled = fw.jit(function)
    assert [compiled(X) for _ in range(2)] == [function(X)] * 2 == [["closed", "handled"]] * 2


def test_the_result_of_a_break_dies_with_its_use():
    def function(x):
        events = []
        events.append((weakref.ref(untraceable(np.ones(2))), untraceable(np.exp(x) * 2))[0]())
        return events

    compiled = fw.jit(function)
    assert [compiled(X) for _ in range(3)] == [[None]] * 3


def test_a_dead_variable_is_not_computed():
    def function(x):
        wide = x[:, None] * x
        total = wide.sum()
        print("summed")
        return total

    compiled = agree(function, X, kernels=1)
    with fw.profile() as profile:
        compiled(X)
    assert all(row.bytes < 10**6 for row in profile.rows)


def test_new_defaults_and_new_code_are_noticed():
    def function(x, scale=2.0, *, shift=1.0):
        return untraceable(x * scale + shift)

    compiled = fw.jit(function)
    changes = {"__defaults__": (3.0,), "__kwdefaults__": {"shift": 5.0}}
    changes["__code__"] = (lambda x, scale, *, shift: untraceable(x / scale - shift)).__code__
    for name, value in changes.items():
        for _ in range(3):
            assert_same(compiled(X), function(X))
        setattr(function, name, value)
        assert_same(compiled(X), function(X))


# What the user sees.


def test_a_warning_blames_the_callers_line():
    def function(x):
        y = np.exp(x) * 2
        warnings.warn("careful".lower(), stacklevel=2)
        return y

    compiled = fw.jit(function)
    for _ in range(3):
        with pytest.warns(UserWarning, match="careful") as caught:
            line = sys._getframe().f_lineno, compiled(X)
        assert [(x.filename, x.lineno) for x in caught] == [(__file__, line[0])]


def test_a_warning_that_is_shown_once_is_not_shown_again():
    def function(x):
        for _ in range(3):
            warnings.warn("once", UserWarning, 1)
            x = untraceable(untraceable(np.exp(-x)) + 1)
        return x

    with warnings.catch_warnings(record=True, action="default") as caught:
        fw.jit(function)(X)
    assert len(caught) == 1


def handles_a_warning(x):
    y = np.exp(x) * 2
    try:
        return np.log(y - 9) * 2
    except (ValueError, RuntimeWarning):
        return y * 0 + 1


def asks_for_warnings(x):
    y = np.exp(x) * 2
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        np.log(y - 9, out=y)
    return len(caught)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("function", "kernels"), [(handles_a_warning, 2), (asks_for_warnings, 1)])
def test_a_block_that_waits_for_numpys_warnings_gets_them(function, kernels):
    agree(function, X, kernels=kernels)


def test_a_call_that_returns_early_is_no_reason_to_warn():
    def function(x, is_quick):
        print(end="")
        if is_quick:
            return None
        return np.exp(x) * 2

    compiled = fw.jit(function)
    assert_same([compiled(X, True), compiled(X, False)], [None, function(X, False)])


def test_blocks_may_be_nested_as_deeply_as_python_allows(monkeypatch):
    lines = [" " * at + "with nullcontext():" for at in range(1, 19)]
    text = "\n".join(["def f(x):", *lines, " " * 19 + "return str(len(x * 2 + 1)), x + 1", ""])
    monkeypatch.setitem(linecache.cache, "<deep>", (0, None, text.splitlines(True), "<deep>"))
    exec(compile(text, "<deep>", "exec"), names := {"nullcontext": lambda: io.StringIO()})
    compiled = fw.jit(names["f"])
    with warnings.catch_warnings(action="ignore", category=fw.FallbackWarning):
        for _ in range(3):
            assert_same(compiled(X), names["f"](X))


def test_a_trace_function_sees_every_line_and_no_other():
    def note(frame, event, _):
        if event == "line" and frame.f_code.co_name == "in_a_try":
            seen.add((frame.f_code.co_filename, frame.f_lineno))
        return note

    lines = []
    for function in (in_a_try, fw.jit(in_a_try)):
        seen, previous = set(), sys.gettrace()
        sys.settrace(note)
        try:
            function(X)
        finally:
            sys.settrace(previous)
        lines.append(seen)
    assert lines[0] == lines[1]


def test_strict_means_no_break():
    with pytest.raises(fw.UnsupportedError, match="calls print"):
        fw.jit(between_statements, strict=True)(X)


def test_a_function_of_which_nothing_compiles_gets_one_warning():
    def shout(words):
        print(words.upper())

    compiled = fw.jit(shout)
    with pytest.warns(fw.FallbackWarning, match="calls print.*put `jit` on") as caught:
        for word in "abc":
            compiled(word)
    assert [(x.filename, x.lineno) for x in caught] == [
        (__file__, shout.__code__.co_firstlineno + 1)
    ]


def test_a_function_with_no_source_falls_back_and_says_why():
    with pytest.warns(fw.FallbackWarning, match="if it were in a file"):
        assert_same(fw.jit(from_source("print(end=''); x * 2"))(X), X * 2)


def test_a_file_that_has_changed_is_not_believed(tmp_path):
    (path := tmp_path / "edited.py").write_text("def f(x):\n    print()\n    return x * 2 + 1\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text("def f(x):\n    print()\n    return x * 3 + 1\n")
    with pytest.warns(fw.FallbackWarning, match="unchanged since it ran"):
        assert_same(fw.jit(module.f)(X), X * 2 + 1)


def test_a_cell_of_a_notebook_is_split(monkeypatch):
    text = "import numpy as np\ndef f(x):\n    print()\n    return np.exp(x) + 1\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, text.splitlines(True), "<cell>"))
    exec(compile(text, "<cell>", "exec"), names := {})
    agree(names["f"], X, kernels=1)


def test_a_message_names_a_temporary_by_its_expression():
    def function(x):
        return np.exp(x) * 2, np.ma.array(x * 2 + 1) + 1

    with breaking(r"np\.ma\.array\(x \* 2 \+ 1\)"):
        fw.jit(function)(X)


# What is not worth compiling.


def test_a_region_that_is_too_small_compiles_once_it_is_large():
    def function(x):
        print(end="")
        return np.sort(np.sort(x) + 1)

    compiled = fw.jit(function)
    for x, count in ((X[:1], 50), (X[:8], 50), (uniform(10**6), 1)):
        before = fw.stats().kernel_runs
        for _ in range(count):
            assert_same(compiled(x), function(x))
        assert (fw.stats().kernel_runs > before) == (len(x) > 8)


def test_a_loop_over_elements_is_one_run():
    def count(x):
        found = 0
        for at in range(len(x)):
            if x[at] > 1:
                found += at
        return np.exp(x) * found

    agree(count, X, kernels=2)


def test_a_value_that_keeps_changing_becomes_a_break():
    def function(x, names):
        for name in names:
            x = np.cos(x) * 0.5 + len(name.upper())
            print(end="")
        return x

    names, before = [str(at) for at in range(500)], fw.stats()
    assert_same(fw.jit(function)(X, names), function(X, names))
    assert fw.stats().traces < before.traces + 30
    assert fw.stats().kernel_runs >= before.kernel_runs + 490


def test_a_function_that_keeps_tracing_and_gains_nothing_says_what_changes():
    compiled = fw.jit(lambda x, name: np.sort(x[:4] * len(name.upper())))
    with pytest.warns(fw.FallbackWarning, match="too often.*name is") as caught:
        for at in range(1000):
            assert_same(compiled(X, str(at)), np.sort(X[:4] * len(str(at))))
    assert len(caught) == 1


def test_a_long_trace_that_is_abandoned_is_not_made_in_every_call():
    def function(x, count):
        for _ in range(count):
            x = np.cos(x) * 0.5
        return untraceable(x)

    compiled = fw.jit(function)
    compiled(X[:9], 2000)
    with mock.patch.object(jitted, "record", wraps=jitted.record) as record:
        for count in range(2001, 2013):
            assert_same(compiled(X[:9], count), function(X[:9], count))
    assert record.call_count <= 2


def test_a_check_after_a_write_is_a_break_and_needs_no_copy():
    def function(x):
        for _ in range(2):
            print(end="")
            x *= 0.5
            assert np.isfinite(x).all()

    with breaking("after it has written"):
        agree(function, X, kernels=2)


def test_a_write_through_one_of_two_views_is_a_break():
    def evolve(x):
        history = np.zeros((40, len(x)))
        for step in range(39):
            old, new = history[step], history[step + 1]
            print(end="")
            new[1:] = old[1:] * 0.5 + old[:-1] * 0.25 + x[1:]
            history *= 0.99
        return history

    before = fw.stats()
    with breaking("shares memory"):
        assert_same(fw.jit(evolve)(X), evolve(X))
    assert fw.stats().traces < before.traces + 12
    assert fw.stats().host_op_runs == before.host_op_runs


def test_code_is_not_written_again_soon_after_the_first_call():
    compiled = fw.jit(in_a_with)
    compiled(X)
    with mock.patch.object(emitting.Emitter, "whole") as whole:
        for _ in range(100):
            compiled(X)
    assert not whole.called


def test_past_the_limit_on_breaks_the_rest_runs_as_it_is(monkeypatch):
    monkeypatch.setattr(functions, "MAX_BREAKS", 1)

    def function(x):
        x = untraceable(x * 2 + 1)
        return untraceable(x * 2 + 1) * 2 + 1

    agree(function, X, kernels=1)


# Surroundings.


def test_threads_may_make_the_first_call_together():
    compiled, results, barrier = fw.jit(until_it_converges), [], threading.Barrier(4)

    def call():
        barrier.wait()
        results.append(compiled(X))

    threads = [threading.Thread(target=call) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert_same(results, [until_it_converges(X)] * 4)


@fw.jit
def descend(x, depth):
    untraceable()
    return descend(np.cos(x) * 0.5, depth - 1) if depth else x


def test_a_recursion_goes_as_deep_as_in_python():
    expected, depth = X, sys.getrecursionlimit() - 200
    for _ in range(depth):
        expected = np.cos(expected) * 0.5
    assert_same(descend(X, depth), expected)


def test_a_function_that_has_been_split_is_pickled():
    (compiled := fw.jit(in_a_loop))(X)
    assert_same(pickle.loads(pickle.dumps(compiled))(X), in_a_loop(X))


def test_a_function_that_is_pickled_by_value_is_split_in_the_worker(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import numpy as np, fusewright as fw
from joblib import Parallel, delayed

@fw.jit
def simulate(seed):
    return (np.random.default_rng(seed).normal(size=9999) * 2 + 1).mean(), fw.stats().kernel_runs

((mean, runs),) = Parallel(2)([delayed(simulate)(0)])
assert runs and np.isclose(mean, simulate.__wrapped__(0)[0])
""")
    subprocess.run([sys.executable, script], check=True)
