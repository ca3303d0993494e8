"""Which errors a clone may catch: those that the real function would have got in their place."""

from __future__ import annotations

import re
import traceback
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

from fusewright.frontends.numpy.abandon import CLONE_MARK, Abandon
from fusewright.frontends.numpy.python import cpython, onlookers
from fusewright.runtime import interrupts

if TYPE_CHECKING:
    from fusewright.frontends.numpy.python.sandbox import Sandbox

_NAMES_A_TYPE = re.compile(r"'|non-iterable|argument")
_NAMES_A_WRAPPER = re.compile(r"Proxy|StandIn|_Super|Matched")


def fail_as_python(error: Exception) -> NoReturn:
    """Raise, from a wrapper, the very error that the real object raises."""
    raise error


def get_attribute(owner: object, name: str) -> Any:
    """`getattr`, whose errors are judged as if the clone had read the attribute itself."""
    return getattr(owner, name)


def call_builtin(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its errors are judged as if the clone had made the call itself."""
    return function(*args, **kwargs)


_ON_BEHALF = get_attribute.__code__, call_builtin.__code__


def admit(sandbox: Sandbox, error: BaseException) -> None:
    """Raise `error` again, unless the clone may handle it.

    No handler of the user's sees an interrupt or the end of the trace, so none can swallow it.
    """
    trace = sandbox.trace
    if trace.abandoned or sandbox.is_closed or isinstance(error, Abandon):
        raise error
    if isinstance(error, GeneratorExit):
        return
    if is_interrupt(error):
        raise error
    if isinstance(error, Exception) and (trace.error or not is_faithful(error)):
        # The trace goes on, since this may be a `finally` on the way out from the user's mistake.
        trace.error, sandbox.is_misled = trace.error or error, True


def distrust(error: Exception) -> Abandon:
    """The reason to fall back when a handler has seen `error`, which may not be the real one."""
    signal = Abandon(f"catches the {type(error).__name__} of a traced value")
    return signal.locate(frames_of(error))


def is_interrupt(error: BaseException) -> bool:
    """Whether `error` would not come again if the function ran again.

    The function's own `raise SystemExit` would. That with which a debugger quits would not.
    """
    if isinstance(error, BaseExceptionGroup) and error.subgroup(Abandon):  # As `except*` makes.
        return False
    if isinstance(error, Abandon) or _is_deliberate(error):
        return False
    frames = (frame for frame, _ in frames_of(error) if CLONE_MARK not in frame.f_globals)
    return interrupts.is_interrupt(error) or any(map(onlookers.is_hook, frames))


def is_faithful(error: BaseException) -> bool:
    """Whether `error` surely owes nothing to wrappers. A recorder's are not asked about.

    To code that has no use for it, a wrapper is an object of the wrong type. So only the errors
    for that are in doubt, and those of running out of room.
    """
    origin = _origin_of(error)
    if origin is None or _is_deliberate(error):
        return True
    frame = origin.tb_frame
    if isinstance(error, TypeError | AttributeError):
        text = str(error)
        is_about_real_types = _NAMES_A_TYPE.search(text) and not _NAMES_A_WRAPPER.search(text)
        is_direct = CLONE_MARK in frame.f_globals or frame.f_code in _ON_BEHALF
        return is_direct and bool(is_about_real_types)
    return not isinstance(error, RecursionError | MemoryError | AssertionError)


def _is_deliberate(error: BaseException) -> bool:
    """Whether it began at a `raise` or an `assert` of the user's, or in `fail_as_python`."""
    origin = _origin_of(error)
    if origin is None or not interrupts.is_raise_statement(origin):
        return False
    frame = origin.tb_frame
    return CLONE_MARK in frame.f_globals or frame.f_code is fail_as_python.__code__


def may_have_been_caught(error: BaseException) -> bool:
    """Whether it has passed through a function of the user's that has handlers."""
    frames = (frame for frame, _ in frames_of(error))
    return any(CLONE_MARK in x.f_globals and cpython.has_handlers(x.f_code) for x in frames)


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """The frames that `error` has passed through, starting where it was raised."""
    return list(traceback.walk_tb(error.__traceback__))[::-1]


def _origin_of(error: BaseException) -> TracebackType | None:
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    return entry
