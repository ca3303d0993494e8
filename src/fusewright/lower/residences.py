"""Checks that each tensor lives where its scheduler meant it to.

Which loops are shared follows from the dependencies, so a schedule whose loops fail to match is
still right. But its tiles then go through main memory, and it may take ten times as long.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from fusewright.ir import TensorView
from fusewright.ir.core.scalar import Symbols
from fusewright.ir.core.shapes import known_value
from fusewright.lower.buffers import Buffers
from fusewright.lower.kernel_ir import Home, Kernel, Resident
from fusewright.schedule.options import Residence
from fusewright.targets import CpuTarget

_HOMES = {
    Residence.REGISTERS: {Home.STACK},
    Residence.CACHE: {Home.STACK, Home.SCRATCH},
    Residence.TASK: {Home.STACK, Home.SCRATCH},
}


def residents_of(stated: Mapping[TensorView, Residence], buffers: Buffers) -> list[Resident]:
    residents = []
    for tensor, residence in stated.items():
        own, zero = buffers.of[tensor].buffers, tensor.fusion.size(0)
        size = sum(((x.size * x.dtype.itemsize).as_scalar(zero) for x in own), zero)
        residents.append(Resident(tensor.name, residence, own[0].home, size))
    return residents


def spills(kernel: Kernel, target: CpuTarget, values: Symbols) -> Iterator[str]:
    """A sentence for each tensor that is not where it should be, in a call with these `values`."""
    room = {
        Residence.REGISTERS: target.vector_registers * target.vector_bytes,
        Residence.CACHE: target.caches.second,
    }
    for name, residence, home, size in kernel.residents:
        wish, nbytes = f"{name} should stay in {residence.value}", known_value(size, values) or 0
        if home not in _HOMES[residence]:
            yield f"{wish}, but its loops are not its readers', so it is in the {home.value}"
        elif nbytes > room.get(residence, math.inf):
            yield f"{wish}, but has {nbytes} bytes where {room[residence]} fit"
