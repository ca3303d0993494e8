"""`bincount` and `histogram`, as scatters that add."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.hosting import host
from fusewright.frontends.numpy.library import bisection, compaction
from fusewright.frontends.numpy.library.operands import (
    DType,
    Operand,
    as_array,
    comes_from_arrays,
    is_number,
    load,
    traced_value,
)
from fusewright.frontends.numpy.library.registry import Integers, records
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.dtypes import kind_of

_FLOAT, _INDEX = np.dtype(np.float64), np.dtype(np.int64)
_MAX_BINS = 2**20  # A bin's number is then exact in float32.
_ROUNDINGS = 8  # More than an edge and a position have between them.


def _weights(trace: Trace, weights: Operand, x: Array, kinds: str) -> Value:
    if weights is None:
        return trace.tape.scalar(1, _INDEX)
    given = as_array(trace, weights)
    if given.shape != x.shape or given.dtype.kind not in kinds:
        raise Abandon("passes weights of another shape, or of an unusual type")
    return load(trace, given, _FLOAT)


@records(np.bincount, folds=True)
def _bincount(trace: Trace, x: Operand, weights: Operand = None, minlength: Integers = 0) -> Array:
    tape, bins = trace.tape, as_array(trace, x)
    is_plain = bins.ndim == 1 and np.can_cast(bins.dtype, _INDEX) and type(minlength) in (int, Size)
    if not (is_plain and compaction.is_worth_counting(trace, bins.shape)) or minlength < 0:
        raise Abandon("counts few elements, or what is no vector of integers")
    terms = _weights(trace, weights, bins, "biuf")
    if bins.dtype.kind == "u" and minlength > np.iinfo(bins.dtype).max:
        zeros = tape.full((minlength,), 0, terms.dtype)
    else:  # With no sign, a negative number is larger than any other.
        unsigned = load(trace, bins, np.dtype(f"u{bins.dtype.itemsize}"))
        top = tape.cast(tape.reduce("max", unsigned, (0,)), bins.dtype)
        arguments = [Array.of(top).decayed(), minlength, terms.dtype]
        zeros = host.probe(trace, _empty_bins, "count", arguments, {}).read(tape)
    return Array.of(tape.store_at(zeros, [load(trace, bins, _INDEX)], terms, "sum"))


def _empty_bins(top: Any, least: int, dtype: DType) -> Any:
    if top < 0:
        raise ValueError("a bin's number is negative")
    return np.zeros(max(int(top) + 1, least), dtype)


@records(np.histogram, folds=True)
def _histogram(
    trace: Trace,
    a: Operand,
    bins: Operand = 10,
    range: Operand = None,
    density: Any = None,
    weights: Operand = None,
) -> tuple[Array, Array]:
    tape, x = trace.tape, as_array(trace, a)
    is_real = x.dtype.kind in "iu" or x.dtype in (np.float32, np.float64)
    if trace.is_on_gpu or not (is_real and x.shape and x.size) or type(bins) is str:
        raise Abandon("takes a histogram on a GPU, of no real numbers, or by a rule for its bins")
    terms = _weights(trace, weights, x, "f")
    if is_number(bins):
        edges = _even_edges(trace, x, trace.concrete(bins), range)
        if range is not None and not _are_faithful(trace, range, x.dtype, edges.dtype):
            raise Abandon("gives a range that its first and last edge do not hold exactly")
        places = _even_places(tape, load(trace, x, edges.dtype), edges.read(tape))
    else:
        edges = as_array(trace, bins)
        places = _places(trace, *bisection.operands(trace, edges, x))
    # A bin at each end takes what is outside, which costs less than a branch to drop it.
    count = edges.shape[0] - 1
    padded = tape.store_at(tape.full((count + 2,), 0, terms.dtype), [places], terms, "sum")
    counts = tape.slice(padded, (Span(1, count),))
    if weights is not None:
        counts = tape.cast(counts, as_array(trace, weights).dtype)
    if density:
        lower, upper = bisection.neighbours(tape, edges.read(tape))
        widths = tape.cast(tape.elementwise("subtract", upper, lower), _FLOAT)
        heights = tape.elementwise("divide", tape.cast(counts, _FLOAT), widths)
        counts = tape.elementwise("divide", heights, tape.cast(tape.total(counts, (0,)), _FLOAT))
    return Array.of(counts), edges


def _even_edges(trace: Trace, x: Array, count: Any, limits: Operand) -> Array:
    """NumPy finds them, from the two extremes if it needs any elements."""
    if not isinstance(count, int | np.integer) or not 0 < count <= _MAX_BINS:
        raise Abandon("asks for an unusual number of bins")
    tape = trace.tape
    if limits is not None and not comes_from_arrays(limits):
        return cast(Array, trace.evaluate(_edges_within, limits, count, x.dtype))
    sample = tape.full((2,), 0, x.dtype)
    if limits is None:
        extremes = tape.grouped_reduce(("min", "max"), x.read(tape), tuple(range(x.ndim)))
        sample = tape.concatenate([tape.unsqueeze(each, (0,)) for each in extremes], 0)
    arguments = [Array.of(sample), count, limits]
    edges = host.probe(
        trace, np.histogram_bin_edges, "histogram_bin_edges", arguments, {}, is_static=True
    )
    return cast(Array, edges)


def _are_faithful(trace: Trace, limits: Operand, elements: DType, edges: DType) -> bool:
    """NumPy makes the edges in the limits' own type, and compares long integers with those."""
    given = (
        [x if isinstance(x, Array) else traced_value(x) for x in limits]
        if type(limits) in (list, tuple)
        else [limits]
    )
    types = [x.dtype for x in given if isinstance(x, Array | np.generic)]
    if any(kind_of(x) == "f" and x.itemsize < edges.itemsize for x in types):
        return False
    if elements.kind == "f" or elements.itemsize < 8:
        return True
    return not comes_from_arrays(limits) and bool(trace.evaluate(_fit_floats, limits))


