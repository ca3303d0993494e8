"""A fuzzer for speed: it looks for programs and shapes on which compiling loses.

steps        what a step of a program is
numpy_steps  NumPy's ops, writes and blocks of models
torch_steps  PyTorch's
draws        draws a program and its arrays from a seed, and lists the simpler ones next to it
timing       times one against the uncompiled code, and against the machine
jobs         what a worker process does with them
__main__     runs many, and prints the losers
"""
