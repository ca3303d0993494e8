"""Native loops in `explain` and `profile`. Nothing here depends on the machine's speed."""

import inspect

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import assert_same, uniform
from tests.report.test_lines import N, clock, line_of, marks, units  # noqa: F401


def heat(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])


def clipped(value):
    if value > 1:
        return 1.0
    return value


def rarely(x, wait, log=None):
    y = np.exp(x) * 2 + 1
    for i in range(len(x)):
        if x[i] > 0.7:
            y[i] = clipped(x[i])
        if log is not None:
            log.append(i)
        if i % 5000 == 0:
            wait(1)
            y[i] += 1
        if x[i] < -1:
            raise ValueError
    return y * 3 + x


@pytest.mark.parametrize("form", [lambda f: f, fw.jit, fw.jit(strict=True)])
def test_a_loop_is_one_step_with_its_trips_and_its_code(form):
    report = fw.explain(form(heat), u := uniform(1000), 0.2, 300)
    assert_same(u, uniform(1000))
    assert repr(report) == "1 kernel, 0 host ops, 1 region, 0 breaks"
    assert list(marks(report, heat).values()) == ["compiled 1"] * 2
    line = inspect.getsourcelines(heat)[1] + 1
    assert f"1. loop, 300 trips\n    test_native_loops.py:{line}  for _ in" in str(report)
    (loop,) = report.kernels
    assert (loop.scheduler, loop.ops) == ("loop", []) and loop.loops.startswith("for _ in range")
    assert "fmul" in loop.llvm and "mul" in loop.assembly and "define" not in loop.assembly


def counted(x):
    for i in range(3, len(x), 2):
        x[i] = np.sin(x[i]) * np.exp(x[i])


def searching(x):
    for i in range(len(x)):
        if x[i] > 100:
            break
        x[i] += x[i - 1] * 1e-3


def halving(x):
    while x[0] > 1e-9:
        for i in range(len(x)):
            x[i] = x[i - 1] * 0.5


def growing(x):
    found = [0]
    for i in found:
        if x[i] > 0 and i < 500:
            found.append(i + 1)


@pytest.mark.parametrize(
    ("function", "title", "note"),
    [
        (counted, f"loop, {len(range(3, N, 2))} trips", "has a version for threads"),
        (searching, f"loop, up to {N} trips", "runs its trips in order"),
        (halving, "loop", "runs its trips in order"),
        (growing, "loop", "runs its trips in order"),
    ],
)
def test_the_trips_and_the_threads(function, title, note):
    report = fw.explain(fw.jit(function, strict=True), uniform(N))
    assert list(map(repr, report.kernels)) == [title] and note in str(report)
    assert repr(report).endswith("0 breaks")


def test_a_very_long_loop_is_not_run_by_python():
    def last(n):
        total = 0
        for i in range(n):
            total = i
        return total

    assert f"loop, {10**9} trips" in str(fw.explain(last, 10**9))


def test_branches_are_taken_in_and_a_gap_is_a_break():
    report = fw.explain(rarely, uniform(N), print)
    assert marks(report, rarely) == {
        "y = np.exp(x) * 2 + 1": "compiled 1",
        "for i in range(len(x)):": "compiled 2",
        "if x[i] > 0.7:": "compiled 2",
        "y[i] = clipped(x[i])": "compiled 2",
        "if log is not None:": "compiled 2",
        "log.append(i)": "not reached",
        "if i % 5000 == 0:": "compiled 2",
        "wait(1)": "break",
        "y[i] += 1": "Python: after an exit",
        "if x[i] < -1:": "compiled 2",
        "raise ValueError": "Python: after an exit",
        "return y * 3 + x": "compiled 3",
    }
    assert list(marks(report, clipped).values()) == ["compiled 2"] * 3
    assert line_of(report, "wait(1)").reason.startswith("it calls")
    assert [x.scheduler for x in report.kernels] == ["pointwise", "loop", "pointwise"]


def test_a_refused_loop_says_why_and_a_loop_inside_it_is_native():
    def nested(x):
        for _ in range(3):
            x = np.sin(x) * 2 + 1
            print(end="")
            for i in range(1, len(x)):
                x[i] += x[i - 1] * 0.5

    report = fw.explain(nested, uniform(N))
    cause = f"it calls print, at test_native_loops.py:{line_of(report, 'print').number}"
    assert line_of(report, "for _").reason.endswith(f"not a native loop: {cause}")
    assert f"^ not a native loop: {cause}" in str(report) and cause in report._repr_html_()
    assert list(marks(report, nested).values())[1:] == ["compiled 1", "break", *["compiled 2"] * 2]


