"""Turns the segments of a fusion into steps, and keeps track of the arrays that exist.

A kernel chooses the memory order of what it makes, so the segments are compiled in order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from fusewright import budget
from fusewright.compile.kernels.families import Families
from fusewright.compile.kernels.kernels import CompiledKernel
from fusewright.compile.planning.placement import Placement, outputs_of, scatters_of
from fusewright.compile.program import views
from fusewright.compile.program.program import Part, stride_symbol
from fusewright.compile.program.steps import (
    Allocate,
    Copy,
    HostCall,
    Launch,
    Measure,
    Operand,
    Step,
)
from fusewright.compile.program.views import Buffer, View
from fusewright.ir import Fusion, Layout, Scalar, TensorView, Val
from fusewright.ir.core import exprs
from fusewright.ir.core.fusion import Write
from fusewright.ir.queries.kinds import read_by_host, viewed
from fusewright.segment import Segment


class Array(NamedTuple):
    """A view, and what a kernel may take for granted of it."""

    view: View
    layout: Layout


@dataclass(slots=True)
class Context:
    """What the attempts at one plan share."""

    fusion: Fusion
    families: Families
    arguments: Sequence[Any]
    """Of the example."""
    on_kernel: Callable[[CompiledKernel], object]

    def stride(self, position: int, axis: int) -> Scalar:
        symbol = stride_symbol(self.fusion, position, axis)
        self.fusion.shapes.examples[symbol] = self.arguments[position].strides[axis]
        return symbol

    def example(self, size: Scalar) -> int:
        return int(self.fusion.shapes.example(size) or 0)


class BlockPlanner:
    def __init__(self, context: Context, placement: Placement, inputs: Iterable[Array]) -> None:
        self.context, self.placement = context, placement
        self.steps: list[Step] = []
        self.arrays = dict(enumerate(inputs))
        """By slot."""
        self.stored: set[TensorView] = set()
        """Those that are at their destinations already."""
        self.copied: set[int] = set()
        """The slots of inputs for which the steps are given a copy."""
        self._zero = context.fusion.size(0)

    def plan(self) -> list[Part]:
        parts = []
        for origin in self.placement.steps:
            budget.spend(budget.STEP)
            start = len(self.steps)
            if isinstance(origin, Segment):
                self._segment(origin)
            elif isinstance(origin, exprs.Assign):
                self._assign(origin)
            else:
                self._host_call(origin)
            parts.append(Part(origin, self.steps[start:]))
        return parts

    # Arrays.

    def array(self, tensor: TensorView) -> Array:
        return self.arrays[self.placement.slots[tensor]]

    def dense(self, buffer: Buffer, tensor: TensorView, order: Sequence[int] | None) -> Array:
        layout = Layout.dense([axis.is_broadcast for axis in tensor.axes], order)
        return self.laid_out(buffer, tensor, layout, ())

    def laid_out(
        self, buffer: Buffer, tensor: TensorView, layout: Layout, strides: Sequence[Scalar]
    ) -> Array:
        """The `strides` are used only for the axes that are not contiguous."""
        shape, gaps = tensor.shape, dict(enumerate(strides))
        return Array(views.laid_out(buffer, tensor.dtype, shape, layout, gaps, self._zero), layout)

    def allocate(self, tensor: TensorView, order: Sequence[int] | None = None) -> Array:
        """A new array for the tensor's slot."""
        order = tuple(tensor.memory_order if order is None else order)
        array = self.arrays[self.placement.slots[tensor]] = self.dense(Buffer(), tensor, order)
        self.steps.append(Allocate(array.view, order))
        return array

    def writable(self, tensor: TensorView) -> Array:
        """The array of the tensor's slot, made if need be."""
        slot = self.placement.slots[tensor]
        if slot not in self.arrays:
            return self.allocate(tensor)
        old = self.arrays[slot]
        return self.laid_out(old.view.buffer, tensor, old.layout, old.view.strides)

    def _holding(self, tensor: TensorView, base: TensorView) -> Array:
        """The array of the tensor's slot, with the elements of `base` in it."""
        array = self.writable(tensor)
        if self.placement.slots[tensor] != self.placement.slots[base]:
            self.steps.append(Copy(array.view, self.array(base).view))
        return array

    def through(self, view: View, chain: Iterable[exprs.View]) -> View:
        """Where a reshape cannot be a view, it is one of a copy."""
        for op in chain:
            if not (taken := views.through(view, op)):
                copy = self.dense(Buffer(), op.source, None).view
                self.steps += [Allocate(copy, tuple(range(op.source.ndim))), Copy(copy, view)]
                taken = views.through(copy, op)
                assert taken
            view = taken
        return view

    def with_layout(self, view: View, tensor: TensorView) -> Array:
        return Array(view, views.layout_of(view, tensor.layout.unit, self.context.example))

    # Kernels.

    def _segment(self, segment: Segment) -> None:
        given = {}
        for tensor in segment.outputs:
            to = self.placement.destinations.get(tensor)
            if to and (array := self._destination(tensor, to)):
                given[tensor] = array
                self.stored.add(tensor)
        for op in scatters_of(segment):
            given[op.output] = self._holding(op.output, op.source)
        arrays = {tensor: self.array(tensor) for tensor in segment.inputs} | given
        buffers = [array.view.buffer for array in arrays.values()]
        overlapping = [
            tensor
            for tensor, array in arrays.items()
            if buffers.count(array.view.buffer) > 1
            or (tensor in given and isinstance(tensor.op, exprs.MaskedCopy | exprs.Scatter))
        ]
        self.launch(segment, arrays, overlapping)

    def _destination(self, tensor: TensorView, to: exprs.Assign | Write) -> Array | None:
        """Where in another array to store `tensor`, if it fills that place exactly."""
        place = to.output.root_domain if isinstance(to, exprs.Assign) else to.destination.axes
        if tuple(axis.is_broadcast for axis in place) != tensor.layout.unit:
            return None
        if isinstance(to, exprs.Assign):
            if self.placement.slots[to.output] in self.copied:
                return None
            view = views.window(self.writable(to.output).view, to.output)
            return self.with_layout(view, tensor)
        target, chain = viewed(to.destination)
        if self.placement.slots[target] in self.copied:
            return None
        array = self.array(target)
        view = self.through(array.view, chain)
        assert view.buffer is array.view.buffer, "a front end writes only to what is truly a view"
        return self.with_layout(view, tensor) if chain else array

    def launch(
        self,
        segment: Segment,
        arrays: Mapping[TensorView, Array],
        overlapping: list[TensorView],
        families: Families | None = None,
        size: Callable[[Scalar], Scalar] = lambda scalar: scalar,
    ) -> Launch:
        """An output that is not among the `arrays` gets a new one."""
        shapes = self.context.fusion.shapes
        layouts = {tensor: array.layout for tensor, array in arrays.items()}
        family, origins = (families or self.context.families).of(segment, layouts, overlapping)
        symbols = tuple(
            size(x) if isinstance(x, Scalar) else arrays[x.tensor].view.strides[x.axis]
            for x in origins
        )
        numbers = list(map(shapes.example, symbols))
        kernel = family.kernel(numbers)
        kernel.check(numbers)
        self.context.on_kernel(kernel)
        outputs = tuple(
            (arrays.get(tensor) or self.allocate(tensor, result.memory_order)).view
            for tensor, result in zip(segment.outputs, kernel.fusion.results, strict=True)
        )
        inputs = tuple(arrays[tensor].view for tensor in segment.inputs)
        launch = Launch(family, symbols, inputs, outputs, segment)
        self.steps.append(launch)
        return launch

    # Steps that are not kernels.

    def _assign(self, op: exprs.Assign) -> None:
        if isinstance(base := op.inputs[1], TensorView):
            whole = self._holding(op.output, base)
        else:
            whole = self.writable(op.output)
            if not op.is_piece:
                self.steps.append(Copy(whole.view, cast(Scalar, base)))
        if op.source not in self.stored:
            part = views.window(whole.view, op.output)
            self.steps.append(Copy(part, self.array(op.source).view))

    def _host_call(self, op: exprs.HostOp) -> None:
        is_update = self.placement.slots[op.output] in self.arrays
        if is_update and isinstance(op, exprs.HostCall) and op.in_place:
            target = self.writable(op.output).view
            operands = target, *map(self.operand, op.inputs[1:])
            self.steps.append(
                HostCall(op.in_place, operands, (), op.name, (), op, (target.buffer,))
            )
            return
        operands = tuple(map(self.operand, op.inputs))
        results = [self.dense(Buffer(), x, x.memory_order) for x in outputs_of(op)]
        buffers = tuple(x.view.buffer for x in results)
        orders = tuple(None if x.has_default_layout else x.memory_order for x in outputs_of(op))
        self.steps.append(HostCall(op.run, operands, buffers, op.name, orders, op))
        self.steps += [Measure(result.view) for result in results]
        for tensor, result in zip(outputs_of(op), results, strict=True):
            self.arrays[self.placement.slots[tensor]] = result

    def operand(self, value: Val) -> Operand:
        if isinstance(value, Scalar):
            return value
        base, chain = read_by_host(cast(TensorView, value))
        return self.through(self.array(base).view, chain)
