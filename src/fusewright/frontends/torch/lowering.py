"""What a lowering is given."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fusewright.frontends.torch.sizes import Sizes
from fusewright.ir import DType, Fusion, Scalar, TensorView, ops
from fusewright.ir.ops import Size
from fusewright.ir.reshape import ReshapePlan, plan_reshape


class Decline(Exception):
    """Raised by a lowering that does not cover its arguments. The op then runs in ATen."""


class Result(NamedTuple):
    """A tensor that the op returns. A size is an `int` unless it can change from call to call."""

    dtype: DType
    shape: tuple[Size, ...]


@dataclass(frozen=True, slots=True)
class Call:
    """One call of an ATen op. No tensor that it takes or returns is empty."""

    fusion: Fusion
    node: Any
    """The `torch.fx.Node`. Never compare its symbolic sizes, or take their `int`."""
    results: list[Result | None]
    """One for each tensor that the op returns. None for one that is absent, or empty and unused."""
    sizes: Sizes
    random_stream: Callable[[], tuple[TensorView, int]]
    """Gives a seed, an int64 with no axes that each run draws from PyTorch's generator, and a
    number that no other random op of the graph has."""

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        assert self.results[0]
        return self.results[0].dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        """Of the first result."""
        assert self.results[0]
        return self.results[0].shape

    def is_less(self, left: Size, right: Size) -> bool:
        """Compare two sizes. A later call with another answer gets a fusion of its own."""
        return left is not right and self.sizes.is_positive(self.fusion.size(right) - left)

    def is_equal(self, left: Size, right: Size) -> bool:
        """As `is_less`."""
        if left is right:
            return True
        difference = self.fusion.size(left) - right
        return not self.sizes.is_positive(difference.at_least(difference * -1))

    def reshape(self, x: TensorView, shape: Sequence[Size]) -> TensorView:
        """`x` in any shape with as many elements. A size of 1 must be a constant."""
        sizes = list(map(self.fusion.size, shape))
        old, new = ([size for size in each if size.value != 1] for each in (x.shape, sizes))
        steps: list[tuple[Literal["split", "merge"], int]] = []
        parts: list[Size] = []
        at = 0
        while old:
            before, after = [old.pop(0)], [new.pop(0)]
            while not self.is_equal(_product(before), _product(after)):
                is_short = self.is_less(_product(before), _product(after))
                before.append(old.pop(0)) if is_short else after.append(new.pop(0))
            plan, factors = _plan_group(before, after)
            steps += [(step, at + position) for step, position in plan.steps]
            parts += factors
            at += len(after)
        units = tuple(at for at, size in enumerate(sizes) if size.value == 1)
        return ops.reshape(x, ReshapePlan(tuple(steps), units), parts)


def _plan_group(old: list[Scalar], new: list[Scalar]) -> tuple[ReshapePlan, Sequence[Size]]:
    """Sizes that can change are not known to divide each other, so those are merged first."""
    known = [[int(size.value or 0) for size in shape] for shape in (old, new)]
    if all(map(math.prod, known)):
        return plan_reshape(*known)
    steps: list[tuple[Literal["split", "merge"], int]] = [("merge", 0)] * (len(old) - 1)
    steps += [("split", at) for at in range(len(new) - 1)]
    sizes = [x for at in range(len(new) - 1) for x in (new[at], _product(new[at + 1 :]))]
    return ReshapePlan(tuple(steps), ()), sizes


def _product(sizes: Sequence[Scalar]) -> Scalar:
    return functools.reduce(operator.mul, sizes)
