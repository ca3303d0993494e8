"""What a jitted function and a region share: finding a cache entry, and making one."""

from __future__ import annotations

import sys
from typing import Any

from fusewright import budget
from fusewright.codegen.machine import LLVM_LOCK
from fusewright.frontends.numpy.arrays.gpu import device_of
from fusewright.frontends.numpy.dispatch import recursion
from fusewright.frontends.numpy.dispatch.payback import Payback, price_of
from fusewright.frontends.numpy.dispatch.programs import Programs
from fusewright.frontends.numpy.dispatch.variants import Entries, Variants
from fusewright.frontends.numpy.guards import errstate
from fusewright.frontends.numpy.guards.entries import CacheEntry, Guards, Verdict
from fusewright.frontends.numpy.record.trace import Answers
from fusewright.frontends.numpy.recording import Recording
from fusewright.runtime import stopwatch

_PATIENCE = 16
_USUAL_ABANDONED = 4 * budget.TRACE
_MAX_LATE_MISSES = 4  # In one call. Each has cost part of a run.


class Dispatcher:
    """It has two caches: entries, each for the calls that pass its guards, and `Programs`.

    Reading them needs no lock. Changes are made under `LLVM_LOCK`, which a fork never leaves taken.
    """

    def __init__(self, programs: Programs, least_debt: float) -> None:
        self._programs = programs
        self._variants = Variants()
        self._payback = Payback(self._variants.calls, least_debt)
        self._answers: Answers = {}
        self._fruitless_misses = 0  # Since the last trace that was not abandoned.

    def _install(self) -> None:
        """Have calls go to a new `Variants.routine`."""
        raise NotImplementedError

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_changeable: bool) -> Any:
        """Make a call that no entry serves. It `is_changeable` if some have missed in mid-run."""
        raise NotImplementedError

    def _search(self, tried: Entries, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns the call's result, or a `Verdict` that says what is to run."""
        late_misses = 0
        for entry in self._variants.candidates(args, kwargs):
            result = Verdict.MISS if entry in tried else entry(args, kwargs)
            if result is Verdict.LATE_MISS:
                late_misses += 1
                if late_misses == _MAX_LATE_MISSES:
                    break
            elif result is not Verdict.MISS:
                self._prefer(entry, args, kwargs)
                return result
        # A function that changes what it reads fails its guards each time, so tracing backs off.
        self._fruitless_misses += 1
        if self._fruitless_misses > _PATIENCE and self._fruitless_misses.bit_count() > 1:
            return Verdict.MISS
        if not recursion.has_room():
            return Verdict.UNCOMPILED
        with stopwatch.compiling():
            return self._trace(args, kwargs, late_misses > 0)

    def _note_abandoned(self, recording: Recording) -> None:
        """A long one that comes again backs off as far as short ones of the same cost would."""
        price = price_of(recording.trace) + (recording.funds.spent if recording.funds else 0)
        equivalent = int(price / _USUAL_ABANDONED)
        if self._fruitless_misses > 1 and equivalent > _PATIENCE:
            self._fruitless_misses = max(self._fruitless_misses, 1 << equivalent.bit_length())

    def _compile(self, recording: Recording, result: str) -> CacheEntry:
        """Raises `PastLimit` if that would take too long."""
        trace = recording.trace
        with budget.charging(recording.funds):
            kernels = self._programs.bind(trace.tape, device_of(trace.memory.roots))
        numbers = trace.numbers.assumptions.guard_and_pack(trace.tape.scalars())
        return trace.guards.compile(result, kernels, [numbers, *trace.tape.input_names])

    def _remember(
        self, guards: Guards, entry: CacheEntry, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        with LLVM_LOCK:
            self._variants.add(guards, entry, args, kwargs)
            self._prefer(entry, args, kwargs)

    def _prefer(self, entry: CacheEntry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._variants.prefer(entry, args, kwargs)
        self._install()


def may_compile() -> bool:
    """A finalizer may make a call once Python can no longer import, which tracing needs."""
    return not sys.is_finalizing() and not errstate.acts_on_errors(errstate.current())
