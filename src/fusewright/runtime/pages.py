"""Proves that some memory has not been written to, by any means, without reading it.

Linux 6.7 and later can note each page that a store reaches, be it from Python, from C or from a
system call. The process write-protects the pages through `userfaultfd`, in the mode in which the
kernel itself lifts the protection at the first store. A scan of the page tables then finds those.

That sees only what goes through this process's page tables. So memory that a file, another process
or a device may change cannot be watched. Callers take turns: nothing here has a lock.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fusewright.runtime import interrupts
from fusewright.runtime.native import after_fork

# From `linux/userfaultfd.h` and `linux/fs.h`.
_SYS_USERFAULTFD = {"x86_64": 323, "aarch64": 282}
_UFFD_USER_MODE_ONLY, _UFFD_API, _UFFD_FEATURE_WP_ASYNC = 1, 0xAA, 1 << 15
_UFFDIO_API, _UFFDIO_REGISTER, _UFFDIO_WRITEPROTECT = 0xC018AA3F, 0xC020AA00, 0xC018AA06
_UFFDIO_REGISTER_MODE_WP, _UFFDIO_WRITEPROTECT_MODE_WP = 2, 1
_PAGEMAP_SCAN, _PM_SCAN_CHECK_WPASYNC, _PAGE_IS_WRITTEN = 0xC0606610, 2, 2

_PRIVATE_MAPPING = re.compile(rb"^(\w+)-(\w+) rw-p \w+ 00:00 0 ", re.MULTILINE)

_watches: weakref.WeakSet[Watch] = weakref.WeakSet()


class _Kernel(NamedTuple):
    ioctl: Callable[..., int]
    faults: int
    page_map: int


def can_watch(spans: Sequence[tuple[int, int]]) -> bool:
    """Whether only this process's own stores can change the bytes from each start to its end."""
    if _kernel() is None:
        return False
    runs: list[list[int]] = []
    with interrupts.suppress(OSError):
        if _status("VmPin"):  # A device may store into pinned pages at any time.
            return False
        for bounds in _PRIVATE_MAPPING.findall(Path("/proc/self/maps").read_bytes()):
            low, high = (int(x, 16) for x in bounds)
            runs.append([runs.pop()[0] if runs and runs[-1][1] == low else low, high])
    return all(any(low <= start and end <= high for low, high in runs) for start, end in spans)


class Watch:
    """On a span that `can_watch` allows. Any earlier watch on one of its pages ends."""

    def __init__(self, start: int, end: int) -> None:
        first, last = -(-start // mmap.PAGESIZE) * mmap.PAGESIZE, end & -mmap.PAGESIZE
        assert first < last, "a span has at least one whole page"
        self._pages = first, last
        self._kernel: _Kernel | None = None
        for other in _watches:
            if other._pages[0] < last and first < other._pages[1]:
                other._kernel = None
        _watches.add(self)
        # The pages at its ends also hold other objects, so its bytes there are compared.
        ends = (start, first - start), (last, end - last)
        self._ends = [(ctypes.c_char * size).from_address(at) for at, size in ends]
        self._kept = [x.raw for x in self._ends]
        self._found = _words(0, 0, 0)
        results, masks = (ctypes.addressof(self._found), 1, 0), (0, _PAGE_IS_WRITTEN) * 2
        self._scan = _words(96, _PM_SCAN_CHECK_WPASYNC, first, last, 0, *results, *masks)

        kernel, pages = _kernel(), (first, last - first)
        requests = {
            _UFFDIO_REGISTER: _words(*pages, _UFFDIO_REGISTER_MODE_WP, 0),
            _UFFDIO_WRITEPROTECT: _words(*pages, _UFFDIO_WRITEPROTECT_MODE_WP),
        }
        is_on = kernel and not any(kernel.ioctl(kernel.faults, *x) for x in requests.items())
        self._kernel = kernel if is_on else None

    def is_unchanged(self) -> bool:
        """The span must still be allocated. Pages that are mapped anew count as changed."""
        kernel, (head, tail) = self._kernel, self._ends
        if kernel is None or kernel.ioctl(kernel.page_map, _PAGEMAP_SCAN, self._scan):
            return False
        return [head.raw, tail.raw] == self._kept


def _words(*values: int) -> ctypes.Array[ctypes.c_uint64]:
    return (ctypes.c_uint64 * len(values))(*values)


def _status(field: str) -> int:
    found = re.search(rf"^{field}:\s*(\d+)".encode(), Path("/proc/self/status").read_bytes(), re.M)
    return int(found[1]) if found else 0


@functools.cache
def _kernel() -> _Kernel | None:
    if sys.platform != "linux" or (number := _SYS_USERFAULTFD.get(os.uname().machine)) is None:
        return None
    library = ctypes.PyDLL(None)  # These calls are too short to let go of the GIL for.
    library.ioctl.argtypes = ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p
    faults = -1
    with interrupts.suppress(OSError):
        if not _status("Seccomp"):  # A filter may end the process for this call.
            faults = library.syscall(ctypes.c_long(number), os.O_CLOEXEC | _UFFD_USER_MODE_ONLY)
        handshake = _words(_UFFD_API, _UFFD_FEATURE_WP_ASYNC, 0)
        if faults >= 0 and not library.ioctl(faults, _UFFDIO_API, handshake):
            return _Kernel(library.ioctl, faults, os.open("/proc/self/pagemap", os.O_RDONLY))
    if faults >= 0:
        os.close(faults)
    return None


def _start_anew() -> None:
    """In a child, both files still stand for the parent's memory."""
    for watch in _watches:
        watch._kernel = None
    if _kernel.cache_info().currsize and (kernel := _kernel()):
        os.close(kernel.faults)
        os.close(kernel.page_map)
    _kernel.cache_clear()


after_fork(_start_anew)
