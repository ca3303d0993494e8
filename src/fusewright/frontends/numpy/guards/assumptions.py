"""Guards on a trace's assumptions about integers, and the numbers that its program takes.

Both are written as `Scalar`s of a fusion that has no tensors, and run by `runtime.calculator`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.guards.guards import Evaluate, Guard, Scope
from fusewright.frontends.numpy.record.polynomials import Terms
from fusewright.frontends.numpy.record.quantities import Assumption, Atom, Quantities
from fusewright.frontends.numpy.record.sizes import Size, example
from fusewright.frontends.numpy.record.symbols import Variable, current_number
from fusewright.ir import DType, Fusion, Scalar
from fusewright.ir.core.scalar import ARITHMETIC
from fusewright.runtime.calculator import Calculation, Opcode, Source

_PARTS = {
    Opcode.EXTENT: ".shape[{}]",
    Opcode.STRIDE: ".strides[{}]",
    Opcode.IS_CONTIGUOUS: ".flags.c_contiguous",
    Opcode.INTEGER: "",
}


class Assumptions:
    def __init__(self, guards: Guards, table: Quantities) -> None:
        self._guards, self._table = guards, table
        self._fusion = Fusion()
        self._scalars: dict[Atom, Scalar] = {}
        self._sizes: dict[int, Scalar] = {}  # By `id`. Their table keeps them alive.
        self._sources: dict[Scalar, Source] = {}
        self._expected: list[tuple[Source, Any]] = []

    def expect(self, source: Source, size: Any) -> None:
        """Assume that a call reads this `Size` or `int`, which takes less than a new atom does."""
        self._expected.append((source, size))

    def guard(self) -> None:
        """Have the cache entry check what has been assumed so far, before it goes on."""
        if self._expected or any(not quantity.is_measured for quantity in self._table.assumed):
            self.guard_and_pack(())

    def guard_and_pack(self, numbers: Iterable[tuple[Any, DType]]) -> str:
        """The same. Returns the cache entry's name for the bytes of these `numbers`."""
        guards, writer = self._guards, Calculation(self._sources)
        numbers = [(current_number(number), dtype) for number, dtype in numbers]
        assumptions = tuple(self._table.take_assumptions(measured=False))
        expected, self._expected = tuple(self._expected), []
        for source, size in expected:
            self._fusion.shapes.are_equal(self._read(source, example(size)), self._size(size))
        for assumption in assumptions:
            self._assume(assumption)
        writer.require(shapes := self._fusion.shapes)
        shapes.signs.clear()
        shapes.equalities.clear()
        for number, dtype in numbers:
            if type(number) is Size:
                writer.add_size(self._size(number), dtype)
            elif type(number) is not Variable:
                writer.add_constant(number, dtype)
            elif number.is_float:
                writer.add_float(number.name, dtype)
            else:
                writer.add_element(number.name, dtype)
        code, constants = map(guards.constant, writer.finish())
        if not writer.objects:
            return constants
        call = f"evaluate({', '.join([code, constants, *writer.objects])})"
        guards.checks += (
            Evaluate(name := guards.variable(), call),
            Assumes(name, self._table, expected, assumptions),
        )
        return name

    def spell(self, terms: Terms) -> str:
        """An expression of the cache entry for a Python int. It has no measured atom."""
        guards = self._guards

        def of_atom(atom: Atom) -> str:
            if atom.source is None:
                function = operator.floordiv if atom.operator == "//" else ARITHMETIC[atom.operator]
                return guards.call(function, *map(self.spell, atom.operands))
            if atom.source.opcode is Opcode.INTEGER:
                return guards.call(operator.index, atom.source.name)
            return atom.source.name + _part(atom.source)

        products = []
        for monomial, coefficient in (terms or {(): 0}).items():
            factors = [of_atom(self._table.atoms[at]) for at in monomial]
            if coefficient != 1 or not factors:
                factors.append(guards.constant(coefficient))
            products.append(functools.reduce(functools.partial(guards.call, operator.mul), factors))
        return functools.reduce(functools.partial(guards.call, operator.add), products)

    def _assume(self, assumption: Assumption) -> None:
        quantity, low, high, excluded = assumption
        fusion, value = self._fusion, self._scalar(quantity.terms)
        if low is not None and low == high:
            fusion.shapes.are_equal(value, fusion.size(low))
            if abs(low) > 1:  # 0 and 1 are kinds of size, and there are only two.
                for atom in self._table.roots(quantity.terms):
                    assert atom.source is not None
                    self._guards.note_specialized(
                        atom.source.name, _part(atom.source), atom.example
                    )
            return
        for bound in (None if low is None else low - 1, high):
            if bound is not None:
                fusion.shapes.is_positive(value - bound)
        for other in map(fusion.size, excluded):
            fusion.shapes.is_positive((value - other).at_least(other - value))

    def _size(self, size: Any) -> Scalar:
        if type(size) is not Size:
            return self._fusion.size(size)
        if id(size) not in self._sizes:
            self._sizes[id(size)] = self._scalar(size.terms)
        return self._sizes[id(size)]

    def _read(self, source: Source, value: int) -> Scalar:
        scalar = self._fusion.add_scalar_input(DType.INT64)
        self._sources[scalar], self._fusion.shapes.examples[scalar] = source, value
        return scalar

    def _scalar(self, terms: Terms) -> Scalar:
        total = self._fusion.size(0)
        for monomial, coefficient in sorted(terms.items(), key=lambda term: term[1] < 0):
            product = self._fusion.size(abs(coefficient))
            for at in monomial:
                product *= self._atom(self._table.atoms[at])
            total = total + product if coefficient > 0 else total - product
        return total

    def _atom(self, atom: Atom) -> Scalar:
        if atom not in self._scalars:
            if atom.source:
                scalar = self._read(atom.source, atom.example)
            else:
                left, right = map(self._scalar, atom.operands)
                scalar = left.combine(atom.operator, right)
            self._scalars[atom] = scalar
        return self._scalars[atom]


