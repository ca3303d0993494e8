"""`explain`, and its report as text."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Callable
from typing import Any

from fusewright.codegen.machine import assembly
from fusewright.compile import CompiledKernel, CopyStep, HostStep, Launch, Plan, Planner
from fusewright.errors import FusewrightError
from fusewright.frontends.numpy import capture
from fusewright.ir import Fusion
from fusewright.lower.printing import format_kernel
from fusewright.targets import CpuTarget, host_target


def explain(fn: Callable[..., Any], /, *args: Any, target: str = "cpu", **kwargs: Any) -> Report:
    """Report how a call to `fn`, which may be jitted, is compiled. No kernel runs.

    Raises `UnsupportedError` if `fn` cannot be traced.
    """
    if target != "cpu":
        raise FusewrightError(f"unknown target {target!r}: use 'cpu'")
    fusion, values, schedule = capture(fn, args, kwargs)
    machine = host_target()
    return Report(fusion, Planner(fusion, machine, schedule, values).plan(values), machine)


class KernelReport:
    """One kernel of a report."""

    def __init__(self, launch: Launch, target: CpuTarget) -> None:
        self._kernel, self._refusals, self._target = launch.kernel, launch.refusals, target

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
        """The machine code."""
        return assembly(self.llvm, self._target)

    def __repr__(self) -> str:
        return f"{self.scheduler}: {', '.join(self.ops)}"


class Report:
    """A call's `fusion`, the `kernels` that it launches, and the names of its `host_ops`."""

    def __init__(self, fusion: Fusion, plan: Plan, target: CpuTarget) -> None:
        self.fusion = fusion
        self._steps = [
            KernelReport(step, target) if isinstance(step, Launch) else step for step in plan.steps
        ]
        self.kernels = [step for step in self._steps if isinstance(step, KernelReport)]
        self.host_ops = [step.name for step in self._steps if isinstance(step, HostStep)]

    def __repr__(self) -> str:
        return f"{_count(len(self.kernels), 'kernel')}, {_count(len(self.host_ops), 'host op')}"

    def __str__(self) -> str:
        parts = [repr(self)]
        first_use: dict[CompiledKernel, int] = {}
        for number, step in enumerate(self._steps, 1):
            if not isinstance(step, KernelReport):
                parts.append(f"{number}. {_describe(step)}")
                continue
            first = first_use.setdefault(step._kernel, number)
            lines = [f"{number}. {step if first == number else f'the kernel of step {first}'}"]
            for earlier, reason in sorted(step._refusals.items()):
                lines.append(f"    not fused with step {earlier + 1}: {reason}")
            lines += [textwrap.indent(step.loops, "    ")] if first == number else []
            parts.append("\n".join(lines))
        return "\n\n".join(parts)


def _describe(step: HostStep | CopyStep) -> str:
    if isinstance(step, HostStep):
        return f"host op: {step.name}"
    return f"assign: {_count(len(step.transfers), 'transfer')} between arrays"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
