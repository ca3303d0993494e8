"""Where a row waits while a normalization goes over it several times.

A short row is in registers: its loop is unrolled, and each element is loaded once. A longer one is
copied to shared memory, and a still longer one is read again. In both of those cases, what has been
computed from it is computed again, since there is no room to keep that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import Variable, iterations, variables_of
from fusewright.analysis.stages import Element, Stage, Stages, aligned_loops, edges_of
from fusewright.ir import Memory, TensorView
from fusewright.schedule.automatic.dimensions import memory_order
from fusewright.schedule.automatic.transpose import whole_views
from fusewright.schedule.cuda.tiling import Problem, loop_count
from fusewright.schedule.inlining import inline

MAX_ROW_THREADS = 512
"""Each thread of such a block can have 128 registers."""

_ROW_WORDS = 64  # Of those, how many may hold the row.
_MAX_THREAD_ELEMENTS = 32
_RESERVED_BYTES = 16 * 1024  # For the reductions.

MAX_CHUNK_ELEMENTS = 8192
"""What one step of the loop along a row covers, and so what the last can leave unused."""


def elements_in_registers(stages: Sequence[Stage], kept: frozenset[Variable]) -> int:
    """How many elements of a row each thread can hold. It is a power of two."""
    long = [stage for stage in stages if set(stage.loops.values()) > kept]
    held = {stage.tensor for stage in long if not stage.reduced and stage.tensor.uses}
    held.update(x.tensor for x in _read_twice(long))
    words = max(_words(held), _words(inputs_of_rows(stages, kept)))
    most = min(_ROW_WORDS // max(words, 1), _MAX_THREAD_ELEMENTS)
    return 1 << max(most.bit_length() - 1, 0)


def inputs_of_rows(stages: Sequence[Stage], kept: frozenset[Variable]) -> set[TensorView]:
    """Those that vary along a row. The assembler starts all their loads before the first pass."""
    reads = (x for stage in stages for x in stage.reads if x.tensor.op is None)
    return {x.tensor for x in reads if not kept.issuperset(variables_of(x.position))}


def recompute_rows(stages: Sequence[Stage], kept: frozenset[Variable]) -> None:
    """Inline the rows that each pass reads just where it stands."""
    for stage in stages:
        reads = [x for other in stages for x in other.reads if x.tensor is stage.tensor]
        if set(stage.loops.values()) > kept and all(x == stage.own for x in reads):
            inline(stage.tensor)


def rows_in_shared_memory(problem: Problem, indexer: Indexer, stages: Stages) -> list[TensorView]:
    """New copies of the inputs, if their rows are too long for registers and fit shared memory."""
    first = next(stage for stage in stages.values() if stage.reduced)
    if not first.kept or first.kept.issuperset(memory_order(stages)[-1:]):
        return []
    zero = problem.fusion.size(0)
    length = iterations(first.reduced).as_scalar(zero)
    each = elements_in_registers(list(stages.values()), first.kept)
    if problem.fits(length, each * MAX_ROW_THREADS):
        return []
    passes = [x for x in stages.values() if set(x.loops.values()) == first.kept | first.reduced]
    views = {source: view for stage in passes for view, source in whole_views(stage)}
    tensors = list(dict.fromkeys(view.tensor for view in views.values()))
    if not tensors or len(tensors) < len(views) or not _is_by_rows(indexer, stages, first, views):
        return []
    room = problem.target.shared_bytes - _RESERVED_BYTES
    most = room // sum(tensor.dtype.itemsize for tensor in tensors) - MAX_CHUNK_ELEMENTS
    if not problem.fits(length, most):
        return []
    return [tensor.cache_after().set_memory(Memory.SHARED) for tensor in tensors]


def _is_by_rows(
    indexer: Indexer, stages: Stages, first: Stage, sources: Collection[Element]
) -> bool:
    """Whether one block can do all that is done with a row of the `sources`, and with no other."""
    rows, inputs = first.kept, {source.tensor for source in sources}
    ours = [x for x in stages.values() if x.kept == rows or (x.kept > rows and not x.reduced)]
    reads = [(x, stage) for stage in stages.values() for x in stage.reads if x.tensor in inputs]
    return all(x in sources and stage in ours for x, stage in reads) and all(
        consumer in ours and aligned_loops(indexer, producer, consumer) >= rows
        for producer, consumer in edges_of(stages)
        if producer in ours
    )


def _words(tensors: Collection[TensorView]) -> int:
    return sum(max(tensor.dtype.itemsize // 4, 1) for tensor in tensors)


def _read_twice(stages: Sequence[Stage]) -> list[Element]:
    counts = Counter(x for stage in stages for x in stage.reads if x.tensor.op is None)
    widest = max((loop_count(x) for x in counts), default=0)
    return [x for x, count in counts.items() if count > 1 and loop_count(x) == widest]
