"""`explain`, and its report as text."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import sys
import textwrap
from collections.abc import Callable
from typing import Any

from fusewright.codegen.machine import assembly
from fusewright.compile import CompiledKernel, CopyStep, HostStep, Launch, LoopStep, Plan, Planner
from fusewright.compile.driver import calls_of
from fusewright.compile.nests import Hosted
from fusewright.frontends.numpy import capture
from fusewright.ir import Fusion
from fusewright.ir.loops import Block, Repeat
from fusewright.lower.printing import format_kernel
from fusewright.targets import CpuTarget, Target, named_target


def explain(fn: Callable[..., Any], /, *args: Any, target: str = "cpu", **kwargs: Any) -> Report:
    """Report how a call to `fn`, which may be jitted, is compiled. No kernel runs.

    `target` is `cpu`, or a GPU such as `cuda:sm_90`, which this machine need not have.
    Raises `UnsupportedError` if `fn` cannot be traced.
    """
    machine = named_target(target)
    if _is_for_torch(fn, args, kwargs):
        from fusewright.frontends.torch import reporting  # It imports PyTorch.

        graphs = reporting.capture(fn, args, kwargs)
        plans = [Planner(fusion, machine).plan(values) for fusion, values in graphs]
        return Report(graphs[0][0] if graphs else Fusion(), plans, machine)
    fusion, values, schedule = capture(fn, args, kwargs, rolls=isinstance(machine, CpuTarget))
    return Report(fusion, [Planner(fusion, machine, schedule, values).plan(values)], machine)


def _is_for_torch(fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    if (torch := sys.modules.get("torch")) is None:
        return False
    leaves = torch.utils._pytree.tree_leaves((args, kwargs))
    is_module = isinstance(getattr(fn, "__self__", fn), torch.nn.Module)
    return is_module or any(isinstance(leaf, torch.Tensor) for leaf in leaves)


class KernelReport:
    """One kernel of a report."""

    def __init__(self, kernel: CompiledKernel, target: Target) -> None:
        self._kernel, self._target = kernel, target

    @property
    def scheduler(self) -> str:
        """The scheduler's name, such as "pointwise", or "manual" for a hand schedule."""
        return self._kernel.scheduler

    @property
    def ops(self) -> list[str]:
        """The names of the ops that it computes, producers first."""
        return self._kernel.ops

    @property
    def loops(self) -> str:
        """Its loops, guards, buffers and instructions."""
        return format_kernel(self._kernel.loops)

    @property
    def llvm(self) -> str:
        """The LLVM IR, before LLVM has optimized it."""
        return self._kernel.code.text

    @functools.cached_property
    def assembly(self) -> str:
        """The machine code, or a GPU's PTX."""
        return assembly(self.llvm, self._target)

    def __repr__(self) -> str:
        return f"{self.scheduler}: {', '.join(self.ops)}"


class Report:
    """A call's `fusion`, the `kernels` that it launches, and the names of its `host_ops`."""

    def __init__(self, fusion: Fusion, plans: list[Plan], target: Target) -> None:
        self.fusion = fusion
        self._steps: list[Launch | LoopStep | HostStep | CopyStep] = []
        for plan in plans:  # PyTorch code has one for each graph.
            self._steps += [_renumbered(step, len(self._steps)) for step in plan.steps]
        self.kernels = [
            KernelReport(kernel, target) for step in self._steps for kernel in _kernels_of(step)
        ]
        self.host_ops = [name for step in self._steps for name in _host_ops_of(step)]

    def __repr__(self) -> str:
        return f"{_count(len(self.kernels), 'kernel')}, {_count(len(self.host_ops), 'host op')}"

    def __str__(self) -> str:
        parts = [repr(self)]
        first_use: dict[CompiledKernel, str] = {}

        def kernel_lines(label: str, kernel: CompiledKernel, notes: list[str]) -> list[str]:
            if (first := first_use.setdefault(kernel, label)) != label:
                return [f"{label}. the kernel of step {first}", *map(_indented, notes)]
            title = f"{label}. {kernel.scheduler}: {', '.join(kernel.ops)}"
            return [title, *map(_indented, [*notes, format_kernel(kernel.loops)])]

        def loop_lines(label: str, step: LoopStep, repeat: Repeat, blocks: Any) -> list[str]:
            lines, numbers = [f"{label}. loop, {_trips(step, repeat)}:"], itertools.count(1)
            for part in repeat.body:
                if not isinstance(part, Block):
                    inner = loop_lines(f"{label}.{next(numbers)}", step, part, blocks)
                else:
                    inner = []
                    for each in next(blocks):
                        if isinstance(each, Hosted):
                            inner.append(f"{label}.{next(numbers)}. host op: {each.op.name}")
                        for call in calls_of(each):
                            inner += kernel_lines(f"{label}.{next(numbers)}", call.kernel, [])
                lines += map(_indented, inner)
            return lines

        for number, step in enumerate(self._steps, 1):
            if isinstance(step, Launch):
                refusals = sorted(step.refusals.items())
                notes = [f"not fused with step {at + 1}: {reason}" for at, reason in refusals]
                lines = kernel_lines(str(number), step.kernel, notes)
            elif isinstance(step, LoopStep):
                driver = step.driver
                lines = loop_lines(str(number), step, driver.root, iter(driver.choices.steps))
            else:
                lines = [f"{number}. {_describe(step)}"]
            parts.append("\n".join(lines))
        return "\n\n".join(parts)


def _renumbered(step: Any, start: int) -> Any:
    if not isinstance(step, Launch):
        return step
    refusals = {at + start: reason for at, reason in step.refusals.items()}
    return dataclasses.replace(step, refusals=refusals)


def _kernels_of(step: object) -> list[CompiledKernel]:
    if isinstance(step, LoopStep):
        return [call.kernel for call in step.driver.calls]
    return [step.kernel] if isinstance(step, Launch) else []


def _host_ops_of(step: object) -> list[str]:
    if isinstance(step, LoopStep):
        return [each.op.name for each in step.driver.hosted]
    return [step.name] if isinstance(step, HostStep) else []


def _trips(step: LoopStep, repeat: Repeat) -> str:
    given = step.given[repeat.trips.position]
    if repeat.trips.column is None:
        return _count(given, "trip")
    return f"{given[:-2].min()} to {given[:-2].max()} trips"


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")


def _describe(step: HostStep | CopyStep) -> str:
    if isinstance(step, HostStep):
        return f"host op: {step.name}"
    return f"assign: {_count(len(step.transfers), 'transfer')} between arrays"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
