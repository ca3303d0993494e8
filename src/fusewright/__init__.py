"""A tensor fusion compiler: NumPy functions become fused, vectorized, parallel kernels."""

from fusewright.errors import (
    FallbackWarning,
    FusewrightError,
    LimitError,
    ScheduleError,
    UnsupportedError,
)

__all__ = [
    "FallbackWarning",
    "FusewrightError",
    "LimitError",
    "ScheduleError",
    "UnsupportedError",
]
