"""The primitives that tune how one tensor is stored and run. Internal.

Their rules are in `fusewright.ir.legality`, which the verifier shares.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fusewright.errors import ScheduleError
from fusewright.ir import IterDomain, Memory, Reduction, Split, TensorView, legality
from fusewright.ir.core.axis import transforms_between
from fusewright.ir.core.reducers import SEARCHES


def pack(tensor: TensorView, inner: Sequence[IterDomain] = (), drops_others: bool = False) -> None:
    """Store it in the order of its loops, with those of `inner` last, and in whole tiles.

    With `drops_others`, the loops after all of `inner` are not run: one copy serves all their
    iterations. A packed tensor's loops can no longer be split or merged.
    """
    loops = tensor.loop_domain
    if not set(inner) <= set(loops):
        raise ScheduleError(f"cannot pack {tensor}: {list(inner)} are not all loops of it")
    if drops_others:
        loops = loops[: max(map(loops.index, inner), default=-1) + 1]
    kept = [x for x in loops if not (x.is_reduction or x.is_broadcast)]
    packing = (*(x for x in kept if x not in inner), *(x for x in inner if x in kept))
    for member in tensor.family:
        _refuse("pack", member, legality.packing_problems(member, loops, packing))
    for member in tensor.family:
        member.loop_domain, member.packing = loops, packing


def stream(tensor: TensorView) -> None:
    """Store the whole vectors of a result past the caches."""
    _refuse("stream", tensor, legality.streaming_problems(tensor))
    tensor.is_streamed = True


def stagger(tensor: TensorView) -> None:
    """Finish a stored tensor's innermost loop before its readers start theirs."""
    _refuse("stagger", tensor, legality.staggering_problems(tensor))
    for member in tensor.family:
        member.is_staggered = True


def delegate(tensor: TensorView, loops: Sequence[IterDomain]) -> None:
    """Have BLAS run these loops of a product: its rows, its depth and its columns."""
    _refuse("delegate", tensor, legality.delegation_problems(tensor, tuple(loops)))
    tensor.delegated, tensor.allocation = tuple(loops), tensor.allocation_domain
    tensor.memory = Memory.GLOBAL


def search(tensor: TensorView) -> None:
    """Have an extreme pass over the elements that cannot change it.

    The caller vouches that the loops meet the elements in order, and that labels count from 0.
    """
    op = tensor.op
    if not isinstance(op, Reduction) or len(op.reducers) > 1 or op.reducers[0] not in SEARCHES:
        raise ScheduleError(f"cannot search in {tensor.name}: it is no maximum or minimum")
    family = tensor.family
    op._detach()
    Reduction(op.inputs, family, (SEARCHES[op.reducers[0]],))


def unsplit(tensor: TensorView, outer: IterDomain, inner: IterDomain) -> IterDomain | None:
    """If a schedule has split a loop into these two, put it in their place, and return it."""
    cut = outer.definition
    if not isinstance(cut, Split) or cut.parts[1:] != (outer, inner) or tensor.packing is not None:
        return None
    if cut not in transforms_between(tensor.logical_domain, [outer]):  # It is a reshape's.
        return None
    first = min(outer, inner, key=tensor.loop_domain.index)
    kept = (x for x in tensor.loop_domain if x is first or x not in (outer, inner))
    loops = tuple(cut.parts[0] if x is first else x for x in kept)
    for member in tensor.family:
        member.loop_domain = loops
    return cut.parts[0]


def mask_triangle(
    tensor: TensorView, row: IterDomain, column: IterDomain, drops_terms: bool = False
) -> None:
    """Skip the iterations in which the root axis `column` is past `row`. Mask consumers first.

    A reduction along the columns then has fewer terms. With `drops_terms`, the caller vouches that
    those add nothing. That is taken on trust: it depends on the values.
    """
    _refuse("mask", tensor, legality.triangle_problems(tensor, (row, column)))
    if column.is_reduction and not drops_terms:
        raise ScheduleError(f"cannot mask {tensor.name}: its totals would lose terms")
    for member in tensor.family:
        member.triangle = row, column


def can_mask_triangle(tensor: TensorView, row: IterDomain, column: IterDomain) -> bool:
    """Whether `mask_triangle` would accept it, with nothing taken on trust."""
    return not column.is_reduction and not any(legality.triangle_problems(tensor, (row, column)))


def _refuse(verb: str, tensor: TensorView, problems: Iterable[str]) -> None:
    for problem in problems:
        raise ScheduleError(f"cannot {verb} {tensor.name}, since then {problem}")
