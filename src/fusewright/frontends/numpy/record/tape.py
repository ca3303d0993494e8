"""The ops that a trace records, on values that have shapes. `journal` says how they are kept."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fusewright.frontends.common.formulas import on_tensors
from fusewright.frontends.numpy.record.cuts import cut, put
from fusewright.frontends.numpy.record.journal import (
    Journal,
    Kind,
    Pattern,
    Placeholder,
    element_type,
    form_of,
)
from fusewright.frontends.numpy.record.journal import Shape as Shape
from fusewright.frontends.numpy.record.journal import Value as Value
from fusewright.frontends.numpy.record.sizes import Size, current, extent
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.symbols import Variable, current_number
from fusewright.ir import DType, TensorView, ops
from fusewright.ir.core.callee import Callee
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.ir.core.dtypes import Number
from fusewright.ir.core.fusion import Fusion, Reach
from fusewright.ir.op_table import OPS
from fusewright.ir.reshape import plan_reshape
from fusewright.runtime import interrupts
from fusewright.runtime.shadows import Shadow

_INDEX = np.dtype(np.int64)
_SIZE = form_of(_INDEX, None)
_MAX_CONSTANT_STEP = 4
_MAX_COMPARED = 256

WHOLE_VIEWS = {ops.reshape, ops.permute, ops.squeeze, ops.broadcast}
VIEWS = {*WHOLE_VIEWS, cut, ops.expand, ops.restride}
_BARE = {*VIEWS, ops.host_call, ops.require, list.__getitem__, Fusion.add_output, Fusion.add_write}

Ranges = tuple[Span | None, ...]  # For each axis, the positions kept, or None for all of them.


class Tape(Journal):
    """The methods that record ops broadcast as NumPy does, and promote nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.has_effects = False  # Whether anything is returned, written or checked.
        self.has_assertions = False
        self.drops_imaginary = False  # Whether it has a cast that NumPy warns of.
        self.written_size = 0  # The elements that are stored into inputs.
        self.compared_size = 0  # Those of them that are stored only if they have changed.
        self._output_count = 0
        self._conditions: list[Value] = []
        self._is_on_gpu: list[bool] = []  # For the first so many ops.
        self._has_gpu_inputs = False

    def input(self, array: NDArray, name: str, shape: Shape | None = None) -> Value:
        self._has_gpu_inputs |= isinstance(array, Shadow)
        return super().input(array, name, shape)

    def is_on_gpu(self, x: Value) -> bool:
        """Whether `x` comes from a CuPy array. Uncompiled, CuPy would then compute with it."""
        if not self._has_gpu_inputs or x.is_lifted:
            return False
        known = self._is_on_gpu

        def is_so(ref: int) -> bool:
            return known[ref] if ref >= 0 else isinstance(self.arrays[~ref], Shadow)

        for at in range(len(known), x.ref + 1):
            known.append(any(map(is_so, self.op(at).operands)))
        return is_so(x.ref)

    def lift(self, number: int | Size) -> Value:
        return Value(number if type(number) is Size else int(number), (), _SIZE)

    def extent(self, size: int) -> Value | int:
        return 1 if size == 1 else self.lift(size)

    def are_equal(self, one: Value, other: Value) -> bool:
        """Whether the two are made by the same few ops from the same values."""
        if one.is_lifted or other.is_lifted:
            return one is other
        pending = [(one.ref, other.ref)]
        for pair in itertools.islice(pending, _MAX_COMPARED):
            if pair[0] == pair[1]:
                continue
            if min(pair) < 0:
                return False
            left, right = map(self.op, pair)
            if left.kind != right.kind or left.kind.function is ops.host_call:
                return False
            ones, others = (map(self.numbers.__getitem__, x.numbers) for x in (left, right))
            if not all(map(_are_same, ones, others)):
                return False
            pending += zip(left.operands, right.operands, strict=True)
        return len(pending) <= _MAX_COMPARED

    def is_bare(self) -> bool:
        """Whether it has no use for a kernel: it only takes views, or only calls host ops."""
        functions = {self.kinds[token].function for token in set(self.tokens)}
        return _BARE.issuperset(functions) and (ops.host_call in functions or not self.has_effects)

    def host_op_count(self, start: int = 0) -> int:
        return [self.kinds[token].function for token in self.tokens[start:]].count(ops.host_call)

    def is_host_result(self, x: Value) -> bool:
        if x.is_lifted or x.ref < 0:
            return False
        kind, operands, _ = self.op(x.ref)
        is_item = kind.function is list.__getitem__
        return is_item and self.op(operands[0]).kind.function is ops.host_call

    # Inputs and outputs.

    def scalar(self, number: Number | Size | Variable, dtype: np.dtype[Any]) -> Value:
        """A `Size` is taken as a float32, a float64 or an integer type that must hold it."""
        element_type(dtype)
        if isinstance(number, Size) and dtype != _INDEX and number.is_measured:
            return self.cast(self.lift(number), dtype)
        return Value(number, (), form_of(dtype, None))

    def tensor(self, x: Value) -> Value:
        return self.record((), x.dtype, ops.full, (), x) if x.is_lifted else x

    def output(self, x: Value, order: tuple[int, ...] | None) -> int:
        """Returns the position of `x` among the outputs."""
        self.append(Fusion.add_output, Placeholder.FUSION, self.tensor(x), order)
        self.has_effects = True
        self._output_count += 1
        return self._output_count - 1

    def segment_boundary(self, x: Value) -> Value:
        return self.record(x.shape, x.dtype, ops.segment_boundary, self.tensor(x))

    def masked_copy(self, x: Value, mask: Value) -> Value:
        ranked = self._with_rank(self.tensor(mask), len(x.shape))
        return self.record(x.shape, x.dtype, ops.masked_copy, x, ranked)

    def write(self, destination: Value, x: Value, reach: Reach) -> None:
        self.append(Fusion.add_write, Placeholder.FUSION, destination, x, reach)
        self.written_size += self.size_of(destination.ref)
        if reach is Reach.CHANGES:
            self.compared_size += self.size_of(destination.ref)
        self.has_effects = True

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        """For ops whose results count only where `condition` holds. They forbid nothing else."""
        self._conditions.append(condition)
        try:
            yield
        finally:
            self._conditions.pop()

    def forbid(self, condition: Value) -> None:
        for enclosing in self._conditions:
            condition = self.elementwise("logical_and", condition, enclosing)
        self.append(ops.forbid, condition)
        self.has_effects = True

    def require(self, x: Value, truth: bool) -> None:
        self.append(ops.require, x, truth)
        self.has_effects = self.has_assertions = True

    # New elements.

    def full(self, shape: Shape, number: Number, dtype: np.dtype[Any]) -> Value:
        return self.broadcast_to(self.scalar(np.array(number, dtype).item(), dtype), shape)

    def iota(self, count: int) -> Value:
        return self.record((count,), _INDEX, ops.iota, Placeholder.FUSION, self.extent(count))

    def arange(self, positions: Span) -> Value:
        start, length, step = positions
        result = self.iota(length)
        if step != 1:
            result = self.elementwise("multiply", result, self.scalar(step, _INDEX))
        result = self.elementwise("add", result, self.scalar(start, _INDEX))
        result.counts = type(start) is int and (start, step) == (0, 1)
        return result

    def elementwise(self, name: str, *operands: Value) -> Value:
        shape = broadcast_shapes([x.shape for x in operands])
        dtype = _result_type(name, tuple([x.dtype for x in operands]))
        assert dtype is not None
        if all(x.is_lifted for x in operands):
            operands = (self.tensor(operands[0]), *operands[1:])
        ranked = [x if x.is_lifted else self._with_rank(x, len(shape)) for x in operands]
        return self.record(shape, dtype, ops.elementwise, name, *ranked)

    def formula(self, shape: Shape, dtype: np.dtype[Any], *entry: Any) -> Value:
        """One of `common` that keeps its shape, and its arguments. It must not decline."""
        return self.record(shape, dtype, on_tensors, *entry)

    def where(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.elementwise("where", condition, if_true, if_false)

    def cast(self, x: Value, dtype: np.dtype[Any]) -> Value:
        if x.dtype == dtype:
            return x
        self.drops_imaginary |= x.dtype.kind == "c" and dtype.kind not in "cb"
        return self.record(x.shape, dtype, ops.cast, self.tensor(x), element_type(dtype))

    def reduce(self, kind: str, x: Value, axes: tuple[int, ...]) -> Value:
        if not axes:
            return x
        return self.record(_without(x.shape, axes), x.dtype, ops.reduce, kind, x, axes)

    def total(self, x: Value, axes: tuple[int, ...]) -> Value:
        """`np.sum`. It starts from 0.0 where no loop is left too, so it never gives -0.0."""
        if x.dtype.kind not in "biu" and all(x.shape[at] == 1 for at in axes):
            x = self.elementwise("add", x, self.scalar(x.dtype.type(0).item(), x.dtype))
        return self.reduce("sum", x, axes)

    def grouped_reduce(
        self, kinds: tuple[str, ...], x: Value, axes: tuple[int, ...]
    ) -> list[Value]:
        entry = ops.grouped_reduce, kinds, (x,) * len(kinds), axes
        return self.unpack(entry, [(_without(x.shape, axes), x.dtype)] * len(kinds))

    def arg_reduce(self, kind: str, x: Value, labels: Value, axes: tuple[int, ...]) -> Value:
        entry = ops.arg_reduce, kind, x, self._with_rank(labels, len(x.shape)), axes
        return self.record(_without(x.shape, axes), labels.dtype, *entry)

    def scan(self, kind: str, x: Value, axes: tuple[int, ...]) -> Value:
        return self.record(x.shape, x.dtype, ops.scan, kind, x, axes)

    def welford(self, x: Value, axes: tuple[int, ...]) -> list[Value]:
        return self.unpack((ops.welford, x, axes), [(_without(x.shape, axes), x.dtype)] * 3)

    def matmul(self, left: Value, right: Value, shape: Shape) -> Value:
        return self.record(shape, left.dtype, ops.matmul, left, right)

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
            (element_type(dtype), tuple(map(self.extent, shape))) for shape, dtype in results
        )
        return self.unpack(
            (ops.host_call, Placeholder.FUSION, name, function, tuple(operands), forms), results
        )

    def in_order(self, x: Value, order: tuple[int, ...]) -> Value:
        """A result of a host call, whose axes lie in memory in this order."""
        return self.record(x.shape, x.dtype, _set_order, x, order)

    def unpack(
        self, entry: tuple[Any, ...], results: Sequence[tuple[Shape, np.dtype[Any]]]
    ) -> list[Value]:
        call = self.append(*entry)
        return [
            self.record(shape, dtype, list.__getitem__, call, position)
            for position, (shape, dtype) in enumerate(results)
        ]

    # The same elements, rearranged.

    def permute(self, x: Value, axes: tuple[int, ...]) -> Value:
        shape = tuple(x.shape[axis] for axis in axes)
        return self.record(shape, x.dtype, ops.permute, x, axes)

    def squeeze(self, x: Value, axes: tuple[int, ...]) -> Value:
        return self.record(_without(x.shape, axes), x.dtype, ops.squeeze, x, axes)

    def unsqueeze(self, x: Value, axes: tuple[int, ...]) -> Value:
        shape = list(x.shape)
        for axis in axes:
            shape.insert(axis, 1)
        result = self.record(tuple(shape), x.dtype, ops.broadcast, x, axes)
        result.counts = x.counts
        return result

    def _with_rank(self, x: Value, rank: int) -> Value:
        return x if len(x.shape) == rank else self.unsqueeze(x, tuple(range(rank - len(x.shape))))

    def broadcast_to(self, x: Value, shape: Shape) -> Value:
        if x.is_lifted:
            return self.record(shape, x.dtype, ops.full, tuple(map(self.extent, shape)), x)
        if broadcast_shapes([x.shape, shape]) != shape:
            raise ValueError(f"cannot broadcast {x.shape} to {shape}")
        x = self._with_rank(x, len(shape))
        if x.shape == shape:
            return x
        pairs = zip(x.shape, shape, strict=True)
        sizes = tuple(None if old == new else self.lift(new) for old, new in pairs)
        return self.record(shape, x.dtype, ops.expand, x, sizes)

    def reshape(self, x: Value, shape: Shape) -> Value:
        plan, sizes = plan_reshape(x.shape, shape)
        lifted = tuple(map(self.extent, sizes))
        return self.record(shape, x.dtype, ops.reshape, x, plan, lifted)

    def slice(self, x: Value, ranges: Ranges, dropped: tuple[int, ...] = ()) -> Value:
        """The axes that are `dropped` have one position each."""
        cuts, numbers, shape = _cuts(x.shape, ranges, dropped)
        if not any(cuts):
            return x
        units = tuple([n == 1 for n in shape]) if 1 in shape else (False,) * len(shape)
        form = form_of(x.dtype, units)
        return self.add(shape, form, (cut, x.form, cuts), [x.ref], numbers)

    def restride(self, x: Value, terms: tuple[tuple[int, ...], ...], shape: Shape) -> Value:
        kept = {at[0] for at in terms if len(at) == terms.count(at) == 1}
        sizes = tuple(self.extent(size) for at, size in enumerate(shape) if at not in kept)
        return self.record(shape, x.dtype, ops.restride, x, terms, sizes)

    def update_slice(
        self, base: Value, x: Value, ranges: Sequence[Span | Value | None], dropped: Sequence[int]
    ) -> Value:
        """The inverse of `slice`. The position of a dropped axis may be a checked value."""
        cuts, numbers, _ = _cuts(base.shape, ranges, dropped)
        if not any(cuts):
            return x
        operands = [base.ref, x.ref, *[each.ref for each in ranges if type(each) is Value]]
        pattern = put, base.form, x.form, cuts
        return self.add(base.shape, base.form, pattern, operands, numbers)

    def pad(self, x: Value, widths: Sequence[Sequence[int]], fill: Value) -> Value:
        shape = tuple(extent(n + sum(pair)) for n, pair in zip(x.shape, widths, strict=True))
        placement = tuple(
            (self.lift(before), self.extent(size)) if before or after else None
            for (before, after), size in zip(widths, shape, strict=True)
        )
        return self.record(shape, x.dtype, ops.pad, x, placement, fill)

    def concatenate(self, pieces: Sequence[Value], axis: int) -> Value:
        first, size = pieces[0], sum(piece.shape[axis] for piece in pieces)
        if size == 1 or len(pieces) == 1:
            return max(pieces, key=lambda piece: piece.shape[axis])
        shape = (*first.shape[:axis], size, *first.shape[axis + 1 :])
        entry = ops.concatenate, tuple(pieces), axis, self.lift(size)
        return self.record(shape, first.dtype, *entry)

    def lookup(self, table: Value, axis: int, indices: Value, owner: Value | None = None) -> Value:
        """The `owner` is the array that the user indexes, if that is not the `table`."""
        self.has_effects = True
        indices = self._wrapped(table, axis, indices, owner or table)
        shape = table.shape[:axis] + indices.shape + table.shape[axis + 1 :]
        return self.record(shape, table.dtype, ops.index_select, table, indices, axis)

    def position(self, x: Value, axis: int, index: Value) -> Value:
        """An `index` of `x`, counted from the start. The run fails where a lookup would."""
        return self.lookup(self.iota(x.shape[axis]), 0, index, x)

    def _wrapped(self, table: Value, axis: int, indices: Value, owner: Value) -> Value:
        """CuPy wraps an array of indices around. It checks only one of NumPy's scalars."""
        wraps = self.is_on_gpu(indices) or (indices.shape and self.is_on_gpu(owner))
        return self.wrap(table, axis, indices) if wraps else indices

    def wrap(self, table: Value, axis: int, indices: Value) -> Value:
        """Indices that no check can refuse, unless the axis is empty."""
        if not table.shape[axis]:
            return indices
        return self.record(indices.shape, _INDEX, _wrap, table, indices, axis)

    def gather(self, table: Value, axis: int, indices: Value) -> Value:
        self.has_effects = True
        indices = self._wrapped(table, axis, indices, table)
        shape = broadcast_shapes([_with(table.shape, axis, indices.shape[axis]), indices.shape])
        return self.record(shape, table.dtype, ops.gather, table, indices, axis)

    def take_nearest(self, table: Value, indices: Value) -> Value:
        """From a vector, with each index moved into range."""
        return self.record(indices.shape, table.dtype, ops.take_nearest, table, indices, 0)

    def bisect(self, table: Value, keys: Value, side: str) -> Value:
        table = self._with_rank(table, len(keys.shape))
        return self.record(keys.shape, _INDEX, ops.bisect, table, keys, side)

    def check_index(self, indices: Value, size: int) -> Value:
        self.has_effects = True
        return self.record(indices.shape, _INDEX, ops.check_index, indices, self.extent(size))

    def store_at(
        self, base: Value, places: Sequence[Value | int], x: Value, kind: str | None = None
    ) -> Value:
        rank = max(len(each.shape) for each in (*places, x) if isinstance(each, Value))
        ranked = [self._with_rank(at, rank) if isinstance(at, Value) else at for at in places]
        entry = ops.store_at, base, tuple(ranked), self._with_rank(self.tensor(x), rank), kind
        return self.record(base.shape, base.dtype, *entry)

    def compress(self, mask: Value, x: Value, count: int) -> Value:
        ranked = self._with_rank(x, len(mask.shape))
        return self.record((count,), x.dtype, ops.compress, mask, ranked, self.extent(count))


