"""Functions that work element by element, and are made of several ufuncs."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.frontends.common import formulas
from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import ufuncs
from fusewright.frontends.numpy.library.creation import array, in_order
from fusewright.frontends.numpy.library.indexing import getitem
from fusewright.frontends.numpy.library.operands import (
    ABSENT,
    Operand,
    arrays_in,
    as_array,
    as_operand,
    common_type,
    deliver,
    fits,
    load,
    miniature,
    traced_value,
)
from fusewright.frontends.numpy.library.registry import METHODS, adapt, records
from fusewright.frontends.numpy.record.tape import Value
from fusewright.frontends.numpy.record.trace import Trace

_DOUBLE, _INDEX = np.dtype(np.float64), np.dtype(np.int64)
_MAX_CHOICES = 16


@records(np.clip, folds=True)
def _clip(
    trace: Trace,
    a: Operand,
    a_min: Operand = ABSENT,
    a_max: Operand = ABSENT,
    out: Operand = None,
    *,
    min: Operand = ABSENT,
    max: Operand = ABSENT,
    where: Operand = True,
    dtype: Any = None,
) -> Array:
    if a_min is ABSENT and a_max is ABSENT:
        a_min, a_max = (None if bound is ABSENT else bound for bound in (min, max))
    elif a_min is ABSENT or a_max is ABSENT or min is not ABSENT or max is not ABSENT:
        raise TypeError("clip takes both a_min and a_max, or neither")
    return _clip_method(trace, as_array(trace, a), a_min, a_max, out, where=where, dtype=dtype)


def _clip_method(
    trace: Trace,
    a: Array,
    min: Operand = None,
    max: Operand = None,
    out: Operand = None,
    *,
    where: Operand = True,
    dtype: Any = None,
) -> Array:
    bounds = {}
    for ufunc, bound in ((np.maximum, min), (np.minimum, max)):
        # An integer that no element can pass is no bound, even if the dtype cannot hold it.
        if fits(bound, a.dtype) or (trace.concrete(bound) > 0) == (ufunc is np.maximum):
            bounds[ufunc] = bound
    steps = [(ufunc, as_operand(trace, x)) for ufunc, x in bounds.items() if x is not None]
    iterated = arrays_in([a, *(x for _, x in steps), where])
    if len(steps) == 2:
        dtype = np.clip(miniature(a), *(miniature(x) for _, x in steps), dtype=dtype).dtype
        if dtype.kind == "c":
            raise Abandon("clips complex numbers")  # It treats their NaNs as `maximum` does not.
        a = ufuncs.call(trace, np.maximum, a, steps.pop(0)[1], dtype=dtype)
    last, *operands = steps[0] if steps else (np.positive,)
    result = ufuncs.call(trace, last, a, *operands, out=out, where=where, dtype=dtype)
    return Array.of(result.read(trace.tape), iterated).decayed() if out is None else result


METHODS["clip"] = adapt(_clip_method, "ndarray.clip")


@records(np.select, folds=True)
def _select(trace: Trace, condlist: Operand, choicelist: Operand, default: Operand = 0) -> Array:
    if isinstance(condlist, Array) or isinstance(choicelist, Array):
        raise Abandon("selects among the rows of an array")
    if not condlist or len(condlist) != len(choicelist):
        raise ValueError("select takes one choice for each condition, and at least one")
    tape, conditions = trace.tape, [as_array(trace, condition) for condition in condlist]
    choices = [as_operand(trace, choice) for choice in (*choicelist, default)]
    dtype = common_type(*choices)
    if any(condition.dtype.kind != "b" for condition in conditions):
        raise TypeError("the conditions must be booleans")
    if not all(fits(choice, dtype) for choice in choices):
        raise Abandon(f"passes numpy.select an integer that is out of range for {dtype}")
    value = load(trace, choices.pop(), dtype)
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        value = tape.where(condition.read(tape), load(trace, choice, dtype), value)
    return Array.of(value)


@records(np.choose, folds=True)
def _choose(trace: Trace, a: Operand, choices: Operand) -> Array:
    tape, index = trace.tape, as_array(trace, a)
    is_array = isinstance(choices, Array)
    count = (choices.shape or (0,))[0] if is_array else len(choices) if arrays_in(choices) else 0
    if not 0 < count <= _MAX_CHOICES or index.dtype.kind not in "biu" or index.dtype == np.uint64:
        raise Abandon("chooses among many arrays, or by something other than integers")
    options = [getitem(trace, choices, at) for at in range(count)] if is_array else choices
    if trace.is_on_gpu or not all(isinstance(x, Array) for x in options):
        raise Abandon("chooses among things that are not arrays")
    dtype, positions = common_type(*options), load(trace, index, _INDEX)

    def compared(name: str, number: int) -> Value:
        return tape.elementwise(name, positions, tape.scalar(number, _INDEX))

    tape.forbid(compared("less", 0))
    tape.forbid(compared("greater_equal", len(options)))
    value = tape.where(compared("equal", 0), *[load(trace, options[0], dtype)] * 2)
    for at, option in enumerate(options[1:], 1):
        value = tape.where(compared("equal", at), load(trace, option, dtype), value)
    return Array.of(value).decayed()


def _by_parts(trace: Trace, z: Array, function: Callable[[Array], Array]) -> Value:
    parts = [function(z.part(name)).read(trace.tape) for name in ("real", "imag")]
    return trace.tape.elementwise("complex", *parts)


@records(np.round, np.around, method="round", folds=True)
def _round(trace: Trace, a: Operand, decimals: Any = 0, out: Operand = None) -> Array:
    tape, x, digits = trace.tape, as_array(trace, a), operator.index(decimals)

    def finish(value: Value) -> Array:
        result = Array.as_made_by(value, functools.partial(np.round, decimals=digits), x)
        return deliver(trace, result.decayed(), out)

    if x.dtype.kind == "c":
        return finish(_by_parts(trace, x, lambda part: _round(trace, part, digits)))
    if x.dtype.kind not in "iuf" or abs(digits) > 308:
        raise Abandon("rounds booleans, or to more digits than a float has")
    if x.dtype.kind in "iu" and digits >= 0:
        sample = miniature(x)
        is_itself = x is a and sample.round() is sample  # Before NumPy 2.4.
        return deliver(trace, x, out) if is_itself else finish(x.read(tape))
    if x.dtype.kind == "u" and x.dtype.itemsize >= 4:
        raise Abandon("rounds wide unsigned integers, whose overflow depends on NumPy's build")
    dtype = x.dtype if x.dtype.kind == "f" else _DOUBLE
    if not digits:
        return ufuncs.call(trace, np.rint, x, out=out)
    if isinstance(out, Array) and not out.dtype == x.dtype == dtype:
        # NumPy keeps the scaled values in `out`, so it rounds them to that dtype, or refuses.
        raise Abandon("rounds to decimals into integers, or into another dtype")
    scale = math.prod([10.0] * abs(digits))  # Past 1e22 this is not `10.0 ** n`, but is NumPy's.
    operands = tape.tensor(load(trace, x, dtype)), load(trace, scale, dtype)
    rounded = tape.formula(x.shape, dtype, formulas.round_decimals, *operands, digits > 0)
    return finish(tape.cast(rounded, x.dtype))


@records(np.nan_to_num, folds=True)
def _nan_to_num(
    trace: Trace,
    x: Operand,
    copy: Any = True,
    nan: Operand = 0.0,
    posinf: Operand = None,
    neginf: Operand = None,
) -> Array:
    tape, a = trace.tape, as_array(trace, x)
    if not copy and a is not x:
        raise Abandon("lets nan_to_num change something that is not an array")
    if a.dtype.kind == "c":
        value = _by_parts(
            trace, a, lambda part: _nan_to_num(trace, part, copy, nan, posinf, neginf)
        )
        return a if a.shape and not copy else in_order(value, "K", a).decayed()
    value = a.read(tape)
    if a.dtype.kind == "f":
        limits = np.finfo(a.dtype)
        fills = (
            nan,
            limits.max if posinf is None else posinf,
            limits.min if neginf is None else neginf,
        )
        loaded = [tape.tensor(value)]
        for fill in fills:
            np.copyto(miniature(a), miniature(operand := as_operand(trace, fill)))
            given = load(trace, operand, a.dtype)
            if given.shape:  # As in an assignment, it may have more axes in front, of size 1.
                extra = tuple(range(len(given.shape) - a.ndim))
                given = tape.squeeze(tape.broadcast_to(given, (1,) * len(extra) + a.shape), extra)
            loaded.append(given)
        value = tape.formula(a.shape, a.dtype, formulas.replace_nonfinite, *loaded)
        if not copy:
            a.write(tape, value)
    return a if a.shape and not copy else in_order(value, "K", a).decayed()


@records(np.isclose, folds=True)
def _isclose(
    trace: Trace,
    a: Operand,
    b: Operand,
    rtol: Operand = 1e-5,
    atol: Operand = 1e-8,
    equal_nan: Any = False,
) -> Array:
    x, y, rtol, atol = (as_operand(trace, operand) for operand in (a, b, rtol, atol))
    apply = functools.partial(ufuncs.call, trace)

    def arithmetic(ufunc: np.ufunc, function: Any, *operands: Operand) -> Operand:
        """Python's numbers have to stay Python's, which promote weakly."""
        return (
            apply(ufunc, *operands) if arrays_in(operands) else trace.evaluate(function, *operands)
        )

    if isinstance(y, Array):
        y = array(trace, y, np.result_type(y.dtype, 1.0), copy=None)
    elif not isinstance(traced_value(y), float):
        y = trace.evaluate(operator.mul, y, 1.0)
    slack = arithmetic(np.multiply, operator.mul, rtol, arithmetic(np.absolute, abs, y))
    gap = arithmetic(np.absolute, abs, arithmetic(np.subtract, operator.sub, x, y))
    is_near = apply(np.less_equal, gap, arithmetic(np.add, operator.add, atol, slack))
    is_near = apply(np.logical_and, is_near, apply(np.isfinite, y))
    result = apply(np.logical_or, is_near, apply(np.equal, x, y))
    if not equal_nan:
        return result
    return apply(
        np.logical_or, result, apply(np.logical_and, apply(np.isnan, x), apply(np.isnan, y))
    )
