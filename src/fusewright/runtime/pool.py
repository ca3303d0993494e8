"""The Python side of the thread pool. `pool.ll` is the pool itself, and explains it."""

import ctypes
import functools
import sys

from fusewright.codegen.machine import LLVM_LOCK
from fusewright.runtime.loader import Library
from fusewright.runtime.native import after_fork, load_native, text_with_system
from fusewright.runtime.threads import MAX_THREADS

_CONSTANTS = {
    "idle": 0,
    "invited": 1,
    "working": 2,
    "awaited": 3,
    "asleep": 4,
    "max_threads": MAX_THREADS,
    # Waking a thread takes tens of microseconds, so it pays to spin for a few times that.
    "worker_spin_ns": 200_000,
    "caller_spin_ns": 100_000,
    "yield_interval_ns": 5_000,
}


def grow(threads: int) -> int:
    """Make the pool `threads` strong, counting the caller. Return the address of `@run_in_pool`.

    If the system refuses to start so many threads, the pool works with those that it has.
    """
    assert threads <= MAX_THREADS
    with LLVM_LOCK:  # Two calls at once must not load two pools, or give two workers one seat.
        library = _library()
        ctypes.PYFUNCTYPE(None, ctypes.c_int64)(library.address("grow"))(threads)
    return library.address("run_in_pool")


def source(platform: str) -> str:
    """The pool's LLVM IR, for a value of `sys.platform`."""
    return text_with_system(["pool.ll"], _CONSTANTS, platform)


@functools.cache
def _library() -> Library:
    # Workers run this code until the process ends, so it is never unloaded: the cache keeps it,
    # and llvmlite frees nothing once the interpreter is shutting down.
    names = ["run_in_pool", "grow", "forget_threads"]
    library = load_native(source(sys.platform), names)
    after_fork(ctypes.PYFUNCTYPE(None)(library.address("forget_threads")))
    return library
