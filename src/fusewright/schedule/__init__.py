"""The schedule primitives that relate several tensors.

Those that touch one tensor are methods of `fusewright.ir.TensorView`. The automatic schedulers are
internal. They are made of these primitives and of a few internal ones, and assign to no field.

propagation  gives every tensor the loops of one
inlining     says in which loops a tensor is computed
tuning       packs, streams, staggers or masks a tensor
scatters     gives each task a copy of a scatter's result
sizes        compiles in a size, or a bound on one
options      what a scheduler decides for a whole kernel
automatic    the schedulers for a CPU
cuda         those for a GPU
"""

from fusewright.schedule.inlining import inline_at, inline_most, recompute
from fusewright.schedule.propagation import propagate

__all__ = ["inline_at", "inline_most", "propagate", "recompute"]
