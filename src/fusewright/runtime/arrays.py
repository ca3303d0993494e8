"""What routines do with ndarrays, and the pool that large ones get their memory from.

For a large array, the page faults of fresh memory cost more than the kernel that fills it. So such
an array is made under a NumPy memory handler of ours. It is an ordinary array that owns its data,
and when it dies the pool keeps the memory for the next. `arrays.ll` and `blocks.ll` are the code.
"""

import contextlib
import ctypes
import functools
import operator
import struct
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from fusewright.codegen.machine import LLVM_LOCK
from fusewright.errors import PlatformError
from fusewright.runtime.calculator import OPCODES
from fusewright.runtime.loader import Library
from fusewright.runtime.native import after_fork, load_native, native_text
from fusewright.runtime.routine import Primitive, Routine

DEFAULT_POOL_LIMIT = 2**29
MIN_POOLED_BYTES = 2**14
_MAX_BLOCKS = 128
_CONSTANTS = {
    "max_blocks": _MAX_BLOCKS,
    "min_pooled_bytes": MIN_POOLED_BYTES,
    "borrowing_ratio": 8,
    "max_unswept_bytes": 2**24,  # So little is not worth a thread.
    "handler_name": "fusewright" + r"\00" * 117,
}

# Positions in the table of NumPy's C API, which its ABI fixes.
_NUMPY_API = {
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_SetBaseObject": 282,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_DefaultHandler": 306,
}
_CAPSULE_NAME = b"mem_handler"

_limit = ctypes.c_int64(DEFAULT_POOL_LIMIT)
sweep_ms = ctypes.c_int64(5000)
"""A block goes back to the system once it has been idle for between one and two times this."""
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


on_lower_limit: list[Callable[[], object]] = []
"""Each frees other memory that counts against the pool's limit."""


def set_pool_limit(nbytes: int) -> None:
    """Keep at most so many bytes of freed arrays for reuse. 0 gives them all back, and keeps none.

    The default is 512 MiB. What stays unused for ten seconds goes back by itself.
    Packed copies of PyTorch's weights may take half as much again.
    """
    if (nbytes := operator.index(nbytes)) < 0:
        raise ValueError(f"the pool's limit cannot be negative, but is {nbytes}")
    is_lower, _limit.value = nbytes < _limit.value, min(nbytes, 2**62)
    if is_lower:
        for release in on_lower_limit:
            release()
    with contextlib.suppress(PlatformError):  # Then nothing is kept.
        try_shrink = ctypes.PYFUNCTYPE(ctypes.c_bool, ctypes.c_int64)(address_of("try_shrink"))
        while not try_shrink(_limit.value):
            time.sleep(0)


def pool_limit() -> int:
    return _limit.value


def form_of(shape: Sequence[int], strides: Sequence[int]) -> bytes:
    """A shape and its strides, as `is_like` takes them."""
    return struct.pack(f"{1 + 2 * len(shape)}q", len(shape), *shape, *strides)


def address_of(name: str) -> int:
    with LLVM_LOCK:  # Two first calls at once must not load two pools.
        return _library().address(name)


_PRIMITIVES = {
    # is_like(x, form, dtype): whether x is an ndarray, and no subclass, of this form and dtype.
    "is_like": Primitive(functools.partial(address_of, "is_like"), is_test=True),
    # is_array(x, rank, dtype): the same, for any shape and strides.
    "is_array": Primitive(functools.partial(address_of, "is_array"), is_test=True),
    # evaluate(code, constants, *objects): see `calculator`.
    "evaluate": Primitive(functools.partial(address_of, "evaluate")),
    # byte_bounds(x, itemsize): two words, with the addresses at which x begins and ends.
    "byte_bounds": Primitive(functools.partial(address_of, "byte_bounds")),
    # are_apart(x, itemsize of x, y, itemsize of y): whether one ends before the other begins.
    "are_apart": Primitive(functools.partial(address_of, "are_apart"), is_test=True),
}


@functools.lru_cache(maxsize=512)
def translated(text: str) -> Routine:
    """A routine that may call the primitives above."""
    return Routine(text, _PRIMITIVES)


@functools.cache
def load_routines() -> None:
    """Load the code that all routines need. Raises `PlatformError` if this machine cannot."""
    translated("def probe(x, dtype): return is_array(x, 0, dtype)")


def guard_primitives() -> dict[str, Callable[..., object]]:
    """The primitives that have no effects, as functions that Python can call."""
    names = "is_like", "is_array", "evaluate", "byte_bounds", "are_apart"
    return {name: functools.partial(_call_primitive, name) for name in names}


def _call_primitive(name: str, *operands: object) -> object:
    parameters = ", ".join(f"x{at}" for at in range(len(operands)))
    return translated(f"def call({parameters}): return {name}({parameters})").bind({})(*operands)


def source(platform: str) -> str:
    system = "blocks_windows.ll" if platform == "win32" else "blocks_posix.ll"
    return native_text(["arrays.ll", "calculator.ll", "blocks.ll", system], _CONSTANTS | OPCODES)


def numpy_function(name: str) -> int:
    """The address of an entry of NumPy's C API."""
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    api = ctypes.cast(_pointer_of(capsule, None), ctypes.POINTER(ctypes.c_void_p))
    return int(api[_NUMPY_API[name]])


@functools.cache
def _library() -> Library:
    default_handler = ctypes.py_object.from_address(numpy_function("PyDataMem_DefaultHandler"))
    names = ["new_array", "take", "borrow", "give", "try_shrink", "forget_blocks", "kept_bytes"]
    capsules = {"taking": "taking_capsule", "borrowing": "borrowing_capsule"}
    library = load_native(
        source(sys.platform),
        [*_PRIMITIVES, *names, *capsules, *capsules.values()],
        imports={
            "ndarray_type": id(np.ndarray),
            "none": id(None),
            "limit": ctypes.addressof(_limit),
            "sweep_ms": ctypes.addressof(sweep_ms),
            "default_handler": _pointer_of(default_handler.value, _CAPSULE_NAME),
            **{x: numpy_function(x) for x in ("PyArray_NewFromDescr", "PyDataMem_SetHandler")},
        },
    )
    handlers = [_new_capsule(library.address(name), _CAPSULE_NAME, None) for name in capsules]
    for name, handler in zip(capsules.values(), handlers, strict=True):
        ctypes.c_void_p.from_address(library.address(name)).value = id(handler)
    # An array may die, and the sweeper wake, after these modules have been torn down.
    kept = library, handlers, _CAPSULE_NAME, _limit, sweep_ms
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    after_fork(ctypes.PYFUNCTYPE(None)(library.address("forget_blocks")))
    return library
