"""The 16-bit form of every float row: widen to float32, run the row's code, and round.

Float32 has more than twice the digits of either 16-bit type. So for `+ - * /` and `sqrt`, rounding
twice gives what rounding the exact result once would.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from fusewright.ir.core.dtypes import DType
from fusewright.ir.op_table.builder import Builder, V
from fusewright.ir.op_table.rows import ElementwiseOp

_ON_BITS = {"where", "where_selected", "nextafter", "spacing"}
"""The rows whose code is right for a 16-bit float as it is."""


def with_halves(op: ElementwiseOp) -> ElementwiseOp:
    def emit(builder: Builder[V], *operands: V) -> Any:
        if not any(x.dtype.is_half for x in operands):
            return op.emit(builder, *operands)
        wide = [builder.cast(x, x.dtype.working) for x in operands]
        result = op.emit(builder, *wide)
        if op.name == "sign" and operands[0].dtype is DType.BFLOAT16:  # ml_dtypes keeps -0.0.
            result = builder.intrinsic("llvm.copysign", result, *wide)
        return builder.cast(result, op.result_type(*(x.dtype for x in operands)))

    return op if op.name in _ON_BITS else replace(op, emit=emit)
