"""What the simulations share: run one with `@fw.jit` and without, compare, and print the times."""

import time

import numpy as np


def simulate(step, state, count):
    """The state after `count` steps, and the least time that one took."""
    best = np.inf
    for _ in range(count):
        start = time.perf_counter()
        state = step(*state)
        best = min(best, time.perf_counter() - start)
    return state, best


def race(step, state, count):
    """`step` is jitted, and maps a tuple of arrays to the next. Returns the last."""
    plain = getattr(step, "__wrapped__", step)  # With FUSEWRIGHT_DISABLE=1 they are the same.
    expected, slow = simulate(plain, state, count)
    got, fast = simulate(step, state, count)
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10, strict=True)
    print(f"{count} steps match NumPy's.")
    print(f"A step takes {1e3 * slow:.1f} ms in NumPy and {1e3 * fast:.1f} ms compiled.")
    print(f"Speed-up: {slow / fast:.1f}x")
    return got
