"""The entries of a tape, taken apart so that those of different iterations can be compared."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterator
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from fusewright.frontends.numpy.extents import Extent, examples
from fusewright.frontends.numpy.tape import FUSION, Hint, Ref, Site, Tape, Value
from fusewright.ir import DType, Fusion, ops
from fusewright.ir.dtypes import Array, Number

BARRIER = 0
"""The token of a step that cannot be in a loop."""

WHOLE_VIEWS = {ops.reshape, ops.permute, ops.squeeze, ops.broadcast}
VIEWS = {*WHOLE_VIEWS, ops.slice_, ops.select, ops.expand, ops.restride}

_BARRIERS = ops.host_call, ops.scatter, Fusion.add_output, Fusion.add_write
_CHECKED = {*_BARRIERS, ops.matmul, list.__getitem__}

# A product of matrices with more terms than this is left to BLAS.
_MAX_PRODUCT_TERMS = 2**15


class Gap(Enum):
    OPERAND = "a tensor"
    HINT = "whether an update is small"

    __hash__ = object.__hash__


class Lifted(NamedTuple):
    dtype: DType


Pattern = tuple[Any, ...]
"""An entry with a `Gap` or a `Lifted` wherever it named another."""


class Steps:
    """Lists with an item for each op. An operand is an op's position, or `~i` for input `i`."""

    def __init__(self, tape: Tape) -> None:
        self.inputs: list[tuple[Any, str, Value]] = []
        self.patterns: list[Pattern] = []
        self.operands: list[tuple[int, ...]] = []
        self.numbers: list[tuple[Number | Extent, ...]] = []
        """One that follows the size of a host op's result is an `Extent`."""
        self.hints: dict[int, bool] = {}
        self.values: list[Value | None] = []
        self.tokens: list[int] = []
        """Equal for ops that one place in the user's code recorded alike."""

        self._tape = tape
        self._spans: dict[int, list[Hashable]] = {}
        # For each reference, what stands for it in a pattern, and its place or its number.
        self._named: dict[str, tuple[Any, Any]] = {}
        followed = {at: extent for extent in tape.extents for at in extent.positions}
        given = itertools.starmap(followed.get, enumerate(tape.input_values))
        named, names = self._named, iter(tape.input_names)
        lifted = {dtype: Lifted(dtype) for dtype in DType}
        tokens: dict[Hashable, tuple[int, Pattern]] = {}
        kinds: dict[int, int] = {}
        forms: dict[Hashable, int] = {}
        operands: list[int]
        numbers: list[Number]
        last_site, serial, span = None, 0, None
        for at, entry in enumerate(tape.entries):
            if entry[0] is Fusion.add_scalar_input:
                named[f"%{at}"] = lifted[entry[2]], next(given)
                continue
            site, value = tape.notes[at]
            is_input = entry[0] is Fusion.add_tensor_input
            place = ~len(self.inputs) if is_input else len(self.patterns)
            named[f"%{at}"] = Gap.OPERAND, place
            form = value and (value.dtype, *[n == 1 for n in value.shape])
            kinds[place] = kind = forms.setdefault(form, len(forms))
            if is_input and value:
                self.inputs.append((next(given), next(names), value))
                continue
            serial, span = (serial + 1, span) if site is last_site else (0, self._span(site))
            last_site, operands, numbers = site, [], []
            pattern, token = self._strip(entry, operands, numbers), BARRIER
            if entry[0] not in _CHECKED or not self._is_barrier(entry[0], operands):
                key = span, serial, pattern, kind, *map(kinds.__getitem__, operands)
                token, pattern = tokens.setdefault(key, (len(tokens) + 1, pattern))
            self.operands.append(tuple(operands))
            self.numbers.append(tuple(numbers))
            self.values.append(value)
            self.patterns.append(pattern)
            self.tokens.append(token)

    @functools.cached_property
    def last_uses(self) -> Array:
        """For each op, the last that reads its result, or else itself."""
        last = list(range(len(self.tokens)))
        for at, operands in enumerate(self.operands):
            for operand in operands:
                if operand >= 0:
                    last[operand] = at
        return np.array(last, np.intp)

    def value(self, place: int) -> Value | None:
        return self.values[place] if place >= 0 else self.inputs[~place][2]

    def shape(self, place: int) -> tuple[int, ...]:
        value = self.value(place)
        return examples(value.shape) if value else ()

    def extents(self, at: int) -> list[Extent]:
        """Those that an op's numbers and shapes hold."""
        values = filter(None, map(self.value, (at, *self.operands[at])))
        sizes = *self.numbers[at], *(size for value in values for size in value.shape)
        return [size for size in sizes if isinstance(size, Extent)]

    def _span(self, site: Site) -> Hashable:
        """In the source. The offset itself moves once Python has specialized the instruction."""
        if site is None:
            return None
        code, offset = site
        if id(code) not in self._spans:
            self._spans[id(code)] = [(id(code), span) for span in code.co_positions()]
        return self._spans[id(code)][offset // 2]

    def _strip(self, parts: tuple[Any, ...], operands: list[int], numbers: list[Number]) -> Pattern:
        found = []
        for part in parts:
            kind = type(part)
            if kind is Ref and part is not FUSION:
                part, meaning = self._named[part]
                (operands if type(part) is Gap else numbers).append(meaning)
            elif kind is Hint:
                self.hints[len(self.patterns)], part = self._tape.hints[part], Gap.HINT
            elif issubclass(kind, tuple):
                part = self._strip(part, operands, numbers)
            found.append(part)
        return tuple.__new__(type(parts), found)

    def _is_barrier(self, function: Any, operands: list[int]) -> bool:
        if function is ops.matmul:
            left, right = map(self.shape, operands)
            columns = right[-1] if right[1:] else 1
            has_vector = 1 in (math.prod(left[-2:-1]), columns)
            terms = max(math.prod(left) * columns, math.prod(right) * math.prod(left[-2:-1]))
            return not has_vector and terms > _MAX_PRODUCT_TERMS
        if function is list.__getitem__:
            return self.tokens[operands[0]] == BARRIER
        return function in _BARRIERS


def fill(pattern: Pattern, operands: Iterator[Ref], lift: Any, hint: Any) -> tuple[Any, ...]:
    """An entry again. `lift(dtype)` gives the next number's reference."""

    def filled(part: Any) -> Any:
        if type(part) is Gap:
            return next(operands) if part is Gap.OPERAND else hint
        if type(part) is Lifted:
            return lift(part.dtype)
        return fill(part, operands, lift, hint) if isinstance(part, tuple) else part

    return tuple.__new__(type(pattern), map(filled, pattern))
