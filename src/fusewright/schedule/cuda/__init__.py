"""The automatic schedulers for a GPU. Internal.

    tiling      how some dimensions are spread over blocks, loops, threads and lanes
    selection   finds the dimensions as for a CPU, and picks one of these:

    pointwise   no reduction
    transpose   no reduction, but an input lies across the others
    reductions  along rows, along columns or both, and the normalizations made of them
    rows        says where a row waits from one pass over it to the next

As on a CPU, they only shape each stored tensor's loops. What is then in registers or in shared
memory, and where threads wait for each other, follows: see `fusewright.lower.threads`.
"""

from fusewright.schedule.cuda.selection import schedule_for_gpu

__all__ = ["schedule_for_gpu"]
