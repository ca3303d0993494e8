"""A function that is called in many ways finds its traces by hash, or else stops making them."""

import tracemalloc
import types
import warnings

import numpy as np
import pytest

import fusewright as fw
from fusewright.frontends.numpy.dispatch.jitted import Jitted
from tests.frontends.compare import breaking, compare, uniform


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def by_rows(x):
    """Its size is specialized."""
    return softmax(x) * len(range(len(x)))


def test_many_variants_are_found_with_no_search(monkeypatch):
    config = types.SimpleNamespace(mode="")
    compiled = fw.jit(lambda x, at: x[range(9)[at]] * len(config.mode), strict=True)
    calls = [(uniform(9, n), at, "m" * m) for n in (1, 4) for at in range(9) for m in range(3)]

    def call_all():
        for x, at, config.mode in calls:
            compare(compiled, x, at)

    call_all()
    call_all()
    monkeypatch.setattr(Jitted, "_search", lambda *_: pytest.fail("it searched"))
    calls += [(uniform(9, 7), at, mode) for _, at, mode in calls]
    call_all()


@pytest.mark.parametrize("kind", [float, int, np.float32])
def test_a_captured_number_is_an_input(kind):
    state = types.SimpleNamespace(t=kind(0))
    compiled = fw.jit(lambda u: (u + np.sin(u) * (state.t + 1), state.t), strict=True)
    before = fw.stats().traces
    for step in range(100):
        state.t = kind(step)
        compare(compiled, uniform(5))
    assert fw.stats().traces - before == 1


def test_such_a_number_is_still_specialized_where_python_needs_it():
    state = types.SimpleNamespace(count=0)
    compiled = fw.jit(lambda u: u[: state.count] * 2 if state.count % 3 else u + 1, strict=True)
    for state.count in [*range(2, 40), 5, 3]:
        compare(compiled, uniform(50))


def test_endless_specialized_sizes_stop_the_tracing():
    compiled, x, before = fw.jit(by_rows), uniform(3000), fw.stats()
    with breaking(r"too often.*x.shape.0. is"):
        for size in range(2, 1500):
            np.testing.assert_allclose(compiled(x[:size]), by_rows(x[:size]))
    assert fw.stats().traces - before.traces < 250

    runs = fw.stats().kernel_runs
    for _ in range(10_000):  # Once it has settled on a size, it is compiled for that.
        compiled(x)
    assert fw.stats().kernel_runs > runs + 1000


def test_traces_that_pay_never_stop():
    compiled, x = fw.jit(by_rows), uniform(3000)
    with warnings.catch_warnings(action="error"):
        for size in range(2780, 3000):
            for _ in range(150):
                compiled(x[:size])


def test_a_trace_keeps_no_more_constants_than_it_has():
    @fw.jit(strict=True)
    def spin(u):
        for step in range(10):
            u = u * np.array([np.cos(step), np.sin(step)]) + 1
        return u

    compare(spin, uniform(2, 2))
    tracemalloc.start()
    try:
        compare(spin, uniform(3, 2, 2))
        assert tracemalloc.get_traced_memory()[0] < 2**20
    finally:
        tracemalloc.stop()
