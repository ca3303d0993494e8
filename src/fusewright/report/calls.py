"""Has the `stopwatch` run during each call of a jitted function, while a profile is open.

A jitted function keeps its routine in the slot `__call__`. Meanwhile a property of the class stands
in front of that slot. So every function is timed, and outside a profile none has a test to make.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fusewright.frontends.numpy.dispatch.jitted import Jitted
from fusewright.runtime import stopwatch
from fusewright.runtime.modes import SharedMode
from fusewright.runtime.stopwatch import Activity

_SLOT = vars(Jitted)["__call__"]


def _set_timed(is_timed: bool) -> None:
    member: Any = property(_timed, _SLOT.__set__) if is_timed else _SLOT
    Jitted.__call__ = member  # type: ignore[method-assign]


timed_calls = SharedMode(_set_timed).held


def _timed(function: Jitted) -> Callable[..., Any]:
    return functools.partial(_call, Activity(function), _SLOT.__get__(function))


def _call(activity: Activity, routine: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    caller = stopwatch.switch(activity)
    try:
        return routine(*args, **kwargs)
    finally:
        stopwatch.switch(caller)
