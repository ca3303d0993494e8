"""Runs programs. Internal.

executable  a fusion as a native function, made while `locking` lets one thread compile at a time
programs    finds its program in the disk cache, or has it planned
libraries   what a program does with the arrays of NumPy, or of another library
kernels     loads the kernels that a launch chooses from, with the `blas` that some call
engine      the native code that all programs call, on the `pool`, with the allowed `threads`
failures    how a run stops early, and `interrupts` tells Ctrl-C or a timeout from that
routine     runs guards and other short functions without the interpreter, with those in `arrays`
calculator  does the integer work of those guards, as data
loops       loads a native loop, whose stencils may run in `tiles`
pages       proves that some memory has not been written to
cuda        the same programs on a GPU, whose arrays a trace knows by their `shadows`

cache       keeps entries on disk
objects     finds machine code there or has LLVM make it, and `loader` makes it callable
startup     loads the native code that every first call needs
native      holds and loads the `.ll` files, with `system_posix.ll` or `system_windows.ll`
structs     says where the fields of Python's objects lie
stats       counts what happened, and `timing` times it for a profile
stopwatch   divides the rest of a profile's time among lines of Python
modes       keeps a mode on while any profile or report asks for it
"""
