"""What a clone has changed outside itself. The cache entry does the same once its kernels ran."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fusewright.frontends.numpy.abandon import Place


@dataclass(frozen=True, slots=True)
class Store:
    """A call that cannot fail and runs none of the user's code, such as `setattr`."""

    function: Any
    target: tuple[str, ...]  # Its first arguments, as expressions of the cache entry.
    values: tuple[Any, ...] = ()  # The others, as the clone holds them.
    place: Place | None = None  # What to blame if one of those cannot leave the trace.
    is_shared: bool = True  # Whether it can be seen once an exception has ended the function.
