"""Finds the loops in a string of tokens, from the inside out.

The shortest stretch that comes three times in a row is the body of a loop. Every run of it, however
long, becomes one new token, and the search starts again. So the rows of a triangular nest come out
alike: `a b c  a b b c  a b b b c` becomes `a B c  a B c  a B c`, and then one token.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from fusewright import budget
from fusewright.frontends.common.formulas import on_tensors
from fusewright.frontends.numpy.rolling.steps import BARRIER, Steps
from fusewright.ir import ops
from fusewright.ir.core.dtypes import Array

# A shorter loop is unrolled, unless there are loops in it.
_MIN_TRIPS = 5

# Unrolled, a loop that only accumulates is a single pass over its arrays. That is not worth a
# kernel for each number of steps if an argument counts them, and the arrays stay in the cache.
_MAX_FUSED_TRIPS, _MAX_FUSED_OPS, _MAX_CACHED = 32, 400, 2**15
_ELEMENTWISE = ops.elementwise, ops.cast, on_tensors

_CODEC = "utf-32-le", "surrogatepass"
_MAX_PERIODS = 256
_PREPARING_SCANS = 30  # To sort the tokens takes as long as so many scans.
MAX_BODY_OPS = 5000


@dataclass(eq=False, slots=True)
class Run:
    """One run of a loop: the `items` of all its iterations, `period` for each."""

    items: list[Item]
    period: int

    @property
    def trips(self) -> int:
        return len(self.items) // self.period

    @property
    def is_long(self) -> bool:
        return self.trips >= _MIN_TRIPS or (self.trips > 1 and Run in map(type, self.items))


Item = int | Run
"""An op's position, or a loop."""


def start_of(item: Item) -> int:
    return start_of(item.items[0]) if isinstance(item, Run) else item


def stop_of(item: Item) -> int:
    return stop_of(item.items[-1]) if isinstance(item, Run) else item + 1


def find_runs(steps: Steps, counts: Collection[int] = ()) -> list[Item]:
    items: list[Item] = list(range(len(steps.tokens)))
    text, alive = steps.tokens.astype("<u4").tobytes().decode(*_CODEC), steps.alive
    fresh, refused = itertools.count(len(steps.tape.kinds) + 1), set[str]()
    while True:
        for start, period in _repeats(text, refused):
            # Of the body's rotations, take the one with the fewest values carried round.
            cuts = [alive[start_of(item)] for item in items[start + period : start + 2 * period]]
            start += cuts.index(min(cuts))
            spans = list(_spans(text, text[start : start + period]))
            trips = max(stop - first for first, stop in spans) // period
            if _is_worth_rolling(steps, items[start : start + 2 * period], trips, counts):
                break
        else:
            return items
        token, pieces, before, items, done = chr(next(fresh)), [], items, [], 0
        for first, stop in spans:
            pieces += [text[done:first], token]
            items += [*before[done:first], Run(before[first:stop], period)]
            done = stop
        text, items = "".join(pieces) + text[done:], items + before[done:]


def _repeats(text: str, seen: set[str]) -> Iterator[tuple[int, int]]:
    """The start and the length of each stretch that comes three times, shortest first."""
    tokens = np.frombuffer(text.encode(*_CODEC), "<u4")
    sums = np.concatenate([[0], np.cumsum(tokens, dtype=np.int64)])
    budget.spend(budget.SCANNED_TOKEN * _PREPARING_SCANS * len(tokens))
    for period in _periods(tokens):
        budget.spend(budget.SCANNED_TOKEN * len(tokens))
        is_alike = (tokens[period:] == tokens[:-period]) & (tokens[period:] != BARRIER)
        edges = np.flatnonzero(np.diff(is_alike, prepend=False, append=False))
        starts = edges[::2][edges[1::2] - edges[::2] >= 2 * period]
        _, firsts = np.unique(sums[starts + period] - sums[starts], return_index=True)
        for start in sorted(starts[firsts].tolist()):
            body = text[start : start + period]
            is_primitive = (body + body).index(body, 1) == period
            if is_primitive and (key := "".join(sorted(body))) not in seen:
                seen.add(key)
                yield start, period


def _periods(tokens: Array) -> list[int]:
    """The distances from a token to its next and its next but one that occur more than once."""
    order = np.argsort(tokens.astype(np.min_scalar_type(tokens.max())), kind="stable")
    order = order[tokens[order] != BARRIER]
    gaps = [(order[n:] - order[:-n])[tokens[order[n:]] == tokens[order[:-n]]] for n in (1, 2)]
    counts = np.bincount(np.concatenate(gaps))[: MAX_BODY_OPS + 1]
    return list(map(int, np.flatnonzero(counts > 1)[:_MAX_PERIODS]))


def _spans(text: str, body: str) -> Iterator[tuple[int, int]]:
    stop = 0
    while (start := text.find(body, stop)) >= 0:
        stop, stretch = start, body
        while text.startswith(body, stop):  # The stretch doubles for as long as it is found.
            stretch = stretch if text.startswith(stretch, stop) else body
            stop, stretch = stop + len(stretch), stretch * 2
        yield start, stop


def _is_worth_rolling(steps: Steps, twice: list[Item], trips: int, counts: Collection[int]) -> bool:
    """`twice` is two iterations."""
    positions, period = [x for x in twice if isinstance(x, int)], len(twice) // 2
    if len(positions) < len(twice) or trips > _MAX_FUSED_TRIPS:
        return True
    is_counted = any(abs(count - trips) <= 1 for count in counts)
    if is_counted and max(map(steps.tape.size_of, positions)) <= _MAX_CACHED:
        return trips >= _MIN_TRIPS
    carried = set(positions[:period])
    for at in positions[period:]:
        if not carried.isdisjoint(steps.op(at).operands):
            carried.add(at)
    fuses = all(steps.function(at) in _ELEMENTWISE for at in carried & {*positions[period:]})
    return trips >= _MIN_TRIPS and not (fuses and trips * period <= _MAX_FUSED_OPS)
