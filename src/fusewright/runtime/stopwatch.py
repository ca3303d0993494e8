"""Divides the time of jitted calls among what they do, while a profile is open.

A thread does one `Activity` at a time, or none. Each nanosecond goes to the activity that is
current, so the parts add up to the whole, however the calls nest.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from threading import get_ident
from time import perf_counter_ns
from typing import Any, NamedTuple

from fusewright.codegen.machine import LLVM_LOCK


class Activity(NamedTuple):
    owner: Any  # A jitted function, or a function that has been split.
    line: int = 0
    region: int | None = None  # The one that is being called. With none, the line runs as Python.
    is_compiling: bool = False


MEASURING = Activity(None)
"""The profile's own work."""

Spent = dict[tuple[Activity, int], int]
"""Nanoseconds. As in `stats`, each thread has entries of its own."""


@dataclass(slots=True)
class _Lap:
    activity: Activity | None = None
    start: int = 0
    measuring: int = 0  # Of the time since then.


_open: tuple[Spent, ...] = ()
_laps: dict[int, _Lap] = defaultdict(_Lap)  # By thread.


@contextlib.contextmanager
def recording() -> Iterator[Spent]:
    global _open
    spent: Spent = defaultdict(int)
    with LLVM_LOCK:
        switch(current())
        _open = (*_open, spent)
    try:
        yield spent
    finally:
        with LLVM_LOCK:
            switch(current())
            _open = tuple(x for x in _open if x is not spent)
            if not _open:
                _laps.clear()


def switch(activity: Activity | None) -> Activity | None:
    """Returns what this thread has been doing."""
    now = perf_counter_ns()
    if not _open:
        return None
    lap = _laps[thread := get_ident()]
    if previous := lap.activity:
        for spent in _open:
            spent[previous, thread] += now - lap.start - lap.measuring
            spent[MEASURING, thread] += lap.measuring
    lap.activity, lap.start = activity, now
    lap.measuring = perf_counter_ns() - now
    return previous


def current() -> Activity | None:
    return _laps[get_ident()].activity if _open else None


def note_measuring(start: int) -> None:
    """The time since `start` has gone on the profile itself."""
    _laps[get_ident()].measuring += perf_counter_ns() - start


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    activity = current()
    switch(activity and activity._replace(is_compiling=True))
    try:
        yield
    finally:
        switch(activity)
