"""What a scheduler decides for a kernel as a whole."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from fusewright.ir import TensorView


class Residence(Enum):
    """Where a tensor has to stay for a schedule to be as fast as it is meant to be."""

    REGISTERS = "registers"
    CACHE = "a core's own cache"
    TASK = "the task that makes it"


@dataclass(frozen=True, slots=True)
class KernelOptions:
    """A scheduler returns this, and lowering reads it. No option changes a result."""

    scheduler: str
    """The name that a report shows."""
    prefetches: bool = False
    """Whether each pass over a row fetches the next one, for arrays in main memory."""
    residences: Mapping[TensorView, Residence] = field(default_factory=dict)
    """Lowering records where each ended up. Any that does not hold is logged, and reported."""
    streams_rows: bool = False
    """Whether a product's tile reads its rows in place, to their ends, and so fetches the next."""
