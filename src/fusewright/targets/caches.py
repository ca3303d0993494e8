"""The sizes of a CPU's data caches."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import NamedTuple

_SYSFS = Path("/sys/devices/system/cpu/cpu0/cache")


class Caches(NamedTuple):
    """In bytes. The defaults are those of a modest core, for a system that does not tell."""

    first: int = 2**15
    second: int = 2**19
    last: int = 2**25


@functools.cache
def host_caches(folder: Path = _SYSFS) -> Caches:
    """As Linux lists them. A virtual machine may list anything, so each is kept within reason."""
    sizes = {}
    for cache in folder.glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            kind, level, size = ((cache / x).read_text().strip() for x in ("type", "level", "size"))
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) * 1024
    usual = Caches()
    return Caches(
        min(max(sizes.get(1, usual.first), 2**14), 2**17),
        min(max(sizes.get(2, usual.second), 2**18), 2**21),
        # A server's is far larger, but all its cores share it.
        min(max(sizes.get(3, usual.last), 2**23), 2**25),
    )
