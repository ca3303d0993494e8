"""Has kernels run on PyTorch's own threads.

Those spin for milliseconds after each ATen op, so a pool of ours would have to fight them for the
cores. Where PyTorch has no GNU OpenMP, our pool runs the kernels, with PyTorch's number of threads.
"""

import ctypes

import torch

from fusewright.runtime.engine import Team


def _openmp() -> "ctypes.Array[ctypes.c_void_p] | None":
    library = ctypes.CDLL(torch._C.__file__)  # A search of it goes on into what it links to.
    found = [getattr(library, name, None) for name in ("GOMP_parallel", "omp_get_thread_num")]
    addresses = [ctypes.cast(function, ctypes.c_void_p) for function in found if function]
    return (ctypes.c_void_p * 2)(*addresses) if len(addresses) == 2 else None


TEAM = Team(ctypes.c_int64(1), _openmp())


def follow_torch() -> None:
    """Take on PyTorch's number of threads. In a new thread, asking for it also sets OpenMP up."""
    TEAM.limit.value = torch.get_num_threads()
