"""Writes LLVM instructions as text.

LLVM parses text faster than Python can build a tree of instruction objects, and llvmlite would
print such a tree to text anyway. So a value here is only its spelling and its type.
"""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fusewright.ir.core.dtypes import Constant, DType, Number
from fusewright.ir.op_table import ElementwiseOp
from fusewright.targets import Target

_ELEMENT_TYPES = {dtype: f"i{dtype.bits}" for dtype in DType} | {
    DType.BOOL: "i1",
    DType.FLOAT32: "float",
    DType.FLOAT64: "double",
}


def llvm_type(dtype: DType, lanes: int = 1) -> str:
    """The type of a value in registers.

    A bool is `i1` there, though a byte in memory. A 16-bit float is its bits. A complex value is a
    pair: all the real parts, and all the imaginary parts.
    """
    if dtype.is_complex:
        part = llvm_type(dtype.part, lanes)
        return f"{{{part}, {part}}}"
    element = _ELEMENT_TYPES[dtype]
    return element if lanes == 1 else f"<{lanes} x {element}>"


@dataclass(frozen=True, slots=True)
class Value:
    """A register or a constant: a scalar if `lanes` is 1, and otherwise a vector."""

    ref: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.ref}"

    @property
    def suffix(self) -> str:
        """The type as the name of an overloaded intrinsic spells it, such as `v16f32`."""
        element = llvm_type(self.dtype)
        element = element if element.startswith("i") else f"f{self.dtype.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"


def _literal(number: Constant, dtype: DType) -> str:
    if dtype is DType.BOOL:
        return "true" if number else "false"
    if dtype.is_complex:
        parts = (Value(_literal(x, dtype.part), dtype.part) for x in (number.real, number.imag))
        return f"{{{', '.join(part.typed for part in parts)}}}"
    if not dtype.is_float:
        half = 1 << (dtype.bits - 1)
        return str((int(number.real) + half) % (2 * half) - half)
    with np.errstate(over="ignore"):
        rounded = dtype.numpy.type(number)
    if dtype.is_half:
        return str(rounded.view(np.int16))
    # LLVM spells a float of either width with the bits of the equal double.
    return "0x" + struct.pack(">d", rounded).hex().upper()


