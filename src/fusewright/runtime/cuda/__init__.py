"""Runs a program on an NVIDIA GPU. Its memory and its streams are those of the arrays' library.

driver   the calls of the CUDA driver: a GPU's limits, its contexts, loading and launching
kernels  loads and launches a program's kernels, for any array library
cupy     what a program does with CuPy arrays
capture  keeps the memory that a CUDA graph of such calls uses
"""

from fusewright.runtime.cuda.kernels import CudaLoader, Device

__all__ = ["CudaLoader", "Device"]
