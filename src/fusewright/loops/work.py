"""Estimates of work, in instructions. They choose among versions of a loop, and pace its polls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from fusewright.ir.op_table import OPS
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.bounds import Nest, Unbounded
from fusewright.loops.expressions import Expr

LEAST_WORK = 60_000
"""Two threads need so much to gain anything."""

MOST_WORK = 2**30
"""Of what cannot poll, and so makes Ctrl-C wait. An estimate goes no higher."""

GUESSED_TRIPS = 16
DIVISIONS = "floor_divide", "remainder", "fmod", "gcd", "lcm"

_COSTS = {name: op.cost for name, op in OPS.items()} | {"libm": 40, "bounded": 0, "narrowed": 0}

Loop = st.For | st.Forever | st.Spread


class Work(NamedTuple):
    amount: Expr
    is_guess: bool  # Whether data decides some trip count.


def cost_of_op(x: Expr) -> int:
    return _COSTS.get(x.op, 1) if x.operands else 0


def parts_of(values: Iterable[Expr], seen: set[Expr]) -> Iterator[Expr]:
    """Each expression that they are made of, unless it has been `seen`."""
    pending = list(values)
    while pending:
        if (x := pending.pop()) not in seen:
            seen.add(x)
            pending += x.operands
            yield x


def cost_of(statements: list[st.Statement]) -> int:
    """Of one pass over them, less their loops."""
    own = [x for x in _outside_loops(statements) if not isinstance(x, Loop)]
    values = (value for x in own for value in st.operands_of(x))
    fixed = (20 if type(x) is st.Call else type(x) in (st.Load, st.Store, st.If) for x in own)
    return 1 + sum(fixed) + sum(map(cost_of_op, parts_of(values, set())))


def work_of(loop: st.For) -> Expr:
    return _work([loop], Nest(st.defined_in([loop]), (), [])).amount


def work_of_iteration(loop: st.For) -> Work:
    """An upper bound over its iterations."""
    return _work(loop.body, Nest(st.defined_in([loop]), (loop,), []))


def _work(statements: list[st.Statement], nest: Nest) -> Work:
    total, is_guess = ex.constant(cost_of(statements)), False
    for loop in (x for x in _outside_loops(statements) if isinstance(x, Loop)):
        trips, inner, bounds = ex.constant(GUESSED_TRIPS), nest, replace(nest, assumptions=[])
        try:
            if isinstance(loop, st.Spread):
                total += ex.minimum(bounds.extremes(loop.work)[1], MOST_WORK)
                continue
            if not isinstance(loop, st.For):
                raise Unbounded
            span = loop.stop - loop.start
            most = span if nest.is_invariant(span) else bounds.extremes(span)[1]
            trips = ex.minimum(ex.ceil_divide(ex.maximum(most, 0), loop.lanes), MOST_WORK)
            inner = nest.inside(loop)
        except Unbounded:
            is_guess = True
        each = _work(loop.body, inner)
        total += ex.minimum(trips * ex.minimum(each.amount, MOST_WORK), MOST_WORK)
        is_guess |= each.is_guess
    return Work(total, is_guess)


def _outside_loops(statements: list[st.Statement]) -> Iterator[st.Statement]:
    """With the outermost loops themselves."""
    for statement in statements:
        yield statement
        if not isinstance(statement, Loop | st.Poll):
            for body in st.bodies_of(statement):
                yield from _outside_loops(body)
