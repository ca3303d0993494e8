"""Time the first call of large functions, and show that it grows linearly, in Markdown.

From the repository's root:

    pip install .
    python -m benchmarks.compile_scaling --shapes layers chain --sizes 500 5000

An op is one call of NumPy. A time is the CPU time of a new process, from the first call to its
result, which is then checked against NumPy's. The exit code is 1 if a limit below is missed.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import fusewright as fw

SIZES = 5_000, 50_000
SECONDS_LIMIT = 5
"""For `layers`, at the smaller of `SIZES`."""
GROWTH_LIMIT = 1.5
"""For the time of one op. Ten times the ops may take 15 times as long."""

WIDTH = 64


def normalize(x):
    """Seven ops."""
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def layers(x, gains, matrices):
    for gain in gains:
        x = x + np.tanh(normalize(x) * gain)
    return x


def matmuls(x, gains, matrices):
    for matrix in matrices:
        x = x + np.tanh(normalize(x) @ matrix)
    return x


def chain(x, gains, matrices):
    for gain in [*gains, *gains]:  # An array for each step keeps the loop from being rolled.
        x = np.sqrt(abs(x * 0.5 - 3)) + gain
    return x


def fan(x, gains, matrices):
    """Every branch reads the input, and is a result."""
    return [np.tanh(normalize(x * gain)) + 1 for gain in gains]


def hub(x, gains, matrices):
    """Every layer reads one computed tensor, as a model's layers read a mask."""
    mask = np.exp(-x * x)
    for gain in gains:
        x = np.tanh(normalize(x) * gain) + mask
    return x


def skips(x, gains, matrices):
    """The first layer feeds the last, the second the last but one, and so on, as in a U-Net."""
    down, up = gains[: len(gains) // 2], gains[len(gains) // 2 :]
    saved = []
    for gain in down:
        saved.append(x := x + np.tanh(normalize(x) * gain))
    for gain in up:
        x = saved.pop() + np.tanh(normalize(x) * gain)
    return x


SHAPES = {shape.__name__: shape for shape in (layers, matmuls, chain, fan, hub, skips)}


def arguments(shape, ops):
    """Each layer has ten ops, and parameters of its own. Small ones keep errors from growing."""
    rng, count = np.random.default_rng(0), ops // 10
    gains = [rng.uniform(-0.1, 0.1, WIDTH) for _ in range(count)]
    matrices = [rng.uniform(-0.01, 0.01, (WIDTH, WIDTH)) for _ in range(count * (shape is matmuls))]
    return rng.standard_normal((8, WIDTH)), gains, matrices


def first_call(shape, ops):
    """The seconds that it takes, the kernels that it compiles, and those that it launches."""
    given = arguments(shape, ops)
    compiled = fw.jit(shape, strict=True)
    with tempfile.TemporaryDirectory() as os.environ["FUSEWRIGHT_CACHE_DIR"]:
        start = time.process_time()
        result = compiled(*given)
        seconds = time.process_time() - start
    np.testing.assert_allclose(result, shape(*given), rtol=1e-6, atol=1e-6)
    return seconds, fw.stats().compilations, fw.stats().kernel_runs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--sizes", nargs=2, type=int, default=SIZES, metavar=("SMALL", "LARGE"))
    options = parser.parse_args()
    small, large = options.sizes

    print(f"| s (compiled / launched kernels) | {small:,} ops | {large:,} ops | Growth |")
    print("|---|--:|--:|--:|")
    misses = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as new:
        for name in options.shapes:
            runs = [new.submit(first_call, SHAPES[name], ops).result() for ops in (small, large)]
            cells = [f"{seconds:.2f} ({built} / {launched})" for seconds, built, launched in runs]
            growth = runs[1][0] / runs[0][0]
            print(f"| `{name}` | {' | '.join(cells)} | {growth:.1f}x |", flush=True)
            if growth > GROWTH_LIMIT * large / small:
                misses.append(f"{name} grows {growth:.1f} times")
            if (name, small) == ("layers", SIZES[0]) and runs[0][0] > SECONDS_LIMIT:
                misses.append(f"{name} takes {runs[0][0]:.1f} s")
    sys.exit("\n".join(misses) or 0)


if __name__ == "__main__":
    main()
