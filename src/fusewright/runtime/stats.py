"""Counts of what this process has traced, compiled and run, and the log."""

import collections
import ctypes
import dataclasses
import sys
from threading import get_ident
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from logging import Logger

Event = Literal["traces", "compilations", "disk_hits", "kernel_runs", "host_op_runs"]

kernel_runs = ctypes.c_int64()
"""Counted by the native launcher, so that a warm call runs no Python for it."""

# Each thread adds only to entries of its own, so no count is lost, and there is no lock to pay for
# or to repair after a fork.
_counts: dict[tuple[Event, int], int] = collections.defaultdict(int)


@dataclasses.dataclass(frozen=True, slots=True)
class Stats:
    """What this process had done at one moment."""

    traces: int
    """Times that a function was traced."""
    compilations: int
    """Kernels built by LLVM."""
    disk_hits: int
    """Kernels read from the disk cache instead."""
    kernel_runs: int
    """Kernel launches."""
    host_op_runs: int
    """Calls that ran outside kernels."""


def stats() -> Stats:
    """Return the counts of this process so far. The result does not change afterwards."""
    totals = {field.name: 0 for field in dataclasses.fields(Stats)}
    totals["kernel_runs"] = kernel_runs.value
    for (name, _), amount in _counts.copy().items():
        totals[name] += amount
    return Stats(**totals)


def logger() -> "Logger | None":
    """The `fusewright` logger, if it lets `INFO` through. It cannot until `logging` is imported."""
    if (logging := sys.modules.get("logging")) is None:
        return None
    log: Logger = logging.getLogger("fusewright")
    return log if log.isEnabledFor(logging.INFO) else None


def count(name: Event, amount: int = 1) -> None:
    """Add `amount` to the count called `name`."""
    _counts[name, get_ident()] += amount
