"""Leaves a small product to BLAS, which has code for every ragged edge. The kernel calls it.

Our tiles are padded, and on a product of a few microseconds the padding can be most of the work.
The epilogue is a second phase, over a result that is still in the cache.
"""

from __future__ import annotations

from collections.abc import Callable

from fusewright.analysis.indexing import Indexer
from fusewright.analysis.poly import ONE, iterations, variables_of
from fusewright.analysis.stages import Stage, Stages
from fusewright.ir import DType, Scalar
from fusewright.schedule.automatic.products.forms import FEW_BATCHES
from fusewright.schedule.automatic.products.roles import Product, Role
from fusewright.schedule.tuning import delegate

MAX_TERMS = 2**18
"""Above this, our tiles are full enough, and BLAS would start threads of its own."""

_CALL_TERMS = 2**10
"""What a call of BLAS costs. A large batch of products below this is better run side by side."""


def is_for_blas(
    indexer: Indexer, stages: Stages, stage: Stage, is_positive: Callable[[Scalar], bool]
) -> bool:
    """Both operands have to be matrices in memory, each contiguous along one side."""
    product, zero = Product.of(stage.tensor), stage.tensor.fusion.size(0)
    if stage.tensor.dtype not in (DType.FLOAT32, DType.FLOAT64) or len(stage.reduced) != 1:
        return False
    roles = product.variables(stage)
    sides = {role: variable for variable, role in roles.items() if role is not Role.BATCH}
    if (
        len(sides) < 3
        or len(stage.reads) != 2
        or any(product.cost(stages, x) for x in product.sides)
    ):
        return False
    outer = {sides[Role.ROWS], sides[Role.COLUMNS]}
    own_sides = [outer & variables_of(read.position) for read in stage.reads]
    if list(map(len, own_sides)) != [1, 1] or own_sides[0] == own_sides[1]:  # One is repeated.
        return False
    for read in stage.reads:
        steps = [indexer.address(*read).coefficient(variable) for variable in roles]
        if read.tensor in stages or not all(step and step.is_of_sizes for step in steps):
            return False
        if ONE not in map(indexer.address(*read).coefficient, sides.values()):
            return False
    terms = iterations(sides.values()).as_scalar(zero)
    calls = iterations(roles.keys() - sides.values()).as_scalar(zero)
    repays = (terms - _CALL_TERMS).at_least(zero + FEW_BATCHES - calls)
    return is_positive((zero + MAX_TERMS - terms * calls).at_most(repays).at_most(terms - 1) + 1)


def schedule_for_blas(stage: Stage) -> None:
    roles = Product.of(stage.tensor).variables(stage)
    last = {roles[variable]: axis for axis, variable in stage.loops.items()}
    delegate(stage.tensor, [last[role] for role in (Role.ROWS, Role.DEPTH, Role.COLUMNS)])
