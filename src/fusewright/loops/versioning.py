"""Makes the versions of each loop, and places its polls.

    if the iterations are independent and many:  run them on threads
    while some are left:
        if the fast form may run:  run a stretch with it, with no poll
        run one as it is written, with its checks and its poll

The fast form of an innermost loop lacks the checks that were hoisted, so LLVM can vectorize it.
That of another loop runs in lanes, or is distributed. Every loop burns *fuel*, and polls when that
runs out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from fusewright.loops import expressions as ex
from fusewright.loops import parallel
from fusewright.loops import statements as st
from fusewright.loops.dependence import Independent, independent
from fusewright.loops.distribution import BATCH, distributed, idling
from fusewright.loops.expressions import Expr
from fusewright.loops.hoisting import hoisted, is_innermost, walks_an_array
from fusewright.loops.lanes import vectorized
from fusewright.loops.work import LEAST_WORK, cost_of, work_of, work_of_iteration
from fusewright.targets import CpuTarget

_CHUNK = 2**20
_CHEAP = 16  # Of both arms of a branch, against a wrong guess of it.
_TASK_FUEL = 2**28  # An iteration on a thread cannot poll, so one that burns this much fails.

Body = list[st.Statement]


class _Fast(NamedTuple):
    """If the test holds, the body runs some iterations from `first`, and moves the position."""

    test: Expr
    body: Body


@dataclass(frozen=True, slots=True)
class Versioner:
    target: CpuTarget
    fuel: st.Slot
    is_task: bool = False
    may_spread: bool = True  # Not inside a loop that has a version for threads.
    may_hoist: bool = True  # For a whole nest. Not inside one that has been.
    is_fallback: bool = False  # Whether this is the code for when a hoisted test has failed.

    def body(self, statements: Body, cost: int = 1) -> Body:
        """`cost` is that of an iteration of the loop around them."""
        found: Body = []
        for statement in statements:
            match statement:
                case st.Poll(body):
                    found += self._poll(body, cost)
                case st.For(is_users=True):
                    found += self._loop(statement)
                case st.For():  # The loops of an array op are paid for before they start.
                    found += [*self._burn(work_of(statement)), statement]
                case st.Spread(work=work):
                    found += [*self._burn(work), statement]
                case st.Forever(body):
                    if walks_an_array(body):
                        body = [*self._burn(ex.constant(cost_of(body))), *st.without(body, st.Poll)]
                    found.append(st.Forever(self.body(body, cost_of(body))))
                case st.If(condition) if _is_cheap(statement):  # LLVM can then select.
                    arms = zip(st.bodies_of(statement), (~condition, condition), strict=True)
                    checks = ((x, other) for arm, other in arms for x in arm if type(x) is st.Check)
                    found += (replace(x, condition=x.condition | other) for x, other in checks)
                    found += st.without([statement], st.Check)
                case _:
                    found.append(
                        st.with_bodies(
                            statement, (self.body(x, cost) for x in st.bodies_of(statement))
                        )
                    )
        return found

    def _burn(self, amount: Expr) -> Body:
        return [st.Read(before := ex.symbol(), self.fuel), st.Write(self.fuel, before - amount)]

    def _poll(self, body: Body, cost: int) -> Body:
        burn = [*self._burn(ex.constant(cost)), st.Read(left := ex.symbol(), self.fuel)]
        return [
            *burn,
            st.Check(left >= 0, st.Exit())
            if self.is_task
            else st.If(left < 0, body, usually=False),
        ]

    def _written(self, loop: st.For, is_plain: bool = False) -> st.For:
        return replace(loop, body=self.body(loop.body, cost_of(loop.body)), is_plain=is_plain)

    def _loop(self, loop: st.For) -> Body:
        if self.is_fallback:
            return [self._written(loop, is_plain=True)]
        has_sweeps = any(isinstance(x, st.For) and not x.is_users for x in st.walk(loop.body))
        if self.may_hoist and st.has(loop.body, st.For) and not has_sweeps:
            test, fast = hoisted(loop)
            body = replace(self, may_hoist=False)._loop(fast)
            fallback = replace(self, is_fallback=True)._loop(loop)
            return body if test is ex.TRUE else [st.If(test, body, fallback, usually=True)]
        position, proof = st.Slot(ex.INT), independent(loop)
        threads = self._threads(proof, position) if proof else []
        return replace(self, may_spread=self.may_spread and not threads)._serial(
            loop, proof, position, threads
        )

    def _threads(self, proof: Independent, position: st.Slot) -> Body:
        def as_task(part: st.For) -> Body:
            task = Versioner(self.target, st.Slot(ex.INT), True, False, False)
            refill = st.Write(task.fuel, ex.constant(_TASK_FUEL))
            known = Independent(ex.TRUE, part, proof.written)
            return [
                refill,
                *task._serial(replace(part, body=[refill, *part.body]), known, st.Slot(ex.INT), []),
            ]

        threads = parallel.spread(proof, position, as_task) if self.may_spread else []
        for branch in threads:
            st.bodies_of(branch)[0].append(st.Write(self.fuel, ex.constant(-1)))
        return threads

    def _serial(
        self, loop: st.For, proof: Independent | None, position: st.Slot, threads: Body
    ) -> Body:
        limits = loop.start.low, max(loop.stop.high, loop.start.high)
        first, last = (ex.symbol(ex.INT, limits, ex.example_of(loop.start)) for _ in range(2))
        start: Body = [st.Write(position, loop.start), *threads]
        fast = self._in_lanes(loop, proof, position) or self._distributed(loop, first, position)
        is_short = not st.has(loop.body, st.Poll) or loop.stop.high - loop.start.low <= _CHUNK
        if not fast and is_innermost(loop) and not is_short:
            stop = ex.minimum(ex.minimum(first, ex.MAX - _CHUNK) + _CHUNK, loop.stop)
            test, body = self._bare(loop, first, stop)
            fast = _Fast(test, [*body, st.Write(position, stop)])
        if not fast:
            begin = first if threads else loop.start
            rest: Body = [self._written(replace(loop, start=begin), is_innermost(loop))]
            if is_innermost(loop):
                test, body = self._bare(loop, begin, loop.stop)
                rest = body if test is ex.TRUE else [st.If(test, body, rest, usually=True)]
            return [*start, st.Read(first, position), *rest]
        is_fast, end, goes_on = st.Slot(ex.BOOL), st.Label(), ex.symbol(ex.BOOL)
        body = [
            st.Read(first, position),
            st.Read(goes_on, is_fast),
            st.If(goes_on, fast.body, usually=True),
            st.Read(last, position),
            st.If(last >= loop.stop, [st.Jump(end)], usually=True),
            st.Write(is_fast, goes_on & (last > first)),
            st.Alias(loop.counter, last),
            *self._written(loop).body,
            st.Write(position, last + 1),
        ]
        return [*start, st.Write(is_fast, fast.test), st.Block(end, [st.Forever(body)])]

    def _bare(self, loop: st.For, start: Expr, stop: Expr) -> _Fast:
        """An innermost loop with no poll. One that may take an exit pays as it goes."""
        test, bare = hoisted(loop)
        body, cost = st.without(bare.body, st.Poll), ex.constant(cost_of(bare.body))
        if st.has(body, st.Check, st.Index) or st.targets_outside(body):
            return _Fast(
                test, [replace(bare, start=start, stop=stop, body=[*self._burn(cost), *body])]
            )
        burn = self._burn(ex.maximum(stop - start, 0) * cost)
        return _Fast(test, [*burn, replace(bare, start=start, stop=stop, body=body)])

    def _in_lanes(self, loop: st.For, proof: Independent | None, position: st.Slot) -> _Fast | None:
        """Not a loop that LLVM can vectorize, or that has an inner one which is independent."""
        if not proof or (is_innermost(loop) and not st.has(proof.loop.body, st.Check, st.Index)):
            return None
        return None if _has_independent_loop(proof.loop.body) else self._vectors(proof, position)

    def _vectors(self, proof: Independent, position: st.Slot) -> _Fast | None:
        if not (vector := vectorized(proof, self.target)):
            return None
        loop, each = proof.loop, work_of_iteration(proof.loop).amount
        before, after = ex.symbol(), ex.symbol()
        run = [
            st.Read(before, position),
            vector.run(position, loop.stop, each),
            st.Read(after, position),
        ]
        return _Fast(vector.test, [*run, *self._burn((after - before) * each)])

    def _distributed(self, loop: st.For, first: Expr, position: st.Slot) -> _Fast | None:
        stop = ex.minimum(ex.minimum(first, ex.MAX - BATCH) + BATCH, loop.stop)
        if not (parts := distributed(loop, first, stop)) or not (proof := independent(parts.free)):
            return None
        each = work_of_iteration(proof.loop).amount
        threads = self._threads(proof, position) if each.high * BATCH >= LEAST_WORK else []
        vectors = None if _has_independent_loop(proof.loop.body) else self._vectors(proof, position)
        if not threads and not vectors:
            return None
        lanes: Body = [st.If(vectors.test, vectors.body)] if vectors else []
        reached = ex.symbol(ex.INT, (first.low, first.high))
        ordered = self._in_order(
            replace(loop, start=first, stop=reached, body=parts.ordered), position
        )
        return _Fast(
            parts.test, [*parts.buffers, *threads, *lanes, st.Read(reached, position), *ordered]
        )

    def _in_order(self, loop: st.For, position: st.Slot) -> Body:
        """The second loop of a distribution. If a check in it fails, the whole batch is undone.

        Where an update is conditional, as that of a maximum is, vectors look for the next one.
        """
        saved, end = {slot: ex.symbol(slot.dtype) for slot in loop.carried}, st.Label()
        undo = [
            *(st.Write(*pair) for pair in saved.items()),
            st.Write(position, loop.start),
            st.Jump(end),
        ]

        def undoing(x: st.Statement) -> Body:
            return [st.If(~x.condition, undo, usually=False)] if type(x) is st.Check else [x]

        scalar = replace(loop, body=st.rewritten(loop.body, undoing), is_plain=True)
        body: Body = [scalar]
        if (search := idling(loop)) and (
            vector := vectorized(Independent(ex.TRUE, search, []), self.target)
        ):
            at, first = st.Slot(ex.INT), ex.symbol(ex.INT, (loop.start.low, loop.stop.high))
            stop = ex.minimum(first + vector.lanes, loop.stop)
            turn: Body = [
                st.If(vector.test, [vector.run(at, loop.stop, ex.ZERO)]),
                st.Read(first, at),
                replace(scalar, start=first, stop=stop),
                st.If(stop >= loop.stop, [st.Jump(end)]),
                st.Write(at, stop),
            ]
            body = [st.Write(at, loop.start), st.Forever(turn)]
        return [*(st.Read(value, slot) for slot, value in saved.items()), st.Block(end, body)]


def _is_cheap(branch: st.Statement) -> bool:
    inner = [x for arm in st.bodies_of(branch) for x in arm]
    is_pure = all(isinstance(x, st.Write | st.Check | st.Evaluate) for x in inner)
    return (
        is_pure
        and cost_of(inner) <= _CHEAP
        and all(getattr(x, "condition", None) is not ex.FALSE for x in inner)
    )


def _has_independent_loop(statements: Body) -> bool:
    return any(isinstance(x, st.For) and independent(x) for x in st.walk(statements))
