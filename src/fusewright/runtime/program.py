"""Runs a fusion: loads the kernels of its plans, and goes through a plan's steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fusewright.codegen.machine import LLVM_LOCK, compile_object
from fusewright.compile import (
    CompiledKernel,
    CopyStep,
    HostStep,
    Launch,
    NewArray,
    Plan,
    Planner,
    Schedule,
    Source,
)
from fusewright.ir import Fusion
from fusewright.ir.dtypes import Array
from fusewright.runtime import stats
from fusewright.runtime.launch import Phase, prepare_launch
from fusewright.runtime.loader import Library, load
from fusewright.targets import host_target

Slots = list[Any]
Step = Callable[[Slots], None]


class RunFailure(Exception):
    """An index was out of range or a host op raised. No argument has been written."""


class Interruption(NamedTuple):
    """A call that has run these steps. The last is a host op, whose results are in their slots."""

    steps: Sequence[Launch | HostStep | CopyStep]
    slots: Slots


class UnexpectedResult(RunFailure):
    """A host op's result has another structure, dtype or shape than it had when it was traced."""

    def __init__(self, interruption: Interruption | None = None) -> None:
        self.interruption = interruption


class Program:
    """A fusion, and the kernels that have been built for it. It serves every size.

    Given the arguments of an `example` call, it may rely on some of their scalars being equal.
    """

    def __init__(
        self, fusion: Fusion, schedule: Schedule | None = None, example: Sequence[Any] | None = None
    ) -> None:
        self._target = host_target()
        self._planner = Planner(fusion, self._target, schedule, example)
        self.serves = self._planner.serves
        self._libraries: dict[CompiledKernel, Library] = {}

    def bind(self, values: Sequence[Any]) -> Callable[..., list[Array]]:
        """The fusion as a function of its arrays, for arguments that are laid out as `values`.

        With `resumed`, it finishes a call that was begun with other sizes: see `resizing`.
        """
        with LLVM_LOCK:  # Threads compile one at a time, and a fork waits for them.
            plan = self._planner.plan(values)
            steps = [(self._step(plan, at), dead) for at, dead in enumerate(plan.dead)]
        empty = [None] * (plan.slot_count - sum(isinstance(x, np.ndarray) for x in values))

        def call(*arrays: Array, resumed: Interruption | None = None) -> list[Array]:
            if resumed:
                done = len(resumed.steps) - 1
                if list(map(_work_of, resumed.steps[:done])) != list(
                    map(_work_of, plan.steps[:done])
                ):
                    raise UnexpectedResult
                slots, remaining = resumed.slots, steps[done:]
            else:
                slots, remaining = [*arrays, *empty], steps
                _copy(plan.before, slots)
            for step, dead in remaining:
                step(slots)
                for slot in dead:
                    slots[slot] = None
            _copy(plan.after, slots)
            return [_read(source, slots) for source in plan.outputs]

        return call

    def _step(self, plan: Plan, position: int) -> Step:
        step = plan.steps[position]
        if isinstance(step, Launch):
            return self._launch(step)
        return _host_step(plan, position) if isinstance(step, HostStep) else partial(_copy, step)

    def _launch(self, step: Launch) -> Step:
        code = step.kernel.code
        if step.kernel not in self._libraries:
            library = load(compile_object(code.text, self._target), code.phase_names)
            self._libraries[step.kernel] = library
            stats.count("compilations")
        library = self._libraries[step.kernel]
        phases = [
            Phase(library.address(name), *size)
            for name, size in zip(code.phase_names, step.phases, strict=True)
        ]
        used, offsets = zip(*step.arrays, strict=True) if step.arrays else ((), ())
        launch = prepare_launch(phases, offsets, step.scalar_slots, step.workspace_bytes, library)

        def run(slots: Slots) -> None:
            _allocate(step.new, slots)
            if launch(*map(slots.__getitem__, used)):
                raise RunFailure

        return run


def _work_of(step: Launch | HostStep | CopyStep) -> object:
    """What has to be the same for a step of one plan to stand for that of another."""
    if isinstance(step, HostStep):
        return step.outputs
    return (step.new, step.arrays, step.scalar_slots) if isinstance(step, Launch) else step.new


def _allocate(arrays: list[NewArray], slots: Slots) -> None:
    for slot, shape, dtype, strides in arrays:
        slots[slot] = np.ndarray(shape, dtype, None, 0, strides)


def _copy(step: CopyStep, slots: Slots) -> None:
    _allocate(step.new, slots)
    for to, source in step.transfers:
        _read(to, slots)[...] = _read(source, slots) if isinstance(source, Source) else source


def _host_step(plan: Plan, position: int) -> Step:
    step = plan.steps[position]
    assert isinstance(step, HostStep)

    def run(slots: Slots) -> None:
        if slots[step.outputs[0].slot] is None:  # Otherwise the call has been resumed here.
            _call_host(step, slots)
        for slot, shape, dtype, _ in step.outputs:
            if slots[slot].shape != shape or slots[slot].dtype != dtype:
                raise UnexpectedResult(Interruption(plan.steps[: position + 1], slots))

    return run


def _call_host(step: HostStep, slots: Slots) -> None:
    operands = [_read(x, slots) if isinstance(x, Source) else x for x in step.operands]
    stats.count("host_op_runs")
    try:
        returned = step.function(*operands)
    except UnexpectedResult:
        raise
    except Exception as error:
        raise RunFailure from error
    results = returned if step.outputs[1:] else [returned]
    for output, result in zip(step.outputs, results, strict=True):
        slots[output.slot] = _adopt(result, operands)


def _read(source: Source, slots: Sequence[Any]) -> Array:
    array: Array = slots[source.slot]
    for view in source.views:
        array = view(array)
    return array


def _adopt(result: Array, operands: Sequence[Any]) -> Array:
    """A host op's result as an array that a kernel can read, and that the caller may keep."""
    flags = result.flags
    is_fresh = flags.owndata and not any(result is operand for operand in operands)
    return result if is_fresh and flags.c_contiguous else result.copy()
