"""The schedule primitives, for a caller that holds axes. Positions shift with every step."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from fusewright.ir import IterDomain, Parallel, Scalar, Split, TensorView
from fusewright.ir.core.axis import transforms_between
from fusewright.schedule.inlining import store


def split(
    tensor: TensorView, axis: IterDomain, factor: Scalar | int, count: int | None = None
) -> tuple[IterDomain, IterDomain]:
    """Returns the outer loop and the inner one."""
    at = tensor.loop_domain.index(axis)
    loops = tensor.split(at, factor, count).loop_domain
    return loops[at], loops[at + 1]


def merge(tensor: TensorView, axes: Iterable[IterDomain]) -> IterDomain:
    """Make one loop of these, which come outermost first.

    The two halves of a split become the loop that was split, and not another one like it. So one
    problem has the same loops, whatever shapes its tensors are seen in.
    """
    order = list(axes)
    while len(order) > 1:
        pairs = list(itertools.pairwise(order))
        at = next((at for at, pair in enumerate(pairs) if _split_into(tensor, pair)), 0)
        places = [tensor.loop_domain.index(each) for each in pairs[at]]
        if whole := _split_into(tensor, pairs[at]):
            loops = list(tensor.loop_domain)
            loops[min(places)] = whole
            del loops[max(places)]
            for member in tensor.family:
                member.loop_domain = tuple(loops)
        else:
            tensor.merge(*places)
        order[at : at + 2] = [tensor.loop_domain[min(places)]]
    return order[0]


def _split_into(tensor: TensorView, halves: tuple[IterDomain, IterDomain]) -> IterDomain | None:
    """The loop of this tensor that a schedule has split into the two."""
    cut = halves[0].definition
    if not isinstance(cut, Split) or cut.exact:  # A reshape's split made the logical axes.
        return None
    is_own = cut in transforms_between(tensor.logical_domain, halves)
    return cut.parts[0] if is_own and cut.parts[1:] == halves else None


def reorder(tensor: TensorView, axes: Iterable[IterDomain]) -> None:
    """Make these the first loops."""
    tensor.reorder({tensor.loop_domain.index(axis): at for at, axis in enumerate(axes)})


def parallelize(tensor: TensorView, axis: IterDomain, parallel: Parallel) -> None:
    tensor.parallelize(tensor.loop_domain.index(axis), parallel)


def reduce_in_steps(tensor: TensorView, steps: Sequence[int | None]) -> list[TensorView]:
    """Reduce each loop in the step that `steps` gives it. Returns the partial results.

    With the loops `[i, r1, r2, r3]`, the steps `[None, 1, 0, 2]` reduce `r2` and then `r1`, each in
    a new tensor, and leave `r3` to this one.
    """
    partials = []
    for step in sorted({step for step in steps if step is not None})[:-1]:
        axes = [at for at, each in enumerate(steps) if each == step]
        partials.append(store(tensor.rfactor(axes)))
        steps = [each for each in steps if each != step]
    return partials
