"""Keeps time steps in the cache: the sweeps of a loop over large arrays are queued, and not run.

Each goes with its *footprints*, which say what bytes each of its tasks touches. Once the queue has
several steps, `runtime.tiles` runs them together, one band of rows after another. So the loop can
swap its arrays or make new ones, but it must not look at an element itself.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.bounds import Nest, Unbounded
from fusewright.loops.dependence import accesses_in, by_counter
from fusewright.loops.expressions import ONE, ZERO, Expr

LARGE = 2**22
"""The bytes of an array from which this pays."""

LEAST_WORK = LARGE // 8
"""That of a sweep over such an array."""

MAX_FOOTPRINTS = 12

_HARMLESS_CALLS = "take", "collect"


def tiled(statements: list[st.Statement], frame: Expr) -> tuple[list[st.Statement], bool]:
    """With whether some loop is of the right kind. It is tiled if its arrays are large now."""
    tests: list[bool] = []

    def change(statement: st.Statement) -> list[st.Statement]:
        if not (
            isinstance(statement, st.For)
            and statement.is_from_source
            and _only_sweeps(statement.body)
        ):
            return [statement]
        if st.targets_outside(statement.body) or not st.has(statement.body, st.Spread):
            return [statement]
        spreads = (x for x in st.walk(statement.body) if type(x) is st.Spread)
        works = (x.work for x in spreads if not _accumulates(x))
        tests.append(any((ex.example_of(work) or 0) >= LEAST_WORK for work in works))
        if not tests[-1]:
            return [statement]
        return [
            replace(statement, body=_queued(statement.body)),
            st.Call(ex.symbol(), "flush", (frame,)),
        ]

    return st.rewritten(statements, change), bool(tests)


def _accumulates(spread: st.Spread) -> bool:
    """Whether a loop in it stores to the same elements each time. Little is then written."""
    return any(
        not any(loop.counter.serial in index.symbols for index in store.indices)
        for loop in st.walk(spread.body)
        if type(loop) is st.For
        for store in st.walk(loop.body)
        if type(store) is st.Store
    )


def _is_sweep(statement: st.Statement) -> bool:
    """Whether it only stores, so that nothing else needs it to have run."""
    if isinstance(statement, st.Spread | st.For) and not getattr(
        statement, "is_from_source", False
    ):
        memories = {
            (x.memory, type(x))
            for x in st.walk(statement.body)
            if isinstance(x, st.Load | st.Store)
        }
        is_pure = all(type(x) in (st.For, st.Load, st.Store) for x in st.walk(statement.body))
        return is_pure and len(memories) <= MAX_FOOTPRINTS
    return type(statement) is st.Store and bool(statement.indices)


def _only_sweeps(statements: list[st.Statement]) -> bool:
    for statement in (x for x in statements if not _is_sweep(x)):
        match statement:
            case st.Block() | st.If():
                if not all(map(_only_sweeps, st.bodies_of(statement))):
                    return False
            case st.Call(_, name) if name not in _HARMLESS_CALLS:
                return False
            case st.Load(_, _, (_, *_)) | st.Store() | st.For() | st.Forever() | st.Spread():
                return False
    return True


def _queued(statements: list[st.Statement]) -> list[st.Statement]:
    found: list[st.Statement] = []
    for statement in statements:
        if not _is_sweep(statement):
            is_inner = isinstance(statement, st.Block | st.If)
            found.append(
                st.with_bodies(statement, map(_queued, st.bodies_of(statement)))
                if is_inner
                else statement
            )
            continue
        spread = statement if isinstance(statement, st.Spread) else _as_spread(statement)
        (loop,) = spread.body
        assert isinstance(loop, st.For)
        found.append(replace(spread, footprints=_footprints(loop, spread.grain)))
    return found


def _as_spread(statement: st.Statement) -> st.Spread:
    """With no work, so that its tasks run in order."""
    begin, end = ex.symbol(), ex.symbol()
    is_loop = isinstance(statement, st.For) and statement.start is ZERO
    loop = (
        statement
        if isinstance(statement, st.For) and is_loop
        else st.For(ex.symbol(), ZERO, ONE, [statement])
    )
    return st.Spread(
        ex.symbol(), begin, end, loop.stop, ZERO, [replace(loop, start=begin, stop=end)]
    )


def _footprints(loop: st.For, grain: int) -> tuple[Expr, ...]:
    """For each array, as read and as written: the first address of the first task, the one after
    its last, the step from one task to the next, and whether it is written."""
    nest = Nest(st.defined_in([loop]), (), [])
    groups: dict[tuple[st.Memory, bool], list[tuple[tuple[Expr, ...], Nest]]] = {}
    for access, place in accesses_in(loop.body, nest):
        groups.setdefault((access.memory, type(access) is st.Store), []).append(
            (access.indices, place)
        )
    words: list[Expr] = []
    for (memory, is_written), accesses in groups.items():
        whole, assumptions = (*memory.extent(), ZERO), list[Expr]()
        try:
            spans = [
                _span(memory, x, loop, replace(place, assumptions=assumptions))
                for x, place in accesses
            ]
            lows, highs, steps = zip(*spans, strict=True)
            is_exact = ex.all_of(
                [*assumptions, *(ex.equal(x, steps[0]) for x in steps), steps[0] >= 0]
            )
            first, last = functools.reduce(ex.minimum, lows), functools.reduce(ex.maximum, highs)
            own = first, last + steps[0] * (grain - 1) + 1, steps[0] * grain
            exact = [x * memory.dtype.itemsize for x in own]
            exact[:2] = (x + memory.address for x in exact[:2])
            words += (ex.select(is_exact, *pair) for pair in zip(exact, whole, strict=True))
        except Unbounded:
            words += whole
        words.append(ex.constant(is_written))
    return tuple(words)


def _span(
    memory: st.Memory, indices: tuple[Expr, ...], loop: st.For, nest: Nest
) -> tuple[Expr, Expr, Expr]:
    """In elements: its least and its greatest offset where the counter is 0, and its step."""
    low = high = step = ZERO
    for index, stride in zip(indices, memory.strides, strict=True):
        own_step, rest = by_counter(index, loop.counter, nest)
        ends = [x * stride for x in nest.extremes(rest)]
        low += ex.minimum(*ends)
        high += ex.maximum(*ends)
        step += own_step * stride
    return low, high, step
