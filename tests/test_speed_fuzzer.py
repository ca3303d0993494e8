"""The speed fuzzer's programs run, and give the uncompiled code's results. Nothing is timed."""

import pytest

from benchmarks.cliffs import draws, timing


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("library", draws.LIBRARIES)
def test_a_draw_agrees_with_its_uncompiled_code(library, seed):
    given, program = draws.draw(100 + seed, library)
    assert draws.build(given).source == program.source
    assert timing.Contest(given).agrees, draws.describe(given)


def test_each_simpler_draw_lacks_one_thing():
    uses = tuple(draws.draw(seed, "numpy")[0].uses[0] for seed in range(2))
    given = draws.Draw("numpy", (3, 100, 8), "int16", "F", uses)
    found = list(draws.simpler(given))
    assert all(sum(a != b for a, b in zip(x, given, strict=True)) == 1 for x in found)
    assert {x.shape for x in found} == {(3, 100, 8), (300, 8), (3, 800), (4, 128, 8)}
