"""The extremes of an integer over the iterations of a nest, as values that are known before it.

In `for i in range(n): for j in range(i): a[i - j]` the index is least at the last `j`, where it is
`i - (i - 1)`, and greatest at the first `j` and then at the last `i`. So it lies in [1, n - 1].
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from fusewright.loops import expressions as ex
from fusewright.loops.expressions import INT, TRUE, Expr
from fusewright.loops.statements import For

_SMALL = 2**31  # Two such factors, and a few such terms, cannot overflow.
_MONOTONIC = "minimum", "maximum"
_MONOTONIC_IN_FIRST = "floor_divide", "right_shift"


class Unbounded(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Nest:
    """A place inside some loops. Its answers hold if its `assumptions` do, which they add to."""

    varying: frozenset[int]  # The symbols that the outermost loop defines.
    loops: tuple[For, ...]
    assumptions: list[Expr]

    def inside(self, loop: For) -> Nest:
        return replace(self, loops=(*self.loops, loop))

    def is_invariant(self, x: Expr) -> bool:
        return self.varying.isdisjoint(x.symbols)

    def extremes(self, x: Expr) -> tuple[Expr, Expr]:
        return self._extreme(x, -1), self._extreme(x, 1)

    def always(self, condition: Expr) -> Expr:
        """An invariant that implies it."""
        if self.is_invariant(condition):
            return condition
        match condition.op, condition.operands:
            case "bitwise_and", parts:
                return ex.all_of(map(self.always, parts))
            case "bitwise_or", (left, right):  # The left one says that the check does not apply.
                return self.always(right) | (left if self.is_invariant(left) else ex.FALSE)
            case "less" | "less_equal", (left, right) if left.dtype is INT:
                self.extremes(left), self.extremes(right)  # So that neither wraps.
                return ex.apply(condition.op, self._extreme(left - right, 1), 0)
            case "not_equal", (left, right) if left.dtype is INT:
                least, most = self.extremes(left - right)
                return (least > 0) | (most < 0)
            case "fits", (left, right):
                spans = ((a.low, b.high) for a, b in map(self.extremes, (left, right)))
                low, high = ex.interval_of(condition.detail, *spans) or (ex.MIN - 1, 0)
                if low >= ex.MIN and high <= ex.MAX:
                    return TRUE
        raise Unbounded

    def _extreme(self, x: Expr, sign: int) -> Expr:
        for loop in reversed(self.loops):
            terms, offset = self._opened(x)
            if coefficient := terms.pop(loop.counter, 0):
                end = loop.stop - 1 if coefficient * sign > 0 else loop.start
                x = ex.combine((offset, 1), (end, coefficient), *terms.items())
        terms, offset = self._opened(x)
        ends = ((self._of_term(term, sign if k > 0 else -sign), k) for term, k in terms.items())
        found = ex.combine((offset, 1), *ends)
        if not ex.cannot_wrap(found) or max(-found.low, found.high) > 2 * _SMALL**2 - 1:
            raise Unbounded
        return found

    def _opened(self, x: Expr) -> tuple[ex.Terms, int]:
        return ex.terms_of(ex.opened(x, lambda term: not self.is_invariant(term)))

    def _of_term(self, term: Expr, sign: int) -> Expr:
        if self.is_invariant(term):
            self.assumptions.append(ex.within(term, -_SMALL, _SMALL))
            return ex.bounded(term, -_SMALL, _SMALL)
        match term.op, term.operands:
            case "multiply", (left, right):
                corners = [a * b for a in self.extremes(left) for b in self.extremes(right)]
                if any(x.low == ex.MIN for x in corners):
                    raise Unbounded
                return functools.reduce(ex.maximum if sign > 0 else ex.minimum, corners)
            case "remainder", (_, divisor) if self.is_invariant(divisor):
                self.assumptions.append(divisor > 0)
                return self._extreme(divisor - 1, 1) if sign > 0 else ex.ZERO
            case name, operands if name in _MONOTONIC:
                return ex.apply(name, *(self.extremes(x)[sign > 0] for x in operands))
            case name, (left, right) if name in _MONOTONIC_IN_FIRST and self.is_invariant(right):
                self.assumptions.append(right > 0)
                return ex.apply(name, self.extremes(left)[sign > 0], ex.bounded(right, 1, ex.MAX))
        if term.op == "symbol" or max(-term.low, term.high) > 2 * _SMALL:
            raise Unbounded
        return ex.constant(term.high if sign > 0 else term.low)
