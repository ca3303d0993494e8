"""Integers are divided through floats, and give NumPy's bits."""

import numpy as np
import pytest

import fusewright as fw


def edges(dtype, count):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    powers = [sign * 2**k + d for k in range(info.bits) for d in (-1, 0, 1) for sign in (1, -1)]
    chosen = [x for x in (info.min, info.max, *powers) if info.min <= x <= info.max]
    drawn = rng.integers(info.min, info.max, count, dtype) >> rng.integers(
        0, info.bits, count, dtype
    )
    return np.concatenate([np.array(chosen, dtype), drawn])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
@np.errstate(all="ignore")
def test_quotients_and_remainders_are_exact(dtype):
    def divide(x, d):
        return x // d, x % d, np.fmod(x, d)

    compiled, x = fw.jit(divide, strict=True), np.sort(edges(dtype, 5000))
    for d in edges(dtype, 50):
        near = np.concatenate(
            [x, *(x // d * d + step for step in np.array([0, 1, -1]).astype(dtype))]
        )
        for divisor in d, np.full_like(near, d):
            np.testing.assert_array_equal(
                compiled(near, divisor), divide(near, divisor), strict=True
            )
