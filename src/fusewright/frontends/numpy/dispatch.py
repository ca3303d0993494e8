"""`jit`: finds the trace that holds for a call, or makes one, or runs the function as it is."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Hashable
from types import FrameType, MethodType
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np

from fusewright.errors import FallbackWarning
from fusewright.frontends.numpy.abandon import CLONE_MARK, Abandon, PastLimit
from fusewright.frontends.numpy.inspection import Transparent
from fusewright.frontends.numpy.results import record_result, record_writes
from fusewright.frontends.numpy.sandbox import Sandbox
from fusewright.frontends.numpy.script import Replay, Verdict
from fusewright.frontends.numpy.trace import Trace
from fusewright.ir.fusion import Fusion
from fusewright.runtime import stats
from fusewright.runtime.program import Program

MAX_VARIANTS = 64
"""The most programs that one function may have."""

MAX_REPLAYS = 256
"""The most traces that one function remembers. The oldest is forgotten, but not its program."""

Schedule = Callable[[Fusion], None]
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
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Fusion, list[Any], Schedule | None]:
    """The `Fusion` of a call, the value of each of its inputs, and the schedule given to `jit`."""
    recording = Trace()
    try:
        _record(recording, fn, args, kwargs)
    except Abandon as signal:
        raise signal.error_type(signal.describe(_name(fn))) from None
    schedule = fn._schedule if isinstance(fn, Jitted) else None
    return recording.tape.build(), recording.tape.input_values, schedule


def _record(
    recording: Trace, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> str:
    """Trace a call, and return the script's expression for its result.

    Raises `Abandon`, or whatever exception ended the clone.
    """
    stats.count("traces")
    sandbox = Sandbox(recording)
    try:
        result = sandbox.run(fn, args, kwargs)
        if recording.abandoned is None and recording.error is None:
            sandbox.finish()
            record_writes(recording)
            return record_result(sandbox, result)
    except Abandon as signal:
        recording.abandon(signal)
    except Exception:
        if recording.abandoned is None:
            raise
    if recording.abandoned:
        raise _located(recording.abandoned, fn)
    assert recording.error is not None
    if isinstance(recording.error, AssertionError):
        raise recording.error
    # A recorder's error need not be the one that NumPy raises, so its handler is not to be trusted.
    caught = Abandon(f"catches the {type(recording.error).__name__} of a NumPy call")
    raise _located(caught.locate(_frames(recording.error)), fn)


def _frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """The frames that `error` has passed through, from where it was raised."""
    return list(traceback.walk_tb(error.__traceback__))[::-1]


def _is_ours(error: BaseException) -> bool:
    """Whether `error` came from the compiler, and not from the clone or a builtin."""
    for frame, _ in _frames(error):
        if CLONE_MARK in frame.f_globals:
            return False
        if str(frame.f_globals.get("__name__")).startswith("fusewright."):
            return True
    return True


def _located(signal: Abandon, fn: Callable[..., Any]) -> Abandon:
    """What belongs to no one line is reported at the function's first."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    if not signal.line and code:
        signal.filename, signal.line = code.co_filename, code.co_firstlineno
    return signal


def _name(fn: Callable[..., Any]) -> str:
    return getattr(fn, "__qualname__", type(fn).__name__)


