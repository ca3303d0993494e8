"""`jit`: finds the trace that holds for a call, or makes one, or runs the function as it is."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import warnings
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import Any, ParamSpec, TypeVar, overload

from fusewright import budget
from fusewright.codegen.machine import LLVM_LOCK
from fusewright.compile import Schedule
from fusewright.errors import FallbackWarning, PlatformError, UnsupportedError
from fusewright.frontends.numpy.abandon import Abandon, Failure, PastLimit, Wasteful
from fusewright.frontends.numpy.arrays.gpu import device_of
from fusewright.frontends.numpy.dispatch import autoreload, recursion
from fusewright.frontends.numpy.dispatch.payback import Payback
from fusewright.frontends.numpy.dispatch.variants import RECENT, Entries, Variants
from fusewright.frontends.numpy.effort import thrashing, too_changeable
from fusewright.frontends.numpy.guards import errstate
from fusewright.frontends.numpy.guards.entries import CacheEntry, Guards, Verdict
from fusewright.frontends.numpy.python.inspection import Transparent
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.frontends.numpy.recording import (
    Recording,
    explain_divergence,
    message,
    name_of,
    record,
)
from fusewright.ir.core.fusion import Fusion
from fusewright.runtime import stats
from fusewright.runtime.arrays import load_routines, translated
from fusewright.runtime.cuda.cupy import CupyLibrary
from fusewright.runtime.executable import Executable
from fusewright.runtime.libraries import NUMPY
from fusewright.runtime.loader import warn_of
from fusewright.runtime.locking import compiling
from fusewright.runtime.native import as_method

MAX_VARIANTS = 64
"""The most programs that one function may have."""

_PATIENCE = 16
_LOOP_CLASSES = 4  # After so many programs for one tape, the next has loops that serve all sizes.
_MAX_LATE_MISSES = 4  # In one call. Each has cost part of a run.

_GET = """def get(*args, **kwargs):
  self = args[0]
  instance = args[1]
  if instance is None or not self._binds: return self
  return MethodType(self, instance)"""

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_INHERITED: dict[Hashable, tuple[Executable, ...]] = {}
"""The last programs of unpickled functions. A Dask worker gets a new copy with every task."""


@overload
def jit(
    fn: Callable[_Parameters, _Result], *, strict: bool = False, schedule: Schedule | None = None
) -> Callable[_Parameters, _Result]: ...


@overload
def jit(
    fn: None = None, *, strict: bool = False, schedule: Schedule | None = None
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]: ...


def jit(
    fn: Callable[..., Any] | None = None, *, strict: bool = False, schedule: Schedule | None = None
) -> Any:
    """Compile a NumPy function. This changes how long it takes, and not what it returns.

    A function that cannot be traced runs uncompiled, with a `FallbackWarning`; with `strict`, it
    raises `UnsupportedError` or `LimitError` instead. `schedule` is called with each `Fusion`, in
    place of the automatic schedulers. With `FUSEWRIGHT_DISABLE=1`, `fn` is returned as it is.
    """
    if fn is None:
        return functools.partial(jit, strict=strict, schedule=schedule)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(jit(fn.__func__, strict=strict, schedule=schedule))
    if not callable(fn):
        raise TypeError(f"jit takes a function, not an object of type {type(fn).__name__}")
    if os.environ.get("FUSEWRIGHT_DISABLE") == "1":
        return fn
    return Jitted(fn, strict, schedule)


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Fusion:
    """Return the `Fusion` of a call to `fn`, which may be jitted. No kernel runs.

    Raises `UnsupportedError` if `fn` cannot be traced.
    """
    return capture(fn, args, kwargs)[0]


def capture(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], rolls: bool = True
) -> tuple[Fusion, list[Any], Schedule | None]:
    """The `Fusion` of a call, the value of each of its inputs, and the schedule given to `jit`."""
    schedule = fn._schedule if isinstance(fn, Jitted) else None
    strict = not isinstance(fn, Jitted) or fn._strict
    recording = record(fn, args, kwargs, rolls=rolls and schedule is None, strict=strict)
    if isinstance(recording.outcome, Failure):
        raise recording.outcome.error
    if isinstance(recording.outcome, Abandon):
        raise recording.outcome.error_type(message(recording.outcome, fn))
    if isinstance(recording.outcome, Exception):
        raise recording.outcome
    tape, labels = recording.trace.tape, recording.trace.guards.labels
    fusion = tape.build()
    named = zip(fusion.inputs, tape.input_names, strict=True)
    fusion.labels = {tensor: labels[name] for tensor, name in named if name in labels}
    return fusion, tape.input_values, schedule


def _of_wrapped(name: str) -> Any:
    """An attribute that is the wrapped function's. Guards notice if it is assigned to."""
    return property(
        lambda self: getattr(self.__wrapped__, name),
        lambda self, value: setattr(self.__wrapped__, name, value),
    )


