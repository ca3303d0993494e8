import sys
from typing import NamedTuple

import pytest

from fusewright.cli import main


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str

    def is_told(self, status, *words):
        """Whether it failed with one line that has these words."""
        (line,) = self.errors.splitlines()
        return self.status == status and all(word in line for word in ("fusewright: ", *words))


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder, and forgets what it imports there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(*words):
        before = set(sys.modules)
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit:
            patch.setattr(sys, "argv", ["fusewright", *map(str, words)])
            patch.setattr(sys, "path", list(sys.path))
            main()
        for name in set(sys.modules) - before:
            if str(tmp_path) in str(vars(sys.modules[name]).get("__file__")):
                del sys.modules[name]
        return Outcome(exit.value.code, *capsys.readouterr())

    return run
