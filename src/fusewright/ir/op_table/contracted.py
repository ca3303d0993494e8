"""The steps inside a matmul or another formula, which need not give the bits of any ufunc."""

from typing import Any

import numpy as np

from fusewright.ir.core.dtypes import DType
from fusewright.ir.op_table.rows import ElementwiseOp, Emit, library, opcode, refusal, row


def _contracted(name: str) -> dict[str, Emit]:
    return {"f": opcode(f"f{name} contract"), "iu": opcode(name)}


def weight_unit(dtype: DType) -> float:
    """What `softmax_weight` gives for 0: the factor by which it exceeds `exp`."""
    return 2.0 ** (np.finfo(dtype.working.numpy).nmant + 1)


def _softmax_weight(x: Any) -> Any:
    return np.exp(x) * weight_unit(DType.of(x.dtype))


def _dot_of_words(name: str, bits: int) -> ElementwiseOp:
    """Each operand holds signed integers of so many bits. It is the sum of their products."""

    def reference(x: Any, y: Any) -> Any:
        rest = 32 - bits
        return sum((x << by >> rest) * (y << by >> rest) for by in range(0, 32, bits))

    def result_type(*dtypes: DType) -> DType:
        if dtypes != (DType.INT32,) * 2:
            raise refusal(name, dtypes)
        return DType.INT32

    return ElementwiseOp(name, 2, 1, reference, library(name), result_type)


ROWS = [
    # These two, and no others, may be contracted into one instruction.
    row("dot_multiply", 2, 1, _contracted("mul"), reference=np.multiply),
    row("dot_add", 2, 1, _contracted("add"), reference=np.add),
    _dot_of_words("dot_pairs", 16),
    _dot_of_words("dot_quads", 8),
    row("softmax_weight", 1, 12, {"f": library("softmax_weight")}, reference=_softmax_weight),
    # For a divisor of at least 1. On a GPU it is within 3 ulp, but 0 for a divisor past 2^126.
    row("rough_divide", 2, 6, {"f": opcode("fdiv")}, reference=np.divide),
]
