"""Loading the parts of the runtime that are written in LLVM IR: the `.ll` files beside this one."""

import contextlib
import ctypes
import os
import string
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fusewright.runtime import structs
from fusewright.runtime.loader import Library, load
from fusewright.runtime.objects import Batch, object_code
from fusewright.targets import host_target

_OFFSETS = {
    "type_offset": structs.TYPE,
    "data_offset": structs.ARRAY_DATA,
    "tuple_items": structs.TUPLE_ITEMS,
    "bytes_data": structs.BYTES_ITEMS,
}

_compiled: dict[str, bytes] = {}

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))

as_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
    ("PyInstanceMethod_New", ctypes.pythonapi)
)
"""Wraps a builtin so that, in a class, it is bound to an instance as a Python function is."""


def native_text(filenames: Iterable[str], constants: Mapping[str, object] | None = None) -> str:
    """One module made of `.ll` files, in which `$name` stands for `constants[name]`."""
    probe = np.empty(1)
    data = ctypes.c_void_p.from_address(id(probe) + structs.ARRAY_DATA)
    assert data.value == probe.ctypes.data
    source = "\n".join(Path(__file__).with_name(name).read_text("utf-8") for name in filenames)
    return string.Template(source).substitute({**_OFFSETS, **(constants or {})})


def text_with_system(
    filenames: Iterable[str], constants: Mapping[str, object], platform: str
) -> str:
    """`native_text`, with the clock and the rest that depend on the value of `sys.platform`."""
    if platform == "win32":
        return native_text([*filenames, "system_windows.ll"], {**constants, "c_long": "i32"})
    system = {"c_long": "i64", "monotonic_clock": time.CLOCK_MONOTONIC}
    return native_text([*filenames, "system_posix.ll"], {**constants, **system})


@contextlib.contextmanager
def precompiling(*texts: str) -> Iterator[bool]:
    """Have other cores compile these for `load_native`, while the block does something else.

    It goes inside `compiling`, and tells the block whether the disk cache lacks any of them.
    """
    with contextlib.closing(Batch()) as batch:
        names = {text: batch.start(text) for text in texts if text not in _compiled}
        yield batch.is_compiling
        _compiled.update((text, batch.object_code(name)[0]) for text, name in names.items())


def load_native(
    text: str, names: Iterable[str], imports: Mapping[str, int] | None = None
) -> Library:
    """Compile and `load` the result of `native_text`."""
    return load(_compiled.get(text) or object_code(text, host_target())[0], names, imports)


def new_builtin(method: int, state: tuple[Any, ...]) -> Callable[..., Any]:
    """A builtin function, from the address of a `PyMethodDef`. It gets `state` as its `self`."""
    builtin: Callable[..., Any] = _new_builtin(method, state, None)
    return builtin


def after_fork(repair: Callable[[], object]) -> None:
    """Have `repair` called in each child that this process forks. Windows has no fork."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=repair)
