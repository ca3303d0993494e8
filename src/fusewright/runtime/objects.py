"""Machine code for modules of LLVM IR: from the disk cache, or else from LLVM."""

from __future__ import annotations

from fusewright.codegen import machine
from fusewright.codegen.jobs import Job, Jobs
from fusewright.runtime import cache, stats
from fusewright.runtime.threads import get_num_threads
from fusewright.targets import Target, host_target


def object_code(text: str, target: Target, optimizes: bool = False) -> tuple[bytes, bool]:
    """What `compile_object` makes of a module, and whether it came from the disk."""
    if (code := cache.read(name := _name_for(text, target, optimizes))) is not None:
        return code, True
    cache.write(name, code := machine.compile_object(text, target, optimizes))
    return code, False


def counted(code: bytes, is_from_disk: bool) -> bytes:
    """For the code of a kernel or of a loop."""
    stats.count("disk_hits" if is_from_disk else "compilations")
    return code


class Batch:
    """Modules for this CPU that are compiled side by side, inside one `compiling` block."""

    def __init__(self) -> None:
        self._jobs = Jobs(get_num_threads())
        self._started: dict[str, bytes | Job] = {}

    @property
    def is_compiling(self) -> bool:
        return any(isinstance(x, Job) for x in self._started.values())

    def start(self, text: str) -> str:
        """Returns the name of its entry."""
        if (name := _name_for(text, host_target(), False)) not in self._started:
            self._started[name] = cache.read(name) or self._jobs.start(text, host_target())
        return name

    def object_code(self, name: str) -> tuple[bytes, bool]:
        if isinstance(found := self._started[name], bytes):
            return found, True
        cache.write(name, code := self._jobs.result(found))
        return code, False

    def close(self) -> None:
        """It can then be used again."""
        self._started = {}
        self._jobs.close()


def _name_for(text: str, target: Target, optimizes: bool) -> str:
    return cache.name_for(target, optimizes, text)
