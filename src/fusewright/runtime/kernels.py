"""Loads kernels, and lists those of each family where a launch can find them.

A kernel is a sequence of phases, with a barrier between them. Each is a native function

    void phase(ptr params, i64 begin, i64 end, ptr scratch)

that runs the tasks `[begin, end)`, a range that is never empty. `scratch` is private to the running
thread. `params` is an array of 8-byte slots:

    0       a status word: it starts as 0, and anything else fails the call
    1       a pointer to the workspace, which all the phases of one call share
    2...    the data pointer of each array, and then the scalar slots

Scratch and workspace are aligned to 64 bytes at least, and start with arbitrary contents.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fusewright.codegen.builder import Module
from fusewright.codegen.machine import LLVM_LOCK
from fusewright.codegen.sizes import places_of
from fusewright.compile import CompiledKernel
from fusewright.compile.kernels.families import Family
from fusewright.errors import LimitError
from fusewright.ir.core.scalar import words_of
from fusewright.runtime import stats
from fusewright.runtime.blas import matmul_loops
from fusewright.runtime.cache import object_code
from fusewright.runtime.loader import Library, load
from fusewright.runtime.locking import preparing
from fusewright.targets import Target, host_target


class Variant(NamedTuple):
    """A loaded kernel. `%Variant` in `launcher.ll` says what the fields are."""

    suits: int
    describe: int
    phases: Sequence[int]
    slot_count: int
    device: Callable[[bytes], object] | None
    owner: object
    """Of the code."""

    def takes(self, packed: bytes) -> bool:
        return bool(ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)(self.suits)(packed))


def built(text: str, target: Target) -> bytes:
    """The machine code of some kernels."""
    machine_code, is_from_disk = object_code(text, target)
    stats.count("disk_hits" if is_from_disk else "compilations")
    return machine_code


class Loader:
    """For a CPU, and for one program."""

    def __init__(self) -> None:
        self._libraries: dict[str, Library] = {}

    def load(self, kernel: CompiledKernel) -> Variant:
        code = kernel.code
        if (text := described(kernel, code.text)) not in self._libraries:
            names = ["suits", "describe", *code.phase_names]
            self._libraries[text] = load(built(text, host_target()), names, matmul_loops())
        library = self._libraries[text]
        return variant_of(kernel, library, list(map(library.address, code.phase_names)), None)


def described(kernel: CompiledKernel, text: str | None = None) -> str:
    """A module for the host that has the kernel's description, and all of another's `text`."""
    kernel.add_description(module := Module(host_target()))
    return module.text() if text is None else module.joined_to(text)


def variant_of(
    kernel: CompiledKernel,
    library: Library,
    phases: Sequence[int],
    device: Callable[[bytes], object] | None,
) -> Variant:
    slot_count = sum(words_of(scalar.dtype) for scalar in kernel.code.scalars)
    functions = library.address("suits"), library.address("describe")
    return Variant(*functions, phases, slot_count, device, library)


class KernelList:
    """A `%Family` of `launcher.ll`: a list that only grows, and that launches read with no lock."""

    def __init__(self, family: Family, loader: Loader) -> None:
        self._family, self._loader = family, loader
        self._head = (ctypes.c_int64 * 2)(0, id(self))
        self._entries: dict[CompiledKernel, tuple[Variant, object]] = {}

    @property
    def address(self) -> int:
        return ctypes.addressof(self._head)

    def add(self, kernel: CompiledKernel) -> None:
        if kernel in self._entries:
            return
        suits, describe, phases, slot_count, device, _ = variant = self._loader.load(kernel)
        fields = [self._head[0], suits, describe, len(phases), slot_count]
        fields += [id(device) if device else 0, *phases]
        entry = (ctypes.c_int64 * len(fields))(*fields)
        with LLVM_LOCK:  # Which keeps the stores to the entry before the one that publishes it.
            self._entries[kernel], self._head[0] = (variant, entry), ctypes.addressof(entry)

    def __call__(self, packed: bytes) -> None:
        """A launch has found no kernel for the symbols whose words these are."""
        with preparing():
            numbers = [
                np.frombuffer(packed, symbol.dtype.numpy, 1, 8 * place.start).item()
                for symbol, place in places_of(next(iter(self._entries)).symbols).items()
            ]
            (kernel := self._family.kernel(numbers)).check(numbers)
            self.add(kernel)
            if not self._entries[kernel][0].takes(packed):
                raise LimitError(f"the sizes {numbers} are too large for 64-bit arithmetic")
