"""Time `a @ b` against NumPy's BLAS, over random shapes, layouts and float types.

From the repository's root:

    python -m benchmarks.matmul_shapes
    FUSEWRIGHT_CPU=x86-64-v3 OPENBLAS_CORETYPE=Haswell python -m benchmarks.matmul_shapes

The second compares AVX2 code on a machine that has AVX-512. Each side is log-uniform up to 2,048,
and one shape in five has a batch. A side times all the shapes before the other's turn, since the
threads of each spin for a while after their work.
"""

import argparse
import functools
import math
import random
import statistics
import time
from typing import NamedTuple

import numpy as np

import fusewright as fw
from benchmarks.cliffs.timing import best_seconds

_MAX_SIDE, _MAX_TERMS = 2048, 2**30


class Shape(NamedTuple):
    batch: int
    rows: int
    depth: int
    columns: int
    dtype: str
    transposed: str

    def operands(self):
        rng, batch = np.random.default_rng(0), (self.batch,) * (self.batch > 1)
        sides = {"a": (self.rows, self.depth), "b": (self.depth, self.columns)}
        return [
            rng.random((*batch, *size[::-1]), self.dtype).mT
            if name in self.transposed
            else rng.random((*batch, *size), self.dtype)
            for name, size in sides.items()
        ]

    def __str__(self):
        sizes = " x ".join(map(str, self[self.batch == 1 : 4]))
        return f"{sizes}, {self.dtype}" + "".join(f", {name}.T" for name in self.transposed)


def draw(seed):
    rng = random.Random(seed)
    while True:
        batch = round(2 ** rng.uniform(1, 6)) if rng.random() < 0.2 else 1
        sides = [round(2 ** rng.uniform(0, math.log2(_MAX_SIDE))) for _ in range(3)]
        if batch * math.prod(sides) <= _MAX_TERMS:
            dtype = rng.choice(["float32", "float32", "float64"])
            return Shape(batch, *sides, dtype, rng.choice(["", "", "", "b", "b", "a", "ab"]))


def race(shapes, rounds):
    """For each shape, the seconds of BLAS and of ours."""
    np.empty(31 << 20, np.uint8)  # Once glibc has freed this, it reuses the results' memory.
    operands, calls = [shape.operands() for shape in shapes], ([], [])
    for pair in operands:
        ours = fw.jit(lambda a, b: a @ b)
        np.testing.assert_allclose(ours(*pair), pair[0] @ pair[1], rtol=1e-4)
        for side, function in zip(calls, (lambda a, b: a @ b, ours), strict=True):
            side.append(functools.partial(function, *pair))
    best = np.full((2, len(shapes)), np.inf)
    for _ in range(rounds):
        for times, side in zip(best, calls, strict=True):
            time.sleep(0.2)
            np.minimum(times, [best_seconds(call) for call in side], out=times)
    return best.T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worst", type=int, default=10, metavar="N", help="list so many")
    options = parser.parse_args()
    shapes = list(map(draw, range(options.first, options.first + options.count)))
    times = race(shapes, options.rounds)
    rows = sorted(zip(times[:, 0] / times[:, 1], times[:, 0], shapes, strict=True))
    print("| BLAS takes | Shapes | Mean | Below 0.85x | Lowest |\n|---|--:|--:|--:|--:|")
    classes = {"Any time": (0, 1e9), "Under 20 µs": (0, 20e-6), "Longer": (20e-6, 1e9)}
    for title, (least, most) in classes.items():
        if ratios := [ratio for ratio, seconds, _ in rows if least <= seconds < most]:
            mean, losers = statistics.geometric_mean(ratios), sum(x < 0.85 for x in ratios)
            print(f"| {title} | {len(ratios)} | {mean:.2f}x | {losers} | {ratios[0]:.2f}x |")
    print("\n| Slowest | BLAS, µs | BLAS / ours |\n|---|--:|--:|")
    for ratio, seconds, shape in rows[: options.worst]:
        print(f"| {shape} | {seconds * 1e6:.1f} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
