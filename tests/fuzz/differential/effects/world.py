"""What every program can use. Each run executes this file afresh, and then the program's.

`verdict.py` supplies `tap` and `stream`, whose calls are the effects, and `farewell` and `watch`.
"""
# ruff: noqa: F821

import contextlib
import math  # noqa: F401

import numpy as np

rng = np.random.default_rng(0)
count, field = 0, None
history, table = [0, 1], {0: 3, 1: 2, 2: 1, 3: 0, "n": 0}


def note(tag, value):
    """An effect one call down."""
    stream.write(tag)
    return value


def recount(tag):
    """It assigns a global that its caller may have read already."""
    global count
    count = note(tag, count) % 5 + 1
    return 1


def relay(tag, x):
    """An effect two calls down, with array work on each side."""
    y = note(tag, (x * 3 + 1) % 17 - (x & 3))
    return (y * 3 + 1) % 17 - (y & 3)


def blend(x, y, shift=0):
    return (x * 3 + y) % 17 - (y & 3) + shift


class State:
    def __init__(self):
        self.t, self.m, self._level = 0, None, 1

    @property
    def level(self):
        return note("get level", self._level)

    @level.setter
    def level(self, value):
        self._level = tap("set level", value)

    def __getitem__(self, key):
        return tap("get item", self.t, key)

    def __setitem__(self, key, value):
        self.t = tap("set item", value, key)


class Flag:
    def __init__(self, tag, answer):
        self.tag, self.answer = tag, answer

    def __bool__(self):
        stream.write(self.tag)
        return bool(self.answer)


class Mortal:
    def __init__(self, tag, n):
        self.tag, self.n = tag, n

    def __del__(self):
        farewell(self.tag)


class Scope:
    def __init__(self, tag, swallows=False):
        self.tag, self.swallows = tag, swallows

    def __enter__(self):
        return tap(f"enter {self.tag}", 2)

    def __exit__(self, kind, error, traceback):
        return tap(f"exit {self.tag}", self.swallows, kind)


@contextlib.contextmanager
def stage(tag):
    try:
        yield note(tag, 1)
    finally:
        stream.write(f"after {tag}")


def ticks(tag, n):
    try:
        for k in range(n):
            yield tap(tag, k)
    finally:
        stream.write(f"end of {tag}")
