"""A flat list of ops with every size and scalar lifted out, from which a `Fusion` is built.

An entry is a function that adds to a fusion, and its arguments. For `x[2:5] * 0.5`:

    %0 = add_tensor_input(f32, layout)
    %1 = add_scalar_input(i64)              2
    %2 = add_scalar_input(i64)              3
    %3 = slice_(%0, (Window(%1, 1, %2),))
    %4 = add_scalar_input(f32)              0.5
    %5 = elementwise("multiply", %3, %4)

The numbers on the right are kept apart. The entries are then the same for all bounds, sizes and
factors, and are the key under which the compiled program is cached. What stays in them is axes,
small steps, layouts, and which extents are 1, since those broadcast.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon, PastLimit
from fusewright.frontends.numpy.extents import Extent
from fusewright.ir import ops
from fusewright.ir.dtypes import Array as NDArray
from fusewright.ir.dtypes import DType, Number
from fusewright.ir.exprs import Part
from fusewright.ir.fusion import Fusion
from fusewright.ir.layout import Layout
from fusewright.ir.op_table import OPS
from fusewright.ir.reshape import plan_reshape
from fusewright.passes.assigning import LONGEST_FUSED

MAX_OPS = 200_000
MAX_TRACED_OPS = 1_000_000
"""Before its loops are rolled."""

_INDEX = np.dtype(np.int64)
_MAX_CONSTANT_STEP = 4
_MAX_COMPARED = 256
_LARGE = 2**12  # The elements past which going over an array costs more than a launch.

Site = tuple[CodeType, int] | None  # With the offset of an instruction. Each call has a new one.
Shape = tuple[int, ...]
Ranges = tuple[range | None, ...]  # For each axis, the positions kept, or None for all of them.


class Ref(str):
    """Names the result of an entry. As a string it hashes quickly, and equals no size or axis."""

    __slots__ = ()


class Hint(str):
    """Names what is known of an update's size, which is in the key only when it matters."""

    __slots__ = ()


FUSION = Ref("%fusion")
_LIFTED = {dtype: (Fusion.add_scalar_input, FUSION, dtype) for dtype in DType}


@dataclass(slots=True, eq=False)
class Value:
    """An immutable tensor, or a lifted scalar, with its shape in this call."""

    ref: Ref
    shape: Shape
    dtype: np.dtype[Any]
    is_lifted: bool = False
    counts: bool = False  # Whether it is 0, 1, 2 and so on along one axis, the others being 1.


@dataclass(slots=True)
class Builder:
    """A fusion, and what each entry so far has made in it."""

    fusion: Fusion = field(default_factory=Fusion)
    built: dict[Ref, Any] = field(default_factory=dict)


