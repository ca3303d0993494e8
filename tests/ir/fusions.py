"""Small fusions for the tests of the IR."""

from fusewright.ir import DType, Fusion, ops
from fusewright.ir.layout import Layout


def add_input(fusion, rank, dtype=DType.FLOAT32):
    return fusion.add_tensor_input(dtype, Layout.dense([False] * rank))


def unary(rank=3):
    """`-x`. Returns the fusion, its input and its output."""
    fusion = Fusion()
    x = add_input(fusion, rank)
    fusion.add_output(out := ops.elementwise("negative", x))
    return fusion, x, out


def row_sums():
    """`x.sum(1)` of a matrix. Returns the fusion, its input and its output."""
    fusion = Fusion()
    x = add_input(fusion, 2)
    fusion.add_output(out := ops.reduce("sum", x, [1]))
    return fusion, x, out
