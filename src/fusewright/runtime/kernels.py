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

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fusewright.codegen.builder import Module
from fusewright.codegen.machine import LLVM_LOCK
from fusewright.codegen.sizes import places_of
from fusewright.compile.kernels.families import Family
from fusewright.errors import LimitError
from fusewright.ir.core.scalar import words_of
from fusewright.runtime import cache
from fusewright.runtime.blas import matmul_loops
from fusewright.runtime.loader import Library, load
from fusewright.runtime.locking import preparing
from fusewright.runtime.objects import Batch, counted
from fusewright.targets import host_target

if TYPE_CHECKING:
    from fusewright.compile.kernels.kernels import CompiledKernel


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


class StoredVariant(NamedTuple):
    """All that it takes to load a variant. The disk cache lists these for each family."""

    name: str
    """That of the entry with its machine code."""
    phase_names: Sequence[str]
    slot_count: int


class Loader:
    """For a CPU, and for one program."""

    def __init__(self) -> None:
        self._batch = Batch()
        self._names: dict[CompiledKernel, str] = {}
        self._libraries: dict[str, Library] = {}

    def start(self, kernel: CompiledKernel) -> None:
        """Have LLVM work on a kernel that `load` is likely to be given."""
        if kernel not in self._names:
            self._names[kernel] = self._batch.start(described(kernel, kernel.code.text))

    def close(self) -> None:
        """Forget the kernels that were started. It can then be used again."""
        self._names = {}
        self._batch.close()

    def load(self, family: Family, kernel: CompiledKernel) -> Variant:
        self.start(kernel)
        stored = StoredVariant(self._names[kernel], kernel.code.phase_names, slot_count_of(kernel))
        if stored.name not in self._libraries:
            self._link(stored, counted(*self._batch.object_code(stored.name)))
        if family.fusion.is_complete and not family.schedule:
            cache.add_record(_name_for(family), stored)
        return self._variant(stored)

    def stored_variants(self, family: Family) -> Iterator[Variant]:
        """The family's variants that any process has compiled, the newest first."""
        if family.schedule:
            return
        for record in cache.records(_name_for(family)):
            stored = StoredVariant(*record)
            if stored.name not in self._libraries and (code := cache.read(stored.name)):
                self._link(stored, counted(code, is_from_disk=True))
            if stored.name in self._libraries:
                yield self._variant(stored)

    def _link(self, stored: StoredVariant, code: bytes) -> None:
        names = ["suits", "describe", *stored.phase_names]
        self._libraries[stored.name] = load(code, names, matmul_loops())

    def _variant(self, stored: StoredVariant) -> Variant:
        library = self._libraries[stored.name]
        phases = list(map(library.address, stored.phase_names))
        return variant_of(library, phases, stored.slot_count, None)


def _name_for(family: Family) -> str:
    return cache.name_for("family", family.target, family.orders, family.fusion.text)


def described(kernel: CompiledKernel, text: str | None = None) -> str:
    """A module for the host that has the kernel's description, and all of another's `text`."""
    kernel.add_description(module := Module(host_target()))
    return module.text() if text is None else module.joined_to(text)


def slot_count_of(kernel: CompiledKernel) -> int:
    return sum(words_of(scalar.dtype) for scalar in kernel.code.scalars)


def variant_of(
    library: Library,
    phases: Sequence[int],
    slot_count: int,
    device: Callable[[bytes], object] | None,
) -> Variant:
    functions = library.address("suits"), library.address("describe")
    return Variant(*functions, phases, slot_count, device, library)


class KernelList:
    """A `%Family` of `launcher.ll`: a list that only grows, and that launches read with no lock.

    It starts with the kernels that the family has, which are none if that came from the disk cache.
    """

    def __init__(self, family: Family, loader: Loader) -> None:
        self._family, self._loader = family, loader
        self._head = (ctypes.c_int64 * 2)(0, id(self))
        self._entries: list[tuple[Variant, object]] = []
        for kernel in family.kernels:
            self._add(loader.load(family, kernel))

    @property
    def address(self) -> int:
        return ctypes.addressof(self._head)

    def _add(self, variant: Variant) -> None:
        suits, describe, phases, slot_count, device, _ = variant
        fields = [self._head[0], suits, describe, len(phases), slot_count]
        fields += [id(device) if device else 0, *phases]
        self._entries.append((variant, entry := (ctypes.c_int64 * len(fields))(*fields)))
        with LLVM_LOCK:  # Which keeps the stores to the entry before the one that publishes it.
            self._head[0] = ctypes.addressof(entry)

    def __call__(self, packed: bytes) -> None:
        """A launch has found no kernel for the symbols whose words these are."""
        with preparing():
            if any(variant.takes(packed) for variant, _ in self._entries):
                return  # Another thread has been quicker.
            stored = (x for x in self._loader.stored_variants(self._family) if x.takes(packed))
            self._add(next(stored, None) or self._compiled(packed))

    def _compiled(self, packed: bytes) -> Variant:
        numbers = [
            np.frombuffer(packed, symbol.dtype.numpy, 1, 8 * place.start).item()
            for symbol, place in places_of(self._family.fusion.build().symbols).items()
        ]
        (kernel := self._family.kernel(numbers)).check(numbers)
        with contextlib.closing(self._loader) as loader:
            variant = loader.load(self._family, kernel)
        if not variant.takes(packed):
            raise LimitError(f"the sizes {numbers} are too large for 64-bit arithmetic")
        return variant
