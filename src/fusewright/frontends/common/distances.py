"""The distance from each row of one matrix to each row of another."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from fusewright.frontends.common.terms import Term, apply, where
from fusewright.ir import ops

MANY_POINTS = 16
"""With so many on each side, it pays to turn one matrix."""

MAX_UNROLLED = 24
"""A loop over no more features costs more than its terms."""


def powered_distances(x: Term, y: Term, p: float, are_many: bool, unrolled: int) -> Any:
    """The sum of `|x - y| ** p`. For an infinite `p` it is the largest gap that is not a NaN.

    Both have one rank. `unrolled` is the number of features if that is compiled in, or else 0.
    """
    last = x.ndim - 1
    if are_many:  # With `y` stored by columns, each lane works for a point of its own.
        copy = ops.segment_boundary(y.tensor)
        copy.set_allocation_domain(copy.axes[at] for at in (*range(last - 1), last, last - 1))
        y = Term(y.context, copy)
    gaps = x.unsqueeze([last]) - y.unsqueeze([last - 1])
    terms = gaps * gaps if p == 2 else abs(gaps)
    if p not in (1, 2, math.inf):  # A power is too much code to be unrolled.
        return apply("power", terms, p).sum([last + 1]).select(last + 1, 0)
    if unrolled:
        parts = [terms.select(last + 1, at) for at in range(unrolled)]
        if p == math.inf:
            return functools.reduce(_larger, parts, terms.like(0))
        return functools.reduce(operator.add, parts)
    if p == math.inf:
        return _larger(terms.like(0), terms).reduce("max", [last + 1]).select(last + 1, 0)
    return terms.sum([last + 1]).select(last + 1, 0)


def distances(x: Term, y: Term, p: float, are_many: bool, unrolled: int) -> Any:
    total = powered_distances(x, y, p, are_many, unrolled)
    if p in (1, math.inf):
        return total
    return total.sqrt() if p == 2 else apply("power", total, 1 / p)


def _larger(best: Term, other: Term) -> Term:
    return where(other > best, other, best)
