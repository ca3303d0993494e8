"""When a tensor may be packed, streamed, staggered, masked or delegated, or an extent bounded.

Each rule yields the reasons against. A primitive asks before it changes anything. The verifier asks
again about the finished schedule, since a later step can undo what made an earlier one right.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from fusewright.graph import inputs_of
from fusewright.ir.core.axis import Domain, IterDomain
from fusewright.ir.core.dtypes import DType
from fusewright.ir.core.exprs import Cast, Elementwise, Reduction, Restride, TensorOp, View
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.permutations import find_permutation
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.core.tensor import TensorView
from fusewright.ir.products import is_product
from fusewright.ir.queries.domains import loops_besides, may_vary_along, vector_width

Problems = Iterator[str]


def schedule_problems(fusion: Fusion) -> Problems:
    """Every rule of this file, for all that the fusion's schedule has marked."""
    for tensor in fusion.tensors:
        if tensor.packing is not None:
            yield from packing_problems(tensor, tensor.loop_domain, tensor.packing)
        if tensor.is_streamed:
            yield from streaming_problems(tensor)
        if tensor.is_staggered:
            yield from staggering_problems(tensor)
        if tensor.delegated:
            yield from delegation_problems(tensor, tensor.delegated)
        if tensor.triangle:
            yield from triangle_problems(tensor, tensor.triangle)
    for extent, most in fusion.bounds.items():
        yield from bound_problems(extent, most)


def packing_problems(tensor: TensorView, loops: Domain, packing: Domain) -> Problems:
    """Each loop that it runs has a place in its storage, and each that it drops changes nothing."""
    if tensor.op is None or tensor in tensor.fusion.results:
        yield f"{tensor.name} is packed, but its array is the caller's"
    if tensor in tensor.fusion.effects:
        yield f"{tensor.name} is packed, but its op could fail in the holes of a tile"
    stored = [x for x in loops if not (x.is_reduction or x.is_broadcast)]
    if find_permutation(stored, packing) is None:
        yield f"{tensor.name} is packed as {list(packing)}, but has the loops {stored}"
    dropped = [x for x in loops_besides(tensor, loops) if not x.is_broadcast]
    for axis in inputs_of(tensor.fusion, dropped, stop_at=tensor.logical_domain):
        if may_vary_along(tensor, cast(IterDomain, axis)):
            yield f"{tensor.name} drops a loop along {axis.name}, along which it may vary"


def streaming_problems(tensor: TensorView) -> Problems:
    """A streamed store goes to a result's array, of which the kernel has fetched no line."""
    if tensor not in tensor.fusion.results:
        yield f"{tensor.name} is streamed, but is not a result"
    if tensor in tensor.fusion.overlapping:
        yield f"{tensor.name} is streamed, but its array has other contents too"
    if (width := vector_width(tensor)).bit_count() != 1:
        yield f"{tensor.name} is streamed, but vectors of {width} lanes cannot be aligned"


def staggering_problems(tensor: TensorView) -> Problems:
    """It has an innermost loop to keep, and readers to keep it from."""
    if tensor.op is None or tensor.is_inlined or not tensor.loop_domain:
        yield f"{tensor.name} is staggered, but has no loop of its own"
    if not any(member.uses for member in tensor.family):
        yield f"{tensor.name} is staggered, but nothing reads it"
    if tensor.inline_position == len(tensor.loop_domain):
        yield f"{tensor.name} is staggered, but is inlined in its innermost loop"


def delegation_problems(tensor: TensorView, loops: Domain) -> Problems:
    """It is a product of floats, and BLAS is given all of its sum."""
    if not is_product(tensor.op) or tensor.dtype not in (DType.FLOAT32, DType.FLOAT64):
        yield f"{tensor.name} is left to BLAS, but is no product of floats"
    summed = [x for x in tensor.loop_domain if x.is_reduction]
    if len(loops) != 3 or not set(loops) <= set(tensor.loop_domain) or summed != [loops[1]]:
        yield f"{list(loops)} are not the rows, the whole depth and the columns of {tensor.name}"


def bound_problems(extent: Scalar, most: int) -> Problems:
    """What can be told with no call in view. The kernel's size class guards the rest."""
    if most < 1:
        yield f"the extent {extent} is bounded by {most}, which is not positive"
    if extent.value is not None and int(extent.value) > most:
        yield f"the extent {extent} is bounded by {most}, but is larger"


def triangle_problems(tensor: TensorView, triangle: Domain) -> Problems:
    """Nothing needs an element that is skipped.

    Such an element holds garbage. That may flow into other elements at the same row and column, as
    long as each path ends at a tensor that skips them too.
    """
    if len(triangle) != 2 or len(set(triangle).intersection(tensor.root_domain)) != 2:
        yield f"the triangle {list(triangle)} of {tensor.name} is not two of its root axes"
        return
    if tensor.op is None:
        yield f"{tensor.name} is masked, but is an input"
    if triangle[0] in tensor.axes and triangle[1].is_reduction:
        return  # It has fewer terms, and still every element.
    roots, live = set(tensor.fusion.roots), set(tensor.fusion.ops)
    pending: list[tuple[TensorView, Domain]] = [(tensor, triangle)]
    seen = set(pending)
    for source, axes in pending:
        skipped = f"{tensor.name} is masked above its diagonal"
        if not set(axes) <= set(source.axes):
            yield f"{skipped}, but {source.name} reduces or moves its rows or columns"
            return
        if not roots.isdisjoint(source.family):
            yield f"{skipped}, but all of {source.name} is needed"
        for op, own in _readers(source, axes, live):
            if own is None:
                yield f"{skipped}, but {op.output.name} may read {source.name} at any place"
            elif op.output.triangle != own and (op.output, own) not in seen:
                seen.add((op.output, own))
                pending.append((op.output, own))


def _readers(
    tensor: TensorView, axes: Domain, live: set[TensorOp]
) -> Iterator[tuple[TensorOp, Domain | None]]:
    """Each op that reads the family, with the root axes that have the indices of `axes`, if any."""
    places = [tensor.axes.index(axis) for axis in axes]
    for member in tensor.family:
        for op in cast(list[TensorOp], [use for use in member.uses if use in live]):
            is_aligned = isinstance(op, Elementwise | Cast | Reduction | View)
            for position in [at for at, operand in op.operands if operand is member]:
                own = tuple(op.lined_up(position)[at] for at in places)
                is_known = is_aligned and not isinstance(op, Restride) and None not in own
                yield op, cast(Domain, own) if is_known else None
