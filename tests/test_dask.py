"""Jitted functions on a `dask.distributed` cluster of worker processes, on loopback."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client

import fusewright as fw

EXAMPLE = Path(__file__).parents[1] / "examples/dask_blocks.py"
DATA = np.random.default_rng(0).standard_normal((1003, 37))
BLOCKS = da.from_array(DATA, chunks=(100, 37))  # The last is ragged.

SCRIPT = """
SCALE = 2.0

def scaled(x):
    return x * SCALE

@fw.jit(strict=True)
def in_main(x):
    return np.exp(scaled(x))
"""


@fw.jit(strict=True)
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def client():
    with runpy.run_path(EXAMPLE)["local_cluster"]() as cluster, Client(cluster) as client:
        yield client


def total(client, *names):
    return sum(getattr(stats, name) for stats in client.run(fw.stats).values() for name in names)


def check(client, function):
    before = total(client, "kernel_runs")
    got = BLOCKS.map_blocks(function).compute()
    np.testing.assert_allclose(got, function.__wrapped__(DATA), rtol=1e-12, strict=True)
    assert total(client, "kernel_runs") - before >= BLOCKS.npartitions


def test_a_function_of_a_module_is_traced_once_for_each_shape(client):
    before = total(client, "traces")
    check(client, softmax)
    assert total(client, "traces") - before <= 3  # Each worker's blocks, and the ragged one.


def test_a_function_of_main_takes_its_globals_as_they_are_now(client, monkeypatch):
    names = {"__name__": "__main__", "np": np, "fw": fw}
    exec(SCRIPT, names)
    monkeypatch.setattr(sys.modules["__main__"], "in_main", names["in_main"], raising=False)
    check(client, names["in_main"])
    names["SCALE"] = -0.5
    check(client, names["in_main"])


def test_closures_keep_their_own_values_and_share_their_kernel(client):
    def shifted_by(offsets):
        return fw.jit(lambda x: np.tanh(x + offsets), strict=True)

    before = total(client, "compilations", "disk_hits")
    for offsets in DATA[:3]:
        check(client, shifted_by(offsets))
    assert total(client, "compilations", "disk_hits") - before <= 2  # Once for each worker.


def test_an_error_in_a_kernel_reaches_the_client_and_the_workers_go_on(client):
    lookup = fw.jit(lambda x: DATA[0][(x * 100).astype(int)], strict=True)
    with pytest.raises(IndexError, match="out of bounds"):
        BLOCKS.map_blocks(lookup, dtype=float).compute()
    check(client, softmax)


def test_the_example():
    result = subprocess.run([sys.executable, EXAMPLE, "1601"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(
        r"1601 labels match NumPy.s.\nThe workers ran [1-9]\d+ kernels.\n", result.stdout
    )
