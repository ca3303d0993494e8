"""Random programs under random schedules. `python -m tests.fuzz` runs more seeds, or just one."""

import pytest

from tests.fuzz.arguments import DTYPES, LAYOUTS
from tests.fuzz.check import CALLS, Mode, check
from tests.fuzz.programs import random_program
from tests.fuzz.statements import RECIPES

AUTOMATIC, LEGAL, GUESSED = range(70), range(120, 190), range(200, 255)
TUNED = range(300, 330)


@pytest.mark.parametrize("seed", AUTOMATIC)
def test_automatic_schedules(seed):
    check(seed, Mode.AUTOMATIC)


@pytest.mark.parametrize("seed", LEGAL)
def test_legal_schedules_are_honoured(seed):
    check(seed, Mode.LEGAL)


@pytest.mark.parametrize("seed", TUNED)
def test_what_a_primitive_accepts_is_right(seed):
    check(seed, Mode.TUNED)


def test_guessed_inline_positions_are_refused_or_right():
    honoured = sum(check(seed, Mode.GUESSED) for seed in GUESSED)
    assert honoured >= len(GUESSED) // 5


@pytest.mark.parametrize("seeds", [AUTOMATIC, LEGAL])
def test_the_seeds_cover_the_generator(seeds):
    programs = [random_program(seed, CALLS) for seed in seeds]
    arguments = [argument for program in programs for argument in program.arguments]
    sizes = {size for argument in arguments for shape in argument.shapes for size in shape}
    tolerances = [tolerance for program in programs for tolerance in program.tolerances]
    assert {recipe for program in programs for recipe in program.recipes} == set(RECIPES)
    assert {argument.layout for argument in arguments} == set(LAYOUTS)
    assert {argument.dtype for argument in arguments} == set(DTYPES)
    assert sizes >= {0, 1, 7, 67, 263}
    assert tolerances.count(0) > 0.75 * len(tolerances)
