"""Writes a plan out as a routine on tensors.

For `relu(x @ w.T)`, with the geometries, the op and the launch in the constants:

    def call(arguments):
        (a0, a1) = arguments
        arguments.clear()
        if not (shape(a1) == c0 and ...): a1 = c1(a1)
        a2 = c2(a0, view(a1, c3, c4, c5))
        if not (shape(a2) == c6 and ...): a2 = c7(a2)
        a4 = c8(c9, c10, c11)
        if not c12(address(a2), address(a4)) is 0: fail()
        return (a4,)
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import torch
from torch._C._dynamo.guards import _reinterpret_tensor

from fusewright.compile import CopyStep, HostStep, Launch, LoopStep, NewArray, Plan, Source
from fusewright.errors import FusewrightError
from fusewright.frontends.torch.conversion import Conversion
from fusewright.frontends.torch.devices import Device
from fusewright.frontends.torch.sizes import SYMBOLIC, Numbers, expression_of
from fusewright.frontends.torch.values import AtenCall, Geometry, Operand, Value, leaves
from fusewright.runtime import stats
from fusewright.runtime.writer import Writer

Form = tuple[tuple[int, ...], tuple[int, ...]]
"""A shape and its strides."""


class TensorWriter(Writer):
    """The routine takes a list of the fusion's inputs, and empties it so that they can be freed."""

    def __init__(
        self,
        plan: Plan,
        launch: Callable[[Launch | LoopStep], Callable[..., int]],
        conversion: Conversion,
        numbers: Numbers,
        device: Device,
    ) -> None:
        returned = [x.position for x in leaves(conversion.returned) if isinstance(x, Operand)]
        inputs = range(plan.input_count)
        self._shared = {x for x, count in Counter([*inputs, *returned]).items() if count > 1}
        super().__init__(_freeing_inputs(plan, returned), launch)
        self._conversion, self._numbers, self._device = conversion, numbers, device
        if device.device.type == "cuda":
            self._wait = functools.partial(torch.cuda.synchronize, device.device)
        self._names |= {
            "address": torch.Tensor.data_ptr,
            "count": stats.count,
            "shape": torch.Tensor.size,
            "strides": torch.Tensor.stride,
            "view": _reinterpret_tensor,
        }
        self._forms: dict[int, Form] = {}  # Of the slots that hold a tensor.
        self._unchecked: dict[int, tuple[Geometry, str]] = {}  # With what made them.
        self._seen = {x.slot for x in _sources(plan)}  # By more than kernels.

    def _begin(self, given: list[int]) -> str:
        slots = range(self._plan.input_count)
        self._lines += [f"({''.join(f'a{x}, ' for x in slots)}) = arguments", "arguments.clear()"]
        self._made.update(dict.fromkeys(slots))
        if count := sum(isinstance(step, HostStep) for step in self._plan.steps):
            self._lines.append(f"count('host_op_runs', {count})")
        for slot, value in enumerate(self._conversion.inputs):
            self._expect(slot, value, "the graph's caller")
        return "def call(arguments):"

    def _results(self) -> str:
        slots = [*range(self._plan.input_count), *(x.slot for x in self._plan.outputs)]
        tied = self._shared if self._conversion.is_forward else ()
        return self._argument(self._conversion.returned, slots, tied)

    def _data(self, slot: int) -> str:
        self._conform(slot)
        return f"address(a{slot})" if slot in self._forms else f"a{slot}"

    def _allocate(self, arrays: list[NewArray]) -> None:
        for array in arrays:
            if self._device.has_pool and array.slot not in self._seen:
                super()._allocate([array])
                continue
            form = array.shape, tuple(stride // array.dtype.itemsize for stride in array.strides)
            options = map(self._constant, (*form, getattr(torch, array.dtype.name)))
            empty = self._device.allocator(math.prod(array.shape) * array.dtype.itemsize)
            self._lines.append(f"a{array.slot} = {self._call(empty, *options)}")
            self._forms[array.slot], self._made[array.slot] = form, None

    def _host(self, step: HostStep, position: int, has_run: bool) -> None:
        call = step.function
        assert isinstance(call, AtenCall), f"{step.name} cannot run on tensors"
        slots = [x.slot for x in step.operands if isinstance(x, Source)]
        arguments = [self._argument(x, slots) for x in call.args]
        if call.kwargs:
            arguments.append(f"**{self._argument(call.kwargs, slots)}")
        outputs = {
            value: array.slot
            for value, array in zip(filter(None, leaves(call.results)), step.outputs, strict=False)
        }
        # An overload's own `__call__` is a Python function that only passes the call on.
        function = call.target._op if type(call.target) is torch._ops.OpOverload else call.target
        self._assign(call.results, self._run(position, function, *arguments), outputs)
        for value, slot in outputs.items():
            self._made[slot] = None
            self._expect(slot, value, step.name)

    def _assign(self, results: Any, text: str, slots: dict[Value, int]) -> None:
        if isinstance(results, Value):
            self._lines.append(f"a{slots[results]} = {text}")
        elif results is None:
            self._lines.append(text)
        else:
            self._views.append(name := f"v{len(self._views)}")
            self._lines.append(f"{name} = {text}")
            for at, item in enumerate(results):
                self._assign(item, f"{name}[{at}]", slots)

    def _expect(self, slot: int, value: Value, maker: str) -> None:
        if value.geometry:
            self._unchecked[slot] = value.geometry, maker

    def _conform(self, slot: int) -> None:
        """Kernels and views trust the metadata, which can be wrong. So it is checked for them."""
        if slot not in self._unchecked:
            return
        geometry, maker = self._unchecked.pop(slot)
        form = self._forms[slot] = self._form_of(geometry)
        dtype, name = getattr(torch, geometry.dtype.value), f"a{slot}"
        shape, strides = map(self._constant, form)
        tests = f"shape({name}) == {shape} and strides({name}) == {strides}"
        repair = self._call(functools.partial(_restrided, *form, dtype, maker), name)
        self._lines.append(
            f"if not ({tests} and {name}.dtype is {self._constant(dtype)}): {name} = {repair}"
        )

    def _form_of(self, geometry: Geometry) -> Form:
        return self._numbers.of(geometry.shape), self._numbers.of(geometry.strides)

    def _argument(self, x: Any, slots: Sequence[int], tied: Container[int] = ()) -> str:
        """A view of an operand whose position is `tied` shares its count of changes."""
        if isinstance(x, Operand):
            slot = slots[x.position]
            if x.geometry is None:
                return f"a{slot}"
            self._conform(slot)
            form, offset = self._form_of(x.geometry), int(self._numbers[x.geometry.offset])
            if not x.is_view and form == self._forms[slot]:  # An axis of one has any stride.
                return f"a{slot}"
            view = f"view(a{slot}, {', '.join(map(self._constant, (*form, offset)))})"
            return self._call(_tied, f"a{slot}", view) if x.position in tied else view
        if isinstance(x, dict):
            pairs = (f"{self._constant(key)}: {self._argument(y, slots)}" for key, y in x.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(x, list | tuple):
            items = "".join(f"{self._argument(item, slots, tied)}, " for item in x)
            return f"[{items}]" if isinstance(x, list) else f"({items})"
        return self._constant(self._numbers[expression_of(x)] if isinstance(x, SYMBOLIC) else x)

    def _read(self, source: Source | np.generic) -> str:
        if not isinstance(source, Source):
            return self._constant(source.item())
        self._conform(source.slot)
        return super()._read(source)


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


def _sources(plan: Plan) -> list[Source]:
    """The arrays that host ops, copies and the caller are given."""
    found: list[Any] = list(plan.outputs)
    for step in (plan.before, *plan.steps, plan.after):
        found += _sources_of(step)
    return [x for x in found if isinstance(x, Source)]


def _sources_of(step: object) -> list[Any]:
    if isinstance(step, CopyStep):
        return [x for transfer in step.transfers for x in transfer]
    return step.operands if isinstance(step, HostStep) else []


def _freeing_inputs(plan: Plan, returned: list[int]) -> Plan:
    """A backward pass is the last owner of its inputs, so each is dropped after its last use."""
    last: dict[int, int] = {}
    for at, step in enumerate((*plan.steps, plan.after)):
        slots = [x.slot for x in _sources_of(step) if isinstance(x, Source)]
        slots += [slot for slot, _ in step.arrays] if isinstance(step, Launch) else []
        last.update(dict.fromkeys(slots, at))
    for slot in (*returned, *(x.slot for x in plan.outputs)):
        last.pop(slot, None)
    dead = [list(slots) for slots in plan.dead]
    for slot, at in last.items():
        if slot < plan.input_count and at < len(dead):
            dead[at].append(slot)
    return dataclasses.replace(plan, dead=dead)
