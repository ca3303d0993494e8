"""Index expressions, as polynomials with integer coefficients.

A polynomial has one normal form, so equal indices compare equal. There is no remainder: `m % n`
is `m - n * (m // n)`. That one choice simplifies most addresses with no rules at all. If a loop `m`
runs over merged axes, then `i = m // n` and `j = m - n * (m // n)`, and the address `i * n + j`
of a contiguous tensor cancels to `m`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fusewright.ir import Scalar, TensorView

THREAD_NUMBER = -1
"""The `number` of the variable that counts the threads of a GPU's block."""

# Atoms are tuples so that they sort and hash quickly. `rank` keeps the kinds apart, in this order.
_SIZE, _VARIABLE, _QUOTIENT, _LOOKUP = range(4)


class Size(NamedTuple):
    """A run-time integer. It is not negative, unless it is a stride."""

    rank: int
    number: int
    scalar: Scalar

    def __str__(self) -> str:
        return self.scalar.name


class Variable(NamedTuple):
    """A loop's counter, from 0 to below `extent`."""

    rank: int
    number: int
    extent: Poly

    @staticmethod
    def of(number: int, extent: Poly | int) -> Variable:
        return Variable(_VARIABLE, number, Poly.of(extent))

    def __str__(self) -> str:
        return "thread" if self.number == THREAD_NUMBER else f"x{self.number}"


class Quotient(NamedTuple):
    """Division by a positive size, rounded down."""

    rank: int
    numerator: Poly
    divisor: Poly

    def __str__(self) -> str:
        return f"({self.numerator.operand} // {self.divisor.operand})"


class Lookup(NamedTuple):
    """An element of a tensor of indices."""

    rank: int
    number: int
    position: tuple[Poly, ...]
    tensor: TensorView

    @staticmethod
    def of(tensor: TensorView, position: tuple[Poly, ...]) -> Lookup:
        return Lookup(_LOOKUP, tensor.number, position, tensor)

    def __str__(self) -> str:
        return f"{self.tensor.name}[{', '.join(map(str, self.position))}]"


Atom = Size | Variable | Quotient | Lookup
Monomial = tuple[Atom, ...]


