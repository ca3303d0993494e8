import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest

from fusewright.runtime.stats import count, stats


def test_a_snapshot_does_not_change():
    before = stats()
    count("traces")
    count("disk_hits", 3)
    assert stats() == dataclasses.replace(
        before, traces=before.traces + 1, disk_hits=before.disk_hits + 3
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        before.traces = 0


def test_threads_lose_no_counts():
    before = stats().host_op_runs
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda n: [count("host_op_runs") for _ in range(n)], [20_000] * 8))
    assert stats().host_op_runs == before + 160_000
