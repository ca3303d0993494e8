"""All that depends on where the tensors are."""

from __future__ import annotations

import ctypes
import functools
import mmap
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.guards import _empty_strided_cpu

from fusewright.frontends.torch import cuda
from fusewright.frontends.torch.ops import LOWERINGS, convolutions, pooling, products
from fusewright.runtime.arrays import translated

_HUGE_BYTES = 2**22

_EMPTY = """def allocate(shape, strides):
  tensor = empty(shape, strides, dtype){}
  return tensor"""
_ADVICE = """
  if at_least(tensor.nbytes, huge): advise(tensor)"""


class Device(NamedTuple):
    """Kernels read the tensors that are on this device. Any others stay in ATen."""

    device: torch.device
    allocator: Callable[[torch.dtype, int | None], Callable[..., torch.Tensor]]
    """For a dtype, and the bytes if they are known, makes a tensor from its shape and strides."""
    is_gpu: bool
    lowerings: Mapping[Any, Callable[..., Any]]


def _allocator(dtype: torch.dtype, size: int | None) -> Callable[..., torch.Tensor]:
    may_be_huge = sys.platform == "linux" and (size is None or size >= _HUGE_BYTES)
    names = {"empty": _empty_strided_cpu, "dtype": dtype, "advise": _advise}
    names |= {"at_least": operator.ge, "huge": _HUGE_BYTES}
    return translated(_EMPTY.format(_ADVICE if may_be_huge else "")).bind(names)


def _advise(tensor: torch.Tensor) -> None:
    """Faults on the small pages of a large tensor cost several times the kernel that fills it."""
    start, size = (
        ctypes.c_void_p(tensor.data_ptr() & -mmap.PAGESIZE),
        ctypes.c_size_t(tensor.nbytes),
    )
    _c_library().madvise(start, size, mmap.MADV_HUGEPAGE)


_c_library = functools.cache(functools.partial(ctypes.CDLL, None))

CPU = Device(torch.device("cpu"), _allocator, False, LOWERINGS)


def device_of(examples: Sequence[Any]) -> Device:
    """The device for a graph whose nodes have these values: the first NVIDIA GPU among them."""
    for example in examples:
        if isinstance(example, torch.Tensor) and example.is_cuda and not torch.version.hip:
            return gpu_device(example.device)
    return CPU


def gpu_device(device: torch.device) -> Device:
    """Matmuls, attention, convolutions and pooling are left to ATen and its libraries."""
    left = {module.__name__ for module in (products, convolutions, pooling)}
    lowerings = {op: x for op, x in LOWERINGS.items() if x.__module__ not in left}
    return Device(
        device,
        lambda dtype, _: functools.partial(cuda.empty, device, dtype=dtype),
        True,
        lowerings,
    )
