"""Settings that a clone may change if it puts them back: the filters of warnings, and `np.seterr`.

Kernels give no warnings, and `warnings.warn` is a break. So a cache entry can leave the settings
alone, unless a filter covers a host op or a cast that warns, or waits for a warning of NumPy's.
The real settings do change while the clone runs, for the calls that are made then.
"""

from __future__ import annotations

import contextlib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.guards import errstate
from fusewright.frontends.numpy.python.inspection import is_a
from fusewright.frontends.numpy.python.standins import real

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

_ACTIONS = "always", "default", "error", "ignore", "module", "once"
_OF_NUMPY = RuntimeWarning, DeprecationWarning, FutureWarning


class Settings:
    def __init__(self) -> None:
        self.blocks: list[warnings.catch_warnings[None]] = []  # Those that are open.
        self.errors = np.geterr()
        self.first_seterr: Abandon | None = None

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Around a run of the clone, since the end of a trace passes its handlers by."""
        try:
            with errstate.restored():
                yield
                if self.blocks or np.geterr() != self.errors:
                    raise self.first_seterr or Abandon("stays inside a block that it has entered")
        finally:
            while self.blocks:
                self.blocks.pop().__exit__(None, None, None)


class _Block:
    def __init__(self, sandbox: Sandbox, action: Any, category: Any) -> None:
        self._sandbox, self._filter = sandbox, (action, category)
        self._start: int | None = None  # The length of the tape, when this was entered.

    def __enter__(self) -> None:
        sandbox = self._sandbox
        if self._start is not None:
            raise sandbox.trace.abandon("enters one warnings.catch_warnings twice")
        self._start = len(sandbox.trace.tape.tokens)
        sandbox.settings.blocks.append(block := warnings.catch_warnings())
        block.__enter__()
        if self._filter[0] is not None:
            _filter_simply(sandbox, *self._filter)

    def __exit__(self, *_: object) -> None:
        sandbox, tape = self._sandbox, self._sandbox.trace.tape
        if self._start is None or not sandbox.settings.blocks:
            raise sandbox.trace.abandon("leaves a warnings.catch_warnings that it has not entered")
        sandbox.settings.blocks.pop().__exit__(None, None, None)
        if tape.host_op_count(self._start) or tape.drops_imaginary:
            raise sandbox.trace.abandon("filters the warnings of a call that may give one")


def _catch(
    sandbox: Sandbox,
    *,
    record: Any = False,
    action: Any = None,
    category: Any = Warning,
    **others: Any,
) -> _Block:
    if record is not False or others:
        raise sandbox.trace.abandon("calls warnings.catch_warnings")
    return _Block(sandbox, action, category)


def _filter_simply(sandbox: Sandbox, action: Any, category: Any = Warning, **others: Any) -> None:
    _filter(sandbox, action, "", category, **others)


def _filter(
    sandbox: Sandbox, action: Any, message: Any = "", category: Any = Warning, **others: Any
) -> None:
    kind = real(category)
    is_valid = type(action) is str and action in _ACTIONS and is_a(kind, type) and not others
    if not (
        sandbox.settings.blocks and is_valid and type(message) is str and issubclass(kind, Warning)
    ):
        raise sandbox.trace.abandon("changes the filters of warnings")
    if action != "ignore" and any(issubclass(each, kind) for each in _OF_NUMPY):
        raise sandbox.trace.abandon("asks for warnings, which kernels do not give")
    warnings.filterwarnings(action, message, kind)


def _set_errors(sandbox: Sandbox, *args: Any, **kwargs: Any) -> Any:
    settings, guards, modes = sandbox.settings, sandbox.guards, (*args, *kwargs.values())
    if not all(x is None or (type(x) is str and x in ("ignore", "warn")) for x in modes):
        raise sandbox.trace.abandon("asks for floating-point errors, which kernels do not raise")
    if not settings.first_seterr:
        frames = traceback.walk_stack(sys._getframe())
        settings.first_seterr = Abandon("changes NumPy's settings with numpy.seterr").locate(frames)
        test = f"{guards.call(np.geterr)} == {guards.constant(settings.errors)}"
        guards.require(test, "args", "finds other settings of numpy.seterr")
    return np.seterr(*args, **kwargs)


REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(np.seterr): _set_errors,
    id(warnings.catch_warnings): _catch,
    id(warnings.simplefilter): _filter_simply,
    id(warnings.filterwarnings): _filter,
}
