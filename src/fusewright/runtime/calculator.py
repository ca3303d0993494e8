"""The integer work of a call's guards, as data that `calculator.ll` interprets.

A *calculation* reads sizes, strides and numbers from Python's objects, computes `Scalar`s of them,
checks the assumptions of a `ShapeEnv`, and packs the numbers that a program takes. In a routine,
`evaluate(code, constants, *objects)` gives those bytes. It gives None if an assumption fails, or if
an integer overflows 64 bits.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from enum import IntEnum, auto
from typing import NamedTuple

from fusewright.ir.core.dtypes import DType, Number
from fusewright.ir.core.scalar import Scalar, ScalarOp, words, words_of
from fusewright.ir.core.shapes import ShapeEnv


class Opcode(IntEnum):
    """An instruction has two fields, `a` and `b`. Its result is named by its own position."""

    # `a` is the position of an object.
    EXTENT = auto()  # Along the axis `b`.
    STRIDE = auto()
    IS_CONTIGUOUS = auto()
    INTEGER = auto()
    FLOAT = auto()
    # `a` and `b` are results.
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    LEAST = auto()
    GREATEST = auto()
    REQUIRE_EQUAL = auto()
    # `a` is a result.
    REQUIRE_VALUE = auto()  # This and the next two compare it with the number `b`.
    REQUIRE_ABOVE = auto()
    REQUIRE_AT_MOST = auto()
    TO_DOUBLE = auto()
    TO_SINGLE = auto()
    STORE = auto()  # As the word `b` of the numbers.
    # The rest.
    CONSTANT = auto()  # `b`
    COPY = auto()  # The element of the array `a`: `b % 256` bytes, to the word `b // 256`.


OPCODES = {opcode.name: opcode.value for opcode in Opcode}

_ARITHMETIC = {
    "+": Opcode.ADD,
    "-": Opcode.SUBTRACT,
    "*": Opcode.MULTIPLY,
    "//": Opcode.DIVIDE,
    "min": Opcode.LEAST,
    "max": Opcode.GREATEST,
}
_FIRST_OBJECT = 2  # The code and the constants come before.


class Source(NamedTuple):
    """How an integer is read from the object that has some name. Its type is guarded already."""

    opcode: Opcode
    name: str
    axis: int = 0


class Calculation:
    def __init__(self, sources: Mapping[Scalar, Source]) -> None:
        self.objects: dict[str, int] = {}
        """The names of those that it takes, in order."""
        self._sources = sources
        self._code: list[int] = []
        self._words: list[int] = []
        self._results: dict[Scalar, int] = {}
        self._stores = False

    def finish(self) -> tuple[bytes, bytes]:
        """The code, and the numbers with only the constants filled in."""
        code = len(self._code) // 3, 8 * len(self._words) * self._stores, *self._code
        return struct.pack(f"{len(code)}q", *code), struct.pack(
            f"{len(self._words)}q", *self._words
        )

    def require(self, shapes: ShapeEnv) -> None:
        """Most assumptions compare a size with a constant, which the instruction then holds."""
        for one, other in shapes.equalities:
            if other.value == 0 and (sides := _difference(one)):
                one, other = sides
            if other.value is None:
                self._emit(Opcode.REQUIRE_EQUAL, self._result(one), self._result(other))
            else:
                self._emit(Opcode.REQUIRE_VALUE, self._result(one), int(other.value))
        for size, is_positive in shapes.signs.items():
            bound = 0
            if (sides := _difference(size)) and sides[1].value is not None:
                size, bound = sides[0], int(sides[1].value)
            opcode = Opcode.REQUIRE_ABOVE if is_positive else Opcode.REQUIRE_AT_MOST
            self._emit(opcode, self._result(size), bound)

    # Each of these adds one number.

    def add_constant(self, value: Number, dtype: DType) -> None:
        self._words += words(value, dtype)

    def add_size(self, size: Scalar, dtype: DType) -> None:
        """As a float32, a float64, or an integer type that holds it."""
        result = self._result(size)
        self._store(self._emit(Opcode.TO_DOUBLE, result) if dtype.is_float else result, dtype)

    def add_float(self, name: str, dtype: DType) -> None:
        """As a float32 or a float64."""
        self._store(self._emit(Opcode.FLOAT, self._object(name)), dtype)

    def add_element(self, name: str, dtype: DType) -> None:
        """That of an array with no axes, which has this dtype. An integer has 64 bits."""
        itemsize = 8 if dtype.kind in "iu" else dtype.itemsize
        self._emit(Opcode.COPY, self._object(name), 256 * len(self._words) + itemsize)
        self._words += [0] * words_of(dtype)
        self._stores = True

    def _store(self, result: int, dtype: DType) -> None:
        if dtype is DType.FLOAT32:
            result = self._emit(Opcode.TO_SINGLE, result)
        self._emit(Opcode.STORE, result, len(self._words))
        self._words.append(0)
        self._stores = True

    def _result(self, scalar: Scalar) -> int:
        results, pending = self._results, [scalar]
        while pending:
            if (each := pending.pop()) in results:
                continue
            op = each.definition
            if each.value is not None:
                results[each] = self._emit(Opcode.CONSTANT, 0, int(each.value))
            elif not isinstance(op, ScalarOp):
                opcode, name, axis = self._sources[each]
                results[each] = self._emit(opcode, self._object(name), axis)
            elif op.left in results and op.right in results:
                operands = results[op.left], results[op.right]
                results[each] = self._emit(_ARITHMETIC[op.symbol], *operands)
            else:
                pending += each, op.right, op.left
        return results[scalar]

    def _object(self, name: str) -> int:
        return _FIRST_OBJECT + self.objects.setdefault(name, len(self.objects))

    def _emit(self, opcode: Opcode, a: int, b: int = 0) -> int:
        self._code += opcode, a, b
        return len(self._code) // 3 - 1


def _difference(size: Scalar) -> tuple[Scalar, Scalar] | None:
    op = size.definition
    return (op.left, op.right) if isinstance(op, ScalarOp) and op.symbol == "-" else None
