"""The marked source of `explain` and of `profile`. Nothing here depends on the machine's speed."""

import asyncio
import functools
import inspect
import random
import sys
import threading
import time
import traceback

import numpy as np
import pytest

import fusewright as fw
from fusewright.report.copies import copy_of
from fusewright.runtime import stopwatch
from tests.frontends.compare import assert_same, uniform

N = 20_000


def marks(result, function):
    """By the text of each line of its body."""
    source, first = inspect.getsourcelines(function)
    lines = [x for x in result.lines if first <= x.number < first + len(source)]
    return {line.text.strip(): line.mark for line in lines if line.mark}


def line_of(result, start):
    (line,) = [x for x in result.lines if x.text.strip().startswith(start)]
    return line


def squared(x):
    return x * x + 1


def announce(x):
    """Prints.

    This line is left out.
    """
    total = np.abs(x - 1).sum()
    print(total)


def solve(x, steps, is_damped=False):
    count = 0
    for _ in range(steps):
        x[:] = np.sqrt(squared(x)) * 0.5
        if is_damped:
            x *= 0.9
        announce(x)
        count += 1
    if x.max() > 100:
        return x * 0
    print(count)
    order = np.sort(x)
    print(len(order))
    return np.exp(order) + np.random.normal(size=len(x)) * 0.1


def whole(x, is_centred=False):
    e = np.exp(x)
    if is_centred:
        e = e - 1
    return np.sort(squared(e))


def test_each_line_of_a_function_with_breaks_is_marked():
    report = fw.explain(solve, uniform(N), 3)
    statuses = {x.text.strip(): x.status for x in report.lines if x.status}
    assert statuses == {
        "count = 0": "Python",
        "for _ in range(steps):": "Python",
        "x[:] = np.sqrt(squared(x)) * 0.5": "compiled",
        "if is_damped:": "compiled",
        "x *= 0.9": "not reached",
        "announce(x)": "break",
        "count += 1": "Python",
        "if x.max() > 100:": "break",
        "return x * 0": "not reached",
        "print(count)": "break",
        "order = np.sort(x)": "Python",
        "print(len(order))": "break",
        "return np.exp(order) + np.random.normal(size=len(x)) * 0.1": "break",
        "total = np.abs(x - 1).sum()": "compiled",
        "print(total)": "break",
        "return x * x + 1": "compiled",
    }
    assert line_of(report, "count += 1").reason == "no array work"
    assert line_of(report, "order =").reason == "too little to fuse"
    assert line_of(report, "print(total)").reason == "it calls print"
    assert line_of(report, "return x * x").mark == line_of(report, "x[:] =").mark == "compiled 1"
    text = str(report)
    assert text.index("def solve(") < text.index("def announce(") < text.index("Region 1, in solve")
    assert "left out" not in text and text.count("The loops of step") == len(report.kernels)
    rows = text.splitlines()
    at = next(at for at, row in enumerate(rows) if "np.random.normal" in row)
    start, end = rows[at + 1].index("^"), rows[at + 1].rindex("^") + 1
    assert rows[at][start:end] == "np.random.normal(size=len(x))"


def test_the_report_has_the_kernels_that_a_call_runs():
    report, compiled = fw.explain(solve, uniform(N), 1), fw.jit(solve)
    with fw.profile() as p:
        compiled(uniform(N), 1)
    assert sorted(map(repr, report.kernels)) == sorted(row.name for row in p.rows)
    assert marks(p, announce) == marks(report, announce)


def test_it_runs_once_with_no_kernel_and_changes_no_argument(capsys):
    x, before = uniform(N), fw.stats()
    np.random.seed(1)
    fw.explain(fw.jit(solve), x, 2)
    drawn, printed = np.random.random(), capsys.readouterr().out
    assert (fw.stats().kernel_runs, fw.stats().compilations) == (
        before.kernel_runs,
        before.compilations,
    )
    assert_same(x, uniform(N))
    assert drawn == np.random.RandomState(1).random()
    solve(x, 2)
    assert printed == capsys.readouterr().out


class Model:
    def __init__(self):
        self.weights, self.history = uniform(N), []
        self.generator, self.lock = np.random.default_rng(0), threading.Lock()

    @fw.jit
    def __call__(self, x):
        with self.lock:
            self.weights -= 0.1 * np.tanh(x) * self.generator.random() * random.random()
        self.history.append(self.loss(x))

    @fw.jit
    def loss(self, x):
        error = ((self.weights - x) ** 2).mean()
        print(error)
        return error


@pytest.mark.parametrize("form", [lambda m: m, lambda m: m.__call__, functools.partial])
def test_a_model_is_left_as_it_was(form):
    model, state, before = Model(), random.getstate(), fw.stats()
    report = fw.explain(form(model), uniform(N))
    assert_same(model.weights, uniform(N))
    assert model.history == [] and model.generator.random() == Model().generator.random()
    assert random.getstate() == state and fw.stats().kernel_runs == before.kernel_runs
    assert line_of(report, "error =").status == "compiled"
    assert "but for those of type lock." in str(report)


