"""A tensor fusion compiler: NumPy functions become fused, vectorized, parallel kernels.

The compiler and LLVM are loaded when they are first used. So a program that only reads graphs
with `fusewright.graph` never loads them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fusewright.errors import (
    FallbackWarning,
    FusewrightError,
    LimitError,
    ScheduleError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from fusewright.frontends.numpy import host
    from fusewright.frontends.numpy.dispatch.jitted import jit, trace
    from fusewright.report.explain import explain
    from fusewright.report.profile import profile
    from fusewright.runtime.arrays import set_pool_limit
    from fusewright.runtime.cache import clear_cache
    from fusewright.runtime.stats import stats
    from fusewright.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "FallbackWarning",
    "FusewrightError",
    "LimitError",
    "ScheduleError",
    "UnsupportedError",
    "clear_cache",
    "explain",
    "get_num_threads",
    "host",
    "jit",
    "profile",
    "set_num_threads",
    "set_pool_limit",
    "stats",
    "trace",
]

_HOMES = {
    "clear_cache": "runtime.cache",
    "explain": "report",
    "get_num_threads": "runtime.threads",
    "host": "frontends.numpy",
    "jit": "frontends.numpy",
    "profile": "report.profile",
    "set_num_threads": "runtime.threads",
    "set_pool_limit": "runtime.arrays",
    "stats": "runtime.stats",
    "trace": "frontends.numpy",
}

if not TYPE_CHECKING:  # A checker should still refuse a misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'fusewright' has no attribute {name!r}")
        with importlib.import_module("fusewright.collector").collector_at_rest():
            home = importlib.import_module(f"fusewright.{_HOMES[name]}")
        return globals().setdefault(name, getattr(home, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
