"""Copying some ops of a fusion into a new one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fusewright.ir.axis import transforms_between
from fusewright.ir.cloning import clone_axes
from fusewright.ir.exprs import CheckIndex, TensorOp
from fusewright.ir.fusion import Fusion
from fusewright.ir.layout import Layout
from fusewright.ir.nodes import Val
from fusewright.ir.scalar import Scalar
from fusewright.ir.tensor import TensorView


class Extract(NamedTuple):
    fusion: Fusion
    origins: list[Scalar]
    """What each of the new fusion's `symbols` stands for in the old one."""


def extract(
    ops: Iterable[TensorOp],
    inputs: Mapping[TensorView, Sequence[int]],
    outputs: Iterable[TensorView],
) -> Extract:
    """A fusion of `ops`, which come producers first and are not scheduled.

    `inputs` gives the order of each input's axes in memory. Every size that the ops use becomes a
    new symbol, so parts of a program that do the same thing give fusions that print the same.
    """
    fusion = Fusion()
    clones: dict[TensorView, TensorView] = {}
    symbols: dict[Scalar, Scalar] = {}
    origins: dict[Scalar, Scalar] = {}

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

    for old, order in inputs.items():
        unit = tuple(axis.is_broadcast for axis in old.axes)
        stored = tuple(at for at in order if not unit[at])
        layout = Layout(unit, stored, tuple(old.axes[at] not in old.strides for at in stored))
        new = clones[old] = fusion.add_tensor_input(old.dtype, layout)
        for at in stored:
            origins[new.shape[at]] = old.shape[at]
            symbols.setdefault(old.shape[at], new.shape[at])
            if old.axes[at] in old.strides:
                origins[new.strides[new.axes[at]]] = old.strides[old.axes[at]]

    for op in ops:
        old = op.output
        history = transforms_between(old.root_domain, old.logical_domain)
        axes = clone_axes(old.root_domain, history, scalar).__getitem__
        root, logical = (list(map(axes, d)) for d in (old.root_domain, old.logical_domain))
        for member in old.family:
            new = clones[member] = TensorView(fusion, member.dtype, root, logical)
            new.allocation = old.allocation and tuple(map(axes, old.allocation))
        type(op)(map(operand, op.inputs), map(clones.__getitem__, old.family), op.parameter)
        if isinstance(op, CheckIndex):
            fusion.effects.append(new)
    for old in outputs:
        fusion.add_output(clones[old])
    return Extract(fusion, [origins[symbol] for symbol in fusion.symbols])
