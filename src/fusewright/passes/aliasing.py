"""Finds the results that need no kernel, such as `np.sort(x).T`."""

from __future__ import annotations

from collections import Counter

from fusewright.ir import Expand, Fusion, TensorView
from fusewright.ir.core.exprs import LibraryOp, Restride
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


def _is_new(tensor: TensorView) -> bool:
    """Whether a library returns it, or another host op makes it in an array of its own."""
    if (op := tensor.op) is None or op.is_fusible:
        return False
    return isinstance(op, LibraryOp) or op.outputs.index(tensor) not in op.reuses
