"""Tensors with operators, so that code looks like its formula.

Operands broadcast as in NumPy, but nothing is promoted: a number takes the type of the tensor
next to it, and tensors must have one type. What the IR cannot compute raises `Decline`.
"""

from __future__ import annotations

import functools
import importlib
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fusewright.frontends.common.context import Context, Decline
from fusewright.ir import DType, Memory, Scalar, TensorView, ops
from fusewright.ir.core.dtypes import Number
from fusewright.ir.op_table import OPS
from fusewright.ir.ops import Size, Window
from fusewright.ir.queries.kinds import viewed
from fusewright.runtime.interrupts import is_interrupt


def _forward(name: str) -> Any:
    return lambda self, *others: apply(name, self, *others)


def _reflected(name: str) -> Any:
    return lambda self, other: apply(name, other, self)


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    """A tensor of the fusion. Each operator adds one op; `==` is left alone, so use `equals`."""

    context: Context
    tensor: TensorView

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __neg__, __abs__, __invert__ = _forward("negative"), _forward("absolute"), _forward("invert")
    __and__, __or__ = _forward("bitwise_and"), _forward("bitwise_or")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    equals, differs = _forward("equal"), _forward("not_equal")
    at_least, at_most = _forward("maximum"), _forward("minimum")
    exp, log, log1p, sqrt = _forward("exp"), _forward("log"), _forward("log1p"), _forward("sqrt")
    tanh, sigmoid = _forward("tanh"), _forward("expit")

    def __bool__(self) -> bool:
        """A formula has branched on a number that, in this fusion, only a run can tell."""
        raise Decline

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> tuple[Scalar, ...]:
        return self.tensor.shape

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    def to(self, dtype: DType) -> Term:
        return self._made(ops.cast(self.tensor, dtype))

    @property
    def wide(self) -> Term:
        """In the type that arithmetic is done in: float32 for a 16-bit float."""
        return self.to(self.dtype.working)

    def like(self, value: Operand) -> Term:
        return as_term(self.context, value, self.dtype)

    # Memory. These change only the speed.

    def stored(self) -> Term:
        """Have its elements computed once, however cheap they are, since they are read often."""
        base, _ = viewed(self.tensor)
        if base.op and base.op.is_fusible:
            base.set_memory(Memory.GLOBAL)
        return self

    def copied(self, order: Iterable[int] | None = None) -> Term:
        """In an array of its own, which only later kernels read. `order` is that of its axes."""
        copy = ops.segment_boundary(self.tensor)
        return self._made(copy if order is None else copy.set_allocation_domain(order))

    # Axes. Only `axis` and `axes` take negative positions.

    def axis(self, dim: int) -> int:
        return dim % max(self.ndim, 1)

    def axes(self, dims: Sequence[int] | int | None = None) -> list[int]:
        """None and an empty list stand for all of them."""
        dims = [dims] if isinstance(dims, int) else dims
        return sorted(map(self.axis, dims)) if dims and self.ndim else list(range(self.ndim))

    def is_unit(self, axis: int) -> bool:
        return self.shape[axis].value == 1

    def count(self, axes: Iterable[int]) -> Size:
        sizes = (self.shape[axis] for axis in axes)
        product = functools.reduce(operator.mul, sizes, self.context.fusion.size(1))
        return product if product.value is None else int(product.value)

    def positions(self, axis: int) -> Term:
        """Each element's index along `axis`. The other axes have size 1."""
        return arange(self.context, self.shape[axis]).along(axis, self.ndim)

    def flat_positions(self, axes: Sequence[int]) -> Term:
        """Each element's index, if these axes were flattened."""
        index = as_term(self.context, 0, DType.INT64)
        for axis in axes:
            index = index * self.shape[axis] + self.positions(axis)
        return index.with_rank(self.ndim)

    # Views.

    def unsqueeze(self, axes: Iterable[int]) -> Term:
        return self._made(ops.broadcast(self.tensor, axes))

    def with_rank(self, rank: int) -> Term:
        return self.unsqueeze(range(rank - self.ndim)) if rank > self.ndim else self

    def along(self, axis: int, rank: int) -> Term:
        """This vector, as that axis of a tensor of that rank."""
        return self.unsqueeze(at for at in range(rank) if at != axis)

    def permute(self, order: Sequence[int]) -> Term:
        return self if list(order) == sorted(order) else self._made(ops.permute(self.tensor, order))

    def expand(self, shape: Sequence[Size]) -> Term:
        x, sizes = self.with_rank(len(shape)), list(map(self.context.fusion.size, shape))
        grows = any(x.is_unit(at) and size.value != 1 for at, size in enumerate(sizes))
        return self._made(ops.expand(x.tensor, sizes)) if grows else x

    def reshape(self, shape: Sequence[Size]) -> Term:
        sizes = tuple(map(self.context.fusion.size, shape))
        return self if sizes == self.shape else self._made(self.context.reshape(self.tensor, sizes))

    def select(self, axis: int, index: Size) -> Term:
        if self.is_unit(axis):
            return self._made(ops.squeeze(self.tensor, [axis]))
        return self._made(ops.select(self.tensor, axis, index))

    def window(self, axis: int, start: Size, extent: Size, step: Size = 1) -> Term:
        if self._is_whole(axis, extent) and not (isinstance(step, int) and step < 0):
            return self
        return self._made(ops.slice_(self.tensor, self._windows(axis, start, extent, step)))

    def flip(self, axis: int) -> Term:
        size = self.shape[axis]
        return self if self.is_unit(axis) else self.window(axis, size - 1, size, -1)

    def updated(self, axis: int, start: Size, part: Term, step: Size = 1) -> Term:
        """With `part` in place of the window that begins at `start`."""
        part, extent = part.to(self.dtype), part.shape[axis]
        if self._is_whole(axis, extent):
            return part
        windows = self._windows(axis, start, extent, step)
        return self._made(ops.update_slice(self.tensor, windows, part.tensor))

    def _is_whole(self, axis: int, extent: Size) -> bool:
        return self.is_unit(axis) or self.context.fusion.size(extent) is self.shape[axis]

    def _windows(self, axis: int, start: Size, extent: Size, step: Size) -> list[Window | None]:
        extent = settled(self.context, extent)
        window = Window(start, 1 if extent == 1 else step, extent)
        return [window if at == axis else None for at in range(self.ndim)]

    # Reductions. The axes stay, with size 1.

    def reduce(self, kind: str, axes: Iterable[int]) -> Term:
        gone = [axis for axis in axes if not self.is_unit(axis)]
        return self._made(ops.reduce(kind, self.tensor, gone)).unsqueeze(gone) if gone else self

    def sum(self, axes: Iterable[int]) -> Term:
        return self.reduce("sum", axes)

    def mean(self, axes: Sequence[int]) -> Term:
        return apply("divide", self.sum(axes), self.count(axes))

    def _made(self, tensor: TensorView) -> Term:
        return self if tensor is self.tensor else Term(self.context, tensor)


