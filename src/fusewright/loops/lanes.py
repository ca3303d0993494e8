"""Runs independent iterations side by side in the lanes of a vector, with their inner loops.

Each lane does its own ops in their own order, so the bits are the same. Where the lanes may take
different ways, all ways are run under masks, which is *if-conversion*. A jump adds its lanes to a
mask of those that have left, and a loop goes on while any is still in it:

    while z < limit:                    left = no lane
        z = z * z + c       --->        while some lane is not in left:
        count += 1                          left |= not z < limit
                                            z = z * z + c                no later line reads it
                                            count = count if left else count + 1

If a check fails in some lane, nothing has been stored yet, and the scalar loop takes over.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops import work
from fusewright.loops.bounds import Nest, Unbounded
from fusewright.loops.dependence import Independent, accesses_in, is_repeatable
from fusewright.loops.expressions import BOOL, FALSE, INT, Expr
from fusewright.loops.hoisting import in_range
from fusewright.loops.operations import SCALAR_OPS
from fusewright.targets import CpuTarget

Masks = dict[Hashable, Expr]
"""For each arm or block around some place, the lanes that are still in it."""

_FUEL = 2**26  # What it may burn before the scalar loop has a turn, and polls.
_MOST_SHARE = 0.65  # Of the scalar loop's cost.
_DIVERGENCE = 1.5  # How much longer a loop runs, as it waits for its slowest lane.
_WORTH_SKIPPING = 30


@dataclass(frozen=True, slots=True)
class Vectorized:
    test: Expr
    counter: Expr
    lanes: int
    body: list[st.Statement]
    end: st.Label  # Its body jumps there to give up.
    fuel: st.Slot

    def run(self, position: st.Slot, stop: Expr, each: Expr) -> st.Statement:
        """Whole vectors from `position` on, which it moves. `each` is the work of an iteration."""
        first, fuel = ex.symbol(INT, (self.counter.low, self.counter.high)), ex.symbol()
        body: list[st.Statement] = [
            st.Read(first, position),
            st.Read(fuel, self.fuel),
            st.If((first >= stop) | (stop - first < self.lanes) | (fuel < 0), [st.Jump(self.end)]),
            st.Write(self.fuel, fuel - each),
            st.Lanes(self.counter, first, self.lanes, self.body),
            st.Write(position, first + self.lanes),
        ]
        return st.Block(self.end, [st.Write(self.fuel, ex.constant(_FUEL)), st.Forever(body)])


def vectorized(proof: Independent, target: CpuTarget) -> Vectorized | None:
    """None if it cannot be, or would gain little."""
    loop, (each, is_guess) = proof.loop, work.work_of_iteration(proof.loop)
    body = st.plain([x for x in loop.body if type(x) is not st.Poll])
    body = body if is_guess else st.without(body, st.Poll)
    loops = [x for x in st.walk(body) if isinstance(x, st.For)]
    if (
        not is_repeatable(body, is_guess)
        or st.has(body, st.Spread)
        or not all(x.is_from_source for x in loops)
    ):
        return None
    divergence = _Divergence(loop.counter, body)
    accesses = list(accesses_in(body, Nest(st.defined_in([loop]), (loop,), [])))
    fixed = (
        *(end for x in loops for end in (x.start, x.stop)),
        *(x.memory.address for x, _ in accesses),
    )
    lanes, most = target.vector_bytes // 8, loop.stop.high - loop.start.low
    trips = min(ex.example_of(loop.stop - loop.start) or most, most)
    if any(map(divergence.varies, fixed)) or trips < 2 * lanes:
        return None
    lanes *= 2 if trips >= 4 * lanes else 1
    scalar, vector = _costs(body, divergence, lanes, target, frozenset(), set())
    if vector > _MOST_SHARE * lanes * scalar:
        return None
    masker, tests = _Masker(divergence, lanes), [proof.test, each < work.MOST_WORK // lanes]
    for access, nest in accesses:
        if isinstance(access, st.Load) and (test := _is_safe(access, nest)) is not None:
            masker.safe.add(access.result)
            tests.append(test)
    masked = masker.body(body, {})
    zeros = [st.Write(slot, ex.constant(0, slot.dtype)) for slot in masker.slots.values()]
    return Vectorized(
        ex.all_of(tests), loop.counter, lanes, [*zeros, *masked], masker.end, masker.fuel
    )


def _is_safe(load: st.Load, nest: Nest) -> Expr | None:
    """A test that it is in range even for the lanes that do not come to it."""
    nest = replace(nest, assumptions=[])
    try:
        tests = [
            in_range(nest, *pair) for pair in zip(load.indices, load.memory.shape, strict=True)
        ]
    except Unbounded:
        return None
    test = ex.all_of([*tests, *nest.assumptions])
    is_usable = load.indices and nest.is_invariant(load.memory.address) and ex.example_of(test) != 0
    return test if is_usable else None


class _Divergence:
    """Which symbols and slots differ between lanes, and which blocks they leave apart."""

    def __init__(self, counter: Expr, body: list[st.Statement]) -> None:
        self.counter, self.symbols = counter, set(counter.symbols)
        self.varying: set[st.Slot | st.Label] = set()
        self.homes: dict[st.Slot, set[Hashable]] = {}
        """The arms and the blocks that hold all uses of a slot. A lane outside them has none."""
        known = 0
        while known < len(self.symbols) + len(self.varying):
            known = len(self.symbols) + len(self.varying)
            self._visit(body, False, set())

    def varies(self, x: Expr) -> bool:
        return not self.symbols.isdisjoint(x.symbols)

    def _visit(
        self, statements: list[st.Statement], is_divergent: bool, around: set[Hashable]
    ) -> None:
        for statement in statements:
            if isinstance(statement, st.Read | st.Write):
                self.homes[statement.slot] = self.homes.get(statement.slot, around) & around
            varies = any(map(self.varies, st.operands_of(statement)))
            match statement:
                case st.Read(result, slot) if slot in self.varying:
                    self.symbols |= result.symbols
                case st.Load(result) | st.Alias(result) | st.Index(result) if varies:
                    self.symbols |= result.symbols
                case st.Write(part) | st.Jump(part) if varies or is_divergent:
                    self.varying.add(part)
                case st.Block(label, body):
                    self._visit(body, is_divergent or label in self.varying, around | {label})
                case st.If() | st.For() | st.Forever():
                    for body in st.bodies_of(statement):
                        self._visit(body, is_divergent or varies, around | {id(body)})


def _costs(
    statements: list[st.Statement],
    divergence: _Divergence,
    lanes: int,
    target: CpuTarget,
    moving: frozenset[int],
    seen: set[Expr],
) -> tuple[float, float]:
    """For one iteration, and for a vector of them. `moving` has what an inner loop defines."""
    registers, scalar, vector = lanes * 8 / target.vector_bytes, 0.0, 0.0
    for statement in statements:
        for x in work.parts_of(st.operands_of(statement), seen):
            cost = 0 if moving and moving.isdisjoint(x.symbols) else work.cost_of_op(x)
            scalar += min(cost, 8) if x.op in work.DIVISIONS and x.dtype is INT else cost
            vector += cost * (_width_of(x, lanes, registers, target) if divergence.varies(x) else 1)
        if isinstance(statement, st.Load | st.Store):
            is_moving = not moving or any(moving & x.symbols for x in statement.indices)
            step = statement.memory.step(statement.indices, divergence.counter, divergence.varies)
            scalar += is_moving
            vector += is_moving * (
                1 if step is ex.ZERO else registers if step is ex.ONE else 2 * lanes
            )
        elif isinstance(statement, st.If | st.Check | st.Index | st.Write | st.Jump):
            is_varying = any(map(divergence.varies, st.operands_of(statement)))
            tests = 2 if type(statement) is st.Index else 1
            scalar += 1
            vector += tests * (registers if is_varying else 1)
        is_loop, trips = isinstance(statement, st.For | st.Forever), 1.0
        if isinstance(statement, st.For | st.Forever):
            span = statement.stop - statement.start if isinstance(statement, st.For) else None
            trips = min(span.high, work.GUESSED_TRIPS) if span is not None else work.GUESSED_TRIPS
        inner = st.defined_in([statement]) if is_loop else moving
        for body in st.usual_bodies_of(statement):
            own = _costs(body, divergence, lanes, target, inner, seen)
            waits = is_loop and not divergence.varying.isdisjoint(st.targets_outside(body))
            is_arm = type(statement) is st.If and divergence.varies(statement.condition)
            scalar += own[0] * trips * (0.6 if is_arm else 1) + trips * is_loop
            vector += own[1] * trips * (_DIVERGENCE if waits else 1) + trips * is_loop
    return scalar, vector


def _width_of(x: Expr, lanes: int, registers: float, target: CpuTarget) -> float:
    """How many times its scalar cost an op has."""
    dtypes = {x.dtype, *(y.dtype for y in x.operands)}
    is_awkward = INT in dtypes and not target.has("avx512dq") and not target.is_arm
    if x.op in SCALAR_OPS or (x.op in work.DIVISIONS and not x.dtype.is_inexact):
        return lanes * (1.1 if x.op == "libm" else 2.5)
    if (
        is_awkward
        and x.op in ("cast", "narrowed", "whole")
        and any(dtype.is_inexact for dtype in dtypes)
    ):
        return 2.5 * lanes
    return registers * (5 if is_awkward and x.op in ("multiply", "right_shift") else 1)


@dataclass(slots=True)
class _Masker:
    divergence: _Divergence
    lanes: int
    end: st.Label = field(default_factory=st.Label)
    fuel: st.Slot = field(default_factory=lambda: st.Slot(INT))
    safe: set[Expr] = field(default_factory=set)  # The results of the loads that need no mask.
    slots: dict[st.Slot | st.Label, st.Slot] = field(default_factory=dict)
    """A vector for each slot that varies, and for each block the lanes that have left it."""

    def _slot(self, part: st.Slot | st.Label) -> st.Slot:
        if part not in self.divergence.varying:
            assert isinstance(part, st.Slot)
            return part
        return self.slots.setdefault(part, st.Slot(getattr(part, "dtype", BOOL), self.lanes))

    def _staying(
        self, masks: Masks, around: st.Statement, found: list[st.Statement]
    ) -> Masks | None:
        """Less the lanes that have jumped out of a statement. None if no lane can do so alone."""
        targets = st.targets_outside([around])
        left = {x: ex.symbol(BOOL) for x in self.slots if x in targets}
        found += (st.Read(lanes, self.slots[label]) for label, lanes in left.items())
        return masks | {label: ~lanes for label, lanes in left.items()} if left else None

    def body(self, statements: list[st.Statement], masks: Masks) -> list[st.Statement]:
        """Some lane is in all `masks`, unless these statements do no harm where none is."""
        found: list[st.Statement] = []
        for at, statement in enumerate(statements):
            found += self._statement(statement, masks)
            if fewer := self._staying(masks, statement, found):
                return found + self._guarded(statements[at + 1 :], fewer, is_likely=True)
        return found

    def _guarded(
        self, statements: list[st.Statement], masks: Masks, is_likely: bool
    ) -> list[st.Statement]:
        loads = (x.result for x in st.walk(statements) if type(x) is st.Load)
        is_needed = st.has(statements, st.For, st.Forever) or not self.safe.issuperset(loads)
        is_worth_it = not is_likely and work.cost_of(statements) > _WORTH_SKIPPING
        body = self.body(statements, masks)
        return [st.If(_any(ex.all_of(masks.values())), body)] if is_needed or is_worth_it else body

    def _statement(self, statement: st.Statement, masks: Masks) -> list[st.Statement]:
        varies, mask = self.divergence.varies, ex.all_of(masks.values())
        match statement:
            case st.Read(result, slot):
                return [st.Read(result, self._slot(slot))]
            case st.Write(slot, value):
                own = (
                    lanes for key, lanes in masks.items() if key not in self.divergence.homes[slot]
                )
                return self._write(self._slot(slot), value, ex.all_of(own))
            case st.Load(result, memory, indices) if result not in self.safe:
                harmless = tuple(ex.select(mask, x, ex.ZERO) if varies(x) else x for x in indices)
                return [st.Load(result, memory, harmless)]
            case st.Store(memory) if memory.origins != st.SCRATCH:
                return [replace(statement, mask=statement.mask & mask)]
            case st.Check(condition):
                return [self._give_up_if(_any(mask & ~condition))]
            case st.Index(result, index, size):
                wrapped = ex.select(index < 0, index + size, index)
                is_outside = ex.cast(wrapped, ex.UINT) >= ex.cast(size, ex.UINT)
                return [self._give_up_if(_any(mask & is_outside)), st.Alias(result, wrapped)]
            case st.Poll():
                left = (fuel := ex.symbol()) - work.GUESSED_TRIPS
                burn = [st.Read(fuel, self.fuel), st.Write(self.fuel, left)]
                return [*burn, self._give_up_if(left < -_FUEL)]
            case st.Jump(label) if label in self.divergence.varying:
                slot = self._slot(label)
                return [st.Read(gone := ex.symbol(BOOL), slot), st.Write(slot, gone | mask)]
            case st.Block(label, body):
                start = (
                    [st.Write(self._slot(label), FALSE)] if label in self.divergence.varying else []
                )
                return [*start, st.Block(label, self.body(body, masks))]
            case st.If(condition, body, otherwise) if varies(condition):
                arms = (body, condition), (otherwise, ~condition)
                guarded = (self._guarded(x, masks | {id(x): lanes}, False) for x, lanes in arms)
                return [st.Block(st.Label(), each) for each in guarded]
            case st.If():
                return [
                    st.with_bodies(
                        statement, [self.body(x, masks) for x in st.bodies_of(statement)]
                    )
                ]
            case st.For() | st.Forever():
                return [self._loop(statement, masks)]
        return [statement]

    def _write(self, slot: st.Slot, value: Expr, mask: Expr) -> list[st.Statement]:
        old = ex.symbol(slot.dtype)
        return [st.Read(old, slot), st.Write(slot, ex.select(mask, value, old))]

    def _give_up_if(self, condition: Expr) -> st.Statement:
        return st.If(condition, [st.Jump(self.end)], usually=False)

    def _loop(self, loop: st.For | st.Forever, masks: Masks) -> st.Statement:
        top, end = list[st.Statement](), st.Label()
        if fewer := self._staying(masks, loop, top):
            top.append(st.If(~_any(ex.all_of(fewer.values())), [st.Jump(end)]))
        new = replace(loop, body=top + self.body(loop.body, fewer or masks))
        return st.Block(end, [replace(new, is_plain=True) if isinstance(new, st.For) else new])


def _any(mask: Expr) -> Expr:
    return mask if mask.is_constant else ex.make("fold", BOOL, mask, detail="bitwise_or")
