"""Which loops the tracer unrolls, and at which it gives way to the splitter."""

import ast
import inspect
import itertools
import textwrap

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontends.numpy.abandon import LongLoop
from fusewright.frontends.numpy.recording import record
from fusewright.frontends.numpy.regions.locating import path_to, path_to_loop
from tests.frontends.compare import compare, uniform

SMALL, LARGE = uniform(40), uniform(2**15 + 1)
TERMS = 8


def recorded(function, *arguments):
    return record(function, arguments, {}, unrolls=False, strict=False)


def is_long(function, *arguments):
    outcome = recorded(function, *arguments).outcome
    assert type(outcome) in (str, LongLoop), outcome
    return type(outcome) is LongLoop


def defined(body):
    namespace = {"np": np, "itertools": itertools, "TERMS": TERMS}
    exec(f"def function(x, n):\n{textwrap.indent(body, '  ')}\n  return x", namespace)
    return namespace["function"]


COUNTED = [
    "for _ in range(n): x = x + 1",
    "for k in reversed(range(1, n + 1)): x = x + k",
    "for k, j in enumerate(range(n)): x = x + k * j",
    "for k in range(\n  n\n): x = x + k",
    "for k in range(n): n += k",
    "k = 0\nwhile k < n: k += 1",
    "k = 0\nwhile k < n:\n  k += 1\n  if k % 2: continue\n  x = x + 1",
    "while n > 0 or n < -9: n -= 1",
    "x = [k * 2 for k in range(n)]",
    "x = sum(k for k in range(n))",
    "x = max((x[k % 9] for k in range(n)), default=0)",
    "x = any(k < 0 for k in range(n))",
    "for v in np.zeros(n) + x[0]: x = x + v",
    "for k, row in enumerate(np.zeros((n, 1)) + x[0]): x = x + row",
    "for k in itertools.islice(itertools.count(), n): x = x + k",
    "for _ in itertools.islice(itertools.repeat(None), n): x = x + 1",
]


@pytest.mark.parametrize("body", COUNTED)
def test_a_count_that_may_change_is_long_from_five(body):
    function = defined(body)
    counts = 0, 1, 4, 5, 32, 33, 10**9
    assert [is_long(function, SMALL, n) for n in counts] == [n >= 5 for n in counts]


@pytest.mark.parametrize("body", COUNTED)
def test_the_signal_comes_early(body):
    assert len(recorded(defined(body), SMALL, 10**9).trace.tape.tokens) < 40


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for k in range(8): x = x[::-1] + k", False),
        ("for k in range(32): x = x + k", False),
        ("for k in range(33): x = x + k", True),
        ("for k in range(10**30): x = x + 1", True),
        ("for k in range(TERMS): x = x + k", False),
        ("for k in range(x.ndim + 6): x = x + k", False),
        ("for k in range(len(x) // 4): x = x + k", True),
        ("k = 0\nwhile k < 8: k += 1", False),
        ("k = 0\nwhile k < 80: k += 1", True),
        ("for k in (1, 2, 3, 4, 5, 6): x = x + k", False),
        ("for k in [0.5] * 40: x = x + k", True),
        ("for k, j in [(1, 2)] * 40: x = x + k", True),
        ("for letter in 'ab' * 40: n += letter == 'a'", True),
        ("for k in range(8):\n" + "  x = x[::-1] + k\n" * 70, True),
        ("for y in [x + 1] * 100: x = x + y", False),
        ("for k, y in zip(range(99), [x + 1] * 99): x = x + y * k", False),
        ("for name, y in dict.fromkeys(map(str, range(99)), x).items(): x = x + y", False),
        ("for y in [x] * 99:\n  for k in range(4): x = x + y", False),
        ("for k, j in zip(range(99), range(3)): x = x + k", False),
        ("for a in range(4):\n  for b in range(4):\n    for c in range(4): x = x + c", False),
        ("x = sum(x for a in range(4) for b in range(4) for c in range(4) for d in 'abcd')", True),
        ("for a in range(20):\n  for b in range(20): x[a] += b", True),
        ("for _ in range(n): x = np.sort(x)[::-1] * 2", False),
        ("for _ in range(n + 30): x = np.sort(x)[::-1] * 2", True),
    ],
)
def test_loops_on_small_arrays(body, expected):
    assert is_long(defined(body), SMALL, 9) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = x\nfor k in range(n): x = x * y + y[k]", False),
        ("for k in range(n): x = x[::-1] + 1", True),
        ("for k in range(n): x = x / x.sum()", True),
        ("for k in range(n): x[1:] += x[:-1]", True),
        ("for k in range(n + 30): x = x * 2", True),
    ],
)
def test_loops_on_large_arrays(body, expected):
    assert is_long(defined(body), LARGE, 9) == expected


