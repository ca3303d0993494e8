"""Whether a kernel reads the elements that a write replaces."""

from __future__ import annotations

from fusewright.analysis.windows import are_apart, are_same, clash
from fusewright.ir import Broadcast, Squeeze, TensorView, Val, View, is_pointwise
from fusewright.ir.core.fusion import Write
from fusewright.ir.queries.kinds import viewed
from fusewright.segment import Segment


def reads_apart(step: Segment, write: Write) -> bool:
    return all(are_apart(view, write.destination) for view in _views_read(step, write))


def only_updates(step: Segment, write: Write) -> bool:
    """Whether the step reads those elements only as `x += y` does, if at all.

    Whatever is made from an element then goes into the one that replaces it, and no other.
    """
    views = _views_read(step, write)
    if any(clash(view, write.destination) for view in views):  # Before anything is assumed.
        return False
    tainted: set[Val] = set()
    for view in views:
        if are_same(view, write.destination):
            tainted.add(view)
        elif not are_apart(view, write.destination):
            return False
    tainted.discard(write.value)
    for op in step.ops:
        if not tainted.isdisjoint(op.inputs):
            # Only an axis of one can come or go, since the value has the destination's shape.
            if not (is_pointwise(op) or isinstance(op, Broadcast | Squeeze)):
                return False
            tainted.update(() if op.output is write.value else op.outputs)
    return tainted.isdisjoint(step.outputs)


def _views_read(step: Segment, write: Write) -> list[TensorView]:
    """The views of the written input whose elements the step loads."""
    views = {viewed(write.destination)[0]}
    read = []
    for op in step.ops:
        if isinstance(op, View) and op.source in views:
            views.add(op.output)
        else:
            read += [x for _, x in op.operands if x in views]
    return [*dict.fromkeys(read), *(x for x in step.outputs if x in views)]
