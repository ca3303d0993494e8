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
            statement = st.changed(original, self._substituted)
            match statement:
                case st.Index(result, index, size):
                    if self._hoist(
                        nest, functools.partial(in_range, index=index, size=size), is_guarded
                    ):
                        self._known[result], self._indices = index, self._indices | result.symbols
                        statement = st.Alias(result, index)
                case st.Check(condition):
                    if self._hoist(
                        nest, functools.partial(Nest.always, condition=condition), is_guarded
                    ):
                        continue
                case st.For():
                    statement = self._inner(statement, nest, is_guarded)
                case st.If(condition):
                    tests_counter = any(condition.symbols & x.counter.symbols for x in nest.loops)
                    inside = is_guarded or tests_counter
                    arms = [self.body(x, nest, inside) for x in st.bodies_of(statement)]
                    statement = st.with_bodies(statement, arms)
                    is_guarded |= tests_counter and bool(st.targets_outside([statement]))
                case st.Block() | st.Forever():
                    statement = replace(statement, body=self.body(statement.body, nest, is_guarded))
            kept.append(statement)
        return kept

    def _substituted(self, x: Expr) -> Expr:
        return ex.substitute(x, self._known, self._indices)

    def _inner(self, loop: st.For, nest: Nest, is_guarded: bool) -> st.For:
        """One that is sure to be short needs no poll."""
        body = self.body(loop.body, nest.inside(loop), is_guarded)
        has_poll = is_innermost(loop) and st.has(body, st.Poll)
        if has_poll and self._hoist(nest, functools.partial(_is_short, loop), False):
            body = st.without(body, st.Poll)
        return replace(loop, body=body)

    def _hoist(self, nest: Nest, test: Callable[[Nest], Expr], is_doubtful: bool) -> bool:
        """Not if the test fails in the call at hand, as it does for `x[i - 1]` from 0."""
        nest = replace(nest, assumptions=[])
        try:
            found = test(nest) & ex.all_of(nest.assumptions)
        except Unbounded:
            return False
        if (example := ex.example_of(found)) == 0 or (example is None and is_doubtful):
            return False
        self.tests.append(found)
        return True


def is_innermost(loop: st.For) -> bool:
    """Whether it has no inner loop, nor a call of the runtime, which costs as much as one."""
    return not st.has(loop.body, st.For, st.Forever, st.Spread, st.Call)


def _is_short(loop: st.For, nest: Nest) -> Expr:
    """A test that an innermost loop always ends soon enough to need no poll."""
    return nest.extremes(loop.stop - loop.start)[1] <= MOST_WORK // cost_of(loop.body)


def in_range(nest: Nest, index: Expr, size: Expr) -> Expr:
    if not nest.is_invariant(size):
        return nest.always((index >= 0) & (index < size))
    least, most = nest.extremes(index)
    return (least >= 0) & (most < size)
