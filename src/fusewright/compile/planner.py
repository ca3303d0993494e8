"""Segments a fusion, and finds the kernels and the numbers for one call's sizes.

A kernel chooses the memory order of what it makes, so the segments are compiled in order. Each is
copied into a fusion of its own, with new symbols for its sizes. Equal copies, such as the layers
of a model, are one kernel.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from fusewright.analysis.storage import stored_results
from fusewright.compile.kernels import CompiledKernel, Schedule, Values, compile_kernel
from fusewright.compile.plan import HostStep, Launch, NewArray, PhaseSize, Plan, Source
from fusewright.errors import FusewrightError, ScheduleError
from fusewright.ir import Fusion, HostOp, Scalar, TensorView, dynamic_tensors, ops_of
from fusewright.ir.dtypes import Number
from fusewright.ir.evaluate import bind_symbols, shape_of, view_function
from fusewright.ir.extraction import extract
from fusewright.ir.kinds import viewed
from fusewright.ir.signature import fusion_signature
from fusewright.passes import Assumptions, simplify
from fusewright.passes.sharing import bits
from fusewright.segment import Segment, reads_of, segment
from fusewright.targets import CpuTarget

Order = tuple[int, ...]


@dataclass(slots=True)
class _Family:
    """The kernels of a segment, one for each class of sizes met so far."""

    origins: list[Scalar]
    kernels: list[CompiledKernel]


class Planner:
    """Takes over `fusion`, and simplifies it unless there is a hand `schedule`.

    Given the arguments of an `example` call, it may rely on some of their scalars being equal.
    """

    def __init__(
        self,
        fusion: Fusion,
        target: CpuTarget,
        schedule: Schedule | None = None,
        example: Sequence[Any] | None = None,
    ) -> None:
        if unsettled := dynamic_tensors(fusion):
            raise FusewrightError(f"cannot compile {unsettled[0]}: an axis is still symbolic")
        self._fusion, self._target, self._schedule = fusion, target, schedule
        self._assumptions: Assumptions = {}
        if schedule is None:
            self._assumptions = simplify(fusion, bind_symbols(fusion, example) if example else {})
        self._steps = segment(fusion) if schedule is None else _as_one_kernel(fusion)
        self._families: dict[tuple[Segment, tuple[Order, ...]], _Family] = {}
        self._by_signature: dict[Hashable, list[CompiledKernel]] = {}

        tensors = list(fusion.inputs)
        last_use: dict[TensorView, int] = {}
        for number, step in enumerate(self._steps):
            outputs = cast(Sequence[TensorView], step.outputs)
            tensors += outputs
            last_use.update(dict.fromkeys([*reads_of(step), *outputs], number))
        self._slots = {tensor: slot for slot, tensor in enumerate(tensors)}
        self._positions = {argument: at for at, argument in enumerate(fusion.arguments)}
        self._dead: list[list[int]] = [[] for _ in self._steps]
        results = set(stored_results(fusion))
        for tensor, number in last_use.items():
            if tensor.op and tensor not in results:
                self._dead[number].append(self._slots[tensor])

    def serves(self, arguments: Sequence[Any]) -> bool:
        """Whether the scalars that were taken to be equal are so in these arguments."""
        values = bind_symbols(self._fusion, arguments) if self._assumptions else {}
        return all(bits(one, values) == bits(other, values) for one, other in self._assumptions)

    def plan(self, arguments: Sequence[Any]) -> Plan:
        """The plan for calls whose arguments have these shapes, strides and scalar values."""
        fusion, slots = self._fusion, self._slots
        values = bind_symbols(fusion, arguments)
        orders: dict[TensorView, Order] = {}
        steps = [
            self._launch(step, values, orders)
            if isinstance(step, Segment)
            else self._host_step(step, values)
            for step in self._steps
        ]
        writes = [(self._source(to, values), self._result(x, values)) for to, x in fusion.writes]
        outputs = [self._result(tensor, values) for tensor in fusion.outputs]
        return Plan(len(slots), steps, self._dead, writes, outputs)

    def _launch(self, step: Segment, values: Values, orders: dict[TensorView, Order]) -> Launch:
        layouts = {tensor: orders.get(tensor) or tensor.memory_order for tensor in step.inputs}
        kernel, numbers = self._kernel(step, layouts, values)
        outputs = []
        for tensor, result in zip(step.outputs, kernel.fusion.results, strict=True):
            orders[tensor] = result.memory_order
            outputs.append(self._new_array(tensor, shape_of(result, numbers), orders[tensor]))
        sizes = [
            PhaseSize(*(int(numbers[x]) for x in (each.tasks, each.work_ns, each.scratch_bytes)))
            for each in kernel.loops.phases
        ]
        scalars = b"".join([_pack(scalar, numbers[scalar]) for scalar in kernel.code.scalars])
        inputs = [self._slots[tensor] for tensor in step.inputs]
        workspace = int(numbers[kernel.loops.workspace_bytes])
        return Launch(kernel, inputs, outputs, scalars, sizes, workspace, step.refusals)

    def _kernel(
        self, step: Segment, layouts: dict[TensorView, Order], values: Values
    ) -> tuple[CompiledKernel, Values]:
        key, copy = (step, tuple(layouts.values())), None
        if key not in self._families:
            copy = extract(step.ops, layouts, step.outputs)
            twins = self._by_signature.setdefault(fusion_signature(copy.fusion), [])
            self._families[key] = _Family(copy.origins, twins)
        family = self._families[key]
        symbols = [origin.evaluate(values) for origin in family.origins]
        for kernel in family.kernels:
            if numbers := kernel.evaluate(symbols):
                return kernel, numbers
        copy = copy or extract(step.ops, layouts, step.outputs)
        kernel = compile_kernel(copy.fusion, symbols, self._target, self._schedule)
        family.kernels.append(kernel)
        numbers = kernel.evaluate(symbols)
        assert numbers is not None
        return kernel, numbers

    def _host_step(self, op: HostOp, values: Values) -> HostStep:
        operands = [
            x.dtype.numpy.type(x.evaluate(values))
            if isinstance(x, Scalar)
            else self._source(cast(TensorView, x), values)
            for x in op.inputs
        ]
        outputs = [
            self._new_array(tensor, shape_of(tensor, values), tensor.memory_order)
            for tensor in cast(Sequence[TensorView], op.outputs)
        ]
        sizes = [
            [self._positions.get(size, -1) for size in tensor.shape]
            for tensor in cast(Sequence[TensorView], op.outputs)
        ]
        return HostStep(op.name, op.run, operands, outputs, sizes)

    def _source(self, tensor: TensorView, values: Values) -> Source:
        base, views = viewed(tensor)
        return Source(self._slots[base], [view_function(view, values) for view in views])

    def _result(self, tensor: TensorView, values: Values) -> Source:
        is_alias = tensor in self._fusion.aliases
        return self._source(tensor, values) if is_alias else Source(self._slots[tensor], [])

    def _new_array(self, tensor: TensorView, shape: tuple[int, ...], order: Order) -> NewArray:
        strides, stride = [0] * len(shape), tensor.dtype.itemsize
        for at in reversed(order):
            strides[at], stride = stride, stride * shape[at]
        return NewArray(self._slots[tensor], shape, tensor.dtype.numpy, tuple(strides))


def _as_one_kernel(fusion: Fusion) -> list[Segment | HostOp]:
    for op in ops_of(fusion, HostOp):
        raise ScheduleError(
            f"cannot schedule {op.output.name} by hand: a hand schedule makes one kernel, "
            f"and {op.name} runs outside kernels"
        )
    return [Segment(fusion.ops, list(fusion.inputs), fusion.results)]


def _pack(scalar: Scalar, value: Number) -> bytes:
    if isinstance(value, int) and not scalar.dtype.is_inexact:
        return struct.pack("Q", value % 2**64)
    return bytes(scalar.dtype.numpy.type(value).tobytes()).ljust(8, b"\0")
