"""How many threads a kernel may use."""

import ctypes
import math
import operator
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from fusewright.errors import FusewrightError
from fusewright.runtime import interrupts

MAX_THREADS = 512

thread_limit = ctypes.c_int64()
"""Read by the native launcher on every call. It is 0 until it is first set or asked for."""


def get_num_threads() -> int:
    """Return the most threads that a kernel may use, counting the one that calls it.

    The default is `FUSEWRIGHT_NUM_THREADS`, else `OMP_NUM_THREADS`, else the number of CPUs that
    the process's affinity and its cgroup's quota allow, leaving out a CPU's slow cores.
    """
    if not thread_limit.value:
        set_num_threads(_threads_from_environment(os.environ) or _available_cpus())
    return thread_limit.value


def set_num_threads(n: int) -> None:
    """Let every later kernel call use at most `n` threads. Results do not depend on `n`.

    A number above 512 counts as 512.
    """
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {n!r}")
    if n < 1:
        raise ValueError(f"the number of threads must be at least 1, not {n}")
    thread_limit.value = min(operator.index(n), MAX_THREADS)


def _threads_from_environment(environment: Mapping[str, str]) -> int | None:
    if text := environment.get("FUSEWRIGHT_NUM_THREADS"):
        threads = _positive_integer(text)
        if threads is None:
            raise FusewrightError(
                f"FUSEWRIGHT_NUM_THREADS must be a positive integer, not {text!r}"
            )
        return threads
    # OpenMP's variable lists a count for each level of nesting. It may have been set for another
    # library's sake, so a value that means nothing here is passed over.
    return _positive_integer(environment.get("OMP_NUM_THREADS", "").split(",")[0])


def _positive_integer(text: str) -> int | None:
    return int(text) if text.strip().isdecimal() and int(text) > 0 else None


def _available_cpus() -> int:
    """Every phase ends when its last task does, so one task on a slow core holds up the rest."""
    if hasattr(os, "sched_getaffinity"):
        root = Path("/")
        return min([_fast_cpus(root, os.sched_getaffinity(0)), *_cgroup_quotas(root)])
    performance_cpus = _sysctl(b"hw.perflevel0.logicalcpu") if sys.platform == "darwin" else 0
    return performance_cpus or os.cpu_count() or 1


def _fast_cpus(root: Path, cpus: Iterable[int]) -> int:
    """How many have at least half the capacity of the fastest. Linux may give no capacities."""
    folder = root / "sys/devices/system/cpu"
    capacities = [int(_read(folder / f"cpu{cpu}/cpu_capacity") or 0) for cpu in cpus]
    fastest = max(capacities)
    return sum(2 * capacity >= fastest for capacity in capacities)


def _sysctl(name: bytes) -> int:
    """A 32-bit setting of macOS, or 0 if this release or this CPU lacks it."""
    value = ctypes.c_int32()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    sysctlbyname = ctypes.CDLL(None).sysctlbyname
    sysctlbyname(name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def _cgroup_quotas(root: Path) -> Iterator[int]:
    """The CPU quotas, rounded up, of this process's cgroup and of those above it."""
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # Version 2 has one tree, and version 1 has one for each controller.
            tree, filenames = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            tree, filenames = mount / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            match " ".join(_read(tree / folder / name) for name in filenames).split():
                case [quota, period] if quota.isdecimal():  # No quota reads "max" or "-1".
                    yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    """The text of a file, or none if this system has no such file to read."""
    with interrupts.suppress(OSError):
        return path.read_text()
    return ""
