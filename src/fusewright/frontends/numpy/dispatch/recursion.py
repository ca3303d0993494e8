"""Keeps `jit` from making a recursion fail that works without it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

from fusewright.frontends.numpy.python import cpython
from fusewright.frontends.numpy.python.inspection import Transparent, is_a

_FRAMES_TO_COMPILE = 150


def has_room(frames: int = _FRAMES_TO_COMPILE) -> bool:
    """Whether the compiler's own calls fit under the recursion limit."""
    try:
        return not frames or has_room(frames - 1)
    except RecursionError:
        return False


class Fallback:
    """Runs a function that is not compiled whole.

    A call of a jitted function goes through C, whose stack is short and is not checked. So one
    that has called itself goes on as a copy, in which those calls go straight to the copy. That
    slows its other calls, and a `step` that names `step` most often calls another object's.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        is_function = type(function) is FunctionType
        self.may_recur = is_function and _mentions(function.__code__, function.__name__)
        self._function, self._thread = function, threading.local()

    def running(self, form: Callable[..., Any]) -> Callable[..., Any]:
        """What to call in order to run `form`, which is the function or does as it does."""
        if not self.may_recur:
            return form
        if getattr(self._thread, "is_inside", False):
            return _direct(self._function)
        return functools.partial(self._call, form)

    def _call(self, form: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            self._thread.is_inside = True
            return form(*args, **kwargs)
        finally:
            self._thread.is_inside = False


def _mentions(code: CodeType, name: str) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return name in (*code.co_names, *code.co_freevars) or any(_mentions(x, name) for x in inner)


def _direct(function: Any) -> FunctionType:
    code = _direct_code(id(function.__code__), function.__code__)
    copy = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@functools.lru_cache(maxsize=1024)
def _direct_code(identity: int, code: CodeType) -> CodeType:
    """Equal code objects may belong to different functions, so `identity` is part of the key."""

    def redirect(callee: Any) -> Any:
        if type(callee) is MethodType and is_a(callee.__func__, Transparent):
            return MethodType(redirect(callee.__func__), callee.__self__)
        function = callee.__wrapped__ if is_a(callee, Transparent) else None
        is_itself = type(function) is FunctionType and function.__code__ is code
        return _direct(function) if is_itself else callee

    return cpython.redirected(code, redirect)
