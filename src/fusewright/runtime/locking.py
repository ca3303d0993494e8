"""What holds while a thread compiles."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

from fusewright import budget
from fusewright.codegen.machine import LLVM_LOCK
from fusewright.collector import collector_at_rest
from fusewright.errors import PlatformError
from fusewright.runtime.failures import CannotPrepare
from fusewright.runtime.interrupts import is_interrupt
from fusewright.runtime.loader import warn_of


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Threads compile one at a time, and a fork waits for them."""
    with LLVM_LOCK, collector_at_rest(), _interrupts_recovered():
        yield


@contextlib.contextmanager
def preparing() -> Iterator[None]:
    """As `compiling`, in the middle of a run. The caller may still be able to do without it."""
    if sys.is_finalizing():
        raise CannotPrepare from PlatformError("cannot compile while Python is shutting down")
    try:
        with compiling(), budget.charging(None):
            yield
    except (PlatformError, RecursionError) as error:
        if isinstance(error, PlatformError):
            warn_of(error)
        raise CannotPrepare from error


@contextlib.contextmanager
def _interrupts_recovered() -> Iterator[None]:
    """Python drops what a finalizer raises, and llvmlite has many. An interrupt is raised later."""
    before, thread = sys.unraisablehook, threading.get_ident()
    dropped: list[BaseException] = []

    def hook(report: sys.UnraisableHookArgs) -> None:
        if threading.get_ident() == thread and report.exc_value and is_interrupt(report.exc_value):
            dropped.append(report.exc_value)
        else:
            before(report)

    try:
        sys.unraisablehook = hook
        yield
    finally:
        sys.unraisablehook = before
        if dropped:
            raise dropped.pop()
