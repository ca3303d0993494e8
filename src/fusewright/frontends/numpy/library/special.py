"""Finds the functions of SciPy that fuse and are not ufuncs. That of `scipy.special` is here."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import filters, ufuncs
from fusewright.frontends.numpy.library.operands import Operand, as_array
from fusewright.frontends.numpy.library.reductions import reduce
from fusewright.frontends.numpy.library.registry import Recorder, adapt
from fusewright.frontends.numpy.record.trace import Trace


def _softmax(trace: Trace, x: Operand, axis: Any = None) -> Array:
    x = as_array(trace, x)
    peak = reduce(trace, np.maximum, x, axis, keepdims=True)
    powers = ufuncs.call(trace, np.exp, ufuncs.call(trace, np.subtract, x, peak))
    return ufuncs.call(trace, np.divide, powers, reduce(trace, np.add, powers, axis, keepdims=True))


RECORDERS = {"softmax": adapt(_softmax, "scipy.special.softmax")}


def recorder_of(function: object) -> Recorder | None:
    """SciPy is not a dependency, and cannot have given `function` unless it has been imported."""
    for module, recorders in {"scipy.special": RECORDERS, **filters.RECORDERS}.items():
        members = getattr(sys.modules.get(module), "__dict__", {})
        for name, recorder in recorders.items():
            if name in members and members[name] is function:
                return recorder
    return None
