"""The schedule primitives, for a caller that holds axes. Positions shift with every step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fusewright.ir import IterDomain, Parallel, Scalar, TensorView
from fusewright.schedule.inlining import store
from fusewright.schedule.tuning import unsplit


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
    for at in reversed(range(len(order) - 1)):
        if whole := unsplit(tensor, *order[at : at + 2]):
            return merge(tensor, [*order[:at], whole, *order[at + 2 :]])
    whole = order[0]
    for axis in order[1:]:
        places = [tensor.loop_domain.index(each) for each in (whole, axis)]
        whole = tensor.merge(*places).loop_domain[min(places)]
    return whole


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
