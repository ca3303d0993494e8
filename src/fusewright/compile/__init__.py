"""A fusion becomes a program, and the program one native function. Nothing runs here. Internal.

kernels   compiles each segment
program   is the IR above `Fusion`: launches, host calls, copies, loops, branches and exits
planning  decides all that happens around the kernels: their arrays, their sizes and their order
emitting  writes a program as native code

A program that is read from disk needs neither `planning` nor `kernels.kernels`, which import the
other stages. So nothing that it does need may import those.
"""
