"""What changes from one call of a program to the next: sizes, layouts and integers.

A trace that serves a second call is right only if it has kept no size or number of the first. So
most calls are *near* the first, and are meant to use its trace and its kernels. One has integers
that no array suits. One is *odd*: it breaks an assumption that the first may have been compiled
under. There is only one, since it costs a compilation.
"""

import math
from dataclasses import dataclass

from tests.fuzz.arguments import weighted

CALLS = tuple(range(6))
LEADING = 2  # The statements of a program are chosen to suit so many calls. The rest may raise.
SIZES = {0: 1, 1: 4, 2: 4, 3: 5, 4: 4, 5: 4, 6: 2, 7: 4, 8: 2, 12: 1, 13: 3, 16: 2, 17: 2, 31: 2}
SIZES |= {67: 2, 131: 1}
MAX_SMALL = 3000
LARGE = 2**15  # From here up, kernels use threads and treat short axes apart.
ODDITIES = {"zero": 3, "one": 4, "fresh": 3, "equal": 2, "mismatch": 3, "layout": 2, "large": 1}


@dataclass(frozen=True)
class Calls:
    axes: list  # For each axis of the pool that arguments draw from, its size in each call.
    wild: int  # The call whose integers are out of range.
    odd: int
    oddity: str


def random_calls(rng):
    wild, odd = rng.sample(CALLS[LEADING:-1], 2)
    oddity, first = weighted(rng, ODDITIES), _first_sizes(rng)
    # Axes of one size either stay equal, or were so only by chance.
    keys = first if rng.random() < 0.6 else range(len(first))
    rows = [first, *(_near(rng, first, keys) for _ in CALLS[1:])]
    if rng.random() < 0.5:
        rows[rng.choice([1, wild, CALLS[-1]])] = first  # Only the numbers change.
    if first:
        rows[odd] = _odd(rng, rows[odd], oddity)
    return Calls(list(zip(*rows, strict=True)), wild, odd, oddity)


def _elements(sizes):
    return math.prod(size or 1 for size in sizes)


def _small_sizes(rng, rank):
    while _elements(sizes := [weighted(rng, SIZES) for _ in range(rank)]) > MAX_SMALL:
        pass
    return sizes


def _first_sizes(rng):
    sizes = _small_sizes(rng, rng.choice([0, *[1] * 8, *[2] * 16, *[3] * 8, 4, 4]))
    if len(sizes) > 1 and rng.random() < 0.3:
        sizes[-2:] = [min(sizes[-2:])] * 2
    return _odd(rng, sizes, "large") if sizes and rng.random() < 0.04 else sizes


def _near(rng, sizes, keys):
    """Axes with one key get one size. 0 and 1 stay, and so do the short axes of a large array."""
    new = {}
    for key, size in zip(keys, sizes, strict=True):
        if size < 2 or (_elements(sizes) > LARGE and size < max(sizes)):
            new[key] = size
        elif _elements(sizes) > LARGE:
            new[key] = size + rng.randint(1, 5)
        else:
            new[key] = rng.randint(max(min(size, 4), size * 2 // 3), size * 5 // 4 + 4)
    return [new[key] for key in keys]


def _odd(rng, sizes, oddity):
    sizes, at = list(sizes), rng.randrange(len(sizes))
    if oddity in ("zero", "one"):
        size = int(oddity == "one")
        changed = [at] if rng.random() < 0.5 else [i for i, x in enumerate(sizes) if x == sizes[at]]
        return [size if i in changed else x for i, x in enumerate(sizes)]
    if oddity == "fresh":  # It leaves 0 and 1 behind, and equal sizes too.
        return [max(size, 2) for size in _small_sizes(rng, len(sizes))]
    if oddity == "equal":
        return [min(sizes[at], 7)] * len(sizes)
    if oddity == "large":
        sizes[at] = (sizes[at] or 1) * -(-LARGE // _elements(sizes)) + 1
    return sizes


def positions(rng, calls):
    """An index or a slice bound for each call. Most are in range, and on one side of 0."""
    is_negative, found = rng.random() < 0.3, []
    for call in CALLS:
        sizes = [axis[call] for axis in calls.axes] or [3]
        if call == calls.wild:
            size = rng.choice(sizes)
            edges = [0, -1, size - 1, size, size + 1, -size, -size - 1, 2 * size, -3 * size]
            found.append(rng.choice([*edges, *edges, 2**31, 2**32 + 1, 2**63 - 1, -(2**63), 2**64]))
        else:
            size = min((size for size in sizes if size > 1), default=1)
            at = (
                rng.randint(2, size - 2) if size > 3 and rng.random() < 0.8 else rng.randrange(size)
            )
            found.append(at - size if is_negative != (rng.random() < 0.15) else at)
    return _texts(rng, found)


def counts(rng, calls):
    """A width, a step or a size for each call."""
    usual, wild = [2, 2, 3, 3, 4, 5, 6], [0, 0, 1, 1, -1, -2, 9, 40]
    found = [rng.choice(wild if call == calls.wild else usual) for call in CALLS]
    if rng.random() < 0.1:
        found[0] = rng.randrange(2)
    return _texts(rng, found)


def _texts(rng, integers):
    is_numpy = rng.random() < 0.1
    return [f"np.int64({x})" if is_numpy and abs(x) < 2**62 else str(x) for x in integers]
