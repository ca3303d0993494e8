"""Comparisons, classes of numbers, truth values, and the choice that a truth value makes."""

from __future__ import annotations

import math

import numpy as np

from fusewright.ir.core.dtypes import DType
from fusewright.ir.op_table.builder import Builder, V
from fusewright.ir.op_table.rows import ElementwiseOp, Emit, is_nan, refusal, row


def _where_type(*dtypes: DType) -> DType:
    if len(dtypes) != 3 or dtypes[0] is not DType.BOOL or dtypes[1] is not dtypes[2]:
        raise refusal("where", dtypes)
    return dtypes[1]


def _choice(name: str) -> ElementwiseOp:
    return ElementwiseOp(
        name=name,
        arity=3,
        cost=1,
        reference=lambda *operands: np.where(*operands)[()],
        emit=lambda builder, *operands: builder.select(*operands),
        result_type=_where_type,
    )


def _compare(predicate: str) -> Emit:
    return lambda builder, left, right: builder.compare(predicate, left, right)


def _always(answer: bool) -> Emit:
    return lambda builder, x: builder.like(builder.cast(x, DType.BOOL), answer)


def _comparison(name: str, floats: str, signed: str, unsigned: str) -> ElementwiseOp:
    code = {"f": _compare(floats), "i": _compare(signed), "bu": _compare(unsigned)}
    return row(name, 2, 1, code, DType.BOOL)


def _logical(name: str, opcode: str) -> ElementwiseOp:
    def emit(builder: Builder[V], *operands: V) -> V:
        return builder.instruction(opcode, *(builder.cast(x, DType.BOOL) for x in operands))

    return row(name, 2, 1, {"biuf": emit}, DType.BOOL)


def _against_infinity(predicate: str) -> Emit:
    return lambda builder, x: builder.compare(
        predicate, builder.intrinsic("llvm.fabs", x), math.inf
    )


def _sign_bit(builder: Builder[V], x: V) -> V:
    return builder.compare("slt", builder.bitcast(x, DType(f"int{x.dtype.bits}")), 0)


def _logical_not(builder: Builder[V], x: V) -> V:
    return builder.instruction("xor", builder.cast(x, DType.BOOL), True)


ROWS = (
    row("signbit", 1, 1, {"f": _sign_bit}, DType.BOOL),
    row("isnan", 1, 1, {"f": is_nan, "biu": _always(False)}, DType.BOOL),
    row("isinf", 1, 2, {"f": _against_infinity("oeq"), "biu": _always(False)}, DType.BOOL),
    row("isfinite", 1, 2, {"f": _against_infinity("olt"), "biu": _always(True)}, DType.BOOL),
    _comparison("equal", "oeq", "eq", "eq"),
    _comparison("not_equal", "une", "ne", "ne"),
    _comparison("less", "olt", "slt", "ult"),
    _comparison("less_equal", "ole", "sle", "ule"),
    _comparison("greater", "ogt", "sgt", "ugt"),
    _comparison("greater_equal", "oge", "sge", "uge"),
    _logical("logical_and", "and"),
    _logical("logical_or", "or"),
    _logical("logical_xor", "xor"),
    row("logical_not", 1, 1, {"biuf": _logical_not}, DType.BOOL),
    _choice("where"),
    # For `x[mask]`. NumPy pays only for the elements that it selects, and so should a kernel.
    _choice("where_selected"),
)
