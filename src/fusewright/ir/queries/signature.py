"""What an op or a fusion does, as a key that does not depend on the names of its nodes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import chain

from fusewright.ir.core.axis import Resize, transforms_between
from fusewright.ir.core.exprs import Cast, Elementwise, HostOp, Reduction, Scan, TensorOp
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.nodes import Val
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.core.tensor import TensorView


def signature(op: TensorOp) -> Hashable:
    """Ops with equal signatures and the same inputs compute the same."""
    # These ops' sizes follow from their inputs, whichever symbols they are written in.
    is_implied = isinstance(op, Elementwise | Cast | Reduction | Scan | HostOp)
    return _describe(op, lambda size: size.value if is_implied else size)


def fusion_signature(fusion: Fusion) -> Hashable:
    """Fusions with equal signatures compile to the same kernel, if neither is scheduled yet.

    The sizes must be symbols or constants, as `extract` leaves them.
    """
    names: dict[Val, Hashable] = {symbol: at for at, symbol in enumerate(fusion.symbols)}

    def name(value: Val) -> Hashable:
        if isinstance(value, Scalar) and value.value is not None:
            return value.dtype, repr(value.value)
        return names.setdefault(value, len(names))

    arguments = tuple((name(argument), argument.dtype) for argument in fusion.arguments)
    inputs = tuple((_layout(tensor), *map(name, tensor.shape)) for tensor in fusion.inputs)
    ops = tuple((_describe(op, name), *map(name, op.inputs + op.outputs)) for op in fusion.ops)
    outputs = tuple((name(x), _layout(x), *map(name, x.strides.values())) for x in fusion.outputs)
    marked = (tuple(map(name, tensors)) for tensors in (fusion.effects, fusion.overlapping))
    return arguments, inputs, ops, outputs, *marked


def _layout(tensor: TensorView) -> Hashable:
    """One axis has no order to choose, and so is the same whether or not that is fixed."""
    layout = tensor.layout
    return None if tensor.allocation is None and len(layout.order) > 1 else layout


def _describe(op: TensorOp, size: Callable[[Scalar], Hashable]) -> Hashable:
    outputs = []
    for tensor in op.outputs:
        assert isinstance(tensor, TensorView)
        history = transforms_between(tensor.root_domain, tensor.logical_domain)
        axes = list(dict.fromkeys(chain(tensor.root_domain, *(step.axes for step in history))))
        steps = tuple(
            (
                step.name,
                *map(axes.index, step.parts if isinstance(step, Resize) else step.axes),
                *(size(x) for x in step.attributes if isinstance(x, Scalar)),
            )
            for step in history
        )
        forms = tuple((size(axis.extent), axis.is_reduction) for axis in axes)
        outputs.append((tensor.dtype, forms, steps, *map(axes.index, tensor.logical_domain)))
    return type(op), op.parameter, *outputs
