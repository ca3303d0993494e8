"""Gives up on a loop that would be slower than NumPy because of what it copies."""

from __future__ import annotations

import math

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.extents import examples
from fusewright.frontends.numpy.rolling.repeats import MIN_TRIPS
from fusewright.frontends.numpy.rolling.steps import VIEWS
from fusewright.frontends.numpy.tape import Ref, Tape
from fusewright.ir import Fusion, ops

CALL_ELEMENTS = 1000
"""A call of NumPy takes about as long as copying so many."""

FEW_ELEMENTS = 10**6

_FREE = {*VIEWS, ops.update_slice, list.__getitem__, Fusion.add_tensor_input}


def check_assignments(tape: Tape) -> None:
    """An assignment at computed positions is a host op, which works on a copy of its array."""

    def size(at: int) -> int:
        value = tape.notes[at][1] if at in tape.notes else None
        return math.prod(examples(value.shape)) if value else 0

    calls = [x for x in tape.entries if x[0] is ops.host_call and x[2] == "setitem"]
    if len(calls) < MIN_TRIPS:
        return
    refs: list[tuple[Ref, ...]] = [call[4] for call in calls]
    sizes = [[size(int(ref[1:])) for ref in operands] for operands in refs]
    copied = sum(whole for whole, *_ in sizes)
    work = sum(sum(rest) for _, *rest in sizes) + CALL_ELEMENTS * len(tape.notes)
    work += sum(size(at) for at in tape.notes if tape.entries[at][0] not in _FREE)
    if copied > max(2 * work, FEW_ELEMENTS):
        raise Abandon("would copy a large array for each assignment at a computed position")
