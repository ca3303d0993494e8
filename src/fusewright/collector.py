"""Pauses Python's garbage collector while the compiler loads or works. Internal."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

_pauses: dict[object, bool] = {}  # With whether each has found the collector on.
_is_owed: set[bool] = set()  # Whether one that did has ended while others went on.


@contextlib.contextmanager
def collector_at_rest() -> Iterator[None]:
    """It would spend a third of the time on a graph that is all alive. The last pause ends it."""
    token, was_collecting = object(), gc.isenabled()
    try:
        _pauses[token] = was_collecting
        # One that finds it off leaves it so, or it might turn it off after another turns it on.
        if was_collecting:
            gc.disable()
        yield
    finally:
        if was_collecting:
            _is_owed.add(True)
        _pauses.pop(token, None)
        _resume()


def _resume() -> None:
    if _is_owed and not _pauses:
        _is_owed.clear()
        gc.enable()


def _wake_collector() -> None:
    """The threads that would have done so are not in the child."""
    _is_owed.update(filter(None, _pauses.values()))
    _pauses.clear()
    _resume()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_wake_collector)
