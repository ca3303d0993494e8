"""Arithmetic on the sizes that host ops decide, which the fusion has to do for itself.

Each such size is one argument of the fusion. An expression of them is written as steps whose other
operands are arguments too, so that only its form is part of the tape's key. For `v[k:]`, the length
`len(v) - k` is: the measured size, an argument that is given `-k`, and their sum.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from fusewright.frontends.numpy.record import polynomials, sizes
from fusewright.frontends.numpy.record.polynomials import Monomial, Terms
from fusewright.frontends.numpy.record.quantities import Assumption, Atom, Quantities
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.ir import DType, Fusion, Scalar

_MEASURED, _GIVEN = ("measured", 0, 0), ("given", 0, 0)


class Measures:
    def __init__(self, table: Quantities, numbers: list[Any]) -> None:
        """`numbers` are those of a tape that is complete."""
        self._table = table
        self._steps: list[tuple[str, int, int]] = []
        self._known: dict[Hashable, int] = {}
        self._signs: list[tuple[int, bool]] = []
        self.arguments: list[Any] = []
        """A `Size` or an `int` for each argument that it adds to the fusion."""
        self.places = {
            at: self._step(number.current().terms)
            for at, number in enumerate(numbers if table.measured_count else ())
            if type(number) is Size and number.is_measured
        }
        """For the position of each number that it computes, its step."""
        for assumption in table.take_assumptions(measured=True):
            self._assume(assumption)

    def key(self) -> Hashable:
        return tuple(self._steps), tuple(self._signs), tuple(self.places.items())

    def build(self, fusion: Fusion) -> dict[int, Scalar]:
        """Add the arguments and the assumptions. Returns a scalar for each of the `places`."""
        scalars: list[Scalar] = []
        for step in self._steps:
            operator, left, right = step
            if step in (_MEASURED, _GIVEN):
                scalars.append(fusion.add_scalar_input(DType.INT64))
            else:
                scalars.append(scalars[left].combine(operator, scalars[right]))
            if step == _MEASURED:
                fusion.shapes.measured.add(scalars[-1])
        fusion.shapes.signs.update((scalars[at], sign) for at, sign in self._signs)
        return {position: scalars[at] for position, at in self.places.items()}

    def _assume(self, assumption: Assumption) -> None:
        quantity, low, high, excluded = assumption
        terms = self._table.resolved(quantity.terms)
        if terms.keys() <= {()}:  # The host op's result is compared with what solves it.
            return
        value = self._step(terms)

        def less(bound: int) -> int:
            return self._add("-", value, self._give(bound))

        if low is not None:
            self._signs.append((less(low - 1), True))
        if high is not None:
            self._signs.append((less(high), False))
        for gap in map(less, excluded):
            self._signs.append((self._add("max", gap, self._add("-", self._give(0), gap)), True))

    def _step(self, terms: Terms) -> int:
        if (key := frozenset(terms.items())) in self._known:
            return self._known[key]
        atoms, factors = self._table.atoms, dict[Monomial, Terms]()
        for monomial, coefficient in sorted(terms.items()):
            inside = tuple(at for at in monomial if atoms[at].is_measured)
            outside = tuple(at for at in monomial if not atoms[at].is_measured)
            factors[inside] = polynomials.add(factors.get(inside, {}), {outside: coefficient})
        products = []
        for inside, factor in (factors or {(): {}}).items():
            parts = [self._atom(atoms[at]) for at in inside]
            if factor != {(): 1} or not parts:
                parts.append(self._give(sizes.of_terms(self._table, factor)))
            products.append(self._fold("*", parts))
        return self._known.setdefault(key, self._fold("+", products))

    def _atom(self, atom: Atom) -> int:
        if atom not in self._known:
            if atom.operator:
                operands = [self._step(self._table.resolved(x)) for x in atom.operands]
                self._known[atom] = self._add(atom.operator, *operands)
            else:
                self.arguments.append(atom.example)
                self._known[atom] = self._add(*_MEASURED)
        return self._known[atom]

    def _give(self, size: Any) -> int:
        self.arguments.append(size)
        return self._add(*_GIVEN)

    def _fold(self, operator: str, operands: list[int]) -> int:
        result, *rest = operands
        for operand in rest:
            result = self._add(operator, result, operand)
        return result

    def _add(self, operator: str, left: int, right: int) -> int:
        self._steps.append((operator, left, right))
        return len(self._steps) - 1
