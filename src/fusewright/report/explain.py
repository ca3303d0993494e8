"""`explain`, and the report that it returns."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fusewright.codegen.machine import assembly
from fusewright.compile import Program, completed, plan
from fusewright.compile.program.printing import format_program
from fusewright.frontends.numpy import capture
from fusewright.frontends.numpy.recording import name_of
from fusewright.ir import Fusion
from fusewright.lower.printing import format_kernel
from fusewright.report import text
from fusewright.report.outline import Kind, Step, flattened, outline
from fusewright.runtime.locking import compiling
from fusewright.targets import CpuTarget, Target, named_target

SUFFIXES = ".html", ".svg", ".dot"


def explain(fn: Callable[..., Any], /, *args: Any, target: str = "cpu", **kwargs: Any) -> Report:
    """Report how a call to `fn` is compiled. No kernel runs.

    `fn` is a NumPy function, jitted or not, or a PyTorch function or module. `target` is `cpu`, or
    a GPU such as `cuda:sm_90`, which this machine need not have.
    Raises `UnsupportedError` if `fn` cannot be traced.
    """
    return report_on(fn, args, kwargs, named_target(target))


def report_on(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], machine: Target
) -> Report:
    """`explain`, for a function that may have a keyword `target` of its own."""
    if _is_for_torch(fn, args, kwargs):
        from fusewright.frontends.torch import reporting  # It imports PyTorch.

        graphs = reporting.capture(fn, args, kwargs, not isinstance(machine, CpuTarget))
        with compiling():
            programs = [plan(fusion, x, machine, shares_numbers=False) for fusion, x in graphs]
            return Report(name_of(fn), graphs[0][0] if graphs else Fusion(), programs, machine)
    fusion, values, schedule = capture(
        fn, tuple(args), kwargs, rolls=isinstance(machine, CpuTarget)
    )
    with compiling():
        return Report(name_of(fn), fusion, [plan(fusion, values, machine, schedule)], machine)


def _is_for_torch(fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    if (torch := sys.modules.get("torch")) is None:
        return False
    leaves = torch.utils._pytree.tree_leaves((args, kwargs))
    is_module = isinstance(getattr(fn, "__self__", fn), torch.nn.Module)
    return is_module or any(isinstance(leaf, torch.Tensor) for leaf in leaves)


class KernelReport:
    """One kernel of a report."""

    def __init__(self, step: Step, target: Target) -> None:
        assert step.kernel
        self._step, self._kernel, self._target = step, step.kernel, target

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
        return self._step.title


class Report:
    """A call's `fusion`, the `kernels` that it launches, and the names of its `host_ops`.

    `print` gives it as text, and a notebook shows the page that `save` writes.
    """

    def __init__(
        self, name: str, fusion: Fusion, programs: Sequence[Program], target: Target
    ) -> None:
        self.fusion = fusion
        """The IR, after the passes. Of PyTorch code, that of the first graph."""
        self._name, self._programs, self._target = name, programs, target
        self._steps = outline((x, dict(x.fusion.shapes.examples)) for x in programs)
        steps = list(flattened(self._steps))
        self.kernels = [KernelReport(step, target) for step in steps if step.kernel]
        """In the order that they run. One in a rolled loop is listed once."""
        self.host_ops = [step.name for step in steps if step.kind is Kind.HOST]
        """The names of the calls that run outside kernels."""

    @property
    def program(self) -> str:
        """All that a call does around its kernels, at any size. A PyTorch graph has its own."""
        return "\n\n".join(format_program(completed(program)) for program in self._programs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained `.html` page, or the graph alone as `.svg` or `.dot`.

        Pictures are drawn by Graphviz's `dot` program. Without it the page has all else, and an
        `.svg` raises `FusewrightError`.
        """
        from fusewright.report.dataflow import draw_steps
        from fusewright.report.drawing import saved_form

        if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
            raise ValueError(
                f"cannot save {os.fspath(path)!r}: the name must end in .html, .svg or .dot"
            )
        is_page = suffix == ".html"
        content = self._html(True) if is_page else saved_form(draw_steps(self._steps), suffix)
        Path(path).write_text(content, encoding="utf-8", errors="replace")

    def __repr__(self) -> str:
        return text.summary(self._steps)

    def __str__(self) -> str:
        return text.as_text(self._steps, self._target)

    def _repr_html_(self) -> str:
        return self._html(False)

    def _html(self, is_whole_page: bool) -> str:
        from fusewright.report.page import as_html

        return as_html(self._name, self._target, self._steps, is_whole_page)
