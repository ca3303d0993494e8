"""Ends a trace that would take too long, or that will not roll."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from fusewright import budget
from fusewright.frontends.numpy.abandon import PastLimit
from fusewright.frontends.numpy.record import journal
from fusewright.frontends.numpy.record.tape import Tape
from fusewright.frontends.numpy.rolling.flow import Irregular, nests_of, sources_of
from fusewright.frontends.numpy.rolling.repeats import MAX_BODY_OPS, Item, Run, find_runs
from fusewright.frontends.numpy.rolling.steps import BARRIER, Steps
from fusewright.frontends.numpy.rolling.waste import check_unrolled
from fusewright.runtime.locking import compiling

MAX_TRACED_OPS = 4_000_000
"""About ten seconds' worth of ops on single elements. One on arrays counts as 3 to 6."""

_EARLY_REVIEWS, _INTERVAL = (5_000, 10_000, 40_000), 10_000
_FIRST_LOOK = 100


def watch(tape: Tape, can_roll: Callable[[], bool], strict: bool, look: Callable[[], None]) -> None:
    """Calls `look` whenever the tape has grown by much."""

    def review(tape: Tape) -> int:
        look()
        if tape.next_check_at < _next_review(0):
            return min(2 * len(tape.tokens), _next_review(0))
        return _review(tape, strict) if can_roll() else _review_unrolled(tape)

    tape.next_check_at, tape.review = min(_FIRST_LOOK, _next_review(0)), review


def _review_unrolled(tape: Tape) -> int:
    if len(tape.tokens) > journal.MAX_OPS:
        raise journal.too_long()
    budget.foresee(budget.OP * len(tape.tokens))
    return min(journal.MAX_OPS, len(tape.tokens) + _INTERVAL)


def _review(tape: Tape, strict: bool) -> int:
    """A tape may go past the limit on ops only if most of it rolls."""
    length = len(tape.tokens)
    if length + tape.extra_cost > MAX_TRACED_OPS:
        raise PastLimit(f"is past the limit of {MAX_TRACED_OPS:,} ops with its loops unrolled")
    if tape.next_check_at > journal.MAX_OPS:
        return length + min(_INTERVAL, journal.MAX_OPS)
    with compiling():
        steps, unrolled = Steps(tape), list[int]()
        rolled = _sort(steps, find_runs(steps), unrolled)
    if tape.next_check_at == journal.MAX_OPS and rolled + len(unrolled) > length // 2:
        raise journal.too_long()
    # Fewer ops than this may yet turn out to be the first iterations of a loop.
    is_settled = len(unrolled) > 3 * MAX_BODY_OPS
    settled = [at for at in unrolled if is_settled or steps.tokens[at] == BARRIER]
    if not strict:
        check_unrolled(tape, settled, len(tape.inputs))
    budget.foresee(budget.OP * len(settled))
    return _next_review(length) if length <= journal.MAX_OPS else length + 1


def _next_review(length: int) -> int:
    return min([journal.MAX_OPS, *(due for due in _EARLY_REVIEWS if due > length)])


def _sort(steps: Steps, items: list[Item], unrolled: list[int]) -> int:
    """Collect the ops that are in no loop. Returns the length of the loops' bodies."""
    length = 0
    for item in items:
        if not isinstance(item, Run):
            unrolled.append(item)
            continue
        done = 0
        if item.is_long:
            for head, root in nests_of(steps, item):
                with contextlib.suppress(Irregular):
                    length, done = length + len(sources_of(steps, root)), len(head.items)
                    break
        length += _sort(steps, item.items[done:], unrolled)
    return length