def _are_same(one: Any, other: Any) -> bool:
    """Whether two numbers of a tape have the same bits in every call."""
    one, other = current_number(one), current_number(other)
    if Variable in (type(one), type(other)):
        return one is other
    return bool(one == other) if Size in (type(one), type(other)) else repr(one) == repr(other)


def _wrap(table: TensorView, indices: TensorView, axis: int) -> TensorView:
    return ops.elementwise("remainder", ops.cast(indices, DType.INT64), table.shape[axis])


def is_barrier(kind: Kind) -> bool:
    """Whether the op makes no tensor, or one whose form depends on values."""
    if call := kind.host_call:
        return Callee.of(call.callee).has_dynamic_shape
    return kind.function in (Fusion.add_output, Fusion.add_write)


def _cuts(
    shape: Shape, ranges: Sequence[Span | Value | None], dropped: Sequence[int]
) -> tuple[Pattern, list[int], Shape]:
    """The pattern and the numbers of an index, and the shape that it leaves."""
    cuts: list[Any] = []
    numbers, left = [], []
    for axis, kept in enumerate(ranges):
        if type(kept) is Value:
            cuts.append(kept.form)
        elif type(kept) is Span and axis in dropped:
            cuts.append(_SIZE)
            numbers.append(kept.start)
        elif type(kept) is not Span or ((count := kept.length) == 1 and shape[axis] == 1):
            cuts.append(None)
            left.append(shape[axis])
        else:
            step = kept.step if kept.step <= _MAX_CONSTANT_STEP else None
            cuts.append(_window(step, count == 1))
            numbers += (kept.start,) if step else (kept.start, kept.step)
            numbers += () if count == 1 else (count,)
            left.append(count)
    return tuple(cuts), numbers, tuple(left)


@functools.lru_cache(64)
def _window(step: int | None, is_single: bool) -> ops.Window:
    sizes: Any = _SIZE, step or _SIZE, 1 if is_single else _SIZE
    return ops.Window(*sizes)


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    longest = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != longest[len(longest) - len(shape) :]:
            break
    else:
        return longest
    result = list(longest)
    for shape in shapes:
        for axis, size in enumerate(shape, len(longest) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise ValueError(f"cannot broadcast the shapes {shapes}")
    return tuple(map(current, result))


def has_kernel(name: str, dtypes: tuple[np.dtype[Any], ...]) -> bool:
    return _result_type(name, dtypes) is not None


@functools.cache
def _result_type(name: str, dtypes: tuple[np.dtype[Any], ...]) -> np.dtype[Any] | None:
    if name in OPS:
        with interrupts.suppress(ValueError):
            return OPS[name].result_type(*map(element_type, dtypes)).numpy
    return None


def _set_order(x: TensorView, order: tuple[int, ...]) -> TensorView:
    return x.set_allocation_domain(x.axes[at] for at in order)


def _without(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
