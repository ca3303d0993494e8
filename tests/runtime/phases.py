"""Hand-written phases for the tests of the launcher and the pool."""

import ctypes
import functools

import numpy as np

from fusewright.codegen.machine import compile_object
from fusewright.runtime.launch import Phase, prepare_launch
from fusewright.runtime.loader import load
from fusewright.targets import host_target

LONG_NS = 1e12  # So much work that every task is worth a thread.

# What each phase does for one %task. %mine is that task's element of the first array.
_BODIES = {
    "increment": "atomicrmw add ptr %mine, i64 1 monotonic",
    "copy_in": """
        %value = load i64, ptr %mine
        store volatile i64 %value, ptr %scratch
        %kept = load volatile i64, ptr %scratch
        %to = getelementptr i64, ptr %workspace, i64 %task
        store i64 %kept, ptr %to""",
    "copy_out_reversed": """
        %last_at = getelementptr i64, ptr %params, i64 3
        %last = load i64, ptr %last_at
        %opposite = sub i64 %last, %task
        %from = getelementptr i64, ptr %workspace, i64 %opposite
        %value = load i64, ptr %from
        store i64 %value, ptr %mine""",
}

_LOOP = """
define void @{name}(ptr %params, i64 %begin, i64 %end, ptr %scratch) {{
entry:
    %workspace_at = getelementptr ptr, ptr %params, i64 1
    %workspace = load ptr, ptr %workspace_at
    %array_at = getelementptr ptr, ptr %params, i64 2
    %array = load ptr, ptr %array_at
    br label %loop
loop:
    %task = phi i64 [ %begin, %entry ], [ %next, %loop ]
    %mine = getelementptr i64, ptr %array, i64 %task
    {body}
    %next = add i64 %task, 1
    %more = icmp slt i64 %next, %end
    br i1 %more, label %loop, label %done
done:
    ret void
}}
"""

_SIGNATURE = ctypes.CFUNCTYPE(
    None, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p
)


@functools.cache
def library():
    text = "".join(_LOOP.format(name=name, body=body) for name, body in _BODIES.items())
    return load(compile_object(text, host_target()), _BODIES)


def increment(tasks, work_ns=LONG_NS):
    """A launch that adds one to each element of an array."""
    return prepare_launch(
        [Phase(library().address("increment"), tasks, work_ns, 0)], [0], b"", 0, None
    )


def reverse(tasks):
    """A launch that reverses an array through scratch and workspace, and so needs its barrier."""
    names = ["copy_in", "copy_out_reversed"]
    phases = [Phase(library().address(name), tasks, LONG_NS, 8) for name in names]
    return prepare_launch(phases, [0], np.int64(tasks - 1).tobytes(), 8 * tasks, None)


def python_launch(function, tasks=1, work_ns=LONG_NS, arrays=0, scalars=(), memory=0):
    """A launch whose one phase is `function(params, begin, end, scratch)`."""
    callback = _SIGNATURE(function)
    phase = Phase(ctypes.cast(callback, ctypes.c_void_p).value, tasks, work_ns, memory)
    return prepare_launch(
        [phase], [0] * arrays, np.array(scalars, np.int64).tobytes(), memory, callback
    )
