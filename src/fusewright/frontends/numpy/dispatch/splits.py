"""What a jitted function runs when no trace holds for the whole call, and what it says of that."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fusewright.errors import FallbackWarning
from fusewright.frontends.numpy.abandon import Abandon, LongLoop
from fusewright.frontends.numpy.dispatch.programs import Programs
from fusewright.frontends.numpy.dispatch.recursion import Fallback
from fusewright.frontends.numpy.dispatch.waiting import waiting_for
from fusewright.frontends.numpy.guards.entries import Verdict
from fusewright.frontends.numpy.recording import message
from fusewright.frontends.numpy.regions.worth import Worth
from fusewright.runtime.locking import compiling

if TYPE_CHECKING:
    from fusewright.frontends.numpy.regions.splitter import Splitter

_NO_SOURCE = (
    "The rest of it would compile if it were in a file or a notebook that is unchanged since it "
    "ran, and did not look at its frame or change `locals()`."
)
_HAS_SCHEDULE = "A function that has a `schedule` is not split into regions."
_MAX_TRIAL_RUNS = 8  # A call may return before it reaches the work.


class Expectation(NamedTuple):
    """A function that is split gets a warning unless some region has this `worth`."""

    worth: Worth
    remedy: str


SOME_ARRAY_WORK = Expectation(
    Worth.TOO_LITTLE,
    "No other line has array work that compiles: put `jit` on the function that does the "
    "arithmetic, and give that plain NumPy arrays of numbers.",
)
SOME_KERNEL = Expectation(
    Worth.PAYS, "Keep that value the same between calls, or use it only with arrays."
)


class _Trial(NamedTuple):
    signal: Abandon
    expectation: Expectation
    runs: int = 1


class Splits:
    def __init__(self, function: Callable[..., Any], programs: Programs, strict: bool) -> None:
        self._function, self._programs, self._strict = function, programs, strict
        self._fallback = Fallback(function)
        self._splitters: dict[Hashable, Splitter] = {}
        self._on_trial: dict[Splitter, _Trial] = {}
        self._warned: set[str] = set()
        self._last: Splitter | None = None

    @property
    def plain(self) -> Callable[..., Any] | None:
        """What it would `choose` for `Verdict.UNCOMPILED`, if that is always the same."""
        return None if self._fallback.may_recur else self._function

    def split(self, signal: Abandon, operands: list[Any], expectation: Expectation) -> Verdict:
        """The verdict on calls that are abandoned as the one with these `operands` was."""
        if self._programs.schedule:
            return self._warn(signal, _HAS_SCHEDULE)
        # Arrays of another kind break at every op, which must not cost the usual kind.
        key = frozenset(map(_kind_of_array, operands)) - {None}
        new = new_splitter(self._function, self._programs.inherits, self._strict)
        new.waiting = None if self._strict else waiting_for(self._function)
        if not (splitter := self._splitters.setdefault(key, new)).start(signal):
            return self._warn(signal, _NO_SOURCE)
        self._on_trial[splitter], self._last = _Trial(signal, expectation), splitter
        return Verdict(splitter)

    def choose(self, verdict: Verdict) -> Callable[..., Any]:
        """What is to make the call. For one that has missed, the latest regions do."""
        if not (splitter := self._last if verdict is Verdict.MISS else verdict.splitter):
            return self._fallback.running(self._function)
        if splitter in self._on_trial:
            return functools.partial(self._try_out, splitter)
        is_direct = verdict.splitter and not self._fallback.may_recur
        return self._fallback.running(splitter.root(verdict if is_direct else None))

    def _try_out(self, splitter: Splitter, /, *args: Any, **kwargs: Any) -> Any:
        """The first runs of its regions show whether there is anything to warn of."""
        trial = self._on_trial.pop(splitter, None)
        result = self._fallback.running(splitter.root())(*args, **kwargs)
        splitter.settle()
        if trial and splitter.falls_short_of(trial.expectation.worth):
            if splitter.has_untried_regions() and trial.runs < _MAX_TRIAL_RUNS:
                self._on_trial[splitter] = trial._replace(runs=trial.runs + 1)
            else:
                is_long = type(trial.signal) is LongLoop
                cause = splitter.refusal if is_long and splitter.refusal else trial.signal
                if not self._strict:
                    self._warn(cause, trial.expectation.remedy)
        return result

    def _warn(self, signal: Abandon, remedy: str) -> Verdict:
        if self._strict:
            raise signal.error_type(message(signal, self._function))
        if (text := message(signal, self._function)) not in self._warned:
            warning = f"{text}. It runs uncompiled. {remedy}"
            warnings.warn_explicit(warning, FallbackWarning, signal.filename, signal.line)
            self._warned.add(text)
        return Verdict.UNCOMPILED


def new_splitter(function: Callable[..., Any], inherits: bool, strict: bool) -> Splitter:
    """A process whose functions all trace whole never imports the regions."""
    with compiling():  # A fork in the middle of an import would leave its lock taken.
        from fusewright.frontends.numpy.regions.splitter import Splitter

    return Splitter(function, inherits, strict)


def _kind_of_array(value: Any) -> object:
    if (kind := type(value)) is np.ndarray:
        return value.dtype.kind in "biufc" and value.dtype.isnative
    return kind if hasattr(kind, "__array__") and not issubclass(kind, np.generic) else None
