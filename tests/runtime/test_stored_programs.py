"""Programs from the disk cache. A new `jit` of a function stands for a new process."""

import subprocess
import sys

import numpy as np
import pytest

import fusewright as fw
from fusewright import budget
from fusewright.compile.kernels import kernels
from fusewright.compile.planning import planner
from fusewright.runtime import cache

SECOND_PROCESS = """
import sys, numpy as np, fusewright as fw
def f(x, w):
    e = np.exp(x @ w - x.max(1, keepdims=True))
    return np.sort(e / e.sum(1, keepdims=True)).astype(np.float16)
x, w = np.random.default_rng(0).random((2, 30, 30))
np.testing.assert_allclose(fw.jit(f, strict=True)(x, w), f(x, w), 2e-3)
print(*{name.split(".")[1] for name in sys.modules if name.startswith("fusewright.")})
"""


@pytest.fixture
def work(monkeypatch):
    """Counts the plans and the schedules, since it was last read."""
    counts = {"plan": 0, "compile_kernel": 0}
    for module, name in zip((planner, kernels), counts, strict=True):

        def counting(*args, name=name, original=getattr(module, name)):  # noqa: B008
            counts[name] += 1
            return original(*args)

        monkeypatch.setattr(module, name, counting)

    def read():
        found = tuple(counts.values())
        counts.update(dict.fromkeys(counts, 0))
        return found

    return read


def random(*shape):
    return np.random.default_rng(0).random(shape)


def check(function, make_arguments):
    ours, theirs = make_arguments(), make_arguments()
    got, expected = fw.jit(function, strict=True)(*ours), function(*theirs)
    for pair in zip((got, *ours), (expected, *theirs), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-12, strict=True)


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def stores(x, i):
    np.subtract.at(x, i, 1)
    x[1::2] += np.cumsum(x[:-1:2])
    return x[x > 0.5].sum()


def mostly_zeros(x):
    out = np.zeros((3000, 3000))
    out[5, :4] = x
    return out


def unaligned():
    fields = np.zeros(9, "u1, f8")
    fields["f1"] = random(9)
    return (fields["f1"],)


KINDS = {
    "kernels": (softmax, lambda: [random(5, 7)]),
    "host ops": (lambda x: np.sort(x * 2).T + np.linalg.inv(x), lambda: [random(4, 4)]),
    "stores": (stores, lambda: [random(10), np.array([1, 1, 4])]),
    "a measured size": (lambda x: np.unique(x.round(1)) * 2, lambda: [random(30)]),
    "BLAS": (lambda x: x @ x.T + 1, lambda: [random(300, 300)]),
    "zeros": (mostly_zeros, lambda: [random(4)]),
    "a search": (lambda mask: mask.argmax() + 1, lambda: [random(2**18) > 0.99]),
    "unaligned": (lambda x: np.multiply(x, x, out=x), unaligned),
    "odd numbers": (lambda x: x * complex(-0.0, np.inf) ** 0 + np.nan, lambda: [random(3)]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_planned_or_scheduled_again(kind, work):
    check(*KINDS[kind])
    assert work()[0] > 0
    check(*KINDS[kind])
    assert work() == (0, 0)


def test_a_second_process_imports_no_stage():
    def packages():
        return set(subprocess.check_output([sys.executable, "-c", SECOND_PROCESS]).decode().split())

    stages = {"passes", "segment", "schedule", "lower"}
    assert stages <= packages()
    assert not packages() & {*stages, "loops"}


def test_other_sizes_need_only_their_kernels_and_those_are_kept(work):
    check(softmax, lambda: [random(5, 7)])
    work()
    check(softmax, lambda: [random(6, 7)])
    assert work() == (0, 0)
    check(softmax, lambda: [random(2, 100_000)])
    assert work() == (0, 1)
    for shape in (2, 100_000), (5, 7):
        check(softmax, lambda shape=shape: [random(*shape)])
    assert work() == (0, 0)


def test_a_program_serves_only_what_it_assumed(work):
    def f(x, a, b):
        return np.exp(x * a) + np.exp(x * b)

    for numbers, plans in ((2.0, 2.0), 1), ((2.0, 3.0), 1), ((4.0, 4.0), 0), ((5.0, 1.0), 0):
        check(f, lambda numbers=numbers: [random(9), *numbers])
        assert work()[0] == plans


def test_a_chance_that_an_earlier_process_lacked_is_taken(work):
    def f(x, fill, at):
        out = np.full((2100, 2100), fill)
        out[0, :4] = x[:4]
        x[5:500] = x[at : at + 495] * 2
        return out

    for numbers, plans in ((2.5, 9), 1), ((3.5, 8), 0), ((0.0, 9), 1), ((2.5, 5), 1), ((1.5, 7), 0):
        check(f, lambda numbers=numbers: [random(1000), *numbers])
        assert work()[0] == plans


def test_the_host_functions_are_those_of_this_process(work):
    def program(first, second):
        return lambda x: (np.fft.fft(x) * first(x) + second(x)).real

    def host(factor):
        return fw.host(lambda x: np.sort(x) * factor)

    same = host(1)
    for pair in (same, same), (host(2), host(3)), (host(4), host(5)), (same, same):
        check(program(*pair), lambda: [random(8)])
    assert work()[0] <= 2


def test_any_entry_may_have_been_trimmed():
    function, make_arguments = KINDS["host ops"]
    check(function, make_arguments)
    for entry in cache.cache_entries():
        entry.unlink()
        check(function, make_arguments)


def test_a_profile_has_the_lines_of_this_process(work):
    def rows(source):
        exec(compile(source, "script.py", "exec"), names := {"np": np})
        jitted = fw.jit(names["f"], strict=True)
        jitted(x := random(len(source), 8))
        plans = work()[0]
        with fw.profile() as profile:
            jitted(x)
        found = {(row.name, row.source, row.calls, row.bytes / x.nbytes) for row in profile.rows}
        work()
        return plans, found

    source = "def f(x):\n  y = np.sort(np.exp(x))\n  return y * 2"
    for blank_lines, plans in (0, 1), (3, 0):
        assert rows("\n" * blank_lines + source) == (
            plans,
            {
                ("pointwise: exp", f"script.py:{2 + blank_lines}", 1, 2),
                ("host op: sort", f"script.py:{2 + blank_lines}", 1, 2),
                ("pointwise: multiply", f"script.py:{3 + blank_lines}", 1, 2),
            },
        )


@pytest.mark.parametrize("was_compiled", [False, True])
def test_the_cache_does_not_decide_what_is_past_the_budget(was_compiled, work, monkeypatch):
    namespace = {}
    exec("import numpy as np\ndef f(x): return np.tanh(np.exp(x).sum(0)) ** x", namespace)
    function, x = namespace["f"], random(4, 5)
    if was_compiled:
        fw.jit(function)(x)
    monkeypatch.setattr(budget, "ALLOWANCE", 20_000)
    for _ in range(2):
        work()
        with pytest.warns(fw.FallbackWarning):
            np.testing.assert_array_equal(fw.jit(function)(x), function(x))
    assert work() == (0, 0)
