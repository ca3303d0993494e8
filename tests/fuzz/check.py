"""The property: a compiled program, the evaluator and NumPy agree, under any schedule."""

import collections
import functools
import itertools
import math
import random
from enum import Enum

import numpy as np

import fusewright as fw
from fusewright.frontends.numpy import capture
from fusewright.ir import evaluate, verify
from tests.fuzz.arguments import random_arguments
from tests.fuzz.programs import quietly, random_program
from tests.fuzz.schedules import RandomSchedule
from tests.fuzz.tally import counted

CALLS = 4
CALLS_ON_GPU = 2  # The emulator is slow.
MAX_SERIAL_ELEMENTS = 150


class Mode(Enum):
    AUTOMATIC = "automatic"  # The compiler's own schedulers.
    LEGAL = "legal"  # A random schedule that must be honoured.
    GUESSED = "guessed"  # A random schedule with random inline positions, which may be refused.
    TUNED = "tuned"  # A legal one, and then whatever the internal primitives do not refuse.


def check(seed, mode, log=None, gpu=None, tally=None):
    """Check one program. Returns whether an inline position was guessed, and then honoured.

    The program and its schedule go to `log` as they are made, or else into the notes of a failure.
    """
    lines = []
    log = log or lines.append
    try:
        return _check(seed, mode, log, gpu, collections.Counter() if tally is None else tally)
    except Exception as error:
        error.add_note("\n".join([f"seed {seed}, {mode.value} schedule", *lines]))
        raise


def _check(seed, mode, log, gpu, tally):
    is_by_hand = mode is not Mode.AUTOMATIC
    calls = CALLS_ON_GPU if gpu else CALLS
    program = small_program(seed) if gpu and is_by_hand else random_program(seed, calls)
    log(str(program))
    function = program.function()
    options = mode is Mode.GUESSED, bool(gpu), mode is Mode.TUNED
    schedule = RandomSchedule(seed, log, *options) if is_by_hand else None
    compiled = fw.jit(function, strict=True, schedule=schedule)
    compiled = counted(tally, functools.partial(gpu.run, compiled) if gpu else compiled)
    for call in range(calls):
        log(f"# call {call}")
        expected, evaluated = run(program, function, call), run_evaluator(program, call)
        assert_agree(program, "the evaluator and NumPy", evaluated, expected)
        try:
            got = run(program, compiled, call)
        except fw.ScheduleError:
            if schedule and schedule.has_guessed:
                return False
            raise
        assert_agree(program, "the kernels and NumPy", got, expected)
        assert_agree(program, "the kernels and the evaluator", got, evaluated)
    return bool(schedule and schedule.has_guessed)


def small_program(seed):
    """A random schedule may leave all the work to one thread, which the emulator is slow at."""
    for number in itertools.count(1000 * seed):
        arguments = random_arguments(random.Random(number))
        shapes = [shape for argument in arguments for shape in argument.shapes]
        if max(math.prod(size or 1 for size in shape) for shape in shapes) <= MAX_SERIAL_ELEMENTS:
            return random_program(number)


def run(program, function, call):
    """The results of a call, and then the memory under each of its arguments."""
    arguments, memories = program.make_arguments(call)
    with quietly():
        return [*function(*arguments), *memories]


def run_evaluator(program, call, prepare=verify):
    """As `run`, on the evaluator. It first hands the fusion to `prepare`."""

    def evaluated(*arguments):
        fusion, values, _ = capture(program.function(), arguments, {})
        prepare(fusion)
        return evaluate(fusion, values)

    return run(program, evaluated, call)


def assert_agree(program, who, got, expected):
    names = [f"result {at}" for at in range(len(program.tolerances))]
    names += [f"the memory of {argument.name}" for argument in program.arguments]
    tolerances = program.tolerances + [0] * len(program.arguments)
    for name, ours, theirs, tolerance in zip(names, got, expected, tolerances, strict=True):
        complaint = f"{who} differ in {name}"
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (
            f"{complaint}: {ours.dtype}{ours.shape} against {theirs.dtype}{theirs.shape}"
        )
        right = abs(ours - theirs) <= tolerance if tolerance else ours == theirs
        if not right.all():
            wrong = np.argwhere(~right)
            first = tuple(wrong[0].tolist())
            raise AssertionError(
                f"{complaint}, of shape {ours.shape}, at {len(wrong)} places: "
                f"{ours[first]} against {theirs[first]} at {first}, with tolerance {tolerance:.1g}"
            )
