"""Gives up on a program that would lose to NumPy, by what it copies or by what it compiles.

A write costs NumPy only what it touches. Here an argument is copied in and out if something that
follows a write to it can fail. And a loop that is unrolled has each of its iterations compiled.

Work and copies are counted in elements.
"""

from __future__ import annotations

import math
from collections import Counter

from fusewright import budget
from fusewright.frontends.numpy.abandon import PastLimit, Wasteful
from fusewright.frontends.numpy.effort import is_update, numpy_work
from fusewright.frontends.numpy.record import journal, sizes
from fusewright.frontends.numpy.record.cuts import put
from fusewright.frontends.numpy.record.journal import Kind
from fusewright.frontends.numpy.record.tape import Tape, is_barrier
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir import ops

_FIRST_REVIEW, _EARLY_REVIEWS, _INTERVAL = 100, 5000, 10_000  # In ops.

# A call of NumPy takes about as long as copying so many elements.
_CALL_ELEMENTS = 1000
_FEW_ELEMENTS = 10**6
_MAX_GROWTH = 8

# A *step* is what it takes to compile an op among a few that come again, about half a millisecond.
MAX_UNROLLED_STEPS = 4000
_REPAYING_ELEMENTS = 25_000  # A step takes thirty times as long as NumPy does over so many.
_MIN_TRIPS, _LAYER_STEPS, _PROBE_STEPS = 50, 100, 4

# A longer stretch of ops that all fuse is cut into large kernels, of which no two are alike.
_KERNEL_OPS, _FUSED_STEPS = 100, 8

_RISKS = {ops.host_call, ops.index_select, ops.gather, ops.check_index, ops.forbid, ops.require}


def watch(trace: Trace) -> None:
    """Have it review its tape whenever that has grown by much."""

    def review(tape: Tape) -> int:
        trace.note_busy()
        if (length := len(tape.tokens)) > journal.MAX_OPS:
            raise journal.too_long()
        if length > _EARLY_REVIEWS:
            _check_steps(trace)
        budget.foresee(budget.OP * length)
        return min(2 * length, length + _INTERVAL, journal.MAX_OPS)

    trace.tape.next_check_at, trace.tape.review = min(_FIRST_REVIEW, journal.MAX_OPS), review


def check(trace: Trace) -> None:
    """Once all is recorded."""
    _check_steps(trace)
    if not trace.is_on_gpu:
        _check_copies(trace.tape)


def _check_copies(tape: Tape) -> None:
    if copied := _copied_in_and_out(tape) + _visited_for_stores(tape):
        _limit_growth(tape, max(_FEW_ELEMENTS // copied, _MAX_GROWTH))
    if copied > _FEW_ELEMENTS and copied > 4 * _all_work(tape) and not tape.is_bare():
        raise Wasteful("would copy a large argument to change a few of its elements")


def _limit_growth(tape: Tape, factor: int) -> None:
    """The verdict on copies is for arrays of about these sizes."""
    for value, _ in tape.inputs:
        size = math.prod(value.shape)
        sizes.assume(size <= factor * sizes.example(size))


def _check_steps(trace: Trace) -> None:
    if trace.strict or trace.is_on_gpu:
        return
    tape = trace.tape
    counts, fused = Counter(tape.tokens), 0
    layer_count = sum(name not in trace.constants.names for name in tape.input_names)
    steps = -_LAYER_STEPS * layer_count  # A model's layers are many, but have inputs.
    for token in tape.tokens:
        kind = tape.kinds[token]
        fused = 0 if _ends_kernel(kind) else fused + 1
        if counts[token] >= _MIN_TRIPS:
            steps += _FUSED_STEPS if fused > _KERNEL_OPS else 1
        elif kind.host_call and is_barrier(kind):  # Each has a token of its own.
            steps += _PROBE_STEPS
    if (excess := steps - MAX_UNROLLED_STEPS) > 0 and excess > _all_work(tape) / _REPAYING_ELEMENTS:
        raise PastLimit(
            f"has a loop that is unrolled, and is past the limit of {MAX_UNROLLED_STEPS:,} "
            "steps to compile"
        )


def _ends_kernel(kind: Kind) -> bool:
    is_matrix_product = kind.function is ops.matmul and kind.result.units != ()
    return is_matrix_product or kind.function in (put, ops.store_at, ops.host_call)


def _all_work(tape: Tape) -> float:
    work = numpy_work(tape)
    return _CALL_ELEMENTS * work.calls + work.elements


def _copied_in_and_out(tape: Tape) -> int:
    updates = [token for token, kind in enumerate(tape.kinds) if is_update(kind)]
    risks = {token for token, kind in enumerate(tape.kinds) if kind.function in _RISKS}
    if not updates or risks.isdisjoint(tape.tokens[tape.tokens.index(updates[0]) + 1 :]):
        return 2 * tape.compared_size
    return 2 * max(tape.written_size - _scattered_in_place(tape), tape.compared_size)


def _scattered_in_place(tape: Tape) -> int:
    """Every check can go first, unless it needs an update. A host op keeps its place."""
    updated: set[int] = set()
    size = 0
    for at, (kind, operands, _) in enumerate(map(tape.op, range(len(tape.tokens)))):
        function = kind.function
        checked = operands[1:] if function in (ops.index_select, ops.gather) else operands
        is_late = bool(updated) if function is ops.host_call else not updated.isdisjoint(checked)
        if function in _RISKS and is_late:
            return 0
        if is_update(kind) or not updated.isdisjoint(operands):
            updated.add(at)
        if function is ops.store_at and operands[0] < 0:
            size += tape.size_of(operands[0])
    return size


def _visited_for_stores(tape: Tape) -> int:
    """A store at a computed position goes over the whole array: see `put`."""
    tokens = {token for token, kind in enumerate(tape.kinds) if _has_computed_position(kind)}
    return sum(tape.size_of(at) for at, token in enumerate(tape.tokens) if token in tokens)


def _has_computed_position(kind: Kind) -> bool:
    return kind.function is put and kind.operand_count > 2
