"""The benchmark's twins do what its programs do, and its check can tell."""

import numpy as np
import pytest

for package in ("pandas", "tqdm", "xarray"):
    pytest.importorskip(package)

from benchmarks.hand_twins import TWINS  # noqa: E402
from benchmarks.programs import assert_agree, timed  # noqa: E402
from benchmarks.whole_programs import PROGRAMS  # noqa: E402

SCALE = 0.1


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_agrees_with_its_program(name):
    function, make_arguments = PROGRAMS[name]
    arguments = make_arguments(SCALE)
    assert_agree(timed(TWINS[name], arguments)[1], timed(function, arguments)[1])


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("adam", lambda optimizer, *_: np.multiply(optimizer.v, 1 + 1e-7, out=optimizer.v)),
        ("adam", lambda *_: np.random.random()),
        ("metropolis", lambda t, y, samples, rng: rng.random()),
        ("taxi_speeds", lambda table: table.pop("km")),
        ("equivalent_temperature", lambda air: np.negative(air.q.data, out=air.q.data)),
    ],
)
def test_a_change_to_the_state_is_noticed(name, spoil):
    function, make_arguments = PROGRAMS[name]
    arguments = make_arguments(SCALE)
    _, expected = timed(function, arguments)
    assert_agree(timed(function, arguments)[1], expected)
    _, got = timed(lambda *args: (function(*args), spoil(*args))[0], arguments)
    with pytest.raises(AssertionError):
        assert_agree(got, expected)
