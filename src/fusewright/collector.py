"""Pauses Python's garbage collector while the compiler loads or works. Internal."""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator

_resting: set[int] = set()  # The threads that have turned the collector off.


@contextlib.contextmanager
def collector_at_rest() -> Iterator[None]:
    """It would spend a third of the time on a graph that is all alive."""
    # A thread that finds it off leaves it so, or it might turn it off after another turns it on.
    if was_collecting := gc.isenabled():
        _resting.add(threading.get_ident())
        gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
            _resting.discard(threading.get_ident())


def _wake_collector() -> None:
    """The thread that would have done so is not in the child."""
    if _resting:
        _resting.clear()
        gc.enable()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_wake_collector)
