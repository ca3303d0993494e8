"""Runs a fusion: loads the kernels of its plans, and goes through a plan's steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.codegen.machine import LLVM_LOCK, compile_object
from fusewright.compile import CompiledKernel, HostStep, Launch, NewArray, Planner, Schedule, Source
from fusewright.errors import FusewrightError
from fusewright.ir import Fusion
from fusewright.ir.dtypes import Array
from fusewright.ir.layout import has_element_strides
from fusewright.runtime import stats
from fusewright.runtime.launch import Phase, prepare_launch
from fusewright.runtime.loader import Library, load
from fusewright.targets import host_target

Slots = list[Any]
Step = Callable[[Slots], None]


class RunFailure(Exception):
    """An index was out of range or a host op raised. No argument has been written."""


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
        """The fusion as a function of its arrays, for arguments that are laid out as `values`."""
        with LLVM_LOCK:  # Threads compile one at a time, and a fork waits for them.
            plan = self._planner.plan(values)
            steps = [
                (self._launch(step) if isinstance(step, Launch) else _host_step(step), dead)
                for step, dead in zip(plan.steps, plan.dead, strict=True)
            ]
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        ragged = [slot for slot, array in enumerate(arrays) if not has_element_strides(array)]
        empty, writes, outputs = [None] * (plan.slot_count - len(arrays)), plan.writes, plan.outputs

        def call(*arrays: Array) -> list[Array]:
            slots: Slots = [*arrays, *empty]
            for slot in ragged:
                slots[slot] = arrays[slot].copy()
            for step, dead in steps:
                step(slots)
                for slot in dead:
                    slots[slot] = None
            for destination, source in writes:
                _read(destination, arrays)[...] = _read(source, slots)
            return [_read(source, slots) for source in outputs]

        return call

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
        outputs, ndarray = step.outputs, np.ndarray
        used = [*step.inputs, *(output.slot for output in outputs)]
        launch = prepare_launch(phases, len(used), step.scalar_slots, step.workspace_bytes, library)

        def run(slots: Slots) -> None:
            for slot, shape, dtype, strides in outputs:
                slots[slot] = ndarray(shape, dtype, None, 0, strides)
            if launch(*map(slots.__getitem__, used)):
                raise RunFailure

        return run


def _host_step(step: HostStep) -> Step:
    def run(slots: Slots) -> None:
        operands = [_read(x, slots) if isinstance(x, Source) else x for x in step.operands]
        stats.count("host_op_runs")
        try:
            returned = step.function(*operands)
        except Exception as error:
            raise RunFailure from error
        results = returned if step.outputs[1:] else [returned]
        for output, result in zip(step.outputs, results, strict=True):
            slots[output.slot] = _adopt(result, output, step.name, operands)

    return run


def _read(source: Source, slots: Sequence[Any]) -> Array:
    array: Array = slots[source.slot]
    for view in source.views:
        array = view(array)
    return array


def _adopt(result: Array, expected: NewArray, name: str, operands: Sequence[Any]) -> Array:
    """A host op's result as an array that a kernel can read, and that the caller may keep."""
    if result.shape != expected.shape or result.dtype != expected.dtype:
        raise FusewrightError(
            f"{name} returned {result.dtype}{list(result.shape)}, but was traced as returning "
            f"{expected.dtype}{list(expected.shape)}"
        )
    flags = result.flags
    is_fresh = flags.owndata and not any(result is operand for operand in operands)
    return result if is_fresh and flags.c_contiguous else result.copy()
