"""All that depends on where the tensors are."""

from __future__ import annotations

import ctypes
import functools
import mmap
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.guards import _empty_strided_cpu

from fusewright.frontends.torch import cuda
from fusewright.frontends.torch.ops import LOWERINGS, products
from fusewright.frontends.torch.threads import TEAM
from fusewright.ir import Fusion
from fusewright.runtime.cuda import CudaProgram
from fusewright.runtime.program import Program

_HUGE_BYTES = 2**22


class Device(NamedTuple):
    """Kernels read the tensors that are on this device. Any others stay in ATen."""

    device: torch.device
    program: Callable[[Fusion], Program]
    """What compiles a fusion. Its launches take the addresses of tensors."""
    allocator: Callable[[int], Callable[..., torch.Tensor]]
    """For a size in bytes, what makes a tensor from its shape, strides and dtype."""
    has_pool: bool
    """Whether what only kernels see can be an ndarray from our pool."""
    lowerings: Mapping[Any, Callable[..., Any]]


def _allocator(size: int) -> Callable[..., torch.Tensor]:
    """Faults on the small pages of a large tensor cost several times the kernel that fills it."""
    if sys.platform != "linux" or size < _HUGE_BYTES:
        return _empty_strided_cpu  # type: ignore[no-any-return]
    advise = ctypes.CDLL(None).madvise
    advise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def empty(*form: Any) -> torch.Tensor:
        tensor = _empty_strided_cpu(*form)
        advise(tensor.data_ptr() & -mmap.PAGESIZE, size, mmap.MADV_HUGEPAGE)
        return tensor

    return empty


CPU = Device(
    torch.device("cpu"), functools.partial(Program, team=TEAM), _allocator, True, LOWERINGS
)


def device_of(examples: Sequence[Any]) -> Device:
    """The device for a graph whose nodes have these values: the first NVIDIA GPU among them."""
    for example in examples:
        if isinstance(example, torch.Tensor) and example.is_cuda and not torch.version.hip:
            return gpu_device(example.device)
    return CPU


def gpu_device(device: torch.device) -> Device:
    """Matmuls and attention are left to the libraries that ATen calls."""

    def program(fusion: Fusion) -> Program:
        return CudaProgram(fusion, cuda.library_of(device))

    lowerings = {op: x for op, x in LOWERINGS.items() if x.__module__ != products.__name__}
    return Device(
        device, program, lambda _: functools.partial(cuda.empty, device), False, lowerings
    )
