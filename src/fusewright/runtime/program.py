"""Runs a fusion: loads the kernels of its plans, and writes each plan out as a routine.

For `np.sort(x * 2) + 1`, with the shapes and the launches in the constants:

    def call(a0):
        if cell_contents(profiling) is True: return timed(a0)
        a1 = new_pooled_array(c0, c1)
        if not c2(a0, a1) is 0: fail()
        (a2,) = c3(a1)
        if not is_like(a2, c4, c5): c6(a1, a2)
        del a1
        a3 = new_pooled_array(c7, c8)
        if not c9(a2, a3) is 0: fail()
        return [a3]
"""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusewright.codegen.kernel import Code
from fusewright.codegen.machine import LLVM_LOCK
from fusewright.compile import (
    CopyStep,
    HostStep,
    Launch,
    LoopStep,
    NewArray,
    Plan,
    Planner,
    Schedule,
    Source,
)
from fusewright.ir import Fusion
from fusewright.ir.dtypes import Array
from fusewright.runtime import stats, timing
from fusewright.runtime.arrays import MIN_POOLED_BYTES, form_of, translated
from fusewright.runtime.cache import object_code
from fusewright.runtime.callbacks import callback
from fusewright.runtime.launch import OWN_TEAM, Phase, Team, loop_functions, prepare_launch
from fusewright.runtime.loader import Library, load
from fusewright.runtime.pool import MAX_THREADS
from fusewright.runtime.timing import LoopClock
from fusewright.targets import Target, host_target

Step = Launch | LoopStep | HostStep | CopyStep

_LOOP_WORK_NS = 1e9  # Long enough to release the GIL for.


class RunFailure(Exception):
    """An index was out of range or a host op raised. No argument has been written."""


class Interruption(NamedTuple):
    """A call that has run these steps. The last is a host op, whose results are among `arrays`."""

    steps: Sequence[Step]
    arrays: dict[int, Array]
    """By slot, those that the call has made and still needs."""


class UnexpectedResult(RunFailure):
    """A host op's result has another structure, dtype or shape than it had when it was traced."""

    def __init__(self, interruption: Interruption | None = None) -> None:
        self.interruption = interruption


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Threads compile one at a time, and a fork waits for them."""
    with LLVM_LOCK, collector_at_rest():
        yield


@contextlib.contextmanager
def collector_at_rest() -> Iterator[None]:
    """It would spend a third of the time on a graph that is all alive."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


