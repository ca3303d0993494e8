"""`fusewright demo`: a few functions, each run as plain NumPy and then under `jit`."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from fusewright import FusewrightError, explain, get_num_threads
from fusewright.cli.bench import compiled_form, matches, median_seconds
from fusewright.cli.demo_workloads import WORKLOADS
from fusewright.ir.core.dtypes import Array
from fusewright.targets import host_target


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one workload fared. Times are in seconds."""

    name: str
    schedulers: list[str]
    correct: bool
    first_call: float
    numpy: float
    compiled: float

    @property
    def speedup(self) -> float:
        return self.numpy / self.compiled


def run_demo() -> None:
    """Print a table of the workloads. Raise `FusewrightError` if any result is not NumPy's."""
    # Both read the environment, so a bad variable is reported before any work is done.
    target, threads = host_target(), get_num_threads()
    console = Console(highlight=False)
    rng = np.random.default_rng(0)
    outcomes = []
    for function, shapes in WORKLOADS:
        console.print(f"Compiling {function.__name__}", style="dim")
        arrays = [rng.standard_normal(shape, dtype=np.float32) for shape in shapes]
        outcomes.append(_measure(function, arrays))

    console.print(_table(outcomes, console.options.ascii_only))
    if wrong := [outcome.name for outcome in outcomes if not outcome.correct]:
        raise FusewrightError(f"the result differs from NumPy's for {', '.join(wrong)}")
    speedup = statistics.geometric_mean(outcome.speedup for outcome in outcomes)
    console.print(f"Every result matches NumPy's. Geometric mean speed-up: [bold]{speedup:.1f}x[/]")
    console.print(f"CPU: {target.cpu}, {8 * target.vector_bytes}-bit vectors. Threads: {threads}.")


def _measure(function: Callable[..., Array], arrays: Sequence[Array]) -> Outcome:
    compiled = compiled_form(function, strict=True)
    start = time.perf_counter()
    result = compiled(*arrays)
    first_call = time.perf_counter() - start
    return Outcome(
        name=function.__name__,
        schedulers=[kernel.scheduler for kernel in explain(function, *arrays).kernels],
        correct=matches(result, function(*arrays)),
        first_call=first_call,
        numpy=median_seconds(lambda: function(*arrays)),
        compiled=median_seconds(lambda: compiled(*arrays)),
    )


def _table(outcomes: Sequence[Outcome], is_ascii: bool) -> Table:
    # Rich's ASCII rules would make it too wide for 80 columns.
    table = Table("workload", "kernels", box=None if is_ascii else box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("first call", "NumPy", "fusewright", "speed-up"):
        table.add_column(heading, justify="right", no_wrap=True)
    for outcome in outcomes:
        table.add_row(
            outcome.name,
            "\n".join(outcome.schedulers),
            f"{outcome.first_call * 1e3:.0f} ms",
            f"{outcome.numpy * 1e3:.2f} ms",
            f"{outcome.compiled * 1e3:.2f} ms",
            f"[bold green]{outcome.speedup:.1f}x" if outcome.correct else "[bold red]wrong",
        )
    return table
