"""The running state of a reduction.

A float sum that is added up in order has an error that grows with its length. So unless it is
short, it is carried in twice the precision, and then its error does not depend on the schedule.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fusewright.analysis.costs import short_sum
from fusewright.ir import DType, Reduction, TensorView
from fusewright.ir.core.reducers import Arithmetic, Reducer
from fusewright.lower.kernel_ir import Operand
from fusewright.lower.statements import Statement

MAX_PLAIN_SUM = 16
"""The most floats that are added in order at their own precision. NumPy's sum does as many."""

Code = Arithmetic[Operand]
State = Sequence[Operand]


class Accumulator:
    """The states of one reducer, which make the tensors `outputs`. It holds them as `dtypes`."""

    def __init__(
        self, reducer: Reducer, outputs: Sequence[TensorView], dtypes: Sequence[DType]
    ) -> None:
        self.reducer, self.outputs, self.dtypes = reducer, outputs, dtypes

    def start(self, code: Code) -> State:
        pairs = zip(self.reducer.identity, self.dtypes, strict=True)
        return [code.constant(identity(dtype), dtype) for identity, dtype in pairs]

    def add(self, code: Code, state: State, element: State) -> State:
        return self.reducer.combine(code, state, list(map(code.convert, element, self.dtypes)))

    def result(self, code: Code, state: State, tensor: TensorView) -> Operand:
        return code.convert(state[self.outputs.index(tensor)], tensor.dtype)


class CompensatedSum(Accumulator):
    """A sum in float64, and the sum of its rounding errors, which Knuth's TwoSum finds exactly."""

    def start(self, code: Code) -> State:
        return [code.constant(0, dtype) for dtype in self.dtypes]

    def add(self, code: Code, state: State, element: State) -> State:
        (before, errors), (value,) = state, element
        total = code.apply("add", before, value)
        gained = code.apply("subtract", total, before)
        kept = code.apply("subtract", total, gained)
        lost = code.apply("subtract", before, kept), code.apply("subtract", value, gained)
        return [total, code.apply("add", errors, code.apply("add", *lost))]

    def result(self, code: Code, state: State, tensor: TensorView) -> Operand:
        total, errors = state  # Once the total is infinite, the errors are NaN.
        corrected = code.apply("add", total, errors)
        return code.apply("where", code.apply("isfinite", errors), corrected, total)


def accumulators_for(statement: Statement) -> list[Accumulator]:
    """One for each reducer of the statement's op."""
    op = statement.tensor.op
    if not isinstance(op, Reduction) or statement.tensor.delegated:
        return []
    bounds = statement.tensor.fusion.bounds
    counts = [
        variable.extent.constant or bounds.get(axis.extent, math.inf)
        for axis, variable in statement.stage.loops.items()
        # Lanes and threads are added pairwise.
        if axis.is_reduction and variable != statement.lane and not axis.parallel.is_thread
    ]
    is_long = math.prod(counts) > MAX_PLAIN_SUM
    is_serial = len(counts) == len(statement.stage.reduced)
    if is_serial and not is_long and (short := short_sum(op)):
        return [Accumulator(op.reducers[0], [op.output], [short])]
    return [_accumulator(reducer, op.output.family[part], is_long) for reducer, part in op.parts]


def _accumulator(reducer: Reducer, outputs: Sequence[TensorView], is_long: bool) -> Accumulator:
    dtypes = [tensor.dtype for tensor in outputs]
    if not (is_long and reducer.adds and dtypes[0].is_inexact):
        return Accumulator(reducer, outputs, dtypes)
    wide = DType.COMPLEX128 if dtypes[0].is_complex else DType.FLOAT64
    if dtypes == [wide]:
        return CompensatedSum(reducer, outputs, dtypes * 2)
    return Accumulator(reducer, outputs, [wide] * len(dtypes))
