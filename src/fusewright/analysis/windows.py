"""Which part of a tensor a view shows, and whether two such parts are the same or lie apart.

A yes is assumed of later calls, and a no is not, so what follows from no must be right either way.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fusewright.analysis import costs
from fusewright.ir import Scalar, TensorView, is_plain_copy, ops
from fusewright.ir.arrays import window_of
from fusewright.ir.core import exprs
from fusewright.ir.queries.kinds import viewed


class Span(NamedTuple):
    """The positions `start + step * k` of an axis, for `k` below `extent`."""

    start: Scalar
    step: Scalar
    extent: Scalar

    @property
    def ends(self) -> tuple[Scalar, Scalar]:
        last = self.start + self.step * (self.extent - 1)
        is_rising = self.step.value is None or self.step.value > 0
        return (self.start, last) if is_rising else (last, self.start)


class Box(NamedTuple):
    base: TensorView
    spans: tuple[Span | None, ...]
    """One for each axis of the base. None stands for all of it."""


def are_same(one: TensorView, other: TensorView, may_assume: bool = True) -> bool:
    """Whether two views show the same elements in the same order. Axes of one may differ."""
    pairs = _equalities(one, other)
    if pairs is None or (pairs and not (may_assume and _is_worth_assuming(viewed(one)[0]))):
        return False
    return all(one.fusion.shapes.are_equal(*pair) for pair in pairs)


def are_apart(one: TensorView, other: TensorView, may_assume: bool = True) -> bool:
    """Whether two views are of different tensors, or one ends before the other along some axis."""
    if viewed(one)[0] is not viewed(other)[0]:
        return True
    for gap in _gaps(one, other):
        if gap.value is not None or (may_assume and _is_worth_assuming(viewed(one)[0])):
            return one.fusion.shapes.is_positive(gap)
    return False


def clash(one: TensorView, other: TensorView) -> bool:
    """Whether two views of a tensor are neither the same nor apart. Nothing is assumed."""
    return _equalities(one, other) is None and not _gaps(one, other)


def _equalities(one: TensorView, other: TensorView) -> list[tuple[Scalar, Scalar]] | None:
    """What has to be equal for the views to be the same. None unless it is so in the example."""
    if one is other:
        return []
    first, second, fusion = _box_of(one), _box_of(other), one.fusion
    if not (first and second and first.base is second.base):
        return None
    pairs = []
    for left, right, size in zip(first.spans, second.spans, first.base.shape, strict=True):
        whole = Span(fusion.size(0), fusion.size(1), size)
        left, right = left or whole, right or whole
        if (left.extent.value == 1) != (right.extent.value == 1):
            return None
        pairs += [pair for pair in zip(left, right, strict=True) if pair[0] is not pair[1]]
    glance = fusion.shapes.glance
    return pairs if all(glance(left) == glance(right) for left, right in pairs) else None


def _gaps(one: TensorView, other: TensorView) -> list[Scalar]:
    """The distance between the views, along each axis that parts them in the example."""
    first, second = _box_of(one), _box_of(other)
    if not first or not second:
        return []
    gaps = [
        (left.ends[0] - right.ends[1]).at_least(right.ends[0] - left.ends[1])
        for left, right in zip(first.spans, second.spans, strict=True)
        if left and right
    ]
    return [gap for gap in gaps if (one.fusion.shapes.glance(gap) or 0) > 0]


def window_in(base: TensorView, pad: exprs.Pad | exprs.Assign) -> TensorView:
    """A new view of the elements of `base` that lie where the pad has its source."""
    cuts = window_of(pad.output)
    windows = [ops.Window(x.start, x.step, x.parts[1].extent) if x else None for x in cuts]
    return ops.slice_(base, windows)


def is_one_run(view: TensorView) -> bool:
    """Whether its elements follow each other in the memory of its base."""
    if not (box := _box_of(view)):
        return False
    layout = box.base.layout
    outermost, *others = [box.spans[at] for at in layout.order] or [None]
    is_rising = outermost is None or outermost.step.value == 1
    return all(layout.contiguous) and is_rising and not any(others)


def _is_worth_assuming(base: TensorView) -> bool:
    """A call that breaks the assumption is planned again, and a small copy would not repay that."""
    shapes, size = base.fusion.shapes, math.prod(base.shape, start=base.fusion.size(1))
    return shapes.speculates and shapes.is_positive(size - costs.LARGE)


def _box_of(view: TensorView) -> Box | None:
    """None unless the view keeps its base's axes apart and in order."""
    base, views = viewed(view)
    box: Box | None = Box(base, (None,) * base.ndim)
    places: list[int | None] = [*range(base.ndim)]  # The axis of the base behind each of its own.
    for op in views:
        if isinstance(op, exprs.Slice):
            for place, cut in zip(places, window_of(op.output), strict=True):
                if box and cut:
                    box = _cut(box, place, Span(cut.start, cut.step, cut.parts[1].extent))
        elif isinstance(op, exprs.Select):
            one, place = base.fusion.size(1), places.pop(op.axis)
            box = box and _cut(box, place, Span(op.index, one, one))
        elif isinstance(op, exprs.Squeeze):
            places = [x for at, x in enumerate(places) if at not in op.positions]
        elif isinstance(op, exprs.Broadcast):
            for at in op.positions:
                places.insert(at, None)
        elif not is_plain_copy(op):
            return None
    return box


def _cut(box: Box, axis: int | None, span: Span) -> Box | None:
    if axis is None:
        return None
    if outer := box.spans[axis]:
        step = outer.step * span.step
        if step.value is None and min(outer.step.value or 1, span.step.value or 1) < 0:
            return None  # A step that is not a constant is taken to be positive.
        span = Span(outer.start + outer.step * span.start, step, span.extent)
    if span.extent.value == 1:
        span = span._replace(step=span.extent)
    return box._replace(spans=(*box.spans[:axis], span, *box.spans[axis + 1 :]))
