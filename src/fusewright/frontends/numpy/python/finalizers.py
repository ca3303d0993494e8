"""A store that replaces an object with a `__del__` is not deferred, since that may run it."""

from __future__ import annotations

import functools
from typing import Any

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.python.inspection import ABSENT, class_attribute, describe
from fusewright.frontends.numpy.record.trace import Trace


class Finalizers:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._test = functools.lru_cache(16)(_has_finalizer)  # A warm call then runs no Python.

    def check(self, old: Any, expression: str | None = None) -> None:
        """Before a store replaces `old`. It needs an `expression` unless its type is guarded."""
        signal, guards = refusal(old), self._trace.guards
        if expression:
            test = guards.call(self._test, f"type({expression})")
            guards.require_identical(test, bool(signal), "whether a store runs a finalizer")
        if signal:
            raise self._trace.abandon(signal)


def refusal(old: Any) -> Abandon | None:
    if not _has_finalizer(type(old)):
        return None
    return Abandon(f"replaces an object of type {describe(type(old))}, which has a finalizer")


def _has_finalizer(kind: type) -> bool:
    return class_attribute(kind, "__del__") is not ABSENT
