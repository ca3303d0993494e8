"""Copies a call's arguments, so that running it changes none of them.

`copy.deepcopy` would not do. It fails on an object that holds a file, and it makes each array dense
and separate, where strides and overlap decide which kernels a call gets.
"""

from __future__ import annotations

import copyreg
import ctypes
import io
import pickle
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fusewright.errors import FusewrightError
from fusewright.frontends.numpy.python.inspection import Transparent

_ALIGNMENT = 64
_PROTOCOL = 4

_PLAIN = (
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    bytearray,
    tuple,
    list,
    dict,
    set,
    frozenset,
)
_CODE = type, FunctionType, ModuleType, Transparent, np.ufunc, np.dtype


class Copy(NamedTuple):
    value: Any
    shared: list[str]
    """The types of the objects in it that are the originals, since they cannot be copied."""


def copy_of(value: Any) -> Copy:
    try:
        (writer := _Writer(file := io.BytesIO())).dump(value)
        arrays = [x for x in writer.kept.values() if type(x) is np.ndarray]
        reader = _Reader(io.BytesIO(file.getvalue()))
        reader.kept = writer.kept | _copies(arrays)
        return Copy(reader.load(), sorted(writer.shared))
    except Exception as error:
        raise FusewrightError(
            f"cannot copy the arguments, as a report on a function with breaks must: {error!r}. "
            "`profile` marks the lines of a real call."
        ) from error


class _Reader(pickle.Unpickler):
    kept: dict[int, Any]

    def persistent_load(self, key: int) -> Any:
        return self.kept[key]


class _Writer(pickle.Pickler):
    """What it keeps out of the pickle is named by its `id`."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, _PROTOCOL)
        self.kept: dict[int, Any] = {}
        self.shared: set[str] = set()

    def persistent_id(self, value: Any) -> int | None:
        if (kind := type(value)) in _PLAIN or kind is MethodType:
            return None
        is_array = kind is np.ndarray and not value.dtype.hasobject
        if not (is_array or kind is object or issubclass(kind, _CODE)):
            # A copy's finalizer would close what the original still uses.
            parts = None if hasattr(kind, "__del__") else _reduced(value)
            if parts is None:
                self.shared.add(kind.__name__)
            elif not isinstance(parts, str):  # That would be the name of a global.
                return None
        self.kept[id(value)] = value
        return id(value)

    def reducer_override(self, value: Any) -> Any:
        is_method = type(value) is MethodType
        return (MethodType, (value.__func__, value.__self__)) if is_method else NotImplemented


def _reduced(value: Any) -> Any:
    """As `pickle` takes it apart. None if it refuses."""
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        return reduce(value) if reduce else value.__reduce_ex__(_PROTOCOL)
    except Exception:
        return None


def _copies(arrays: list[Any]) -> dict[int, Any]:
    """By the `id` of each. Those that overlap are views of one block of memory."""
    groups: list[list[Any]] = []
    end = 0
    for array in sorted((x for x in arrays if x.size), key=byte_bounds):
        low, high = byte_bounds(array)
        if low >= end:
            groups.append([])
        groups[-1].append(array)
        end = max(end, high)
    found = {}
    for group in groups:
        start, end = byte_bounds(group[0])[0], max(byte_bounds(x)[1] for x in group)
        block = np.empty(end - start + _ALIGNMENT, np.uint8)
        offset = (start - block.ctypes.data) % _ALIGNMENT
        ctypes.memmove(block.ctypes.data + offset, start, end - start)
        for x in group:
            at = offset + x.ctypes.data - start
            found[id(x)] = copy = np.ndarray(x.shape, x.dtype, block, at, x.strides)
            copy.flags.writeable = x.flags.writeable
    return found
