"""Ends a trace that would take too long, or that will not roll."""

from __future__ import annotations

import contextlib

from fusewright.frontends.numpy import journal
from fusewright.frontends.numpy.abandon import PastLimit
from fusewright.frontends.numpy.rolling.flow import Irregular, Level, sources_of
from fusewright.frontends.numpy.rolling.repeats import Item, Run, find_runs
from fusewright.frontends.numpy.rolling.steps import Steps
from fusewright.frontends.numpy.tape import Tape
from fusewright.runtime.program import compiling

MAX_TRACED_OPS = 4_000_000
"""About ten seconds' worth, of the ops that a model records."""

FRESH_OP_COST = 8
"""One that goes through a recorder takes so many times as long."""

_INTERVAL = 10_000


def review(tape: Tape) -> int:
    """First called at the limit on ops, past which a tape may go on only if most of it rolls."""
    length = len(tape.tokens)
    if length + (FRESH_OP_COST - 1) * tape.fresh_count > MAX_TRACED_OPS:
        raise PastLimit(f"is past the limit of {MAX_TRACED_OPS:,} ops with its loops unrolled")
    if tape.due == journal.MAX_OPS:
        with compiling():
            steps = Steps(tape)
            if _rolled_length(steps, find_runs(steps)) > length // 2:
                raise journal.too_long()
    return length + min(_INTERVAL, journal.MAX_OPS)


def _rolled_length(steps: Steps, items: list[Item]) -> int:
    length = 0
    for item in items:
        if isinstance(item, Run) and item.is_long:
            with contextlib.suppress(Irregular):
                length += len(sources_of(steps, Level(steps, [item])))
                continue
        length += _rolled_length(steps, item.items) if isinstance(item, Run) else 1
    return length
