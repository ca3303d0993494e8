"""The program IR: all that one call does, for every size. Sizes are `Scalar`s of one fusion.

views         buffers, and the strided views of them that steps are given
steps         the kinds of step, each with its effect and the buffers that it touches
program       a sequence of steps as a `Graph`, and what each was planned from
verification  checks that nothing can fail between two stores into the inputs
printing      a program as text
serialization a program as data, for the disk cache
"""
