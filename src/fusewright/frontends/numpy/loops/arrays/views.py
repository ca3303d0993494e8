"""Views: basic indexing, transposes and reshapes. None touches an element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fusewright.frontends.numpy.loops.values import MAX_INDEX, Shape, View
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import ONE, ZERO, Expr
from fusewright.loops.statements import Memory


class Slice(NamedTuple):
    start: Expr | None = None
    stop: Expr | None = None
    step: Expr | None = None


def whole(memory: Memory, owner: Expr, is_writable: bool, is_whole: Expr = ex.FALSE) -> View:
    axes = tuple((at, ONE) for at in range(len(memory.shape)))
    return View(memory, owner, (ZERO,) * len(axes), axes, memory.shape, is_writable, is_whole)


def dense_strides(shape: Shape, order: str = "C") -> tuple[Expr, ...]:
    strides, sizes = [ONE], shape[::-1] if order == "C" else shape
    for size in sizes[:-1]:
        strides.append(strides[-1] * size)
    return tuple(strides[::-1] if order == "C" else strides)[: len(shape)]


def is_dense(x: View, order: str = "C") -> bool:
    triples = zip(x.shape, x.strides, dense_strides(x.shape, order), strict=True)
    return all(size is ONE or stride is dense for size, stride, dense in triples)


def is_fortran(x: View) -> bool:
    """Whether its elements lie closer together along its first axis than along its last."""
    strides = [stride for size, stride in zip(x.shape, x.strides, strict=True) if size is not ONE]
    return len(strides) > 1 and strides[0] is ONE and strides[-1] is not ONE


def indexed(w: Writer, x: View, index: Sequence[Expr | Slice | None]) -> View:
    """There is an integer or a slice for each axis. None adds one."""
    starts, axes, shape = list(x.starts), list[tuple[int | None, Expr]](), []
    own = iter(zip(x.axes, x.shape, strict=True))
    for item in index:
        if item is None:
            axes.append((None, ZERO))
            shape.append(ONE)
            continue
        (axis, step), size = next(own)
        if isinstance(item, Slice):
            first, length, by = sliced(w, item, size)
            axes.append((axis, step * by))
            shape.append(length)
        else:
            first = w.index(item, size)
        if axis is not None:
            starts[axis] += first * step
    return replace(x, starts=tuple(starts), axes=tuple(axes), shape=tuple(shape), is_whole=ex.FALSE)


def sliced(w: Writer, item: Slice, size: Expr) -> tuple[Expr, Expr, Expr]:
    """The first index, the length and the step. If the length is 0, the index is arbitrary."""
    step = ONE if item.step is None else item.step
    start, stop = (None if x is None else w.within(x, -MAX_INDEX, MAX_INDEX) for x in item[:2])
    if (
        step is ONE
        and item.start is not None
        and item.stop is not None
        and item.stop - item.start is ONE
    ):
        w.check((item.start >= 0) & (item.start < size))  # So that `k : k + 1` broadcasts.
        return item.start, ONE, ONE
    if step.high < 0:
        step = w.within(step, -MAX_INDEX, -1)
        first = (
            size - 1
            if start is None
            else ex.select(start < 0, start + size, ex.minimum(start, size - 1))
        )
        end = (
            ex.constant(-1)
            if stop is None
            else ex.select(stop < 0, ex.maximum(stop + size, -1), stop)
        )
        return first, _steps(first - end, -step, size), step
    step = w.within(step, 1, MAX_INDEX)
    first = ZERO if start is None else ex.select(start < 0, ex.maximum(start + size, 0), start)
    end = size if stop is None else ex.select(stop < 0, stop + size, ex.minimum(stop, size))
    return first, _steps(end - first, step, size), step


def _steps(span: Expr, step: Expr, size: Expr) -> Expr:
    length = ex.maximum(span, 0)
    return ex.bounded(ex.ceil_divide(length, step), 0, size.high)


def part(x: View, axis: int, first: Expr, length: Expr | None = None) -> View:
    """With no checks. With no `length`, the axis is dropped."""
    starts, (own, step) = list(x.starts), x.axes[axis]
    if own is not None:
        starts[own] += first * step
    axes = x.axes if length is not None else x.axes[:axis] + x.axes[axis + 1 :]
    shape = (*x.shape[:axis], *([] if length is None else [length]), *x.shape[axis + 1 :])
    return replace(x, starts=tuple(starts), axes=axes, shape=shape, is_whole=ex.FALSE)


def transposed(x: View) -> View:
    return replace(x, axes=x.axes[::-1], shape=x.shape[::-1], is_whole=ex.FALSE)


def reshaped(x: View, shape: Shape) -> View:
    if not is_dense(x):
        raise Unsupported("reshapes an array that may not be contiguous")
    memory = replace(x.own_memory, shape=shape, strides=dense_strides(shape))
    return whole(memory, x.owner, x.is_writable)


def complex_part(x: View, position: int) -> View:
    own, dtype = x.own_memory, x.dtype.part
    strides = tuple(stride * 2 for stride in own.strides)
    memory = Memory(own.address + position * dtype.itemsize, dtype, x.shape, strides, own.origins)
    return whole(memory, x.owner, x.is_writable)


def is_same(x: View, y: View) -> bool:
    """Whether equal indices are sure to name the same element."""
    return (x.memory, x.starts, x.axes) == (y.memory, y.starts, y.axes)


def are_apart(x: View, y: View) -> Expr:
    if not x.memory.may_alias(y.memory):
        return ex.TRUE
    if x.memory != y.memory:
        return x.own_memory.is_apart_from(y.own_memory)
    spans = zip(_spans(x), _spans(y), strict=True)
    by_axis = ex.any_of((last < start) | (end < first) for (first, last), (start, end) in spans)
    return by_axis & (
        ex.TRUE if is_dense(whole(x.memory, x.owner, False)) else x.memory.has_distinct_elements()
    )


def _spans(x: View) -> list[tuple[Expr, Expr]]:
    """Its least and its greatest index along each axis of its memory."""
    ends = zip(x.starts, x.place([size - 1 for size in x.shape]), strict=True)
    return [(ex.minimum(*pair), ex.maximum(*pair)) for pair in ends]
