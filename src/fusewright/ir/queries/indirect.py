"""Axes that are looked up, scattered into or dropped, and so line up with no other."""

from __future__ import annotations

from fusewright.ir.core import exprs
from fusewright.ir.core.axis import IterDomain
from fusewright.ir.core.nodes import Expr, Val, expect
from fusewright.ir.core.tensor import TensorView


def indexed_input_axis(expr: Expr) -> IterDomain | None:
    """The axis of its source that a select, an index_select or a gather looks up."""
    op = expect(expr, Expr)
    return op.source.axes[op.axis] if isinstance(op, exprs.Select | exprs.Lookup) else None


def indexed_output_axis(expr: Expr) -> IterDomain | None:
    """The output axis in place of the one looked up; the first, if the indices make several."""
    op = expect(expr, Expr)
    if isinstance(op, exprs.Lookup) and op.indices.ndim:
        return op.output.root_domain[op.axis]
    return None


def is_read_indirectly(tensor: TensorView, axis: IterDomain) -> bool:
    """Whether some use looks up this logical axis."""
    _check_axis(tensor, axis)
    return any(indexed_input_axis(use) is axis and use.inputs[0] is tensor for use in tensor.uses)


def is_written_indirectly(tensor: TensorView, axis: IterDomain) -> bool:
    """Whether the tensor is made by a scatter along this logical axis."""
    _check_axis(tensor, axis)
    return isinstance(tensor.op, exprs.Scatter) and axis in tensor.op.targets


def is_lookup_table(tensor: TensorView, *kinds: type[exprs.Lookup]) -> bool:
    """Whether it is the table of a lookup of these classes: `IndexSelect`, `Gather`, or either."""
    if not set(kinds) <= {exprs.IndexSelect, exprs.Gather}:
        raise ValueError(f"a lookup is an IndexSelect or a Gather, not one of {kinds}")
    uses = expect(tensor, TensorView).uses
    return any(isinstance(use, kinds or exprs.Lookup) and use.inputs[0] is tensor for use in uses)


def is_lookup_index(tensor: TensorView) -> bool:
    """Whether it holds the indices of an index_select, before or after their cast and check."""
    forms: list[Val] = [expect(tensor, TensorView)]
    for step in (exprs.Cast, exprs.CheckIndex):
        forms += [use.output for form in forms for use in form.uses if isinstance(use, step)]
    return any(
        isinstance(use, exprs.IndexSelect) and use.indices is form
        for form in forms
        for use in form.uses
    )


def is_squeezed(tensor: TensorView, axis: IterDomain) -> bool:
    """Whether some squeeze drops this logical axis."""
    _check_axis(tensor, axis)
    squeezes = [use for use in tensor.uses if isinstance(use, exprs.Squeeze)]
    return any(tensor.axes[at] is axis for use in squeezes for at in use.positions)


def _check_axis(tensor: TensorView, axis: IterDomain) -> None:
    if axis not in expect(tensor, TensorView).logical_domain:
        raise ValueError(f"{axis!r} is not a logical axis of {tensor.name}")
