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


class Streamed(Enum):
    """The operand that a product's tiles read in place and in order, and so fetch ahead."""

    ROWS = "rows"
    PANELS = "panels"


@dataclass(frozen=True, slots=True)
class KernelOptions:
    """A scheduler returns this, and lowering reads it. No option changes a result."""

    scheduler: str
    """The name that a report shows."""
    prefetches: bool = False
    """Whether each pass over a row fetches the next one, for arrays in main memory."""
    residences: Mapping[TensorView, Residence] = field(default_factory=dict)
    """Lowering records where each ended up. Any that does not hold is logged, and reported."""
    streamed: Streamed | None = None
