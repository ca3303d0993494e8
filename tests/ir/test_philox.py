"""Philox, against its authors' known answers and a version in Python's integers."""

import numpy as np
import pytest

import fusewright as fw
from fusewright.ir import DType, Fusion, Parallel, evaluate, ops
from fusewright.ir.op_table import OPS, random
from fusewright.schedule import inline_most, propagate
from tests.codegen.elementwise import applying, run, runnable_targets
from tests.ir import fusions

# The vectors for philox4x32-10 that are published with Random123: counter, key, result.
KNOWN = [
    ((0,) * 4, (0,) * 2, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


def in_python(key, low, high):
    (k1, k0), (b, a), (d, c) = (divmod(int(x), 2**32) for x in (key, low, high))
    for _ in range(10):
        (hi0, lo0), (hi1, lo1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = hi1 ^ b ^ k0, lo1, hi0 ^ d ^ k1, lo0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return b * 2**32 + a


@pytest.mark.parametrize("word", range(4))
def test_known_answers(word):
    words = np.array([key + counter for counter, key, _ in KNOWN], np.uint64).T
    operands = words[0::2] | words[1::2] << 32
    actual = run(lambda *arguments: random.block(*arguments)[word], *operands)
    assert actual.astype(np.uint32).tolist() == [result[word] for *_, result in KNOWN]


@pytest.mark.parametrize("target", runnable_targets())
def test_code_and_reference_match_python(target):
    operands = np.random.default_rng(0).integers(0, 2**64, (3, 500), np.uint64)
    expected = list(map(in_python, *operands))
    assert run(applying(OPS["philox"]), *operands, target=target).tolist() == expected
    assert OPS["philox"].reference(*operands).tolist() == expected
    assert repr(OPS["philox"].reference(*operands[:, 0])) == repr(np.uint64(expected[0]))


def stream():
    fusion = Fusion()
    seed, count = fusion.add_scalar_input(DType.UINT64), fusion.add_scalar_input(DType.INT64)
    index = ops.cast(ops.iota(fusion, count), DType.UINT64)
    fusion.add_output(ops.elementwise("philox", seed, index, fusion.constant(5, DType.UINT64)))
    return fusion


def odd_tiles(fusion):
    (out,) = fusion.outputs
    out.split(0, 37)
    out.parallelize(1, Parallel.BLOCK_X)
    propagate(out)
    inline_most(fusion)


@pytest.mark.parametrize(("threads", "schedule"), [(1, None), (3, None), (2, odd_tiles)])
def test_a_stream_does_not_depend_on_threads_or_schedule(threads, schedule):
    arguments, before = [2**63 + 12345, 100_003], fw.get_num_threads()
    fw.set_num_threads(threads)
    try:
        (actual,) = fusions.run(stream(), *arguments, schedule=schedule)
    finally:
        fw.set_num_threads(before)
    np.testing.assert_array_equal(actual, evaluate(stream(), arguments)[0])
    assert actual[::997].tolist() == [in_python(arguments[0], i, 5) for i in range(0, 100_003, 997)]
