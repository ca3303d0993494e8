"""Keeps an updated tensor from being made whole, if only small parts of it are read.

After `cache[at] = row`, a kernel that reads `cache[:at + 1]` takes each element from one of the
two. A host op takes its views of an array in memory, so each of those gets an array of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fusewright.analysis import costs
from fusewright.ir import Fusion, Pad, Scalar, TensorView, ops, ops_of
from fusewright.ir.core.exprs import Expand, HostCall, Restride, Select, Slice
from fusewright.ir.queries.kinds import read_by_host
from fusewright.ir.rewrite.rebuilding import replace_operands


def is_small(part: Sequence[Scalar], whole: Sequence[Scalar]) -> bool:
    """Given their shapes. The answer is assumed of later calls."""
    one = whole[0].fusion.size(1)
    least = (math.prod(part, start=one) * costs.SMALL_SHARE).at_least(costs.LARGE)
    return one.fusion.shapes.is_positive(math.prod(whole, start=one) - least)


def is_read_in_slivers(tensor: TensorView) -> bool:
    """Also after a few more updates. A longer chain of those is assigned."""
    chain, views = [tensor], []
    for x in chain:
        if len(chain) > costs.MOST_FUSED_UPDATES:
            return False
        for use in x.uses:
            if isinstance(use, Pad) and use.source is not x:
                chain.append(use.output)
            elif isinstance(use, Slice | Select):
                views.append(use.output)
            else:
                return False
    is_needed = not set(chain).isdisjoint(tensor.fusion.results)
    return not is_needed and all(is_small(view.shape, tensor.shape) for view in views)


def copy_slivers(fusion: Fusion) -> None:
    for call in ops_of(fusion, HostCall):
        slivers = [x for _, x in call.operands if _is_sliver(call, x)]
        replace_operands(call, {x: _copied(x) for x in slivers})


def _is_sliver(call: HostCall, operand: TensorView) -> bool:
    base, views = read_by_host(operand)
    is_updated = isinstance(base.op, Pad) and base.allocation is None
    repeats = any(isinstance(view, Expand | Restride) for view in views)
    return is_updated and not (repeats or call.in_place) and is_read_in_slivers(base)


def _copied(x: TensorView) -> TensorView:
    copy = ops.segment_boundary(x)
    return copy.set_allocation_domain(copy.axes[at] for at in x.memory_order)