class Program:
    """A fusion, and the kernels that have been built for it. It serves every size.

    Given the arguments of an `example` call, it may rely on some of their scalars being equal.
    """

    def __init__(
        self,
        fusion: Fusion,
        schedule: Schedule | None = None,
        example: Sequence[Any] | None = None,
        team: Team = OWN_TEAM,
        target: Target | None = None,
    ) -> None:
        self._target, self._team = target or host_target(), team
        with compiling():
            self._planner = Planner(fusion, self._target, schedule, example)
        self.fusion, self.serves, self.plan = fusion, self._planner.serves, self._planner.plan
        self._libraries: dict[str, Library] = {}

    def bind(self, values: Sequence[Any]) -> Callable[..., list[Array]]:
        """The fusion as a function of its arrays, for arguments that are laid out as `values`."""
        with compiling():
            return Writer(self.plan(values), self.launch).routine(0, [])

    def bind_rest(self, values: Sequence[Any], stop: Interruption) -> Callable[..., list[Array]]:
        """As `bind`, but to finish a call that was begun with other sizes: see `resizing`.

        After the inputs, the function takes the `arrays` of such an interruption.
        """
        with compiling():
            plan, done = self._planner.plan(values), len(stop.steps) - 1
            if list(map(_work_of, stop.steps[:done])) != list(map(_work_of, plan.steps[:done])):
                raise UnexpectedResult
            return Writer(plan, self.launch).routine(done, list(stop.arrays))

    def _library(self, code: Code, imports: Mapping[str, int] | None = None) -> Library:
        if code.text not in self._libraries:
            self._libraries[code.text] = load(self._built(code), code.phase_names, imports)
        return self._libraries[code.text]

    def _built(self, code: Code) -> bytes:
        machine_code, is_from_disk = object_code(code.text, self._target)
        stats.count("disk_hits" if is_from_disk else "compilations")
        return machine_code

    def launch(self, step: Launch | LoopStep, clock: LoopClock | None = None) -> Callable[..., int]:
        """The step as a function of its arrays, or of their addresses."""
        offsets = [offset for _, offset in step.arrays]
        if isinstance(step, LoopStep):
            library = self._library(code := step.driver.code, loop_functions())
            phase = Phase(library.address(*code.phase_names), 1, _LOOP_WORK_NS, 0)
            threads = 1 if all(call.is_small for call in step.driver.calls) else MAX_THREADS
            callbacks = [
                clock.timed(x, callback(x)) if clock else callback(x) for x in step.driver.hosted
            ]
            addresses = [*map(id, callbacks), clock.table.ctypes.data if clock else 0]
            slots = step.scalar_slots + np.array(addresses, np.uint64).tobytes()
            return prepare_launch([phase], offsets, slots, 0, (library, callbacks), threads)
        library = self._library(code := step.kernel.code)
        phases = [
            Phase(library.address(name), *size)
            for name, size in zip(code.phase_names, step.phases, strict=True)
        ]
        slots, workspace = step.scalar_slots, step.workspace_bytes
        return prepare_launch(phases, offsets, slots, workspace, library, team=self._team)


class Writer:
    """Writes a plan out for ndarrays. A subclass does so for another library's arrays."""

    def __init__(self, plan: Plan, launch: Callable[..., Callable[..., int]]) -> None:
        self._plan, self._launch = plan, launch
        self._positions: dict[str, int] = {}  # Of the step that each of some constants runs.
        self._wait: Callable[[], object] | None = None  # Returns once a GPU has done its work.
        self._names: dict[str, Any] = {"fail": _fail, "setitem": operator.setitem}
        self._lines: list[str] = []
        self._views: list[str] = []  # Those of the step at hand.
        self._made: dict[int, None] = {}  # The slots that hold an array, other than the inputs.

    def routine(self, start: int, given: list[int]) -> Callable[..., list[Array]]:
        """From step `start` on. If arrays are `given`, that is a host op which has run."""
        plan = self._plan
        self._made = dict.fromkeys(given)
        header = self._begin(given)
        if not given:
            self._copy(plan.before)
        for position in range(start, len(plan.steps)):
            step = plan.steps[position]
            if isinstance(step, Launch | LoopStep):
                self._allocate(step.new)
                call = self._run(
                    position, self._launch(step), *(self._data(x) for x, _ in step.arrays)
                )
                self._lines.append(f"if not {call} is 0: fail()")
            elif isinstance(step, HostStep):
                self._host(step, position, has_run=bool(given) and position == start)
            else:
                self._copy(step)
            # A value that was stored straight at its destination never had an array.
            slots = [slot for slot in plan.dead[position] if slot in self._made]
            for slot in slots:
                del self._made[slot]
            if dead := _names(slots) + ", ".join(self._views):
                self._lines.append(f"del {dead}")
            self._views.clear()
        self._copy(plan.after)
        ending = f"return {self._results()}"
        parameters = header.removeprefix("def call").removesuffix(":")
        detour = f"if {timing.IS_ON}: return timed{parameters}"
        routine = translated("\n  ".join([header, detour, *self._lines, ending]))
        twin = timing.twin_of(routine, self._names, plan, self._positions, self._launch, self._wait)
        return routine.bind({**self._names, "profiling": timing.SWITCH, "timed": twin})

    def _begin(self, given: list[int]) -> str:
        """Returns the routine's first line."""
        return f"def call({_names([*range(self._plan.input_count), *given])}):"

    def _results(self) -> str:
        return f"[{', '.join(map(self._read, self._plan.outputs))}]"

    def _data(self, slot: int) -> str:
        """What a launch is given for an array."""
        return f"a{slot}"

    def _host(self, step: HostStep, position: int, has_run: bool) -> None:
        results = [output.slot for output in step.outputs]
        if not has_run:
            call = self._run(
                position, functools.partial(run_host, step), *map(self._read, step.operands)
            )
            self._lines.append(f"({_names(results)}) = {call}")
        self._made.update(dict.fromkeys(results))
        tests = [f"is_like(a{x.slot}, {self._form(x)})" for x in step.outputs]
        check = functools.partial(_check_results, self._plan.steps, position, tuple(self._made))
        self._lines.append(
            f"if not ({' and '.join(tests)}): {self._call(check, _names(self._made))}"
        )

    def _copy(self, step: CopyStep) -> None:
        self._allocate(step.new)
        for destination, source in step.transfers:
            self._lines.append(f"setitem({self._read(destination)}, ..., {self._read(source)})")

    def _allocate(self, arrays: list[NewArray]) -> None:
        for array in arrays:
            is_large = math.prod(array.shape) * array.dtype.itemsize >= MIN_POOLED_BYTES
            maker = "new_pooled_array" if is_large else "new_array"
            self._lines.append(f"a{array.slot} = {maker}({self._form(array)})")
            self._made[array.slot] = None

    def _form(self, array: NewArray) -> str:
        form = form_of(array.shape, array.strides, array.dtype.itemsize)
        return f"{self._constant(form)}, {self._constant(array.dtype)}"

    def _read(self, source: Source | np.generic) -> str:
        if not isinstance(source, Source):
            return self._constant(source)
        name = f"a{source.slot}"
        for (
            view
        ) in source.views:  # A line each, since Python's parser limits how deeply calls nest.
            call, name = self._call(view, name), f"v{len(self._views)}"
            self._lines.append(f"{name} = {call}")
            self._views.append(name)
        return name

    def _run(self, position: int, function: Callable[..., Any], *arguments: str) -> str:
        """The call that is a step's work, and that a profile times."""
        self._positions[name := self._constant(function)] = position
        return f"{name}({', '.join(arguments)})"

    def _call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self._constant(function)}({', '.join(arguments)})"

    def _constant(self, value: object) -> str:
        self._names[name := f"c{len(self._names)}"] = value
        return name


