"""The lines of a printed fusion."""

from __future__ import annotations

from typing import cast

from fusewright.ir.core.axis import Domain, transforms_between
from fusewright.ir.core.exprs import TensorOp
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.core.tensor import Memory, TensorView


def format_argument(value: TensorView | Scalar) -> str:
    if isinstance(value, Scalar):
        return f"{value.name}: {value.dtype},"
    return f"{_declaration(value)},{_comment(_storage(value))}"


def format_op(op: TensorOp) -> list[str]:
    """One line, and under it the transforms and the schedule of its output."""
    outputs = ", ".join(_declaration(cast(TensorView, value)) for value in op.outputs)
    operands = [str(x) if isinstance(x, Scalar) else x.name for x in op.inputs]
    notes = _storage(op.output) + _inlining(op.output) + _tuning(op.output)
    first = f"{outputs} = {op.name}({', '.join(operands + op.options)}){_comment(notes)}"
    return [first, *(f"    {line}" for line in _history(op.output))]


def _domain(axes: Domain) -> str:
    return f"[{', '.join(map(str, axes))}]"


def _declaration(tensor: TensorView) -> str:
    return f"{tensor.name}: {tensor.dtype}{_domain(tensor.logical_domain)}"


def _comment(notes: list[str]) -> str:
    return f"  # {'; '.join(notes)}" if notes else ""


def _storage(tensor: TensorView) -> list[str]:
    notes = [f"stride of {axis.name} is {stride}" for axis, stride in tensor.strides.items()]
    if not tensor.has_default_layout:
        notes.append(f"stored as {[x for x in tensor.allocation_domain if not x.is_broadcast]}")
    if tensor in tensor.fusion.aliases:
        notes.append("returned as a view")
    if tensor in tensor.fusion.overlapping:
        notes.append("shares its array")
    if tensor.memory is not Memory.LOCAL:
        notes.append(f"in {tensor.memory.value} memory")
    return notes


def _inlining(tensor: TensorView) -> list[str]:
    if tensor.is_inlined:
        return ["inlined"]
    if tensor.inline_position is None:
        return ["shares loops"]
    return [f"inlined at {tensor.inline_position}"] if tensor.inline_position else []


def _tuning(tensor: TensorView) -> list[str]:
    notes = []
    if tensor.packing is not None:
        notes.append(f"packed as {list(tensor.packing)}")
    if tensor.triangle:
        row, column = tensor.triangle
        notes.append(f"only where {column.name} <= {row.name}")
    if tensor.is_staggered:
        notes.append("staggered")
    if tensor.is_streamed:
        notes.append("streamed")
    return notes


def _history(tensor: TensorView) -> list[str]:
    lines = [repr(step) for step in transforms_between(tensor.root_domain, tensor.loop_domain)]
    if tensor.root_domain != tensor.logical_domain:
        lines.insert(0, f"root {_domain(tensor.root_domain)}")
    if tensor.loop_domain != tensor.logical_domain:
        lines.append(f"loops {_domain(tensor.loop_domain)}")
    return lines
