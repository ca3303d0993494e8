"""Random programs with loops, against plain Python; and the fuzzer itself, against wrong jits."""

import inspect
import runpy
from contextlib import closing

import pytest

import fusewright as fw
from tests.fuzz.differential.campaign import Campaign
from tests.fuzz.loops.metering import Meter, Unbounded
from tests.fuzz.loops.programs import random_program
from tests.fuzz.loops.verdict import Difference, check

SOURCE = """\
def program(n, x):
    s, u = 0, -0.0
    for i in range(n):
        x[i] = i
        s += i // 2
        if i == 3:
            log(s)
    return s, u, x, x[1:]"""
CALLS = [f"n = {n}; x = array(8, 'float64', 'ordinary', 0)" for n in (7, 9)]


@pytest.mark.parametrize("seed", range(120))
def test_a_random_program(seed):
    program = random_program(seed)
    print(program.source())
    program.check(fw.jit)


def edited(function, old, new):
    text = inspect.getsource(function).replace(old, new)
    lines = "\n" * (function.__code__.co_firstlineno - 1)
    exec(compile(lines + text, function.__code__.co_filename, "exec"), function.__globals__)
    return function.__globals__[function.__name__]


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("return s", "return np.int64(s)", "result"),
        ("-0.0", "0.0", "result"),
        ("u, x,", "u, x[:],", "result"),
        ("x[1:]", "x[1:].copy()", "result"),
        ("log(s)", "log(s); log(s)", "effects"),
        ("log(s)", "x[4] = 4; log(s)", "effects"),
        ("x[i] = i", "x[i % 8] = i", "raising"),
        ("x[i] = i", "pass\n        x[i] = i", "line"),
        ("x[i] = i", "x[i] = i; x.base[-1] = 9", "arguments"),
        ("x[i] = i", "x[i] = i; tick()", "globals"),
    ],
)
def test_a_difference_is_seen(old, new, kind):
    with pytest.raises(Difference, match=f"^{kind}:"):
        check(SOURCE, CALLS, lambda function: edited(function, old, new))


@pytest.mark.parametrize("loop", ["while n: pass", "for _ in range(n): n *= n", "fibonacci(n)"])
def test_a_long_run_is_kept_out(loop):
    with pytest.raises(Unbounded):
        Meter(f"def program(n):\n    {loop}", 1000).measure("n = 60")


def subtracts(function):
    return edited(function, "u +=", "u -=")  # No counter of a `while`, which would hang.


def test_a_failure_is_shrunk_to_a_script(tmp_path):
    with closing(Campaign(tmp_path, subtracts, family="loops")) as campaign:
        seed, (_, path) = next((x, found) for x in range(50) if (found := campaign.run(x)))
    script = runpy.run_path(path)
    assert len(script["SOURCE"]) < len(random_program(seed).text) / 2
    assert len(script["CALLS"]) == 1
    with pytest.raises(Difference):
        check(script["SOURCE"], script["CALLS"], subtracts)
