"""What a program does with tensors.

It takes one list of the graph's arguments, and empties it so that each can be freed after its last
use. Each ATen op becomes a routine, which is given its tensors and its symbolic sizes. For
`x @ w.T`, with the op and any constant geometry among its constants, that is:

    def call(p0, p1, p2, p3):
        result = c0(p0, view(p1, p2, p3, c1))
        return (result,)
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import _reinterpret_tensor

from fusewright.compile.program import steps as ir
from fusewright.compile.program.program import Program, StepGraph
from fusewright.compile.program.views import Buffer, View
from fusewright.errors import FusewrightError
from fusewright.frontends.torch import cuda
from fusewright.frontends.torch.conversion import Conversion
from fusewright.frontends.torch.devices import Device
from fusewright.frontends.torch.sizes import SYMBOL_TYPES, SYMBOLIC, Expression, expression_of
from fusewright.frontends.torch.threads import TEAM
from fusewright.frontends.torch.values import AtenCall, Geometry, Operand, Value, leaves
from fusewright.ir import Scalar
from fusewright.runtime import stats
from fusewright.runtime.arrays import translated
from fusewright.runtime.cuda import CudaLoader
from fusewright.runtime.cuda.driver import gpu_numbered
from fusewright.runtime.kernels import Loader
from fusewright.runtime.libraries import ArrayLibrary, ForeignLowering
from fusewright.targets import Target

_TAKE = """def take(arguments):
  inputs = plus(tuple(arguments), constants)
  arguments.clear()
  if host_op_count: count("host_op_runs", host_op_count)
  return inputs"""

_CONFORM = """def conform(x, shape, strides):
  if size(x) == shape and stride(x) == strides and x.dtype is dtype: return x
  return repair(shape, strides, dtype, maker, x)"""

_VIEW = "def part(x, shape, strides, offset): return view(x, shape, strides, offset[0])"
_FILL = "def fill(x, number): x.fill_(number.item())"

_NAMES = {
    "count": stats.count,
    "plus": tuple.__add__,
    "size": torch.Tensor.size,
    "stride": torch.Tensor.stride,
    "view": _reinterpret_tensor,
}


class TorchLibrary(ArrayLibrary):
    team = TEAM

    def __init__(self, conversion: Conversion, device: Device) -> None:
        self._conversion, self._device = conversion, device
        self._gpu = cuda.launching_on(device.device) if device.is_gpu else None
        if device.device.type == "cuda":
            self.wait = functools.partial(torch.cuda.synchronize, device.device)

    @property
    def target(self) -> Target:
        return gpu_numbered(self._gpu.number).target if self._gpu else super().target

    def loader(self) -> Loader:
        return CudaLoader(self._gpu) if self._gpu else Loader()

    def lower(self, program: Program) -> Program:
        return _TensorLowering(program, self._conversion, self._device).lowered()


class _Call:
    """The text of a routine so far, and what it is to be given."""

    def __init__(self) -> None:
        self.before: list[ir.Step] = []
        self.lines: list[str] = []
        self._parameters: dict[ir.Operand, str] = {}
        self._constants: dict[str, Any] = {}

    def parameter(self, operand: ir.Operand) -> str:
        return self._parameters.setdefault(operand, f"p{len(self._parameters)}")

    def constant(self, value: object) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def steps(self, results: Sequence[Buffer], **fields: Any) -> list[ir.Step]:
        header = f"def call({', '.join(self._parameters.values())}):"
        routine = translated("\n  ".join([header, *self.lines])).bind(_NAMES | self._constants)
        return [*self.before, ir.HostCall(routine, (*self._parameters,), (*results,), **fields)]


class _TensorLowering(ForeignLowering):
    def __init__(self, program: Program, conversion: Conversion, device: Device) -> None:
        super().__init__(program, torch.Tensor.data_ptr)
        self._conversion, self._device, self._graph = conversion, device, StepGraph(program.steps)
        self._forms: dict[Buffer, Sequence[Scalar]] = {}  # The shape and then the strides.
        self._unchecked: dict[Buffer, tuple[Geometry, str]] = {}  # With what made them.
        for buffer, value in zip(program.inputs, conversion.inputs, strict=True):
            self._expect(buffer, value, "the graph's caller")

    def lowered(self) -> Program:
        program, given = super().lowered(), Buffer()
        count = sum(isinstance(step, ir.HostCall) for step in self._program.steps)
        names = {"constants": (*self._conversion.constants,), "host_op_count": count}
        take = ir.HostCall(translated(_TAKE).bind(_NAMES | names), (given,), (*program.inputs,))
        return dataclasses.replace(program, inputs=[given], steps=[take, *program.steps])

    def allocator(self, view: View) -> Callable[..., Any]:
        size = None if view.nbytes.value is None else int(view.nbytes.value)
        return self._device.allocator(getattr(torch, view.dtype.value), size)

    def viewer(self, view: View) -> Callable[..., Any]:
        return translated(_VIEW).bind(_NAMES)

    def _allocate(self, step: ir.Allocate) -> Iterable[ir.Step]:
        """On a CPU, what only kernels see is an ndarray from our pool."""
        buffer = step.view.buffer
        is_seen = any(
            x is not step and type(x) is not ir.Launch for x in self._graph.touching(buffer)
        )
        if not (is_seen or self._device.is_gpu):
            self._located.add(buffer)
            return [step]
        self._forms[buffer] = *step.view.shape, *step.strides
        return super()._allocate(step)

    def _measure(self, step: ir.Measure) -> Iterable[ir.Step]:
        """The graph's metadata gives every size, and `_conform` checks those that matter."""
        return []

    def _locate(self, view: View) -> Iterator[ir.Step]:
        yield from self._conform(view.buffer)
        yield from super()._locate(view)

    def _array(self, operand: View, steps: list[ir.Step]) -> Buffer:
        steps += self._conform(operand.buffer)
        return super()._array(operand, steps)

    def _copy(self, step: ir.Copy) -> Iterable[ir.Step]:
        if isinstance(step.source, View):
            return super()._copy(step)
        steps: list[ir.Step] = []
        operands = self._array(step.to, steps), step.source
        return [*steps, ir.HostCall(translated(_FILL).bind({}), operands, ())]

    def _host_call(self, step: ir.HostCall) -> Iterable[ir.Step]:
        aten, call, buffers = step.function, _Call(), ir.buffers_of(step.operands)
        assert isinstance(aten, AtenCall), f"{step.name} cannot run on tensors"
        arguments = [self._argument(call, x, buffers) for x in aten.args]
        if aten.kwargs:
            arguments.append(f"**{self._argument(call, aten.kwargs, buffers)}")
        # An overload's own `__call__` is a Python function that only passes the call on.
        function = aten.target._op if type(aten.target) is torch._ops.OpOverload else aten.target
        results = dict(_items(aten.results, "result"))
        call.lines.append(f"result = {call.constant(function)}({', '.join(arguments)})")
        call.lines.append(f"return ({''.join(f'{item}, ' for item in results.values())})")
        for value, buffer in zip(results, step.results, strict=False):
            self._expect(buffer, value, step.name)
        return call.steps(step.results[: len(results)], name=step.name)

    def _exit(self, step: ir.Exit) -> Iterable[ir.Step]:
        conversion, call, result = self._conversion, _Call(), Buffer()
        inputs = self._program.inputs
        returned = [x.position for x in leaves(conversion.returned) if isinstance(x, Operand)]
        counts = Counter([*range(len(inputs)), *returned] if conversion.is_forward else [])
        tied = {position for position, count in counts.items() if count > 1}
        buffers = [*inputs, *ir.buffers_of(step.results)]
        call.lines.append(f"return {self._argument(call, conversion.returned, buffers, tied)}")
        return [*call.steps([result], gives_one=True), ir.Exit((result,))]

    def _expect(self, buffer: Buffer, value: Value, maker: str) -> None:
        if value.geometry:
            self._unchecked[buffer] = value.geometry, maker

    def _conform(self, buffer: Buffer) -> Iterator[ir.Step]:
        """Kernels and views trust the metadata, which can be wrong. So it is checked for them."""
        if buffer in self._unchecked:
            geometry, maker = self._unchecked.pop(buffer)
            shape, strides = self._sizes(geometry.shape), self._sizes(geometry.strides)
            self._forms[buffer] = *shape.items, *strides.items
            names = {"dtype": getattr(torch, geometry.dtype.value), "maker": maker}
            conform = translated(_CONFORM).bind({**_NAMES, **names, "repair": _restrided})
            yield ir.HostCall(conform, (buffer, shape, strides), (buffer,), gives_one=True)

    def _sizes(self, expressions: Iterable[Expression]) -> ir.Sizes:
        return ir.Sizes(tuple(map(self._conversion.sizes.integer, expressions)))

    def _argument(
        self, call: _Call, x: Any, buffers: Sequence[Buffer], tied: Container[int] = ()
    ) -> str:
        """A view of an operand whose position is `tied` shares its count of changes."""
        if isinstance(x, Operand):
            return self._tensor(call, x, buffers[x.position], x.position in tied)
        if isinstance(x, dict):
            pairs = (f"{call.constant(key)}: {self._argument(call, x[key], buffers)}" for key in x)
            return f"{{{', '.join(pairs)}}}"
        if isinstance(x, list | tuple):
            items = "".join(f"{self._argument(call, item, buffers, tied)}, " for item in x)
            return f"[{items}]" if isinstance(x, list) else f"({items})"
        if isinstance(x, torch.SymInt):
            return self._integer(call, expression_of(x))
        if isinstance(x, SYMBOLIC):
            scalar = self._conversion.sizes.scalar(expression_of(x), SYMBOL_TYPES[type(x)])
            return f"{call.parameter(scalar)}.item()"
        return call.constant(x)

    def _integer(self, call: _Call, expression: Expression) -> str:
        if isinstance(expression := expression_of(expression), int):
            return call.constant(expression)
        return f"{call.parameter(self._sizes([expression]))}[0]"

    def _tensor(self, call: _Call, operand: Operand, buffer: Buffer, is_tied: bool) -> str:
        name, geometry = call.parameter(buffer), operand.geometry
        if geometry is None:
            return name
        call.before += self._conform(buffer)
        form = shape, strides = self._sizes(geometry.shape), self._sizes(geometry.strides)
        if not operand.is_view and self._has_form(buffer, [*shape.items, *strides.items]):
            return name
        sizes = ", ".join([*map(call.parameter, form), self._integer(call, geometry.offset)])
        view = f"view({name}, {sizes})"
        return f"{call.constant(_tied)}({name}, {view})" if is_tied else view

    def _has_form(self, buffer: Buffer, form: Sequence[Scalar]) -> bool:
        """An axis of one may have been given another stride than eager's."""
        own, shapes = self._forms[buffer], self._program.fusion.shapes
        is_alike = list(map(shapes.example, own)) == list(map(shapes.example, form))
        return is_alike and all(map(shapes.are_equal, own, form))


def _items(results: Any, text: str) -> Iterator[tuple[Value, str]]:
    """Each value in the structure that an op returns, with an expression for it."""
    if isinstance(results, Value):
        yield results, text
    elif results is not None:
        for at, item in enumerate(results):
            yield from _items(item, f"{text}[{at}]")


def _restrided(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, maker: str, x: Any
) -> torch.Tensor:
    """`x`, with the dtype and the strides that its metadata promised."""
    if x.shape != shape:
        raise FusewrightError(
            f"{maker} gave a tensor of shape {tuple(x.shape)}, but its fake implementation "
            f"promised {shape}"
        )
    x = x.to(dtype)
    if all(size == 1 or a == b for size, a, b in zip(shape, strides, x.stride(), strict=True)):
        return _reinterpret_tensor(x, shape, strides, 0)
    result = x.new_empty_strided(shape, strides)
    once = tuple(slice(None if stride else 1) for stride in strides)
    result[once] = x[once]
    return result


def _tied(base: torch.Tensor, view: torch.Tensor) -> torch.Tensor:
    """`view`, such that a backward pass which saved it raises if `base` has been changed since.

    A true view would do so too, but autograd would not let the caller change that in place.
    """
    result = base.detach()
    result.data = view
    return result
