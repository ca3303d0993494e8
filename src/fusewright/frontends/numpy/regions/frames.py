"""What rewritten code calls so that it looks as the user wrote it.

A region that has just been split runs its parts in a *continuation*: a second frame on the same
variables. These hide that frame, and the temporaries.
"""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Sequence
from types import CellType, FrameType, FunctionType
from typing import Any, NoReturn

from fusewright.frontends.numpy.guards.entries import Verdict
from fusewright.frontends.numpy.regions.tags import is_ours


def _drop_frame() -> None:
    """An exception has left a continuation, whose line is the one to show."""
    error = sys.exception()
    assert error and error.__traceback__
    error.__traceback__ = entry = error.__traceback__.tb_next or error.__traceback__
    if entry.tb_next and entry.tb_next.tb_frame.f_code is _raise_unbound.__code__:
        entry.tb_next = None


def _raise_unbound(name: str) -> NoReturn:
    """To a continuation every variable is free, and so would raise `NameError`."""
    text = f"cannot access local variable {name!r} where it is not associated with a value"
    raise UnboundLocalError(text)


def _stack_level(level: Any) -> Any:
    """The `stacklevel` that names the frame which `level` would name without the compiler."""
    if type(level) is not int or level < 2:
        return level
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    pairs = enumerate(itertools.pairwise(frames), 2)
    levels = [at for at, (callee, frame) in pairs if not _is_hidden(frame, callee)]
    return levels[level - 2] if level - 2 < len(levels) else level + len(frames)


def _is_hidden(frame: FrameType, callee: FrameType) -> bool:
    is_ours = str(frame.f_globals.get("__name__")).startswith("fusewright.")
    return is_ours or "$unbound" in callee.f_code.co_freevars


def _visible(found: Any, order: Sequence[str]) -> Any:
    """What `locals`, `vars` or `dir` has given, less the temporaries."""
    if type(found) is list:
        return [x for x in found if not is_ours(str(x))]
    if type(found) is not dict:
        return found
    names = [*(x for x in order if x in found), *found]
    return {name: found[name] for name in names if not is_ours(str(name))}


HELPERS = {
    name: CellType(value)
    for name, value in {
        "$plain": Verdict.UNCOMPILED,
        "$function": FunctionType,
        "$empty": CellType(),
        "$drop": _drop_frame,
        "$unbound": _raise_unbound,
        "$level": _stack_level,
        "$visible": _visible,
    }.items()
}
