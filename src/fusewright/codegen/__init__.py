"""Kernel IR becomes LLVM IR, and that becomes machine code. Internal.

emitter    LLVM instructions as text
builder    adds the math library and the casts to it, and gathers functions in a module
scopes     loops and branches; computes each value once, outside the loops that it can be
indices    index expressions and conditions
sizes      arithmetic on sizes
memory     loads and stores
lanes      totals across the lanes of a vector, and bisection
blas       a small product, by NumPy's BLAS
slots      where a kernel finds its arguments
kernel     puts those together
cuda       what a GPU does otherwise
machine    calls LLVM, and `jobs` does so on several cores

`math`, `complexes` and `halves` are the vector code of functions and of the types that LLVM lacks.
"""
