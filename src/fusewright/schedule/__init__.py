"""The schedule primitives that relate several tensors.

Those that touch one tensor are methods of `fusewright.ir.TensorView`. The automatic schedulers, in
the internal package `fusewright.schedule.automatic`, are made of the same primitives.
"""

from fusewright.schedule.inlining import inline_at, inline_most, recompute
from fusewright.schedule.propagation import propagate

__all__ = ["inline_at", "inline_most", "propagate", "recompute"]
