"""What kernels on a GPU take from PyTorch: its allocator and its current stream."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from fusewright.runtime.cuda import Device


def launching_on(device: torch.device) -> Device:
    def allocate(size: int) -> tuple[object, int]:
        memory = torch.empty(size, dtype=torch.uint8, device=device)
        return memory, memory.data_ptr()

    stream = functools.partial(torch._C._cuda_getCurrentRawStream, device.index)
    return Device(device.index, stream, allocate)


def empty(
    device: torch.device, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def upload_number(device: torch.device, x: torch.Tensor) -> torch.Tensor:
    """A CPU tensor with no axes. A fill takes it by value, where a copy would wait for the GPU."""
    return empty(device, (), (), x.dtype).fill_(x)
