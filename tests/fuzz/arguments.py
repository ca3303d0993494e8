"""Random arguments, each with a shape for every call."""

import math
import random
from dataclasses import dataclass

import numpy as np

DTYPES = ("float32", "float64", "int32", "int64", "bool")
MAX_ELEMENTS = 100_000

# Primes leave a tail after any vector or tile, and powers of two leave none.
SIZES = {0: 1, 1: 3, 2: 2, 3: 4, 5: 4, 7: 4, 8: 1, 13: 3, 16: 2, 31: 2, 64: 1, 67: 4, 131: 2}
SIZES |= {256: 1, 263: 3, 1031: 1}

# For each layout: the shape of the memory under an array, and how to get the array from it.
LAYOUTS = {
    "C": (lambda shape: shape, lambda memory, shape: memory),
    "Fortran": (lambda shape: shape[::-1], lambda memory, shape: memory.T),
    "rotated": (
        lambda shape: (*shape[1:], shape[0]),
        lambda memory, shape: np.moveaxis(memory, -1, 0),
    ),
    "strided": (
        lambda shape: (*shape[:-1], 2 * shape[-1] + 1),
        lambda memory, shape: memory[..., 1::2],
    ),
    "window": (
        lambda shape: (*shape[:-1], shape[-1] + 3),
        lambda memory, shape: memory[..., 1:-2],
    ),
    "reversed": (lambda shape: shape, lambda memory, shape: np.flip(memory)),
    "upside down": (lambda shape: shape, lambda memory, shape: memory[::-1]),
    "broadcast rows": (lambda shape: shape[1:], np.broadcast_to),
    "broadcast columns": (lambda shape: (*shape[:-1], 1), np.broadcast_to),
}


@dataclass(frozen=True)
class Argument:
    name: str
    dtype: str
    layout: str
    shapes: tuple
    seed: int

    def make(self, call):
        """A new array of small whole numbers, and the memory under it, gaps included."""
        shape = self.shapes[call]
        memory_shape, view = LAYOUTS[self.layout]
        numbers = np.random.default_rng([self.seed, call]).integers(-4, 5, memory_shape(shape))
        memory = np.array(numbers > 0 if self.dtype == "bool" else numbers, self.dtype)
        return view(memory, shape), memory

    def __str__(self):
        return f"{self.name}: {self.dtype}, {self.layout}, {' then '.join(map(str, self.shapes))}"


def weighted(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]


def random_arguments(rng, calls=2):
    """Arrays whose axes come from one small pool, so that they line up with each other."""
    pool = _with_more_calls(_random_axes(rng), calls)
    arguments = []
    for number in range(rng.choice([1, 2, 2, 3])):
        axes = pool if number == 0 else [axis for axis in pool if rng.random() < 0.75]
        if rng.random() < 0.25:
            axes = rng.sample(axes, len(axes))
        shapes = tuple(tuple(axis[call] for axis in axes) for call in range(calls))
        layout = rng.choice(list(LAYOUTS)) if axes and rng.random() < 0.6 else "C"
        dtype = rng.choices(DTYPES, [5, 3, 2, 2, 1])[0]
        arguments.append(Argument(f"v{number}", dtype, layout, shapes, rng.getrandbits(32)))
    return arguments


def _random_axes(rng):
    rank = rng.choice([1, 2, 2, 2, 2, 3, 3, 4])
    while True:
        axes = [_random_axis(rng) for _ in range(rank)]
        if rank > 1 and rng.random() < 0.2:
            axes[-1] = axes[-2]
        # A size of 0 counts as 1, since a reduction can remove that axis.
        if all(math.prod(axis[call] or 1 for axis in axes) <= MAX_ELEMENTS for call in (0, 1)):
            return axes


def _with_more_calls(axes, calls):
    """Later sizes are near those of an earlier call. In the last, one axis may go to or from 1."""
    rng, sizes = random.Random(str(axes)), {axis: list(axis) for axis in axes}
    for call in range(2, calls):
        for each in sizes.values():
            size = each[call % 2]
            each.append(size if size < 2 else rng.randint(max(2, size * 3 // 4), size + 1))
    if calls > 2 and rng.random() < 0.4:
        each = sizes[rng.choice(axes)]
        each[-1] = 3 if each[0] == 1 else rng.choice([0, 1, 1])
    return [tuple(sizes[axis]) for axis in axes]


def _random_axis(rng):
    """Two sizes. A 1 is compiled in, so both or neither are 1 and the kernels get used again."""
    first = weighted(rng, SIZES)
    others = {size: weight for size, weight in SIZES.items() if size not in (1, first)}
    return first, 1 if first == 1 else weighted(rng, others)
