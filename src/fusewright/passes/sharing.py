"""Computes a common subexpression once, by value numbering.

Numbers are run-time scalars, so the two `2`s of `exp(2 * x) + exp(2 * x)` are different symbols.
Symbols that are equal in the call at hand may be taken for one, and the fusion then serves only
such calls. That is done only to save costly work, so that chance seldom causes a second compile.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, cast

from fusewright import ir
from fusewright.analysis.costs import CHEAP, cost_of
from fusewright.ir import Scalar, TensorOp, TensorView, Val
from fusewright.ir.core.dtypes import Number
from fusewright.ir.core.shapes import ShapeEnv, bits
from fusewright.ir.queries.signature import signature

_Pairs = dict[tuple[Scalar, Scalar], None]


class _Number(NamedTuple):
    """A value equals `first`, the earliest of its kind, if the `needs` hold."""

    first: Val
    needs: _Pairs
    waste: int
    """The cost of what is computed twice on the way to it."""


class Sharing:
    def __init__(self, shapes: ShapeEnv, shares_numbers: bool) -> None:
        self._shapes, self._shares_numbers = shapes, shares_numbers
        self._numbers: dict[Val, _Number] = {}
        self._scalars: dict[Hashable, Scalar] = {}
        self._ops: dict[Hashable, tuple[TensorOp, _Pairs]] = {}

    def earlier_twin(self, op: TensorOp) -> list[TensorView] | None:
        """The outputs of an earlier op that computes the same."""
        if not op.is_pure or ir.is_segment_boundary(op):  # A host op may change that copy.
            return None
        if isinstance(op, ir.HostOp) and self._measures(op):
            return None
        exact = signature(op), op.inputs
        twin, _ = self._ops.setdefault(exact, (op, {}))
        if twin is not op:
            return cast(list[TensorView], list(twin.outputs))

        # Never of sizes or positions.
        may_assume = self._shares_numbers and isinstance(op, ir.Elementwise | ir.HostOp)
        numbers = [self._number(value, may_assume) for value in op.inputs]
        needs = {pair: None for number in numbers for pair in number.needs}
        key = "assuming", exact[0], tuple(number.first for number in numbers)
        twin, twin_needs = self._ops.setdefault(key, (op, needs))
        if twin is op:
            return None
        needs = needs | twin_needs
        waste = sum(number.waste for number in numbers) + cost_of(op)
        if waste > CHEAP or op.has_siblings or isinstance(op, ir.HostOp):
            self._shapes.equalities |= needs
            self._ops[exact] = twin, {}
            return cast(list[TensorView], list(twin.outputs))
        self._numbers[op.output] = _Number(twin.output, needs, waste)
        return None

    def _measures(self, op: TensorOp) -> bool:
        """Such an op stays, as later ones use the symbols that it gives values to."""
        outputs = cast(list[TensorView], op.outputs)
        return any(size in self._shapes.measured for output in outputs for size in output.shape)

    def _number(self, value: Val, may_assume: bool) -> _Number:
        if isinstance(value, Scalar) and may_assume and self._is_given(value):
            number = cast(Number, self._shapes.glance(value))
            first = self._scalars.setdefault(bits(value, number), value)
            return _Number(first, {} if first is value else {(first, value): None}, 0)
        return self._numbers.get(value) or _Number(value, {}, 0)

    def _is_given(self, scalar: Scalar) -> bool:
        is_symbol = scalar.value is None and scalar.definition is None
        return is_symbol and scalar in self._shapes.examples and scalar not in self._shapes.measured
