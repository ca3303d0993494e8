"""The LLVM IR of an expression. Besides the rows of the op table, there are these ops:

constant, sum, cast   as their names say. `bounded` and `narrowed` only tell the analyses more.
whole                 a float, rounded in some way to an integer that fits
bitcast               the same bits
intrinsic             one of LLVM's, such as `llvm.fma`
leading_zeros         of an integer
libm                  a function of the C library, which gives the bits of Python's `math`
fits                  whether a sum, a difference or a product of two 64-bit integers is exact
wide                  a word of an op on 128-bit integers, or whether it is exact
fold                  combines the lanes of a vector
"""

from __future__ import annotations

from fusewright.codegen.builder import FunctionBuilder, Value
from fusewright.ir.op_table import OPS
from fusewright.loops.expressions import BOOL, INT, UINT, Expr

SCALAR_OPS = "fits", "leading_zeros", "libm", "wide"
"""These have no code for vectors."""

_OPCODES = {"add": "add", "subtract": "sub", "multiply": "mul", "right_shift": "ashr"}


def emit_operation(builder: FunctionBuilder, x: Expr, operands: list[Value]) -> Value:
    if x.op in SCALAR_OPS and (lanes := max(each.lanes for each in operands)) > 1:
        return _lane_by_lane(builder, x, operands, lanes)
    match x.op:
        case "constant":
            return builder.constant(x.detail, x.dtype)
        case "sum":
            return _sum(builder, x.detail, operands)
        case "bounded":
            return operands[0]
        case "cast" | "narrowed":
            return builder.cast(operands[0], x.dtype)
        case "whole":
            is_rounded = x.detail != "trunc"
            return builder.cast(
                builder.apply(OPS[x.detail], *operands) if is_rounded else operands[0], INT
            )
        case "bitcast":
            return builder.bitcast(operands[0], x.dtype)
        case "intrinsic":
            return builder.intrinsic(x.detail, *operands)
        case "leading_zeros":
            return builder.call("llvm.ctlz.i64", INT, 1, operands[0], builder.constant(False, BOOL))
        case "libm":
            return _libm(builder, x.detail, operands)
        case "fits":
            return _fits(builder, x.detail, "i64", *(each.ref for each in operands))
        case "wide":
            return _wide(builder, x.detail[0], x.detail[1], operands)
        case "fold":
            return _fold(builder, x.detail, operands[0])
        case "floor_divide" | "remainder" if x.dtype is INT and all(y.low >= 0 for y in x.operands):
            unsigned = (builder.cast(each, UINT) for each in operands)
            return builder.cast(builder.apply(OPS[x.op], *unsigned), INT)
    return builder.apply(OPS[x.op], *operands)


def _lane_by_lane(builder: FunctionBuilder, x: Expr, operands: list[Value], lanes: int) -> Value:
    rows = (
        [builder.shuffle(y, y, [at]) if y.lanes > 1 else y for y in operands] for at in range(lanes)
    )
    return vector_of(builder, [emit_operation(builder, x, row) for row in rows])


def vector_of(builder: FunctionBuilder, scalars: list[Value]) -> Value:
    if scalars[0].dtype.is_complex:
        real, imaginary = zip(*map(builder.parts, scalars), strict=True)
        return builder.join(vector_of(builder, list(real)), vector_of(builder, list(imaginary)))
    vector = Value("poison", scalars[0].dtype, len(scalars))
    for lane, scalar in enumerate(scalars):
        text = f"insertelement {vector.typed}, {scalar.typed}, i32 {lane}"
        vector = builder.value(vector.dtype, vector.lanes, text)
    return vector


def _sum(builder: FunctionBuilder, numbers: tuple[int, ...], terms: list[Value]) -> Value:
    total = None
    for term, factor in sorted(zip(terms, numbers[1:], strict=True), key=lambda pair: pair[1] < 0):
        opcode = "sub" if factor < 0 and total else "add"
        if (factor := -factor if opcode == "sub" else factor) != 1:
            term = builder.instruction("mul", term, factor)
        total = builder.instruction(opcode, total, term) if total else term
    assert total
    return builder.instruction("add", total, numbers[0]) if numbers[0] else total


def _libm(builder: FunctionBuilder, name: str, operands: list[Value]) -> Value:
    """As `nobuiltin`, since LLVM would turn `pow(10, x)` into a function with other last bits."""
    callee = f"{operands[0].type} @{name}"
    types = ", ".join(x.type for x in operands)
    builder.module.declare(f"declare {callee}({types}) nounwind willreturn nobuiltin memory(none)")
    return builder.value(
        operands[0].dtype, 1, f"call {callee}({', '.join(x.typed for x in operands)})"
    )


def _fits(builder: FunctionBuilder, name: str, kind: str, left: str, right: str) -> Value:
    callee = f"{{{kind}, i1}} @llvm.s{_OPCODES[name]}.with.overflow.{kind}"
    builder.module.declare(f"declare {callee}({kind}, {kind})")
    pair = builder.assign(f"call {callee}({kind} {left}, {kind} {right})")
    overflows = builder.value(BOOL, 1, f"extractvalue {{{kind}, i1}} {pair}, 1")
    return builder.instruction("xor", overflows, True)


def _wide(builder: FunctionBuilder, name: str, part: str, words: list[Value]) -> Value:
    def joined(low: Value, high: Value) -> str:
        lower, upper = (builder.assign(f"zext {x.typed} to i128") for x in (low, high))
        return builder.assign(f"or i128 {lower}, {builder.assign(f'shl i128 {upper}, 64')}")

    left, right = joined(*words[:2]), joined(*words[2:])
    if part == "fits":
        return _fits(builder, name, "i128", left, right)
    result = builder.assign(f"{_OPCODES[name]} i128 {left}, {right}")
    if part == "high":
        result = builder.assign(f"lshr i128 {result}, 64")
    return builder.value(INT, 1, f"trunc i128 {result} to i64")


def _fold(builder: FunctionBuilder, name: str, vector: Value) -> Value:
    if name == "bitwise_or" and vector.dtype is BOOL:
        return builder.any(vector)
    while (half := vector.lanes // 2) > 0:
        halves = (builder.shuffle(vector, vector, range(at, at + half)) for at in (0, half))
        vector = builder.apply(OPS[name], *halves)
    return vector
