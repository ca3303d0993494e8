"""Proves that no iteration of a loop can see what another does.

That holds if no variable is carried, and some axis keeps each store apart from each access to the
same array. Either their indices there have no value in common, or both are `step * counter + rest`,
with the rests less than a step apart.

What can only be known at run time, such as that two arrays do not overlap, is tested then.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.bounds import Nest, Unbounded
from fusewright.loops.expressions import Expr
from fusewright.loops.hoisting import hoisted

_MAX_PAIRS = 200

Access = tuple[st.Load | st.Store, Nest]


class Independent(NamedTuple):
    """If the `test` holds, `loop` may stand for the original, and in any order."""

    test: Expr
    loop: st.For
    written: list[st.Memory]


def independent(original: st.For) -> Independent | None:
    """None too if the test fails for the call at hand."""
    if original.carried or not is_closed(original):
        return None
    test, loop = hoisted(original)
    nest = Nest(st.defined_in([loop]), (), [])
    accesses = list(accesses_in(loop.body, nest))
    written = list(dict.fromkeys(x.memory for x, _ in accesses if type(x) is st.Store))
    try:
        tests = [test, *(_is_private(memory, accesses, loop, nest) for memory in written)]
    except Unbounded:
        return None
    tests += nest.assumptions
    if not written or any(ex.example_of(test) == 0 for test in tests):
        return None
    return Independent(ex.all_of(tests), loop, [x for x in written if x.origins != st.SCRATCH])


def is_closed(loop: st.For) -> bool:
    """Whether it has no effects but stores, and no early end but its exits."""
    return not st.targets_outside(loop.body) and not st.has(loop.body, st.Call, st.Return)


def is_repeatable(statements: list[st.Statement], polls: bool) -> bool:
    """Whether they have stored nothing if a check of theirs fails, or one of their `polls` does."""
    failing = (st.Check, st.Index, st.Poll) if polls else (st.Check, st.Index)

    def stores(body: list[st.Statement]) -> bool:
        return any(type(x) is st.Store and x.memory.origins != st.SCRATCH for x in st.walk(body))

    has_stored = False
    for statement in st.walk(statements):
        is_loop = isinstance(statement, st.For | st.Forever)
        has_stored |= (is_loop or type(statement) is st.Store) and stores([statement])
        if has_stored and isinstance(statement, failing):
            return False
    return True


def accesses_in(statements: list[st.Statement], nest: Nest) -> Iterator[Access]:
    for statement in statements:
        if isinstance(statement, st.Load | st.Store):
            yield statement, nest
        elif type(statement) is not st.Poll:
            inner = nest.inside(statement) if type(statement) is st.For else nest
            for body in st.bodies_of(statement):
                yield from accesses_in(body, inner)


def _is_private(memory: st.Memory, accesses: list[Access], loop: st.For, nest: Nest) -> Expr:
    """Whether no element of `memory` is touched by two iterations."""
    others = {
        x.memory: None for x, _ in accesses if x.memory != memory and memory.may_alias(x.memory)
    }
    if not all(
        nest.is_invariant(x)
        for each in (memory, *others)
        for x in (each.address, *each.shape, *each.strides)
    ):
        raise Unbounded
    own = {x.indices: place for x, place in accesses if x.memory == memory}
    stores = {x.indices for x, _ in accesses if x.memory == memory and type(x) is st.Store}
    if len(own) * len(stores) > _MAX_PAIRS:
        raise Unbounded
    pairs = (x for x in itertools.combinations_with_replacement(own, 2) if stores.intersection(x))
    tests = [_never_meet([(x, own[x]) for x in pair], loop, nest) for pair in pairs]
    return ex.all_of([*tests, memory.has_distinct_elements(), *map(memory.is_apart_from, others)])


def _never_meet(pair: list[tuple[tuple[Expr, ...], Nest]], loop: st.For, nest: Nest) -> Expr:
    """A test that two accesses never name one element in different iterations."""
    tests = []
    for indices in zip(*(x for x, _ in pair), strict=True):
        placed = [
            (x, replace(place, loops=(loop, *place.loops)))
            for x, (_, place) in zip(indices, pair, strict=True)
        ]
        with contextlib.suppress(Unbounded):
            tests.append(_strides_apart(placed, loop, nest))
        if pair[0][0] != pair[1][0] and ex.TRUE not in tests:
            with contextlib.suppress(Unbounded):
                (first, last), (start, end) = (place.extremes(x) for x, place in placed)
                tests.append((last < start) | (end < first))
    if not tests:
        raise Unbounded
    return ex.any_of(tests)


def _strides_apart(indices: list[tuple[Expr, Nest]], loop: st.For, nest: Nest) -> Expr:
    if all(x is loop.counter for x, _ in indices):
        return ex.TRUE
    steps, lows, highs = set(), [], []
    for index, place in indices:
        step, rest = by_counter(index, loop.counter, nest)
        low, high = place.extremes(rest)
        steps.add(step)
        lows.append(low)
        highs.append(high)
    if len(steps) > 1 or ex.ZERO in steps:
        raise Unbounded
    step = nest.extremes(steps.pop())[0]
    spread = functools.reduce(ex.maximum, highs) - functools.reduce(ex.minimum, lows)
    return spread < ex.maximum(step, -step)


def by_counter(index: Expr, counter: Expr, nest: Nest) -> tuple[Expr, Expr]:
    """An invariant `step` and a `rest`, such that it is `step * counter + rest`."""
    step, (terms, offset) = ex.ZERO, ex.terms_of(index)
    rest = ex.constant(offset)
    for term, coefficient in terms.items():
        own_step, own_rest = ex.ZERO, term
        if term is counter:
            own_step, own_rest = ex.ONE, ex.ZERO
        elif term.op == "bounded" and counter.serial in term.symbols:
            own_step, own_rest = by_counter(term.operands[0], counter, nest)
        elif term.op == "multiply":
            for factor, other in itertools.permutations(term.operands):
                if nest.is_invariant(factor) and counter.serial in other.symbols:
                    own_step, own_rest = (x * factor for x in by_counter(other, counter, nest))
        step, rest = step + own_step * coefficient, rest + own_rest * coefficient
    return step, rest
