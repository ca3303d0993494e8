"""Loads a native loop, with the runtime that it calls: the `loop_*.ll` files."""

from __future__ import annotations

import ctypes
import functools
import heapq
import re
import struct
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.codegen.machine import LLVM_LOCK
from fusewright.loops import tiling, work
from fusewright.loops.emitter import Emitted
from fusewright.runtime import pool, stats, tiles
from fusewright.runtime.arrays import address_of, numpy_function
from fusewright.runtime.loader import Library, load
from fusewright.runtime.native import (
    after_fork,
    load_native,
    new_builtin,
    precompiling,
    text_with_system,
)
from fusewright.runtime.objects import counted, object_code
from fusewright.runtime.threads import get_num_threads
from fusewright.targets import host_target

FIRST_FUEL, LATER_FUEL = 2**17, 2**21
"""What a loop may burn before its first poll, at which it gives up the GIL, and between polls."""

_NUMPY_KINDS = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64
    complex64 complex128"""
KINDS: tuple[type, ...] = (
    bool,
    int,
    float,
    complex,
    str,
    *(np.dtype(x).type for x in _NUMPY_KINDS.split()),
)
"""The types of number, by their tags. A `str` is one character."""


class _Kept:
    pass


KEPT = _Kept()
"""Stands for whatever a variable had before, or for nothing if it was unbound."""

_CONSTANTS = {
    "queue": tiles.QUEUE,
    "sweep_words": tiles.SWEEP_WORDS,
    "later_fuel": LATER_FUEL,
    "most_trips": work.MOST_WORK,
    "least_queued": tiling.LEAST_WORK // 4,
    "chunk_work": work.LEAST_WORK // 10,
    "warm_thread_work": work.LEAST_WORK // 2,
    "cold_thread_work": work.LEAST_WORK * 4,
}


def load_loop(emitted: Emitted) -> Callable[..., Any]:
    """A builtin that keeps its code and its objects alive."""
    get_num_threads()  # A mistake in the environment is raised here, and not in mid-loop.
    with precompiling(source(sys.platform)):
        code = counted(*object_code(emitted.text, host_target(), optimizes=True))
    with LLVM_LOCK:
        imports = {name: _library().address(name) for name in emitted.calls}
    imports |= {name: id(value) for name, value in emitted.objects.items()}
    library = load(code, ["method"], imports)
    return new_builtin(library.address("method"), (library, emitted.objects))


@functools.cache
def quick_heaps() -> dict[tuple[Any, int], Callable[..., Any]]:
    """Stand-ins for functions of `heapq`, by those and their count of arguments. Only for lists."""
    with LLVM_LOCK:
        library = _library()
    return {
        (heapq.heappush, 2): new_builtin(library.address("push_method"), (library,)),
        (heapq.heappop, 1): new_builtin(library.address("pop_method"), (library,)),
    }


@functools.cache
def source(platform: str) -> str:
    files = [f"loop_{x}.ll" for x in ("frame", "objects", "heaps", "threads", "queue")]
    return text_with_system(files, _CONSTANTS, platform)


def _breathe() -> None:
    """To enter any Python function is to run signal handlers, and to let other threads run."""


def _find_team() -> bytes:
    return _team(get_num_threads())


@functools.cache
def _team(threads: int) -> bytes:
    is_alone = threads == 1 or sys.is_finalizing()
    return struct.pack("2q", 1, 0) if is_alone else struct.pack("2q", threads, pool.grow(threads))


@functools.cache
def _library() -> Library:
    dtypes = [np.dtype(kind) for kind in KINDS]
    table = (ctypes.c_void_p * len(dtypes))(*map(id, dtypes))
    kinds = int, float, tuple, dict, np.ndarray, np.float64, np.int64
    objects = {
        "none": None,
        "true": True,
        "false": False,
        "kept": KEPT,
        "sixty_four": 64,
        **{f"{kind.__name__}_type": kind for kind in kinds},
        "heappush": heapq.heappush,
        "heappop": heapq.heappop,
        "method_type": types.MethodType,
        "builtin_type": types.BuiltinFunctionType,
        "breathe": _breathe,
        "find_team": _find_team,
        "plan_tiles": tiles.plan,
    }
    functions = "PyArray_NewFromDescr", "PyArray_Scalar", "PyArray_SetBaseObject"
    text = source(sys.platform)
    library = load_native(
        text,
        ["push_method", "pop_method", *re.findall(r"^define \w+ @(\w+)", text, re.MULTILINE)],
        imports={
            **{name: id(value) for name, value in objects.items()},
            **{name: numpy_function(name) for name in functions},
            "new_array": address_of("new_array"),
            "dtypes": ctypes.addressof(table),
            "kernel_runs": ctypes.addressof(stats.kernel_runs),
        },
    )
    # A daemon thread may still be in a loop after these modules have been torn down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, objects, dtypes, table)))
    after_fork(_team.cache_clear)
    return library
