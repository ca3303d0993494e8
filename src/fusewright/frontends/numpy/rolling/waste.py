"""Gives up on a program that would lose to NumPy, by what it copies or by what it compiles.

A view costs NumPy nothing, and a write only what it touches. Here a view is copied if it leaves a
block of a loop. An argument is copied in and out if something that follows a write to it can fail.
And a loop that is not rolled has each of its iterations compiled, and run as steps of their own.

Every cost is counted in elements.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fusewright.frontends.numpy.abandon import Abandon, PastLimit
from fusewright.frontends.numpy.cuts import cut, put
from fusewright.frontends.numpy.journal import Kind
from fusewright.frontends.numpy.tape import VIEWS, Tape, is_barrier
from fusewright.ir import Fusion, ops

# A call of NumPy takes about as long as copying so many elements.
_CALL_ELEMENTS = 1000
_FEW_ELEMENTS = 10**6
_SAMPLES = 5000

MAX_UNROLLED_STEPS = 2000
_MIN_TRIPS, _LAYER_OPS = 50, 100
_FUSED_OPS = 30  # So many ops on whole arrays make a step.
_REPAYING_ELEMENTS = 25_000  # An op of this size is compiled in thirty times as long as it takes.

_FREE = {*VIEWS, list.__getitem__, Fusion.add_write, ops.iota}
_RISKS = {ops.host_call, ops.index_select, ops.gather, ops.scatter, ops.forbid}


def check_copies(tape: Tape, in_loops: int) -> None:
    """`in_loops` is what the loops copy."""
    around = _copied_in_and_out(tape)
    if in_loops + around <= _FEW_ELEMENTS:
        return
    work = _mean_work(tape, range(len(tape.tokens))) * len(tape.tokens)
    if in_loops > work:
        raise Abandon("has a loop that would copy a large view in each iteration, unlike NumPy")
    if around > 4 * work and not tape.is_bare():
        raise Abandon("would copy a large argument to change a few of its elements")


def check_unrolled(tape: Tape, places: Sequence[int]) -> None:
    """`places` are those of the ops that are in no rolled loop."""
    counts = Counter(map(tape.tokens.__getitem__, places))
    repeated = {token: count for token, count in counts.items() if count >= _MIN_TRIPS}
    steps = sum(count for token, count in repeated.items() if _is_step(tape.kinds[token]))
    # Each of these has a token of its own, and is also run when it is traced.
    kinds = map(tape.kinds.__getitem__, counts)
    steps += 4 * sum(kind.pattern[0] is ops.host_call and is_barrier(kind) for kind in kinds)
    # A model's layers do not roll either, but each has inputs of its own.
    steps += max(sum(repeated.values()) - _LAYER_OPS * len(tape.inputs), 0) // _FUSED_OPS
    if steps > MAX_UNROLLED_STEPS and _mean_work(tape, places) < _REPAYING_ELEMENTS:
        raise PastLimit(
            f"has a loop that does not roll, and is past the limit of {MAX_UNROLLED_STEPS:,} "
            "small steps"
        )


def _is_step(kind: Kind) -> bool:
    return kind.pattern[0] is put or (kind.pattern[0] is cut and kind.result.units == ())


def _mean_work(tape: Tape, places: Sequence[int]) -> float:
    sample = places[:: len(places) // _SAMPLES * 2 + 1]
    return sum(_work(tape, at) for at in sample) / max(len(sample), 1)


def _copied_in_and_out(tape: Tape) -> int:
    updates = [token for token, kind in enumerate(tape.kinds) if _is_update(kind)]
    risks = {token for token, kind in enumerate(tape.kinds) if kind.pattern[0] in _RISKS}
    if not updates or risks.isdisjoint(tape.tokens[tape.tokens.index(updates[0]) + 1 :]):
        return 0
    return 2 * tape.written_size


def _is_update(kind: Kind) -> bool:
    return kind.pattern[0] is put or _is_hosted(kind, "setitem")


def _is_hosted(kind: Kind, name: str) -> bool:
    return kind.pattern[0] is ops.host_call and kind.pattern[2] == name


def _work(tape: Tape, at: int) -> int:
    """What an op costs NumPy."""
    kind, operands, _ = tape.op(at)
    if kind.pattern[0] in _FREE:
        return 0
    is_indexing = _is_update(kind) or _is_hosted(kind, "getitem")
    touched = operands[1:] if is_indexing else [*operands, at]
    if kind.pattern[0] is ops.index_select:
        touched = [at]
    return _CALL_ELEMENTS + max(map(tape.size_of, touched), default=0)
