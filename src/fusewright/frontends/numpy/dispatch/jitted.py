"""`jit`: finds the trace that holds for a call, or makes one, or runs the function as it is."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, ParamSpec, TypeVar, overload

from fusewright.errors import PlatformError, UnsupportedError
from fusewright.frontends.numpy.abandon import Abandon, Failure, LongLoop, PastLimit
from fusewright.frontends.numpy.dispatch import autoreload
from fusewright.frontends.numpy.dispatch.dispatcher import Dispatcher, may_compile
from fusewright.frontends.numpy.dispatch.programs import Programs
from fusewright.frontends.numpy.dispatch.splits import (
    SOME_ARRAY_WORK,
    SOME_KERNEL,
    Splits,
    new_splitter,
)
from fusewright.frontends.numpy.dispatch.variants import RECENT, Entries
from fusewright.frontends.numpy.dispatch.waiting import waiting_for
from fusewright.frontends.numpy.effort import thrashing, too_changeable
from fusewright.frontends.numpy.guards.entries import Verdict
from fusewright.frontends.numpy.python.inspection import Transparent
from fusewright.frontends.numpy.recording import (
    Recording,
    explain_divergence,
    message,
    name_of,
    record,
)
from fusewright.frontends.numpy.regions import source
from fusewright.ir.core.fusion import Fusion, Schedule
from fusewright.runtime import stats
from fusewright.runtime.arrays import translated
from fusewright.runtime.loader import warn_of
from fusewright.runtime.native import as_method
from fusewright.runtime.startup import load_runtime

_LEAST_DEBT = 250_000

_GET = """def get(*args, **kwargs):
  self = args[0]
  instance = args[1]
  if instance is None or not self._binds: return self
  return MethodType(self, instance)"""

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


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

    What cannot be traced runs as Python, between compiled regions; with `strict`, it raises
    `UnsupportedError` or `LimitError` instead. `schedule` is called with each `Fusion`, in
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
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Fusion, list[Any], Schedule | None]:
    """The `Fusion` of a call, the value of each of its inputs, and the schedule given to `jit`."""
    return captured(fn, record_call(fn, args, kwargs, unrolls=True))


def record_call(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], unrolls: bool
) -> Recording:
    strict = not isinstance(fn, Jitted) or fn._strict
    return record(fn, args, kwargs, unrolls=unrolls or _schedule_of(fn) is not None, strict=strict)


def may_split(fn: Callable[..., Any]) -> bool:
    return not (isinstance(fn, Jitted) and fn._strict) and _schedule_of(fn) is None


def _schedule_of(fn: Callable[..., Any]) -> Schedule | None:
    return fn._programs.schedule if isinstance(fn, Jitted) else None


def captured(
    fn: Callable[..., Any], recording: Recording
) -> tuple[Fusion, list[Any], Schedule | None]:
    """As `capture`. Raises what ended the trace, if it did not finish."""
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
    return fusion, tape.input_values, _schedule_of(fn)


def _of_wrapped(name: str) -> Any:
    """An attribute that is the wrapped function's. Guards notice if it is assigned to."""
    return property(
        lambda self: getattr(self.__wrapped__, name),
        lambda self, value: setattr(self.__wrapped__, name, value),
    )


