"""The commands and their options. Each imports what it needs when it runs, so `--help` is quick."""

import importlib.metadata
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from fusewright.cli.terminal import Mistake, check_output, progress, writing
from fusewright.errors import FusewrightError

app = typer.Typer(
    help="Fused, vectorized, parallel kernels from NumPy functions.",
    epilog="The exit status is 0, or 1 if the work fails, or 2 if the command line is wrong.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
cache = typer.Typer(help="The machine code that is kept on disk.", no_args_is_help=True)
app.add_typer(cache, name="cache")

Function = Annotated[
    str, typer.Argument(metavar="FILE.py:FUNC", help="A function, or a PyTorch model, in a file.")
]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="ARGUMENT",
        help="A random array as 'f32[4096,1024]', a saved one as x.npy, a number, or NAME=VALUE.",
        show_default=False,
    ),
]
Torch = Annotated[bool, typer.Option("--torch", help="Pass tensors. A model always gets them.")]

_TAKES_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}


def main() -> None:
    """Run the command line. A mistake, such as a bad environment variable, is told in one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Source lines may hold any character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # On Windows `f32[64,64]` would otherwise be taken for a pattern of file names.
        app(prog_name="fusewright", windows_expand_args=False)
    except (FusewrightError, OSError, MemoryError) as error:
        line = " ".join(part.strip() for part in str(error).splitlines()) or type(error).__name__
        print(f"fusewright: {line}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Mistake) else 1)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fusewright {importlib.metadata.version('fusewright')}")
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
    """Check and time a few workloads against NumPy."""
    from fusewright.cli.demo import run_demo

    run_demo()


@app.command(context_settings=_TAKES_NEGATIVE_NUMBERS)
def explain(
    function: Function,
    arguments: Arguments = None,
    target: Annotated[str, typer.Option(help="cpu, or a GPU such as cuda:sm_90.")] = "cpu",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write a .html page, or the graph as .svg or .dot."),
    ] = None,
    torch: Torch = False,
) -> None:
    """Show which lines compile, their kernels, and why those were not fused.

    fusewright explain model.py:softmax 'f32[4096,1024]' -o softmax.html
    """
    from fusewright.cli.bench import uncompiled
    from fusewright.cli.functions import load_invocation
    from fusewright.report.explain import SUFFIXES, report_on
    from fusewright.targets import named_target

    check_output(output, SUFFIXES)
    machine = named_target(target.strip().lower())
    call = load_invocation(function, arguments or [], torch)
    with progress(f"Compiling {call.name}"):
        try:
            report = report_on(call.function, call.args, call.kwargs, machine)
        except FusewrightError:
            raise
        except Exception:
            with call.blamed(), uncompiled():  # If this works, the fault is the compiler's.
                call.function(*call.args, **call.kwargs)
            raise
    if not output:
        return print(report)
    with writing(output):
        report.save(output)
    print(f"{report!r}. Wrote {output}")


@app.command(context_settings=_TAKES_NEGATIVE_NUMBERS)
def bench(function: Function, arguments: Arguments = None, torch: Torch = False) -> None:
    """Check and time a function, compiled against uncompiled.

    fusewright bench model.py:softmax 'f32[4096,1024]'
    """
    from fusewright.cli.bench import run_bench
    from fusewright.cli.functions import load_invocation

    run_bench(load_invocation(function, arguments or [], torch))


@app.command()
def graph(
    file: Annotated[
        str, typer.Argument(metavar="MODEL.onnx|MODULE.hlo", help="ONNX, or HLO text.")
    ],
    source: Annotated[
        str | None, typer.Option("--from", metavar="NAME", help="The value to start from.")
    ] = None,
    target: Annotated[
        str | None, typer.Option("--to", metavar="NAME", help="The value to end at.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also draw it, as .svg or .dot.")
    ] = None,
) -> None:
    """Summarize a graph, or list the ops between two of its values."""
    from fusewright.cli import graphs
    from fusewright.report.drawing import saved_form

    check_output(output, (".svg", ".dot"))
    with progress(f"Reading {file}"):
        model = graphs.load_model(file)
    is_whole = source is None and target is None
    exprs = model.exprs if is_whole else graphs.part_between(model, source, target)
    print(*(graphs.summary(model) if is_whole else graphs.listing(model, exprs)), sep="\n")
    if output:
        with writing(output):
            output.write_text(saved_form(graphs.draw(model, exprs), output.suffix.lower()), "utf-8")
        print(f"\nWrote {output}")


@app.command()
def info() -> None:
    """Print the targets, threads and cache in use."""
    import platform
    import shutil

    from fusewright import get_num_threads
    from fusewright.report.wording import count, size
    from fusewright.runtime.cache import cache_entries, cache_folder
    from fusewright.targets import host_target
    from fusewright.targets.cuda import ARCHITECTURES

    cpu, sizes = host_target(), [entry.stat().st_size for entry in cache_entries()]
    versions = (f"{x} {importlib.metadata.version(x)}" for x in ("fusewright", "numpy", "llvmlite"))
    facts = {
        "versions": f"{', '.join(versions)}, Python {platform.python_version()}",
        "cpu": f"{cpu.cpu}, {8 * cpu.vector_bytes}-bit vectors, {cpu.triple}",
        "targets": ", ".join(["cpu", *(f"cuda:{name}" for name in ARCHITECTURES)]),
        "threads": get_num_threads(),
        "cache": f"{cache_folder()} ({count(len(sizes), 'file')}, {size(sum(sizes))})",
        "pictures": shutil.which("dot") or "none: Graphviz's `dot` is not on PATH",
        "settings": " ".join(
            f"{x}={y}" for x, y in os.environ.items() if x.startswith("FUSEWRIGHT_")
        ),
    }
    print(*(f"{name:<10}{fact}" for name, fact in facts.items() if fact), sep="\n")


@cache.command()
def clear() -> None:
    """Delete the cached machine code, and no other file."""
    from fusewright.report.wording import count
    from fusewright.runtime.cache import cache_entries, cache_folder, clear_cache

    found = len(cache_entries())
    clear_cache()
    print(f"Deleted {count(found, 'file')} from {cache_folder()}")
