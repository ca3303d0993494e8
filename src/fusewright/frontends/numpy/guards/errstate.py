"""Whether NumPy is set to act on floating-point errors, which kernels do not detect."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator

import numpy as np

# NumPy keeps its settings in one context variable: the only one that `seterr` sets.
_probe = contextvars.Context()
_probe.run(np.seterr, all="ignore")
(_VARIABLE,) = _probe

current = _VARIABLE.get
"""Gives an opaque object for the settings. Any change makes a new one."""

DEFAULT = contextvars.Context().run(current)


@contextlib.contextmanager
def restored() -> Iterator[None]:
    token = _VARIABLE.set(current())
    try:
        yield
    finally:
        _VARIABLE.reset(token)


@functools.lru_cache(16)
def acts_on_errors(settings: object) -> bool:
    """Whether the `current` settings, which are given, do more than warn: raise, call or log."""
    return not {"ignore", "warn"}.issuperset(np.geterr().values())
