"""The product and the sum of a matmul, which alone may be contracted into one instruction."""

import numpy as np

from fusewright.ir.op_table.rows import opcode, row

ROWS = [
    row(
        "dot_multiply", 2, 1, {"f": opcode("fmul contract"), "iu": opcode("mul")}, None, np.multiply
    ),
    row("dot_add", 2, 1, {"f": opcode("fadd contract"), "iu": opcode("add")}, None, np.add),
]
