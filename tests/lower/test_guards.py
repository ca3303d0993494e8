"""What is said of a guard ahead of its loops, against running those loops."""

import pytest

from fusewright.analysis.poly import Poly, Variable
from fusewright.ir import DType, Fusion
from fusewright.lower.guards import loop_limit, whole_tile
from tests.analysis.integers import holds, iterations, value_of

SIZE = Fusion().add_scalar_input(DType.INT64)
TILE, VECTOR, LANE = (Variable.of(n, extent) for n, extent in enumerate([4, 3, 4]))
N, T, V, L = map(Poly.of, (SIZE, TILE, VECTOR, LANE))
FALLING = [N - 1 - T * 12 - V * 4 - L, N - T * 5 - V * 3, N + T * 2 - V - L * 2, N - V * 2 - L * N]


@pytest.mark.parametrize("guard", FALLING, ids=str)
def test_a_tile_is_whole_exactly_if_its_guard_always_holds(guard):
    condition = whole_tile(guard, {TILE})
    for size in range(50):
        for outside in iterations([TILE], {SIZE: size}):
            inside = iterations([VECTOR, LANE], outside)
            assert holds([condition], outside) == all(holds([guard], point) for point in inside)


@pytest.mark.parametrize("guard", FALLING, ids=str)
def test_a_limit_cuts_off_exactly_the_iterations_that_do_nothing(guard):
    limit = loop_limit(guard, VECTOR, {TILE})
    for size in range(50):
        for outside in iterations([TILE, VECTOR], {SIZE: size}):
            is_needed = any(holds([guard], point) for point in iterations([LANE], outside))
            assert (outside[VECTOR] < value_of(limit, outside)) == is_needed


@pytest.mark.parametrize("guard", [N - V + L, N - V - L // N, N - V * L], ids=str)
def test_nothing_is_said_of_a_guard_that_may_not_fall_evenly(guard):
    assert whole_tile(guard, {TILE}) is None
    assert loop_limit(guard, VECTOR, {TILE}) is None


def test_a_tile_that_is_never_whole_has_no_condition():
    assert whole_tile(Poly.of(9) - V * 4 - L, {TILE}) is None
