"""Kernel IR becomes LLVM IR, and that becomes machine code. Internal.

builder    LLVM IR as text
scopes     loops and branches; computes each value once, outside the loops that it can be
indices    index expressions and conditions
memory     loads and stores
slots      where a kernel finds its arguments
kernel     puts those together
cuda       what a GPU does otherwise
machine    calls LLVM

`math`, `complexes` and `halves` are the vector code of functions and of the types that LLVM lacks.
"""
