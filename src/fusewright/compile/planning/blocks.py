"""Turns the segments of one fusion into steps, and keeps track of the arrays that exist.

A kernel chooses the memory order of what it makes, so the segments are compiled in order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from fusewright import budget
from fusewright.compile.kernels.families import Families
from fusewright.compile.planning.placement import Placement, outputs_of
from fusewright.compile.program import views
from fusewright.compile.program.program import Outline, Part
from fusewright.compile.program.steps import (
    Allocate,
    Copy,
    HostCall,
    Launch,
    Measure,
    Operand,
    Own,
    Step,
)
from fusewright.compile.program.views import Buffer, Home, Translation, View
from fusewright.ir import DType, Fusion, Layout, Scalar, TensorView, Val, ops
from fusewright.ir.core import exprs
from fusewright.ir.core.dtypes import Number
from fusewright.ir.core.fusion import Write
from fusewright.ir.core.scalar import translate
from fusewright.ir.core.shapes import known_value
from fusewright.ir.program.loops import Loop
from fusewright.ir.queries.kinds import read_by_host, viewed
from fusewright.segment import Segment

# In a loop, a kernel with less work than this, on average, becomes part of the loop's own code.
_SMALL_WORK_NS = 1000
# Either choice then stands for work within this factor of that, so that few sizes need another.
_LEEWAY = 4


class Array(NamedTuple):
    """A view, and what a kernel may take for granted of it."""

    view: View
    layout: Layout


@dataclass(slots=True)
class Context:
    """What the blocks of one program share."""

    fusion: Fusion
    families: Families
    arguments: Sequence[Any]
    """Of the example."""
    specializes_loops: bool
    derived: dict[Scalar, Callable[[Sequence[Any]], int]] = field(default_factory=dict)
    typical: dict[Scalar, Scalar] = field(default_factory=dict)
    """Both as in `Program`."""
    made: dict[Hashable, Any] = field(default_factory=dict)
    """What is kept from one attempt at a plan to the next."""

    def derive(self, value_of: Callable[[Sequence[Any]], int]) -> Scalar:
        self.derived[symbol := Scalar(self.fusion, DType.INT64)] = value_of
        self.fusion.shapes.examples[symbol] = value_of(self.arguments)
        return symbol

    def mean(self, size: Scalar) -> Scalar:
        """`size` in a typical iteration of the loops around it."""
        return translate(size, self.typical, self.fusion) if self.typical else size

    def example(self, size: Scalar) -> int:
        return int(self.fusion.shapes.example(self.mean(size)) or 0)


class BlockPlanner:
    def __init__(
        self,
        context: Context,
        placement: Placement,
        size: Translation = lambda scalar: scalar,
    ) -> None:
        self.context, self.placement, self.size = context, placement, size
        self.steps: list[Step] = []
        self.arrays: dict[int, Array] = {}
        """By slot."""
        self.stored: set[TensorView] = set()
        """Those that are at their destinations already."""
        self.copied: set[int] = set()
        """The slots of inputs for which the steps are given a copy."""
        self._in_loop, self._zero = placement.in_loop, context.fusion.size(0)
        self._shared: set[int] = set()  # The slots whose buffers may have other holders.

    def take_inputs(self, inputs: Iterable[Array]) -> None:
        self.arrays.update(enumerate(inputs))
        self._shared.update(self.arrays if self._in_loop else ())

    def plan(self, plan_loop: Callable[[Loop, Part], None] | None = None) -> Outline:
        parts = []
        for origin in self.placement.steps:
            budget.spend(budget.STEP)
            start, part = len(self.steps), Part(origin, [])
            if isinstance(origin, Segment):
                self._segment(origin)
            elif isinstance(origin, exprs.Assign):
                self._assign(origin)
            elif isinstance(origin, Loop):
                assert plan_loop
                plan_loop(origin, part)
            else:
                self._host_call(origin)
            part.steps = self.steps[start:]
            parts.append(part)
        return Outline(parts, self.size)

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
        shape, gaps = list(map(self.size, tensor.shape)), dict(enumerate(strides))
        return Array(views.laid_out(buffer, tensor.dtype, shape, layout, gaps, self._zero), layout)

    def allocate(self, tensor: TensorView, order: Sequence[int] | None = None) -> Array:
        """A new array for the tensor's slot."""
        order = tuple(tensor.memory_order if order is None else order)
        home = Home.OBJECT
        if self._in_loop:
            home = Home.STACK if all(axis.is_broadcast for axis in tensor.axes) else Home.ARENA
        array = self.arrays[self.placement.slots[tensor]] = self.dense(Buffer(home), tensor, order)
        self.steps.append(Allocate(array.view, order))
        return array

    def writable(self, tensor: TensorView) -> Array:
        """The array of the tensor's slot, made if need be, which nothing else holds."""
        slot = self.placement.slots[tensor]
        if slot not in self.arrays:
            return self.allocate(tensor)
        old = self.arrays[slot]
        if slot not in self._shared:
            return self.laid_out(old.view.buffer, tensor, old.layout, old.view.strides)
        self._shared.remove(slot)
        if old.view.buffer.home is Home.ARENA:
            self.arrays[slot] = self.dense(Buffer(Home.ARENA), tensor, old.layout.order)
            self.steps.append(Own(self.arrays[slot].view.buffer, old.view))
        else:
            self._copy(self.allocate(tensor), self.placement.fusion.inputs[slot], old)
        return self.arrays[slot]

    def through(self, view: View, chain: Iterable[exprs.View]) -> View:
        """Where a reshape cannot be a view, it is one of a copy."""
        for op in chain:
            if not (taken := views.through(view, op, self.size)):
                copy = self.dense(Buffer(Home.OBJECT), op.source, None).view
                self.steps += [Allocate(copy, tuple(range(op.source.ndim))), Copy(copy, view)]
                taken = views.through(copy, op, self.size)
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
        arrays = {tensor: self.array(tensor) for tensor in segment.inputs} | given
        buffers = [array.view.buffer for array in arrays.values()]
        overlapping = [
            tensor
            for tensor, array in arrays.items()
            if buffers.count(array.view.buffer) > 1
            or (tensor in given and isinstance(tensor.op, exprs.MaskedCopy))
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
            view = views.window(self.writable(to.output).view, to.output, self.size)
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
        size: Translation | None = None,
    ) -> Launch:
        """An output that is not among the `arrays` gets a new one."""
        shapes, size = self.context.fusion.shapes, size or self.size
        layouts = {tensor: array.layout for tensor, array in arrays.items()}
        family, origins = (families or self.context.families).of(
            segment, layouts, overlapping, self._in_loop
        )
        symbols = tuple(
            size(x) if isinstance(x, Scalar) else arrays[x.tensor].view.strides[x.axis]
            for x in origins
        )
        numbers = list(map(shapes.example, symbols))
        if None in numbers and not self.context.specializes_loops:
            numbers = [None] * len(numbers)
        kernel = family.kernel(numbers)
        kernel.check(numbers)
        outputs = tuple(
            (arrays.get(tensor) or self.allocate(tensor, result.memory_order)).view
            for tensor, result in zip(segment.outputs, kernel.fusion.results, strict=True)
        )
        inputs = tuple(arrays[tensor].view for tensor in segment.inputs)
        launch = Launch(family, kernel, symbols, inputs, outputs, segment)
        self.steps.append(launch := self._repeated(launch, numbers) if self._in_loop else launch)
        return launch

    def _repeated(self, launch: Launch, numbers: Sequence[Number | None]) -> Launch:
        """A loop must not stop to compile, so its kernels are chosen before it starts.

        One that is inlined is chosen now, and its assumptions become the program's. So is one with
        a size that changes in the loop: that is open, and the kernel suits all its values.
        """
        is_inlined = self.context.specializes_loops and self._is_small(launch)
        if not is_inlined and None not in numbers:
            return launch
        fusion, kernel = self.context.fusion, launch.kernel
        known = dict(zip(kernel.symbols, launch.symbols, strict=True))
        given = {x: n for x, n in zip(kernel.symbols, numbers, strict=True) if n is not None}
        for size in kernel.fusion.shapes.signs:
            if known_value(size, given) is not None:
                fusion.shapes.is_positive(translate(size, known, fusion))
        return dataclasses.replace(launch, is_fixed=True, is_inlined=is_inlined)

    def _is_small(self, launch: Launch) -> bool:
        work = work_of(launch, self.context)
        is_small = self.context.example(work) < _SMALL_WORK_NS
        bound = _SMALL_WORK_NS * _LEEWAY if is_small else _SMALL_WORK_NS // _LEEWAY
        return not self.context.fusion.shapes.is_positive(work - bound)

    # Steps that are not kernels.

    def _assign(self, op: exprs.Assign) -> None:
        slots, base, whole = self.placement.slots, op.inputs[1], self.writable(op.output)
        if isinstance(base, TensorView):
            if slots[op.output] != slots[base]:
                self._copy(whole, base, self.array(base))
        elif op.parameter is not exprs.Part.PIECE:
            self._fill(whole, op.output, cast(Scalar, base))
        if op.source not in self.stored:
            part = views.window(whole.view, op.output, self.size)
            if self._in_loop:
                shape = [axis.extent for axis in op.output.root_domain]
                segment = self._repeating(op.source, shape)
                to = self.with_layout(part, segment.outputs[0])
                self.launch(segment, {op.source: self.array(op.source), segment.outputs[0]: to}, [])
            else:
                self.steps.append(Copy(part, self.array(op.source).view))

    def _copy(self, to: Array, tensor: TensorView, source: Array) -> None:
        """Outside a loop the arrays' library copies, which saves compiling a kernel."""
        if not self._in_loop or to.layout == source.layout:
            self.steps.append(Copy(to.view, source.view, is_flat=self._in_loop))
        else:
            segment = self._repeating(tensor, tensor.shape)
            self.launch(segment, {tensor: source, segment.outputs[0]: to}, [])

    def _fill(self, to: Array, like: TensorView, number: Scalar) -> None:
        if self._in_loop:
            segment = self._repeating(number, like.shape)
            self.launch(segment, {segment.outputs[0]: to}, [])
        else:
            self.steps.append(Copy(to.view, number))

    def _repeating(self, source: TensorView | Scalar, shape: Sequence[Scalar]) -> Segment:
        if (key := (source, *shape)) not in self.context.made:
            self.context.made[key] = repeating(source, shape)
        return cast(Segment, self.context.made[key])

    def _host_call(self, op: exprs.HostOp) -> None:
        is_update = self.placement.slots[op.output] in self.arrays
        if is_update and isinstance(op, exprs.HostCall) and op.in_place:
            target = self.writable(op.output).view
            operands = target, *map(self.operand, op.inputs[1:])
            self.steps.append(HostCall(op.in_place, operands, (), op, (target.buffer,)))
            return
        operands = tuple(map(self.operand, op.inputs))
        results = [self.dense(Buffer(Home.OBJECT), x, x.memory_order) for x in outputs_of(op)]
        self.steps.append(HostCall(op.run, operands, tuple(x.view.buffer for x in results), op))
        self.steps += [Measure(result.view) for result in results]
        for tensor, result in zip(outputs_of(op), results, strict=True):
            if self._in_loop:
                self.steps.append(Copy(self.allocate(tensor).view, result.view, is_flat=True))
            else:
                self.arrays[self.placement.slots[tensor]] = result

    def operand(self, value: Val) -> Operand:
        if isinstance(value, Scalar):
            return self.size(value)
        base, chain = read_by_host(cast(TensorView, value))
        return self.through(self.array(base).view, chain)


def repeating(source: TensorView | Scalar, shape: Sequence[Scalar]) -> Segment:
    """A kernel that repeats a tensor or a scalar to `shape`."""
    inputs = [source] if isinstance(source, TensorView) else []
    copy = ops.full(shape, source) if isinstance(source, Scalar) else ops.expand(source, shape)
    assert copy.op is not None
    return Segment([copy.op], inputs, [copy])


def work_of(launch: Launch, context: Context) -> Scalar:
    """An estimate of the nanoseconds that a typical run takes on one thread."""
    fusion, kernel = context.fusion, launch.kernel
    known = dict(zip(kernel.symbols, map(context.mean, launch.symbols), strict=True))
    works = (translate(phase.work_ns, known, fusion) for phase in kernel.loops.phases)
    return sum(works, fusion.size(0))
