"""`explain`, and the report that it returns."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import MethodType
from typing import Any

from fusewright.codegen.machine import assembly
from fusewright.compile.emitting.emitter import completed
from fusewright.compile.planning.planner import plan
from fusewright.compile.program.printing import format_program
from fusewright.compile.program.program import Program
from fusewright.frontends.numpy.abandon import Abandon, Failure
from fusewright.frontends.numpy.dispatch.jitted import Jitted, captured, may_split, record_call
from fusewright.frontends.numpy.loops.site import Site
from fusewright.frontends.numpy.python import caught
from fusewright.frontends.numpy.python.inspection import class_attribute
from fusewright.frontends.numpy.recording import Recording, name_of
from fusewright.frontends.numpy.regions import source
from fusewright.ir import Fusion
from fusewright.lower.printing import format_kernel
from fusewright.report import marks, text, wording
from fusewright.report.listing import Listing
from fusewright.report.outline import Kind, Loop, Section, Step, outline
from fusewright.report.reach import skipped_statements
from fusewright.report.rehearsal import Rehearsal, is_strict, rehearse
from fusewright.runtime.locking import compiling
from fusewright.targets import CpuTarget, Target, named_target

SUFFIXES = ".html", ".svg", ".dot"


def explain(fn: Callable[..., Any], /, *args: Any, target: str = "cpu", **kwargs: Any) -> Report:
    """Report how a call to `fn` is compiled. No kernel runs, but for native loops.

    `fn` is a NumPy function, jitted or not, or a PyTorch function or module. `target` is `cpu`, or
    a GPU such as `cuda:sm_90`, which this machine need not have.

    A function with breaks or native loops is run once, on copies of its arguments, to find them.
    A break raises `UnsupportedError` if the function is `strict`, or cannot be split.
    """
    return report_on(fn, args, kwargs, named_target(target))


def report_on(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], machine: Target
) -> Report:
    """`explain`, for a function that may have a keyword `target` of its own."""
    name, listing = name_of(fn), Listing()
    if _is_for_torch(fn, args, kwargs):
        from fusewright.frontends.torch import reporting  # It imports PyTorch.

        graphs = reporting.capture(fn, args, kwargs, not isinstance(machine, CpuTarget))
        with compiling():
            programs = [plan(fusion, x, machine, shares_numbers=False) for fusion, x in graphs]
            return Report(name, programs, [Section(0, "", _steps(programs))], listing, machine)
    fn, args, kwargs = _unbound(fn, tuple(args), kwargs)
    function = marks.function_of(fn)
    definition = function and source.definition_of(function)
    with contextlib.ExitStack() as stack:
        if function and definition:
            watch = skipped_statements(function.__code__, definition.node.body)
            skipped = stack.enter_context(watch)
        unrolls = not (definition and isinstance(machine, CpuTarget))
        recording = record_call(fn, args, kwargs, unrolls)
    may_have_loops = is_strict(fn) and not unrolls and isinstance(recording.outcome, Abandon)
    signal = (
        _reason_to_split(recording) if definition and (may_split(fn) or may_have_loops) else None
    )
    if signal and (rehearsal := rehearse(fn, args, kwargs, signal, machine)):
        return _report_on_regions(name, rehearsal, machine)
    fusion, values, schedule = captured(fn, recording)
    with compiling():
        steps = _steps(programs := [plan(fusion, values, machine, schedule)])
    if function and definition and not marks.is_built_in(steps):
        marks.mark_whole(listing, function.__code__, definition.node, skipped=skipped)
    marks.mark_steps(listing, steps, 0)
    return Report(name, programs, [Section(0, "", steps)], listing, machine)


def _unbound(
    fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The same call, of the function inside a method or a partial, which may be a jitted one."""
    if type(fn) is MethodType:
        return _unbound(fn.__func__, (fn.__self__, *args), kwargs)
    if type(fn) is functools.partial:
        return _unbound(fn.func, (*fn.args, *args), fn.keywords | kwargs)
    if type(member := class_attribute(type(fn), "__call__")) is Jitted:
        return member, (fn, *args), kwargs
    return fn, args, kwargs


def _reason_to_split(recording: Recording) -> Abandon | None:
    """An error that may be the trace's own is a break, unless the real function raises it too."""
    outcome = recording.outcome
    if isinstance(outcome, Abandon):
        return None if isinstance(outcome, Failure) else recording.placed(outcome)
    if isinstance(outcome, str) or caught.is_faithful(outcome):
        return None
    signal = Abandon(f"raises {type(outcome).__name__} when it is traced")
    return signal.locate(caught.frames_of(outcome))


