"""A scheduled fusion becomes kernel IR: loops, guards, buffers and addresses. Internal.

statements    each stage's loops, as they will run
packing       whole tiles for packed tensors
nest          which statements share which loops
buffers       where each stage is stored, and at what address
accumulators  the state of a reduction
body          the instructions of one statement
sequential    those of a scan, a scatter or a compaction
guards        where guards are tested, and where they need not be
prefetching   the next row or panel, for arrays in main memory
weaving       interleaved stores as one
residences    whether each tensor lives where its scheduler meant it to
threads       what a GPU adds to those
lowering      puts those together
kernel_ir     is the result, and `printing` its text
"""

from fusewright.lower.lowering import lower

__all__ = ["lower"]
