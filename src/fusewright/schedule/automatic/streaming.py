"""What changes when a kernel's arrays are too large for any cache.

An ordinary store first fetches the line that it is about to overwrite. If the result will not stay
in the cache, that is a third of a copy's traffic, for nothing. A *streamed* store skips the fetch,
but it is slow unless whole lines are written one after another.
"""

from __future__ import annotations

from fusewright.ir import Fusion, vector_width
from fusewright.schedule.automatic.loops import Loops
from fusewright.schedule.automatic.problem import Problem
from fusewright.schedule.tuning import stream

_MIN_RUN_BYTES = 1024
_MIN_VECTOR_BYTES = 16


def exceeds_cache(problem: Problem) -> bool:
    largest = problem.largest(list(loops.axes) for loops in problem.stages)
    return problem.is_positive(largest - _least_elements(problem) + 1)


def stream_results(problem: Problem) -> None:
    """Stream those that are large, are written in long runs, and are not read again."""
    fusion, least = problem.fusion, _least_elements(problem)
    read = {element.tensor for loops in problem.stages for element in loops.stage.reads}
    for loops in problem.stages:
        if loops.tensor not in read and _can_stream(fusion, loops):
            size = loops.tensor.dtype.itemsize
            run_excess = loops.kept[-1].extent * size - _MIN_RUN_BYTES
            excess = run_excess.at_most(problem.count(loops.kept) - least)
            if problem.is_positive(excess + 1):
                stream(loops.tensor)


def _least_elements(problem: Problem) -> int:
    """How many elements of the kernel's widest array fill the cache."""
    fusion = problem.fusion
    tensors = *fusion.inputs, *fusion.results, *fusion.effects
    return problem.target.caches.last // max(tensor.dtype.itemsize for tensor in tensors)


def _can_stream(fusion: Fusion, loops: Loops) -> bool:
    tensor = loops.tensor
    return (
        tensor in fusion.results
        and tensor not in fusion.overlapping
        and not loops.reduced
        and loops.is_in_order
        and not any(axis in tensor.strides for axis in tensor.allocation_domain[-1:])
        and vector_width(tensor) * tensor.dtype.itemsize >= _MIN_VECTOR_BYTES
    )
