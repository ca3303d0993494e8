"""The simulations in examples/ check themselves against NumPy. Here they run at a small size."""

import runpy
import sys
from pathlib import Path

import pytest

from fusewright.runtime.stats import stats

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "size"), [("nbody", 37), ("gaussian_mixture", 500), ("reaction_diffusion", 33)]
)
def test_a_simulation_compiles_and_matches_numpy(name, size, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, str(size)])
    before = stats().kernel_runs
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert stats().kernel_runs > before
    assert "Speed-up: " in capsys.readouterr().out
