"""Gives independent iterations to threads.

A check that stays in the body may fail in one thread while others are further on. So the arrays are
then saved first. After a failure they are restored, and the loop runs in order from its start.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.dependence import Independent
from fusewright.loops.work import LEAST_WORK, MOST_WORK, work_of_iteration

_WORK_PER_SAVED_BYTE = 2

AsTask = Callable[[st.For], list[st.Statement]]


def spread(proof: Independent, position: st.Slot, as_task: AsTask) -> st.If | None:
    """Code that runs the first iterations, or all, and moves `position` past them."""
    loop = proof.loop
    trips, (each, is_guess) = loop.stop - loop.start, work_of_iteration(loop)
    work = each * ex.minimum(trips, MOST_WORK)
    tests = [proof.test, trips > 1, work >= LEAST_WORK, each < MOST_WORK]
    if ex.all_of(tests) is ex.FALSE:
        return None
    begin, end, result = (ex.symbol() for _ in range(3))
    own = loop.body if is_guess else st.without(loop.body, st.Poll)
    task = as_task(replace(loop, start=loop.start + begin, stop=loop.start + end, body=own))
    outcome = st.Slot(ex.INT)
    body: list[st.Statement] = [
        st.Spread(result, begin, end, trips, -work if is_guess else work, task, can_stop=True),
        st.Write(position, loop.start + ex.maximum(result, 0)),
        st.Write(outcome, result),
    ]
    if is_guess or st.has(own, st.Check, st.Index):
        for memory in proof.written:
            size = (extent := memory.extent())[1] - extent[0]
            is_dense = ex.equal(size, ex.product(memory.shape) * memory.dtype.itemsize)
            tests += is_dense, size * _WORK_PER_SAVED_BYTE <= work
        body = functools.reduce(lambda inner, x: _saving(x, inner, outcome), proof.written, body)
    return st.If(ex.all_of(tests), [st.Write(outcome, ex.ZERO), *body])


def _saving(memory: st.Memory, body: list[st.Statement], outcome: st.Slot) -> list[st.Statement]:
    (start, end), copy, result = memory.extent(), ex.symbol(), ex.symbol()
    restore = st.Call(ex.symbol(), "restore", (result, copy, start, end - start))
    save = st.Call(copy, "save", (start, end - start))
    return [save, st.If(~ex.equal(copy, 0), [*body, st.Read(result, outcome), restore])]
