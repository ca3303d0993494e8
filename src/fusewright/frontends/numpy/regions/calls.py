"""Which of the functions that are called at a break are split in turn."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from fusewright.frontends.numpy.dispatch.waiting import LARGE
from fusewright.frontends.numpy.python.inspection import class_attribute, is_a

# These have no NumPy code that would repay the wait, or they look at their callers' frames.
_OPAQUE_PACKAGES = """
    IPython PIL cupy dask fusewright h5py jax joblib matplotlib mpl_toolkits numba numexpr numpy
    pandas patsy plotly polars pytest rich seaborn sympy tensorflow torch tqdm xarray
"""
_OPAQUE = sys.stdlib_module_names.union(_OPAQUE_PACKAGES.split())

_PATIENCE = 8

Enter = Callable[[Any, tuple[Any, ...]], Any]
"""Takes a function and some of its arguments. Gives what to call, or None if it never will."""


class CallSite:
    """A call in a real frame. Its code passes the callee through the contents of `cell`."""

    def __init__(self, enter: Enter, on_idle: Callable[[], None]) -> None:
        self._enter, self._on_idle = enter, on_idle
        self._patience = _PATIENCE
        self.cell = CellType(self._pass)

    @property
    def is_idle(self) -> bool:
        return self._patience <= 0

    def _pass(self, callee: Any, *operands: Any) -> Any:
        if (entered := self._enter(callee, operands)) is not None:
            self._patience = _PATIENCE
            return entered
        self._patience -= 1
        if self._patience == 0:
            self.cell.cell_contents = _unchanged
            self._on_idle()
        return callee


def entered_form(enter: Enter, callee: Any, operands: tuple[Any, ...]) -> Any:
    """`callee`, with the Python function that it runs split. None if it has no such function."""
    kind = type(callee)
    if kind is FunctionType:
        return enter(callee, operands)
    if kind is MethodType:
        function = entered_form(enter, callee.__func__, operands)
        return function and MethodType(function, callee.__self__)
    if kind is functools.partial:
        function = entered_form(enter, callee.func, (*callee.args, *operands))
        return function and functools.partial(function, *callee.args, **callee.keywords)
    if type(member := class_attribute(kind, "__call__")) is FunctionType:
        return entered_form(enter, MethodType(member, callee), operands)
    if is_a(callee, type) and _is_made_plainly(callee):
        function = enter(initialize := class_attribute(callee, "__init__"), operands)
        if function is initialize:
            return callee
        return function and functools.partial(_construct, callee, function)
    return None


def package_of(function: Any) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


def is_opaque(function: FunctionType) -> bool:
    return package_of(function) in _OPAQUE


def has_large_array(operands: Iterable[Any], depth: int = 1) -> bool:
    return any(
        x.size >= LARGE
        if type(x) is np.ndarray
        else depth and type(x) in (tuple, list) and has_large_array(x[:8], depth - 1)
        for x in operands
    )


def _is_made_plainly(kind: type) -> bool:
    return (
        class_attribute(type(kind), "__call__") is type.__call__
        and class_attribute(kind, "__new__") is object.__new__
        and type(class_attribute(kind, "__init__")) is FunctionType
    )


def _construct(kind: type, initialize: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    instance: Any = object.__new__(kind)
    if (result := initialize(instance, *args, **kwargs)) is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance


def _unchanged(callee: Any, *operands: Any) -> Any:
    return callee
