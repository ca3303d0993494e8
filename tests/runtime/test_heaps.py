"""The runtime's `heappush` and `heappop` leave a list as CPython's do, object for object."""

import heapq
import random
import sys

import numpy as np
import pytest

from fusewright.runtime.loops import quick_heaps

NUMBERS = {
    "floats": lambda r: r.choice([float, np.float64])(r.randrange(-9, 9) / 2),
    "ints": lambda r: r.choice([int, np.int64])(r.randrange(-9, 9) * 2**40),
    "edges": lambda r: r.choice([0.0, -0.0, np.inf, float("nan"), 1, 2**70, -(2**63), True]),
    "unordered": lambda r: r.choice([1.5, 2, 2, 2, 3, "text", None]),
}


def outcome(function, *args):
    try:
        return id(function(*args))
    except (IndexError, TypeError, OverflowError) as error:
        return repr(error)


@pytest.mark.parametrize("widths", [[None], [2], [0, 1, 2, 3]])
@pytest.mark.parametrize("kind", NUMBERS)
def test_any_order_of_pushes_and_pops(kind, widths):
    r, number = random.Random(0), NUMBERS[kind]
    items = [
        number(r) if width is None else tuple(number(r) for _ in range(width))
        for width in r.choices(widths, k=600)
    ]
    ours, theirs = [], []
    for item in items:
        function, args = (heapq.heappush, [item]) if r.random() < 0.6 else (heapq.heappop, [])
        quick = quick_heaps()[function, len(args) + 1]
        assert outcome(quick, ours, *args) == outcome(function, theirs, *args)
        assert list(map(id, ours)) == list(map(id, theirs))


def test_references_are_counted():
    items, heap = [(float(x), x) for x in (3, 1, 2, 5, 4)], []
    before = list(map(sys.getrefcount, items))
    for at in range(len(items)):
        quick_heaps()[heapq.heappush, 2](heap, items[at])
    assert [quick_heaps()[heapq.heappop, 1](heap) for _ in range(5)] == sorted(items)
    assert list(map(sys.getrefcount, items)) == before
