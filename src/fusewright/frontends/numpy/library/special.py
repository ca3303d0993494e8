"""`scipy.special.softmax`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import ufuncs
from fusewright.frontends.numpy.library.operands import Operand, as_array
from fusewright.frontends.numpy.library.reductions import reduce
from fusewright.frontends.numpy.library.registry import records_by_name
from fusewright.frontends.numpy.record.trace import Trace


@records_by_name("scipy.special", "softmax")
def _softmax(trace: Trace, x: Operand, axis: Any = None) -> Array:
    x = as_array(trace, x)
    peak = reduce(trace, np.maximum, x, axis, keepdims=True)
    powers = ufuncs.call(trace, np.exp, ufuncs.call(trace, np.subtract, x, peak))
    return ufuncs.call(trace, np.divide, powers, reduce(trace, np.add, powers, axis, keepdims=True))
