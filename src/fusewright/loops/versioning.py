"""Makes the versions of each loop.

    if no check in the nest can fail:                        else: the nest as it is written
        if the iterations are independent and many:  run them on threads
        while some are left:
            if the fast form may run:  run a stretch with it
            run one as it is written, with its checks and its poll

The fast form of an innermost loop lacks the checks that were hoisted, so LLVM can vectorize it.
That of another loop runs in lanes, or is distributed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from fusewright.loops import distribution, parallel
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.dependence import Independent, independent
from fusewright.loops.expressions import Expr
from fusewright.loops.hoisting import hoisted, is_innermost
from fusewright.loops.lanes import vectorized
from fusewright.loops.polling import STRETCH, Fuel, holding_roots, walks_an_array
from fusewright.loops.work import LEAST_WORK, cost_of, work_of, work_of_iteration
from fusewright.targets import CpuTarget

_CHEAP = 16  # Of both arms of a branch, against a wrong guess of it.

Body = list[st.Statement]


class Freedom(IntEnum):
    """What an outer loop has left for its inner ones to do. Each includes those before it."""

    NONE = 0
    VECTORS = 1
    THREADS = 2
    NESTS = 3  # To hoist checks out of several loops at once.


class _Fast(NamedTuple):
    """If the test holds, the body runs some iterations, and moves the position past them."""

    test: Expr
    body: Body


@dataclass(frozen=True, slots=True)
class Versioner:
    target: CpuTarget
    fuel: Fuel
    freedom: Freedom = Freedom.NESTS

    def body(self, statements: Body, cost: int = 1) -> Body:
        """`cost` is that of an iteration of the loop around them."""
        return [x for statement in statements for x in self._statement(statement, cost)]

    def _statement(self, statement: st.Statement, cost: int) -> Body:
        match statement:
            case st.Poll():
                return self.fuel.poll(statement, cost)
            case st.For(is_from_source=True):
                return self._nest(statement)
            case st.For():  # The loops of an array op are paid for before they start.
                return [*self.fuel.burn(work_of(statement)), statement]
            case st.Spread(work=work):
                return [*self.fuel.burn(work), statement]
            case st.Forever(body):
                if walks_an_array(body):
                    body = [*self.fuel.burn(cost_of(body)), *st.without(body, st.Poll)]
                return [st.Forever(self.body(body, cost_of(body)))]
            case st.If() if _is_cheap(statement):
                return _with_checks_first(statement)
        return [st.with_bodies(statement, [self.body(x, cost) for x in st.bodies_of(statement)])]

    def _limited_to(self, freedom: Freedom) -> Versioner:
        return replace(self, freedom=min(self.freedom, freedom))

    def _as_written(self, loop: st.For, is_plain: bool = False) -> st.For:
        return replace(loop, body=self.body(loop.body, cost_of(loop.body)), is_plain=is_plain)

    def _nest(self, loop: st.For) -> Body:
        if self.freedom is Freedom.NONE:
            return [self._as_written(loop, is_plain=True)]
        inner = [x for x in st.walk(loop.body) if isinstance(x, st.For)]
        if (
            self.freedom is not Freedom.NESTS
            or not inner
            or not all(x.is_from_source for x in inner)
        ):
            return self._loop(loop, independent(loop))
        test, fast = hoisted(loop)
        body = self._limited_to(Freedom.THREADS)._loop(fast, independent(fast))
        return _either(test, body, self._limited_to(Freedom.NONE)._nest(loop))

    def _loop(self, loop: st.For, proof: Independent | None) -> Body:
        position = st.Slot(ex.INT)
        threads = self._threads(loop, proof, position) if proof else []
        rest = self._limited_to(Freedom.VECTORS) if threads else self
        first = _counter_like(loop)
        start: Body = [st.Write(position, loop.start), *threads]
        fast = rest._in_lanes(loop, proof, position) or rest._distributed(loop, first, position)
        if fast := fast or rest._in_stretches(loop, first, position):
            return start + rest._alternating(loop, fast, first, position)
        left = replace(loop, start=first) if threads else loop
        return [*start, st.Read(first, position), *rest._in_one_go(left)]

    def _in_one_go(self, loop: st.For) -> Body:
        if not is_innermost(loop):
            return [self._as_written(loop)]
        test, bare = hoisted(loop)
        return _either(test, self.fuel.unpolled(bare), [self._as_written(loop, is_plain=True)])

    def _alternating(self, loop: st.For, fast: _Fast, first: Expr, position: st.Slot) -> Body:
        """The fast form reads where it starts from `first`. Once it is stuck, it is not tried."""
        is_fast, end = st.Slot(ex.BOOL), st.Label()
        goes_on, last = ex.symbol(ex.BOOL), _counter_like(loop)
        body = [
            st.Read(first, position),
            st.Read(goes_on, is_fast),
            st.If(goes_on, fast.body, usually=True),
            st.Read(last, position),
            st.If(last >= loop.stop, [st.Jump(end)], usually=True),
            st.Write(is_fast, goes_on & (last > first)),
            st.Alias(loop.counter, last),
            *self._as_written(loop).body,
            st.Write(position, last + 1),
        ]
        return [st.Write(is_fast, fast.test), st.Block(end, [st.Forever(body)])]

    # The fast forms.

    def _threads(self, loop: st.For, proof: Independent, position: st.Slot) -> Body:
        """An interrupt that ends them early is raised by the poll that follows."""

        def as_task(part: st.For) -> Body:
            task = Versioner(self.target, fuel := Fuel(is_of_task=True), Freedom.VECTORS)
            refilled = replace(part, body=[fuel.refill(), *part.body])
            return [fuel.refill(), *task._loop(refilled, Independent(ex.TRUE, part, proof.written))]

        branch = (
            parallel.spread(proof, position, as_task) if self.freedom >= Freedom.THREADS else None
        )
        if not branch:
            return []
        return [replace(branch, body=[*holding_roots(loop), *branch.body, self.fuel.exhaust()])]

    def _in_stretches(self, loop: st.For, first: Expr, position: st.Slot) -> _Fast | None:
        is_long = st.has(loop.body, st.Poll) and loop.stop.high - loop.start.low > STRETCH
        if not is_long or not is_innermost(loop):
            return None
        (test, bare), stop = hoisted(loop), _after(first, STRETCH, loop)
        stretch = self.fuel.unpolled(replace(bare, start=first, stop=stop))
        return _Fast(test, [*stretch, st.Write(position, stop)])

    def _in_lanes(self, loop: st.For, proof: Independent | None, position: st.Slot) -> _Fast | None:
        """Not a loop that LLVM can vectorize."""
        if not proof or (is_innermost(loop) and not st.has(proof.loop.body, st.Check, st.Index)):
            return None
        return self._vectors(proof, position)

    def _vectors(self, proof: Independent, position: st.Slot) -> _Fast | None:
        """Of the independent loops in a nest, the innermost gets the lanes."""
        loop = proof.loop
        if any(isinstance(x, st.For) and independent(x) for x in st.walk(loop.body)):
            return None
        if not (vector := vectorized(proof, self.target)):
            return None
        each, before, after = work_of_iteration(loop).amount, ex.symbol(), ex.symbol()
        run = [st.Read(before, position), vector.run(position, loop.stop, each)]
        return _Fast(
            vector.test, [*run, st.Read(after, position), *self.fuel.burn((after - before) * each)]
        )

    def _distributed(self, loop: st.For, first: Expr, position: st.Slot) -> _Fast | None:
        parts = distribution.distributed(loop, first, _after(first, distribution.BATCH, loop))
        if not parts or not (proof := independent(parts.free)):
            return None
        is_heavy = work_of_iteration(proof.loop).amount.high * distribution.BATCH >= LEAST_WORK
        free = self._threads(loop, proof, position) if is_heavy else []
        if vectors := self._vectors(proof, position):
            free.append(st.If(vectors.test, vectors.body))
        if not free:
            return None
        second = replace(
            loop, start=first, stop=ex.symbol(ex.INT, (first.low, first.high)), body=parts.ordered
        )
        ordered = distribution.in_order(second, position, self.target)
        return _Fast(parts.test, [*parts.buffers, *free, st.Read(second.stop, position), *ordered])


def _counter_like(loop: st.For) -> Expr:
    limits = loop.start.low, max(loop.stop.high, loop.start.high)
    return ex.symbol(ex.INT, limits, ex.example_of(loop.start))


def _after(first: Expr, count: int, loop: st.For) -> Expr:
    return ex.minimum(ex.minimum(first, ex.MAX - count) + count, loop.stop)


def _either(test: Expr, fast: Body, slow: Body) -> Body:
    return fast if test is ex.TRUE else [st.If(test, fast, slow, usually=True)]


def _is_cheap(branch: st.If) -> bool:
    inner = branch.body + branch.otherwise
    is_pure = all(isinstance(x, st.Write | st.Check | st.Evaluate) for x in inner)
    leaves = any(type(x) is st.Check and x.condition is ex.FALSE for x in inner)
    return is_pure and not leaves and cost_of(inner) <= _CHEAP


def _with_checks_first(branch: st.If) -> Body:
    """LLVM can then select between the arms, and need not jump."""
    arms = (branch.body, ~branch.condition), (branch.otherwise, branch.condition)
    checks = ((x, is_skipped) for arm, is_skipped in arms for x in arm if type(x) is st.Check)
    moved = [replace(x, condition=x.condition | is_skipped) for x, is_skipped in checks]
    return [*moved, *st.without([branch], st.Check)]
