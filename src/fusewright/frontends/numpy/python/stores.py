"""What a clone has changed outside itself. The cache entry does the same once its kernels ran."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fusewright.frontends.numpy.abandon import Place


@dataclass(frozen=True, slots=True)
class Reading:
    """The number that the clone has read where it then stores: see `updates`."""

    number: Any  # As the clone holds it.
    current: str  # The cache entry's expression for what is there now.
    position: int | None  # How many numbers the tape had at the store, if that is known.
    had: bool  # Whether it was there, and is no default for a missing key.


@dataclass(frozen=True, slots=True)
class Store:
    """A call that cannot fail and runs none of the user's code, such as `setattr`."""

    function: Any
    target: tuple[str, ...]  # Its first arguments, as expressions of the cache entry.
    values: tuple[Any, ...] = ()  # The others, as the clone holds them.
    place: Place | None = None  # What to blame if one of those cannot leave the trace.
    is_shared: bool = True  # Whether it can be seen once an exception has ended the function.
    reading: Reading | None = None
