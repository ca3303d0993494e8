"""What the first trips of a loop have recorded says whether it gains from being unrolled."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from fusewright.frontends.common.formulas import on_tensors
from fusewright.frontends.numpy.effort import elements_of
from fusewright.frontends.numpy.record.journal import Op
from fusewright.frontends.numpy.record.tape import VIEWS
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir import ops

LARGE_ARRAY = 2**15
"""Past so many elements, a pass over an array leaves the nearest caches."""

SMALL_BODY = 100  # In ops.

_ELEMENTWISE = {ops.elementwise, ops.cast, ops.full, ops.broadcast, ops.forbid, on_tensors}


class Body:
    def __init__(self, trace: Trace, starts: Sequence[int]) -> None:
        """Each trip lies between two of the `starts`, which are positions on the tape."""
        self._trace, self._tape, self._starts = trace, trace.tape, starts
        self._ops = {at: trace.tape.op(at) for at in range(starts[0], starts[-1])}

    def is_small(self) -> bool:
        return len(self._ops) <= SMALL_BODY * (len(self._starts) - 1)

    def has_large_arrays(self) -> bool:
        return any(itertools.starmap(self._is_large, self._ops.items()))

    def has_layers(self) -> bool:
        """Whether it has host ops on arrays or large matmuls, or takes another array each trip."""
        for at, op in self._ops.items():
            function = op.kind.function
            is_hosted = (
                function is ops.host_call and elements_of(self._tape, op.kind, at, op.operands) > 1
            )
            if is_hosted or (function is ops.matmul and self._is_large(at, op)):
                return True
        seen: set[int] = set()
        for start, stop in itertools.pairwise(self._starts):
            given = {x for at in range(start, stop) for x in self._ops[at].operands}
            if not any(map(self._is_earlier_array, given - seen)):
                return False
            seen |= given
        return True

    def accumulates(self) -> bool:
        """Whether its work on large arrays is elementwise, so that all trips make one pass."""
        large = [op for at, op in self._ops.items() if self._is_large(at, op)]
        return bool(large) and all(
            op.kind.function in _ELEMENTWISE or self._views_earlier_array(op) for op in large
        )

    def _is_large(self, at: int, op: Op) -> bool:
        return elements_of(self._tape, op.kind, at, op.operands) > LARGE_ARRAY

    def _views_earlier_array(self, op: Op) -> bool:
        while op.kind.function in VIEWS:
            if op.operands[0] not in self._ops:
                return True
            op = self._ops[op.operands[0]]
        return False

    def _is_earlier_array(self, ref: int) -> bool:
        """One that the loop makes of numbers alone is an input of the tape too."""
        trace, tape = self._trace, self._tape
        if ref in self._ops or not tape.value(ref).shape:
            return False
        name = tape.input_names[~ref] if ref < 0 else None
        return name not in trace.constants.names and name not in trace.known.made
