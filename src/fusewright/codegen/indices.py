"""Index expressions and conditions as LLVM IR."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence

from fusewright.analysis.poly import ZERO, Atom, Lookup, Poly, Quotient, Size, Variable
from fusewright.codegen.builder import FunctionBuilder, Value
from fusewright.ir import DType, Scalar

INDEX = DType.INT64


def vector_of(numbers: Iterable[int], dtype: DType = INDEX) -> Value:
    items = [f"i{dtype.bits} {number}" for number in numbers]
    return Value(f"<{', '.join(items)}>", dtype, len(items))


class Indices:
    """Evaluates index expressions, and knows which lanes are running."""

    def __init__(self, builder: FunctionBuilder, scalar: Callable[[Scalar], Value]) -> None:
        self.builder = builder
        self.known: ChainMap[Atom, Value] = ChainMap()
        self.lane: Variable | None = None
        self.mask: Value | None = None
        """The lanes that are on, unless all are."""
        self.prefixes: set[Value] = set()
        """The masks in which no lane that is on comes after one that is off."""
        self.settled: dict[Poly, Value] = {}
        """The conditions that have one answer for all of this tile."""
        self._scalar = scalar

    @property
    def lanes(self) -> int:
        return self.lane.extent.constant or 1 if self.lane else 1

    def value(self, poly: Poly) -> Value:
        builder = self.builder
        terms = []
        for monomial, coefficient in poly.terms:
            factors = [self.atom(atom) for atom in monomial]
            if coefficient != 1 or not factors:
                factors.append(builder.constant(coefficient, INDEX))
            terms.append(self._chain("mul", factors))
        return self._chain("add", terms) if terms else builder.constant(0, INDEX)

    def atom(self, atom: Atom) -> Value:
        if isinstance(atom, Size):
            return self._scalar(atom.scalar)
        if atom == self.lane:
            return vector_of(range(self.lanes))
        if isinstance(atom, Quotient) and atom not in self.known:
            self.known[atom] = self._quotient(atom)
        return self.known[atom]

    def along_lanes(self, poly: Poly) -> tuple[Poly, int] | None:
        """The value in the first lane and the step to the next, if that is a constant."""
        if self.lane is None:
            return poly, 0
        if any(isinstance(x, Lookup) and self.known[x].lanes > 1 for x in poly.atoms()):
            return None
        step = poly.coefficient(self.lane)
        if step is None or step.constant is None:
            return None
        return poly.substitute({self.lane: ZERO}), step.constant

    def test(self, conditions: Sequence[Poly]) -> Value:
        """Whether they all hold: one bool, or one for each lane if the lanes can differ."""
        result = self._chain("and", [self._holds(condition) for condition in conditions])
        lines = map(self.along_lanes, conditions)
        if result.lanes > 1 and all(line and line[1] <= 0 for line in lines):
            self.prefixes.add(result)
        return result

    def _holds(self, condition: Poly) -> Value:
        if condition in self.settled:
            return self.settled[condition]
        builder, line = self.builder, self.along_lanes(condition)
        if line is None or not 0 < abs(line[1]) < 2**20:
            return builder.compare("sge", self.value(condition), 0)
        # Clamped to the span of one vector, the lanes can be compared in 32 bits.
        first, step = line
        span = abs(step) * self.lanes
        near = builder.intrinsic("llvm.smin", self.value(first), span)
        near = builder.cast(builder.intrinsic("llvm.smax", near, -span), DType.INT32)
        return builder.compare(
            "sge", near, vector_of(range(0, -step * self.lanes, -step), near.dtype)
        )

    def _chain(self, opcode: str, values: list[Value]) -> Value:
        """Combine the values, scalars first, so that only one of those is spread over the lanes."""
        ordered = sorted(values, key=lambda value: value.lanes)
        return functools.reduce(functools.partial(self.builder.instruction, opcode), ordered)

    def _quotient(self, quotient: Quotient) -> Value:
        builder, numerator = self.builder, self.value(quotient.numerator)
        if (quotient.divisor.constant or 0).bit_count() == 1:
            return builder.instruction(
                "ashr", numerator, (quotient.divisor.constant or 0).bit_length() - 1
            )
        # A divisor is 0 only in an empty tensor. For a negative n, the floor is ~(~n / divisor).
        divisor = builder.intrinsic("llvm.smax", self.value(quotient.divisor), 1)
        sign = builder.instruction("ashr", numerator, 63)
        magnitude = builder.instruction(
            "udiv", builder.instruction("xor", numerator, sign), divisor
        )
        return builder.instruction("xor", magnitude, sign)
