"""The running state of a reduction.

A float sum that is added up in order has an error that grows with its length. So unless it is
short, it is carried in twice the precision, and then its error does not depend on the schedule.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from fusewright.ir import DType
from fusewright.ir.exprs import Reduction
from fusewright.lower.kernel_ir import Operand
from fusewright.lower.statements import Statement

MAX_PLAIN_SUM = 16
"""The most floats that are added in order at their own precision. NumPy's sum does as many."""


class Arithmetic(Protocol):
    def apply(self, name: str, *operands: Operand) -> Operand: ...

    def convert(self, value: Operand, dtype: DType) -> Operand: ...


class Accumulator:
    """One value of the result's type."""

    def __init__(self, op: str, *dtypes: DType) -> None:
        self.op = op
        self.dtypes = dtypes

    def add(self, code: Arithmetic, state: Sequence[Operand], value: Operand) -> list[Operand]:
        return [code.apply(self.op, state[0], code.convert(value, self.dtypes[0]))]

    def result(self, code: Arithmetic, state: Sequence[Operand], dtype: DType) -> Operand:
        return code.convert(state[0], dtype)


class CompensatedSum(Accumulator):
    """A float64 sum, and the sum of its rounding errors, which Knuth's TwoSum finds exactly."""

    def add(self, code: Arithmetic, state: Sequence[Operand], value: Operand) -> list[Operand]:
        before, errors = state
        total = code.apply("add", before, value)
        gained = code.apply("subtract", total, before)
        kept = code.apply("subtract", total, gained)
        lost = code.apply("subtract", before, kept), code.apply("subtract", value, gained)
        return [total, code.apply("add", errors, code.apply("add", *lost))]

    def result(self, code: Arithmetic, state: Sequence[Operand], dtype: DType) -> Operand:
        total, errors = state  # Once the total is infinite, the errors are NaN.
        corrected = code.apply("add", total, errors)
        return code.apply("where", code.apply("isfinite", errors), corrected, total)


def accumulator_for(statement: Statement) -> Accumulator | None:
    op, dtype = statement.tensor.op, statement.tensor.dtype
    if not isinstance(op, Reduction):
        return None
    in_order = statement.stage.reduced - {statement.lane}  # Lanes are added pairwise.
    length = math.prod(variable.extent.constant or math.inf for variable in in_order)
    if op.reducer.op != "add" or not dtype.is_float or length <= MAX_PLAIN_SUM:
        return Accumulator(op.reducer.op, dtype)
    if dtype is DType.FLOAT64:
        return CompensatedSum("add", dtype, dtype)
    return Accumulator("add", DType.FLOAT64)
