"""Random programs, with and without `jit`. For long runs, see docs/internals/testing.md."""

import collections
import functools
import itertools
import os
import runpy
import sys
import time
from contextlib import closing
from dataclasses import replace
from types import FunctionType, SimpleNamespace

import numpy as np
import pytest

import fusewright as fw
from tests.fuzz.arguments import LAYOUTS
from tests.fuzz.differential.calls import CALLS, LARGE
from tests.fuzz.differential.campaign import Campaign, outcome_of
from tests.fuzz.differential.inputs import DTYPES, Input
from tests.fuzz.differential.programs import RECIPES, Program, Statement, random_program
from tests.fuzz.differential.python import programs as python
from tests.fuzz.differential.python.grammar import PARAMETERS
from tests.fuzz.differential.shrinking import shrink
from tests.fuzz.differential.values import FILLS

SEEDS = range(75)


def test_compiled_programs_agree_with_numpy():
    tally = collections.Counter()
    for seed in SEEDS:
        failure, counts = outcome_of(random_program(seed)[0])
        assert failure is None, f"python -m tests.fuzz.differential {seed}"
        tally.update(counts)
    unchecked = [n for name, n in tally.items() if name.startswith(("fell back", "unspecified"))]
    assert sum(unchecked) <= len(SEEDS) // 20
    assert 0.8 < tally["later calls, valid"] / tally["later calls"] < 1


def test_python_around_the_arrays_agrees_with_python():
    tally = collections.Counter()
    for seed in SEEDS:
        failure, counts = outcome_of(python.random_program(seed))
        assert failure is None, f"python -m tests.fuzz.differential --python {seed}"
        tally.update(counts)
    assert tally["programs with a call that compiled"] >= len(SEEDS) * 2 // 3


def test_a_list_that_each_call_multiplies_ends_the_program():
    arguments = [f"{name} = [1]" for name in PARAMETERS] + ["x = np.ones(3)"]
    program = python.Program(("items *= 40",), tuple(arguments), ((),) * 8)
    assert program.check(lambda function: function)["later calls"] == 1


def remembers_its_first_result(function):
    first = []

    def call(*args):
        first.append(function(*args))
        return first[0]

    return call


def runs_twice(function):
    return lambda *args: [function(*args), function(*args)][0]


def copies_its_arguments(function):
    return lambda x, *args: function(x, *[each[:] if type(each) is list else each for each in args])


@pytest.mark.parametrize("jit", [remembers_its_first_result, runs_twice, copies_its_arguments])
def test_a_fault_in_python_is_found_and_shrunk(jit, tmp_path, monkeypatch):
    def fails(program):
        return (outcome_of(program, jit)[0] or "").startswith(("result", "state"))

    program = next(filter(fails, map(python.random_program, SEEDS)))
    program = shrink(program, python.Program.simplifications, fails)
    assert len(program.statements) <= 1 and len(program.changes) <= 2
    (path := tmp_path / "case.py").write_text(program.script("a title"))
    runpy.run_path(path, run_name="__main__")  # The real compiler passes.
    monkeypatch.setattr(fw, "jit", jit)
    with pytest.raises(AssertionError, match="where Python has"):
        runpy.run_path(path, run_name="__main__")


def test_the_generator_reaches_all_its_cases():
    programs, recipes = zip(*map(random_program, range(500)), strict=True)
    inputs = [each for program in programs for each in program.inputs]
    sizes = {size for each in inputs for size in each.shapes[0]}
    assert set().union(*recipes) == set(RECIPES)
    assert {each.dtype for each in inputs} == set(DTYPES)
    assert {each.layouts[0] for each in inputs} == set(LAYOUTS)
    assert {each.fill for each in inputs} == set(FILLS)
    assert any(each.owner for each in inputs) and any(each.misalignment for each in inputs)
    assert sizes >= {0, 1, 67} and any(np.prod(each.shapes[0]) > LARGE for each in inputs)


# Planted faults. Each stands in for `jit`, and runs the program on a NumPy with one wrong function.


def planted(program, **functions):
    faulty = SimpleNamespace(**(vars(np) | functions))
    return lambda *x: FunctionType(program.__code__, program.__globals__ | {"np": faulty})(*x)


def nudged(x, ulps):
    return x + ulps * np.spacing(x)


def one_statement(text, bound):
    inputs = (Input("v0", "np.float32", ((40, 3), (50, 3)), fill="ordinary"),)
    return Program(
        inputs, {}, (Statement(f"v1 = {text}", "v1", bound, bound and "w0"),), ("v1",), (0, 1)
    )


EXP, SUM = "elementwise(np.exp, [v0 / 64])", "total(lambda x: x.sum(0), [v0])"


