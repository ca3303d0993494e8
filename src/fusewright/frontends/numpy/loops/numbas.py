"""A function that numba has jitted is inlined from its source, where that means the same.

numba has other rules for narrow types, for a variable of two types, for overflow and for the
domains of `math`. The first two are refused. A check for the last two has to lead back to the call,
which numba then makes. So a function that has effects is refused if it has such a check.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops.scalars import integers
from fusewright.frontends.numpy.loops.scalars.numbers import DTYPES, number
from fusewright.frontends.numpy.loops.values import (
    Compound,
    Lazy,
    Maybe,
    Number,
    Object,
    Pending,
    Selected,
    Value,
    View,
    Wide,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer

_PYTHONS: dict[type, type] = {np.bool_: bool, np.int64: int, np.float64: float}
_PYTHONS |= {kind: kind for kind in _PYTHONS.values()}
_OPTIONS = {"nopython", "nogil", "boundscheck", "parallel"}


def is_plain_dispatcher(function: Any) -> bool:
    """With no signature, to which it would convert, and no option that changes its results."""
    kind = type(function)
    if (kind.__module__, kind.__name__) != ("numba.core.registry", "CPUDispatcher"):
        return False
    options = {name for name, value in function.targetoptions.items() if value}
    return bool(function._can_compile) and not function.locals and options <= _OPTIONS


def as_in_numba(w: Writer, x: Value) -> Value:
    """Its numbers are Python's, as those are that numba returns."""
    match x:
        case Pending():
            return as_in_numba(w, integers.exact(w, x))
        case Number(expr, kinds) if (
            len(own := {_PYTHONS.get(kind) for kind in kinds}) == 1 and None not in own
        ):
            return number(expr, own.pop())
        case Compound(items, kind) if kind is not list:
            return replace(x, items=tuple(as_in_numba(w, item) for item in items))
        case View(dtype=dtype) | Lazy(dtype=dtype) if dtype in map(DTYPES.get, _PYTHONS):
            return x
        case Object(pinned=(_, example)) if callable(example):
            return x
        case Number() | Wide() | Compound() | View() | Lazy() | Selected() | Maybe() | Object():
            raise Unsupported(
                "calls a function of numba's, with a type for which that has other rules"
            )
    return x
