"""What code generation does otherwise for an NVIDIA GPU. Arithmetic is written as for a CPU.

sizes   what the sizes of a call allow: wide accesses, and indices of 32 bits
memory  loads, stores, copies and shuffles, as PTX instructions
kernel  each phase as a kernel
"""
