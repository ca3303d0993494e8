"""What lowering adds for a GPU, where a task is a block of threads.

    blocks     the shape of a block, and each thread's place in it
    placement  registers, shared memory or main memory for each stage
    body       a statement's instructions, with reductions across threads
    barriers   where threads wait for each other, and for asynchronous copies

A statement's `THREAD` axes go inside all its loops, next to the lanes. So every thread of a block
takes every loop and branch alike, and a guard that tells threads apart is a mask on one statement.
"""