def _report_on_regions(name: str, rehearsal: Rehearsal, machine: Target) -> Report:
    listing, (activities, by_region, loops, shared) = Listing(), rehearsal
    numbers = marks.mark_split(
        listing,
        activities,
        loops,
        lambda x: bool(by_region[x]) and not x.is_idle,
        is_rehearsal=True,
    )
    programs, sections = list[Program](), list[Section]()
    for region, number in numbers.items():
        versions: list[Program | Loop]
        if isinstance(region, Site):
            code = region.unit.script.emitter.code
            versions = [Loop(region.unit, x.compiled) for x in loops if x.site is region]
        else:
            code, versions = region.owner.code, [*by_region[region]]
        for at, version in enumerate(versions):
            title = f"Region {number}, in {code.co_qualname}"
            title += ", for other sizes or values" if at else ""
            first = 1 + sum(len(each.steps) for each in sections)
            if isinstance(version, Loop):
                steps = [Step(str(first), Kind.LOOP, version.trips, loop=version)]
            else:
                with compiling():
                    steps = _steps([version], first)
                marks.mark_steps(listing, steps, number)
                programs.append(version)
            sections.append(Section(number, title, steps))
    note = f"The call ran on copies of its arguments, but for those of type {', '.join(shared)}."
    return Report(name, programs, sections, listing, machine, note if shared else "")


def _steps(programs: Sequence[Program], first: int = 1) -> list[Step]:
    return outline(((x, dict(x.fusion.shapes.examples)) for x in programs), first)


def _is_for_torch(fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    if (torch := sys.modules.get("torch")) is None:
        return False
    leaves = torch.utils._pytree.tree_leaves((args, kwargs))
    is_module = isinstance(getattr(fn, "__self__", fn), torch.nn.Module)
    return is_module or any(isinstance(leaf, torch.Tensor) for leaf in leaves)


class KernelReport:
    """One kernel or native loop of a report."""

    def __init__(self, step: Step, target: Target) -> None:
        self._step, self._kernel, self._target = step, step.kernel, target

    @property
    def scheduler(self) -> str:
        """The scheduler's name, such as "pointwise"; "manual" for a hand schedule; or "loop"."""
        return self._kernel.scheduler if self._kernel else "loop"

    @property
    def ops(self) -> list[str]:
        """The names of the ops that it computes, producers first. A native loop lists none."""
        return self._kernel.ops if self._kernel else []

    @property
    def spills(self) -> list[str]:
        """What its scheduler meant to keep in registers or in the cache, and could not."""
        return list(self._step.spills)

    @property
    def loops(self) -> str:
        """Its loops, guards, buffers and instructions. Of a native loop, its source."""
        return format_kernel(self._kernel.loops) if self._kernel else self._loop.source

    @property
    def llvm(self) -> str:
        """The LLVM IR, before LLVM has optimized it."""
        return (self._kernel or self._loop.compiled).code.text

    @functools.cached_property
    def assembly(self) -> str:
        """The machine code, or a GPU's PTX."""
        return assembly(self.llvm, self._target, optimizes=not self._kernel)

    @property
    def _loop(self) -> Loop:
        assert self._step.loop
        return self._step.loop

    def __repr__(self) -> str:
        return self._step.title


class Report:
    """A call's `fusion`, the `kernels` that it launches, and the names of its `host_ops`.

    `print` gives it as text, and a notebook shows the page that `save` writes.
    """

    def __init__(
        self,
        name: str,
        programs: Sequence[Program],
        sections: Sequence[Section],
        listing: Listing,
        target: Target,
        note: str = "",
    ) -> None:
        self.fusion = programs[0].fusion if programs else Fusion()
        """The IR, after the passes. Of several regions or PyTorch graphs, that of the first."""
        self._name, self._programs, self._target, self._note = name, programs, target, note
        self._sections, self._excerpts = sections, listing.excerpts()
        self.lines = [line for excerpt in self._excerpts for line in excerpt.lines]
        """The source of the function, and of those that it is split with or traces into."""
        self._steps = [step for section in sections for step in section.steps]
        steps = self._steps
        self.kernels = [KernelReport(step, target) for step in steps if step.kernel or step.loop]
        """In the order that they run."""
        self.host_ops = [step.name for step in steps if step.kind is Kind.HOST]
        """The names of the calls that run outside kernels."""

    @property
    def program(self) -> str:
        """All that a call does around its kernels, at any size. Each region or graph has one."""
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
        summary = text.summary(self._steps)
        if not all(section.title for section in self._sections):
            return summary
        regions = wording.count(len({section.region for section in self._sections}), "region")
        breaks = wording.count(sum(len(line.breaks) for line in self.lines), "break")
        return f"{summary}, {regions}, {breaks}"

    def __str__(self) -> str:
        body = text.as_text(self._sections, self._excerpts, self._target)
        return "\n\n".join(filter(None, [repr(self), self._note, body]))

    def _repr_html_(self) -> str:
        return self._html(False)

    def _html(self, is_whole_page: bool) -> str:
        from fusewright.report.page import Heading, as_html

        heading = Heading(self._name, repr(self), self._note)
        return as_html(heading, self._target, self._sections, self._excerpts, is_whole_page)