@pytest.mark.parametrize(
    ("text", "bound", "wrong", "kind"),
    [
        ("np.exp(v0 / 64)", EXP, lambda x: nudged(np.exp(x, dtype="f8").astype("f4"), 1), None),
        ("np.exp(v0 / 64)", EXP, lambda x: nudged(np.exp(x, dtype="f8").astype("f4"), 5), "values"),
        ("np.sum(v0, 0)", SUM, lambda x, axis: x[::-1].sum(axis), None),
        ("np.sum(v0, 0)", SUM, lambda x, axis: x.sum(axis) * np.float32(1.0001), "values"),
        ("np.add(v0, 1)", None, lambda x, y: nudged(x + y, 1), "values"),
        ("np.multiply(v0, 0)", None, lambda x, y: abs(x * y), "values"),
        ("np.add(v0, 1)", None, lambda x, y: (x + y).astype("f8"), "form"),
        ("np.flip(v0)", None, lambda x: np.flip(x).copy(), "views"),
        ("np.negative(v0)", None, lambda x: np.negative(x, out=x).copy(), "values"),
        ("np.take(v0, 999)", None, lambda x, at: x.reshape(at), "exception"),
    ],
)
def test_the_comparison_is_tight(text, bound, wrong, kind):
    name = text.removeprefix("np.").partition("(")[0]
    failure, _ = outcome_of(one_statement(text, bound), lambda f: planted(f, **{name: wrong}))
    assert (failure and failure.partition(":")[0]) == kind


def test_a_fallback_is_counted_with_its_cause():
    _, counts = outcome_of(one_statement("v0 if v0.sum() else -v0", None))
    cause = "fell back: it branches on the values in an array"
    assert +counts == {cause: 1, "later calls": 1, "later calls, valid": 1}


# Leaks. Each stands in for `jit`, and keeps something of the first call with no guard.


def keeps_integer_arguments(program):
    first = {}
    return lambda *args: program(
        *[first.setdefault(at, x) if type(x) is int else x for at, x in enumerate(args)]
    )


def keeps_globals(program):
    first = functools.cache(lambda: FunctionType(program.__code__, dict(program.__globals__)))
    return lambda *args: first()(*args)


def keeps_lengths(program):
    first = {}

    def stale_len(x):
        return first.setdefault(sys._getframe(1).f_lasti, len(x))

    return lambda *x: FunctionType(program.__code__, program.__globals__ | {"len": stale_len})(*x)


@pytest.mark.parametrize(
    ("jit", "name"),
    [(keeps_integer_arguments, "i0"), (keeps_globals, "g0"), (keeps_lengths, "len(")],
)
def test_a_leak_from_the_first_call_is_found_by_many_programs(jit, name):
    programs = (random_program(seed)[0] for seed in itertools.count())
    exposed = (x for x in programs if any(name in each.text for each in x.statements))
    failures = [outcome_of(program, jit)[0] for program in itertools.islice(exposed, 12)]
    assert sum(failure is not None for failure in failures) >= 5


def rolls_backwards(program):
    return planted(program, roll=lambda x, shift, axis: np.roll(x, np.negative(shift), axis))


def dies_in_roll(program):
    return planted(program, roll=lambda *_: os._exit(1))


def hangs_in_roll(program):
    return planted(program, roll=lambda *_: time.sleep(600))


class RollingCampaign(Campaign):
    """Its programs are long, and start with a roll."""

    def program(self, seed):
        programs = (random_program(number)[0] for number in itertools.count(100 * seed))
        program = next(x for x in programs if len(x.statements) > 3 and x.inputs[0].shapes[0])
        statements = (Statement("v99 = np.roll(v0, 1, 0)", "v99"), *program.statements)
        return replace(program, statements=statements, results=("v99", *program.results))


def test_a_failure_is_shrunk_to_a_script_that_stands_alone(tmp_path, monkeypatch):
    with closing(RollingCampaign(tmp_path, rolls_backwards)) as campaign:
        _, path = next(filter(None, map(campaign.run, range(5))))
    assert "tests." not in path.read_text()
    script = runpy.run_path(path, run_name="__main__")  # The real compiler passes.
    (call,) = (script[name] for at in CALLS if (name := f"call{at}") in script)
    (array,), _ = call()
    assert script["program"].__code__.co_names == ("np", "roll")
    assert array.size <= 9
    monkeypatch.setattr(fw, "jit", rolls_backwards)
    with pytest.raises(AssertionError, match="values: result 0"):
        runpy.run_path(path, run_name="__main__")


@pytest.mark.parametrize("jit", [dies_in_roll, hangs_in_roll])
def test_a_crash_or_a_hang_is_a_failure_like_any_other(jit, tmp_path):
    with closing(RollingCampaign(tmp_path, jit, seconds=0.5)) as campaign:
        failure, path = campaign.run(0, shrinks=False)
    assert failure.startswith("crash") and "np.roll" in path.read_text()
