"""Which inputs are *staged*: the steps get a copy, and the input itself is stored into last.

Storing straight into an input is quicker, but a call must store only where NumPy does. A value that
is not made in place is compared with a snapshot of the input, and the elements that differ are
stored. What another thread has put in the rest of the array is kept.
"""

from __future__ import annotations

import functools
from collections.abc import Collection

from fusewright.compile.planning.placement import Placement
from fusewright.ir import DType, Fusion, Layout, ops
from fusewright.ir.core.fusion import Reach
from fusewright.ir.queries.kinds import viewed
from fusewright.segment import Segment


class Staging:
    """A program is planned again for as long as `slots` grows."""

    def __init__(self, fusion: Fusion, placement: Placement, unaligned: Collection[int]) -> None:
        """A kernel cannot store into the `unaligned`."""
        self._stores = placement.stores_into_inputs()
        writes = [(placement.slots[viewed(x.destination)[0]], x) for x in fusion.writes]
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


@functools.cache
def store_changes(word: DType, new: Layout, old: Layout) -> Segment:
    """It reads the new words and the old ones. Its output is to be stored over the input."""
    fusion = Fusion()
    inputs = [fusion.add_tensor_input(word, layout) for layout in (new, old)]
    result = ops.masked_copy(inputs[0], ops.elementwise("not_equal", *inputs))
    fusion.add_output(result)
    return Segment(fusion.ops, inputs, [result])
