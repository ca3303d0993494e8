"""Works out a reshape's splits and merges from real sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple


class ReshapePlan(NamedTuple):
    """The structure of a reshape, with no size in it but 1."""

    steps: tuple[tuple[Literal["split", "merge"], int], ...]
    """What to do, and at which position, among the axes that are not broadcasts."""

    units: tuple[int, ...]
    """The positions of the new shape's axes of size 1."""


def plan_reshape(old: Sequence[int], new: Sequence[int]) -> tuple[ReshapePlan, list[int]]:
    """The splits and merges from one example shape to another, and the two sizes of each split.

    Axes are cut before they are joined wherever the sizes allow, which keeps the most of them
    recognisable: (6, 4) becomes (2, 12) as (2, 3, 4) and then (2, 3 * 4).
    """
    if math.prod(old) != math.prod(new):
        raise ValueError(f"cannot reshape {tuple(old)} to {tuple(new)}")
    axes = [size for size in old if size != 1]
    wanted = [size for size in new if size != 1]
    steps: list[tuple[Literal["split", "merge"], int]] = []
    sizes: list[int] = []

    def split(at: int, outer: int, inner: int) -> None:
        steps.append(("split", at))
        sizes.extend((outer, inner))
        axes[at : at + 1] = outer, inner

    def merge(at: int) -> None:
        steps.append(("merge", at))
        axes[at : at + 2] = [axes[at] * axes[at + 1]]

    if 0 in axes and axes != wanted:
        while len(axes) > 1:
            merge(0)
        for at, size in enumerate(wanted[:-1]):
            split(at, size, math.prod(wanted[at + 1 :]))
    for at, size in enumerate(wanted):
        while axes[at] != size:
            if axes[at] % size == 0:
                split(at, size, axes[at] // size)
                continue
            missing, rest = divmod(size, axes[at])
            if rest == 0 and axes[at + 1] > missing and axes[at + 1] % missing == 0:
                split(at + 1, missing, axes[at + 1] // missing)
            merge(at)
    units = tuple(at for at, size in enumerate(new) if size == 1)
    return ReshapePlan(tuple(steps), units), sizes
