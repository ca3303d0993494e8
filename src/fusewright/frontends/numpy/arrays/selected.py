"""The uses of `x[mask]`, besides elementwise ops and assignment, that need not make it.

A reduction of the selected elements is one of the whole array with `where=mask`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fusewright.frontends.numpy import library
from fusewright.frontends.numpy.arrays import selections
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.arrays.selections import Pending, Selection
from fusewright.frontends.numpy.library import reductions, ufuncs
from fusewright.frontends.numpy.python.inspection import ABSENT, is_plain
from fusewright.frontends.numpy.record.trace import Trace

_REDUCTIONS = "all", "any", "mean", "std", "sum", "var"
_EXTREMES = {"max": np.maximum, "amax": np.maximum, "min": np.minimum, "amin": np.minimum}
_NAMES = *_REDUCTIONS, *_EXTREMES, "asarray", "asanyarray", "place", "result_type", "where"

FUNCTIONS = {id(getattr(np, name)): name for name in _NAMES}
METHODS = frozenset(_REDUCTIONS) | {"max", "min"}


def use(trace: Trace, name: str, args: list[Any]) -> Any:
    """The result of a call with no keywords, or `ABSENT` if its selections have to be made."""
    pending = [trace.selections[x] for x in args if type(x) is Selection]
    if trace.is_on_gpu:
        return ABSENT
    if name == "where":
        return (len(args) == 3 and selections.apply(trace, ufuncs.where, args)) or ABSENT
    if name == "place":
        return library.masks.place_selection(trace, args)
    if name == "result_type":
        others = [x for x in args if type(x) is not Selection]
        dtypes = [x.whole.dtype for x in pending]
        return np.result_type(*dtypes, *others) if all(map(is_plain, others)) else ABSENT
    if len(args) != 1:
        return ABSENT
    if name in ("asarray", "asanyarray"):
        return args[0]
    whole = pending[0].whole
    if whole.dtype.kind not in "biuf" or whole.dtype.name == "float16" or not pending[0].is_cheap:
        return ABSENT
    if name in _EXTREMES:
        return _extreme(trace, _EXTREMES[name], pending[0])
    recorder = library.FUNCTIONS[id(getattr(np, name))]
    return recorder(trace, Array.of(whole), where=Array.of(pending[0].mask))


def _extreme(trace: Trace, ufunc: np.ufunc, pending: Pending) -> Array:
    """NumPy raises if nothing is selected."""
    tape, dtype, mask = trace.tape, pending.whole.dtype, Array.of(pending.mask)
    tape.require(reductions.reduce(trace, np.logical_or, mask).read(tape), True)
    limits: Any = (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype).min, np.iinfo(dtype).max
    start = limits[1] if ufunc is np.minimum else limits[0]
    return reductions.reduce(trace, ufunc, Array.of(pending.whole), initial=start, where=mask)
