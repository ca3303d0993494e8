"""Replaces the checks in a nest by one test before it. Where that fails, the checked nest runs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.bounds import Nest, Unbounded
from fusewright.loops.expressions import Expr
from fusewright.loops.work import MOST_WORK, cost_of


def hoisted(loop: st.For) -> tuple[Expr, st.For]:
    """The test, and the loop without the checks that it stands for."""
    hoister = _Hoister(st.defined_in([loop]))
    body = hoister.body(loop.body, Nest(hoister.varying, (loop,), []), is_guarded=False)
    return ex.all_of(hoister.tests), replace(loop, body=body)


class _Hoister:
    def __init__(self, varying: frozenset[int]) -> None:
        self.varying = varying
        self.tests: list[Expr] = []
        self._known: dict[Expr, Expr] = {}
        self._indices: frozenset[int] = frozenset()  # Those that are used as they are.

    def body(
        self, statements: list[st.Statement], nest: Nest, is_guarded: bool
    ) -> list[st.Statement]:
        """It `is_guarded` under a test such as `i > 0`, which may be what keeps a check true."""
        kept: list[st.Statement] = []
        for original in statements:
            statement = st.changed(original, lambda x: ex.substitute(x, self._known, self._indices))
            match statement:
                case st.Index(result, index, size) if not is_guarded and self._hoist(
                    nest, lambda x: in_range(x, index, size)
                ):
                    self._known[result], self._indices = index, self._indices | result.symbols
                    kept.append(st.Alias(result, index))
                    continue
                case st.Check(condition) if condition is not ex.FALSE and self._hoist(
                    nest, lambda x: x.always(condition)
                ):
                    continue
                case st.For():
                    body = self.body(statement.body, nest.inside(statement), is_guarded)
                    is_short = functools.partial(_is_short, statement)
                    if (
                        is_innermost(statement)
                        and st.has(body, st.Poll)
                        and self._hoist(nest, is_short)
                    ):
                        body = st.without(body, st.Poll)
                    statement = replace(statement, body=body)
                case st.If(condition):
                    tests_counter = any(condition.symbols & x.counter.symbols for x in nest.loops)
                    arms = [
                        self.body(x, nest, is_guarded or tests_counter)
                        for x in st.bodies_of(statement)
                    ]
                    statement = st.with_bodies(statement, arms)
                    is_guarded |= tests_counter and any(x and type(x[-1]) is st.Jump for x in arms)
                case st.Block() | st.Forever():
                    statement = replace(statement, body=self.body(statement.body, nest, is_guarded))
            kept.append(statement)
        return kept

    def _hoist(self, nest: Nest, test: Callable[[Nest], Expr]) -> bool:
        """Not if the test fails in the call at hand, as it does for `x[i - 1]` from 0."""
        nest = replace(nest, assumptions=[])
        try:
            found = test(nest) & ex.all_of(nest.assumptions)
        except Unbounded:
            return False
        if ex.example_of(found) == 0:
            return False
        self.tests.append(found)
        return True


def is_innermost(loop: st.For) -> bool:
    """One that calls the runtime is not counted, as it gains little by another version."""
    return not st.has(loop.body, st.For, st.Forever, st.Spread, st.Call)


def _is_short(loop: st.For, nest: Nest) -> Expr:
    """So that it needs no poll."""
    return nest.extremes(loop.stop - loop.start)[1] <= MOST_WORK // cost_of(loop.body)


def in_range(nest: Nest, index: Expr, size: Expr) -> Expr:
    if not nest.is_invariant(size):
        return nest.always((index >= 0) & (index < size))
    least, most = nest.extremes(index)
    return (least >= 0) & (most < size)
