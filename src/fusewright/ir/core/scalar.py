"""Single numbers: constants, run-time symbols, and integer arithmetic on sizes."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING, cast

from fusewright.errors import ScheduleError
from fusewright.ir.core.dtypes import DType, Number
from fusewright.ir.core.nodes import Expr, Val

if TYPE_CHECKING:
    from fusewright.ir.core.fusion import Fusion

# A size of 0 is an ordinary run-time value, so a divisor counts as at least 1.
ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // max(b, 1),
    "ceildiv": lambda a, b: -(-a // max(b, 1)),
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}


def words_of(dtype: DType) -> int:
    return -(-dtype.itemsize // 8)


def words(value: Number, dtype: DType) -> tuple[int, ...]:
    """A number as kernels are given it: in its own type, padded to whole 8-byte words."""
    if isinstance(value, int) and not dtype.is_inexact:
        return ((value + 2**63) % 2**64 - 2**63,)
    data = bytes(dtype.numpy.type(value).tobytes()).ljust(8, b"\0")
    return struct.unpack(f"{len(data) // 8}q", data)


class Scalar(Val):
    """A constant (it has a `value`), a symbol (it has no definition), or arithmetic on those.

    Arithmetic is on int64 alone. It folds constants, and equal expressions are one object.
    """

    __slots__ = ("dtype", "may_broadcast", "value")

    def __init__(self, fusion: Fusion, dtype: DType, value: Number | None = None) -> None:
        super().__init__(fusion)
        self.dtype = dtype
        """Its type."""
        self.value = value
        """The number, or None if it is known only at run time."""
        self.may_broadcast = False  # Whether, as an extent, it is a broadcast if it turns out 1.

    @property
    def name(self) -> str:
        return f"{self.dtype.kind}{self.number}" if self.value is None else repr(self.value)

    def __add__(self, other: Scalar | int) -> Scalar:
        return self.combine("+", other)

    def __sub__(self, other: Scalar | int) -> Scalar:
        return self.combine("-", other)

    def __mul__(self, other: Scalar | int) -> Scalar:
        return self.combine("*", other)

    def __floordiv__(self, other: Scalar | int) -> Scalar:
        return self.combine("//", other)

    def ceil_div(self, other: Scalar | int) -> Scalar:
        """The quotient, rounded up."""
        return self.combine("ceildiv", other)

    def at_most(self, other: Scalar | int) -> Scalar:
        """The lesser of the two."""
        return self.combine("min", other)

    def at_least(self, other: Scalar | int) -> Scalar:
        """The greater of the two."""
        return self.combine("max", other)

    def combine(self, symbol: str, other: Scalar | int) -> Scalar:
        """Apply one of the `ARITHMETIC` operators."""
        fusion = self.fusion
        left, right = fusion.size(self), fusion.size(other)
        if left.value is not None and right.value is not None:
            value = ARITHMETIC[symbol](int(left.value), int(right.value))
            if value.bit_length() > 63:
                raise ScheduleError(f"the extent {left} {symbol} {right} does not fit in 64 bits")
            return fusion.size(value)
        if (symbol, right.value) in (("+", 0), ("-", 0), ("*", 1), ("//", 1), ("ceildiv", 1)):
            return left
        if (symbol, left.value) in (("+", 0), ("*", 1)):
            return right
        is_open = left is not right and left.may_broadcast and right.may_broadcast
        if symbol == "broadcast" and not is_open:
            return min(left, right, key=lambda size: (size.value == 1, size.may_broadcast))
        key = (symbol, left, right)
        if key not in fusion.interned:
            result = fusion.interned[key] = Scalar(fusion, DType.INT64)
            result.may_broadcast = left.may_broadcast or right.may_broadcast
            ScalarOp(symbol, left, right, result)
        return fusion.interned[key]

    def evaluate(self, values: MutableMapping[Scalar, Number]) -> Number:
        """The value, given those of the symbols. `values` remembers every part."""
        pending = [self]
        while pending:
            scalar = pending.pop()
            op = scalar.definition
            if scalar in values:
                continue
            if scalar.value is not None:
                values[scalar] = scalar.value
            elif not isinstance(op, ScalarOp):
                raise KeyError(scalar)
            elif op.left in values and op.right in values:
                values[scalar] = ARITHMETIC[op.symbol](int(values[op.left]), int(values[op.right]))
            else:
                pending += [scalar, op.left, op.right]
        return values[self]

    def __str__(self) -> str:
        return format(self, "inline") if self.definition else self.name


Symbols = dict[Scalar, Number]
"""The values that a call gives to a fusion's symbols."""


class ScalarOp(Expr):
    """One step of arithmetic on sizes."""

    __slots__ = ("symbol",)

    def __init__(self, symbol: str, left: Scalar, right: Scalar, result: Scalar) -> None:
        super().__init__((left, right), (result,))
        self.symbol = symbol

    @property
    def name(self) -> str:
        return self.symbol

    @property
    def left(self) -> Scalar:
        return cast(Scalar, self.inputs[0])

    @property
    def right(self) -> Scalar:
        return cast(Scalar, self.inputs[1])

    def _detach(self) -> None:
        self.fusion.interned.pop((self.symbol, self.left, self.right), None)
        super()._detach()

    def _words(self) -> list[str | Val]:
        if self.symbol.isalpha():
            return super()._words()
        return ["(", self.left, f" {self.symbol} ", self.right, ")"]
