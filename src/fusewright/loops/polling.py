"""Keeps Ctrl-C within reach. Every loop burns *fuel*, and polls the runtime when that runs out.

A poll is a call, which hinders vectors and registers. So these go without one: a stretch of an
innermost loop, a loop that is sure to be short, an array op, and the iterations in a task. None of
them does more than `MOST_WORK`, or else the work of one pass over an array.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import Expr
from fusewright.loops.work import cost_of

STRETCH = 2**20
"""The iterations of an innermost loop between two polls."""

_TASK_FUEL = 2**28


@dataclass(frozen=True, slots=True)
class Fuel:
    """In a task, which cannot poll, an iteration that runs out fails, and is then run in order."""

    slot: st.Slot = field(default_factory=lambda: st.Slot(ex.INT))
    is_of_task: bool = False

    def burn(self, amount: Expr | int) -> list[st.Statement]:
        return [st.Read(before := ex.symbol(), self.slot), st.Write(self.slot, before - amount)]

    def poll(self, poll: st.Poll, cost: int) -> list[st.Statement]:
        """The code for it, in a loop whose iterations have this cost."""
        burn = [*self.burn(cost), st.Read(left := ex.symbol(), self.slot)]
        if self.is_of_task:
            return [*burn, st.Check(left >= 0, st.Exit())]
        return [*burn, st.If(left < 0, poll.body, usually=False)]

    def exhaust(self) -> st.Statement:
        return st.Write(self.slot, ex.constant(-1))

    def refill(self) -> st.Statement:
        return st.Write(self.slot, ex.constant(_TASK_FUEL))

    def unpolled(self, loop: st.For) -> list[st.Statement]:
        """An innermost loop with no poll. One that may end early pays as it goes."""
        body, cost = st.without(loop.body, st.Poll), cost_of(loop.body)
        if st.has(body, st.Check, st.Index) or st.targets_outside(body):
            return [replace(loop, body=[*self.burn(cost), *body])]
        return [*self.burn(ex.maximum(loop.stop - loop.start, 0) * cost), replace(loop, body=body)]


def holding_roots(loop: st.For) -> list[st.Statement]:
    """Lets the runtime poll between the batches of a parallel loop, where no root is at hand."""
    reads: list[st.Statement] = []  # Of the carried slots, which may be roots.
    for statement in loop.body:
        if type(statement) is st.Poll:
            calls = (x for x in statement.body if type(x) is st.Call)
            return [*reads, *(st.Call(ex.symbol(), "hold_roots", x.arguments) for x in calls)]
        reads += [statement] if type(statement) is st.Read else []
    return []


def walks_an_array(body: list[st.Statement]) -> bool:
    """Whether a `while` with this body soon ends, as each iteration takes a step along an index."""
    body = st.plain(body)
    if st.has(body, st.Block, st.For, st.Forever, st.Spread, st.Call):
        return False
    indices = [ex.terms_of(ex.opened(x.index))[0] for x in body if type(x) is st.Index]
    for read in (x for x in body if type(x) is st.Read and x.slot.dtype is ex.INT):
        writes = (x for x in st.walk(body) if type(x) is st.Write and x.slot is read.slot)
        steps = [ex.opened(x.value) - read.result for x in writes]
        is_steady = len(steps) == 1 and steps[0].is_constant and steps[0] is not ex.ZERO
        if is_steady and any(list(terms) == [read.result] for terms in indices):
            return True
    return False