class Jitted(Transparent):
    """A compiled function.

    It has two caches. A *cache entry* serves the calls that pass its guards. A *program* serves the
    traces whose tapes have its key, and whose numbers its own assumptions hold for. Reading
    them needs no lock. Changes are made under `LLVM_LOCK`, which a fork never leaves taken.

    Each object has a `__call__` of its own: a routine that tries the entries that served last.
    """

    __slots__ = ("__call__",)

    # With these, `inspect` takes it for a function even where it does not follow `__wrapped__`.
    __code__ = _of_wrapped("__code__")
    __defaults__ = _of_wrapped("__defaults__")
    __kwdefaults__ = _of_wrapped("__kwdefaults__")
    __annotations__ = _of_wrapped("__annotations__")

    def __init__(self, fn: Callable[..., Any], strict: bool, schedule: Schedule | None) -> None:
        copied = [x for x in functools.WRAPPER_ASSIGNMENTS if x != "__annotations__"]
        functools.update_wrapper(self, fn, copied)
        autoreload.add_rule(Jitted._become)
        if type(fn) is FunctionType:
            self._pickled = _renamed(fn, f"{fn.__qualname__}._pickled")  # See `__reduce__`.
        self._binds = hasattr(type(fn), "__get__")
        self._uncompiled = recursion.uncompiled(fn)
        self._strict = strict
        self._schedule = schedule
        self._programs: dict[Hashable, tuple[Executable, ...]] = {}
        self._inherits = False
        self._variants = Variants()
        self._payback = Payback(self._variants.calls)
        self.__call__: Callable[..., Any] = lambda *args, **kwargs: self._miss((), args, kwargs)
        self._fruitless_misses = 0  # Since the last trace that was not abandoned.
        self._is_thrashing = False
        self._warned: set[str] = set()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return MethodType(self, instance) if instance is not None and self._binds else self

    def __reduce__(self) -> Any:
        """By its function, which `pickle` stores by name and `cloudpickle` may store by value.

        If this has taken the function's name, a copy is stored that is found as its attribute.
        """
        function: Any = self.__wrapped__
        if _named(self.__module__, name_of(self)) is self:
            if type(function) is not FunctionType:
                return name_of(self)
            function = self._pickled
        return _unpickle, (function, self._strict, self._schedule)

    def __repr__(self) -> str:
        return f"<jitted {self.__wrapped__!r}>"

    def _become(self, other: Callable[..., Any]) -> None:
        """Start afresh as `other`, which is a later definition of this function."""
        if isinstance(other, Jitted):
            Jitted.__init__(self, other.__wrapped__, other._strict, other._schedule)
        else:
            Jitted.__init__(self, other, strict=False, schedule=None)
            self.__call__ = other

    def _miss(self, tried: Entries, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._payback.note_miss()
        if self._payback.is_overdrawn:
            return self._uncompiled(*args, **kwargs)
        result = Verdict.UNCOMPILED
        # A finalizer may call this once Python can no longer import, which tracing needs.
        if not sys.is_finalizing() and not errstate.acts_on_errors(errstate.current()):
            try:
                load_routines()  # In a trace, the user's code could catch the error.
                result = self._search(tried, args, kwargs)
            except PlatformError as error:
                if self._strict:
                    raise UnsupportedError(f"cannot compile {name_of(self)}: {error}") from None
                warn_of(error)
                self.__call__ = self.__wrapped__
        return self._uncompiled(*args, **kwargs) if type(result) is Verdict else result

    def _prefer(self, entry: CacheEntry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._variants.prefer(entry, args, kwargs)
        self.__call__ = self._variants.routine(self._miss, self._uncompiled)
        _bind_methods_natively()

    def _search(self, tried: Entries, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
        # A function that counts its own calls fails its guards each time, so tracing backs off.
        self._fruitless_misses += 1
        if self._fruitless_misses > _PATIENCE and self._fruitless_misses.bit_count() > 1:
            return Verdict.UNCOMPILED
        if not recursion.has_room():
            return Verdict.UNCOMPILED
        nearest = self._variants.nearest(args, kwargs)
        if nearest and (log := stats.logger()):
            log.info("tracing %s again: %s", name_of(self), nearest.first_difference(args, kwargs))
        rolls, changed = self._schedule is None, self._variants.changed_values
        recording = record(
            self.__wrapped__, args, kwargs, rolls=rolls, strict=self._strict, changed=changed
        )
        with contextlib.closing(recording):
            if nearest and not self._is_worth_it(recording):
                if late_misses:  # Each has run part of a call, so they must not be tried again.
                    recording = dataclasses.replace(recording, outcome=too_changeable())
                elif not self._is_thrashing:
                    self._is_thrashing = True
                    self._report(thrashing(nearest.first_difference(args, kwargs)))
            return self._finish(recording, args, kwargs)

    def _is_worth_it(self, recording: Recording) -> bool:
        if not self._strict and self._variants.added > RECENT and type(recording.outcome) is str:
            self._payback.note_trace(recording.trace)
        return not self._payback.is_overdrawn

    def _finish(self, recording: Recording, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        misses, self._fruitless_misses = self._fruitless_misses, 0
        trace, outcome = recording.trace, recording.outcome
        tape, guards, assumptions = trace.tape, trace.guards, trace.numbers.assumptions
        result = Verdict.UNCOMPILED
        if isinstance(outcome, Failure):
            self._fruitless_misses = misses
            return result
        if isinstance(outcome, str):
            device = device_of(trace.memory.roots)
            is_bare = device is None and not self._schedule and tape.is_bare()
            if is_bare and not guards.is_profiled():  # A profile has to see its host ops.
                assumptions.guard()
                entry = guards.compile_plain(tape.host_op_count())
                self._remember(guards, entry, args, kwargs)
                return entry(args, kwargs)
            try:
                with budget.charging(recording.funds):
                    kernels = self._kernels(trace, device)
            except PastLimit as signal:
                outcome = signal.with_traceback(None)
            else:
                numbers = assumptions.guard_and_pack(tape.scalars())
                entry = guards.compile(outcome, kernels, [numbers, *tape.input_names])
                self._remember(guards, entry, args, kwargs)
                return entry(args, kwargs)
        elif isinstance(outcome, Exception):
            # If the mistake is the user's, the real function now raises it: in NumPy's words, and
            # after the writes that come before it.
            result = self._uncompiled(*args, **kwargs)
            outcome = explain_divergence(outcome, trace.is_on_gpu)
        self._report(outcome)
        if isinstance(outcome, PastLimit | Wasteful):
            trace.specialize_shapes()
        assumptions.guard()
        self._remember(guards, guards.compile_fallback(), args, kwargs)
        self._fruitless_misses = misses
        return result

    def _kernels(self, trace: Trace, device: int | None) -> Callable[..., list[Any] | None]:
        """A program for the tape, as a function of its numbers and its arrays."""
        tape = trace.tape
        if not tape.has_effects:
            return lambda numbers, *arrays: []
        key, values = (tape.key(), device), tape.input_values

        def make(**options: bool) -> Executable:
            fusion = tape.build()
            library = NUMPY if device is None else CupyLibrary(device, fusion)
            return Executable(fusion, values, self._schedule, library, **options)

        with compiling():
            known = self._programs.get(key) or (_INHERITED.get(key, ()) if self._inherits else ())
            program = next((each for each in known if each.serves(values)), None)
            if program is None:
                if sum(map(len, self._programs.values())) >= MAX_VARIANTS:
                    raise PastLimit(f"is past the limit of {MAX_VARIANTS} compiled variants")
                # Numbers that have once been equal by chance are not taken for one again.
                program = make(
                    shares_numbers=not known, specializes_loops=len(known) < _LOOP_CLASSES
                )
                known = (*known, program)
            kernels = program.bind(values)
            self._programs[key] = known
            if self._inherits:
                _INHERITED[key] = known
                if len(_INHERITED) > MAX_VARIANTS:
                    del _INHERITED[next(iter(_INHERITED))]
        return kernels

    def _report(self, signal: Abandon) -> None:
        text = message(signal, self.__wrapped__)
        if self._strict:
            raise signal.error_type(text)
        if text not in self._warned:
            warning = f"{text}. It runs uncompiled."
            if signal.needs_values or isinstance(signal, PastLimit):
                warning += " Jitted functions that it calls still compile: try a loop's body."
            warnings.warn_explicit(warning, FallbackWarning, signal.filename, signal.line)
            self._warned.add(text)

    def _remember(
        self, guards: Guards, entry: CacheEntry, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        with LLVM_LOCK:
            self._variants.add(guards, entry, args, kwargs)
            self._prefer(entry, args, kwargs)


def _unpickle(function: Any, strict: bool, schedule: Schedule | None) -> Jitted:
    name, _, last = name_of(function).rpartition(".")
    if last == "_pickled":
        owner = _named(function.__module__, name)
        if isinstance(owner, Jitted) and owner._pickled is function:
            return owner
        function.__qualname__ = name
    copy = Jitted(function, strict, schedule)
    copy._inherits = schedule is None
    return copy


def _named(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _renamed(function: FunctionType, name: str) -> FunctionType:
    parts = function.__code__, function.__globals__, None, function.__defaults__
    copy = FunctionType(*parts, function.__closure__)
    for attribute in (*functools.WRAPPER_ASSIGNMENTS, "__dict__"):
        setattr(copy, attribute, getattr(function, attribute))
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, name
    return copy


@functools.cache
def _bind_methods_natively() -> None:
    """Not done on import, which would then have to load the native runtime."""
    get = as_method(translated(_GET).bind({"MethodType": MethodType}))
    Jitted.__get__ = get  # type: ignore[method-assign]
