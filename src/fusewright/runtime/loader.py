"""Object files to callable code in this process, through LLVM's ORC linker."""

import ctypes
import functools
import itertools
import math
import sys
import warnings
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import llvmlite.binding as llvm

from fusewright.codegen.machine import LLVM_LOCK
from fusewright.errors import FallbackWarning, PlatformError
from fusewright.runtime.interrupts import is_interrupt

# ORC never lets a library's name be used again.
_library_numbers = itertools.count()

# A tracker's finalizer is in Python, and would swallow a Ctrl-C that came during a collection. So
# trackers are kept here, and the death of a library runs only `list.append`.
_trackers: dict[weakref.ref["Library"], llvm.ResourceTracker] = {}
_dead: list[weakref.ref["Library"]] = []


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Library:
    """Loaded code. Whoever keeps an address keeps this too, or the next `load` may unload it."""

    _tracker: llvm.ResourceTracker

    def address(self, name: str) -> int:
        """The address of one of the symbols that `load` was asked for."""
        return int(self._tracker[name])


def load(obj: bytes, names: Iterable[str], imports: Mapping[str, int] | None = None) -> Library:
    """Link the object file `obj` into this process, and look up `names` in it.

    A symbol that `obj` only declares is found in `imports`, which gives addresses by name, or else
    in the process: the C library, its mathematics and CPython.
    """
    builder = llvm.JITLibraryBuilder().add_object_img(obj).add_current_process()
    for name in names:
        builder.export_symbol(name)
    for name, address in {**_pythons_mathematics(), **(imports or {})}.items():
        builder.import_symbol(name, address)
    with LLVM_LOCK:
        while _dead:
            _trackers.pop(_dead.pop()).close()
        try:
            tracker = builder.link(_linker(), f"library{next(_library_numbers)}")
        except (OSError, RuntimeError) as error:
            if is_interrupt(error):
                raise
            raise PlatformError(f"cannot load compiled code: {error}") from None
        library = Library(tracker)
        _trackers[weakref.ref(library, _dead.append)] = tracker
        return library


def warn_of(error: PlatformError) -> None:
    """It is no fault of the caller's line. From this one, Python shows it once in a process."""
    warnings.warn(f"fusewright runs functions uncompiled: {error}", FallbackWarning, stacklevel=1)


@functools.cache
def _pythons_mathematics() -> dict[str, int]:
    """A process on Windows has several C libraries, whose results differ."""
    if sys.platform != "win32":
        return {}
    library = ctypes.CDLL("ucrtbase")
    names = (x + suffix for x in dir(math) if x[0] != "_" for suffix in ("", "f"))
    found = (x for x in names if hasattr(library, x))
    return {x: ctypes.cast(library[x], ctypes.c_void_p).value or 0 for x in found}


@functools.cache
def _linker() -> llvm.LLJIT:
    llvm.check_jit_execution()  # It names the cause, which a failed link does not.
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink puts all the sections of an object in one block. The older linker may scatter them
    # further apart than the 32-bit offsets of the small code model reach, but it is the only one
    # on Windows: see `codegen.machine`.
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")
