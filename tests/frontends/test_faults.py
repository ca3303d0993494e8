"""Mistakes that fusing compilers are known to make. One function meets each run of arguments.

Counts past 32 bits are in `test_process.py`, and bad indices in `runtime/test_program.py`.
"""

import itertools

import numpy as np
import pytest

import fusewright as fw
from tests.frontends.compare import assert_same, compare, from_source, integers, uniform

NAN, INF = np.nan, np.inf
SINGLE = np.float32


def spread(values, dtype):
    """Each value falls in several vector lanes, and in the tail."""
    return np.resize(np.array(values, dtype), 13 * len(values))


def crossed(left, right, dtype):
    return tuple(map(np.ascontiguousarray, np.array([*itertools.product(left, right)], dtype).T))


def with_rows(x, *rows):
    for at, row in enumerate(rows):
        x[at, -len(row) :] = row
    return x


def unaligned(x, offset):
    moved = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + offset, np.uint8), offset)
    moved[...] = x
    return moved


def extremes(dtype):
    limits = np.iinfo(dtype)
    return [limits.min, limits.min + 1, 1, limits.max - 1, limits.max]


CLOSE = {
    "idle lanes of a tail": (
        "(x - 9).max(), (x + 9).min(), (x * 0 + 1).prod()",
        [(uniform(n, dtype=SINGLE),) for n in (32, 3, 33, 1, 100_003)],
    ),
    "indices wider than their elements": (
        "x.argmin(1), x.argmax(0), x.max(1)",
        [(integers(3, 300, dtype=np.int8) - 99,), (integers(300, 5, dtype=np.uint16) + 40_000,)],
    ),
    "empty axes among full ones": (
        "x * 2, x.sum(1), x.prod(0), x.any()",
        [(uniform(*shape),) for shape in [(3, 5), (0, 5), (3, 0), (0, 0), (6, 2)]],
    ),
    "an axis that broadcasts only sometimes": (
        "(x - y).sum(0)",
        [(uniform(*a), uniform(*b)) for a, b in [((4, 1), (5,)), ((4, 5), (5,)), ((4, 5), (1,))]],
    ),
    "one shape in many layouts": (
        "x * 2, x.sum(0)",
        [
            (x,)
            for x in (uniform(5, 9), uniform(9, 5).T, uniform(10, 9)[::-2], uniform(5, 11)[:, 2:])
        ],
    ),
    "NaN in a maximum": (
        "x.max(1), x.min(0), np.maximum(x, 1), np.minimum(1, x), np.fmin(x, 1)",
        [(with_rows(uniform(4, 37), [NAN], [NAN, *[1] * 36], [-INF] * 37),)],
    ),
    "ties and NaN in argmax": (
        "x.argmax(1), x.argmin(1), x.argmin()",
        [
            (with_rows(integers(3, n, dtype=SINGLE), [-INF] * n, [NAN, 9, NAN]),)
            for n in (7, 70_001)
        ],
    ),
    "softmax of masked rows": (
        "e = np.exp(x - x.max(1, keepdims=True)); e / e.sum(1, keepdims=True)",
        [(with_rows(uniform(4, 2051), [-INF] * 2051, [*[-INF] * 2050, 1], [INF]),)],
    ),
    "weak and strong scalars": (
        "x * 3, x + 0.25, x * np.float64(2), x - np.int32(1)",
        [(integers(9, dtype=dtype),) for dtype in (np.float16, SINGLE, np.uint8)],
    ),
    "booleans that are added": (
        "x + x, (x + ~x).sum(), x.mean(0), x * 2",
        [(uniform(3, 301) > 1,)],
    ),
    "results that look like no work": (
        "x + 0, x[:].copy(), x.astype(x.dtype), -x, -x",
        [(uniform(4, 3),)],
    ),
    "results that are views": ("z = -x; x, x[1:], z, z.T[0]", [(uniform(4, 3),)]),
    "an update from what it overwrites": (
        "x[:-1] -= x[1:]; x[...] = x[::-1]; x + 0",
        [(uniform(n),) for n in (3, 150_001)],
    ),
    "a reduction between reshapes": (
        "z = x.reshape(len(x), y, -1); (z - z.mean(2, keepdims=True)).reshape(x.shape)",
        [(uniform(3, 6, 5), 2), (uniform(1, 6, 2), 6)],
    ),
    "axes that are apart, or none": (
        "x.sum((0, -1)), x.min((0, 1, 3)), x.max(())",
        [(uniform(2, 3, 5, 7),), (uniform(7, 5, 1, 2).T,)],
    ),
    "padding that the producer must not see": (
        "np.pad(x + 5, (2, 1)).min(1), np.hstack([x[:, -4:], x[:, 3:1], x[:, 1:99]]) + 1",
        [(uniform(3, n),) for n in (8, 1)],
    ),
    "the ends of a function's range": (
        "np.exp(x), np.log(x), np.tanh(x), np.sin(x), np.cos(x)",
        [(spread([-INF, -1e25, -110, 0, 1e-30, 88.5, 90, 710, 6e9, INF, NAN], SINGLE),)],
    ),
}

