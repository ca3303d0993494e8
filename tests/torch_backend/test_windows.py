"""Writes through views of an argument change it in place."""

import pytest
import torch

import fusewright as fw
from tests.fuzz import windows


@pytest.mark.parametrize("seed", range(100, 116))
def test_random_windows(seed):
    windows.check(seed, is_torch=True)


def flattened(cache, slots, new):
    cache.view(-1, 64)[slots] = new


def one_layer(cache, slots, new):
    cache[2].view(-1, 64).index_copy_(0, slots, new)


def two_layers(cache, slots, new):
    layers = cache.view(2, -1, 64)
    layers[0, slots] = new
    layers[1, slots] = layers[0, slots] * 2


def turned(cache, slots, new):
    cache.view(-1, 64).T[:, slots] = new.T


def by_slices(cache, slots, new):
    cache[1, 3] += new[0]
    cache[3, :5, 0] = new


@pytest.mark.parametrize("function", [flattened, one_layer, two_layers, turned, by_slices])
def test_a_write_through_a_view_touches_only_its_rows(function):
    arguments = torch.randn(4, 32, 8, 64), torch.tensor([9, 200, 3, 77, 12]), torch.randn(5, 64)
    ours, theirs = ([x.clone() for x in arguments] for _ in range(2))
    compiled = torch.compile(function, backend="fusewright")
    compiled(*ours)
    with fw.profile() as profile, torch.profiler.profile(profile_memory=True) as memory:
        compiled(*ours)
    for _ in range(2):
        function(*theirs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    little = arguments[0].nbytes / 10
    assert all(row.bytes < little for row in profile.rows if not row.name.startswith("host op"))
    assert all(event.cpu_memory_usage < little for event in memory.events())


def test_rows_that_a_loop_writes_are_stored_once():
    def recurrence(x):
        h = torch.zeros_like(x)
        for t in range(1, len(x)):
            h[t] = 0.5 * h[t - 1] + x[t]
        return h

    x, compiled = torch.randn(20, 3000), torch.compile(recurrence, backend="fusewright")
    torch.testing.assert_close(compiled(x), recurrence(x), rtol=0, atol=0)
    with fw.profile() as profile:
        compiled(x)
    assert sum(row.bytes for row in profile.rows) < 5 * x.nbytes
