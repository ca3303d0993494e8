"""How a tape is stored: a few flat lists, so that an op which repeats costs next to nothing.

An op is a function that adds to a fusion, and its arguments. It is kept in three parts. For
`x[2:5] * 0.5`:

    pattern                                     operands    numbers
    cut(f32[n], (Window(i64, 1, i64),))         ~0          2, 3
    elementwise("multiply", f32[n], f32)        0           0.5

An operand is the position of an op, or `~i` for input `i`. Each pattern is stored once for each
place in the user's code that records it, and an op has only its *token*. The patterns and the
operands are the same for all bounds, sizes and factors, and are the key under which the compiled
program is cached. What stays in them is axes, small steps, layouts, and which extents are 1.
A number may be a `Size` or a `Variable`, whose value the cache entry gives at each call.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from types import CodeType
from typing import Any, NamedTuple, cast

import numpy as np

from fusewright import budget
from fusewright.analysis import costs
from fusewright.frontends.numpy.abandon import Abandon, PastLimit
from fusewright.frontends.numpy.record.measures import Measures
from fusewright.frontends.numpy.record.quantities import Quantities
from fusewright.frontends.numpy.record.sizes import Size, examples
from fusewright.frontends.numpy.record.symbols import example_number
from fusewright.ir import ops
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.ir.core.dtypes import DType, Number
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.layout import Layout
from fusewright.ir.core.nodes import Val
from fusewright.ir.core.places import Place
from fusewright.runtime import interrupts

MAX_OPS = 200_000

Site = tuple[CodeType, int] | None  # With the offset of an instruction. Each call has a new one.
Shape = tuple[int, ...]


class Placeholder(Enum):
    FUSION = "the fusion that is being built"

    __hash__ = object.__hash__


@dataclass(frozen=True, slots=True, eq=False)
class Form:
    """All that a pattern knows of a value. `form_of` makes equal ones identical."""

    dtype: np.dtype[Any]
    units: tuple[bool, ...] | None
    """Which extents are 1. None for a lifted scalar."""


form_of = functools.cache(Form)

RESULTS = Form(np.dtype(object), ())
"""That of an op which gives a list of tensors, or nothing."""


class Value:
    """An immutable tensor, or a lifted scalar, with its shape."""

    __slots__ = ("counts", "dtype", "form", "is_lifted", "ref", "shape")

    def __init__(self, ref: Any, shape: Shape, form: Form) -> None:
        self.ref = ref  # As an operand. For a lifted scalar, the number.
        self.shape, self.form, self.dtype = shape, form, form.dtype
        self.is_lifted = form.units is None
        self.counts = False  # Whether it is 0, 1, 2 and so on along one axis, the others being 1.


Pattern = tuple[Any, ...]
"""A function and its arguments, with a `Form` in place of each value."""


class HostPattern(NamedTuple):
    """The pattern of a host op."""

    function: Callable[..., Any]
    fusion: Placeholder
    name: str
    callee: Any
    operands: tuple[Form, ...]
    results: tuple[Any, ...]


class Kind(NamedTuple):
    """What the ops that have one token share."""

    pattern: Pattern
    result: Form
    operand_count: int
    number_count: int

    @property
    def function(self) -> Any:
        return self.pattern[0]

    @property
    def host_call(self) -> HostPattern | None:
        return HostPattern(*self.pattern) if self.pattern[0] is ops.host_call else None


class Op(NamedTuple):
    kind: Kind
    operands: list[int]
    numbers: range
    """Their positions."""


@dataclass(slots=True)
class Builder:
    """A fusion, what each op so far has made in it, and the value of each of its arguments."""

    fusion: Fusion = field(default_factory=Fusion)
    inputs: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    given: dict[Any, Any] = field(default_factory=dict)

    def node(self, ref: int) -> Any:
        return self.results[ref] if ref >= 0 else self.inputs[~ref]


class Journal:
    def __init__(self) -> None:
        self.inputs: list[tuple[Value, Layout]] = []
        self.arrays: list[NDArray] = []
        self.input_names: list[str] = []  # The cache entry's variable for each of the arrays.
        self.kinds: list[Kind] = []  # By token.
        self.sites: list[Site] = []  # By token.
        self.site: Site = None  # The place in the user's code of the call being recorded.
        self.review: Callable[[Any], int] = _refuse_length
        """Called when the tape reaches the length `next_check_at`. Gives the next, or raises."""
        self._tokens: dict[Hashable, int] = {}
        self._spans: dict[int, list[Hashable]] = {}
        self._last_site: Site = None
        self._span: Hashable = None
        self._in_call: dict[int, int] = {}
        self._measures = Measures(Quantities(), [])
        self.tokens: list[int] = []
        self.shapes: list[Shape] = []
        self.operands: list[int] = []
        self.numbers: list[Any] = []
        self.next_check_at = MAX_OPS
        self._starts = [(0, 0)]

    # Writing.

    def input(self, array: NDArray, name: str, shape: Shape | None = None) -> Value:
        element_type(array.dtype)
        form = form_of(array.dtype, tuple([n == 1 for n in array.shape]))
        value = Value(~len(self.arrays), shape or array.shape, form)
        self.inputs.append((value, Layout.of(array)))
        self.arrays.append(array)
        self.input_names.append(name)
        return value

    def record(self, shape: Shape, dtype: np.dtype[Any], *entry: Any) -> Value:
        return self._append(shape, form_of(dtype, tuple([n == 1 for n in shape])), entry)

    def append(self, *entry: Any) -> Value:
        """Record an op that gives no single tensor."""
        return self._append((), RESULTS, entry)

    def add(
        self, shape: Shape, form: Form, pattern: Pattern, operands: list[int], numbers: list[Any]
    ) -> Value:
        """Record an op that is already in its three parts."""
        if (site := self.site) is not self._last_site:
            self._last_site, self._in_call = site, {}
            self._span = site and self.span_of(*site)
        token = self._tokens.setdefault((self._span, pattern, form), count := len(self.kinds))
        earlier = self._in_call.get(token, 0)
        self._in_call[token] = earlier + 1
        if earlier:  # What one call repeats is not a loop.
            token = self._tokens.setdefault((token, earlier), count)
        if token == count:
            self.kinds.append(Kind(pattern, form, len(operands), len(numbers)))
            self.sites.append(site)
        self.operands += operands
        self.numbers += numbers
        self.shapes.append(shape)
        self.tokens.append(token)
        if (length := len(self.tokens)) > self.next_check_at:
            self.next_check_at = self.review(self)
        return Value(length - 1, shape, form)

    def _append(self, shape: Shape, form: Form, entry: tuple[Any, ...]) -> Value:
        operands: list[int] = []
        numbers: list[Any] = []
        return self.add(shape, form, self._strip(entry, operands, numbers), operands, numbers)

    def finish(self, table: Quantities) -> None:
        """Make the last assumptions."""
        self._measures = Measures(table, self.numbers)

    @property
    def place(self) -> Hashable:
        """That of the `site` in the source."""
        return self.site and self.span_of(*self.site)

    def span_of(self, code: CodeType, offset: int) -> Hashable:
        """In the source. The offset itself moves once Python has specialized the instruction."""
        if id(code) not in self._spans:
            self._spans[id(code)] = [(id(code), *span) for span in code.co_positions()]
        return self._spans[id(code)][offset // 2]

    def _strip(self, parts: tuple[Any, ...], operands: list[int], numbers: list[Any]) -> Pattern:
        found = []
        for part in parts:
            if type(part) is Value:
                (numbers if part.is_lifted else operands).append(part.ref)
                part = part.form
            elif isinstance(part, tuple):
                part = self._strip(part, operands, numbers)
            elif type(part) is Size:
                part = int(part)
            found.append(part)
        return tuple.__new__(type(parts), found)

    # Reading.

    def op(self, at: int) -> Op:
        starts = self._starts
        for token in self.tokens[len(starts) - 1 : at]:
            kind, last = self.kinds[token], starts[-1]
            starts.append((last[0] + kind.operand_count, last[1] + kind.number_count))
        kind, (first_operand, first_number) = self.kinds[self.tokens[at]], starts[at]
        operands = self.operands[first_operand : first_operand + kind.operand_count]
        return Op(kind, operands, range(first_number, first_number + kind.number_count))

    def value(self, ref: int) -> Value:
        if ref < 0:
            return self.inputs[~ref][0]
        return Value(ref, self.shapes[ref], self.kinds[self.tokens[ref]].result)

    def places(self, at: int) -> tuple[Place, ...]:
        """The lines of the expression that an op was recorded for."""
        if not (site := self.sites[self.tokens[at]]):
            return ()
        _, first, last, *_ = cast(Any, self.span_of(*site))
        lines = range(first, last + 1) if first else ()
        return tuple([Place(site[0].co_filename, line) for line in lines])

    def size_of(self, ref: int) -> int:
        return math.prod(examples(self.value(ref).shape))

    def scalars(self) -> list[tuple[Any, DType]]:
        """The number and the type of each scalar argument of the fusion."""
        by_token = {token: _lifted_types(self.kinds[token].pattern) for token in set(self.tokens)}
        dtypes = (dtype for token in self.tokens for dtype in by_token[token])
        lifted = enumerate(zip(self.numbers, dtypes, strict=True))
        return [
            *((number, DType.INT64) for number in self._measures.arguments),
            *(pair for at, pair in lifted if at not in self._measures.places),
        ]

    @property
    def input_values(self) -> list[Any]:
        """For each argument of the fusion, its array or its number in the call that was traced."""
        return [*self.arrays, *(_example_as(*pair) for pair in self.scalars())]

    def key(self) -> Hashable:
        patterns = tuple([self.kinds[token].pattern for token in self.tokens])
        inputs = tuple((value.dtype, layout) for value, layout in self.inputs)
        operands = tuple(self.operands)
        return inputs, patterns, operands, self._measures.key()

    def build(self) -> Fusion:
        budget.spend(budget.OP * len(self.tokens))
        return self.extend(Builder(), self._measures)

    def extend(self, builder: Builder, measures: Measures | None = None) -> Fusion:
        """Add to a fusion the inputs and the ops that it lacks."""
        fusion, known = builder.fusion, len(builder.inputs)
        for (value, layout), array in zip(self.inputs[known:], self.arrays[known:], strict=True):
            builder.inputs.append(fusion.add_tensor_input(element_type(value.dtype), layout))
            builder.given[builder.inputs[-1]] = array
        computed = measures.build(fusion) if measures else {}

        def lift(positions: Iterator[int], dtype: DType) -> Val:
            if (at := next(positions)) in computed:
                return computed[at]
            scalar = fusion.add_scalar_input(dtype)
            builder.given[scalar] = _example_as(self.numbers[at], dtype)
            return scalar

        for op in map(self.op, range(len(builder.results), len(self.tokens))):
            pattern, fusion.places = op.kind.pattern, self.places(len(builder.results))
            operands = map(builder.node, op.operands)
            function, *rest = fill(
                pattern, operands, functools.partial(lift, iter(op.numbers)), fusion
            )
            builder.results.append(function(*rest))
        fusion.places = ()
        return fusion


def fill(
    pattern: Pattern, operands: Iterator[Any], lift: Callable[[DType], Any], fusion: Fusion
) -> tuple[Any, ...]:
    """The function and its arguments. `lift` gives what stands for the next number."""

    def filled(part: Any) -> Any:
        if type(part) is Form:
            return lift(element_type(part.dtype)) if part.units is None else next(operands)
        if type(part) is Placeholder:
            return fusion
        return fill(part, operands, lift, fusion) if isinstance(part, tuple) else part

    return tuple.__new__(type(pattern), map(filled, pattern))


def _lifted_types(pattern: Pattern) -> list[DType]:
    found = []
    for part in pattern:
        if type(part) is Form and part.units is None:
            found.append(element_type(part.dtype))
        elif isinstance(part, tuple):
            found += _lifted_types(part)
    return found


def _example_as(number: Any, dtype: DType) -> Number:
    if type(number) is Size and dtype.is_float:
        return float(dtype.numpy.type(float(number.example)))
    return cast(Number, example_number(number))


def is_small_part(part: Shape, whole: Shape) -> bool:
    return (size := math.prod(whole)) > costs.LARGE and size > costs.SMALL_SHARE * math.prod(part)


def too_long() -> PastLimit:
    return PastLimit(f"is past the limit of {MAX_OPS:,} ops")


def _refuse_length(journal: Journal) -> int:
    raise too_long()


@functools.cache
def element_type(dtype: np.dtype[Any]) -> DType:
    with interrupts.suppress(ValueError):
        return DType.of(dtype)
    raise Abandon(f"computes with the unsupported dtype {dtype}")