Operand = Term | Scalar | Number


def apply(name: str, *operands: Operand) -> Term:
    """A row of the op table. At least one operand is a tensor."""
    first = next(x for x in operands if isinstance(x, Term))
    return _elementwise(name, first.context, [_operand(first, x) for x in operands])


def where(condition: Term | bool, if_true: Operand, if_false: Operand) -> Term:
    """At least one of the choices is a tensor."""
    first = next(x for x in (if_true, if_false) if isinstance(x, Term))
    if not isinstance(condition, Term):
        return first.like(if_true if condition else if_false)
    operands = [condition, _operand(first, if_true), _operand(first, if_false)]
    return _elementwise("where", first.context, operands)


def forbid(condition: Term) -> None:
    """If any element is true, the call fails, and raises what the framework would."""
    ops.forbid(condition.tensor)


def as_term(context: Context, value: Operand, dtype: DType) -> Term:
    if isinstance(value, Term):
        return value.to(dtype)
    scalar = value if isinstance(value, Scalar) else _constant(context, value, dtype)
    return Term(context, context.convert(scalar, dtype))


def arange(context: Context, extent: Size) -> Term:
    if context.fusion.size(extent).value == 1:
        return as_term(context, 0, DType.INT64).with_rank(1)
    return Term(context, ops.iota(context.fusion, extent))


def settled(context: Context, size: Size) -> Size:
    """A size that was worked out from others, as an `int` if it is 1: that makes a broadcast."""
    return 1 if context.is_equal(size, 1) else size


def _operand(model: Term, value: Operand) -> Term | Scalar:
    if isinstance(value, Scalar):
        return value if value.dtype is model.dtype else model.like(value)
    return value if isinstance(value, Term) else _constant(model.context, value, model.dtype)


def _elementwise(name: str, context: Context, operands: list[Term | Scalar]) -> Term:
    try:
        OPS[name].result_type(*(x.dtype for x in operands))
    except ValueError as error:
        if is_interrupt(error):
            raise
        raise Decline from None
    rank = max(x.ndim for x in operands if isinstance(x, Term))
    aligned = (x.with_rank(rank).tensor if isinstance(x, Term) else x for x in operands)
    return Term(context, ops.elementwise(name, *aligned))


def _constant(context: Context, number: Number, dtype: DType) -> Scalar:
    """Some ops wrap a number that does not fit and others raise, so all those are declined."""
    if isinstance(number, complex):
        raise Decline
    if dtype is not DType.BOOL and (math.isfinite(number) or not dtype.is_float):
        limits = limits_of(dtype)
        if not limits.min <= number <= limits.max:
            raise Decline
    return context.fusion.constant(number, dtype)


class Limits(NamedTuple):
    """The least and the greatest finite number, and the gap between 1 and the next."""

    min: float
    max: float
    eps: float


@functools.cache
def limits_of(dtype: DType) -> Limits:
    if not dtype.is_float:
        integers = np.iinfo(dtype.numpy)
        return Limits(integers.min, integers.max, 1)
    library = importlib.import_module("ml_dtypes") if dtype is DType.BFLOAT16 else np
    floats = library.finfo(dtype.numpy)
    return Limits(float(floats.min), float(floats.max), float(floats.eps))