def test_shifted_views_of_a_large_input_accumulate():
    def convolve(x, weights):
        total, count = 0, len(x) - len(weights)
        for k in range(len(weights)):
            total += weights[k] * x[k : k + count]
        return total

    assert not is_long(convolve, uniform(2**16), uniform(9))
    assert is_long(convolve, uniform(2**10), uniform(9))


def test_layers_and_large_products_are_unrolled():
    def model(x, layers, count):
        for k in range(count):
            x = np.tanh(x * layers[k])
        return x

    power = defined("for _ in range(n): x = x @ x")
    assert not is_long(model, SMALL, [uniform(40, seed=k) for k in range(9)], 9)
    assert not is_long(power, uniform(200, 200), 9) and is_long(power, uniform(4, 4), 9)


@pytest.mark.parametrize("length", [9, 10**6])
@pytest.mark.parametrize("items", ["n", "enumerate(n)"])
def test_a_list_of_the_callers_numbers_is_long(items, length):
    assert is_long(defined(f"for _ in {items}: x = x + 1"), SMALL, [0.5] * length)


def count_up(x, steps):
    x = x * 2
    for _ in range(steps):
        x = x + 1
    return x


def count_down(x, steps):
    while steps > 0:
        x, steps = x + 1, steps - 1
    return x


def collect(x, steps):
    return [x[0] + k for k in range(steps)]


def add_up(x, steps):
    return x * sum(k for k in range(steps))


def delegate(x, steps):
    return count_up(x + 1, steps) * 2


def statements_of(function):
    lines, first = inspect.getsourcelines(function)
    return ast.parse("\n" * (first - 1) + "".join(lines)).body[0].body


@pytest.mark.parametrize(
    ("function", "kind"), [(count_up, ast.For), (count_down, ast.While), (collect, ast.ListComp)]
)
def test_the_place_leads_to_the_loop(function, kind):
    signal = recorded(function, SMALL, 50).outcome
    assert type(path_to_loop(statements_of(function), signal.place)[-1]) is kind


def test_the_place_of_a_callees_loop_is_the_call():
    signal, code = recorded(delegate, SMALL, 50).outcome, count_up.__code__
    assert ast.unparse(path_to(statements_of(delegate), signal.place)[-1]).startswith("count_up(")
    inner = signal.callees[code.co_filename, code.co_firstlineno]
    assert type(path_to_loop(statements_of(count_up), inner)[-1]) is ast.For


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
@pytest.mark.parametrize("function", [count_up, count_down, collect, add_up, delegate])
def test_one_verdict_serves_all_counts_and_sizes(function):
    compiled = fw.jit(function)
    for size, steps in (9, 7), (9, 8), (50, 40), (3, 300), (9, 2):
        compare(compiled, uniform(size), steps)
    assert len(compiled._variants) == 1


def test_a_trace_and_a_function_with_no_source_unroll():
    function = defined("for _ in range(n): x = x[::-1] + 1")
    assert [op.name for op in fw.trace(count_up, SMALL, 50).ops].count("add") == 50
    for strict in False, True:
        runs = fw.stats().kernel_runs
        compare(fw.jit(function, strict=strict), SMALL, 50)
        assert fw.stats().kernel_runs == runs + 1


def test_a_function_with_a_schedule_unrolls():
    fusions = []
    compare(fw.jit(count_up, schedule=fusions.append), SMALL, 40)
    assert [op.name for op in fusions[0].ops].count("add") == 40
