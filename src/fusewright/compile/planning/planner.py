"""Plans all that a call does, once for every size. The example decides only what is assumed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from fusewright import budget
from fusewright.compile.kernels.families import Families, price_of_scheduling
from fusewright.compile.kernels.kernels import CompiledKernel
from fusewright.compile.planning.blocks import Array, BlockPlanner, Context
from fusewright.compile.planning.placement import Placement
from fusewright.compile.planning.staging import Staging, store_changes
from fusewright.compile.program import steps as ir
from fusewright.compile.program.program import Program, unaligned_among
from fusewright.compile.program.verification import first_store, verify_stores
from fusewright.compile.program.views import Buffer, View, as_words, laid_out, layout_of
from fusewright.errors import FusewrightError, ScheduleError
from fusewright.ir import DType, Fusion, HostOp, TensorView, dynamic_tensors, ops_of
from fusewright.ir.arrays import bind_symbols
from fusewright.ir.core import exprs
from fusewright.ir.core.fusion import Reach, Schedule
from fusewright.ir.queries.kinds import viewed
from fusewright.passes import simplify, write_out_products
from fusewright.segment import Segment, segment
from fusewright.targets import CpuTarget, Target


def plan(
    fusion: Fusion,
    example: Sequence[Any],
    target: Target,
    schedule: Schedule | None = None,
    shares_numbers: bool = True,
    on_kernel: Callable[[CompiledKernel], object] = lambda _: None,
) -> Program:
    """Takes over `fusion`, and simplifies it unless there is a hand `schedule`.

    `example` has an array or a number for each argument. If the program `shares_numbers`, it may
    assume that those which are equal there always are. `on_kernel` is told of each launch's kernel
    at once, so that LLVM can work on it meanwhile.
    """
    if unsettled := dynamic_tensors(fusion):
        raise FusewrightError(f"cannot compile {unsettled[0]}: an axis is still symbolic")
    fusion.shapes.examples = bind_symbols(fusion, example)
    is_on_cpu = isinstance(target, CpuTarget)
    if schedule is None:
        simplify(fusion, is_on_cpu=is_on_cpu, shares_numbers=shares_numbers)
    elif is_on_cpu:
        write_out_products(fusion)
    segments = segment(fusion) if schedule is None else _as_one_kernel(fusion)
    _foresee_kernels(segments)
    placement = Placement(fusion, segments, is_on_cpu)
    if schedule:  # It decides for itself when each element is read, and how it is laid out.
        placement.destinations.clear()
    context = Context(fusion, Families(target, schedule), example, on_kernel)
    automatic = Families(target, None) if schedule else context.families
    unaligned = unaligned_among(example)
    inputs = [_input(context, at, at in unaligned) for at in range(len(fusion.inputs))]
    staging = Staging(fusion, placement, unaligned)
    while True:
        budget.spend(budget.ARGUMENT * len(example))
        count = len(staging.slots)
        program = _CallPlanner(context, placement, inputs, staging, automatic).plan_call(unaligned)
        if len(staging.slots) == count:
            return program


def _foresee_kernels(steps: Sequence[object]) -> None:
    """Give up before the first kernel is compiled, if there are surely too many that differ."""
    distinct = {tuple([op.name for op in x.ops]) for x in steps if isinstance(x, Segment)}
    budget.foresee(sum(map(price_of_scheduling, distinct)) + budget.STEP * len(steps))


def _input(context: Context, slot: int, is_unaligned: bool) -> Array:
    fusion, buffer = context.fusion, Buffer()
    tensor, zero = fusion.inputs[slot], fusion.size(0)
    if is_unaligned:
        at = fusion.arguments.index(tensor)
        strides = [context.stride(at, x) for x in range(tensor.ndim)]
        return Array(View(buffer, tensor.dtype, tensor.shape, (*strides,), zero, 1), tensor.layout)
    gaps = {at: tensor.strides[x] for at, x in enumerate(tensor.axes) if x in tensor.strides}
    view = laid_out(buffer, tensor.dtype, tensor.shape, tensor.layout, gaps, zero)
    return Array(view, tensor.layout)


def _measure(tensor: TensorView, array: Array) -> ir.Measure:
    view = array.view
    is_aligned = view.unit == view.dtype.itemsize
    return ir.Measure(
        view, (*map(tensor.strides.get, tensor.axes),) if is_aligned else view.strides
    )


class _CallPlanner(BlockPlanner):
    """One attempt. Another follows if it finds more inputs that have to be staged."""

    def __init__(
        self,
        context: Context,
        placement: Placement,
        inputs: list[Array],
        staging: Staging,
        automatic: Families,
    ) -> None:
        super().__init__(context, placement, inputs)
        self._inputs, self._staging, self._automatic = inputs, staging, automatic
        self._fusion = context.fusion
        self._snapshots: dict[int, View] = {}

    def plan_call(self, unaligned: set[int]) -> Program:
        fusion, staging = self._fusion, self._staging
        for slot, tensor in enumerate(fusion.inputs):
            if slot in staging.slots or slot in unaligned:
                self._snapshots[slot] = self._copy_input(tensor)
                self.copied.add(slot)
            if slot in staging.slots and staging.needs_two_copies(slot):
                self._copy_input(tensor)
        parts = self.plan()
        results = tuple(map(self._result, fusion.outputs))
        commits = self._write()
        buffers = [array.view.buffer for array in self._inputs]
        steps: list[ir.Step] = list(map(_measure, fusion.inputs, self._inputs))
        steps += [*_interruptible(self.steps, buffers), ir.Exit(results)]
        verify_stores(steps, buffers)
        return Program(fusion, buffers, steps, unaligned, parts, commits)

    def _copy_input(self, tensor: TensorView) -> View:
        """The steps are given the copy in its place."""
        source, copy = self.array(tensor).view, self.allocate(tensor).view
        self.steps.append(ir.Copy(copy, source))
        return copy

    def _result(self, tensor: TensorView) -> View:
        if tensor not in self._fusion.aliases:
            return self.array(tensor).view
        return cast(View, self.operand(tensor))

    def _write(self) -> list[ir.Launch]:
        """Make the writes that no kernel has. Returns the launches that commit staged inputs."""
        copies: list[ir.Step] = []
        changed = []
        for destination, value, reach in self._fusion.writes:
            if value in self.stored:
                continue
            target, chain = viewed(destination)
            slot, source = self.placement.slots[target], self._result(value)
            whole = self._inputs[slot].view
            if source.buffer is whole.buffer and source.is_whole and not chain:
                continue
            if source.buffer is whole.buffer and value in self._fusion.aliases:
                copies.append(ir.Move(self._view(whole, chain), source))
            elif reach is Reach.ALL:
                copies.append(ir.Copy(self._view(whole, chain), source))
            elif slot in self._snapshots:
                old = self.through(self._snapshots[slot], chain)
                changed.append((source, old, self._view(whole, chain)))
            else:
                self._staging.slots.add(slot)
        self.steps += copies
        return [self._commit(*each) for each in changed]

    def _view(self, whole: View, chain: Sequence[exprs.View]) -> View:
        view = self.through(whole, chain)
        assert view.buffer is whole.buffer, "a front end writes only to what is truly a view"
        return view

    def _commit(self, new: View, old: View, to: View) -> ir.Launch:
        """Store the words of `new` that differ from the snapshot's.

        Words tell zeros apart, and NaNs, and the two parts of a complex number.
        """
        word = DType(f"uint{8 * min(to.unit, to.dtype.part.itemsize)}")
        arrays = []
        for view in (as_words(x, word) for x in (new, old, to)):
            unit = [size.value == 1 for size in view.shape]
            arrays.append(Array(view, layout_of(view, unit, self.context.example)))
        step = store_changes(word, arrays[0].layout, arrays[1].layout)
        sizes = {
            symbol: size
            for tensor, array in zip(step.inputs, arrays, strict=False)
            for symbol, size in zip(tensor.shape, array.view.shape, strict=True)
        }
        ports = dict(zip((*step.inputs, *step.outputs), arrays, strict=True))
        return self.launch(step, ports, step.outputs, self._automatic, sizes.__getitem__)


def _interruptible(steps: list[ir.Step], inputs: list[Buffer]) -> list[ir.Step]:
    """Signals are heeded up to the first store into an input, and no Python runs after it."""
    first = first_store(steps, inputs)
    result: list[ir.Step] = []
    for at, step in enumerate(steps[:first], 1):
        result += [step, ir.Poll()] if isinstance(step, ir.Launch) and at < len(steps) else [step]
    result += [ir.Prepare(x) for x in steps[first + 1 :] if isinstance(x, ir.Launch)]
    return result + steps[first:]


def _as_one_kernel(fusion: Fusion) -> list[Segment | HostOp]:
    for op in fusion.ops:
        if not op.is_fusible:
            raise ScheduleError(
                f"cannot schedule {op.output.name} by hand: a hand schedule makes one kernel, "
                f"and {op.name} runs outside kernels"
            )
    for op in ops_of(fusion, exprs.IndexedStore):
        raise ScheduleError(
            f"cannot schedule {op.output.name} by hand: {op.name} has to end a kernel of its own"
        )
    return [Segment(fusion.ops, list(fusion.inputs), fusion.results)]
