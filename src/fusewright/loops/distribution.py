"""Parts a loop in two: what is independent in each iteration, and what depends on earlier ones.

    for i in range(n):                  for i in a batch:   t[i] = f(x[i])      threads and lanes
        total += f(x[i])        --->    for i in the batch: total += t[i]       in order

So a sum or a search for a maximum gives the same bits, while its terms are computed in parallel.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.dependence import Independent, is_closed, is_repeatable
from fusewright.loops.expressions import Expr
from fusewright.loops.hoisting import hoisted
from fusewright.loops.lanes import vectorized
from fusewright.loops.work import cost_of
from fusewright.targets import CpuTarget

BATCH = 1024

_MAX_BUFFERS = 6
_LEAST_RATIO = 2.5  # Of the cost of the independent part to that of the other.


class _Entangled(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Distributed:
    test: Expr
    buffers: list[st.Statement]
    free: st.For
    ordered: list[st.Statement]  # The body of the second loop.


def distributed(original: st.For, first: Expr, stop: Expr) -> Distributed | None:
    """For the batch from `first` to `stop`."""
    if not original.carried or not is_closed(original):
        return None
    test, loop = hoisted(original)
    body = _with_fewer_loads(st.plain([x for x in loop.body if type(x) is not st.Poll]), {})
    splitter = _Splitter(
        loop, first, set(loop.carried), set(st.defined_in([loop])) - loop.counter.symbols
    )
    try:
        while splitter.taint(body, False):
            pass
        free, ordered = splitter.split(body)
    except _Entangled:
        return None
    has_stores = any(type(x) is st.Store and x.memory.origins != st.SCRATCH for x in st.walk(free))
    is_light = not st.has(free, st.For, st.Forever) and cost_of(free) < _LEAST_RATIO * cost_of(
        ordered
    )
    if is_light or not is_repeatable(free, True) or (has_stores and st.has(ordered, st.Check)):
        return None
    free_loop = replace(loop, start=first, stop=stop, body=free, carried=())
    return (
        Distributed(test, splitter.buffers, free_loop, ordered)
        if len(splitter.buffers) <= _MAX_BUFFERS
        else None
    )


def _with_fewer_loads(
    statements: list[st.Statement], known: dict[Hashable, Expr]
) -> list[st.Statement]:
    """In `if x[i] > top: top = x[i]`, only the first load is independent, and the second is it."""
    found, known = list[st.Statement](), dict(known)
    for statement in statements:
        if isinstance(statement, st.Load):
            first = known.setdefault((statement.memory, statement.indices), statement.result)
            statement = (
                statement if first is statement.result else st.Alias(statement.result, first)
            )
        elif isinstance(statement, st.If | st.Block):
            statement = st.with_bodies(
                statement, [_with_fewer_loads(x, known) for x in st.bodies_of(statement)]
            )
        if st.has([statement], st.Store):
            known = {}
        found.append(statement)
    return found


@dataclass(slots=True)
class _Splitter:
    loop: st.For
    first: Expr
    slots: set[st.Slot]  # With `symbols`, all that depends on earlier iterations.
    inner: set[int]  # The symbols that the body defines.
    symbols: set[int] = field(default_factory=set)
    buffers: list[st.Statement] = field(default_factory=list)

    def _is_ordered(self, statement: st.Statement) -> bool:
        uses = any(self.symbols & x.symbols for x in st.operands_of(statement))
        return uses or getattr(statement, "slot", None) in self.slots

    def taint(self, statements: list[st.Statement], is_controlled: bool) -> bool:
        """Returns whether it has found more."""
        count = len(self.slots) + len(self.symbols)
        for statement in statements:
            is_ordered = is_controlled or self._is_ordered(statement)
            if is_ordered and not isinstance(
                statement, st.Read | st.Write | st.Alias | st.If | st.Check | st.Evaluate
            ):
                raise _Entangled
            if is_ordered and isinstance(statement, st.Write):
                self.slots.add(statement.slot)
            elif is_ordered and isinstance(statement, st.Read | st.Alias):
                self.symbols |= statement.result.symbols
            for body in st.usual_bodies_of(statement):
                self.taint(body, is_ordered)
        return count < len(self.slots) + len(self.symbols)

    def split(
        self, statements: list[st.Statement]
    ) -> tuple[list[st.Statement], list[st.Statement]]:
        free: list[st.Statement] = []
        ordered: list[st.Statement] = []
        passed: dict[Expr, Expr] = {}

        def take(statement: st.Statement) -> st.Statement:
            return st.changed(statement, lambda x: self._passed(x, passed, free, ordered))

        for statement in statements:
            if self._is_ordered(statement):
                ordered += st.rewritten(
                    [statement], lambda x: [] if type(x) is st.Evaluate else [take(x)]
                )
            elif not st.targets_outside([statement]) and not any(
                map(self._is_ordered, st.walk([statement]))
            ):
                free.append(statement)
            elif isinstance(statement, st.For | st.Forever):
                raise _Entangled
            else:  # Both parts take the same branches.
                own, halves = take(statement), list(map(self.split, st.bodies_of(statement)))
                free.append(st.with_bodies(statement, [x for x, _ in halves]))
                ordered.append(st.with_bodies(own, [x for _, x in halves]))
        return free, ordered

    def _passed(
        self,
        x: Expr,
        known: dict[Expr, Expr],
        free: list[st.Statement],
        ordered: list[st.Statement],
    ) -> Expr:
        """`x` for the second loop, with its largest independent parts read from buffers."""
        if (
            x in known
            or self.inner.isdisjoint(x.symbols)
            or (x.op == "symbol" and x.serial in self.symbols)
        ):
            return known.get(x, x)
        if self.symbols & x.symbols:
            known[x] = ex.rebuilt(x, [self._passed(y, known, free, ordered) for y in x.operands])
            return known[x]
        self.buffers.append(st.Reserve(address := ex.symbol(), BATCH * x.dtype.itemsize))
        memory = st.Memory(address, x.dtype, (ex.constant(BATCH),), (ex.ONE,), st.SCRATCH)
        place, known[x] = (self.loop.counter - self.first,), ex.symbol(x.dtype, (x.low, x.high))
        free.append(st.Store(memory, place, x))
        ordered.append(st.Load(known[x], memory, place))
        return known[x]


def in_order(loop: st.For, position: st.Slot, target: CpuTarget) -> list[st.Statement]:
    """The second loop of a distribution. If a check in it fails, the whole batch is undone.

    Where an update is conditional, as that of a maximum is, vectors look for the next one.
    """
    saved, end = {slot: ex.symbol(slot.dtype) for slot in loop.carried}, st.Label()
    undo = [
        *(st.Write(*pair) for pair in saved.items()),
        st.Write(position, loop.start),
        st.Jump(end),
    ]

    def undoing(x: st.Statement) -> list[st.Statement]:
        return [st.If(~x.condition, undo, usually=False)] if type(x) is st.Check else [x]

    scalar = replace(loop, body=st.rewritten(loop.body, undoing), is_plain=True)
    body: list[st.Statement] = [scalar]
    if (search := _search_loop(loop)) and (
        vector := vectorized(Independent(ex.TRUE, search, []), target)
    ):
        at, first = st.Slot(ex.INT), ex.symbol(ex.INT, (loop.start.low, loop.stop.high))
        stop = ex.minimum(first + vector.lanes, loop.stop)
        turn: list[st.Statement] = [
            st.If(vector.test, [vector.run(at, loop.stop, ex.ZERO)]),
            st.Read(first, at),
            replace(scalar, start=first, stop=stop),
            st.If(stop >= loop.stop, [st.Jump(end)]),
            st.Write(at, stop),
        ]
        body = [st.Write(at, loop.start), st.Forever(turn)]
    return [*(st.Read(value, slot) for slot, value in saved.items()), st.Block(end, body)]


def _search_loop(ordered: st.For) -> st.For | None:
    """The same loop, but with a check that nothing changes in place of each update.

    Its iterations are then independent. None if it has an update that is sure to be made.
    """
    seen: dict[st.Slot, Expr] = {}
    may_stay = _may_stay(ordered)

    def change(statement: st.Statement) -> list[st.Statement]:
        match statement:
            case st.Read(result, slot) if slot in ordered.carried:
                seen[slot] = result
            case st.Write(slot, value) if slot in ordered.carried:
                return [st.Check(_has_same_bits(value, seen[slot]), st.Exit())]
        return [statement]

    return (
        replace(ordered, body=st.rewritten(ordered.body, change), carried=()) if may_stay else None
    )


def _may_stay(loop: st.For) -> bool:
    """Whether the old value of each carried slot has a way to become its new one."""
    sources: dict[Expr | st.Slot, list[Expr | st.Slot]] = {}
    for statement in st.walk(loop.body):
        if isinstance(statement, st.Read):
            sources[statement.result] = [statement.slot]
        elif isinstance(statement, st.Write):
            sources.setdefault(statement.slot, []).append(statement.value)

    def reaches(part: Expr | st.Slot, slot: st.Slot) -> bool:
        if isinstance(part, Expr) and part.op in ("where", "bounded", "narrowed", "cast"):
            choices = part.operands[1:] if part.op == "where" else part.operands
            return any(reaches(x, slot) for x in choices)
        others = (x for x in sources.get(part, ()) if x not in loop.carried)
        return slot in sources.get(part, ()) or any(reaches(x, slot) for x in others)

    return all(reaches(slot, slot) for slot in loop.carried)


def _has_same_bits(x: Expr, y: Expr) -> Expr:
    if x.op == "where" and y in x.operands[1:]:
        return x.operands[0] if x.operands[1] is y else ~x.operands[0]
    if x.dtype.is_complex:
        return ex.all_of(
            _has_same_bits(ex.apply(part, x), ex.apply(part, y)) for part in ("real", "imag")
        )
    if x.dtype.is_float:
        x, y = (ex.make("bitcast", DType(f"uint{x.dtype.bits}"), each) for each in (x, y))
    return ex.equal(x, y)
