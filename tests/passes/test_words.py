"""Products of narrow integers, against NumPy's own loops."""

import numpy as np
import pytest

import fusewright as fw
from fusewright.targets import host_target
from tests.frontends.compare import compare


def extremes(dtype, *shape):
    """Half the elements are the least or the greatest of their type."""
    rng, limits = np.random.default_rng(len(shape)), np.iinfo(dtype)
    ends = rng.choice([limits.min, limits.max], shape)
    return np.where(rng.random(shape) < 0.5, ends, rng.integers(0, 128, shape)).astype(dtype)


@pytest.mark.parametrize(
    ("left", "right", "wide", "bits"),
    [
        ("i1", "i1", "i4", 8),
        ("i1", "i1", "i8", 8),
        ("u1", "u1", "u1", 8),
        ("u1", "i1", "i8", 16),
        ("i2", "i2", "i4", 16),
        ("u2", "u2", "u2", 16),
        ("i2", "i1", "i8", 32),
        ("u2", "i1", "i4", 32),
    ],
)
def test_each_sum_is_exact_or_wraps_as_numpys(left, right, wide, bits):
    def product(a, b):
        return a.astype(wide) @ b.astype(wide).T

    compiled = fw.jit(product, strict=True)
    for depth in (64, 17, 18, 79):
        compare(compiled, a := extremes(left, 2, 19, depth), b := extremes(right, 35, depth))
    *_, kernel = fw.explain(product, a, b).kernels
    name, most_bits = host_target().word_dot or ("", 0)
    assert (name in kernel.ops) == (bits <= most_bits)


def test_a_sum_that_would_overflow_an_int32_is_not_paired():
    compiled = fw.jit(lambda a: a.astype(np.int64) @ a.T.astype(np.int64), strict=True)
    for depth in (2**15, 2**15 + 500):
        assert (compiled(np.full((8, depth), 255, np.uint8)) == 255**2 * depth).all()