def _fit_floats(limits: Any) -> bool:
    return all(-(2**53) < limit < 2**53 for limit in limits)


def _edges_within(limits: Any, count: int, dtype: DType) -> Any:
    return np.histogram_bin_edges(np.empty(0, dtype), count, limits)


def _even_places(tape: Tape, x: Value, edges: Value) -> Value:
    """Counted from 1. Only an element so near an edge that rounding matters is compared with it."""
    apply, count, narrow = tape.elementwise, edges.shape[0] - 1, np.dtype(np.int32)
    (first, last), bins = bisection.ends(tape, edges), tape.scalar(count, x.dtype)
    span, one = apply("subtract", last, first), tape.scalar(1, narrow)
    position = apply("multiply", apply("divide", apply("subtract", x, first), span), bins)
    guess = apply("minimum", tape.cast(position, narrow), tape.scalar(count - 1, narrow))

    reach = apply("add", apply("absolute", first), apply("absolute", last))
    unit = apply("multiply", bins, tape.scalar(_ROUNDINGS * float(np.finfo(x.dtype).eps), x.dtype))
    doubt = apply("multiply", apply("divide", reach, span), unit)
    is_near = apply(
        "less_equal", apply("absolute", apply("subtract", position, apply("rint", position))), doubt
    )
    lower, upper = (tape.take_nearest(each, guess) for each in bisection.neighbours(tape, edges))
    is_above = apply("logical_and", apply("greater_equal", x, upper), apply("less", x, last))
    exact = tape.where(is_above, apply("add", guess, one), guess)
    exact = tape.where(apply("less", x, lower), apply("subtract", guess, one), exact)

    is_inside = apply("logical_and", apply("greater_equal", x, first), apply("less_equal", x, last))
    place = apply("where_selected", is_near, exact, guess)
    return tape.cast(
        tape.where(is_inside, apply("add", place, one), tape.scalar(0, narrow)), _INDEX
    )


def _places(trace: Trace, edges: Value, x: Value) -> Value:
    """Counted from 1. The last bin has both its edges."""
    tape, after = trace.tape, bisection.bisect(trace, edges, x, "right")
    is_last = tape.elementwise("equal", x, bisection.ends(tape, edges)[1])
    return tape.where(is_last, tape.scalar(edges.shape[0] - 1, _INDEX), after)