def _names(slots: Iterable[int]) -> str:
    return "".join(f"a{slot}, " for slot in slots)


def _work_of(step: Step) -> object:
    """What has to be the same for a step of one plan to stand for that of another."""
    if isinstance(step, HostStep):
        return step.outputs
    return (step.new, step.arrays, step.scalar_slots) if isinstance(step, Launch) else step.new


def _fail() -> None:
    raise RunFailure


def run_host(step: HostStep, *operands: Any) -> list[Array]:
    stats.count("host_op_runs")
    try:
        returned = step.function(*operands)
    except UnexpectedResult:
        raise
    except Exception as error:
        raise RunFailure from error
    if len(step.outputs) == 1:
        return [_adopt(returned, operands)]
    return [_adopt(result, operands) for result in returned]


def _check_results(steps: list[Step], position: int, slots: tuple[int, ...], *made: Array) -> None:
    """Called if the results are not just as planned. An axis of size 1 may have any stride."""
    step, arrays = steps[position], dict(zip(slots, made, strict=True))
    assert isinstance(step, HostStep)
    if any(
        (arrays[x.slot].shape, arrays[x.slot].dtype) != (x.shape, x.dtype) for x in step.outputs
    ):
        raise UnexpectedResult(Interruption(steps[: position + 1], arrays))


def _adopt(result: Array, operands: Sequence[Any]) -> Array:
    """A host op's result as an array that a kernel can read, and that the caller may keep."""
    is_fresh = (flags := result.flags).owndata
    for operand in operands:
        is_fresh &= operand is not result
    return result if is_fresh and flags.c_contiguous else result.copy()
