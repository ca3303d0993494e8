"""Which elements of the caller's arrays a function stores into.

The tape is pure, so a write makes a new value of the whole array. Storing all of that would undo
what another thread has stored in the rest of the array. The log keeps what is needed to store no
more than NumPy does, in the cheapest way that the writes so far allow:

    a few writes through views      each value is stored into its view
    masks over views that are apart each view's last value is stored under their union
    many writes to a few views      those views of the array's last value are stored
    anything else                   see `Reach`
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import views
from fusewright.frontends.numpy.record.journal import is_small_part
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.tape import Shape, Tape, Value
from fusewright.ir.core.fusion import Reach

Region = tuple[views.Step, ...]
"""The steps from an array to a view of it."""

Mask = Callable[[], Value]
"""Records which elements of a view a write has stored. It is called only if that is needed."""

_MAX_SEPARATE = 8
_MAX_CELLS = 4096

_SELECTING = views.Slice, views.Pick, views.Part, views.Restride


class Store(NamedTuple):
    region: Region
    value: Value
    reach: Reach = Reach.ALL


@dataclass(slots=True, eq=False)
class StoreLog:
    count: int = 0
    is_whole: bool = False  # Whether every element has been stored.
    reach: Reach = Reach.UPDATES
    masks: dict[Region, list[Mask]] = field(default_factory=dict)  # For `values` stored in part.
    # Each of these is None once some write has not fitted it.
    values: dict[Region, Value] | None = field(default_factory=dict)  # Earliest first.
    regions: dict[Region, Shape] | None = field(default_factory=dict)

    def add(self, region: Region, value: Value, whole: Shape) -> None:
        """Every element of a view has been stored."""
        selecting = [type(step) for step in region if isinstance(step, _SELECTING)]
        self._count(is_window=selecting in ([views.Slice], [views.Pick]))
        self.is_whole |= not selecting
        self.masks.pop(region, None)
        if self.is_whole or set(selecting) != {views.Slice}:
            self.values = self.regions = None
        if self.regions is not None:
            self.regions[region] = value.shape
            self.regions = self.regions if len(self.regions) <= _MAX_SEPARATE else None
        if self.values is not None:
            is_again = self.values.pop(region, None) is not None
            self.values[region] = value
            if is_again and not is_small_part(value.shape, whole):
                self.values = None  # A time step ends alike, however few of them there are.

    def add_masked(self, region: Region, value: Value, mask: Mask) -> None:
        """Some elements of a view have been stored, which leaves it with this `value`."""
        self._count(is_window=False)
        self.regions = None
        if any(isinstance(x, views.Pick | views.Part | views.Restride) for x in region):
            self.values = None
        if self.values is not None:
            if region in self.masks or region not in self.values:
                self.masks.setdefault(region, []).append(mask)
            self.values.pop(region, None)
            self.values[region] = value

    def add_scattered(self, region: Region) -> None:
        """Some elements of a view have been stored, by an op that can do so in place."""
        self._count(is_window=not any(isinstance(step, _SELECTING) for step in region))
        self.values = self.regions = None

    def _count(self, is_window: bool) -> None:
        self.count += 1
        if not is_window:
            self.reach = Reach.CHANGES
        if self.count > _MAX_SEPARATE:
            self.values = None

    def stores(self, tape: Tape, last: Value) -> Iterator[Store]:
        """What leaves the array with its `last` value, in order."""
        if self.values and not self.masks:
            yield from itertools.starmap(Store, self.values.items())
        elif self.values and all(
            itertools.starmap(_are_apart, itertools.combinations(self.values, 2))
        ):
            # Every read of the array is recorded before the first store, which can then be direct.
            operands = {x: self._masked(tape, x, self.values[x]) for x in self.masks}
            for region, (value, mask) in operands.items():
                yield Store(region, tape.masked_copy(value, mask), Reach.UPDATES)
            yield from (Store(*x) for x in self.values.items() if x[0] not in self.masks)
        elif self.is_whole or (self.regions and _cover(self.regions, last.shape)):
            yield Store((), last)
        elif self.regions and not all(is_small_part(x, last.shape) for x in self.regions.values()):
            yield from itertools.starmap(Store, self.last_values(tape, last))
        else:
            yield Store((), last, self.reach)

    def _masked(self, tape: Tape, region: Region, value: Value) -> tuple[Value, Value]:
        """The value to store into a view, and the union of its masks."""
        union, *others = (mask() for mask in self.masks[region])
        for mask in others:
            union = tape.elementwise("logical_or", union, mask)
        if region:  # A kernel stores into a view only if it does not read the array.
            value, union = map(tape.segment_boundary, (value, union))
        return value, union

    def last_values(self, tape: Tape, last: Value) -> list[tuple[Region, Value]]:
        """The views that have been stored, each with its part of the `last` value."""
        if not (self.is_whole or self.regions):
            raise Abandon("writes to scattered elements of an array that overlaps another")
        return [(region, read(tape, last, region)) for region in self.regions or [()]]


def read(tape: Tape, whole: Value, region: Region) -> Value:
    for step in region:
        whole = step.read(tape, whole)
    return whole


def _are_apart(one: Region, other: Region) -> bool:
    """Whether the views start with slices that lie side by side along some axis."""
    if not (one and other and type(one[0]) is views.Slice and type(other[0]) is views.Slice):
        return False
    return any(
        a and b and a.length and b.length and (_is_before(a, b) or _is_before(b, a))
        for a, b in zip(one[0].ranges, other[0].ranges, strict=True)
    )


def _is_before(one: Span, other: Span) -> bool:
    return max(one.start, one.last) < min(other.start, other.last)


def _cover(regions: Collection[Region], shape: Shape) -> bool:
    """Whether plain slices, such as the inside of a grid and its edges, leave no element out."""
    boxes = [
        [
            (0, size) if kept is None else (kept.start, kept.start + kept.length)
            for kept, size in zip(x.ranges, shape, strict=True)
        ]
        for x, *later in regions
        if type(x) is views.Slice and not any(isinstance(step, _SELECTING) for step in later)
        if all(kept is None or kept.step == 1 for kept in x.ranges)
    ]
    # The edges of the boxes cut the array into cells, and each cell is in a box or out of it.
    edges = [
        sorted({0, size}.union(*(box[axis] for box in boxes))) for axis, size in enumerate(shape)
    ]
    counts = [len(each) - 1 for each in edges]
    if np.prod(counts) > _MAX_CELLS:
        return False
    is_covered = np.zeros(counts, bool)
    for box in boxes:
        pairs = zip(box, edges, strict=True)
        is_covered[tuple(slice(*map(at.index, x)) for x, at in pairs)] = True
    return bool(is_covered.all())