EXACT = {
    "identities that fail at zero and infinity": (
        "x + 0, x * 0, 0 - x, x - x * 1, x / (x * 1), 1 / np.trunc(x)",
        [(spread([-0.0, 0.0, -0.5, INF, NAN], SINGLE),)],
    ),
    "scalars that are equal but not the same": (
        "x * y",
        [(integers(9, dtype=np.int16), y) for y in (0, 0.0, -0.0, False, SINGLE(0), 1, 1.0, NAN)],
    ),
    "subnormals": (
        "x != 0, x * 0.5, x * 1e30, np.sqrt(x)",
        [(spread([1e-45, 3e-41, 2e-38], SINGLE),), (spread([5e-324, 1e-310], np.float64),)],
    ),
    "integers that wrap at each step": (
        "x - 1 < x, x * 2 // 2, abs(x), -x * 1.0",
        [(spread(extremes(dtype), dtype),) for dtype in (np.int16, np.uint8, np.int64)],
    ),
    "division by zero and by minus one": (
        "x // y, x % y, np.fmod(x, y), x // 8, x % -4",
        [crossed([*extremes(t), -9], [-4, -1, 0, 3], t) for t in (np.int16, np.int64)],
    ),
    "shifts past the width": (
        "x << y, x >> y",
        [crossed([*extremes(t), 5], [0, 15, 16, 32, 64, 99], t) for t in (np.int16, np.uint64)],
    ),
    "float16 that rounds at each step": (
        "h = x.astype(np.float16); h + 512 - 512, x - h, h * h / h",
        [(spread([0.1, 2049.5, 65520, 4e-8, 280], SINGLE),)],
    ),
    "memory that is not aligned": (
        "x + 1, x.max()",
        [(unaligned(uniform(256, dtype=SINGLE), offset),) for offset in (0, 1, 4, 8)],
    ),
    "a stride of zero": (
        "x + 1",
        [(x,) for x in (uniform(4, 9), np.broadcast_to(uniform(4, 1), (4, 9)))],
    ),
}


@pytest.mark.parametrize(("source", "calls"), CLOSE.values(), ids=CLOSE)
def test_agrees_with_numpy(source, calls):
    compiled = fw.jit(from_source(source), strict=True)
    for args in calls:
        compare(compiled, *args)


def bits(results):
    arrays = map(np.asarray, results if type(results) is tuple else [results])
    return [(x.dtype, x.shape, np.where(x == x, x, np.ones_like(x) * 77).tobytes()) for x in arrays]


@pytest.mark.parametrize(("source", "calls"), EXACT.values(), ids=EXACT)
def test_has_numpys_bits(source, calls):
    compiled = fw.jit(from_source(source), strict=True)
    for args in calls:
        with np.errstate(all="ignore"):
            assert bits(compiled(*args)) == bits(compiled.__wrapped__(*args))


@pytest.mark.parametrize(
    ("source", "x", "tolerance"),
    [
        ("x.mean(1), x.sum(1)", uniform(2, 20_001, dtype=np.float16), 1e-3),
        ("x.var(1), x.std()", uniform(3, 3001, dtype=SINGLE) + 5000, 1e-3),
        ("x.sum(0),", uniform(700_001, 2, dtype=SINGLE) + 100, 1e-6),
        ("x.sum(),", np.full(3_000_017, 0.3, SINGLE), 1e-6),
    ],
    ids=["float16 sums", "variance about a large mean", "long columns", "a long row"],
)
def test_sums_lose_little(source, x, tolerance):
    fn = from_source(source)
    for got, exact in zip(fw.jit(fn, strict=True)(x), fn(x.astype(np.float64)), strict=True):
        np.testing.assert_allclose(got.astype(np.float64), exact, tolerance)


@pytest.mark.parametrize(
    ("source", "good", "bad", "error"),
    [
        ("(-x).min(0)", (uniform(2, 3),), (uniform(0, 3),), ValueError),
        ("(x * y).sum()", (uniform(3, 4),) * 2, (uniform(3, 4), uniform(3, 2)), ValueError),
        (
            "x - y, x > 999",
            (integers(9, dtype="i1"), 5),
            (integers(9, dtype="i1"), 128),
            OverflowError,
        ),
    ],
    ids=["the least of nothing", "shapes that stop matching", "an integer that stops fitting"],
)
def test_an_error_after_a_good_call(source, good, bad, error):
    compiled = fw.jit(from_source(source), strict=True)
    first = compiled(*good)
    with pytest.raises(error):
        compiled(*bad)
    assert_same(compiled(*good), first)
    compare(compiled, *good)
