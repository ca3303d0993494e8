"""`fw.profile`. Nothing here depends on how fast the machine is."""

import sys
import threading
import time

import numpy as np
import pytest
import torch

import fusewright as fw
from tests.frontends.compare import compare, uniform


def summary(profile):
    return {row.name: (row.calls, row.bytes) for row in profile.rows}


@fw.host
def slowly(x):
    time.sleep(0.01)
    return x.copy()


def program(x):
    return slowly(np.exp(x)).sum(1)


def test_calls_time_and_bandwidth_of_a_function_that_is_warm_already():
    compiled, x = fw.jit(program, strict=True), np.ones((10, 20))
    compiled(x)
    before = fw.stats()
    with fw.profile() as p:
        for _ in range(3):
            result = compiled(x)
    compiled(x)
    np.testing.assert_allclose(result, program(x))
    assert (fw.stats().traces, fw.stats().compilations) == (before.traces, before.compilations)
    assert summary(p) == {
        "pointwise: exp": (3, 3 * 3200),
        "host op: slowly": (3, 3 * 3200),
        "reduction: sum": (3, 3 * 1680),
    }
    (row,) = [row for row in p.rows if "slowly" in row.name]
    assert row.seconds >= 0.03 and row.bandwidth == row.bytes / row.seconds
    assert [x.seconds for x in p.rows] == sorted((x.seconds for x in p.rows), reverse=True)
    assert row.source == f"test_profile.py:{program.__code__.co_firstlineno + 1}"
    heading, *lines, _ = str(p).partition("\n\n")[0].splitlines()
    assert heading.split() == ["calls", "time", "share", "each", "bandwidth", "source", "step"]
    assert len(lines) == 3 and all("B/s" in line and line.split()[0] == "3" for line in lines)


def test_once_it_is_closed_a_call_runs_no_python():
    compiled, x, calls = fw.jit(lambda x: x + 1), uniform(8), []
    with pytest.raises(KeyError), fw.profile():
        compiled(x)
        raise KeyError
    sys.setprofile(lambda frame, event, _: calls.append(event))
    compiled(x)
    sys.setprofile(None)
    assert "call" not in calls


def test_profiles_nest_and_see_every_thread_and_shape():
    compiled = fw.jit(lambda x: x + 1)
    with fw.profile() as outer:
        compiled(np.ones(5))
        with fw.profile() as inner:
            (thread := threading.Thread(target=compiled, args=[np.ones(7)])).start()
            thread.join()
        compiled(np.ones(5))
    assert summary(inner) == {"pointwise: add": (1, 16 * 7)}
    assert summary(outer) == {"pointwise: add": (3, 16 * 17)}


@pytest.mark.parametrize("size", [4, 100_000])
def test_the_trips_of_an_unrolled_loop_share_their_rows(size):
    def iterate(x):
        for _ in range(30):
            x = np.sort(np.sin(x))
        return x

    with fw.profile() as p:
        compare(fw.jit(iterate, strict=True), np.linspace(0, 1, size))
    rows = {row.name: row for row in p.rows}
    assert summary(p) == {
        "pointwise: sin": (30, 30 * 16 * size),
        "host op: sort": (30, 30 * 16 * size),
    }
    assert rows["host op: sort"].seconds > 0
    assert rows["pointwise: sin"].seconds > 0


def test_a_function_of_host_ops_alone():
    compiled, x = fw.jit(lambda x: np.sort(x)), np.ones(9)
    compiled(x)
    with fw.profile() as p:
        compiled(x)
    assert summary(p) == {"host op: sort": (1, 144)}


def test_a_size_that_a_host_op_decides():
    compiled = fw.jit(lambda x: np.exp(x[x > 0]))
    with fw.profile() as p:
        for positive in (5, 9):
            compare(compiled, positive - np.arange(20.0))
    assert summary(p)["pointwise: exp"] == (2, 16 * (5 + 9))


def test_a_torch_module_forward_and_backward():
    compiled = torch.compile(lambda x: x.exp().sort().values.sin(), backend="fusewright")
    x = torch.rand(4, 8, requires_grad=True)
    compiled(x).sum().backward()
    expected, x.grad = x.grad, None
    before = fw.stats()
    with fw.profile() as p:
        compiled(x).sum().backward()
    torch.testing.assert_close(x.grad, expected)
    ran = [getattr(fw.stats(), x) - getattr(before, x) for x in ("kernel_runs", "host_op_runs")]
    hosted = sum(row.calls for row in p.rows if row.name.startswith("host op: aten."))
    assert [sum(row.calls for row in p.rows) - hosted, hosted] == ran
    assert summary(p)["pointwise: exp"] == (1, 256) and any("cos" in x for x in summary(p))


def test_an_empty_profile():
    with fw.profile() as p:
        pass
    assert p.rows == [] and str(p).startswith("No kernel or host op has run")
