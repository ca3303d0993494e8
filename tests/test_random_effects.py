"""Each effect happens once, in order. docs/internals/testing.md has the command for long runs."""

import collections
import contextlib
import functools
import runpy
from dataclasses import replace

import pytest

import fusewright as fw
from tests.fuzz.differential.campaign import outcome_of
from tests.fuzz.differential.effects.programs import Program, random_program
from tests.fuzz.differential.effects.verdict import Fault
from tests.fuzz.differential.shrinking import shrink

SEEDS = range(10)


def test_compiled_programs_have_the_effects_of_python():
    tally = collections.Counter()
    for seed in SEEDS:
        failure, counts = outcome_of(random_program(seed))
        assert failure is None, f"python -m tests.fuzz.differential --effects {seed}"
        tally.update(counts)
    assert tally["programs, with a kernel"] >= 0.8 * len(SEEDS)
    assert tally["faults in a fresh function"] >= 2 * len(SEEDS)
    assert tally["faults in a warm function"] >= 2 * len(SEEDS)


# Planted faults. Each stands in for `jit`.


def runs_again_after_a_fault(function):
    def call(*args, **kwargs):
        with contextlib.suppress(function.__globals__["Fault"]):
            return function(*args, **kwargs)
        return function(*args, **kwargs)

    return call


def writes_at_the_end(function):
    def call(a, b, i, model):
        copy = a.copy()
        try:
            result = function(copy, copy if b is a else b, i, model)
        finally:
            a[:] = copy
        return tuple(a if each is copy else each for each in result)

    return call


def forgets_the_line(function):
    def call(*args):
        try:
            return function(*args)
        except Fault as error:
            raise error.with_traceback(None)  # noqa: B904

    return call


@functools.cache
def program_of(seed):
    return replace(random_program(seed), jitted=("program",))


def failing(jit, kind):
    def fails(program):
        return (outcome_of(program, jit)[0] or "").startswith(kind)

    return next(filter(fails, map(program_of, range(20)))), fails


@pytest.mark.parametrize(
    ("jit", "kind"), [(writes_at_the_end, "at an effect"), (forgets_the_line, "line")]
)
def test_a_fault_that_leaves_the_right_state_is_found(jit, kind):
    program, _ = failing(jit, kind)
    assert outcome_of(program, lambda function: function)[0] is None


def test_a_failure_is_shrunk_to_a_script_that_stands_alone(tmp_path, monkeypatch):
    program, fails = failing(runs_again_after_a_fault, "exception")
    program = shrink(program, Program.simplifications, fails)
    assert len(program.calls) == len(program.sweeps) == 1
    assert len(program.bodies["program"].children) == 1
    (path := tmp_path / "case.py").write_text(program.script("a title"))
    assert "tests." not in path.read_text()
    runpy.run_path(path, run_name="__main__")  # The real compiler passes.
    monkeypatch.setattr(fw, "jit", runs_again_after_a_fault)
    with pytest.raises(AssertionError, match="where Python has"):
        runpy.run_path(path, run_name="__main__")
