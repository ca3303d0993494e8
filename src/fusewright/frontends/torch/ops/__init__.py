"""The lowerings of ATen ops to the IR, and the choice of decompositions.

registry        says how a lowering is written
promotion       the types in which an elementwise op works
elementwise     arithmetic, functions, comparisons and choices
activations     and their gradients
creation        tensors that are made from nothing
views           and copies
joins           `cat`, pads, and writes into slices
indexing        `embedding`, `gather`, `x[index]` and searches
scatters        `index_put`, `index_add` and `scatter`
reductions      sums, extremes, running totals, variances and norms
normalizations  softmax, and the layer, group and batch norms
products        matmuls, distances and attention
convolutions    plain and transposed, and their gradients
pooling         and its gradients
losses          and their gradients
random          dropout and random tensors
foreach         the optimizers' ops on lists of tensors
decompositions  the ops that AOTAutograd writes as other ops, with `transformers` for a layer
"""

from fusewright.frontends.torch.ops import (  # noqa: F401
    activations,
    convolutions,
    creation,
    elementwise,
    foreach,
    indexing,
    joins,
    losses,
    normalizations,
    pooling,
    products,
    random,
    reductions,
    scatters,
    views,
)
from fusewright.frontends.torch.ops.decompositions import decompositions
from fusewright.frontends.torch.ops.registry import LOWERINGS

__all__ = ["LOWERINGS", "decompositions"]
