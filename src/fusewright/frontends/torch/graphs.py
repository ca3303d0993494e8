"""Runs one graph of ATen ops.

Nothing is compiled until the first call, whose sizes the fusion is made for. A later call with new
sizes needs only a new plan, unless they break something that the fusion assumed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.fx import GraphModule

from fusewright.compile import Plan
from fusewright.frontends.torch.conversion import Conversion
from fusewright.frontends.torch.devices import device_of
from fusewright.frontends.torch.sizes import Numbers, Symbols
from fusewright.frontends.torch.writer import TensorWriter
from fusewright.runtime import stats
from fusewright.runtime.program import Program, RunFailure, compiling

_MAX_ROUTINES = 256


class CompiledGraph:
    """Called with one list of the graph's arguments, which it empties."""

    def __init__(self, module: GraphModule) -> None:
        self._boxed_call = True  # Tells AOTAutograd so. Its wrappers copy only `__dict__`.
        self._module = module
        nodes = list(module.graph.nodes)
        self._symbols = Symbols([x.meta.get("val") for x in nodes if x.op == "placeholder"])
        self._device = device_of([x.meta.get("val") for x in nodes])
        self._programs: list[tuple[Conversion, Program]] = []
        self._routines: dict[tuple[int, ...], tuple[Callable[..., Any], list[torch.Tensor]]] = {}

    def __call__(self, arguments: list[Any]) -> Any:
        sizes = self._symbols.read(arguments)
        routine, constants = self._routines.get(sizes) or self._bind(sizes)
        inputs = arguments + constants
        arguments.clear()
        try:
            return routine(inputs)
        except RunFailure:
            pass
        self._explain_failure()

    def plan(self, arguments: list[Any]) -> Plan:
        """What a call would do. Nothing runs."""
        numbers = Numbers(self._symbols, self._symbols.read(arguments))
        with compiling():
            conversion, program = self._program(numbers)
            return program.plan(conversion.arguments(numbers))

    def _bind(self, sizes: tuple[int, ...]) -> tuple[Callable[..., Any], list[torch.Tensor]]:
        numbers = Numbers(self._symbols, sizes)
        with compiling():
            conversion, program = self._program(numbers)
            plan = program.plan(conversion.arguments(numbers))
            writer = TensorWriter(plan, program.launch, conversion, numbers, self._device)
            if len(self._routines) >= _MAX_ROUTINES:
                del self._routines[next(iter(self._routines))]
            bound = self._routines[sizes] = writer.routine(0, []), conversion.constants
        return bound

    def _program(self, numbers: Numbers) -> tuple[Conversion, Program]:
        for conversion, program in self._programs:
            if conversion.suits(numbers):
                return conversion, program
        stats.count("traces")
        conversion = Conversion(self._module, self._symbols, numbers, self._device)
        self._programs.append((conversion, self._device.program(conversion.fusion)))
        return self._programs[-1]

    def _explain_failure(self) -> NoReturn:
        raise IndexError("index out of range")