class Poly:
    """An immutable sum of `terms`, each a sorted product of atoms and its coefficient."""

    __slots__ = ("_atoms", "_hash", "terms")

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        sums: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            sums[monomial] = sums.get(monomial, 0) + coefficient
        self.terms = tuple(sorted([term for term in sums.items() if term[1]]))
        self._hash = hash(self.terms)
        self._atoms: tuple[Atom, ...] | None = None

    @staticmethod
    def of(value: Poly | Atom | Scalar | int) -> Poly:
        if isinstance(value, Poly):
            return value
        if isinstance(value, Scalar):
            value = Size(_SIZE, value.number, value) if value.value is None else int(value.value)
        return Poly([((), value) if isinstance(value, int) else ((value,), 1)])

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self._hash == other._hash and self.terms == other.terms

    def __lt__(self, other: Poly) -> bool:
        """An arbitrary but fixed order, which the normal form needs."""
        return self.terms < other.terms

    def __add__(self, other: Poly | int) -> Poly:
        return Poly(self.terms + Poly.of(other).terms)

    def __neg__(self) -> Poly:
        return Poly([(monomial, -coefficient) for monomial, coefficient in self.terms])

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    def __mul__(self, other: Poly | int) -> Poly:
        others = Poly.of(other).terms
        return Poly([(tuple(sorted(m + n)), a * b) for m, a in self.terms for n, b in others])

    def __floordiv__(self, divisor: Poly) -> Poly:
        """The terms that are multiples of the divisor are divided out, and the rest is an atom."""
        whole, rest = [], []
        for term in self.terms:
            exact = _divide(term, divisor.terms[0]) if len(divisor.terms) == 1 else None
            if exact is None:
                rest.append(term)
            else:
                whole.append(exact)
        left = Poly(rest)
        if left.constant is not None and (divisor.constant or not rest):
            return Poly(whole) + left.constant // (divisor.constant or 1)
        return Poly(whole) + Poly.of(Quotient(_QUOTIENT, left, divisor))

    @property
    def constant(self) -> int | None:
        """The value, if there is no atom."""
        if not self.terms:
            return 0
        return None if self.terms[-1][0] else self.terms[0][1]

    @property
    def atom(self) -> Atom | None:
        """The atom, if that is all there is."""
        match self.terms:
            case (((atom,), 1),):
                return atom
        return None

    def atoms(self) -> tuple[Atom, ...]:
        """Every atom, those inside another one first."""
        if self._atoms is None:
            found: dict[Atom, None] = {}
            for monomial, _ in self.terms:
                for atom in monomial:
                    for part in parts_of(atom):
                        found.update(dict.fromkeys(part.atoms()))
                    found[atom] = None
            self._atoms = tuple(found)
        return self._atoms

    @property
    def variables(self) -> set[Variable]:
        return {atom for atom in self.atoms() if isinstance(atom, Variable)}

    @property
    def has_lookup(self) -> bool:
        """Whether it depends on the contents of a tensor."""
        return any(isinstance(atom, Lookup) for atom in self.atoms())

    @property
    def is_of_sizes(self) -> bool:
        """Whether sizes are its only atoms."""
        return all(isinstance(atom, Size) for atom in self.atoms())

    def coefficient(self, variable: Variable) -> Poly | None:
        """What one step of `variable` adds, or None if that depends on where it stands."""
        terms = []
        for monomial, coefficient in self.terms:
            others = tuple(atom for atom in monomial if atom != variable)
            if any(variable in part.variables for atom in others for part in parts_of(atom)):
                return None
            if others != monomial:
                terms.append((others, coefficient))
        return Poly(terms)

    def substitute(self, values: Mapping[Atom, Poly]) -> Poly:
        """Replace atoms, other than those inside another one."""
        terms: list[tuple[Monomial, int]] = []
        for monomial, coefficient in self.terms:
            product = Poly([(tuple(atom for atom in monomial if atom not in values), coefficient)])
            for atom in monomial:
                if atom in values:
                    product *= values[atom]
            terms += product.terms
        return Poly(terms)

    def as_scalar(self, zero: Scalar) -> Scalar:
        """A polynomial of sizes alone, as arithmetic in the fusion that `zero` belongs to."""
        total = zero
        for monomial, coefficient in self.terms:
            product = zero + coefficient
            for atom in monomial:
                assert isinstance(atom, Size)
                product *= atom.scalar
            total += product
        return total

    @property
    def operand(self) -> str:
        return str(self) if self.atom or self.constant is not None else f"({self})"

    def __str__(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda t: (t[1] < 0, not t[0])):
            factors = [str(atom) for atom in monomial[::-1]]
            if abs(coefficient) != 1 or not factors:
                factors.append(str(abs(coefficient)))
            text += (" - " if coefficient < 0 else " + ") + " * ".join(factors)
        return text.removeprefix(" +").strip() or "0"

    __repr__ = __str__


ZERO, ONE = Poly(), Poly.of(1)


def parts_of(atom: Atom) -> tuple[Poly, ...]:
    if isinstance(atom, Quotient):
        return atom.numerator, atom.divisor
    return atom.position if isinstance(atom, Lookup) else ()


def variables_of(polys: Iterable[Poly]) -> set[Variable]:
    return {variable for poly in polys for variable in poly.variables}


def iterations(variables: Iterable[Variable]) -> Poly:
    """How often a nest of these loops runs its body."""
    return math.prod((variable.extent for variable in variables), start=ONE)


def _divide(term: tuple[Monomial, int], by: tuple[Monomial, int]) -> tuple[Monomial, int] | None:
    atoms = list(term[0])
    for atom in by[0]:
        if atom not in atoms:
            return None
        atoms.remove(atom)
    return None if term[1] % by[1] else (tuple(atoms), term[1] // by[1])
