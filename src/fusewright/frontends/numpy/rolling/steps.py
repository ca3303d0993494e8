"""A tape as arrays, so that all the iterations of a loop can be looked at together."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from fusewright.frontends.numpy.record.cuts import put
from fusewright.frontends.numpy.record.journal import RESULTS, Kind, Op
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.tape import Tape, is_barrier
from fusewright.ir import DType, ops
from fusewright.ir.core.dtypes import Array
from fusewright.ir.products import has_kernel

BARRIER = 0
"""The token of a step that cannot be in a loop."""

_MAX_PRODUCT_TERMS = 2**15


class Steps:
    """A *place* is an op's position, or `~i` for input `i`."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self._kinds = np.array(tape.tokens, np.int32)
        self._operands = np.array(tape.operands, np.int32)
        self._operand_counts = self.per_op([kind.operand_count for kind in tape.kinds])
        self._first_operands = _starts(self._operand_counts)
        self._first_numbers = _starts(self.per_op([kind.number_count for kind in tape.kinds]))

        self.tokens = np.where(
            self.per_op(list(map(is_barrier, tape.kinds))), BARRIER, self._kinds + 1
        )
        """Equal for ops that one place in the user's code recorded alike."""
        items = np.flatnonzero(self.are(list.__getitem__))
        self.tokens[items[self.tokens[self.operands(items, 0)] == BARRIER]] = BARRIER

    def per_op(self, per_kind: list[Any]) -> Array:
        return np.array(per_kind)[self._kinds]

    def are(self, *functions: Any) -> Array:
        return self.per_op([kind.pattern[0] in functions for kind in self.tape.kinds])

    @functools.cached_property
    def last_uses(self) -> Array:
        """For each op, the last that reads its result, or else itself."""
        last = np.arange(len(self.tokens), dtype=np.int32)
        readers, is_op = np.repeat(last, self._operand_counts), self._operands >= 0
        np.maximum.at(last, self._operands[is_op], readers[is_op])
        return last

    @functools.cached_property
    def alive(self) -> Array:
        """Before each op, how many earlier results are still to be used."""
        # A list of results cannot be carried, so it counts for many.
        weights = self.per_op([1000 if kind.result is RESULTS else 1 for kind in self.tape.kinds])
        return _starts(weights - np.bincount(self.last_uses, weights, len(weights)).astype(int))

    # One op.

    def op(self, at: int) -> Op:
        return self.tape.op_from(at, int(self._first_operands[at]), int(self._first_numbers[at]))

    def kind(self, at: int) -> Kind:
        return self.tape.kinds[self.tape.tokens[at]]

    def function(self, at: int) -> Any:
        return self.kind(at).pattern[0]

    def shape(self, place: int) -> tuple[int, ...]:
        return self.tape.value(place).shape

    def is_large_product(self, at: int) -> bool:
        """Of a matmul: whether it has two matrices, and enough terms to repay tiling."""
        left, right = map(self.shape, self.op(at).operands)
        if min(len(left), len(right)) == 1 or 1 in (left[-2], right[-1]):
            return False
        terms = math.prod(left) * right[-1], math.prod(right) * left[-2]
        return any(count > _MAX_PRODUCT_TERMS for count in terms)

    def is_hosted(self, at: int) -> bool:
        """Whether it runs in Python, or names a result of an op that does."""
        if (function := self.function(at)) is list.__getitem__:
            return self.is_hosted(self.op(at).operands[0])
        if function is ops.matmul and not has_kernel(DType.of(self.kind(at).result.dtype)):
            return self.is_large_product(at)
        return function in (ops.host_call, ops.scatter)

    def starts_block(self, at: int) -> bool:
        """A host op is alone in its block. A computed position reaches one as a number."""
        if self.function(at) is list.__getitem__:
            return False
        return has_computed_position(self.kind(at)) or self.is_hosted(at) or self.is_hosted(at - 1)

    def measured(self, at: int) -> list[Size]:
        """The measured sizes among an op's numbers and shapes."""
        tape, op = self.tape, self.op(at)
        given: list[Any] = [
            size for place in (at, *op.operands) for size in tape.value(place).shape
        ]
        given += map(tape.numbers.__getitem__, op.numbers)
        return [x for x in given if isinstance(x, Size) and x.is_measured]

    # Many ops of one kind.

    def operands(self, places: Array, slot: int) -> Array:
        return np.asarray(self._operands[self._first_operands[places] + slot], np.int64)

    def numbers(self, places: Array, slot: int) -> list[Any]:
        return list(self._numbers[self._first_numbers[places] + slot].tolist())

    def shapes(self, places: Array) -> list[tuple[int, ...]]:
        return list(self._shapes[places].tolist())

    @functools.cached_property
    def _numbers(self) -> Array:
        return np.fromiter(self.tape.numbers, object, len(self.tape.numbers))

    @functools.cached_property
    def _shapes(self) -> Array:
        shapes = [*self.tape.shapes, *(value.shape for value, _ in reversed(self.tape.inputs))]
        return np.fromiter(shapes, object)


def has_computed_position(kind: Kind) -> bool:
    return kind.pattern[0] is put and kind.operand_count > 2


def _starts(counts: Array) -> Array:
    return np.concatenate([[0], np.cumsum(counts)])
