"""An exception from a signal's handler reaches the caller of a compiled graph."""

import signal

import pytest
import torch

from fusewright.frontends.common import terms

RUNS = []


@torch.library.custom_op("fusewright_tests::ring", mutates_args=())
def ring(x: torch.Tensor) -> torch.Tensor:
    RUNS.append(x.sum().item())
    if RUNS[-1] > 0:
        signal.raise_signal(signal.SIGINT)
    return x.clone()


ring.register_fake(torch.empty_like)


@pytest.fixture(params=[KeyboardInterrupt, TimeoutError, ValueError])
def kind(request):
    def handler(number, frame):
        raise request.param("time is up")

    previous = signal.signal(signal.SIGINT, handler)
    yield request.param
    signal.signal(signal.SIGINT, previous)


def test_between_kernels(kind):
    def fn(x, count):
        y = ring(x * 2).exp()
        count += 1
        return y

    fast, count = torch.compile(fn, backend="fusewright"), torch.zeros(())
    RUNS.clear()
    for _ in range(2):
        with pytest.raises(kind, match="time is up"):
            fast(torch.ones(3), count)
        torch.testing.assert_close(fast(torch.zeros(3), count), torch.ones(3))
    assert RUNS == [6, 0, 6, 0] and count == 2


def test_while_an_op_is_lowered(kind, monkeypatch):
    class Ringing(dict):
        def __missing__(self, name):
            signal.raise_signal(signal.SIGINT)

    fast, x = torch.compile(lambda x: x.tanh_(), backend="fusewright"), torch.ones(3)
    with monkeypatch.context() as patch, pytest.raises(kind, match="time is up"):
        patch.setattr(terms, "OPS", Ringing())
        fast(x)
    torch.testing.assert_close(fast(x), torch.ones(3).tanh())
