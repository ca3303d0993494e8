"""Finds the results that need no kernel, such as `np.sort(x).T`, or `x[1:]` in `x[:-1] = x[1:]`."""

from __future__ import annotations

from collections import Counter

from fusewright.analysis.windows import are_apart, is_one_run
from fusewright.ir import Expand, Fusion, TensorView
from fusewright.ir.core.exprs import LibraryOp, Restride
from fusewright.ir.core.fusion import Reach
from fusewright.ir.queries.kinds import viewed


def alias_views(fusion: Fusion) -> None:
    """Mark the results that are views of what a host op made. No kernel has to copy those.

    An output must still be the only one in its memory, with no element twice, in any layout.
    """
    outputs = set(fusion.outputs)
    owners = Counter(viewed(output)[0] for output in outputs)
    for result in fusion.results:
        base, views = viewed(result)
        # A store repeats its value by itself, so a write need not take a last `Expand`.
        taken = views[:-1] if isinstance(result.op, Expand) and result not in outputs else views
        repeats = any(isinstance(view, Expand | Restride) for view in taken)
        if not views or repeats or base.allocation is not None or not _is_new(base):
            continue
        is_free = owners[base] == 1 and result.allocation is None
        if is_free or result not in outputs:
            fusion.aliases.add(result)


def alias_shifts(fusion: Fusion) -> None:
    """Mark the values that only move along the memory of the input that they are written to.

    A kernel would have to go through a copy. The move has to be the first write to that input.
    """
    written = set()
    values = Counter(value for _, value, _ in fusion.writes)
    for destination, value, reach in fusion.writes:
        is_first = (target := viewed(destination)[0]) not in written
        written.add(target)
        if not (is_first and viewed(value)[0] is target and reach is Reach.ALL):
            continue
        is_private = values[value] == 1 and value not in fusion.outputs and not value.uses
        is_alike = value.layout.unit == destination.layout.unit and value.allocation is None
        are_runs = is_one_run(destination) and is_one_run(value)
        if is_private and is_alike and are_runs and not are_apart(destination, value):
            fusion.aliases.add(value)


def _is_new(tensor: TensorView) -> bool:
    """Whether a library returns it, or another host op makes it in an array of its own."""
    if (op := tensor.op) is None or op.is_fusible:
        return False
    return isinstance(op, LibraryOp) or op.outputs.index(tensor) not in op.reuses
