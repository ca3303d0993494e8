"""The log says why a function is traced again."""

import logging
import logging.handlers
import types

import numpy as np
import pytest

import fusewright as fw

X = np.ones((3, 4))


@pytest.fixture
def messages():
    log, handler = logging.getLogger("fusewright"), logging.handlers.BufferingHandler(100)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    yield lambda: [record.getMessage().partition(" again: ")[2] for record in handler.buffer]
    log.removeHandler(handler)
    log.setLevel(logging.NOTSET)


def scaled(x, n=1, extra=()):
    return sum(extra, x * len(range(n)))


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ([X[:1]], [X], "x.shape[0] is 3, and was 1"),
        ([X], [X[0]], "x has the rank 1, and had 2"),
        ([X], [X.astype("f4")], "x has the dtype float32, and had float64"),
        ([X], [X.T.copy().T], "x is no longer C-contiguous"),
        ([X], [2.0], "x has the type float, and was an array"),
        ([X], [X, 2], "the call has 2 positional arguments, and had 1"),
        ([X, 2], [X, 3], "n is 3, and was 2"),
        ([X, 2], [X, np.int64(2)], "n has the type numpy.int64, and had int"),
        ([X, 2, [X + 1]], [X, 2, [X + 1, X + 2]], "extra has 2 items, and had 1"),
        (
            [X, 2, [X + 1]],
            [X, 2, [X[:1]]],
            "extra[0].shape[0] is 1, and was taken to be at least 2",
        ),
        ([X, 2, [X]], [X, 2, [X + 1]], "extra[0] is no longer the same object as x"),
    ],
)
def test_a_change_of_arguments(messages, first, second, reason):
    compiled = fw.jit(scaled, strict=True)
    for arguments in (first, first, second, second, first):
        compiled(*arguments)
    assert messages() == [reason]


def test_keywords_and_captured_state(messages):
    config = types.SimpleNamespace(rate=0.5, activate=np.tanh)
    compiled = fw.jit(lambda x, axis=0: config.activate(x * config.rate).sum(axis), strict=True)
    compiled(X)
    config.rate = 0.25
    compiled(X)
    config.rate = 2
    compiled(X)
    config.activate = np.exp
    compiled(X)
    compiled(X, axis=0)
    compiled(X, axis=1)
    del config.rate
    with pytest.raises(AttributeError):
        compiled(X, axis=1)
    assert messages() == [
        "config.rate has the type int, and had float",
        "config.activate is another object",
        "the call has other keyword arguments",
        "axis is 1, and was 0",
        "reading config.rate now raises AttributeError",
    ]


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ((9, 9, 0.5), "n - x.shape[0] is 0, and was taken to be at most -1"),
        ((9, 4, 0.5), "n is 4, and was taken to be at least 5"),
        ((12, 7, 0.5), "x.shape[0] is 12 and 2 * n is 14, and they were equal"),
        ((10, 5, -1.0), "rate is -1.0, and a test of it has another answer"),
    ],
)
def test_an_assumption_that_fails(messages, second, reason):
    def choose(x, n, rate):
        is_usual = rate > 0 and n < len(x) and n > 4 and 2 * n == len(x)
        return x * (2 if is_usual else 3)

    compiled = fw.jit(choose, strict=True)
    for size, n, rate in ((10, 5, 0.5), (14, 7, 0.25), second):
        compiled(np.ones(size), n, rate)
    assert messages() == [reason]


def test_arrays_that_come_to_overlap(messages):
    def add(x, y):
        x += y

    compiled, z = fw.jit(add, strict=True), np.ones(9)
    compiled(z[:4], z[4:8])
    compiled(z[:4], z[1:5])
    assert messages() == ["x and y overlap in another way"]
