"""How one tensor's root, logical, loop and allocation domains relate."""

from __future__ import annotations

from typing import cast

from fusewright.graph import inputs_of, values_on_paths
from fusewright.ir.core.axis import Domain, IterDomain, Parallel, Resize, transforms_between
from fusewright.ir.core.exprs import Cast, Elementwise, Reduction, Restride, View
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.nodes import expect
from fusewright.ir.core.tensor import TensorView


def is_resized(tensor: TensorView) -> bool:
    """Whether a slice's or a pad's resize lies between its root and logical axes."""
    history = transforms_between(expect(tensor, TensorView).root_domain, tensor.logical_domain)
    return any(isinstance(transform, Resize) for transform in history)


def dynamic_tensors(fusion: Fusion) -> list[TensorView]:
    """The live tensors with a symbolic axis, which may or may not turn out to be a broadcast."""
    tensors = expect(fusion, Fusion).tensors
    return [x for x in tensors if any(a.is_symbolic for a in x.root_domain + x.logical_domain)]


def has_default_layout(tensor: TensorView) -> bool:
    """Whether it is stored in the order of its logical axes, broadcasts aside."""
    return expect(tensor, TensorView).has_default_layout


def dropped_loops(tensor: TensorView) -> Domain:
    """The loops that a packed tensor does not run: it is stored once for all their iterations."""
    return () if tensor.packing is None else loops_besides(tensor, tensor.loop_domain)


def loops_besides(tensor: TensorView, loops: Domain) -> Domain:
    """What it takes, with some of a tensor's `loops`, to cover its logical domain."""
    history = transforms_between(tensor.logical_domain, loops)
    made = [*tensor.logical_domain, *(axis for step in history for axis in step.outputs)]
    kept = {*loops, *(axis for step in history for axis in step.inputs)}
    return cast(Domain, tuple(axis for axis in made if axis not in kept))


def may_vary_along(tensor: TensorView, axis: IterDomain) -> bool:
    """False if the logical `axis` lines up with nothing but broadcasts, all the way back."""
    pending, seen = [(tensor, axis)], set()
    while pending:
        tensor, axis = pending.pop()
        if axis.is_broadcast or axis in seen:
            continue
        seen.add(axis)
        op = tensor.op
        if not isinstance(op, Elementwise | Cast | Reduction | View) or isinstance(op, Restride):
            return True
        if axis.is_reduction or axis not in tensor.root_domain:
            return True
        for position, operand in op.operands:
            pairs = zip(operand.axes, op.lined_up(position), strict=True)
            pending += [(operand, own) for own, lined_up in pairs if lined_up is axis]
    return False


def is_forward_scheduled(tensor: TensorView) -> bool:
    """Whether every logical and allocation axis is on a forward path from the root to the loops."""
    fusion = expect(tensor, TensorView).fusion
    loops = tensor.loop_domain + dropped_loops(tensor)
    on_the_way = set(values_on_paths(fusion, tensor.root_domain, loops))
    return on_the_way.issuperset(tensor.logical_domain + tensor.allocation_domain)


def loop_derives_from_logical(tensor: TensorView) -> bool:
    """Whether it is forward scheduled, and no loop, not even a broadcast, comes from elsewhere."""
    logical = expect(tensor, TensorView).logical_domain
    sources = inputs_of(tensor.fusion, tensor.loop_domain, stop_at=logical)
    return is_forward_scheduled(tensor) and set(logical).issuperset(sources)


def vector_width(tensor: TensorView) -> int:
    """The extent of its vector loop, which must be a constant; 1 if it has none."""
    for axis in expect(tensor, TensorView).loop_domain:
        if axis.parallel is Parallel.VECTOR:
            if axis.extent.value is None:
                raise ValueError(f"the vector axis {axis} of {tensor.name} has no constant extent")
            return int(axis.extent.value)
    return 1
