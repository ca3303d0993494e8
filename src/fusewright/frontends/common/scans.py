"""Running totals that are made of cheaper ones."""

from __future__ import annotations

import math
from typing import Any

from fusewright.frontends.common.terms import Term, apply, where
from fusewright.ir import DType, ops
from fusewright.ir.core.reducers import RECURRENCE


def scan(kind: str, x: Term, axis: int) -> Term:
    return Term(x.context, ops.scan(kind, x.tensor, [axis]))


def located(kind: str, x: Term, axis: int) -> list[Term]:
    """The running "max" or "min", and the last position that has it. A NaN beats any number."""
    best = scan(kind, x, axis)
    is_best = x.equals(best) | apply("isnan", x)
    return [best, scan("max", where(is_best, x.positions(axis), 0), axis)]


def logsumexp(x: Term, axis: int, is_base_two: bool = False) -> Any:
    """A scan by `logaddexp` would wait for an exponential and a logarithm at each step.

    Instead, `rest` is the sum of all the exponentials but the greatest so far, as a share of that.
    Each element adds to it, or else takes the lead and scales it down. Both are linear.
    """
    if x.is_unit(axis):
        return x
    fusion, length = x.context.fusion, x.shape[axis]
    window = ops.Window(0, 1, (length - 1).at_least(0))
    earlier = ops.slice_(x.tensor, [window if at == axis else None for at in range(x.ndim)])
    placement = [(1, length) if at == axis else None for at in range(x.ndim)]
    shifted = ops.pad(earlier, placement, fusion.constant(-math.inf, x.dtype))
    lead = scan("max", Term(x.context, shifted), axis)
    gap = where(x.equals(lead), 0, -abs(x - lead))
    share = apply("exp2" if is_base_two else "exp", gap).to(DType.FLOAT64)
    steps = where(x > lead, share, 1).tensor, share.tensor
    rest = Term(x.context, ops.scan_states(RECURRENCE, steps, [axis])[1]).to(x.dtype).log1p()
    return lead.at_least(x) + (rest / math.log(2) if is_base_two else rest)
