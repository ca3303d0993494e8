"""`scipy.spatial.distance.cdist`. A distance is summed from differences, which cannot cancel."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.frontends.common import distances as common
from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library.operands import (
    ABSENT,
    Operand,
    as_array,
    deliver,
    load,
    on_doubles,
)
from fusewright.frontends.numpy.library.registry import records_by_name
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.frontends.numpy.record.trace import Trace

_MODULE = "scipy.spatial.distance"
_DOUBLE = np.dtype(np.float64)

Metric = Callable[[Tape, Value, Value], Value]
"""Takes two matrices with a row for each point."""


def _total(tape: Tape, terms: Value) -> Value:
    return tape.reduce("sum", terms, (1,))


def _by_power(p: float, tape: Tape, x: Value, y: Value, formula: Any = common.distances) -> Value:
    (rows, features), columns = x.shape, y.shape[0]
    are_many = rows >= common.MANY_POINTS and columns >= common.MANY_POINTS
    unrolled = int(features) if features <= common.MAX_UNROLLED else 0
    return tape.formula((rows, columns), _DOUBLE, formula, x, y, p, are_many, unrolled)


def _cosine(tape: Tape, x: Value, y: Value) -> Value:
    op = functools.partial(on_doubles, tape)
    dots = tape.matmul(x, tape.permute(y, (1, 0)), (x.shape[0], y.shape[0]))
    left, right = (op("sqrt", _total(tape, op("square", z))) for z in (x, y))
    cosines = op("divide", dots, op("multiply", tape.unsqueeze(left, (1,)), right))
    return op("subtract", 1.0, op("minimum", op("maximum", cosines, -1.0), 1.0))


def _correlation(tape: Tape, x: Value, y: Value) -> Value:
    def centred(z: Value) -> Value:
        mean = on_doubles(
            tape, "divide", _total(tape, z), tape.cast(tape.lift(z.shape[1]), _DOUBLE)
        )
        return on_doubles(tape, "subtract", z, tape.unsqueeze(mean, (1,)))

    return _cosine(tape, centred(x), centred(y))


_METRICS: dict[str, Metric] = {
    "chebyshev": functools.partial(_by_power, math.inf),
    "cityblock": functools.partial(_by_power, 1.0),
    "correlation": _correlation,
    "cosine": _cosine,
    "euclidean": functools.partial(_by_power, 2.0),
    "sqeuclidean": functools.partial(_by_power, 2.0, formula=common.powered_distances),
}


def _metric_of(name: Any, p: Any) -> Metric:
    if type(name) is str and name in _METRICS and p is ABSENT:
        return _METRICS[name]
    p = 2 if p is ABSENT else p
    if name != "minkowski" or type(p) not in (int, float) or not p > 0:
        raise Abandon("measures distances by a metric that has no kernel")
    return functools.partial(_by_power, float(p))


@records_by_name(_MODULE, "cdist", operand_count=2)
def _cdist(
    trace: Trace,
    XA: Operand,
    XB: Operand,
    metric: Any = "euclidean",
    *,
    out: Operand = None,
    p: Any = ABSENT,
) -> Array:
    measure, left, right = _metric_of(metric, p), as_array(trace, XA), as_array(trace, XB)
    if not (left.ndim == right.ndim == 2 and left.shape[1] == right.shape[1]):
        raise ValueError("cdist takes two matrices with as many columns")
    if trace.is_on_gpu or any(x.dtype.kind not in "biuf" or 0 in x.shape for x in (left, right)):
        raise Abandon("measures distances between unusual arrays")
    if out is not None and not _can_take(out, [left, right]):
        raise Abandon("passes cdist an unusual out=")
    points = [load(trace, x, _DOUBLE) for x in (left, right)]
    result = measure(trace.tape, *points)
    options = {} if p is ABSENT else {"p": p}
    cdist = functools.partial(sys.modules[_MODULE].cdist, metric=metric, **options)
    trace.samples.offer(result, cdist, points)  # NumPy would store every difference.
    return deliver(trace, Array.of(result), out)


def _can_take(out: Operand, operands: list[Array]) -> bool:
    if not isinstance(out, Array) or any(x.storage is out.storage for x in operands):
        return False
    return out.storage.is_layout_known and out.is_contiguous