class Jitted(Transparent):
    """A compiled function.

    It has two caches. A *replay* serves the calls that pass its guards, which fix every shape. A
    *program* serves every trace whose tape has its key, whatever the sizes and scalars.
    """

    def __init__(self, fn: Callable[..., Any], strict: bool, schedule: Schedule | None) -> None:
        functools.update_wrapper(self, fn)
        self._strict = strict
        self._schedule = schedule
        self._programs: dict[Hashable, Program] = {}
        self._replays: dict[Hashable, tuple[Replay, ...]] = {}  # By `_outline`, newest first.
        self._ages: deque[Hashable] = deque()
        self._latest: Replay = _miss
        self._warned: set[str] = set()
        self._lock = threading.Lock()  # For changes to the caches. Reading them needs none.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._latest(args, kwargs)
        if type(result) is not Verdict:
            return result
        if result is Verdict.MISS:
            result = self._search(args, kwargs)
        return self.__wrapped__(*args, **kwargs) if type(result) is Verdict else result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name if this has taken the function's name, and otherwise by the function."""
        found: Any = sys.modules.get(self.__module__)
        for part in _name(self).split("."):
            found = getattr(found, part, None)
        if found is self:
            return _name(self)
        return Jitted, (self.__wrapped__, self._strict, self._schedule)

    def __repr__(self) -> str:
        return f"<jitted {self.__wrapped__!r}>"

    def _search(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for replay in self._replays.get(_outline(args, kwargs), ()):
            result = replay(args, kwargs)
            if result is not Verdict.MISS:
                self._latest = replay
                return result
        return self._trace(args, kwargs)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recording = Trace()
        try:
            result = _record(recording, self.__wrapped__, args, kwargs)
            program = self._program(recording)
        except Abandon as signal:
            failure: BaseException = signal
        except Exception as error:
            failure = error
        else:
            tape = recording.tape
            kernels = program.bind(tape.input_values) if program else _no_kernels
            replay = recording.script.compile(result, kernels, tape.input_names)
            self._remember(replay, args, kwargs)
            return replay(args, kwargs)

        # Outside the handlers, so that the user's own exception is not chained to ours.
        if not isinstance(failure, Abandon):
            return self._rerun(recording, failure, args, kwargs)
        self._fall_back(recording, failure, args, kwargs)
        return Verdict.UNCOMPILED

    def _program(self, recording: Trace) -> Program | None:
        if not recording.tape.has_effects:
            return None
        key = recording.tape.key()
        with self._lock:
            if key not in self._programs:
                if len(self._programs) >= MAX_VARIANTS:
                    raise PastLimit(f"is past the limit of {MAX_VARIANTS} compiled variants")
                self._programs[key] = Program(recording.tape.build(), self._schedule)
            return self._programs[key]

    def _rerun(
        self, recording: Trace, error: BaseException, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """An exception ended the trace. If the mistake is the user's, the real function raises it,
        in NumPy's words and after the writes that come before it."""
        result = self.__wrapped__(*args, **kwargs)
        if _is_ours(error):
            raise error
        # Some builtin has found out that a wrapper is not the real thing.
        signal = Abandon(f"raises {type(error).__name__} only when it is traced")
        self._fall_back(recording, signal.locate(_frames(error)), args, kwargs)
        return result

    def _fall_back(
        self, recording: Trace, signal: Abandon, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        message = _located(signal, self.__wrapped__).describe(_name(self))
        if self._strict:
            raise signal.error_type(message)
        if message not in self._warned:
            text = f"{message}. It runs uncompiled."
            warnings.warn_explicit(text, FallbackWarning, signal.filename, signal.line)
            self._warned.add(message)
        self._remember(recording.script.compile_fallback(), args, kwargs)

    def _remember(self, replay: Replay, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        outline = _outline(args, kwargs)
        with self._lock:
            self._latest = replay
            self._replays[outline] = (replay, *self._replays.get(outline, ()))
            self._ages.append(outline)
            if len(self._ages) > MAX_REPLAYS:
                oldest = self._ages.popleft()
                if kept := self._replays.pop(oldest)[:-1]:
                    self._replays[oldest] = kept


def _outline(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """A cheap summary of a call, which narrows the search for a replay."""
    return tuple(
        x.shape if type(x) is np.ndarray else len(x) if type(x) is list else None
        for x in (*args, *kwargs.values())
    )


def _miss(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Verdict:
    return Verdict.MISS


def _no_kernels(*arrays: Any) -> list[Any]:
    return []
