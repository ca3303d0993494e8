"""Hand-written phases for the tests of the launcher and the pool."""

import ctypes
import dataclasses
import functools

import numpy as np

from fusewright.codegen.machine import compile_object
from fusewright.compile.program import steps as ir
from fusewright.ir import DType, Fusion, Layout
from fusewright.runtime.executable import Executable
from fusewright.runtime.kernels import Variant
from fusewright.runtime.libraries import ArrayLibrary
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

# The symbols are the bytes of sizes and of slots, and then those themselves.
_DESCRIBE = """
define zeroext i1 @suits(ptr %symbols) {
    ret i1 true
}

define void @describe(ptr %symbols, ptr %sizes, ptr %slots) {
    %size_bytes = load i64, ptr %symbols
    %second = getelementptr i64, ptr %symbols, i64 1
    %slot_bytes = load i64, ptr %second
    %given_sizes = getelementptr i64, ptr %symbols, i64 2
    %given_slots = getelementptr i8, ptr %given_sizes, i64 %size_bytes
    call void @llvm.memcpy.p0.p0.i64(ptr %sizes, ptr %given_sizes, i64 %size_bytes, i1 false)
    call void @llvm.memcpy.p0.p0.i64(ptr %slots, ptr %given_slots, i64 %slot_bytes, i1 false)
    ret void
}
"""

_SIGNATURE = ctypes.CFUNCTYPE(
    None, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p
)


@functools.cache
def library():
    text = "".join(_LOOP.format(name=name, body=body) for name, body in _BODIES.items())
    return load(compile_object(text + _DESCRIBE, host_target()), [*_BODIES, "suits", "describe"])


@dataclasses.dataclass(eq=False)
class OneLaunch(ArrayLibrary):
    """Turns a program that does nothing into one that launches a hand-written kernel."""

    phases: list
    scalars: list
    workspace_bytes: int
    owner: object

    def lower(self, program):
        *measures, ending = program.steps
        sizes = [self.workspace_bytes, *(int(x) for _, *sizes in self.phases for x in sizes)]
        numbers = [8 * len(sizes), 8 * len(self.scalars), *sizes, *self.scalars]
        symbols, views = tuple(map(program.fusion.size, numbers)), [x.view for x in measures]
        launch = ir.Launch(self, symbols, (), views, None)
        return dataclasses.replace(program, steps=[*measures, launch, ending])

    def loader(self):
        return self

    kernels = ("the only one",)

    def start(self, kernel):
        pass

    def close(self):
        pass

    def load(self, family, kernel):
        addresses, describe = [x[0] for x in self.phases], library().address("describe")
        return Variant(
            library().address("suits"), describe, addresses, len(self.scalars), None, self.owner
        )


def prepare_launch(phases, arrays=0, scalars=(), workspace_bytes=0, owner=None):
    """A function of so many vectors. A phase is its address, tasks, work and bytes of scratch."""
    fusion, example = Fusion(), [np.zeros(2, np.int64)] * arrays
    for _ in example:
        fusion.add_tensor_input(DType.INT64, Layout.dense([False]))
    one = OneLaunch(phases, list(scalars), workspace_bytes, owner)
    return functools.partial(Executable(fusion, example, library=one).bind(example), b"")


def increment(tasks, work_ns=LONG_NS):
    """A launch that adds one to each element of an array."""
    return prepare_launch([(library().address("increment"), tasks, work_ns, 0)], 1)


def reverse(tasks):
    """A launch that reverses an array through scratch and workspace, and so needs its barrier."""
    names = ["copy_in", "copy_out_reversed"]
    phases = [(library().address(name), tasks, LONG_NS, 8) for name in names]
    return prepare_launch(phases, 1, [tasks - 1], 8 * tasks)


def python_launch(function, tasks=1, work_ns=LONG_NS, arrays=0, scalars=(), memory=0):
    """A launch whose one phase is `function(params, begin, end, scratch)`."""
    callback = _SIGNATURE(function)
    phase = ctypes.cast(callback, ctypes.c_void_p).value, tasks, work_ns, memory
    return prepare_launch([phase], arrays, scalars, memory, callback)