class Tape:
    """The methods that record ops broadcast as NumPy does, and promote nothing."""

    def __init__(self) -> None:
        self.input_values: list[Any] = []  # An array or a number for each input of the fusion.
        self.input_names: list[str] = []  # The script's variable for each of the arrays.
        self.has_effects = False  # Whether anything is returned, written or checked.
        self.extents: list[Extent] = []  # Those of the results of host ops.
        self.entries: list[tuple[Any, ...]] = []
        self.hints: dict[Hint, bool] = {}
        self.site: Site = None  # The place in the user's code of the call being recorded.
        self.notes: dict[int, tuple[Site, Value | None]] = {}  # Each op's site and result.
        self.op_count = 0
        self.on_limit: Callable[[Tape], None] = refuse_length  # Called if the ops pass `MAX_OPS`.
        self._lifted_at: dict[int, int] = {}  # For an entry, its place among the inputs.
        self._output_count = 0

    def key(self) -> Hashable:
        """The hints of updates count only if there are enough updates for them to matter."""
        has_many = len(self.hints) > LONGEST_FUSED[Part.SMALL]
        return tuple(self.entries), tuple(self.hints.values()) if has_many else ()

    def build(self) -> Fusion:
        return self.extend(Builder())

    def extend(self, builder: Builder) -> Fusion:
        """Add to a fusion the entries that it lacks."""
        built = builder.built
        built[FUSION] = builder.fusion

        def resolve(argument: Any) -> Any:
            if isinstance(argument, tuple):
                return tuple.__new__(type(argument), map(resolve, argument))
            if type(argument) is Hint:
                return self.hints[argument]
            return built[argument] if type(argument) is Ref else argument

        start = len(built) - 1
        for index, (function, *arguments) in enumerate(self.entries[start:], start):
            built[Ref(f"%{index}")] = function(*map(resolve, arguments))
        return builder.fusion

    def append(self, entry: tuple[Any, ...], result: Value | None = None) -> Ref:
        if self.op_count == MAX_OPS:
            self.on_limit(self)
        if self.op_count >= MAX_TRACED_OPS:
            raise PastLimit(f"is past the limit of {MAX_TRACED_OPS:,} ops with its loops unrolled")
        self.op_count += entry[0] is not Fusion.add_tensor_input
        self.notes[at := len(self.entries)] = self.site, result
        self.entries.append(entry)
        return Ref(f"%{at}")

    def record(self, shape: Shape, dtype: np.dtype[Any], *entry: Any) -> Value:
        result = Value(FUSION, shape, dtype)
        result.ref = self.append(entry, result)
        return result

    def lift(self, number: Number, dtype: DType = DType.INT64) -> Ref:
        self._lifted_at[len(self.entries)] = len(self.input_values)
        self.input_values.append(int(number) if isinstance(number, Extent) else number)
        self.entries.append(_LIFTED[dtype])
        return Ref(f"%{len(self.entries) - 1}")

    def hint(self, is_small: bool) -> Hint:
        self.hints[hint := Hint(f"%hint{len(self.hints)}")] = is_small
        return hint

    def extent(self, extent: int) -> Ref | int:
        return 1 if extent == 1 else self.lift(extent)

    def _follow(self, extent: Extent | int, dtype: DType = DType.INT64) -> Ref:
        """Lift a size without pinning it."""
        if not isinstance(extent, Extent):
            return self.lift(extent, dtype)
        self.extents.append(extent)
        extent.positions.append(len(self.input_values))
        return self.lift(extent.example, dtype)

    def are_equal(self, one: Value, other: Value) -> bool:
        """Whether the two are made by the same few ops from the same values."""
        pending: list[tuple[Any, Any]] = [(one.ref, other.ref)]
        for left, right in itertools.islice(pending, _MAX_COMPARED):
            if left is right or (type(left) is Ref and left == right):
                continue
            if type(left) is Ref and type(right) is Ref:
                left, right = (self._spelled(int(ref[1:])) for ref in (left, right))
            if isinstance(left, tuple) and isinstance(right, tuple) and len(left) == len(right):
                pending += zip(left, right, strict=True)
            elif type(left) is not type(right) or left != right:
                return False
        return len(pending) <= _MAX_COMPARED

    def _spelled(self, at: int) -> tuple[Any, ...]:
        entry = self.entries[at]
        if entry[0] is Fusion.add_scalar_input:
            return *entry, repr(self.input_values[self._lifted_at[at]])
        return (at,) if entry[0] in (Fusion.add_tensor_input, ops.host_call) else entry

    # Inputs and outputs.

    def input(self, array: NDArray, name: str) -> Value:
        entry = Fusion.add_tensor_input, FUSION, _element_type(array.dtype), Layout.of(array)
        self.input_values.append(array)
        self.input_names.append(name)
        return self.record(array.shape, array.dtype, *entry)

    def scalar(self, number: Number, dtype: np.dtype[Any]) -> Value:
        return Value(self.lift(number, _element_type(dtype)), (), dtype, is_lifted=True)

    def size(self, extent: int, dtype: np.dtype[Any]) -> Value:
        """An entry of a shape as a number, which does not pin it if it is an `Extent`."""
        return Value(self._follow(extent, _element_type(dtype)), (), dtype, is_lifted=True)

    def tensor(self, x: Value) -> Value:
        return self.record((), x.dtype, ops.full, (), x.ref) if x.is_lifted else x

    def output(self, x: Value, order: tuple[int, ...] | None) -> int:
        """Returns the position of `x` among the outputs."""
        self.append((Fusion.add_output, FUSION, self.tensor(x).ref, order))
        self.has_effects = True
        self._output_count += 1
        return self._output_count - 1

    def write(self, destination: Value, x: Value) -> None:
        self.append((Fusion.add_write, FUSION, destination.ref, x.ref))
        self.has_effects = True

    def forbid(self, condition: Value) -> None:
        self.append((ops.forbid, condition.ref))
        self.has_effects = True

    # New elements.

    def full(self, shape: Shape, number: Number, dtype: np.dtype[Any]) -> Value:
        return self.broadcast_to(self.scalar(np.array(number, dtype).item(), dtype), shape)

    def iota(self, count: int) -> Value:
        return self.record((count,), _INDEX, ops.iota, FUSION, self.extent(count))

    def arange(self, positions: range) -> Value:
        result = self.iota(len(positions))
        if positions.step != 1:
            result = self.elementwise("multiply", result, self.scalar(positions.step, _INDEX))
        result = self.elementwise("add", result, self.scalar(positions.start, _INDEX))
        result.counts = (positions.start, positions.step) == (0, 1)
        return result

    def elementwise(self, name: str, *operands: Value) -> Value:
        shape = broadcast_shapes([x.shape for x in operands])
        dtype = _result_type(name, tuple([x.dtype for x in operands]))
        assert dtype is not None
        if all(x.is_lifted for x in operands):
            operands = (self.tensor(operands[0]), *operands[1:])
        refs = [x.ref if x.is_lifted else self._with_rank(x, len(shape)).ref for x in operands]
        return self.record(shape, dtype, ops.elementwise, name, *refs)

    def where(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.elementwise("where", condition, if_true, if_false)

    def cast(self, x: Value, dtype: np.dtype[Any]) -> Value:
        if x.dtype == dtype:
            return x
        return self.record(x.shape, dtype, ops.cast, self.tensor(x).ref, _element_type(dtype))

    def reduce(self, kind: str, x: Value, axes: tuple[int, ...]) -> Value:
        if not axes:
            return x
        return self.record(_without(x.shape, axes), x.dtype, ops.reduce, kind, x.ref, axes)

    def grouped_reduce(
        self, kinds: tuple[str, ...], x: Value, axes: tuple[int, ...]
    ) -> list[Value]:
        entry = ops.grouped_reduce, kinds, (x.ref,) * len(kinds), axes
        return self._unpack(entry, [(_without(x.shape, axes), x.dtype)] * len(kinds))

    def arg_reduce(self, kind: str, x: Value, labels: Value, axes: tuple[int, ...]) -> Value:
        entry = ops.arg_reduce, kind, x.ref, self._with_rank(labels, len(x.shape)).ref, axes
        return self.record(_without(x.shape, axes), labels.dtype, *entry)

    def welford(self, x: Value, axes: tuple[int, ...]) -> list[Value]:
        return self._unpack((ops.welford, x.ref, axes), [(_without(x.shape, axes), x.dtype)] * 3)

    def matmul(self, left: Value, right: Value, shape: Shape) -> Value:
        return self.record(shape, left.dtype, ops.matmul, left.ref, right.ref)

    def host_call(
        self,
        name: str,
        function: Callable[..., Any],
        operands: Sequence[Value],
        results: Sequence[tuple[Shape, np.dtype[Any]]],
    ) -> list[Value]:
        """`function` is part of the key, so it must compare by value."""
        self.has_effects = True
        forms = tuple(
            (_element_type(dtype), tuple(1 if n == 1 else self._follow(n) for n in shape))
            for shape, dtype in results
        )
        refs = tuple(x.ref for x in operands)
        return self._unpack((ops.host_call, FUSION, name, function, refs, forms), results)

    def _unpack(
        self, entry: tuple[Any, ...], results: Sequence[tuple[Shape, np.dtype[Any]]]
    ) -> list[Value]:
        call = self.append(entry)
        return [
            self.record(shape, dtype, list.__getitem__, call, position)
            for position, (shape, dtype) in enumerate(results)
        ]

    # The same elements, rearranged.

    def permute(self, x: Value, axes: tuple[int, ...]) -> Value:
        shape = tuple(x.shape[axis] for axis in axes)
        return self.record(shape, x.dtype, ops.permute, x.ref, axes)

    def squeeze(self, x: Value, axes: tuple[int, ...]) -> Value:
        return self.record(_without(x.shape, axes), x.dtype, ops.squeeze, x.ref, axes)

    def unsqueeze(self, x: Value, axes: tuple[int, ...]) -> Value:
        shape = list(x.shape)
        for axis in axes:
            shape.insert(axis, 1)
        result = self.record(tuple(shape), x.dtype, ops.broadcast, x.ref, axes)
        result.counts = x.counts
        return result

    def _with_rank(self, x: Value, rank: int) -> Value:
        return x if len(x.shape) == rank else self.unsqueeze(x, tuple(range(rank - len(x.shape))))

    def broadcast_to(self, x: Value, shape: Shape) -> Value:
        if x.is_lifted:
            return self.record(shape, x.dtype, ops.full, tuple(map(self.extent, shape)), x.ref)
        if broadcast_shapes([x.shape, shape]) != shape:
            raise ValueError(f"cannot broadcast {x.shape} to {shape}")
        x = self._with_rank(x, len(shape))
        if x.shape == shape:
            return x
        pairs = zip(x.shape, shape, strict=True)
        sizes = tuple(None if old == new else self.lift(new) for old, new in pairs)
        return self.record(shape, x.dtype, ops.expand, x.ref, sizes)

    def reshape(self, x: Value, shape: Shape) -> Value:
        plan, sizes = plan_reshape(x.shape, shape)
        lifted = tuple(map(self.extent, sizes))
        return self.record(shape, x.dtype, ops.reshape, x.ref, plan, lifted)

    def slice(self, x: Value, ranges: Ranges) -> Value:
        windows = self._windows(x.shape, ranges)
        if not any(windows):
            return x
        shape = tuple(n if r is None else len(r) for n, r in zip(x.shape, ranges, strict=True))
        return self.record(shape, x.dtype, ops.slice_, x.ref, windows)

    def select(self, x: Value, axis: int, position: int) -> Value:
        if x.shape[axis] == 1:
            return self.squeeze(x, (axis,))
        shape = _without(x.shape, (axis,))
        return self.record(shape, x.dtype, ops.select, x.ref, axis, self.lift(position))

    def restride(self, x: Value, terms: tuple[tuple[int, ...], ...], shape: Shape) -> Value:
        kept = {at[0] for at in terms if len(at) == terms.count(at) == 1}
        sizes = tuple(self.extent(extent) for at, extent in enumerate(shape) if at not in kept)
        return self.record(shape, x.dtype, ops.restride, x.ref, terms, sizes)

    def update_slice(self, base: Value, x: Value, ranges: Ranges) -> Value:
        windows = self._windows(base.shape, ranges)
        if not any(windows):
            return x
        is_small = math.prod(base.shape) > max(_LARGE, 4 * math.prod(x.shape))
        entry = ops.update_slice, base.ref, windows, x.ref, self.hint(is_small)
        return self.record(base.shape, base.dtype, *entry)

    def _windows(self, shape: Shape, ranges: Ranges) -> tuple[ops.Window | None, ...]:
        return tuple(
            None if positions is None or extent == len(positions) == 1 else self._window(positions)
            for extent, positions in zip(shape, ranges, strict=True)
        )

    def _window(self, positions: range) -> ops.Window:
        step = positions.step if positions.step <= _MAX_CONSTANT_STEP else self.lift(positions.step)
        sizes: tuple[Any, ...] = self.lift(positions.start), step, self.extent(len(positions))
        return ops.Window(*sizes)

    def pad(self, x: Value, widths: Sequence[Sequence[int]], fill: Value) -> Value:
        shape = tuple(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True))
        placement = tuple(
            (self.lift(before), self.extent(extent)) if before or after else None
            for (before, after), extent in zip(widths, shape, strict=True)
        )
        return self.record(shape, x.dtype, ops.pad, x.ref, placement, fill.ref)

    def concatenate(self, pieces: Sequence[Value], axis: int) -> Value:
        first, extent = pieces[0], sum(piece.shape[axis] for piece in pieces)
        if extent == 1 or len(pieces) == 1:
            return max(pieces, key=lambda piece: piece.shape[axis])
        shape = (*first.shape[:axis], extent, *first.shape[axis + 1 :])
        refs = tuple(piece.ref for piece in pieces)
        is_large = len(pieces) > LONGEST_FUSED[Part.PIECE] and math.prod(shape) > _LARGE
        entry = ops.concatenate, refs, axis, self.lift(extent), is_large
        return self.record(shape, first.dtype, *entry)

    def lookup(self, table: Value, axis: int, indices: Value) -> Value:
        self.has_effects = True
        shape = table.shape[:axis] + indices.shape + table.shape[axis + 1 :]
        return self.record(shape, table.dtype, ops.index_select, table.ref, indices.ref, axis)

    def gather(self, table: Value, axis: int, indices: Value) -> Value:
        self.has_effects = True
        shape = broadcast_shapes([_with(table.shape, axis, indices.shape[axis]), indices.shape])
        return self.record(shape, table.dtype, ops.gather, table.ref, indices.ref, axis)

    def scatter(self, base: Value, axis: int, indices: Value, x: Value) -> Value:
        self.has_effects = True
        refs = base.ref, indices.ref, self.tensor(x).ref
        return self.record(base.shape, base.dtype, ops.scatter, *refs, axis)


def refuse_length(tape: Tape) -> None:
    raise PastLimit(f"is past the limit of {MAX_OPS:,} ops")


def build_fusion(entries: Sequence[tuple[Any, ...]]) -> Fusion:
    tape = Tape()
    tape.entries += entries
    return tape.build()


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    longest = max(shapes, key=len)
    if all(shape == longest[len(longest) - len(shape) :] for shape in shapes):
        return longest
    result = list(longest)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(longest) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent != 1 and extent != result[axis]:
                raise ValueError(f"cannot broadcast the shapes {shapes}")
    return tuple(result)


def has_kernel(name: str, dtypes: tuple[np.dtype[Any], ...]) -> bool:
    return _result_type(name, dtypes) is not None


@functools.cache
def _result_type(name: str, dtypes: tuple[np.dtype[Any], ...]) -> np.dtype[Any] | None:
    try:
        return OPS[name].result_type(*map(_element_type, dtypes)).numpy
    except (KeyError, ValueError):
        return None


@functools.cache
def _element_type(dtype: np.dtype[Any]) -> DType:
    try:
        return DType.of(dtype)
    except ValueError:
        raise Abandon(f"computes with the unsupported dtype {dtype}") from None


def _without(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def _with(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])