def test_the_call_of_a_function_with_a_native_loop_is_no_break():
    def caller(x):
        heat(x, 0.2, 300)
        searching(x)

    report = fw.explain(fw.jit(caller, strict=True), uniform(N))
    assert repr(report) == "2 kernels, 0 host ops, 2 regions, 0 breaks"
    assert set(marks(report, caller).values()) == {"Python: calls a native loop"}


def often(x):
    for i in range(len(x)):
        x[i] += 0.5
        if i % 2:
            print(end="")


def often_in_a_while(x, i=0):
    while i < len(x):
        x[i] += 0.5
        if (i := i + 1) % 2:
            print(end="")


@pytest.mark.parametrize("function", [often, often_in_a_while])
def test_a_loop_that_exits_too_often_is_given_up(function, monkeypatch):
    monkeypatch.setattr("fusewright.frontends.numpy.loops.site._EXIT_PRICE", 10**12)
    report = fw.explain(function, uniform(N))
    assert "not a native loop: it does too little natively" in report.lines[1].reason
    assert line_of(report, "x[i] +=").mark == "Python: given up" and not report.kernels


def test_a_break_beside_or_inside_a_loop_is_an_error_if_it_is_strict():
    def beside(x):
        heat(x, 0.2, 300)
        print(x)

    def inside(x):
        for i in range(3):
            print(x[i])

    for function in beside, inside:
        with pytest.raises(fw.UnsupportedError, match="cannot compile"):
            fw.explain(fw.jit(function, strict=True), uniform(N))


def test_a_gpu_has_no_native_loop():
    before = fw.stats().kernel_runs
    report = fw.explain(fw.jit(heat, strict=True), uniform(99), 0.2, 40, target="cuda:sm_90")
    assert report.kernels and all(".target sm_90" in x.assembly for x in report.kernels)
    report = fw.explain(searching, uniform(9), target="cuda:sm_90")
    assert line_of(report, "if x[i] > 100").status == "break"
    assert fw.stats().kernel_runs == before


def test_the_page_has_the_loop_and_its_code(tmp_path, browser, dot):
    report = fw.explain(rarely, uniform(N), print)
    report.save(page := tmp_path / "a.html")
    seen = browser(
        page,
        """const texts = x => [...page.querySelectorAll(x)].map(y => y.textContent);
        return {code: texts(".step.loop details pre"), graph: texts("nav text")};""",
    )
    loop = report.kernels[1]
    assert [x.strip() for x in seen["code"]] == [
        x.strip() for x in (loop.loops, loop.llvm, loop.assembly)
    ]
    assert f"2. loop, {N} trips" in seen["graph"]


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_profile_has_a_row_for_a_loop(is_warm):
    compiled, u, expected = fw.jit(heat, strict=True), uniform(1000), uniform(1000)
    if is_warm:
        compiled(uniform(1000), 0.2, 300)
    with fw.profile() as p:
        for _ in range(3):
            compiled(u, 0.2, 300)
    compiled(uniform(1000), 0.2, 300)
    heat(expected, 0.2, 900)
    np.testing.assert_allclose(u, expected, rtol=1e-12)
    (row,), line = p.rows, line_of(p, "for _")
    assert (row.name, row.calls, row.source) == ("loop", 3, f"test_native_loops.py:{line.number}")
    assert line.seconds >= row.seconds > 0 and line.mark == "compiled 1"


def test_python_s_time_after_an_exit_goes_to_the_break(clock):  # noqa: F811
    compiled, x = fw.jit(rarely), uniform(N)
    compiled(x, clock)
    before = fw.stats().kernel_runs
    with fw.profile() as p:
        compiled(x, clock)
        clock(100)
    assert units(p) == {"wait(1)": N // 5000} and max(row.seconds for row in p.rows) < 500
    assert sum(row.calls for row in p.rows) == fw.stats().kernel_runs - before
    _, others, total = p._shares(p._runs())
    assert sum(x.seconds for x in p.lines) + sum(others.values()) == pytest.approx(total)
    assert marks(p, rarely) == marks(fw.explain(rarely, x, print), rarely)
