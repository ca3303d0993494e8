"""Arguments that share memory, such as `x[1:]` and `x[:-1]`.

Each has a storage of its own. When one is read after another has been written, a host op first lays
the two out as they lie in the caller's memory, and so brings it up to date. The views that were
written are stored with their final values, in the order of the arguments' last writes.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright import budget
from fusewright.frontends.memory import Footprint, span
from fusewright.frontends.numpy.abandon import Abandon, PastLimit
from fusewright.frontends.numpy.arrays import strides
from fusewright.frontends.numpy.arrays.footprints import FootprintIndex
from fusewright.frontends.numpy.arrays.gpu import as_ndarray
from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.guards.guards import Overlaps, tuple_of
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.runtime.shadows import Shadow

if TYPE_CHECKING:
    from fusewright.frontends.numpy.arrays.arrays import Array, Input

MAX_NEIGHBOURS = 256
"""The most arrays that each may have to be compared with, on average."""

_MAX_PAIR_GUARDS = 256  # These run natively, and so are quicker than a sort while they are few.
_INT = np.dtype(np.int64)


class _Overlaps:
    """Which arrays overlap a written one. They are numbered in the order that they are added."""

    def __init__(self) -> None:
        self.footprints: list[Footprint] = []
        self.partners: defaultdict[int, set[int]] = defaultdict(set)
        self._all, self._written = FootprintIndex(), FootprintIndex()
        self._indexed = 0  # A function that writes nothing needs no index.

    def add(self, footprint: Footprint) -> list[int]:
        """Returns the written arrays that it overlaps."""
        self.footprints.append(footprint)
        return self._link(len(self.footprints) - 1, self._written)

    def write(self, number: int) -> list[int]:
        """Returns the other arrays that it overlaps."""
        for new in range(self._indexed, len(self.footprints)):
            self._all.add(new, self.footprints[new])
        self._indexed = len(self.footprints)
        self._written.add(number, self.footprints[number])
        return self._link(number, self._all)

    def _link(self, number: int, index: FootprintIndex) -> list[int]:
        found = [other for other in index.overlapping(self.footprints[number]) if other != number]
        if index.comparisons > MAX_NEIGHBOURS * len(self.footprints):
            raise PastLimit(f"writes to arrays that each lie among over {MAX_NEIGHBOURS} others")
        for other in found:
            self.partners[number].add(other)
            self.partners[other].add(number)
        return found

    def distances(self, numbers: Sequence[int]) -> dict[tuple[int, int], int]:
        """For each two of these arrays that are partners, by their positions in `numbers`."""
        positions = {number: position for position, number in enumerate(numbers)}
        return {
            (position, positions[other]): self._distance(number, other)
            for number, position in positions.items()
            for other in self.partners.get(number, ())
            if other in positions
        }

    def _distance(self, first: int, second: int) -> int:
        return self.footprints[second].address - self.footprints[first].address


@dataclass(slots=True, eq=False)
class CallerMemory:
    """All the arrays that a trace has been given, each as the root of its storage."""

    roots: list[Array] = field(default_factory=list)
    allows_overlap: bool = True  # In a region, a break at the write is cheaper than the copies.
    clock: int = 0  # The number of writes so far.
    written: dict[Array, int] = field(default_factory=dict)  # When last, earliest first.
    before_writes: Callable[[], None] = lambda: None  # Called at the first of all.
    _numbers: dict[Array, int] = field(default_factory=dict)
    _overlaps: _Overlaps = field(default_factory=_Overlaps)

    def add(self, root: Array) -> None:
        self._numbers[root] = len(self.roots)
        self.roots.append(root)
        self._entangle(root, self._overlaps.add(Footprint.of(real(root))))

    def note_write(self, root: Array) -> None:
        if not self.written:
            self.before_writes()
        if root not in self.written:
            budget.spend(budget.WRITTEN_ARRAY)
            self._entangle(root, self._overlaps.write(self._numbers[root]))
        self.clock += 1
        self.written.pop(root, None)
        self.written[root] = root.storage.seen = self.clock

    def _entangle(self, root: Array, others: list[int]) -> None:
        """Which elements they share is known only for these very shapes and strides."""
        if not others:
            return
        if not self.allows_overlap:
            raise Abandon("writes to an array that shares memory with another variable")
        for each in (root, *(self.roots[at] for at in others)):
            each.storage.is_entangled = True
            sizes.specialize((*each.shape, *each.strides))

    def refresh(self, tape: Tape, root: Array) -> Value | None:
        """The value of `root` after the writes to others that it has not seen, if any reach it."""
        seen, root.storage.seen, value = root.storage.seen, self.clock, None
        partners = (self.roots[x] for x in self._overlaps.partners.get(self._numbers[root], ()))
        unseen = [other for other in partners if self.written.get(other, 0) > seen]
        for other in sorted(unseen, key=self.written.__getitem__):
            old, new = value or root.last_value(tape), other.last_value(tape)
            value = _overlay(tape, root, old, other, new)
        return value

    def guard_overlaps(self, guards: Guards) -> set[Array]:
        """The written roots that overlap another which the tape reads or writes.

        In every later call the same ones must overlap, at the same distances, and no others.
        """
        used = [root for root in self.roots if _input(root).value is not None]
        numbers = [self._numbers[root] for root in used]
        written = [at for at, root in enumerate(used) if root in self.written]
        distances, inputs = self._overlaps.distances(numbers), list(map(_input, used))
        if len(written) * (len(used) - 1) <= _MAX_PAIR_GUARDS:
            for target, other in itertools.product(written, range(len(used))):
                if other > target or other not in written:
                    _guard_pair(
                        guards, inputs[target], inputs[other], distances.get((target, other))
                    )
        else:
            arrays = [as_ndarray(guards, x) for x in inputs]
            bounds = (
                guards.call(_bounds, array)
                if isinstance(x.array, Shadow)
                else f"byte_bounds({array}, {x.array.itemsize})"
                for x, array in zip(inputs, arrays, strict=True)
            )
            for at in self._interleaved(numbers):
                sizes.specialize((*used[at].shape, *used[at].strides))
            fixed = [not sizes.is_symbolic((*x.shape, *x.strides)) for x in used]
            placement = _Placement(written, distances, fixed)
            test = guards.call(placement, tuple_of(arrays), *bounds)
            guards.add(Overlaps(inputs[0].name, tuple(x.name for x in inputs[1:]), test))
        return {used[position] for position, _ in distances if used[position] in self.written}

    def _interleaved(self, numbers: list[int]) -> list[int]:
        """Those that lie among others, as columns do. It is slow to compare them at each call."""
        spans = [self._overlaps.footprints[number].span() for number in numbers]
        found, end, last = list[int](), 0, 0
        for at in sorted(range(len(spans)), key=lambda at: spans[at].start):
            if spans[at].start < end:
                found += at, last
            if spans[at].stop > end:
                end, last = spans[at].stop, at
        return found


def _bounds(array: NDArray) -> bytes:
    """As the primitive `byte_bounds`, which takes no subclass."""
    return np.array(np.lib.array_utils.byte_bounds(array), np.int64).tobytes()


def _guard_pair(guards: Guards, target: Input, other: Input, traced: int | None) -> None:
    names = [as_ndarray(guards, x) for x in (target, other)]
    if traced is not None:
        test = f"{guards.call(distance, *names)} == {guards.constant(traced)}"
    else:
        test = f"not {guards.call(strides.may_overlap, *names)}"
        if names == [target.name, other.name]:  # They are on the CPU.
            both = ", ".join(f"{each.name}, {each.array.itemsize}" for each in (target, other))
            test = f"are_apart({both}) or {test}"
    guards.add(Overlaps(target.name, (other.name,), test))


class _Placement:
    """One guard for many arrays: whether they overlap as they did."""

    def __init__(
        self, written: list[int], distances: dict[tuple[int, int], int], is_fixed: list[bool]
    ) -> None:
        """An array `is_fixed` if other guards fix its shape and its strides."""
        self._written, self._distances, self._is_fixed = written, distances, np.array(is_fixed)
        self._is_written = np.zeros(len(is_fixed), bool)
        self._is_written[written] = True
        self._passed: tuple[bytes, ...] = ()
        self._clustering: bytes | None = None if distances else b""

    def __call__(self, arrays: tuple[NDArray, ...], *bounds: bytes) -> bool:
        if bounds != self._passed:
            now = self._clusters(np.frombuffer(b"".join(bounds), np.int64).reshape(-1, 2).T)
            if (now is None or now != self._clustering) and not self._holds(arrays):
                return False
            if now is not None:
                self._passed, self._clustering = bounds, now
        return True

    def _clusters(self, bounds: NDArray) -> bytes | None:
        """Equal for placements that surely overlap alike. None if the bounds cannot tell.

        Arrays whose spans meet are a cluster. This has each array's place in its cluster, if the
        cluster is written.
        """
        order = bounds[0].argsort(kind="stable")
        starts, stops = bounds[:, order]
        is_first = np.concatenate([[True], starts[1:] >= np.maximum.accumulate(stops)[:-1]])
        if is_first.all():
            return b""
        cluster, firsts = is_first.cumsum() - 1, np.flatnonzero(is_first)
        matters = np.logical_or.reduceat(self._is_written[order], firsts)[cluster] & ~is_first
        places = np.stack([order, order[firsts][cluster], starts - starts[firsts][cluster]])
        places = places[:, matters]
        if not self._is_fixed[places[:2]].all():
            return None
        return places[:, places[0].argsort()].tobytes()

    def _holds(self, arrays: tuple[NDArray, ...]) -> bool:
        overlaps = _Overlaps()
        try:
            for array in arrays:
                overlaps.add(Footprint.of(array))
            for number in self._written:
                overlaps.write(number)
        except PastLimit:
            return False
        return overlaps.distances(range(len(arrays))) == self._distances


def _input(root: Array) -> Input:
    assert root.storage.input is not None
    return root.storage.input


def real(root: Array) -> NDArray:
    return _input(root).array


def distance(first: NDArray, second: NDArray) -> int:
    """In bytes, from the first element of one to that of the other."""
    return int(second.ctypes.data - first.ctypes.data)


def _overlay(tape: Tape, root: Array, old: Value, other: Array, new: Value) -> Value:
    offset = distance(real(root), real(other))
    if (offset, old.shape, root.strides, old.dtype) == (0, new.shape, other.strides, new.dtype):
        return new
    numbers = [tape.scalar(number, _INT) for number in (offset, *root.strides, *other.strides)]
    operands, forms = [old, new, *numbers], [(old.shape, old.dtype)]
    return tape.host_call("overlap", _overlaid, operands, forms)[0]


def _overlaid(old: NDArray, new: NDArray, *numbers: Any) -> NDArray:
    offset, *both = map(int, numbers)
    old_strides, new_strides = tuple(both[: old.ndim]), tuple(both[old.ndim :])
    old_span = span(old.shape, old_strides, old.itemsize)
    new_span = span(new.shape, new_strides, new.itemsize)
    low = min(old_span.start, offset + new_span.start)
    memory = np.empty(max(old_span.stop, offset + new_span.stop) - low, np.uint8)
    updated: NDArray = np.ndarray(old.shape, old.dtype, memory, -low, old_strides)
    updated[...] = old
    np.ndarray(new.shape, new.dtype, memory, offset - low, new_strides)[...] = new
    return updated
