"""Branches on values that a trace takes as this call does, and that its kernels then check.

A call with the other answer misses in mid-run, and gets a trace of its own. Each guess may double
the traces, so only two kinds of test are guessed. One leads to a check, as `a` in `assert a or b`.

The other is in an installed package. Such code asks much about its arguments (are they finite, are
they in range), and nearly always gets the same answers. The questions lie deep in its helpers,
where a break would cut every caller.
"""

from __future__ import annotations

import sys
import traceback

from fusewright.frontends.numpy.abandon import Abandon, clones_among
from fusewright.frontends.numpy.python.inspection import is_installed
from fusewright.frontends.numpy.record.tape import Value
from fusewright.frontends.numpy.record.trace import Trace

_MAX_GUESSES = 4  # Of those that lead to a check, and of each other test by one chain of calls.
_MAX_UNSETTLED = 2  # The tests in packages that have had both answers. One more is a break.


class _Recurring(Abandon):
    """It may be the test that ends the loop, so the loop is left to Python."""

    is_about_size = True


def guess(trace: Trace, x: Value, *, leads_to_check: bool = False) -> bool | None:
    """The truth of `x` in this call, if it may be required of the trace's other calls."""
    if trace.is_on_gpu:
        return None
    frames = clones_among(traceback.walk_stack(sys._getframe()))
    # A break in a region's own statements cuts nothing else.
    if len(frames) > trace.is_region and is_installed(frames[0].f_code):
        chain = tuple((frame.f_code, frame.f_lasti) for frame in frames)
        if trace.guessed[chain] == _MAX_GUESSES:
            raise _Recurring("branches on the values in an array, in a loop", needs_values=True)
        trace.guessed[chain] += 1
        answer = _sample(trace, x)
        seen = trace.answers.setdefault((chain, trace.guessed[chain]), set())
        unsettled = sum(len(each) > 1 for each in trace.answers.copy().values())
        if seen == {not answer} and unsettled >= _MAX_UNSETTLED:
            return None
        seen.add(answer)
        return answer
    if leads_to_check and trace.guessed[None] < _MAX_GUESSES:
        trace.guessed[None] += 1
        return _sample(trace, x)
    return None


def _sample(trace: Trace, x: Value) -> bool:
    trace.guards.has_guesses = True
    trace.samples.test_assertions()
    return bool(trace.samples.of([x])[0])
