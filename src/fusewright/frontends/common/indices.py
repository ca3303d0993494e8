"""Where the axes of `x[index]` come from, by the rule that PyTorch shares with NumPy.

The arrays in an index broadcast together. Their axes stand where the first array does, unless a
slice separates two of them: then they come first. With `i` of shape `[7]`,

    x[:, i, i] is [a, 7]        x[i, :, i] is [7, b]        where x is [a, b, c]
"""

from collections.abc import Sequence
from typing import NamedTuple


class Placement(NamedTuple):
    """Axes of `x[index]`."""

    of_indices: range
    of_whole: dict[int, int]  # For each axis of `x` that is taken whole.


def are_adjacent(positions: Sequence[int]) -> bool:
    """Of the arrays in an index, in order. In NumPy, integers count as arrays."""
    return positions[-1] - positions[0] < len(positions)


def place(rank: int, indexed: Sequence[int], index_rank: int, is_adjacent: bool) -> Placement:
    """`x` has this `rank`, and arrays of `index_rank` go along its `indexed` axes."""
    start = indexed[0] if is_adjacent else 0
    whole = (axis for axis in range(rank) if axis not in indexed)
    return Placement(
        range(start, start + index_rank),
        {axis: at if at < start else at + index_rank for at, axis in enumerate(whole)},
    )