@dataclass(frozen=True, slots=True)
class Assumes(Guard):
    """The subject is what a calculation has given, and so is None unless these hold."""

    table: Quantities
    expected: tuple[tuple[Source, Any], ...]
    assumptions: tuple[Assumption, ...]

    @property
    def condition(self) -> str:
        return f"not {self.subject} is None"

    @property
    def tells_variants_apart(self) -> bool:
        return True

    def describe(self, scope: Scope, error: Exception | None) -> str:
        table = self.table
        for source, size in self.expected:
            value, label = int(scope.value(source.name + _part(source))), scope.label(source.name)
            if type(size) is Size:
                if value != (other := _value(table, size.terms, scope)):
                    text = f"{_text(table, size.terms, scope)} is {other}"
                    return f"{label}{_part(source)} is {value} and {text}, and they were equal"
            elif value != size and source.opcode is Opcode.IS_CONTIGUOUS:
                return f"{label} is {'now' if value else 'no longer'} C-contiguous"
            elif value != size:
                return f"{label}{_part(source)} is {value}, and was {size}"
        for quantity, low, high, excluded in self.assumptions:
            value = _value(table, quantity.terms, scope)
            if low is not None and low == high and value != low:
                return _inequality(table, quantity.terms, low, scope)
            if low is not None and value < low:
                assumed = f"at least {low}"
            elif high is not None and value > high:
                assumed = f"at most {high}"
            elif value in excluded:
                assumed = "anything else"
            else:
                continue
            text = _text(table, quantity.terms, scope)
            return f"{text} is {value}, and was taken to be {assumed}"
        return "an integer has more than 64 bits"


def _part(source: Source) -> str:
    return _PARTS[source.opcode].format(source.axis)


def _inequality(table: Quantities, terms: Terms, expected: int, scope: Scope) -> str:
    left = {monomial: factor for monomial, factor in terms.items() if factor > 0}
    right = {monomial: -factor for monomial, factor in terms.items() if factor < 0}
    if right and not expected:
        one, other = (
            f"{_text(table, x, scope)} is {_value(table, x, scope)}" for x in (left, right)
        )
        return f"{other} and {one}, and they were equal"
    return f"{_text(table, terms, scope)} is {_value(table, terms, scope)}, and was {expected}"


def _value(table: Quantities, terms: Terms, scope: Scope) -> int:
    def of_atom(atom: Atom) -> int:
        if atom.source:
            return int(scope.value(atom.source.name + _part(atom.source)))
        return ARITHMETIC[atom.operator](*(_value(table, x, scope) for x in atom.operands))

    return sum(
        factor * math.prod(of_atom(table.atoms[at]) for at in monomial)
        for monomial, factor in terms.items()
    )


def _text(table: Quantities, terms: Terms, scope: Scope) -> str:
    """In the user's terms."""

    def of_atom(atom: Atom) -> str:
        if atom.source:
            return scope.label(atom.source.name) + _part(atom.source)
        texts = [_text(table, operand, scope) for operand in atom.operands]
        if atom.operator != "//":
            return f"{atom.operator}({', '.join(texts)})"
        return f"({' // '.join(f'({x})' if ' ' in x else x for x in texts)})"

    text = ""
    for monomial, factor in sorted(terms.items(), key=lambda term: (term[1] < 0, not term[0])):
        parts = [of_atom(table.atoms[at]) for at in monomial]
        if abs(factor) != 1 or not parts:
            parts.insert(0, str(abs(factor)))
        text += (" - " if factor < 0 else " + ") + " * ".join(parts)
    return text.removeprefix(" + ").strip() or "0"
