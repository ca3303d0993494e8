"""What is known of a fusion's scalars, and what has been assumed of them.

A front end, a pass, a scheduler or the planner may have to decide by a size. It asks here, and gets
the answer for one call, the *example*. The answer is kept as an *assumption*, and whatever was
built on it serves every call in which all the assumptions hold.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from fusewright.ir.core.dtypes import DType, Number
from fusewright.ir.core.scalar import Scalar, Symbols

MAX_SPECULATIONS = 3
"""After so many programs for one function, the next does not speculate, and so serves the rest."""


class ShapeEnv:
    def __init__(self) -> None:
        self.examples: Symbols = {}
        """The values of the symbols in the example. One that has none is *open*."""
        self.signs: dict[Scalar, bool] = {}
        """The assumptions that a size is positive, or that it is not."""
        self.equalities: dict[tuple[Scalar, Scalar], None] = {}
        """The assumptions that two scalars have the same bits."""
        self.glanced: dict[Scalar, None] = {}
        """The scalars in which a chance to go faster was sought. See `pattern`."""
        self.speculates = True
        """Whether to assume, for speed alone, what may hold by chance: that two windows are the
        same or apart, or that two reshapes cut alike."""
        self.measured: set[Scalar] = set()
        """The arguments that stand for a size which a host op decides, as `x[mask]` does. A call
        takes each from the first result that has it, and ignores the number that it was given."""

    def example(self, scalar: Scalar) -> Number | None:
        """Its value in the example, or None if it is open. Nothing is assumed."""
        return known_value(scalar, self.examples)

    def glance(self, scalar: Scalar) -> Number | None:
        """As `example`, to see whether it is zero, positive or equal to another."""
        self.glanced[scalar] = None
        return self.example(scalar)

    def is_positive(self, size: Scalar) -> bool:
        """Of an open size, no. So the choice that follows from no must be right for any size."""
        answer = _is_positive(size, self.examples)
        return answer if size.value is not None else self.signs.setdefault(size, answer)

    def are_equal(self, one: Scalar, other: Scalar) -> bool:
        """Only a yes is assumed. So the choice that follows from no must be right either way."""
        if one is other:
            return True
        if not _are_equal(one, other, self.examples):
            self.glanced |= {one: None, other: None}
            return False
        self.equalities[one, other] = None
        return True

    def holds(self, values: Mapping[Scalar, Number]) -> bool:
        """Whether every assumption is true of a call that gives the symbols these values."""
        known = dict(values)
        return all(_is_positive(x, known) == answer for x, answer in self.signs.items()) and all(
            _are_equal(one, other, known) for one, other in self.equalities
        )


def pattern(scalars: Iterable[Scalar], values: Symbols) -> list[list[int]]:
    """What glances at them would show. A call with another pattern may deserve a quicker plan."""
    firsts: dict[Hashable, int] = {}
    found = []
    for at, scalar in enumerate(scalars):
        value: Any = known_value(scalar, values) or 0
        is_positive = scalar.dtype is DType.INT64 and value > 0
        found.append([firsts.setdefault(bits(scalar, value), at), value == 0, is_positive])
    return found


def bits(scalar: Scalar, value: Number) -> Hashable:
    """Equal only for numbers that no op can tell apart, which 0.0 and -0.0 are not."""
    return scalar.dtype, scalar.dtype.numpy.type(value).tobytes()


def known_value(scalar: Scalar, values: Symbols) -> Number | None:
    """None if it depends on a symbol that has no value."""
    try:
        return scalar.evaluate(values)
    except KeyError:
        return None


def _is_positive(size: Scalar, values: Symbols) -> bool:
    return (known_value(size, values) or 0) > 0


def _are_equal(one: Scalar, other: Scalar, values: Symbols) -> bool:
    left, right = known_value(one, values), known_value(other, values)
    return left is not None and right is not None and bits(one, left) == bits(other, right)
