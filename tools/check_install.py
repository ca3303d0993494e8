"""Installs fusewright into an empty environment, and runs its commands with no compiler on PATH.

python tools/check_install.py dist/fusewright-0.1.0-py3-none-any.whl
python tools/check_install.py dist/fusewright-0.1.0.tar.gz
python tools/check_install.py "git+file://$PWD"
python tools/check_install.py . --lowest
"""

import argparse
import os
import subprocess
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path

PROJECT = Path(__file__).parents[1] / "pyproject.toml"

MODEL = """\
import numpy as np

def smooth(x, steps):
    for _ in range(steps):
        x = np.tanh(x - x.mean(axis=0)) + x.T
    return np.sort(x @ x)
"""
COMMANDS = [
    ["--version"],
    ["--help"],
    ["explain", "--help"],
    ["info"],
    ["demo"],
    ["explain", "model.py:smooth", "f32[64,64]", "2", "-o", "report.html"],
    [
        "explain",
        "model.py:smooth",
        "bf16[64,64]",
        "1",
        "--target",
        "cuda:sm_90",
        "-o",
        "report.dot",
    ],
    ["bench", "model.py:smooth", "f64[64,64]", "20"],
    ["graph", "module.hlo", "--from", "x"],
    ["cache", "clear"],
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("package", help="anything that `pip install` takes")
    parser.add_argument(
        "--lowest", action="store_true", help="with the oldest dependencies allowed"
    )
    options = parser.parse_args()
    dependencies = tomllib.loads(PROJECT.read_text("utf-8"))["project"]["dependencies"]
    pins = [x.replace(">=", "==") for x in dependencies] if options.lowest else []

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        venv.create(root := work / "empty", with_pip=True)
        scripts = Path(sysconfig.get_path("scripts", "venv", {"base": root}))
        variables = {
            x: y for x, y in os.environ.items() if not x.startswith(("PYTHON", "FUSEWRIGHT"))
        }
        install = [scripts / "pip", "install", "--quiet", options.package, *pins]
        subprocess.run(install, env=variables, check=True)

        (work / "model.py").write_text(MODEL)
        (work / "module.hlo").write_text(
            "ENTRY e {\nx = f32[] parameter(0)\ny = f32[] negate(x)\n}"
        )
        variables |= {"PATH": str(scripts), "FUSEWRIGHT_CACHE_DIR": str(work / "cache")}
        for command in COMMANDS:
            print("\n$ fusewright", *command, flush=True)
            subprocess.run([scripts / "fusewright", *command], cwd=work, env=variables, check=True)
        assert "Loop nest" in (work / "report.html").read_text("utf-8")


if __name__ == "__main__":
    main()
