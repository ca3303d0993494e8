"""Copying some ops of a fusion into a new one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fusewright.ir.core.axis import transforms_between
from fusewright.ir.core.dtypes import DType
from fusewright.ir.core.exprs import TensorOp
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.layout import Layout
from fusewright.ir.core.nodes import Val
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.core.tensor import TensorView
from fusewright.ir.rewrite.cloning import clone_axes


class Stride(NamedTuple):
    tensor: TensorView
    axis: int


Origin = Scalar | Stride


class Extract(NamedTuple):
    fusion: Fusion
    origins: list[Origin]
    """What each of the new fusion's `symbols` stands for in the old one."""


def extract(
    ops: Iterable[TensorOp],
    inputs: Iterable[TensorView],
    outputs: Iterable[TensorView],
    layouts: Mapping[TensorView, Layout],
    overlapping: Collection[TensorView] = (),
) -> Extract:
    """A fusion of `ops`, which come producers first and are not scheduled.

    `layouts` has those of the inputs, and of the outputs that are stored into some other array.
    The `overlapping` ones share an array. Every size that the ops use becomes a new symbol, so
    parts of a program that do the same thing give fusions with the same signature.
    """
    fusion = Fusion()
    clones: dict[TensorView, TensorView] = {}
    symbols: dict[Scalar, Scalar] = {}
    origins: dict[Scalar, Origin] = {}

    def scalar(old: Scalar) -> Scalar:
        if old.value is not None:
            return fusion.constant(old.value, old.dtype)
        if old not in symbols:
            symbols[old] = fusion.add_scalar_input(old.dtype)
            origins[symbols[old]] = old
        return symbols[old]

    def operand(old: Val) -> Val:
        assert isinstance(old, Scalar | TensorView)
        return scalar(old) if isinstance(old, Scalar) else clones[old]

    for old in inputs:
        new = clones[old] = fusion.add_tensor_input(old.dtype, layouts[old])
        for at in layouts[old].order:
            origins[new.shape[at]] = old.shape[at]
            symbols.setdefault(old.shape[at], new.shape[at])
            if new.axes[at] in new.strides:
                origins[new.strides[new.axes[at]]] = Stride(old, at)

    for op in ops:
        old = op.output
        history = transforms_between(old.root_domain, old.logical_domain)
        axes = clone_axes(old.root_domain, history, scalar).__getitem__
        root, logical = (list(map(axes, d)) for d in (old.root_domain, old.logical_domain))
        for member in old.family:
            clones[member] = TensorView(fusion, member.dtype, root, logical)
        made = map(clones.__getitem__, old.family)
        fusion.keep_for_effect(type(op)(map(operand, op.inputs), made, op.parameter))

    for old in outputs:
        layout = layouts.get(old) or (None if old.allocation is None else old.layout)
        units = [at for at, axis in enumerate(old.axes) if axis.is_broadcast]
        fusion.add_output(clones[old], layout and (*units, *layout.order))
        new = clones[old] = fusion.outputs[-1]
        if layout:
            for at, contiguous in zip(layout.order, layout.contiguous, strict=True):
                if not contiguous:
                    new.strides[new.axes[at]] = stride = fusion.add_scalar_input(DType.INT64)
                    origins[stride] = Stride(old, at)
    fusion.overlapping += map(clones.__getitem__, overlapping)
    return Extract(fusion, [origins[symbol] for symbol in fusion.symbols])
