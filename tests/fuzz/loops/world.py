"""The module that each loop program is a part of. Every run has a fresh copy of it."""

import math

import numpy as np

SCALE, LIMIT, COUNT = 0.5, 7, 0
MASK = (1 << 64) - 1
WEIGHTS = (0.25, -1.5, 3.0)
PRIMES = [2, 3, 5, 7, 11]
LOOKUP = np.arange(16, dtype=np.uint32) * 0x1DB71064


class State:
    def __init__(self):
        self.rate, self.hits, self.total = 0.25, 0, 0.0

    def add(self, value):
        self.total += value
        return self.total

    @property
    def doubled(self):
        return 2 * self.rate


state = State()


def clamp(value, low=-4, high=4.5):
    if value < low:
        return low
    if value > high:
        return high
    return value


def blend(first, second=1.0, *, share=0.25):
    return first * share + second * (1 - share)


def gcd(first, second):
    while second:
        first, second = second, first % second
    return first


def bits(value):
    count, value = 0, value & 0xFFFF
    while value:
        count += value & 1
        value >>= 1
    return count


def fibonacci(count):
    return count if count < 2 else fibonacci(count - 1) + fibonacci(count - 2)


def find(items, least):
    for at in range(len(items)):
        if items[at] > least:
            return at
    return -1


def ordered(first, second):
    if second < first:
        return second, first
    return first, second


def polar(first, second):
    return math.hypot(first, second), math.atan2(first, second)


def swap(items, first, second):
    items[first], items[second] = items[second], items[first]


def spread(items, at, value):
    """It may fail after a write, or after two."""
    items[at] = value
    items[at + 1] += 1
    return 12 // (at - 7)


def checked(items, at, limit=40):
    items[at] += 1
    if items[at] > limit:
        raise OverflowError(f"item {at} is over {limit}")
    return items[at]


def tick(step=1):
    global COUNT
    COUNT += step
    return COUNT


def scaler(factor):
    def scaled(value):
        return value * factor + 1

    return scaled


triple = scaler(3)
