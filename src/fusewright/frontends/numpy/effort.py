"""What a traced call costs NumPy, and so what the compiler may spend on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fusewright import budget
from fusewright.frontends.numpy.abandon import PastLimit, Thrashing
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.cuts import put
from fusewright.frontends.numpy.record.journal import Kind
from fusewright.frontends.numpy.record.tape import VIEWS, Tape
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir import Fusion, ops

_SAMPLES = 5000
_FREE = {*VIEWS, list.__getitem__, Fusion.add_write, ops.iota}
_PRODUCTS_PER_ELEMENT = 16  # BLAS does so many in the time that a ufunc takes over one element.


class Work(NamedTuple):
    calls: float
    elements: float
    largest: float  # The elements of one op.

    @property
    def time(self) -> float:
        """In microseconds."""
        return budget.NUMPY_CALL * self.calls + budget.ELEMENT * self.elements


def numpy_work(tape: Tape) -> Work:
    found = list(sampled_ops(tape))
    return Work(
        calls=sum(count for *_, count in found),
        elements=sum(size * count for _, size, count in found),
        largest=max((size for _, size, _ in found), default=0),
    )


def sampled_ops(tape: Tape) -> Iterator[tuple[Any, float, float]]:
    """For some of the ops that cost NumPy time: the function, the elements that it goes over,
    and how many ops it stands for."""
    count = len(tape.tokens)
    counts = np.array([kind.operand_count for kind in tape.kinds], np.int32)[tape.tokens]
    stops, sample = counts.cumsum(), range(0, count, count // _SAMPLES * 2 + 1)
    for at in sample:
        if (kind := tape.kinds[tape.tokens[at]]).function not in _FREE:
            operands = tape.operands[stops[at] - kind.operand_count : stops[at]]
            yield kind.function, elements_of(tape, kind, at, operands), count / len(sample)


def elements_of(tape: Tape, kind: Kind, at: int, operands: list[int]) -> float:
    is_indexing = is_update(kind) or _is_hosted(kind, "getitem")
    touched = operands[1:] if is_indexing else [*operands, at]
    counts = list(map(tape.size_of, [at] if kind.function is ops.index_select else touched))
    if kind.function is ops.matmul:
        return max(*counts, float(np.sqrt(np.prod(counts, dtype=float))) / _PRODUCTS_PER_ELEMENT)
    return max(counts, default=0)


def is_update(kind: Kind) -> bool:
    return kind.function in (put, ops.store_at) or _is_hosted(kind, "setitem")


def _is_hosted(kind: Kind, name: str) -> bool:
    return (call := kind.host_call) is not None and call.name == name


def numpy_time(tape: Tape) -> float:
    """In microseconds, without the overhead of its calls, which is what pays for tracing."""
    return budget.ELEMENT * numpy_work(tape).elements


def first_call_budget(tape: Callable[[], Tape]) -> budget.Budget:
    """`tape` gives all that has been recorded so far."""
    return budget.Budget(
        lambda: numpy_time(tape()),
        lambda: PastLimit("would take far longer to compile than NumPy takes to run it"),
    )


def limit_sizes(trace: Trace, factor: int) -> None:
    """Have it assume that its arrays grow by no more than about this factor."""
    counts: list[Any] = [math.prod(shape) for shape in dict.fromkeys(trace.tape.shapes[-64:])]
    counts += (math.prod(root.shape) for root in trace.memory.roots)
    symbolic = [x for x in counts if type(x) is sizes.Size and not x.is_measured]
    if symbolic:
        largest = max(symbolic, key=sizes.example)
        sizes.assume(largest <= max(factor, 2) * sizes.example(largest))


def too_changeable() -> PastLimit:
    return PastLimit("makes arrays whose lengths depend on data, and change too often to follow")


def thrashing(difference: str) -> Thrashing:
    return Thrashing(f"is traced again too often for that to pay ({difference})")
