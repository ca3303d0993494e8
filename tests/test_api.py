"""The public names and their arguments are a promise, and docs/reference/api.md is its record."""

import importlib
import pkgutil
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import fusewright
from fusewright.cli.commands import app

TOOL = runpy.run_path(str(Path(__file__).parents[1] / "tools/list_api.py"))
RECORD = TOOL["OUTPUT"].read_text(encoding="utf-8")


def entries(page):
    """Each name with its arguments, under its heading."""
    found, heading = set(), None
    for line in page.splitlines():
        heading = line if line.startswith("## ") else heading
        found |= {(heading, line.split("`")[1])} if line.startswith("| `") else set()
    return found


def test_no_public_name_or_argument_has_gone_or_changed():
    gone = entries(RECORD) - entries(TOOL["page"]())
    assert not gone, "users' code may break. If that is meant, run `python tools/list_api.py`"


def lesser_jit(fn=None, *, strict=False):
    """It takes no schedule."""


@pytest.mark.parametrize(
    ("change", "entry"),
    [
        (lambda patch: patch.setattr(fusewright, "__all__", fusewright.__all__[:-1]), "trace("),
        (
            lambda patch: patch.setattr(fusewright, "jit", lesser_jit),
            "jit(",
        ),
    ],
)
def test_a_loss_is_noticed(monkeypatch, change, entry):
    change(monkeypatch)
    ((_, gone),) = entries(RECORD) - entries(TOOL["page"]())
    assert gone.startswith(entry)


def test_a_public_name_needs_a_docstring(monkeypatch):
    monkeypatch.setattr(fusewright.trace, "__doc__", None)
    with pytest.raises(AssertionError, match="trace is public"):
        TOOL["page"]()


def test_the_reference_is_up_to_date():
    assert TOOL["page"]() == RECORD, "run `python tools/list_api.py`"


def test_every_other_package_says_that_it_is_internal():
    for _, name, is_package in pkgutil.iter_modules(fusewright.__path__, "fusewright."):
        if is_package and name not in TOOL["GUIDES"]:
            assert "internal" in importlib.import_module(name).__doc__.lower(), name


def test_the_commands_and_their_options():
    commands = typer.main.get_command(app).commands
    options = {
        name: {x for parameter in command.params for x in parameter.opts if x.startswith("-")}
        for name, command in commands.items()
    }
    assert options == {
        "demo": set(),
        "explain": {"--target", "--output", "-o", "--torch"},
        "bench": {"--torch"},
        "graph": {"--from", "--to", "--output", "-o"},
        "info": set(),
        "cache": set(),
    }
    assert list(commands["cache"].commands) == ["clear"]


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import fusewright", "numpy llvmlite"),
        ("import fusewright.cli", "numpy llvmlite"),
        ("from fusewright import explain, jit, profile", "graphviz jinja2 rich torch typer"),
    ],
)
def test_an_import_loads_only_what_it_needs(statement, absent):
    program = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "fusewright" in loaded and not set(loaded.split()) & set(absent.split())