class Declarations:
    """What a function needs of its module: the target, and a place for top-level text."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._declarations: dict[str, None] = {}

    def declare(self, text: str) -> None:
        """Add top-level text, such as `declare void @f()`, unless it is there already."""
        self._declarations[text] = None


@dataclass(slots=True)
class Place:
    """A stretch of a function that can still grow, and the block that it ends in."""

    block: str
    lines: list[str]


class Emitter(ABC):
    """Appends instructions to one function. It implements `fusewright.ir.op_table.builder.Builder`.

    The function starts in a block named `entry`. The caller ends each block, and writes the `ret`.
    """

    def __init__(self, module: Declarations, header: str) -> None:
        self.module = module
        self.header = header
        self._prologue: list[str] = []
        self.place = Place("entry", [])
        self._places = [self.place]
        self._names = 0

    # Text and control flow.

    def text(self) -> str:
        lines = (line for place in self._places for line in place.lines)
        return "\n".join([f"define {self.header} #0 {{", "entry:", *self._prologue, *lines, "}"])

    @property
    def block(self) -> str:
        return self.place.block

    def line(self, text: str) -> None:
        self.place.lines.append(f"  {text}")

    def assign(self, text: str) -> str:
        """Emit `%vN = text`, and return `%vN`."""
        self._names += 1
        ref = f"%v{self._names}"
        self.place.lines.append(f"  {ref} = {text}")
        return ref

    def value(self, dtype: DType, lanes: int, text: str) -> Value:
        return Value(self.assign(text), dtype, lanes)

    def new_label(self, hint: str) -> str:
        """A fresh block name, without the `%` that a use of it needs."""
        self._names += 1
        return f"{hint}.{self._names}"

    def start_block(self, label: str) -> None:
        self.place.lines.append(f"{label}:")
        self.place.block = label

    def continue_at(self, label: str) -> None:
        self.line(f"br label %{label}")
        self.start_block(label)

    def branch(self, test: Value, if_true: str, if_false: str, usually: bool | None = None) -> None:
        weights = {True: "i32 15, i32 1", False: "i32 1, i32 2000"}
        hint = "" if usually is None else f', !prof !{{!"branch_weights", {weights[usually]}}}'
        self.line(f"br {test.typed}, label %{if_true}, label %{if_false}{hint}")

    def leave_room(self) -> Place:
        """A place for code that is written later, but runs here."""
        room, self.place = self.place, Place(self.block, [])
        self._places.append(self.place)
        return room

    def at_entry(self, text: str) -> str:
        """As `assign`, but at the start of the function, so that it runs once for every use."""
        self._names += 1
        self._prologue.append(f"  %v{self._names} = {text}")
        return f"%v{self._names}"

    def call(self, name: str, dtype: DType, lanes: int, *arguments: Value) -> Value:
        """Declare and call an intrinsic, given its full name and the type of its result."""
        callee = f"{llvm_type(dtype, lanes)} @{name}"
        self.module.declare(f"declare {callee}({', '.join(x.type for x in arguments)})")
        return self.value(dtype, lanes, f"call {callee}({', '.join(x.typed for x in arguments)})")

    # Constants and lanes.

    def constant(self, number: Constant, dtype: DType, lanes: int = 1) -> Value:
        """`number` in every lane. An integer wraps, and a float is rounded, to fit `dtype`."""
        return self.splat(Value(_literal(number, dtype), dtype), lanes)

    def like(self, value: Value, number: Number) -> Value:
        return self.constant(number, value.dtype, value.lanes)

    def splat(self, value: Value, lanes: int) -> Value:
        """A scalar, copied to every lane. A value that has the lanes already is returned."""
        if value.lanes == lanes:
            return value
        assert value.lanes == 1, (value, lanes)
        if value.dtype.is_complex:
            return self._by_parts(lambda part: self.splat(part, lanes), value)
        if not value.ref.startswith("%"):
            return Value(f"splat ({value.typed})", value.dtype, lanes)
        vector = llvm_type(value.dtype, lanes)
        first = self.assign(f"insertelement {vector} poison, {value.typed}, i32 0")
        shuffle = f"{vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.value(value.dtype, lanes, f"shufflevector {shuffle}")

    def shuffle(self, first: Value, second: Value, picks: Sequence[int]) -> Value:
        """These lanes of two vectors that are laid end to end. One pick must be from `first`."""
        if first.dtype.is_complex:
            return self._by_parts(lambda one, other: self.shuffle(one, other, picks), first, second)
        if len(picks) == 1:
            return self.value(first.dtype, 1, f"extractelement {first.typed}, i32 {picks[0]}")
        order = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        text = f"shufflevector {first.typed}, {second.typed}, {order}"
        return self.value(first.dtype, len(picks), text)

    def any(self, mask: Value) -> Value:
        """A scalar bool: whether some lane of `mask` is true."""
        if mask.lanes == 1:
            return mask
        return self.call(f"llvm.vector.reduce.or.{mask.suffix}", DType.BOOL, 1, mask)

    def first_lane(self, mask: Value) -> Value:
        """The number of the first lane of `mask` that is true. One has to be."""
        return self.lowest_bit(self.bits(mask))

    def bits(self, mask: Value) -> Value:
        """An int64 with a bit for each lane."""
        bits = self.assign(f"bitcast {mask.typed} to i{mask.lanes}")
        text = f"zext i{mask.lanes} {bits} to i64" if mask.lanes < 64 else f"freeze i64 {bits}"
        return self.value(DType.INT64, 1, text)

    def lowest_bit(self, word: Value) -> Value:
        return self.call("llvm.cttz.i64", DType.INT64, 1, word, self.constant(True, DType.BOOL))

    def vector(self, *scalars: Value) -> Value:
        """With one of them in each lane."""
        if scalars[0].dtype.is_complex:
            return self._by_parts(self.vector, *scalars)
        vector = Value("poison", scalars[0].dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            text = f"insertelement {vector.typed}, {scalar.typed}, i32 {lane}"
            vector = self.value(vector.dtype, vector.lanes, text)
        return vector

    def _alike(self, *operands: Value | Number, lanes: int = 1) -> list[Value]:
        """The operands as values of one type, with the lanes of the widest."""
        values = [x for x in operands if isinstance(x, Value)]
        dtype = values[0].dtype
        assert all(x.dtype is dtype for x in values), values
        lanes = max(lanes, *(x.lanes for x in values))
        return [
            self.splat(x, lanes) if isinstance(x, Value) else self.constant(x, dtype, lanes)
            for x in operands
        ]

    # Complex values.

    def parts(self, value: Value) -> tuple[Value, Value]:
        real, imaginary = (
            self.value(value.dtype.part, value.lanes, f"extractvalue {value.typed}, {position}")
            for position in range(2)
        )
        return real, imaginary

    def join(self, real: Value, imaginary: Value) -> Value:
        real, imaginary = self._alike(real, imaginary)
        pair = Value("poison", DType(f"complex{2 * real.dtype.bits}"), real.lanes)
        for position, part in enumerate((real, imaginary)):
            text = f"insertvalue {pair.typed}, {part.typed}, {position}"
            pair = self.value(pair.dtype, pair.lanes, text)
        return pair

    def _by_parts(self, emit: Callable[..., Value], *values: Value) -> Value:
        return self.join(*map(emit, *map(self.parts, values)))

    # Elementwise operations.

    def apply(self, op: ElementwiseOp, *values: Value) -> Value:
        """Emit an op of the table. It may open new blocks."""
        lanes = max(value.lanes for value in values)
        result: Value = op.emit(self, *(self.splat(value, lanes) for value in values))
        return result

    def instruction(self, opcode: str, first: Value, *others: Value | Number) -> Value:
        operands = self._alike(first, *others)
        first = operands[0]
        refs = ", ".join(x.ref for x in operands)
        return self.value(first.dtype, first.lanes, f"{opcode} {first.type} {refs}")

    def intrinsic(self, name: str, first: Value, *others: Value | Number) -> Value:
        operands = self._alike(first, *others)
        first = operands[0]
        return self.call(f"{name}.{first.suffix}", first.dtype, first.lanes, *operands)

    def compare(self, predicate: str, left: Value, right: Value | Number) -> Value:
        left, right = self._alike(left, right)
        opcode = "fcmp" if left.dtype.is_float else "icmp"
        return self.value(DType.BOOL, left.lanes, f"{opcode} {predicate} {left.typed}, {right.ref}")

    def select(self, condition: Value, if_true: Value | Number, if_false: Value | Number) -> Value:
        if_true, if_false = self._alike(if_true, if_false, lanes=condition.lanes)
        if if_true.dtype.is_complex:
            return self._by_parts(lambda *parts: self.select(condition, *parts), if_true, if_false)
        operands = f"{self.splat(condition, if_true.lanes).typed}, {if_true.typed}"
        return self.value(if_true.dtype, if_true.lanes, f"select {operands}, {if_false.typed}")

    @abstractmethod
    def math(self, name: str, *operands: Value) -> Value:
        """A function of the math library, which is itself written with an emitter."""

    def bitcast(self, value: Value, dtype: DType) -> Value:
        return self._convert("bitcast", value, dtype)

    @abstractmethod
    def cast(self, value: Value, dtype: DType) -> Value:
        """NumPy's `astype`. A float outside an integer type's range gives an arbitrary integer."""

    def _convert(self, opcode: str, value: Value, dtype: DType) -> Value:
        result_type = llvm_type(dtype, value.lanes)
        if result_type == value.type:  # LLVM's integer types have no sign.
            return Value(value.ref, dtype, value.lanes)
        return self.value(dtype, value.lanes, f"{opcode} {value.typed} to {result_type}")
