"""The schedule primitives that relate several tensors.

Those that touch one tensor are methods of `fusewright.ir.TensorView`. The automatic schedulers are
internal, and are made of the same primitives.

propagation  gives every tensor the loops of one
inlining     says in which loops a tensor is computed
automatic    the schedulers for a CPU
cuda         those for a GPU
"""

from fusewright.schedule.inlining import inline_at, inline_most, recompute
from fusewright.schedule.propagation import propagate

__all__ = ["inline_at", "inline_most", "propagate", "recompute"]
