"""Gives reshapes that cut an axis alike the same symbols for its parts.

Each size in a trace is a symbol of its own. So the two reshapes by `(batch, heads)` around an
attention would be unrelated, and the loops on either side of them would not match.
"""

from __future__ import annotations

from collections.abc import Hashable

from fusewright.ir import Fusion, Scalar, Split, Val, reshapes, substitute
from fusewright.ir.core.axis import transforms_between


def share_factors(fusion: Fusion) -> None:
    """Cuts that are alike in the example are assumed to be so in every call."""
    shapes, sizes = fusion.shapes, {x for tensor in fusion.inputs for x in tensor.shape}
    firsts: dict[Hashable, list[Scalar]] = {}
    replaced: dict[Val, Val] = {}
    for op in reshapes(fusion):
        for cut in transforms_between(op.output.root_domain, op.output.logical_domain):
            parts = [axis.extent for axis in cut.parts[1:]] if isinstance(cut, Split) else []
            if parts and all(_is_given(x) and x not in sizes for x in parts):
                earlier = firsts.setdefault(tuple(map(shapes.glance, parts)), parts)
                pairs = zip(parts, earlier, strict=True)
                replaced |= {
                    x: first for x, first in pairs if x is not first and shapes.are_equal(x, first)
                }
    if replaced:
        substitute(fusion, replaced)


def _is_given(size: Scalar) -> bool:
    is_symbol = size.value is None and size.definition is None
    return is_symbol and size not in size.fusion.shapes.measured
