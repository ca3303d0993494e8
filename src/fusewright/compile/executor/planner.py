"""Segments a fusion, and finds the kernels and the numbers for one call's sizes.

A kernel chooses the memory order of what it makes, so the segments are compiled in order.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fusewright import budget
from fusewright.compile.executor.driver import Driver, write_driver
from fusewright.compile.executor.nests import Choices, NestPlanner, work_of
from fusewright.compile.executor.placement import Placement, outputs_of
from fusewright.compile.executor.plan import (
    CopyStep,
    HostStep,
    Launch,
    LoopStep,
    NewArray,
    PhaseSize,
    Plan,
    Source,
    Transfer,
)
from fusewright.compile.executor.staging import Staging, as_words, store_changes
from fusewright.compile.kernels.families import Families, foresee_kernels
from fusewright.compile.kernels.kernels import Schedule
from fusewright.errors import FusewrightError, ScheduleError
from fusewright.ir import (
    DType,
    Fusion,
    HostOp,
    Layout,
    Scalar,
    TensorView,
    Val,
    dynamic_tensors,
    ops_of,
)
from fusewright.ir.arrays import bind_symbols, hollow, shape_of, view_function, window_function
from fusewright.ir.core.dtypes import Array, Number
from fusewright.ir.core.exprs import Assign, Expand, HostCall, MaskedCopy, Part
from fusewright.ir.core.fusion import Reach
from fusewright.ir.core.layout import has_element_strides
from fusewright.ir.core.scalar import Symbols, words
from fusewright.ir.program.loops import Loop, Nest
from fusewright.ir.queries.kinds import read_by_host, viewed
from fusewright.ir.rewrite.extraction import Origin
from fusewright.passes import Assumptions, simplify, write_out_products
from fusewright.passes.sharing import bits
from fusewright.segment import Segment, segment
from fusewright.targets import CpuTarget, Target


class Planner:
    """Takes over `fusion`, and simplifies it unless there is a hand `schedule`.

    Given the arguments of an `example` call, it may rely on some of their scalars being equal.
    """

    def __init__(
        self,
        fusion: Fusion,
        target: Target,
        schedule: Schedule | None = None,
        example: Sequence[Any] | None = None,
    ) -> None:
        if unsettled := dynamic_tensors(fusion):
            raise FusewrightError(f"cannot compile {unsettled[0]}: an axis is still symbolic")
        self._assumptions: Assumptions = {}
        runs_products = isinstance(target, CpuTarget)
        if schedule is None:
            values = bind_symbols(fusion, example) if example else {}
            self._assumptions = simplify(fusion, values, runs_products=runs_products)
        elif runs_products:
            write_out_products(fusion)
        self.fusion = fusion
        self.steps = segment(fusion) if schedule is None else _as_one_kernel(fusion)
        foresee_kernels(self.steps)
        self.placement = Placement(fusion, self.steps, isinstance(target, CpuTarget))
        if schedule:  # It decides for itself when each element is read, and how it is laid out.
            self.placement.destinations.clear()
        self.families = Families(target, schedule)
        self.positions = {argument: at for at, argument in enumerate(fusion.arguments)}
        self.automatic = Families(target, None) if schedule else self.families
        self._dead, self._stores = self.placement.dead_slots(), self.placement.stores_into_inputs()
        self._target = target
        self._nests: dict[Nest, NestPlanner] = {}
        self._drivers: dict[tuple[Nest, Choices], Driver] = {}

    def driver(self, op: Loop, layouts: list[Layout | None], given: dict[int, Any]) -> Driver:
        """The arguments are those of `NestPlanner.choose`."""
        if op.nest not in self._nests:
            self._nests[op.nest] = NestPlanner(op.nest, op.inputs, self.families)
        choices = self._nests[op.nest].choose(layouts, given)
        if (op.nest, choices) not in self._drivers:
            assert isinstance(self._target, CpuTarget), "only a CPU's loops are rolled"
            self._drivers[op.nest, choices] = driver = write_driver(op, choices, self._target)
            budget.spend(budget.KERNEL + budget.CODE_LINE * driver.code.text.count("\n"))
        return self._drivers[op.nest, choices]

    def serves(self, arguments: Sequence[Any]) -> bool:
        """Whether the scalars that were taken to be equal are so in these arguments."""
        values = bind_symbols(self.fusion, arguments)
        return self.fusion.shapes.holds(dict(values)) and all(
            bits(one, values) == bits(other, values) for one, other in self._assumptions
        )

    def plan(self, arguments: Sequence[Any]) -> Plan:
        """The plan for calls whose arguments have these shapes, strides and scalar values."""
        staging = Staging(self.fusion, self.placement, self._stores, arguments)
        while True:
            budget.spend(budget.STEP * len(self.steps) + budget.ARGUMENT * len(arguments))
            count, call = len(staging.slots), _Call(self, arguments, staging)
            steps = [call.step(step, at) for at, step in enumerate(self.steps)]
            after, commits = call.writes()
            if len(staging.slots) == count:
                break
        outputs = list(map(call.result, self.fusion.outputs))
        parts = call.before, steps, self._dead, after, commits, staging.first_store, outputs
        return Plan(len(self.fusion.inputs), *parts, self.steps, call.values)


class _Form(NamedTuple):
    """How an array lies in memory. The strides and the offset are in bytes."""

    slot: int
    layout: Layout
    strides: tuple[int, ...]
    offset: int = 0


class _Call:
    """Goes through the steps for one call, and keeps track of the arrays that exist."""

    def __init__(self, planner: Planner, arguments: Sequence[Any], staging: Staging) -> None:
        self._planner, self._fusion, self._staging = planner, planner.fusion, staging
        self._slots, self._destinations = planner.placement.slots, planner.placement.destinations
        self.values = bind_symbols(self._fusion, arguments)
        self._arrays: list[Array] = [x for x in arguments if isinstance(x, np.ndarray)]
        self._forms: dict[int, _Form] = {}  # By the slot that the placement gave.
        self._stored: set[TensorView] = set()  # Those that are at their destinations already.
        self._slot_count, self.before = planner.placement.slot_count, CopyStep()
        self._snapshots: dict[int, _Form] = {}
        for slot, (tensor, array) in enumerate(zip(self._fusion.inputs, self._arrays, strict=True)):
            self._forms[slot] = _Form(slot, tensor.layout, array.strides)
            if slot in staging.slots or not has_element_strides(array):
                self._snapshots[slot] = self._copy_input(tensor)
            if slot in staging.slots and staging.needs_two_copies(slot):
                self._copy_input(tensor)

    def _copy_input(self, tensor: TensorView) -> _Form:
        """The steps are given the copy in its place."""
        source = self._source(tensor)
        self.before.new.append(self._allocate(tensor, tensor.memory_order, self._slot_count))
        self.before.transfers.append(Transfer(self._source(tensor), source))
        self._slot_count += 1
        return self._form(tensor)

    def step(self, step: Segment | HostOp, at: int) -> Launch | LoopStep | HostStep | CopyStep:
        if isinstance(step, Segment):
            return self._launch(step)
        if isinstance(step, Assign):
            return self._assign(step)
        if isinstance(step, Loop):
            return self._loop(step, at)
        operands = list(map(self._operand, step.inputs))
        if isinstance(step, HostCall) and step.in_place and self._slots[step.output] in self._forms:
            nothing = NewArray(self._slot_count, (), np.dtype(bool), ())  # A step has a result.
            self._slot_count += 1
            return HostStep(step.name, step.in_place, operands, [nothing], [[]])
        outputs = [self._allocate(tensor, tensor.memory_order) for tensor in outputs_of(step)]
        positions = self._planner.positions
        sizes = [[positions.get(size, -1) for size in x.shape] for x in outputs_of(step)]
        return HostStep(step.name, step.run, operands, outputs, sizes)

    def result(self, tensor: TensorView) -> Source:
        is_alias = tensor in self._fusion.aliases
        return self._source(tensor) if is_alias else Source(self._form(tensor).slot, [])

    def writes(self) -> tuple[CopyStep, list[Launch]]:
        transfers, commits = [], []
        for destination, value, reach in self._fusion.writes:
            target, views = viewed(destination)
            to = Source(self._slots[target], [view_function(x, self.values) for x in views])
            if value in self._stored or to == (source := self.result(value)):
                continue
            if reach is Reach.ALL:
                if isinstance(value.op, Expand):  # That view would run Python, between two stores.
                    source = source._replace(views=source.views[:-1])
                transfers.append(Transfer(to, source))
            elif to.slot in self._snapshots:
                commits.append(
                    self._commit(to, source, viewed(value)[0] if source.views else value)
                )
            else:
                self._staging.slots.add(to.slot)
        return CopyStep([], transfers), commits

    def _commit(self, to: Source, source: Source, stored: TensorView) -> Launch:
        """Store the elements of `source`, a view of `stored`, that differ from the snapshot's."""
        array, snapshot = self._arrays[to.slot], self._snapshots[to.slot]
        places = [
            (source, self._shape(stored), self._form(stored).strides),
            (to._replace(slot=snapshot.slot), array.shape, snapshot.strides),
            (to, array.shape, array.strides),
        ]
        parts, offsets = [], []
        for (_, views), shape, strides in places:
            part = whole = hollow(shape, strides, array.dtype)
            for view in views:
                part = view(part)
            parts.append(part)
            offsets.append(part.ctypes.data - whole.ctypes.data)
        words = as_words(parts)
        step = store_changes(DType.of(words[0].dtype), *map(Layout.of, words[:2]))
        forms = {
            tensor: _Form(place[0].slot, Layout.of(x), x.strides, offset)
            for tensor, place, x, offset in zip(
                (*step.inputs, *step.outputs), places, words, offsets, strict=True
            )
        }
        values = bind_symbols(step.inputs[0].fusion, words[:2])
        return self._launch_on(self._planner.automatic, step, forms, step.outputs, values, [])

    def _launch(self, step: Segment) -> Launch:
        new: list[NewArray] = []
        forms = {tensor: self._form(tensor) for tensor in step.inputs}
        for tensor in step.outputs:
            if tensor in self._destinations and (form := self._destination(tensor, new)):
                forms[tensor] = form
                self._stored.add(tensor)
        slots = [form.slot for form in forms.values()]
        overlapping = [
            tensor
            for tensor, form in forms.items()
            if slots.count(form.slot) > 1
            or (tensor in self._stored and isinstance(tensor.op, MaskedCopy))
        ]
        return self._launch_on(self._planner.families, step, forms, overlapping, self.values, new)

    def _launch_on(
        self,
        families: Families,
        step: Segment,
        forms: dict[TensorView, _Form],
        overlapping: list[TensorView],
        values: Symbols,
        new: list[NewArray],
    ) -> Launch:
        """An output that is not among the `forms` gets a `new` array."""

        def value_of(origin: Origin) -> Number:
            if isinstance(origin, Scalar):
                return origin.evaluate(values)
            return forms[origin.tensor].strides[origin.axis] // origin.tensor.dtype.itemsize

        layouts = {tensor: form.layout for tensor, form in forms.items()}
        kernel, origins = families.kernel(step, layouts, overlapping, value_of)
        numbers = kernel.evaluate(symbols := list(map(value_of, origins)))
        for tensor, result in zip(step.outputs, kernel.fusion.results, strict=True):
            if tensor not in forms:
                new.append(self._allocate(tensor, result.memory_order))
                forms[tensor] = self._form(tensor)
        arrays = [(forms[x].slot, forms[x].offset) for x in (*step.inputs, *step.outputs)]
        sizes = [
            PhaseSize(*(int(numbers[x]) for x in (each.tasks, each.work_ns, each.scratch_bytes)))
            for each in kernel.loops.phases
        ]
        scalars = b"".join([_pack(scalar, numbers[scalar]) for scalar in kernel.code.scalars])
        workspace = int(numbers[kernel.loops.workspace_bytes])
        return Launch(kernel, new, arrays, scalars, sizes, workspace, symbols)

    def _loop(self, op: Loop, position: int) -> LoopStep:
        forms = {at: self._form(tensor) for at, tensor in op.operands}
        scalars = {at: x for at, x in enumerate(op.inputs) if isinstance(x, Scalar)}
        given: dict[int, Any] = {at: x.evaluate(self.values) for at, x in scalars.items()}
        given |= {at: self._arrays[x.slot] for at, x in forms.items() if at >= op.nest.outer_count}
        layouts = [forms[at].layout if at in forms else None for at in range(len(op.inputs))]
        driver = self._planner.driver(op, layouts, given)

        new: list[NewArray] = []
        for tensor in outputs_of(op):
            self._allocate_once(tensor, new)
        arrays = [*forms.values(), *map(self._form, outputs_of(op))]
        sizes = [size for _, tensor in op.operands for size in self._shape(tensor)]
        sizes += [n // x.dtype.itemsize for at, x in op.operands for n in forms[at].strides]
        slots = b"".join(_pack(scalar, given[at]) for at, scalar in scalars.items())
        work = work_of(op.nest, driver.choices, given)
        polls = self._staging.admit_loop(op, position, driver.in_place, work)
        slots += struct.pack(f"{len(sizes) + 1}q", *sizes, polls)
        return LoopStep(driver, new, [(x.slot, x.offset) for x in arrays], slots, given)

    def _destination(self, tensor: TensorView, new: list[NewArray]) -> _Form | None:
        """Where in another array to store `tensor`, if it fills that place exactly."""
        to = self._destinations[tensor]
        if isinstance(to, Assign):
            self._allocate_once(to.output, new)
            form = self._form(to.output)
            whole = hollow(self._shape(to.output), form.strides, tensor.dtype.numpy)
            part = window_function(to.output, self.values)(whole)
        else:
            target, views = viewed(to.destination)
            form, part = self._form(target), (whole := self._arrays[self._slots[target]])
            for view in views:
                part = view_function(view, self.values)(part)
        layout = Layout.of(part)
        is_copy = form.slot >= self._planner.placement.slot_count
        if is_copy or (part.shape, layout.unit) != (self._shape(tensor), tensor.layout.unit):
            return None
        return _Form(form.slot, layout, part.strides, part.ctypes.data - whole.ctypes.data)

    def _assign(self, op: Assign) -> CopyStep:
        step, base = CopyStep(), op.inputs[1]
        self._allocate_once(op.output, step.new)
        slot = self._form(op.output).slot
        is_tensor = isinstance(base, TensorView)
        if self._slots[op.output] != self._slots.get(cast(TensorView, base)) and (
            is_tensor or op.parameter is not Part.PIECE
        ):
            old = self._stored_source(cast(TensorView, base)) if is_tensor else self._operand(base)
            step.transfers.append(Transfer(Source(slot, []), old))
        if op.source not in self._stored:
            window = Source(slot, [window_function(op.output, self.values)])
            step.transfers.append(Transfer(window, self._stored_source(op.source)))
        return step

    def _form(self, tensor: TensorView) -> _Form:
        return self._forms[self._slots[tensor]]

    def _shape(self, tensor: TensorView) -> tuple[int, ...]:
        return shape_of(tensor, self.values)

    def _operand(self, value: Val) -> Source | np.generic:
        if isinstance(value, Scalar):
            return cast(np.generic, value.dtype.numpy.type(value.evaluate(self.values)))
        return self._source(cast(TensorView, value))

    def _source(self, tensor: TensorView) -> Source:
        base, views = read_by_host(tensor)
        return Source(self._form(base).slot, [view_function(x, self.values) for x in views])

    def _stored_source(self, tensor: TensorView) -> Source:
        return Source(self._form(tensor).slot, [])

    def _allocate_once(self, tensor: TensorView, new: list[NewArray]) -> None:
        if self._slots[tensor] not in self._forms:
            new.append(self._allocate(tensor, tensor.memory_order))

    def _allocate(
        self, tensor: TensorView, order: Sequence[int], slot: int | None = None
    ) -> NewArray:
        shape = self._shape(tensor)
        strides, stride = [0] * len(shape), tensor.dtype.itemsize
        for at in reversed(order):
            strides[at], stride = stride, stride * shape[at]
        layout = Layout.dense([axis.is_broadcast for axis in tensor.axes], order)
        form = _Form(self._slots[tensor] if slot is None else slot, layout, tuple(strides))
        self._forms[self._slots[tensor]] = form
        return NewArray(form.slot, shape, tensor.dtype.numpy, form.strides)


def _as_one_kernel(fusion: Fusion) -> list[Segment | HostOp]:
    for op in ops_of(fusion, HostOp):
        raise ScheduleError(
            f"cannot schedule {op.output.name} by hand: a hand schedule makes one kernel, "
            f"and {op.name} runs outside kernels"
        )
    return [Segment(fusion.ops, list(fusion.inputs), fusion.results)]


def _pack(scalar: Scalar, value: Number) -> bytes:
    parts = words(value, scalar.dtype)
    return struct.pack(f"{len(parts)}q", *parts)