class Jitted(Dispatcher, Transparent):
    """A compiled function.

    Each object has a `__call__` of its own: a routine that tries the entries that served last.
    """

    # `functools.wraps` copies a `__dict__` to the wrapper, which may then be pickled.
    __slots__ = (
        *("__call__", "_binds", "_is_thrashing", "_pickled", "_splits", "_strict", "_waiting"),
        *("_answers", "_fruitless_misses", "_payback", "_programs", "_unrolls", "_variants"),
    )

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
        Dispatcher.__init__(self, Programs(schedule), _LEAST_DEBT)
        self._strict, self._unrolls = strict, schedule is not None
        self._waiting = None if strict or schedule else waiting_for(fn)
        self._splits = Splits(fn, self._programs, strict)
        self.__call__: Callable[..., Any] = lambda *args, **kwargs: self._miss((), args, kwargs)
        self._is_thrashing = False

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
        origin = source.origin_of(function) if type(function) is FunctionType else None
        return _unpickle, (function, self._strict, self._programs.schedule, origin)

    def __repr__(self) -> str:
        return f"<jitted {self.__wrapped__!r}>"

    def _become(self, other: Callable[..., Any]) -> None:
        """Start afresh as `other`, which is a later definition of this function."""
        if isinstance(other, Jitted):
            Jitted.__init__(self, other.__wrapped__, other._strict, other._programs.schedule)
        else:
            Jitted.__init__(self, other, strict=False, schedule=None)
            self.__call__ = other

    def _miss(self, tried: Entries, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._payback.note_miss()
        result = Verdict.MISS if may_compile() else Verdict.UNCOMPILED
        if result is Verdict.MISS and not self._payback.is_overdrawn:
            try:
                load_runtime()  # In a trace, the user's code could catch the error.
                result = self._search(tried, args, kwargs)
            except PlatformError as error:
                if self._strict:
                    raise UnsupportedError(f"cannot compile {name_of(self)}: {error}") from None
                warn_of(error)
                self.__call__, result = self.__wrapped__, Verdict.UNCOMPILED
        if type(result) is not Verdict:
            return result
        return self._splits.choose(result)(*args, **kwargs)

    def _install(self) -> None:
        self.__call__ = self._variants.routine(self._miss, self._splits.choose, self._splits.plain)
        _bind_methods_natively()

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_changeable: bool) -> Any:
        nearest = self._variants.nearest(args, kwargs)
        if nearest and (log := stats.logger()):
            log.info("tracing %s again: %s", name_of(self), nearest.first_difference(args, kwargs))
        recording = self._record(args, kwargs)
        if type(recording.outcome) is LongLoop and not self._has_source():
            recording.close()
            self._unrolls = True
            recording = self._record(args, kwargs)
        with contextlib.closing(recording):
            if nearest and not self._is_worth_it(recording):
                if is_changeable:  # Some have run part of a call, so they must not be tried again.
                    recording = dataclasses.replace(recording, outcome=too_changeable())
                elif not self._is_thrashing:
                    self._is_thrashing = True
                    signal = thrashing(nearest.first_difference(args, kwargs))
                    self._splits.split(signal, [*args, *kwargs.values()], SOME_KERNEL)
            return self._finish(recording, args, kwargs)

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recording:
        return record(
            self.__wrapped__,
            args,
            kwargs,
            unrolls=self._unrolls,
            strict=self._strict,
            changed=self._variants.changed_values,
            answers=self._answers,
        )

    def _has_source(self) -> bool:
        """Whether it can be split."""
        return new_splitter(self.__wrapped__, False, False).start(Abandon("is only looked at"))

    def _is_worth_it(self, recording: Recording) -> bool:
        if not self._strict and self._variants.added > RECENT and type(recording.outcome) is str:
            self._payback.note_trace(recording.trace)
        return not self._payback.is_overdrawn

    def _finish(self, recording: Recording, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace, outcome = recording.trace, recording.outcome
        tape, guards, assumptions = trace.tape, trace.guards, trace.numbers.assumptions
        result = None
        if isinstance(outcome, Failure):
            return Verdict.UNCOMPILED
        if isinstance(outcome, str):
            is_wanted = trace.is_on_gpu or self._programs.schedule or trace.spared > 0
            is_bare = not is_wanted and tape.is_bare()
            try:
                if is_bare and not guards.is_profiled():  # A profile has to see its host ops.
                    assumptions.guard()
                    entry = guards.compile_plain(tape.host_op_count())
                elif self._waiting and self._waiting.applies_to(trace):
                    entry = guards.compile_plain(0)
                else:
                    entry = self._compile(recording, outcome)
            except PastLimit as limit:
                outcome = limit.with_traceback(None)
            else:
                self._fruitless_misses = 0
                self._remember(guards, entry, args, kwargs)
                result = entry(args, kwargs)
                return Verdict.UNCOMPILED if type(result) is Verdict else result
        elif isinstance(outcome, Exception):
            # If the mistake is the user's, the real function now raises it: in NumPy's words, and
            # after the writes that come before it.
            misses, self._fruitless_misses = self._fruitless_misses, 0
            result = (self._splits.choose(Verdict.UNCOMPILED)(*args, **kwargs),)
            outcome, self._fruitless_misses = explain_divergence(outcome, trace.is_on_gpu), misses
        self._note_abandoned(recording)
        signal = recording.placed(outcome)
        verdict = self._splits.split(signal, [*args, *kwargs.values()], SOME_ARRAY_WORK)
        if verdict.splitter and (type(signal) is LongLoop or recording.sandbox.trips.undecided):
            guards.drop_from_first_value()
        else:
            if signal.is_about_size and not verdict.splitter:
                trace.specialize_shapes()
            assumptions.guard()
        entry = guards.compile_verdict(verdict, function=self.__wrapped__)
        self._remember(guards, entry, args, kwargs)
        return result[0] if result else verdict


def _unpickle(
    function: Any, strict: bool, schedule: Schedule | None, origin: source.Origin | None = None
) -> Jitted:
    name, _, last = name_of(function).rpartition(".")
    if last == "_pickled":
        owner = _named(function.__module__, name)
        if isinstance(owner, Jitted) and owner._pickled is function:
            return owner
        function.__qualname__ = name
    if origin:
        source.restore(function, origin)
    copy = Jitted(function, strict, schedule)
    copy._programs.inherits = schedule is None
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
