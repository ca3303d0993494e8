"""A solver of SciPy's spends its time in the user's function, so it is given that function split.

No other library is, since it might keep the function, compare it or pickle it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from fusewright.frontends.numpy.python.inspection import is_installed
from fusewright.frontends.numpy.regions.calls import Enter, entered_form
from fusewright.runtime.arrays import translated

_SOLVERS = "scipy.integrate.", "scipy.optimize."
_KEYWORDS = "f", "fprime", "fun", "func", "hess", "jac"

# A routine has no frame, which the solver's warnings would blame.
_CALL = """def call(*args, **kwargs):
  positional, named = prepare(args, kwargs)
  return solver(*positional, **named)"""


def is_solver(callee: Any) -> bool:
    return type(callee) is FunctionType and str(callee.__module__).startswith(_SOLVERS)


def with_split_callbacks(enter: Enter, solver: Callable[..., Any]) -> Callable[..., Any]:
    return translated(_CALL).bind({"solver": solver, "prepare": functools.partial(_prepare, enter)})


def _prepare(enter: Enter, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    def split(function: FunctionType, operands: tuple[Any, ...]) -> Any:
        """The copy would lack a function's attributes."""
        is_plain = not (is_installed(function.__code__) or vars(function))
        return enter(function, operands) if is_plain else None

    def entered(value: Any) -> Any:
        return (not isinstance(value, type) and entered_form(split, value, ())) or value

    if "workers" in kwargs:
        return args, kwargs
    named = {key: entered(x) if key in _KEYWORDS else x for key, x in kwargs.items()}
    return (*map(entered, args[:1]), *args[1:]), named
