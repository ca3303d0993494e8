"""Arithmetic on sizes as LLVM IR, and the code that works out a kernel's numbers.

A kernel comes with two functions of its symbols, which lie in 8-byte words:

    i1 suits(ptr symbols)
    void describe(ptr symbols, ptr sizes, ptr slots)

`describe` fills the kernel's scalar slots. The sizes are the bytes of workspace, and then for each
phase its tasks, its nanoseconds of work and its bytes of scratch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from fusewright.codegen.builder import FunctionBuilder, Module, Value
from fusewright.codegen.scopes import INDEX, Scopes
from fusewright.ir import DType, Scalar
from fusewright.ir.core.scalar import ARITHMETIC, ScalarOp, words, words_of

Words = Sequence[Value]
"""A scalar as it lies in a kernel's parameters."""

_OPCODES = {"+": "add", "-": "sub", "*": "mul"}


def number(value: int, dtype: DType = INDEX) -> Value:
    half = 1 << dtype.bits - 1
    return Value(str((value + half) % (2 * half) - half), dtype)


def floor_divide(builder: FunctionBuilder, numerator: Value, positive: Value) -> Value:
    """For a negative n, the floor is ~(~n / positive)."""
    sign = builder.instruction("ashr", numerator, numerator.dtype.bits - 1)
    magnitude = builder.instruction("xor", numerator, sign)
    return builder.instruction("xor", builder.instruction("udiv", magnitude, positive), sign)


class SizeCode:
    """Each operation is written once, and outside the loops that it does not vary with."""

    def __init__(self, builder: FunctionBuilder, scopes: Scopes) -> None:
        self._builder, self._scopes = builder, scopes

    def apply(self, symbol: str, left: Value, right: Value) -> Value:
        """One of the `ARITHMETIC` operators."""
        builder = self._builder
        if "%" not in left.ref + right.ref:
            return number(ARITHMETIC[symbol](int(left.ref), int(right.ref)))

        def emit() -> Value:
            if symbol in _OPCODES:
                return builder.instruction(_OPCODES[symbol], left, right)
            if symbol in ("min", "max"):
                return builder.intrinsic(f"llvm.s{symbol}", left, right)
            if symbol == "broadcast":
                return builder.select(builder.compare("eq", left, 1), right, left)
            is_known = "%" not in right.ref
            divisor = number(max(int(right.ref), 1)) if is_known else None
            divisor = divisor or builder.intrinsic("llvm.smax", right, 1)
            if symbol == "//":
                return floor_divide(builder, left, divisor)
            before = floor_divide(builder, builder.instruction("sub", left, 1), divisor)
            return builder.instruction("add", before, 1)

        return self._scopes.once(symbol, [left, right], emit)

    def evaluator(self, given: Callable[[Scalar], Words | None]) -> Callable[[Scalar], Words]:
        """`given` has the symbols. The evaluator remembers, so it must not outlive its scope."""
        known: dict[Scalar, Words] = {}

        def evaluate(scalar: Scalar) -> Words:
            pending = [scalar]
            while pending:
                if (each := pending.pop()) in known:
                    continue
                if found := given(each):
                    known[each] = found
                elif each.value is not None:
                    known[each] = [number(word) for word in words(each.value, each.dtype)]
                elif not isinstance(op := each.definition, ScalarOp):
                    raise KeyError(each)
                elif op.left in known and op.right in known:
                    known[each] = [self.apply(op.symbol, known[op.left][0], known[op.right][0])]
                else:
                    pending += [each, op.right, op.left]
            return known[scalar]

        return evaluate


def add_description(
    module: Module,
    symbols: Sequence[Scalar],
    signs: Iterable[tuple[Scalar, bool]],
    sizes: Sequence[Scalar],
    slots: Sequence[Scalar],
) -> None:
    """`signs` says which sizes must be positive for the kernel to suit, and which must not."""
    builder = module.function("zeroext i1 @suits(ptr %symbols)")
    evaluate, answer = _evaluator(builder, symbols), Value("true", DType.BOOL)
    for size, is_positive in signs:
        test = builder.compare("sgt" if is_positive else "sle", evaluate(size)[0], 0)
        answer = builder.instruction("and", answer, test)
    builder.line(f"ret {answer.typed}")

    builder = module.function("void @describe(ptr %symbols, ptr %sizes, ptr %slots)")
    evaluate = _evaluator(builder, symbols)
    for array, scalars in ("%sizes", sizes), ("%slots", slots):
        for at, word in enumerate(word for scalar in scalars for word in evaluate(scalar)):
            store_word(builder, array, at, word.typed)
    builder.line("ret void")


def places_of(symbols: Iterable[Scalar]) -> dict[Scalar, range]:
    """The words of each, if they are laid end to end."""
    places, start = {}, 0
    for symbol in symbols:
        places[symbol] = range(start, start := start + words_of(symbol.dtype))
    return places


def _evaluator(builder: FunctionBuilder, symbols: Sequence[Scalar]) -> Callable[[Scalar], Words]:
    places = places_of(symbols)
    return SizeCode(builder, Scopes(builder)).evaluator(
        lambda scalar: [load_word(builder, "%symbols", at) for at in places.get(scalar, ())]
    )


def store_word(builder: FunctionBuilder, array: str, at: int, typed: str) -> None:
    place = builder.assign(f"getelementptr i64, ptr {array}, i64 {at}")
    builder.line(f"store {typed}, ptr {place}")


def load_word(builder: FunctionBuilder, array: str, at: int) -> Value:
    place = builder.assign(f"getelementptr i64, ptr {array}, i64 {at}")
    return builder.value(INDEX, 1, f"load i64, ptr {place}")
