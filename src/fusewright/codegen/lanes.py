"""The instructions in which one lane depends on another, or goes its own way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from fusewright.codegen.builder import FunctionBuilder, Value
from fusewright.codegen.indices import Indices
from fusewright.codegen.scopes import INDEX

States = Sequence[Value]
Combine = Callable[[States, States], list[Value]]


def fold(builder: FunctionBuilder, states: States, combine: Combine) -> list[Value]:
    odd_ones = []
    while (lanes := states[0].lanes) > 1:
        if lanes % 2:
            odd_ones.append(_pick(builder, states, lanes - 1))
        halves = (_pick(builder, states, start, lanes // 2) for start in (0, lanes // 2))
        states = combine(*halves)
    return functools.reduce(combine, odd_ones, list(states))


def prefix_in_turn(
    builder: FunctionBuilder, values: States, starts: States, combine: Combine
) -> list[Value]:
    totals = [starts]
    for lane in range(values[0].lanes):
        totals.append(combine(totals[-1], _pick(builder, values, lane)))
    return [builder.vector(*each) for each in zip(*totals[1:], strict=True)]


def prefix_by_doubling(
    builder: FunctionBuilder, values: States, identities: States, combine: Combine
) -> list[Value]:
    """In each round, the upper half of every block takes in the total of the lower half.

    The blocks double in size, so the early rounds shuffle only within 128 bits.
    """
    lanes = values[0].lanes
    for half in (2**power for power in range((lanes - 1).bit_length())):
        picks = [at - at % half - 1 if at & half else lanes + at for at in range(lanes)]
        pairs = zip(values, identities, strict=True)
        earlier = [builder.shuffle(x, builder.splat(fill, lanes), picks) for x, fill in pairs]
        values = combine(earlier, values)
    return list(values)


def bisect(indices: Indices, length: Value, is_past: Callable[[Value], Value]) -> Value:
    """Each step halves the range of the answer, whatever it finds, so all lanes end together.

    While they agree, one probe serves them all. That is most of the way, for keys in order.
    """
    builder, lanes = indices.builder, indices.lanes
    left = _Slot(builder, builder.instruction("add", length, 1))
    shared = _Slot(builder, builder.constant(0, INDEX))

    def halve(low: _Slot, goes_on: Callable[[Value, str], None]) -> None:
        head, body, done = map(builder.new_label, ("bisect", "probe", "found"))
        builder.continue_at(head)
        builder.branch(builder.compare("sgt", count := left.load(), 1), body, done)
        builder.start_block(body)
        with indices.scopes.branch():
            half, start = builder.instruction("lshr", count, 1), low.load()
            middle = builder.instruction("add", start, half)
            stays = is_past(builder.instruction("sub", middle, 1))
            goes_on(builder.splat(stays, lanes), done)
            if start.lanes == 1:
                stays = _pick(builder, [stays], 0)[0]
            low.store(builder.select(stays, start, middle))
            left.store(builder.instruction("sub", count, half))
        builder.line(f"br label %{head}")
        builder.start_block(done)

    def while_agreed(stays: Value, done: str) -> None:
        bits, agreed = builder.bits(stays), builder.new_label("agreed")
        is_all, is_none = (builder.compare("eq", bits, x) for x in (2**lanes - 1, 0))
        builder.branch(builder.instruction("or", is_all, is_none), agreed, done)
        builder.start_block(agreed)

    halve(shared, while_agreed)
    if lanes == 1:
        return shared.load()
    halve(own := _Slot(builder, builder.splat(shared.load(), lanes)), lambda stays, done: None)
    return own.load()


class _Slot:
    """A variable. LLVM puts it in a register."""

    def __init__(self, builder: FunctionBuilder, first: Value) -> None:
        self._builder, self._first = builder, first
        self._pointer = builder.at_entry(f"alloca {first.type}")
        self.store(first)

    def load(self) -> Value:
        like = self._first
        return self._builder.value(like.dtype, like.lanes, f"load {like.type}, ptr {self._pointer}")

    def store(self, value: Value) -> None:
        self._builder.line(f"store {value.typed}, ptr {self._pointer}")


def _pick(builder: FunctionBuilder, states: States, start: int, count: int = 1) -> list[Value]:
    return [
        builder.shuffle(x, x, range(start, start + count)) if x.lanes > 1 else x for x in states
    ]
