"""`tools/run_suite.py`, on a package whose tests end in each way that it tells apart."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("pytest_timeout")

TOOL = Path(__file__).parents[1] / "tools" / "run_suite.py"

PACKAGE = """
import warnings
import numpy as np

def inverse(x):
    return 1 / (x * x + x) - x * 3

def talkative(x):
    warnings.warn("old", DeprecationWarning, stacklevel=2)

def _private():
    pass

class Model:
    @staticmethod
    def scale(x):
        return x * 2

REGISTRY = {inverse: [talkative]}
"""

TESTS = """
import os, time, types, warnings
import numpy as np, pytest
from sample import REGISTRY, Model, _private, inverse, talkative

IS_PLAIN = type(inverse) is types.FunctionType

def test_crash():
    if not IS_PLAIN:
        os._exit(1)

def test_same():
    assert inverse(np.ones(50_000))[0] == -2.5 and REGISTRY[inverse] == [talkative]
    assert type(_private) is types.FunctionType

def test_fallback():
    with warnings.catch_warnings(record=True, action="always") as caught:
        talkative(1)
    assert [each.category for each in caught] == [DeprecationWarning]

def test_floating_point():
    with pytest.warns(RuntimeWarning):
        inverse(np.zeros(50_000))

def test_lost_warning():
    with pytest.warns(RuntimeWarning):
        if IS_PLAIN:
            warnings.warn("its own", RuntimeWarning)

def test_method():
    assert type(Model.scale) is types.FunctionType

def test_broken():
    assert False

@pytest.mark.timeout(0.2)
def test_slow():
    time.sleep(0 if IS_PLAIN else 600)
"""


def test_each_changed_outcome_is_listed(tmp_path):
    (package := tmp_path / "sample").mkdir()
    (package / "__init__.py").write_text(PACKAGE)
    (package / "test_all.py").write_text(TESTS)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    run = subprocess.run(
        [sys.executable, TOOL, "sample", "--methods", "--folder", tmp_path / "results"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 1, run.stderr
    assert dict(re.findall(r"::test_(\w+): passed, now (.*)", run.stdout)) == {
        "crash": "crashed",
        "lost_warning": "failed",
        "method": "failed",
        "slow": "timed out",
    }
    assert re.search(r"1 wait for a floating-point warning.\n.*::test_floating_point", run.stdout)
    assert re.search(r" 8 +ran both ways", run.stdout)
    assert re.search(r" 3 +functions jitted\n +2 +called\n +1 +ran a kernel", run.stdout)
    assert re.search(r" 3 +calls\n +2 +ran a kernel\n +1 +whole fallbacks", run.stdout)
