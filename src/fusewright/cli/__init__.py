"""The `fusewright` command. The command is public, and this package is internal."""

from fusewright.cli.commands import main

__all__ = ["main"]
