"""The native code that every program calls: its frame, its table of calls, launches and memory."""

from __future__ import annotations

import ctypes
import functools
import sys
from dataclasses import dataclass

import numpy as np

from fusewright.codegen.machine import LLVM_LOCK
from fusewright.compile.emitting.frame import CALLS
from fusewright.compile.program.steps import Ending
from fusewright.runtime import pool, timing
from fusewright.runtime.arrays import address_of, numpy_function
from fusewright.runtime.failures import CannotPrepare, RunFailure, UnexpectedResult
from fusewright.runtime.loader import Library
from fusewright.runtime.locking import preparing
from fusewright.runtime.native import after_fork, load_native, text_with_system
from fusewright.runtime.stats import kernel_runs
from fusewright.runtime.threads import MAX_THREADS, thread_limit

_CONSTANTS = {
    # The least work that repays each of these: taking a chunk of tasks (some tens of nanoseconds),
    # handing work to a spinning thread (a microsecond), and waking a sleeping one (up to twenty).
    "chunk_work_ns": 1_000,
    "warm_thread_work_ns": 5_000,
    "cold_thread_work_ns": 40_000,
    # A shorter kernel keeps the GIL: getting it back could take far longer than the kernel.
    "long_kernel_ns": 5_000,
    "max_threads": MAX_THREADS,
    "call_count": len(CALLS),
    "calls": ", ".join(f"ptr @{name}" for name in CALLS),
    **{ending.name: ending.value for ending in Ending},
}

_EXPORTS = ("run_batch",)
_NUMPY_FUNCTIONS = "PyArray_NewFromDescr", "PyArray_Scalar", "PyArray_SetBaseObject"


@dataclass(frozen=True, slots=True)
class Team:
    """The threads that run a kernel."""

    limit: ctypes.c_int64
    """Read at each launch."""
    openmp: ctypes.Array[ctypes.c_void_p] | None = None
    """The addresses of `GOMP_parallel` and `omp_get_thread_num`. None for our own pool."""


OWN_TEAM = Team(thread_limit)


def address(name: str) -> int:
    with LLVM_LOCK:  # Two first calls at once must not load two engines.
        return _library().address(name)


def exports() -> dict[str, int]:
    """The addresses that a program's code has to be loaded with."""
    return {name: address(name) for name in _EXPORTS}


def source(platform: str) -> str:
    files = ["frame.ll", "calls.ll", "launcher.ll", "memory.ll"]
    return text_with_system(files, _CONSTANTS, platform)


@functools.cache
def _library() -> Library:
    objects = {
        "ndarray_type": np.ndarray,
        "bytes_type": bytes,
        "none": None,
        "grow_pool": _grow_pool,
        "RunFailure": RunFailure,
        "UnexpectedResult": UnexpectedResult,
    }
    library = load_native(
        source(sys.platform),
        ["method", "pool_threads", "run_in_pool", *_EXPORTS],
        imports={
            **{name: id(value) for name, value in objects.items()},
            **{name: numpy_function(name) for name in _NUMPY_FUNCTIONS},
            "new_array": address_of("new_array"),
            "take_block": address_of("borrow"),
            "give_block": address_of("give"),
            "kernel_runs": ctypes.addressof(kernel_runs),
            "is_profiling": timing.SWITCH.ctypes.data,
        },
    )
    # The engine holds the addresses of these objects, and a finalizer or a daemon thread may still
    # call it after their modules have been torn down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, objects, kernel_runs, timing.SWITCH)))
    after_fork(lambda: _store(library, "pool_threads", 0))
    return library


def _grow_pool(threads: int) -> int | None:
    """Called by a launch, so that a process whose kernels are all small has no pool.

    Returns None if the launch has to do without one.
    """
    try:
        with preparing():
            _store(_library(), "run_in_pool", pool.grow(threads))
    except CannotPrepare:
        return None
    with LLVM_LOCK:  # Which keeps the two stores in order.
        _store(_library(), "pool_threads", threads)
    return threads


def _store(library: Library, name: str, value: int) -> None:
    ctypes.c_int64.from_address(library.address(name)).value = value
