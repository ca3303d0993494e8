"""Makes the versions of each loop, and places its polls.

    if the iterations are independent and many:  run them on threads
    while some are left:
        if no check can fail:  run up to a million, with no checks and no poll
        run one, with both

Only an innermost loop gets the second form, which is the one that LLVM can vectorize. Every loop
burns *fuel*, and polls when that runs out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from fusewright.loops import expressions as ex
from fusewright.loops import parallel
from fusewright.loops import statements as st
from fusewright.loops.expressions import Expr
from fusewright.loops.hoisting import hoisted

_CHUNK = 2**20
_TASK_FUEL = 2**28  # An iteration on a thread cannot poll, so one that burns this much fails.


@dataclass(frozen=True, slots=True)
class Versioner:
    fuel: st.Slot
    is_task: bool = False
    may_spread: bool = True  # Not inside a loop that has a parallel version of its own.

    def body(self, statements: list[st.Statement], cost: int = 0) -> list[st.Statement]:
        """`cost` is that of an iteration of the loop around them."""
        found: list[st.Statement] = []
        for statement in statements:
            match statement:
                case st.Poll(body):
                    found += self._poll(body, cost)
                case st.For(is_users=True):
                    found += self._users(statement)
                case st.For() | st.Spread():
                    found += self._generated(statement)
                case st.Forever(body):
                    found.append(st.Forever(self.body(body, st.cost_of(body))))
                case _:
                    bodies = (self.body(x, cost) for x in st.bodies_of(statement))
                    found.append(st.with_bodies(statement, bodies))
        return found

    def _burn(self, amount: Expr) -> tuple[list[st.Statement], Expr]:
        left = (before := ex.symbol()) - amount
        return [st.Read(before, self.fuel), st.Write(self.fuel, left)], left

    def _poll(self, body: list[st.Statement], cost: int) -> list[st.Statement]:
        burn, left = self._burn(ex.constant(cost))
        if self.is_task:
            return [*burn, st.Check(left >= 0, st.Exit())]
        return [*burn, st.If(left < 0, body, usually=False)]

    def _generated(self, loop: st.For | st.Spread) -> list[st.Statement]:
        """The loops of an array op have no polls, and are paid for before they start."""
        work = loop.work if isinstance(loop, st.Spread) else parallel.work_of(loop)
        return [*self._burn(work)[0], loop]

    def _users(self, loop: st.For) -> list[st.Statement]:
        done = st.Slot(ex.INT)
        threads = parallel.spread(loop, done, self._task) if self.may_spread else None
        if threads is None:
            return self._serial(loop)
        start = ex.symbol(ex.INT, (loop.start.low, loop.stop.high), ex.example_of(loop.start))
        threads.body.append(st.Write(self.fuel, ex.constant(-1)))
        rest = replace(self, may_spread=False)._serial(loop, start)
        return [st.Write(done, loop.start), threads, st.Read(start, done), *rest]

    def _task(self, loop: st.For, can_fail: bool) -> list[st.Statement]:
        if not can_fail or _is_innermost(loop):
            return _without_polls([loop])
        task = Versioner(st.Slot(ex.INT), is_task=True, may_spread=False)
        refill = st.Write(task.fuel, ex.constant(_TASK_FUEL))
        return [replace(loop, body=[refill, *task.body(loop.body, 1)])]

    def _serial(self, loop: st.For, start: Expr | None = None) -> list[st.Statement]:
        cost = st.cost_of(loop.body)
        start = loop.start if start is None else start
        checked = replace(loop, start=start, body=self.body(loop.body, cost))
        if not _is_innermost(loop):
            return [checked]
        test, fast = hoisted(loop)
        fast.body, checked.is_plain = _without_polls(fast.body), True
        if self.is_task or loop.stop.high - loop.start.low <= _CHUNK:
            test &= loop.stop - start <= _TASK_FUEL
            burn, _ = self._burn(ex.maximum(loop.stop - start, 0) * cost)
            return [st.If(test, [*burn, replace(fast, start=start)], [checked], usually=True)]

        position, end = st.Slot(ex.INT), st.Label()
        first, last = (ex.symbol(ex.INT, (loop.start.low, loop.stop.high)) for _ in range(2))
        stop = ex.minimum(ex.minimum(first, ex.MAX - _CHUNK) + _CHUNK, loop.stop)
        chunk = [
            *self._burn(ex.maximum(stop - first, 0) * cost)[0],
            replace(fast, start=first, stop=stop),
        ]
        body: list[st.Statement] = [
            st.Read(first, position),
            st.If(test, [*chunk, st.Write(position, stop)], usually=True),
            st.Read(last, position),
            st.If(last >= loop.stop, [st.Jump(end)], usually=True),
            st.Alias(loop.counter, last),
            *checked.body,
            st.Write(position, last + 1),
        ]
        return [st.Write(position, start), st.Block(end, [st.Forever(body)])]


def _is_innermost(loop: st.For) -> bool:
    """One that calls the runtime gains little by a second version."""
    return not any(type(x) in (st.For, st.Forever, st.Spread, st.Call) for x in st.walk(loop.body))


def _without_polls(statements: list[st.Statement]) -> list[st.Statement]:
    kept = (x for x in statements if type(x) is not st.Poll)
    return [st.with_bodies(x, map(_without_polls, st.bodies_of(x))) for x in kept]
