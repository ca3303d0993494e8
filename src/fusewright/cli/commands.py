"""The commands and their options."""

import importlib.metadata
import sys
from typing import Annotated

import typer
from rich.console import Console

from fusewright.cli.demo import run_demo
from fusewright.errors import FusewrightError

app = typer.Typer(
    help="Fused, vectorized, parallel kernels from NumPy functions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    """Run the command line. A mistake, such as a bad environment variable, is told in one line."""
    try:
        app(prog_name="fusewright")
    except FusewrightError as error:
        sys.exit(f"fusewright: {error}")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fusewright {importlib.metadata.version('fusewright')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """The options that come before a command. Each acts through its callback."""


@app.command()
def demo() -> None:
    """Compile a few workloads, check them against NumPy, and print the speed-ups."""
    run_demo(Console(highlight=False))