def test_copies_keep_strides_and_overlap():
    base = uniform(6, 8)
    frozen = np.broadcast_to(uniform(3), (2, 3))
    given = {"a": base[::-1, 1::3], "b": [base.T, frozen], "c": np.array([[], 1], object)}
    copy = copy_of(given).value
    for ours, theirs in zip([copy["a"], *copy["b"]], [given["a"], *given["b"]], strict=True):
        assert_same(ours, theirs)
        assert ours.strides == theirs.strides and not np.shares_memory(ours, theirs)
    copy["a"][0, 0] = -1
    copy["c"][0].append(1)
    assert copy["b"][0][1, 5] == -1 and base.min() > 0 and given["c"][0] == []


def test_arguments_that_cannot_be_copied():
    class Odd:
        def __reduce__(self):
            return int, ("no number",)

    with pytest.raises(fw.FusewrightError, match=r"cannot copy the arguments.*no number"):
        fw.explain(lambda x, odd: print(x), uniform(3), Odd())


def test_a_break_is_an_error_where_the_function_is_not_split():
    async def waits(x):
        await asyncio.sleep(0)

    for function in fw.jit(announce, strict=True), fw.jit(announce, schedule=print), waits:
        with pytest.raises(fw.UnsupportedError, match="cannot compile"):
            fw.explain(function, uniform(N))


def test_the_function_s_own_error_is_raised():
    def mistaken(x):
        print("first")
        return x + x[1:]

    with pytest.raises(ValueError, match="could not be broadcast"):
        fw.explain(mistaken, uniform(N))
    assert stopwatch.current() is None


def endless(x):
    while True:
        x = np.sin(x) * 2 + 1
        yield x


def test_a_generator_and_another_target():
    report = fw.explain(endless, uniform(N), target="cuda:sm_90")
    assert repr(report) == "1 kernel, 0 host ops, 1 region, 1 break"
    assert line_of(report, "yield").reason == "it yields"
    assert ".target sm_90" in report.kernels[0].assembly


def test_a_function_of_which_nothing_compiles(tmp_path):
    report = fw.explain(lambda x: print(x), uniform(3))
    assert repr(report) == "0 kernels, 0 host ops, 0 regions, 1 break" and not report.fusion.ops
    report.save(tmp_path / "a.html")
    assert "No region is compiled" in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize("is_centred", [False, True])
def test_a_function_that_traces_whole_shows_its_source(is_centred):
    tracer = sys.gettrace()
    report = fw.explain(whole, uniform(9), is_centred)
    assert sys.gettrace() is tracer and "def whole(" in str(report)
    assert marks(report, whole) == {
        "e = np.exp(x)": "compiled",
        "if is_centred:": "compiled",
        "e = e - 1": "compiled" if is_centred else "not reached",
        "return np.sort(squared(e))": "compiled, host op",
    }


# Profiles. The stopwatch gets a clock that the functions move on.


class Clock:
    seconds = 0

    def __call__(self):
        return time.perf_counter_ns() + self.seconds * 10**12

    def wait(self, units):
        """A unit is 1000 s, so the real time is lost in rounding."""
        print(end="")
        self.seconds += units


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(stopwatch, "perf_counter_ns", clock := Clock())
    monkeypatch.setattr("fusewright.runtime.timing.perf_counter_ns", clock)
    # As a library's function, it is not split.
    return functools.lru_cache(0)(clock.wait)


def units(profile):
    rounded = {line.text.strip(): round(line.seconds / 1000) for line in profile.lines}
    return {text: count for text, count in rounded.items() if count}


class Slow:
    def __init__(self, wait):
        self.wait, self.left = wait, 2

    def __iter__(self):
        return self

    def __next__(self):
        self.wait(1)
        self.left -= 1
        if self.left < 0:
            raise StopIteration

    def __enter__(self):
        pass

    def __exit__(self, *error):
        self.wait(20)


def inner(x, wait):
    wait(300)
    return np.cos(x) * 2 + 1


def waiting(x, wait):
    for _ in Slow(wait):
        x = np.sin(x) * 2 + 1
        if x.min() > -5:
            continue
    with Slow(wait):
        x = inner(x, wait)
    wait(4000)
    return x


@pytest.mark.parametrize("is_warm", [False, True])
def test_python_s_time_goes_to_its_line(clock, is_warm):
    compiled, x = fw.jit(waiting), uniform(N)
    if is_warm:
        compiled(x, clock)
    before = fw.stats()
    with fw.profile() as p:
        result = compiled(x, clock)
        clock(50_000)
    assert_same(result, waiting(x, clock))
    assert fw.stats().traces == before.traces or not is_warm
    assert ("tracing and compiling" in str(p)) != is_warm
    assert units(p) == {
        "for _ in Slow(wait):": 3,
        "with Slow(wait):": 20,
        "wait(300)": 300,
        "wait(4000)": 4000,
    }
    assert "92.5%  break" in str(p) and line_of(p, "x = np.sin").status == "compiled"


