"""Integers that may differ from call to call of one trace: sizes, strides, bounds and indices.

A `Size` takes the place of an `int` inside the tracer. It is a plain class, so it sees every use:

    + - * // %      build an expression, which is an `int` if the variables cancel
    a comparison    is answered for the example, and adds an assumption unless the answer is known
    any other use   specializes it: the trace then holds for that value alone

Its hash is its example's, so a lookup that fails assumes nothing. A cache may miss, but no other
conclusion may be drawn from that. Extents of 0 and 1 change what broadcasts and what raises, so
they are plain `int`s, and a `Size` in a shape is known to be at least 2.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fusewright.frontends.numpy.record import polynomials
from fusewright.frontends.numpy.record.polynomials import Terms
from fusewright.frontends.numpy.record.quantities import LIMIT, Atom, Quantities, Quantity
from fusewright.runtime.calculator import Opcode, Source

# Past these, a loop is computing a new size in each iteration, and is best left to plain integers.
_MAX_MULTIPLES, _MAX_USERS, _MAX_TERMS, _MAX_DEGREE, _MAX_DEPTH = 128, 2048, 32, 64, 16
_MAX_SIBLINGS = 32  # Quotients and extremes of the same atoms, as `i % n` makes for each `i`.
_MAX_LENGTH = 256  # Each `s %= n` doubles it, since `s` comes twice in `s - s // n * n`.


class Size:
    """`scale * quantity + offset`. Equal expressions are one object."""

    __slots__ = ("_current", "example", "low", "memo", "offset", "quantity", "scale")
    __array_ufunc__ = None  # NumPy's integers then leave an operator to this class.

    def __init__(self, quantity: Quantity, scale: int, offset: int) -> None:
        self.quantity, self.scale, self.offset = quantity, scale, offset
        self.example = scale * quantity.example + offset  # In the call that is being traced.
        self._current: Any = self
        self.low = -math.inf  # A bound that is known to hold, which answers most comparisons.
        self.memo: dict[tuple[Any, ...], Any] = {}  # What has been computed of it.

    @property
    def terms(self) -> Terms:
        return polynomials.add(_terms(self.offset), self.quantity.terms, self.scale)

    @property
    def is_measured(self) -> bool:
        """Whether it depends on a host op's result, so that the guards cannot compute it."""
        size = self.current()
        return type(size) is Size and size.quantity.is_measured

    @property
    def has_extent(self) -> bool:
        """Whether it depends on the size of an array, and not only on numbers."""
        roots = self.quantity.table.roots(self.quantity.terms)
        opcodes = {atom.source.opcode for atom in roots if atom.source}
        return self.quantity.is_measured or opcodes != {Opcode.INTEGER}

    def current(self) -> Any:
        """The simplest form that the assumptions so far allow: a `Size` or an `int`."""
        size = self._current
        while type(size) is Size and (quantity := size.quantity).is_stale:
            table = quantity.table
            size = self._current = (
                self.example if quantity.is_fixed else of_terms(table, table.resolved(size.terms))
            )
        return size

    def __index__(self) -> int:
        if type(size := self.current()) is Size:
            size.quantity.fix()
        return self.example

    def __float__(self) -> float:
        return float(int(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(int(self), dtype)

    def __hash__(self) -> int:
        return hash(self.example)

    def __repr__(self) -> str:
        return repr(self.example)

    # Comparisons.

    def _reaches(self, bound: int) -> bool:
        """Whether it is at least `bound`."""
        if bound <= self.low:
            return True
        if answer := self.example >= bound:
            self.low = bound
        size = self.current() if self.quantity.is_stale else self
        if type(size) is Size:
            quantity, scale = size.quantity, size.scale
            distance = bound - size.offset - (not answer)
            if answer == (scale > 0):
                quantity.at_least(-(-distance // scale))
            else:
                quantity.at_most(distance // scale)
        return answer

    def __ge__(self, other: Any) -> Any:
        return self._reaches(other) if type(other) is int else self - other >= 0

    def __gt__(self, other: Any) -> Any:
        if type(other) is not int:
            return self - other > 0
        return other < self.low or self._reaches(other + 1)

    def __le__(self, other: Any) -> Any:
        return not self._reaches(other + 1) if type(other) is int else self - other <= 0

    def __lt__(self, other: Any) -> Any:
        return not self._reaches(other) if type(other) is int else self - other < 0

    def __eq__(self, other: object) -> bool:
        if type(other) is not int:
            if not isinstance(other, Size | int | float | np.number):
                return NotImplemented
            return other is self or bool(self - other == 0)
        if other < self.low:
            return False
        if other == self.example:
            return int(self) == other
        size = self.current() if self.quantity.is_stale else self
        if type(size) is Size and (other - size.offset) % size.scale == 0:
            size.quantity.exclude((other - size.offset) // size.scale)
        return False

    def __bool__(self) -> bool:
        return self.low > 0 or not self == 0  # noqa: SIM201

    # Arithmetic.

    def __add__(self, other: Any) -> Any:
        return _apply(operator.add, self, other)

    def __sub__(self, other: Any) -> Any:
        return _apply(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _apply(operator.sub, other, self)

    def __mul__(self, other: Any) -> Any:
        return _apply(operator.mul, self, other)

    def __floordiv__(self, other: Any) -> Any:
        return _apply(operator.floordiv, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _apply(operator.floordiv, other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    __radd__, __rmul__ = __add__, __mul__


def given(table: Quantities, example: int, source: Source) -> Any:
    """An integer that each call reads from `source`."""
    return _alone(table.add(example, source=source))


def measured(table: Quantities, example: int) -> Any:
    """An extent of a host op's result. Each call takes it from there."""
    if example < 2:
        return example
    table.measured_count += 1
    return extent(_alone(table.add(example, is_measured=True)))


def extent(size: Any) -> Any:
    """`size`, which is not negative, as an entry of a shape."""
    return size if type(size) is int or size >= 2 else int(size)


def assume(is_true: bool) -> None:
    """Marks a comparison that is made only for the assumption which it leaves."""
    assert is_true


def least(left: Any, right: Any) -> Any:
    """`min`, with nothing assumed."""
    return _apply(min, left, right)


def greatest(left: Any, right: Any) -> Any:
    return _apply(max, left, right)


def current(size: Any) -> Any:
    return size.current() if type(size) is Size else size


def example(size: Any) -> Any:
    return size.example if type(size) is Size else size


def examples(shape: Iterable[Any]) -> tuple[int, ...]:
    """`shape` in this call, with nothing assumed: for a use that holds at every size."""
    return tuple([size.example if type(size) is Size else size for size in shape])


def magnitude(size: Any) -> int:
    """The most that a sum of its terms comes to in this call. It is far more if they cancel."""
    if type(size := current(size)) is not Size:
        return abs(int(size))
    return sum(abs(size.quantity.table.example({x: y})) for x, y in size.terms.items())


def is_symbolic(sizes: Iterable[Any]) -> bool:
    return any(type(current(size)) is Size for size in sizes)


def is_measured(sizes: Iterable[Any]) -> bool:
    return any(type(size) is Size and size.is_measured for size in sizes)


def specialize(sizes: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(operator.index, sizes))


def of_terms(table: Quantities, terms: Terms) -> Any:
    """A `Size` or an `int`, of terms that have no solved atom."""
    size = _size(table, terms)
    if size is None:
        specialize(map(_alone, table.atoms_in(terms)))
        return table.example(terms)
    return size


def _apply(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if type(left) is Size and left.quantity.is_stale:
        left = left.current()
    if type(right) is Size and right.quantity.is_stale:
        right = right.current()
    owner, other = (left, right) if type(left) is Size else (right, left)
    if type(owner) is not Size:
        return function(left, right)
    key: tuple[Any, ...]
    if type(other) is int:
        key = function, owner is left, other
    elif type(other) is Size:
        key = function, id(other)
    elif isinstance(other, int | np.integer):
        return _apply(function, *((left, int(right)) if owner is left else (int(left), right)))
    else:
        return function(*((int(left), right) if owner is left else (left, int(right))))
    if (result := owner.memo.get(key)) is None:
        if (result := _compute(owner.quantity.table, function, left, right)) is None:
            return function(int(left), int(right))
        owner.memo[key] = result
    return result


def _compute(table: Quantities, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """None if the result would be too large, or too complicated."""
    if max(abs(example(left)), abs(example(right))) >= LIMIT:
        return None
    if function is operator.mul:
        return _size(table, polynomials.multiply(_terms(left), _terms(right)))
    if function is operator.floordiv:
        return _quotient(table, left, right)
    if function in (min, max):
        return _extreme(table, function, left, right)
    sign = 1 if function is operator.add else -1
    return _size(table, polynomials.add(_terms(left), _terms(right), sign))


def _quotient(table: Quantities, dividend: Any, divisor: Any) -> Any:
    if not divisor > 0:
        return -dividend // -divisor if divisor else None
    if _is_stale(dividend) or _is_stale(divisor):
        return dividend // divisor  # That comparison has closed an interval.
    whole, rest = polynomials.divide(_terms(dividend), _terms(divisor))
    if rest and len(_terms(divisor)) > 1:
        whole, rest = {}, _terms(dividend)
    if rest.keys() <= {()} and (not rest or type(divisor) is int):
        part = _terms(rest[()] // divisor if rest else 0)
    elif atom := _derive(table, "//", operator.floordiv, rest, _terms(divisor)):
        low, high = table.bounds(rest)
        if low >= 0:
            atom.alone.low = max(atom.alone.low, low // divisor if type(divisor) is int else 0)
            atom.alone.high = min(atom.alone.high, high)
        part = table.resolved({(atom.number,): 1})
    else:
        return None
    return _size(table, polynomials.add(whole, part))


def _extreme(table: Quantities, function: Any, left: Any, right: Any) -> Any:
    low, high = table.bounds(polynomials.add(_terms(left), _terms(right), -1))
    if low >= 0 or high <= 0:
        return left if (low >= 0) == (function is max) else right
    if not (atom := _derive(table, function.__name__, function, _terms(left), _terms(right))):
        return None
    low, high = map(function, *(table.bounds(operand) for operand in atom.operands))
    atom.alone.low, atom.alone.high = max(atom.alone.low, low), min(atom.alone.high, high)
    return _alone(atom)


def _derive(table: Quantities, name: str, function: Any, *operands: Terms) -> Atom | None:
    key = name, *(frozenset(operand.items()) for operand in operands)
    if key not in table.derived:
        parts = [atom for operand in operands for atom in table.atoms_in(operand)]
        depth = 1 + max(atom.depth for atom in parts)
        factors = (at for operand in operands for monomial in operand for at in monomial)
        length = 1 + sum(table.atoms[at].length for at in factors)
        table.siblings[family := frozenset(parts)] += 1
        is_in_loop = depth > _MAX_DEPTH or table.siblings[family] > _MAX_SIBLINGS
        if is_in_loop or length > _MAX_LENGTH or len(table.derived) == _MAX_USERS:
            return None
        table.derived[key] = table.add(
            function(*map(table.example, operands)),
            operator=name,
            operands=operands,
            is_measured=any(atom.is_measured for atom in parts),
            depth=depth,
            length=length,
        )
    return table.derived[key]


def _size(table: Quantities, terms: Terms) -> Any:
    """None if it would be too large, or too complicated."""
    varying = {monomial: factor for monomial, factor in terms.items() if monomial}
    offset = terms.get((), 0)
    if not varying:
        return offset
    if len(varying) > _MAX_TERMS or max(map(len, varying)) > _MAX_DEGREE:
        return None
    scale = math.gcd(*varying.values()) * (1 if varying[max(varying)] > 0 else -1)
    quantity = table.quantity({monomial: factor // scale for monomial, factor in varying.items()})
    if (scale, offset) not in quantity.sizes:
        size = Size(quantity, scale, offset)
        if max(magnitude(size), *map(abs, (quantity.example, *terms.values()))) >= LIMIT:
            return None
        if len(quantity.sizes) > _MAX_MULTIPLES:
            return None
        if any(len(atom.users) > _MAX_USERS for atom in quantity.atoms):
            return None
        quantity.sizes[scale, offset] = size
    return quantity.sizes[scale, offset]


def _alone(atom: Atom) -> Any:
    return atom.alone.sizes.setdefault((1, 0), Size(atom.alone, 1, 0))


def _is_stale(size: Any) -> bool:
    return type(size) is Size and size.quantity.is_stale


def _terms(size: Any) -> Terms:
    if type(size) is Size:
        return size.terms
    return {(): size} if size else {}
