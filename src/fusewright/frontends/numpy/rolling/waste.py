"""Gives up on a program that would lose to NumPy, by what it copies or by what it compiles.

A view costs NumPy nothing, and a write only what it touches. Here a view is copied if it leaves a
block of a loop. An argument is copied in and out if something that follows a write to it can fail.
And a loop that is not rolled has each of its iterations compiled.

Work and copies are counted in elements.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from fusewright.frontends.numpy.abandon import PastLimit, Wasteful
from fusewright.frontends.numpy.effort import is_update, numpy_work
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.cuts import put
from fusewright.frontends.numpy.record.journal import Kind
from fusewright.frontends.numpy.record.tape import Tape, is_barrier
from fusewright.ir import ops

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

_RISKS = {ops.host_call, ops.index_select, ops.gather, ops.scatter, ops.forbid, ops.require}


def check_copies(tape: Tape, in_loops: int) -> None:
    """`in_loops` is what the loops copy."""
    around = _copied_in_and_out(tape)
    if in_loops + around:
        _limit_growth(tape, max(_FEW_ELEMENTS // (in_loops + around), _MAX_GROWTH))
    if in_loops + around <= _FEW_ELEMENTS:
        return
    work = _all_work(tape)
    if in_loops > work:
        raise Wasteful("has a loop that would copy a large view in each iteration, unlike NumPy")
    if around > 4 * work and not tape.is_bare():
        raise Wasteful("would copy a large argument to change a few of its elements")


def _limit_growth(tape: Tape, factor: int) -> None:
    """The verdict on copies is for arrays of about these sizes."""
    for value, _ in tape.inputs:
        size = math.prod(value.shape)
        sizes.assume(size <= factor * sizes.example(size))


def check_unrolled(tape: Tape, places: Sequence[int], input_count: int) -> None:
    """`places` are those of the ops in no rolled loop. The tables of loops count as no inputs."""
    counts = Counter(map(tape.tokens.__getitem__, places))
    steps = -_LAYER_STEPS * input_count  # A model's layers do not roll, but have inputs.
    fused, before = 0, -1
    for at in places:
        kind = tape.kinds[token := tape.tokens[at]]
        fused, before = 0 if at != before + 1 or _ends_kernel(kind) else fused + 1, at
        if counts[token] >= _MIN_TRIPS:
            steps += _FUSED_STEPS if fused > _KERNEL_OPS else 1
        elif kind.pattern[0] is ops.host_call and is_barrier(kind):  # Each has a token of its own.
            steps += _PROBE_STEPS
    if (excess := steps - MAX_UNROLLED_STEPS) > 0 and excess > _all_work(tape) / _REPAYING_ELEMENTS:
        raise PastLimit(
            f"has a loop that does not roll, and is past the limit of {MAX_UNROLLED_STEPS:,} "
            "steps to compile"
        )


def _ends_kernel(kind: Kind) -> bool:
    is_matrix_product = kind.pattern[0] is ops.matmul and kind.result.units != ()
    return is_matrix_product or kind.pattern[0] in (put, ops.host_call)


def _all_work(tape: Tape) -> float:
    work = numpy_work(tape)
    return _CALL_ELEMENTS * work.calls + work.elements


def _copied_in_and_out(tape: Tape) -> int:
    updates = [token for token, kind in enumerate(tape.kinds) if is_update(kind)]
    risks = {token for token, kind in enumerate(tape.kinds) if kind.pattern[0] in _RISKS}
    if not updates or risks.isdisjoint(tape.tokens[tape.tokens.index(updates[0]) + 1 :]):
        return 2 * tape.compared_size
    return 2 * tape.written_size
