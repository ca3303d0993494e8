"""Gives up on a program that would be slower than NumPy because of what it copies.

A view costs NumPy nothing, and a write only what it touches. Here a view is copied if it leaves its
block, and so is the array of an assignment at computed positions that is in no rolled loop.
"""

from __future__ import annotations

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.cuts import put
from fusewright.frontends.numpy.rolling.steps import VIEWS, has_computed_position
from fusewright.frontends.numpy.tape import Tape
from fusewright.ir import Fusion, ops

# A call of NumPy takes about as long as copying so many elements.
_CALL_ELEMENTS = 1000
_FEW_ELEMENTS = 10**6
_SAMPLES = 5000

_FREE = {*VIEWS, list.__getitem__, Fusion.add_write}


def check_waste(traced: Tape, rolled: Tape, copied_in_loops: int) -> None:
    """All is counted in elements."""
    assignments = [at for at in range(len(rolled.tokens)) if _is_assignment(rolled, at)]
    copied = sum(rolled.size_of(rolled.op(at).operands[0]) for at in assignments[1:])
    if copied + copied_in_loops <= _FEW_ELEMENTS:
        return
    stride = len(traced.tokens) // _SAMPLES * 2 + 1
    work = stride * sum(_work(traced, at) for at in range(0, len(traced.tokens), stride))
    if copied_in_loops > work:
        raise Abandon("has a loop that would copy a large view in each iteration, unlike NumPy")
    if copied + copied_in_loops > 2 * work:
        raise Abandon("would copy a large array for each assignment at a computed position")


def _is_assignment(tape: Tape, at: int) -> bool:
    kind = tape.kinds[tape.tokens[at]]
    is_hosted = kind.pattern[0] is ops.host_call and kind.pattern[2] == "setitem"
    return is_hosted or has_computed_position(kind)


def _work(tape: Tape, at: int) -> int:
    """What an op costs NumPy."""
    kind, operands, _ = tape.op(at)
    if kind.pattern[0] in _FREE:
        return 0
    is_update = kind.pattern[0] is put or _is_assignment(tape, at)
    touched = operands[1:] if is_update else [*operands, at]
    if kind.pattern[0] is ops.index_select:
        touched = [at]
    return _CALL_ELEMENTS + max(map(tape.size_of, touched), default=0)
