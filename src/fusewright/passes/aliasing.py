"""Finds the results that need no kernel, such as `np.sort(x).T`."""

from __future__ import annotations

from collections import Counter

from fusewright.ir import Expand, Fusion, HostOp
from fusewright.ir.exprs import Assign, Restride
from fusewright.ir.kinds import viewed
from fusewright.ir.loops import Loop


def alias_views(fusion: Fusion) -> None:
    """Mark the results that are views of what a host op made. No kernel has to copy those.

    An output must still be the only one in its memory, with no element twice, in any layout.
    """
    outputs = set(fusion.outputs)
    owners = Counter(viewed(output)[0] for output in outputs)
    for result in fusion.results:
        base, views = viewed(result)
        repeats = any(isinstance(view, Expand | Restride) for view in views)
        is_free = owners[base] == 1 and result.allocation is None and not repeats
        is_made = isinstance(base.op, HostOp) and not isinstance(base.op, Assign | Loop)
        if views and is_made and base.allocation is None and (is_free or result not in outputs):
            fusion.aliases.add(result)
