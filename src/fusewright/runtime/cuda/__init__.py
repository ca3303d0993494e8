"""Runs a plan on an NVIDIA GPU. Nothing here waits for the GPU, or owns memory on it.

driver   the calls of the CUDA driver: a GPU's limits, its contexts, loading and launching
program  a fusion's kernels as functions of addresses, for any array library
cupy     a plan as a function of CuPy arrays
"""

from fusewright.runtime.cuda.program import CudaProgram, Library

__all__ = ["CudaProgram", "Library"]
