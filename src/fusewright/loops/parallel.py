"""Gives the iterations of a loop to threads, where none can see what another does.

That holds if no variable is carried, and each array that is written is cut along one of its axes:
every access has the index `step * counter + rest` there, and all the rests are less than a step
apart. What can only be known at run time, such as that two arrays do not overlap, is tested then.

A check that stays in the body may fail in one thread while others are further on. So the arrays are
then saved first. After a failure they are restored, and the loop runs in order from its start.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.bounds import Nest, Unbounded
from fusewright.loops.expressions import Expr
from fusewright.loops.hoisting import hoisted

LEAST_WORK = 60_000
"""In the units of `cost_of`. Two threads need so much to gain anything."""

_GUESSED_TRIPS = 16
MOST_TRIPS = 2**28  # In an estimate, which must not overflow.
_MOST_WORK = 2**30  # Of one iteration, which Ctrl-C has to wait for.
_WORK_PER_SAVED_BYTE = 2

Access = tuple[st.Load | st.Store, Nest]


def spread(
    loop: st.For, done: st.Slot, as_task: Callable[[st.For, bool], list[st.Statement]]
) -> st.If | None:
    """Code that runs the first iterations, or all, and stores in `done` where it got to."""
    if not _has_no_order(loop):
        return None
    test, fast = hoisted(loop)
    nest = Nest(st.defined_in([fast]), (), [])
    accesses = list(_accesses(fast.body, nest))
    written = list(dict.fromkeys(x.memory for x, _ in accesses if type(x) is st.Store))
    try:
        tests = [test, *(_is_private(memory, accesses, fast, nest) for memory in written)]
    except Unbounded:
        return None
    trips = loop.stop - loop.start
    each, is_guess = _work(fast.body, nest.inside(fast))
    work = each * ex.minimum(trips, MOST_TRIPS)
    tests += nest.assumptions
    if not written or any(ex.example_of(test) == 0 for test in tests):
        return None
    tests += trips > 1, work >= LEAST_WORK, each < _MOST_WORK
    if ex.all_of(tests) is ex.FALSE:
        return None

    begin, end, result = (ex.symbol() for _ in range(3))
    outcome = st.Slot(ex.INT)
    part = replace(fast, start=loop.start + begin, stop=loop.start + end)
    can_fail = is_guess or any(type(x) in (st.Check, st.Index) for x in st.walk(fast.body))
    task = as_task(part, can_fail)
    body: list[st.Statement] = [
        st.Spread(result, begin, end, trips, -work if is_guess else work, task, can_stop=True),
        st.Write(done, loop.start + ex.maximum(result, 0)),
        st.Write(outcome, result),
    ]
    if can_fail:
        for memory in written:
            size = (extent := memory.extent())[1] - extent[0]
            is_dense = ex.equal(size, ex.product(memory.shape) * memory.dtype.itemsize)
            tests += is_dense, size * _WORK_PER_SAVED_BYTE <= work
        body = functools.reduce(lambda inner, x: _saving(x, inner, outcome), written, body)
    return st.If(ex.all_of(tests), [st.Write(outcome, ex.ZERO), *body])


def _saving(memory: st.Memory, body: list[st.Statement], outcome: st.Slot) -> list[st.Statement]:
    (start, end), copy, result = memory.extent(), ex.symbol(), ex.symbol()
    restore = st.Call(ex.symbol(), "restore", (result, copy, start, end - start))
    save = st.Call(copy, "save", (start, end - start))
    return [save, st.If(~ex.equal(copy, 0), [*body, st.Read(result, outcome), restore])]


def _has_no_order(loop: st.For) -> bool:
    """Whether it has no effects but stores, no early end, and carries no variable."""
    labels = set()
    for statement in st.walk(loop.body):
        match statement:
            case st.Call() | st.Return():
                return False
            case st.Block(label):
                labels.add(label)
            case st.Jump(label) if label not in labels:
                return False
    return not loop.carried


def _accesses(statements: list[st.Statement], nest: Nest) -> Iterator[Access]:
    for statement in statements:
        if isinstance(statement, st.Load | st.Store):
            yield statement, nest
        elif type(statement) is not st.Poll:
            inner = nest.inside(statement) if type(statement) is st.For else nest
            for body in st.bodies_of(statement):
                yield from _accesses(body, inner)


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
    own = [(x, place) for x, place in accesses if x.memory == memory]
    cuts = []
    for axis in range(len(memory.shape)):
        try:
            cuts.append(_is_cut([(x.indices[axis], place) for x, place in own], loop, nest))
        except Unbounded:
            continue
    return ex.all_of(
        [ex.any_of(cuts), memory.has_distinct_elements(), *map(memory.is_apart_from, others)]
    )


def _is_cut(indices: list[tuple[Expr, Nest]], loop: st.For, nest: Nest) -> Expr:
    if all(x is loop.counter for x, _ in indices):
        return ex.TRUE
    steps, lows, highs = set(), [], []
    for index, place in indices:
        step, rest = _by_counter(index, loop.counter, nest)
        low, high = replace(place, loops=(loop, *place.loops)).extremes(rest)
        steps.add(step)
        lows.append(low)
        highs.append(high)
    if len(steps) > 1 or ex.ZERO in steps:
        raise Unbounded
    step = nest.extremes(steps.pop())[0]
    spread = functools.reduce(ex.maximum, highs) - functools.reduce(ex.minimum, lows)
    return spread < ex.maximum(step, -step)


def _by_counter(index: Expr, counter: Expr, nest: Nest) -> tuple[Expr, Expr]:
    """An invariant `step` and a `rest`, such that it is `step * counter + rest`."""
    step, (terms, offset) = ex.ZERO, ex.terms_of(index)
    rest = ex.constant(offset)
    for term, coefficient in terms.items():
        own_step, own_rest = ex.ZERO, term
        if term is counter:
            own_step, own_rest = ex.ONE, ex.ZERO
        elif term.op == "bounded" and counter.serial in term.symbols:
            own_step, own_rest = _by_counter(term.operands[0], counter, nest)
        elif term.op == "multiply":
            for factor, other in itertools.permutations(term.operands):
                if nest.is_invariant(factor) and counter.serial in other.symbols:
                    own_step, own_rest = (x * factor for x in _by_counter(other, counter, nest))
        step, rest = step + own_step * coefficient, rest + own_rest * coefficient
    return step, rest


def work_of(loop: st.For) -> Expr:
    return _work([loop], Nest(st.defined_in([loop]), (), []))[0]


def _work(statements: list[st.Statement], nest: Nest) -> tuple[Expr, bool]:
    """Of one pass over them, and whether that is a guess, as data decides some trip count."""
    work, is_guess = ex.constant(st.cost_of(statements)), False
    for loop in _outermost_loops(statements):
        trips, inner = ex.constant(_GUESSED_TRIPS), nest
        try:
            if isinstance(loop, st.Spread):
                work += ex.minimum(replace(nest, assumptions=[]).extremes(loop.work)[1], _MOST_WORK)
                continue
            if not isinstance(loop, st.For):
                raise Unbounded
            most = replace(nest, assumptions=[]).extremes(loop.stop - loop.start)[1]
            trips = ex.apply(
                "floor_divide", ex.minimum(ex.maximum(most, 0), MOST_TRIPS), loop.lanes
            )
            inner = nest.inside(loop)
        except Unbounded:
            is_guess = True
        each, is_inner_guess = _work(loop.body, inner)
        work, is_guess = work + ex.minimum(trips * each, _MOST_WORK), is_guess or is_inner_guess
    return work, is_guess


def _outermost_loops(statements: list[st.Statement]) -> Iterator[st.For | st.Forever | st.Spread]:
    for statement in statements:
        if isinstance(statement, st.For | st.Forever | st.Spread):
            yield statement
        elif type(statement) is not st.Poll:
            for body in st.bodies_of(statement):
                yield from _outermost_loops(body)
