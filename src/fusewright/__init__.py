"""A tensor fusion compiler: NumPy functions become fused, vectorized, parallel kernels."""

from fusewright.errors import (
    FallbackWarning,
    FusewrightError,
    LimitError,
    ScheduleError,
    UnsupportedError,
)
from fusewright.frontends.numpy import host, jit, trace
from fusewright.report import explain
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
    "set_num_threads",
    "set_pool_limit",
    "stats",
    "trace",
]
