"""The numbers that the user's code holds, and whose values a trace need not depend on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fusewright.frontends.numpy.record.sizes import Size
from fusewright.ir.core.dtypes import Number

if TYPE_CHECKING:
    from fusewright.frontends.numpy.record.journal import Value


@dataclass(slots=True, eq=False)
class Symbol:
    """An argument, a captured number, a size of an array, or a function of some of those."""

    name: str  # Its variable in the cache entry. A size has none until the cache entry needs it.
    value: Any
    operands: tuple[Symbol, ...] = ()
    size: Size | None = None  # For an integer that the guards can compute with.
    is_argument: bool = False  # Whether it is one, or the cache entry computes it from one.
    is_volatile: bool = False
    """Whether it comes from a float that is likely to change, which even a loop leaves symbolic."""
    computed: Value | None = None  # For one that depends on arrays. Only its type is known.
    is_constant: bool = False  # Whether a guard has fixed its value, or those of its operands.
    last_sum: Any = None  # Once it is fixed, the plain number that `+` or `-` last made of it.

    @property
    def is_specialized(self) -> bool:
        if not self.is_constant and self.size is not None and self.size.quantity.is_stale:
            self.is_constant = type(self.size.current()) is int
        return self.is_constant


@dataclass(slots=True, eq=False)
class Variable:
    """A symbol that is no `Size`, as a number of the tape."""

    symbol: Symbol
    example: Number
    name: str  # The cache entry's variable: for a float, or else for an array of one element.
    is_float: bool


def current_number(number: Any) -> Any:
    """A number of the tape: a constant, unless it may still differ from call to call."""
    if type(number) is Variable:
        return number.example if number.symbol.is_specialized else number
    return number.current() if type(number) is Size else number


def example_number(number: Any) -> Any:
    return number.example if type(number) is Size or type(number) is Variable else number
