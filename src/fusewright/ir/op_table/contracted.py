"""The steps inside a matmul or another formula, which need not give the bits of any ufunc."""

import numpy as np

from fusewright.ir.op_table.rows import library, opcode, row

ROWS = [
    # These two, and no others, may be contracted into one instruction.
    row(
        "dot_multiply", 2, 1, {"f": opcode("fmul contract"), "iu": opcode("mul")}, None, np.multiply
    ),
    row("dot_add", 2, 1, {"f": opcode("fadd contract"), "iu": opcode("add")}, None, np.add),
    row("softmax_weight", 1, 12, {"f": library("softmax_weight")}, None, np.exp),
    # For a divisor of at least 1. On a GPU it is within 3 ulp, but 0 for a divisor past 2^126.
    row("rough_divide", 2, 6, {"f": opcode("fdiv")}, None, np.divide),
]
