"""Gives independent iterations to threads.

A check that stays in the body may fail in one thread while others are further on. So the arrays are
then saved first, and each store marks its element. After a failure those elements are restored, and
the loop runs in order from its start. The others are left alone: they may be another thread's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.dependence import Independent
from fusewright.loops.expressions import Expr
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
    may_fail = is_guess or st.has(own, st.Check, st.Index)
    copies = {memory: ex.symbol() for memory in proof.written if may_fail}
    own = st.rewritten(own, functools.partial(_with_mark, copies))
    task = as_task(replace(loop, start=loop.start + begin, stop=loop.start + end, body=own))
    outcome = st.Slot(ex.INT)
    body: list[st.Statement] = [
        st.Spread(result, begin, end, trips, -work if is_guess else work, task, can_stop=True),
        st.Write(position, loop.start + ex.maximum(result, 0)),
        st.Write(outcome, result),
    ]
    for memory, copy in copies.items():
        start, stop = memory.extent()
        tests += ex.product(memory.shape) > 0, (stop - start) * _WORK_PER_SAVED_BYTE <= work
        body = _saving(memory, copy, body, outcome)
    return st.If(ex.all_of(tests), [st.Write(outcome, ex.ZERO), *body])


def _with_mark(copies: dict[st.Memory, Expr], x: st.Statement) -> list[st.Statement]:
    """A copy is followed by a byte for each element."""
    if type(x) is not st.Store or x.memory not in copies:
        return [x]
    start, stop = x.memory.extent()
    first = ex.apply("floor_divide", x.memory.address - start, x.memory.dtype.itemsize)
    address = copies[x.memory] + (stop - start) + first
    marks = st.Memory(address, DType.UINT8, x.memory.shape, x.memory.strides, st.SCRATCH)
    return [x, st.Store(marks, x.indices, ex.constant(1, DType.UINT8))]


def _saving(
    memory: st.Memory, copy: Expr, body: list[st.Statement], outcome: st.Slot
) -> list[st.Statement]:
    (start, stop), result = memory.extent(), ex.symbol()
    saved = start, stop - start, ex.constant(memory.dtype.itemsize)
    restore = st.Call(ex.symbol(), "restore", (result, copy, *saved))
    save = st.Call(copy, "save", saved)
    return [save, st.If(~ex.equal(copy, 0), [*body, st.Read(result, outcome), restore])]
