"""Finds the regions and the native loops of a call, and runs no region's kernel.

Which lines a call reaches depends on its values, so the function has to run. Each region is traced
and planned as `jit` would, but then declines, and so its statements run in NumPy.
A native loop does run, since Python could take minutes over it.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import random
from collections.abc import Callable, Hashable, Iterator
from types import GeneratorType, MethodType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fusewright.compile.planning.planner import plan
from fusewright.compile.program.program import Program
from fusewright.frontends.numpy.abandon import Abandon, PastLimit
from fusewright.frontends.numpy.dispatch.jitted import Jitted, may_split
from fusewright.frontends.numpy.dispatch.programs import MAX_VARIANTS, Programs
from fusewright.frontends.numpy.record.tape import Tape
from fusewright.frontends.numpy.regions import ticks
from fusewright.frontends.numpy.regions.functions import SplitFunction
from fusewright.frontends.numpy.regions.region import Region
from fusewright.frontends.numpy.regions.splitter import Splitter
from fusewright.report.copies import copy_of
from fusewright.report.marks import function_of
from fusewright.runtime import stopwatch
from fusewright.runtime.failures import RunFailure
from fusewright.runtime.locking import compiling
from fusewright.runtime.startup import load_runtime
from fusewright.runtime.stopwatch import Activity
from fusewright.targets import CpuTarget, Target

_GENERATED_ITEMS = 16  # A generator may never end.


class Rehearsal(NamedTuple):
    activities: list[Activity]
    programs: dict[Region, list[Program]]
    loops: list[ticks.TimedLoop]
    shared: list[str]  # As `Copy` has it.


def rehearse(
    fn: Callable[..., Any], args: Any, kwargs: dict[str, Any], signal: Abandon, target: Target
) -> Rehearsal | None:
    """`signal` has ended the trace of the whole. Returns None if the function cannot be split."""
    function = function_of(fn)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        return None
    strict = is_strict(fn)
    fn = fn.__wrapped__ if isinstance(fn, Jitted) else fn
    (fn, args, kwargs), shared = copy_of((fn, args, kwargs))
    splitter = _Planner(fn, target, strict)
    load_runtime()
    with (
        _generators_put_back(),
        ticks.watching(),
        stopwatch.recording() as spent,
        ticks.counting_loops() as runs,
    ):
        if not splitter.start(signal):
            return None
        if type(result := splitter.root()(*args, **kwargs)) is GeneratorType:
            with contextlib.closing(result):
                for _ in itertools.islice(result, _GENERATED_ITEMS):
                    pass
    functions = [each for each in splitter.functions.values() if each]
    activities = [x for x, _ in spent if type(x.owner) is SplitFunction and x.owner in functions]
    activities.sort(key=lambda activity: functions.index(activity.owner))
    regions = (region for each in functions for region in each.regions)
    programs = {x: x._programs.found for x in regions if isinstance(x._programs, _Plans)}
    return Rehearsal(activities, programs, list(dict.fromkeys(x for x, _ in runs)), shared)


def is_strict(fn: Callable[..., Any]) -> bool:
    """Whether it is split for the sake of its loops alone."""
    return isinstance(fn, Jitted) and fn._strict and fn._programs.schedule is None


class _Planner(Splitter):
    def __init__(self, root: Callable[..., Any], target: Target, strict: bool) -> None:
        super().__init__(root, inherits=False, strict=strict)
        self.unrolls, self._target = not isinstance(target, CpuTarget), target

    def can_wait(self, microseconds: Callable[[], float]) -> bool:
        """A GPU has no native loops."""
        return self.unrolls

    def new_programs(self) -> Programs:
        return _Plans(self._target)

    def enter_callee(self, callee: Any, operands: tuple[Any, ...]) -> Any:
        """A jitted function is split as any other, or it would run its kernels."""
        function = callee.__func__ if type(callee) is MethodType else callee
        if type(function) is Jitted and may_split(function):
            plain = function.__wrapped__
            callee = plain if function is callee else MethodType(plain, callee.__self__)
        return super().enter_callee(callee, operands)


class _Plans(Programs):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.found: list[Program] = []
        self._target = target
        self._plans: dict[Hashable, list[Program]] = {}

    def bind(self, tape: Tape, device: int | None) -> Callable[..., list[Any] | None]:
        known, values = self._plans.setdefault(tape.key(), []), tape.input_values
        with compiling():
            if not any(program.serves(values) for program in known):
                if len(self.found) == MAX_VARIANTS:
                    raise PastLimit(f"is past the limit of {MAX_VARIANTS} compiled variants")
                known.append(plan(tape.build(), values, self._target, shares_numbers=not known))
                self.found.append(known[-1])
        return _decline


def _decline(*operands: Any) -> NoReturn:
    raise RunFailure


@contextlib.contextmanager
def _generators_put_back() -> Iterator[None]:
    """So that a seeded program draws the same numbers, with or without its report."""
    ours, numpys = random.getstate(), np.random.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(ours)
        np.random.set_state(numpys)
