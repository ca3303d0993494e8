"""What a formula is given: the fusion that it adds to, and answers about sizes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fusewright.ir import DType, Fusion, Scalar, TensorView, ops
from fusewright.ir.ops import Size
from fusewright.ir.reshape import ReshapePlan, plan_reshape


class Decline(Exception):
    """Raised by a formula that does not cover its arguments. The framework then runs the op."""


@dataclass(frozen=True, slots=True)
class Context:
    fusion: Fusion

    def is_positive(self, size: Scalar) -> bool:
        """A later call with another answer gets a fusion of its own."""
        return self.fusion.shapes.is_positive(size)

    def is_less(self, left: Size, right: Size) -> bool:
        return left is not right and self.is_positive(self.fusion.size(right) - left)

    def is_equal(self, left: Size, right: Size) -> bool:
        if left is right:
            return True
        difference = self.fusion.size(left) - right
        return not self.is_positive(difference.at_least(difference * -1))

    def convert(self, number: Scalar, dtype: DType) -> TensorView:
        """A number that can change from call to call, as a tensor with no axes."""
        return ops.cast(ops.full([], number), dtype)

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
