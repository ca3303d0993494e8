"""Loads kernels for a GPU. A launch works out their numbers as on a CPU, and hands them here."""

from __future__ import annotations

import ctypes
import functools
import operator
import struct
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from fusewright.compile.kernels.families import Family
from fusewright.errors import FusewrightError
from fusewright.runtime import stats
from fusewright.runtime.cuda.driver import Grid, gpu_numbered
from fusewright.runtime.kernels import Loader, Variant, described, slot_count_of, variant_of
from fusewright.runtime.loader import load
from fusewright.runtime.locking import compiling
from fusewright.runtime.objects import counted, object_code
from fusewright.targets import host_target
from fusewright.targets.cuda import WIDEST_BYTES

if TYPE_CHECKING:
    from fusewright.compile.kernels.kernels import CompiledKernel


class Device(NamedTuple):
    """What a launch needs of the library that owns the arrays."""

    number: int
    stream: Callable[[], int]
    """Gives the handle of the current stream on that device."""
    allocate: Callable[[int], tuple[object, int]]
    """Gives so many bytes: their owner, and their address. Once the owner is dropped, they may be
    used again by later work on the current stream."""


class CudaLoader(Loader):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device, self._gpu = device, gpu_numbered(device.number)
        self._ptx: dict[tuple[CompiledKernel, bool], bytes] = {}

    def start(self, kernel: CompiledKernel) -> None:
        """llvmlite makes PTX one module at a time."""

    def stored_variants(self, family: Family) -> Iterator[Variant]:
        return iter(())

    def load(self, family: Family, kernel: CompiledKernel) -> Variant:
        self._compiled(kernel, is_aligned=True)
        if (text := described(kernel)) not in self._libraries:
            code, _ = object_code(text, host_target())
            self._libraries[text] = load(code, ["suits", "describe"])
        phases, launch = [0] * len(kernel.loops.phases), functools.partial(self.launch, kernel)
        return variant_of(self._libraries[text], phases, slot_count_of(kernel), launch)

    def launch(self, kernel: CompiledKernel, packed: bytes, status: int = 0) -> None:
        """Queue the kernel, given the words of its sizes and its parameters.

        A failed check sets the 32-bit word at the address `status`, or else fails an assertion.
        """
        gpu, (_, stream, allocate), phases = self._gpu, self._device, kernel.loops.phases
        workspace_bytes, *words = struct.unpack(f"{len(packed) // 8}q", packed)
        sizes, slots = words[: 3 * len(phases)], words[3 * len(phases) + 2 :]
        parts = zip(kernel.code.phase_names, phases, sizes[::3], sizes[2::3], strict=True)
        grids = [
            Grid(name, tasks, phase.thread.extent.constant or 0, shared_bytes)
            for name, phase, tasks, shared_bytes in parts
            if phase.thread and tasks
        ]
        for grid in grids:
            gpu.check(grid)
        ptx = self._for_arrays_at(kernel, slots[: len(kernel.loops.arrays)])
        _owner, workspace = allocate(workspace_bytes) if workspace_bytes else (None, 0)
        # A pointer to the slots, and then the slots.
        parameters = (ctypes.c_int64 * (3 + len(slots)))(0, status, workspace, *slots)
        parameters[0] = ctypes.addressof(parameters) + 8
        gpu.launch(ptx, grids, stream(), ctypes.addressof(parameters))
        stats.count("kernel_runs")

    def _for_arrays_at(self, kernel: CompiledKernel, pointers: list[int]) -> bytes:
        if functools.reduce(operator.or_, pointers, 0) % WIDEST_BYTES == 0:
            return self._compiled(kernel, is_aligned=True)
        for array, pointer in zip(kernel.loops.arrays, pointers, strict=True):
            if pointer % array.dtype.itemsize:
                raise FusewrightError(
                    f"an array of {array.dtype.value} starts at {pointer:#x}, which is no "
                    f"multiple of {array.dtype.itemsize}, so a GPU cannot read it. Pass a copy"
                )
        return self._compiled(kernel, is_aligned=False)

    def _compiled(self, kernel: CompiledKernel, is_aligned: bool) -> bytes:
        if (key := (kernel, is_aligned)) not in self._ptx:
            with compiling():
                target = self._gpu.target
                code = kernel.code if is_aligned else kernel.for_unaligned_arrays(target)
                self._ptx[key] = counted(*object_code(code.text, target))
        return self._ptx[key]
