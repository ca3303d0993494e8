"""Index expressions and conditions as LLVM IR."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fusewright.analysis.poly import ZERO, Atom, Lookup, Poly, Quotient, Size, Variable
from fusewright.codegen.builder import FunctionBuilder, Value
from fusewright.codegen.scopes import INDEX, Scopes
from fusewright.codegen.sizes import floor_divide, number
from fusewright.ir import DType, Scalar


def vector_of(numbers: Iterable[int], dtype: DType = INDEX) -> Value:
    items = [f"i{dtype.bits} {each}" for each in numbers]
    return Value(f"<{', '.join(items)}>", dtype, len(items))


class Indices:
    """Evaluates index expressions, and knows which lanes are running."""

    def __init__(
        self, builder: FunctionBuilder, scopes: Scopes, scalar: Callable[[Scalar], Value]
    ) -> None:
        self.builder, self.scopes = builder, scopes
        self.known: dict[Atom, Value | int] = {}
        self.lane: Variable | None = None
        self.mask: Value | None = None
        """The lanes that are on, unless all are."""
        self.prefixes: dict[Value, list[Poly]] = {}
        """For a mask of the first so many lanes, the numbers of which that count is the least."""
        self.settled: dict[Poly, Value] = {}
        """The conditions that have one answer for all of this tile."""
        self.constants: dict[Value, tuple[Value, int]] = {}
        """For an index that is another plus a small constant, those two."""
        self._scalar = scalar
        self._lines: dict[tuple[Poly, Variable], tuple[Poly, int] | None] = {}

    @property
    def lanes(self) -> int:
        return self.lane.extent.constant or 1 if self.lane else 1

    def value(self, poly: Poly) -> Value:
        """The constant comes last, so that the copies of an unrolled loop share all the rest."""
        terms, constant, dtype = [], 0, self.scopes.index
        for monomial, coefficient in poly.terms:
            factors = []
            for factor in map(self._atom, monomial):
                if isinstance(factor, int):
                    coefficient *= factor
                else:
                    factors.append(factor)
            if not factors:
                constant += coefficient
            elif coefficient:
                scale = [number(coefficient, dtype)] if coefficient != 1 else []
                terms.append(self.chain("mul", scale + factors))
        if not terms:
            return number(constant, dtype)
        total = self.chain("add", terms)
        if not constant:
            return total
        value = self.chain("add", [total, number(constant, dtype)])
        if abs(constant) < 2**24:
            self.constants[value] = total, constant
        return value

    def as_type(self, poly: Poly, dtype: DType) -> Value:
        """The value, wrapped to an integer type before it is spread over the lanes."""
        line = self.along_lanes(poly)
        first = self.builder.cast(self.value(line[0] if line else poly), dtype)
        if line is None or line[1] == 0:
            return first
        steps = np.arange(self.lanes) * line[1]
        return self.chain("add", [first, vector_of(steps.astype(f"int{dtype.bits}"), dtype)])

    def least(self, polys: Iterable[Poly]) -> Value:
        return self.chain("llvm.smin", list(map(self.value, polys)))

    def along_lanes(self, poly: Poly) -> tuple[Poly, int] | None:
        """The value in the first lane and the step to the next, if that is a constant."""
        if self.lane is None:
            return poly, 0
        if any(isinstance(x, Lookup) and self.value(Poly.of(x)).lanes > 1 for x in poly.atoms()):
            return None
        if (key := (poly, self.lane)) not in self._lines:
            step = poly.coefficient(self.lane)
            count = step.constant if step else None
            line = None if count is None else (poly.substitute({self.lane: ZERO}), count)
            self._lines[key] = line
        return self._lines[key]

    def test(self, conditions: Sequence[Poly]) -> Value:
        """Whether they all hold: one bool, or one for each lane if the lanes can differ."""
        result = self.chain("and", [self._holds(condition) for condition in conditions])
        lines = [line for line in map(self.along_lanes, conditions) if line and line[1] <= 0]
        if result.lanes > 1 and len(lines) == len(conditions):
            self.prefixes[result] = [first // Poly.of(-step) + 1 for first, step in lines if step]
        return result

    def within_mask(self, condition: Value) -> Value:
        """The lanes that are on, and in which the condition holds."""
        return self.chain("and", [self.mask, condition]) if self.mask else condition

    def chain(self, opcode: str, values: list[Value]) -> Value:
        """Combine the values, in the order that keeps the most outside loops and out of vectors."""
        if len(values) == 1:
            return values[0]
        emit = self.builder.intrinsic if opcode.startswith("llvm.") else self.builder.instruction

        def combine(left: Value, right: Value) -> Value:
            return self.scopes.once(opcode, (left, right), lambda: emit(opcode, left, right))

        ordered = sorted(values, key=lambda value: (value.lanes, self.scopes.depth(value)))
        return functools.reduce(combine, ordered)

    def _atom(self, atom: Atom) -> Value | int:
        if isinstance(atom, Size):
            return self._scalar(atom.scalar)
        if isinstance(atom, Quotient):
            return self._quotient(atom)
        if atom == self.lane:
            return vector_of(range(self.lanes), self.scopes.index)
        return self.known[atom]

    def _holds(self, condition: Poly) -> Value:
        if condition in self.settled:
            return self.settled[condition]
        builder, line = self.builder, self.along_lanes(condition)
        if line is None or not 0 < abs(line[1]) < 2**20:
            value = self.value(condition)
            return self.scopes.once("holds", [value], lambda: builder.compare("sge", value, 0))
        first, step = self.value(line[0]), line[1]
        span = abs(step) * self.lanes
        limits = vector_of(range(0, -step * self.lanes, -step), DType.INT32)

        def compare() -> Value:  # Clamped to one vector's span, the lanes can do it in 32 bits.
            near = builder.intrinsic("llvm.smin", first, span)
            near = builder.intrinsic("llvm.smax", near, -span)
            return builder.compare("sge", builder.cast(near, DType.INT32), limits)

        return self.scopes.once("holds", [first, limits], compare)

    def _quotient(self, quotient: Quotient) -> Value:
        builder, constant = self.builder, quotient.divisor.constant or 0
        numerator, divisor = self.value(quotient.numerator), self.value(quotient.divisor)

        def divide() -> Value:
            if constant.bit_count() == 1:
                return builder.instruction("ashr", numerator, constant.bit_length() - 1)
            # Only an empty tensor divides by 0.
            positive = divisor if constant > 0 else builder.intrinsic("llvm.smax", divisor, 1)
            return floor_divide(builder, numerator, positive)

        return self.scopes.once("quotient", [numerator, divisor], divide)
