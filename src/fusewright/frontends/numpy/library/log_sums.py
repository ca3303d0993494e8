"""`scipy.special.logsumexp`. SciPy's own code fuses too, but takes each exponential twice."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import ufuncs
from fusewright.frontends.numpy.library.operands import Operand, as_array
from fusewright.frontends.numpy.library.reductions import axes_of, reduce
from fusewright.frontends.numpy.library.registry import records_by_name, require_default
from fusewright.frontends.numpy.record.trace import Trace


@records_by_name("scipy.special", "logsumexp")
def _logsumexp(
    trace: Trace,
    a: Operand,
    axis: Any = None,
    b: Operand = None,
    keepdims: Any = False,
    return_sign: Any = False,
) -> Array:
    """The terms at the peak are counted apart from the rest, so a result near 0 has all its digits.

    For [0, -40] it is log1p(exp(-40)), where 1 + exp(-40) would be 1.
    """
    require_default("b", b, None)
    require_default("return_sign", return_sign, False)
    x, apply = as_array(trace, a), functools.partial(ufuncs.call, trace)
    is_usual = x.dtype in (np.float32, np.float64) and x.ndim and 0 not in x.shape
    if not is_usual or trace.is_on_gpu:
        raise Abandon("passes logsumexp something other than an array of floats")
    peak = reduce(trace, np.maximum, x, axis, keepdims=True)
    is_peak = apply(np.equal, x, peak)
    terms = ufuncs.where(trace, is_peak, 0, apply(np.exp, apply(np.subtract, x, peak)))
    count, rest = (reduce(trace, np.add, y, axis, x.dtype, keepdims=True) for y in (is_peak, terms))
    logarithm = apply(np.log1p, apply(np.add, apply(np.subtract, count, 1), rest))
    result = apply(np.add, logarithm, peak)
    if keepdims:
        return result
    squeezed = result.squeeze(axes_of(x, axis))
    return squeezed if squeezed.shape else Array.of(squeezed.read(trace.tape)).decayed()