def test_a_suspended_function_has_none_of_its_caller_s_time(clock):
    @fw.jit
    def produce(x, wait):
        for _ in range(2):
            wait(1)
            yield np.sin(x) * 2 + 1

    @fw.jit
    async def receive(x, wait):
        asyncio.get_running_loop().call_soon(wait, 70)
        await asyncio.sleep(0)
        wait(5)
        return np.sin(x) * 2 + 1

    with fw.profile() as p:
        for _ in produce(uniform(N), clock):
            clock(10)
        asyncio.run(receive(uniform(N), clock))
        clock(10)
    assert units(p) == {"wait(1)": 2, "wait(5)": 5}


def test_an_error_ends_the_time_and_has_the_user_s_line(clock):
    @fw.jit
    def fails(x, wait):
        x = np.sin(x) * 2 + 1
        wait(1)
        open("")  # noqa: SIM115

    with fw.profile() as p:
        with pytest.raises(OSError) as caught:
            fails(uniform(N), clock)
        clock(10)
    assert units(p) == {"wait(1)": 1}
    assert traceback.extract_tb(caught.tb)[-1].line.startswith("open(")


def test_each_thread_has_its_own_time(clock):
    compiled = fw.jit(inner)
    with fw.profile() as p:
        (thread := threading.Thread(target=compiled, args=[uniform(N), clock])).start()
        thread.join()
        compiled(uniform(N), clock)
    assert units(p) == {"wait(300)": 600}


@fw.host
def through_a_host_op(x):
    return jitted_whole(x)


jitted_whole = fw.jit(whole)


def repeated(x):
    for _ in range(30):
        x = np.sort(np.sin(x))
    return through_a_host_op(x + 1)


@pytest.mark.parametrize(
    ("function", "args"), [(whole, [N]), (solve, [N, 2]), (repeated, [4]), (np.sqrt, [9])]
)
def test_the_shares_add_up_to_the_time_of_the_calls(function, args):
    compiled = fw.jit(function)
    start = time.perf_counter()
    with fw.profile() as p:
        for _ in range(2):
            compiled(uniform(args[0]), *args[1:])
    elapsed = time.perf_counter() - start
    _, others, total = p._shares(p._runs())
    parts = [*(line.seconds for line in p.lines), *others.values()]
    assert min(parts) >= 0 and sum(parts) == pytest.approx(total) and total <= elapsed
    assert str(p).endswith("100.0%  in all the calls of jitted functions")


def test_a_kernel_s_time_is_divided_among_its_lines():
    compiled = fw.jit(whole)
    compiled(uniform(N))
    with fw.profile() as p:
        compiled(uniform(N))
    seconds = {row.name.partition(":")[0]: row.seconds for row in p.rows}
    costly, cheap = (line_of(p, x).seconds for x in ("e = np.exp", "return x * x"))
    assert costly > cheap > 0 and costly + cheap == pytest.approx(seconds["pointwise"])
    assert line_of(p, "return np.sort").seconds == pytest.approx(seconds["host op"])
    assert line_of(p, "def whole").seconds > 0
    assert line_of(p, "e = e - 1").mark == "compiled if reached"


def test_a_line_that_a_return_may_pass_over():
    def early(x):
        if x.ndim == 1:
            return x * x + 1
        return x - 1

    with fw.profile() as p:
        fw.jit(early)(uniform(9))
    assert list(marks(p, early).values()) == ["compiled", "compiled", "compiled if reached"]


def test_the_source_of_a_function_that_is_not_traced_is_left_out():
    with fw.profile() as p:
        fw.jit(np.hanning, strict=True)(9)
        fw.jit(np.identity, strict=True)(3)
    assert p.lines == fw.explain(np.identity, 3).lines == []


def test_a_profile_causes_no_trace_of_a_function_that_calls_a_jitted_one():
    compiled, x = fw.jit(lambda x: jitted_whole(x) * 2), uniform(9)
    expected, before = compiled(x), fw.stats().traces
    with fw.profile():
        assert_same(compiled(x), expected)
    assert fw.stats().traces == before


def test_once_it_is_closed_a_split_function_runs_as_before():
    def python_calls():
        names = []
        sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code))
        compiled(x)
        sys.setprofile(None)
        return names

    compiled, x = fw.jit(announce), uniform(N)
    compiled(x), compiled(x)
    before = python_calls()
    with fw.profile():
        assert len(python_calls()) > len(before)
    compiled(x)
    assert python_calls() == before
