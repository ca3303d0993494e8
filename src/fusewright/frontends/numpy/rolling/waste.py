"""Gives up on a program that would be slower than NumPy because of what it copies.

A view costs NumPy nothing, and a write only what it touches. Here a view is copied if it leaves a
block of a loop. An argument is copied in and out if something that follows a write to it can fail.
"""

from __future__ import annotations

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.cuts import put
from fusewright.frontends.numpy.journal import Kind
from fusewright.frontends.numpy.tape import VIEWS, Tape
from fusewright.ir import Fusion, ops

# A call of NumPy takes about as long as copying so many elements.
_CALL_ELEMENTS = 1000
_FEW_ELEMENTS = 10**6
_SAMPLES = 5000

_FREE = {*VIEWS, list.__getitem__, Fusion.add_write, ops.iota}
_RISKS = {ops.host_call, ops.index_select, ops.gather, ops.scatter, ops.forbid}


def check_waste(tape: Tape, in_loops: int) -> None:
    """`in_loops` is what the loops copy. All is counted in elements."""
    around = _copied_in_and_out(tape)
    if in_loops + around <= _FEW_ELEMENTS:
        return
    stride = len(tape.tokens) // _SAMPLES * 2 + 1
    work = stride * sum(_work(tape, at) for at in range(0, len(tape.tokens), stride))
    if in_loops > work:
        raise Abandon("has a loop that would copy a large view in each iteration, unlike NumPy")
    if around > 4 * work and not tape.bare_host_op_count():
        raise Abandon("would copy a large argument to change a few of its elements")


def _copied_in_and_out(tape: Tape) -> int:
    updates = [token for token, kind in enumerate(tape.kinds) if _is_update(kind)]
    risks = {token for token, kind in enumerate(tape.kinds) if kind.pattern[0] in _RISKS}
    if not updates or risks.isdisjoint(tape.tokens[tape.tokens.index(updates[0]) + 1 :]):
        return 0
    return 2 * tape.written_size


def _is_update(kind: Kind) -> bool:
    function, *arguments = kind.pattern
    return function is put or (function is ops.host_call and arguments[1] == "setitem")


def _work(tape: Tape, at: int) -> int:
    """What an op costs NumPy."""
    kind, operands, _ = tape.op(at)
    if kind.pattern[0] in _FREE:
        return 0
    touched = operands[1:] if _is_update(kind) else [*operands, at]
    if kind.pattern[0] is ops.index_select:
        touched = [at]
    return _CALL_ELEMENTS + max(map(tape.size_of, touched), default=0)
