"""Hands a small product to the loop of `np.matmul`, which calls the BLAS that NumPy was built with.

That loop is a C function, so the call needs neither Python nor the GIL. `runtime.blas` finds it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fusewright.codegen.builder import FunctionBuilder, Value, llvm_type
from fusewright.codegen.scopes import INDEX, Scopes
from fusewright.ir import DType


def symbol_for(dtype: DType) -> str:
    return f"numpy_matmul_{dtype.value}"


class Matrix(NamedTuple):
    first: str
    """A pointer."""
    steps: Sequence[Value]
    """In bytes: to the next row, and to the next column."""


def multiply(
    builder: FunctionBuilder,
    scopes: Scopes,
    dtype: DType,
    matrices: Sequence[Matrix],
    sizes: Sequence[Value],
) -> None:
    """The last of the three `matrices` becomes the product. The `sizes` are m, k and n."""
    addresses = [builder.value(INDEX, 1, f"ptrtoint ptr {x.first} to i64") for x in matrices]
    low_bits = builder.instruction("or", addresses[0], addresses[1])
    low_bits = builder.instruction(
        "and", builder.instruction("or", low_bits, addresses[2]), dtype.itemsize - 1
    )
    aligned, unaligned, done = map(builder.new_label, ("aligned", "unaligned", "multiplied"))
    builder.branch(builder.compare("eq", low_bits, 0), aligned, unaligned, usually=True)

    builder.start_block(aligned)
    zero, one = (builder.constant(number, INDEX) for number in (0, 1))
    steps = [zero] * len(matrices) + [step for x in matrices for step in x.steps]
    arguments = ", ".join(_array(builder, words) for words in (addresses, [one, *sizes], steps))
    builder.module.declare(f"declare void @{symbol_for(dtype)}(ptr, ptr, ptr, ptr)")
    builder.line(f"call void @{symbol_for(dtype)}({arguments}, ptr null)")
    builder.line(f"br label %{done}")

    builder.start_block(unaligned)
    with scopes.branch():
        _multiply_plainly(builder, scopes, dtype, matrices, sizes)
    builder.continue_at(done)


def _array(builder: FunctionBuilder, words: Sequence[Value]) -> str:
    array = builder.at_entry(f"alloca [{len(words)} x i64], align 8")
    for at, word in enumerate(words):
        place = builder.assign(f"getelementptr i64, ptr {array}, i64 {at}")
        builder.line(f"store {word.typed}, ptr {place}, align 8")
    return f"ptr {array}"


def _multiply_plainly(
    builder: FunctionBuilder,
    scopes: Scopes,
    dtype: DType,
    matrices: Sequence[Matrix],
    sizes: Sequence[Value],
) -> None:
    """BLAS may fault on an array that does not start at a multiple of its elements' size."""
    (left, right, result), zero = matrices, builder.constant(0, INDEX)

    def at(matrix: Matrix, *indices: Value) -> str:
        offsets = (builder.instruction("mul", *x) for x in zip(indices, matrix.steps, strict=True))
        offset = builder.instruction("add", *offsets)
        return "ptr " + builder.assign(f"getelementptr i8, ptr {matrix.first}, {offset.typed}")

    def load(pointer: str) -> Value:
        return builder.value(dtype, 1, f"load {llvm_type(dtype)}, {pointer}, align 1")

    with scopes.loop(zero, sizes[0]) as row, scopes.loop(zero, sizes[2]) as column:
        total = at(result, row, column)
        builder.line(f"store {builder.constant(0, dtype).typed}, {total}, align 1")
        with scopes.loop(zero, sizes[1]) as k:
            term = builder.instruction("fmul", load(at(left, row, k)), load(at(right, k, column)))
            builder.line(
                f"store {builder.instruction('fadd', load(total), term).typed}, {total}, align 1"
            )
