"""Which inputs are *staged*: the steps get a copy, and the input itself is stored into last.

Storing straight into an input is quicker, but two promises can rule it out.

- A call stores only where NumPy does. A value that is not made in place is compared with a snapshot
  of the input, and the elements that differ are stored. What another thread has put in the rest
  of the array is kept.
- An interrupt leaves the inputs as they were at some point of the function. So once a step has
  stored into one, signals wait for the end of the call, and no long loop may be left to run. The
  exception is a loop that updates every written input in place: it can stop after any block,
  unless the fusion is atomic.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from fusewright.compile.planning.placement import Placement, outputs_of
from fusewright.ir import DType, Fusion, Layout, Scalar, ops
from fusewright.ir.core.fusion import Reach
from fusewright.ir.program.loops import Loop
from fusewright.ir.queries.kinds import viewed
from fusewright.segment import Segment

# Signals wait for a loop this brief, or one whose time staging would add more than a tenth to.
_BRIEF_NS = 100_000_000
_BRIEF_NS_PER_BYTE = 10


class Staging:
    """A program is planned again for as long as `slots` grows."""

    def __init__(
        self,
        fusion: Fusion,
        placement: Placement,
        sizes: Sequence[Scalar],
        unaligned: Collection[int],
    ) -> None:
        """`sizes` has the bytes of each input. A kernel cannot store into the `unaligned`."""
        self._fusion, self._placement, self._bytes = fusion, placement, sizes
        self._stores = placement.stores_into_inputs()
        writes = [(placement.slots[viewed(x.destination)[0]], x) for x in fusion.writes]
        self._written = {slot for slot, _ in writes}
        self._partly_written = {slot for slot, write in writes if write.reach is not Reach.ALL}
        self.slots = {
            slot
            for slot, write in writes
            if write.reach is Reach.CHANGES
            or (write.reach is Reach.UPDATES and not placement.is_in_place(write))
            or slot in unaligned
        }

    def needs_two_copies(self, slot: int) -> bool:
        """Whether the steps change the copy that they are given, and a snapshot is wanted too."""
        return slot in self._stores and slot in self._partly_written

    def admit_loop(
        self, op: Loop, position: int, in_place: Collection[int], work_ns: Scalar
    ) -> bool:
        """Stage what this loop calls for. Returns whether a signal may then end it.

        `in_place` has the positions of the outputs that it never copies.
        """
        slots = [self._placement.slots[tensor] for tensor in outputs_of(op)]
        for at, slot in enumerate(slots):
            if at not in in_place and slot in self._partly_written:
                self.slots.add(slot)
        stored = {x for x, at in self._stores.items() if at <= position and x not in self.slots}
        updates_all = stored.intersection(slots[at] for at in in_place) == self._written
        if not stored or (updates_all and not self._fusion.is_atomic):
            return True
        copied = sum((self._bytes[x] for x in sorted(stored)), self._fusion.size(0))
        brief = (copied * _BRIEF_NS_PER_BYTE).at_least(_BRIEF_NS)
        if self._fusion.shapes.is_positive(work_ns - brief):
            self.slots |= stored
        return False


@functools.cache
def store_changes(word: DType, new: Layout, old: Layout) -> Segment:
    """It reads the new words and the old ones. Its output is to be stored over the input."""
    fusion = Fusion()
    inputs = [fusion.add_tensor_input(word, layout) for layout in (new, old)]
    result = ops.masked_copy(inputs[0], ops.elementwise("not_equal", *inputs))
    fusion.add_output(result)
    return Segment(fusion.ops, inputs, [result])
