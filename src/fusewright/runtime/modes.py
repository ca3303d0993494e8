"""A mode of the whole process, which blocks that nest or overlap may each ask for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from fusewright.codegen.machine import LLVM_LOCK


class SharedMode:
    """It is on while any block holds it, in any thread. `apply` is told under `LLVM_LOCK`."""

    def __init__(self, apply: Callable[[bool], None]) -> None:
        self._apply, self._holders = apply, 0

    @property
    def is_on(self) -> bool:
        return self._holders > 0

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        try:
            self._count(1)
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with LLVM_LOCK:
            self._holders += change
            self._apply(self.is_on)
