"""What a trace knows and assumes of its integers.

An *atom* is an integer that a call gives, such as `x.shape[0]`, or a quotient or an extreme of
others. A *quantity* is a polynomial in atoms with no constant term and no common factor. Every
comparison comes down to a bound on one quantity: `2 * n - 2 * m > 5` is `n - m >= 3`. So a loop of
comparisons only tightens an interval, and leaves one assumption.

A quantity whose interval closes is *fixed*. If that determines one of its atoms, the atom is
*solved*, and gives way to its solution in all that is computed later.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fusewright.frontends.numpy.record import polynomials
from fusewright.frontends.numpy.record.polynomials import Monomial, Terms
from fusewright.runtime.calculator import Source

LIMIT = 2**62
"""Examples, coefficients and bounds stay below it, so that the guards can compute with them."""

_MAX_EXCLUDED = 4


@dataclass(slots=True, eq=False)
class Atom:
    number: int
    example: int
    source: Source | None = None
    operator: str = ""  # One of `Scalar`'s. With neither this nor a source, a host op measures it.
    operands: tuple[Terms, ...] = ()
    is_measured: bool = False  # Whether it depends on the result of a host op.
    depth: int = 0
    length: int = 1  # The atoms in it when it is written out, as the cache entry has it.
    solution: Terms | None = None
    weight: int = 1  # With the atoms that have been solved for it.
    users: dict[Quantity, None] = field(default_factory=dict)  # Those that are not stale.
    alone: Quantity = field(init=False)


class Assumption(NamedTuple):
    """Of a quantity: its bounds, where they are assumed, and values that it does not take."""

    quantity: Quantity
    low: int | None
    high: int | None
    excluded: tuple[int, ...]


@dataclass(slots=True, eq=False)
class Quantity:
    table: Quantities
    terms: Terms
    example: int
    atoms: list[Atom]
    is_measured: bool
    low: float = -math.inf
    high: float = math.inf
    assumed_low: int | None = None
    assumed_high: int | None = None
    excluded: tuple[int, ...] = ()
    is_fixed: bool = False
    is_stale: bool = False  # Whether it is fixed, or one of its atoms is solved.
    sizes: dict[tuple[int, int], Any] = field(default_factory=dict)  # By their scale and offset.

    def at_least(self, bound: int) -> None:
        """Assume what is true of the example, unless it is known."""
        if bound > self.low and bound > self.narrowed().low:
            self.low = self.assumed_low = max(bound, -LIMIT)
            self._note()

    def at_most(self, bound: int) -> None:
        if bound < self.high and bound < self.narrowed().high:
            self.high = self.assumed_high = min(bound, LIMIT)
            self._note()

    def exclude(self, value: int) -> None:
        if not self.low <= value <= self.high or value in self.excluded:
            return
        is_inside = self.narrowed().low < value < self.high and abs(value) < LIMIT
        if is_inside and len(self.excluded) < _MAX_EXCLUDED:
            self.excluded += (value,)
            self._note()
        elif value < self.example:
            self.at_least(value + 1)
        else:
            self.at_most(value - 1)

    def fix(self) -> None:
        if self.table.on_fix:
            self.table.on_fix(self)
        self.low = self.high = self.example
        self._note()

    def narrowed(self) -> Quantity:
        """Take in what the bounds of the atoms imply."""
        if self is not self.atoms[0].alone:
            low, high = self.table.bounds(self.terms)
            self.low, self.high = max(self.low, low), min(self.high, high)
        return self

    def retire(self) -> None:
        self.is_stale = True
        for atom in self.atoms:
            atom.users.pop(self, None)

    def _note(self) -> None:
        self.table.assumed[self] = None
        if self.low == self.high:
            self.assumed_low = self.assumed_high = self.example
            self.is_fixed = True
            self.retire()
            self._solve()

    def _solve(self) -> None:
        if self.is_measured:
            # A host op's result can be expected to have any size that is known before it runs.
            last = [atom for atom in self.atoms if atom.is_measured][-1]
            candidates = [] if last.operator else [last]
        else:
            candidates = sorted(self.atoms, key=lambda atom: (atom.weight, -atom.number))
        for atom in candidates:
            sign = self.terms.get((atom.number,), 0)
            if abs(sign) == 1 and sum(atom.number in each for each in self.terms) == 1:
                rest = polynomials.add(self.terms, {(): 1}, -self.example)
                atom.solution = polynomials.add({(atom.number,): 1}, rest, -sign)
                for other in self.atoms:
                    other.weight += atom.weight  # As in a union by size, chains then stay short.
                for user in list(atom.users):
                    user.retire()
                return


class Quantities:
    """Those of one trace."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.assumed: dict[Quantity, None] = {}  # Those with assumptions that are not guarded yet.
        self.measured_count = 0
        self.on_fix: Callable[[Quantity], None] | None = None
        self._quantities: dict[frozenset[tuple[Monomial, int]], Quantity] = {}
        self.derived: dict[Any, Atom] = {}  # By the operator and the operands.
        self.siblings = Counter[frozenset[Atom]]()  # How many are derived from each set of atoms.

    def add(self, example: int, **fields: Any) -> Atom:
        self.atoms.append(atom := Atom(len(self.atoms), example, **fields))
        atom.alone = self.quantity({(atom.number,): 1})
        return atom

    def quantity(self, terms: Terms) -> Quantity:
        if (key := frozenset(terms.items())) not in self._quantities:
            atoms = self.atoms_in(terms)
            is_measured = any(atom.is_measured for atom in atoms)
            made = Quantity(self, terms, self.example(terms), atoms, is_measured)
            self._quantities[key] = made
            for atom in atoms:
                atom.users[made] = None
        return self._quantities[key]

    def atoms_in(self, terms: Terms) -> list[Atom]:
        return [self.atoms[at] for at in sorted({at for monomial in terms for at in monomial})]

    def roots(self, terms: Terms) -> list[Atom]:
        """The atoms that a call gives, and that these terms are computed from."""
        found = dict.fromkeys(pending := self.atoms_in(terms))
        for atom in pending:
            parts = [x for operand in atom.operands for x in self.atoms_in(operand)]
            pending += [x for x in parts if x not in found]
            found.update(dict.fromkeys(parts))
        return [atom for atom in found if atom.source]

    def tested(self) -> set[str]:
        """The cache entry's names for the values on which some assumption rests."""
        assumed = (
            x
            for x in self._quantities.values()
            if x.excluded or (x.assumed_low, x.assumed_high) != (None, None)
        )
        return {atom.source.name for x in assumed for atom in self.roots(x.terms) if atom.source}

    def example(self, terms: Terms) -> int:
        atoms = self.atoms
        return sum(x * math.prod([atoms[at].example for at in each]) for each, x in terms.items())

    def resolved(self, terms: Terms) -> Terms:
        """The same value, with no solved atom in it."""
        total: Terms = {}
        for monomial, coefficient in terms.items():
            product: Terms = {(): 1}
            for atom in map(self.atoms.__getitem__, monomial):
                if atom.solution is None:
                    product = polynomials.multiply(product, {(atom.number,): 1})
                else:
                    atom.solution = self.resolved(atom.solution)
                    product = polynomials.multiply(product, atom.solution)
            total = polynomials.add(total, product, coefficient)
        return total

    def bounds(self, terms: Terms) -> tuple[float, float]:
        low: float = 0
        high: float = 0
        for monomial, coefficient in terms.items():
            ends: list[float] = [coefficient]
            for factor in (self.atoms[at].alone for at in monomial):
                ends = [x and y and x * y for x in ends for y in (factor.low, factor.high)]
                ends = [min(ends), max(ends)]
            low, high = low + ends[0], high + ends[-1]
        return low, high

    def take_assumptions(self, *, measured: bool) -> Iterator[Assumption]:
        """Those that the guards can check, or else those on the results of host ops."""
        for each in [x for x in self.assumed if x.is_measured == measured]:
            del self.assumed[each]
            excluded = tuple(x for x in each.excluded if each.low <= x <= each.high)
            yield Assumption(each, each.assumed_low, each.assumed_high, excluded)
