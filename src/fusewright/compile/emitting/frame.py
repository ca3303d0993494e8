"""The memory of one call, and the table of the runtime's functions that work on it.

A *frame* is an array of 8-byte words. It starts with the numbers that the caller gives, and the
constants and the room for other values follow. Before its start, at negative positions, lie the
Python objects that the call owns, of which the first are the arguments.

A call of the runtime is a row in a table, with positions in the frame as its operands. So LLVM is
given one instruction for each *batch* of consecutive calls, and not dozens for each. That keeps a
model's thousand steps quick to compile, and most short programs have the very same code.
`runtime/native/calls.ll` says what the operands are.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass

from fusewright.compile.kernels.families import Family
from fusewright.ir import Scalar

CALLS = (
    "allocate",
    "ask",
    "box",
    "call",
    "expect",
    "finish",
    "launch",
    "measure",
    "move",
    "poll",
    "release",
    "scalar",
    "tick",
    "view",
)

_END = -1


@dataclass(frozen=True, eq=False, slots=True)
class Python:
    value: object


Constant = int | Python | Family | Scalar
"""What a word starts as: an integer, an address, or one of the fusion's `byte_strides`."""


class Frame:
    def __init__(self, number_words: int, argument_count: int) -> None:
        self.number_words, self.object_count = number_words, argument_count
        self.constants: list[Constant] = []
        self._positions: dict[Hashable, int] = {}
        self._batches: list[list[tuple[str, tuple[int, ...]]]] = [[]]

    def reserve(self, count: int = 1) -> int:
        """The position of the first of some new words."""
        self.constants += [0] * count
        return self.number_words + len(self.constants) - count

    def constant(self, value: Constant) -> int:
        key = (id(value.value),) if isinstance(value, Python) else value
        if key not in self._positions:
            self._positions[key] = self.reserve()
            self.constants[-1] = value
        return self._positions[key]

    def python(self, value: object) -> int:
        return self.constant(Python(value))

    def new_object(self) -> int:
        self.object_count += 1
        return -self.object_count

    def add(self, call: str, *operands: int) -> None:
        self._batches[-1].append((call, operands))

    def end_batch(self) -> int | None:
        """The number of the batch, or None if it has no call."""
        if not self._batches[-1]:
            return None
        self._batches.append([])
        return len(self._batches) - 2

    def table(self) -> list[int]:
        """Where each batch starts, and then the batches. Each comes without ticks and with."""
        forms = [
            _rows(batch, is_timed) for batch in self._batches[:-1] for is_timed in (False, True)
        ]
        starts = itertools.accumulate(map(len, forms[:-1]), initial=len(forms))
        return [*starts, *itertools.chain(*forms)]


def _rows(batch: list[tuple[str, tuple[int, ...]]], is_timed: bool) -> list[int]:
    kept = ((call, operands) for call, operands in batch if is_timed or call != "tick")
    return [*(x for call, each in kept for x in (CALLS.index(call), len(each), *each)), _END]
