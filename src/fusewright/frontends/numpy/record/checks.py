"""The user's own checks, as ops of the tape. A call that fails one runs uncompiled."""

from __future__ import annotations

import math

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir import ops

_ELEMENTS_PER_BREAK = 4096  # So many are copied in the time that one takes.

_NEGATIONS = "logical_not", "invert"
# By the truth that is required of the result, the ops whose operands must all have that truth.
_CONNECTIVES = {True: ("logical_and", "bitwise_and"), False: ("logical_or", "bitwise_or")}
_REDUCTIONS = {True: "min", False: "max"}


def require(tape: Tape, x: Value, truth: bool) -> None:
    """Every element of `x` must have this truth.

    `assert (y > 0).all()` is made a check of each `y > 0`. It then needs no reduction, and joins
    any kernel that goes over `y`.
    """
    pending = [(tape.tensor(x), truth)]
    while pending:
        x, truth = pending.pop()
        if parts := _parts(tape, x, truth):
            pending += reversed(parts)
        else:
            tape.require(x, truth)


def prefer_a_break(trace: Trace) -> None:
    """A check that fails must have written nothing, so one that follows a write costs a copy."""
    written = (math.prod(map(sizes.example, root.shape)) for root in trace.memory.written)
    if trace.is_region and sum(written) > _ELEMENTS_PER_BREAK:
        raise Abandon("tests a value after it has written to a large array", needs_values=True)


def _parts(tape: Tape, x: Value, truth: bool) -> list[tuple[Value, bool]]:
    """Requirements that together are the same as this one, if there are any."""
    if x.ref < 0 or x.shape or x.dtype.kind != "b":
        return []
    kind, refs, numbers = tape.op(x.ref)
    function, name = kind.pattern[:2]
    if numbers or function not in (ops.elementwise, ops.reduce):
        return []
    if name in _NEGATIONS:
        return [(tape.value(refs[0]), not truth)]
    splits = _CONNECTIVES[truth] if function is ops.elementwise else (_REDUCTIONS[truth],)
    return [(tape.value(ref), truth) for ref in dict.fromkeys(refs)] if name in splits else []
