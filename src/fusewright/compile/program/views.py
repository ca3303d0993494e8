"""Blocks of memory, and where a tensor's elements lie in one. Every size here is an expression."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusewright.ir import DType, Layout, Scalar, TensorView
from fusewright.ir.arrays import window_of
from fusewright.ir.core import exprs
from fusewright.ir.core.axis import Merge, Resize, Split, transforms_between


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    """A Python object: an array of the caller's library, or whatever a host call gives."""


class View(NamedTuple):
    buffer: Buffer
    dtype: DType
    shape: tuple[Scalar, ...]
    strides: tuple[Scalar, ...]
    offset: Scalar
    unit: int
    """The bytes that the strides and the offset count in. A kernel needs whole elements."""
    is_whole: bool = True
    """Whether it is the very array that the buffer was made as."""
    is_writable: bool = True

    @property
    def element_count(self) -> Scalar:
        return product(self.shape, self.offset.fusion.size(1))

    @property
    def nbytes(self) -> Scalar:
        return self.element_count * self.dtype.itemsize


def product(factors: Iterable[Scalar], one: Scalar) -> Scalar:
    return functools.reduce(operator.mul, factors, one)


def laid_out(
    buffer: Buffer,
    dtype: DType,
    shape: Sequence[Scalar],
    layout: Layout,
    gaps: Mapping[int, Scalar],
    zero: Scalar,
) -> View:
    """`gaps` has the stride of each axis that is not contiguous."""
    strides, dense = [zero] * len(shape), zero + 1
    for at, is_contiguous in zip(layout.order[::-1], layout.contiguous[::-1], strict=True):
        strides[at] = dense if is_contiguous else gaps[at]
        dense = strides[at] * shape[at]
    return View(buffer, dtype, tuple(shape), _with_units(shape, strides), zero, dtype.itemsize)


def window(view: View, tensor: TensorView) -> View:
    """The part of a pad's output, which `view` holds, that its source fills."""
    strides, offset = list(view.strides), view.offset
    for at, cut in enumerate(window_of(tensor)):
        if cut:
            offset += cut.start * strides[at]
            strides[at] *= cut.step
    shape = tuple(axis.extent for axis in tensor.root_domain)
    return view._replace(shape=shape, strides=tuple(strides), offset=offset, is_whole=False)


def through(view: View, op: exprs.View) -> View | None:
    """The op's output in the memory of its source. None for a reshape that has to copy."""
    output, zero, offset = op.output, view.offset.fusion.size(0), view.offset
    strides = dict.fromkeys(output.root_domain, zero)
    if isinstance(op, exprs.Restride):
        for stride, axes in zip(view.strides, op.terms, strict=True):
            strides.update({(x := output.root_domain[at]): strides[x] + stride for at in axes})
    else:
        for old, new, stride in zip(op.source.axes, op.lined_up(0), view.strides, strict=True):
            if new is not None and not old.is_broadcast:
                strides[new] = stride
    if isinstance(op, exprs.Select):
        offset += op.index * view.strides[op.axis]
    for step in transforms_between(output.root_domain, output.logical_domain):
        if isinstance(step, Resize):
            whole, part = step.parts
            offset += step.start * strides[whole]
            strides[part] = strides[whole] * step.step
        elif isinstance(step, Split):
            whole, outer, inner = step.parts
            strides[outer], strides[inner] = strides[whole] * inner.extent, strides[whole]
        else:
            assert isinstance(step, Merge)
            whole, outer, inner = step.parts
            shapes, dense = zero.fusion.shapes, strides[inner] * inner.extent
            if not (
                shapes.are_equal(strides[outer], dense)
                or shapes.are_equal(view.element_count, zero)
            ):
                return None
            strides[whole] = strides[inner]
    shape = output.shape
    return view._replace(
        shape=shape,
        strides=_with_units(shape, [strides[axis] for axis in output.axes]),
        offset=offset,
        is_whole=False,
        is_writable=view.is_writable and not isinstance(op, exprs.Expand),
    )


def _with_units(shape: Sequence[Scalar], strides: list[Scalar]) -> tuple[Scalar, ...]:
    """An axis of one may have any stride, but NumPy gives BLAS only those that look dense."""
    for at in reversed(range(len(shape))):
        if shape[at].value == 1:
            is_last = at == len(shape) - 1
            strides[at] = shape[at] if is_last else strides[at + 1] * shape[at + 1]
    return tuple(strides)


def layout_of(view: View, unit: Sequence[bool | None], typical: Callable[[Scalar], int]) -> Layout:
    """What a kernel may take for granted. The order goes by `typical` values, as any is right."""
    strides, shapes = view.strides, view.offset.fusion.shapes
    order = [at for at, is_one in enumerate(unit) if not is_one]
    order.sort(key=lambda at: -abs(typical(strides[at])))
    dense = [strides[at] * view.shape[at] for at in order[1:]] + [view.offset.fusion.size(1)]
    contiguous = (shapes.are_equal(strides[at], x) for at, x in zip(order, dense, strict=False))
    return Layout(tuple(unit), tuple(order), tuple(contiguous))


def as_words(view: View, word: DType) -> View:
    """The same bytes as unsigned integers, with a last axis for those of one element."""
    size, scale = view.offset.fusion.size, view.unit // word.itemsize
    shape = *view.shape, size(view.dtype.itemsize // word.itemsize)
    strides = *(stride * scale for stride in view.strides), size(1)
    return View(view.buffer, word, shape, strides, view.offset * scale, word.itemsize, False)
