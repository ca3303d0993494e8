"""Linear filters: `np.convolve`, `convolve2d`, and those of `scipy.ndimage`.

Each pads a copy of the array, and takes a dot product with every window of that. A call that is
unusual in any way is abandoned, and so becomes a host op, which also raises what there is to raise.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright.frontends.common.context import Context
from fusewright.frontends.common.convolution import filtered
from fusewright.frontends.common.terms import Term
from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library.operands import (
    Operand,
    as_array,
    comes_from_arrays,
    load,
    traced_value,
)
from fusewright.frontends.numpy.library.registry import Integers, records, records_by_name
from fusewright.frontends.numpy.library.repeats import pad_with_copies
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir import TensorView
from fusewright.ir.core.dtypes import Array as NDArray

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)

# As `np.pad` names them.
_EDGES = {
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "mirror": "reflect",
    "nearest": "edge",
}
_BOUNDARIES = {"fill": "constant", "symm": "symmetric", "wrap": "wrap"}

_FEW_TAPS = 4

_MAX_BOX = 32
"""SciPy's box filter keeps a running sum, so its time does not grow with the size."""

_MAX_COLOURS = 4
"""Along a last axis so short, windows leave no run to fill a vector with."""

_MAX_FOOTPRINT = 400
"""SciPy skips the weights that are 0, and a large footprint may have few others."""


def _require(is_usual: object) -> None:
    if not is_usual:
        raise Abandon("filters an array in a way that has no kernel")


def _array(trace: Trace, x: Operand, rank: int | None = None) -> Array:
    _require(not trace.is_on_gpu and (isinstance(x, Array) or type(x) in (list, tuple)))
    array = as_array(trace, x)
    _require(array.ndim and rank in (None, array.ndim) and 0 not in array.shape)
    _require(array.dtype.kind in "biuf")
    return array


def _named(table: dict[str, str], name: object) -> str:
    _require(type(name) is str and name in table)
    return table[str(name)]


def _fill(trace: Trace, number: Operand, dtype: np.dtype[Any]) -> Value:
    _require(type(traced_value(number)) in (int, float) and not comes_from_arrays(number))
    return load(trace, number, dtype)


def _flipped(tape: Tape, x: Value) -> Value:
    return tape.slice(x, tuple(Span(0, extent).reversed() for extent in x.shape))


def _forbid_nonfinite(tape: Tape, x: Value) -> None:
    """The call is then made again, uncompiled."""
    if x.dtype.kind == "f":
        tape.forbid(tape.elementwise("logical_not", tape.elementwise("isfinite", x)))


def _windowed_dots(x: TensorView, weights: TensorView, counts: Sequence[Any]) -> TensorView:
    context = Context(x.fusion)
    return filtered(Term(context, x), Term(context, weights), counts).tensor


def _correlated(
    trace: Trace, x: Value, weights: Value, widths: Sequence[tuple[int, int]], edge: str | Value
) -> Value:
    """The `edge` is a mode of `np.pad`, or the number to pad with."""
    tape, whole = trace.tape, x
    if isinstance(edge, Value):
        whole = tape.pad(x, widths, edge) if any(map(any, widths)) else x
    else:
        for axis, pair in enumerate(widths):
            _require(all(width < x.shape[axis] for width in pair))
            whole = pad_with_copies(trace, whole, axis, *pair, edge)
    # A vector's two edges cost less to test for than a copy, if the taps are few.
    is_slight = isinstance(edge, Value) and len(x.shape) == 1 and weights.shape[0] <= _FEW_TAPS
    if whole.ref >= 0 and not is_slight:
        whole = tape.segment_boundary(whole)
    shape = tuple(sizes.extent(n - m + 1) for n, m in zip(whole.shape, weights.shape, strict=True))
    operands = whole, tape.segment_boundary(weights), tuple(map(tape.extent, shape))
    return tape.record(shape, x.dtype, _windowed_dots, *operands)


# Signals, whose arithmetic is in the type of the result.


def _operands(trace: Trace, x: Array, weights: Array) -> tuple[Value, Value]:
    dtype = np.result_type(x.dtype, weights.dtype)
    _require(dtype.kind in "iu" or dtype in (_SINGLE, _DOUBLE))
    _require(all(map(operator.ge, x.shape, weights.shape)))
    return load(trace, x, dtype), load(trace, weights, dtype)


def _widths(shape: Sequence[int], mode: Any, leans_back: bool) -> list[tuple[int, int]]:
    """If a window of an even size `leans_back`, it has more taps before its centre than after."""
    _require(type(mode) is str and mode in ("full", "same", "valid"))
    if mode != "same":
        return [(size - 1, size - 1) if mode == "full" else (0, 0) for size in shape]
    halves = [(size // 2, (size - 1) // 2) for size in shape]
    return halves if leans_back else [(less, more) for more, less in halves]


def _along_vector(trace: Trace, a: Array, v: Array, mode: Any, flips: bool) -> Array:
    tape = trace.tape
    # A long window leaves BLAS nothing to lose, and much of its way would be over the padding.
    _require(a.shape[0] >= 2 * v.shape[0])
    x, weights = _operands(trace, a, v)
    widths = _widths(v.shape, mode, leans_back=True)
    if mode != "valid":  # NumPy has no terms for the padding, so they have to be 0.
        _forbid_nonfinite(tape, weights)
    weights = _flipped(tape, weights) if flips else weights
    return Array.of(_correlated(trace, x, weights, widths, _fill(trace, 0, x.dtype)))


@records(np.correlate, folds=True)
def _np_correlate(trace: Trace, a: Operand, v: Operand, mode: Any = "valid") -> Array:
    return _along_vector(trace, _array(trace, a, 1), _array(trace, v, 1), mode, flips=False)


@records(np.convolve, folds=True)
def _np_convolve(trace: Trace, a: Operand, v: Operand, mode: Any = "full") -> Array:
    a, v = _array(trace, a, 1), _array(trace, v, 1)
    a, v = (a, v) if a.shape[0] >= v.shape[0] else (v, a)
    return _along_vector(trace, a, v, mode, flips=True)


def _over_matrix(
    flips: bool, trace: Trace, in1: Operand, in2: Operand, mode: Any, boundary: Any, fill: Operand
) -> Array:
    x, weights = _operands(trace, _array(trace, in1, 2), _array(trace, in2, 2))
    edge, widths = _named(_BOUNDARIES, boundary), _widths(weights.shape, mode, leans_back=flips)
    if x.dtype != _DOUBLE:  # SciPy has its own way to narrow a number.
        _require(not comes_from_arrays(fill) and type(fill := trace.concrete(fill)) in (int, float))
        _require(fill == 0)
    number = _fill(trace, fill, x.dtype)
    weights = _flipped(trace.tape, weights) if flips else weights
    return Array.of(_correlated(trace, x, weights, widths, number if edge == "constant" else edge))


@records_by_name("scipy.signal", "convolve2d")
def _convolve2d(
    trace: Trace,
    in1: Operand,
    in2: Operand,
    mode: Any = "full",
    boundary: Any = "fill",
    fillvalue: Operand = 0,
) -> Array:
    return _over_matrix(True, trace, in1, in2, mode, boundary, fillvalue)


@records_by_name("scipy.signal", "correlate2d")
def _correlate2d(
    trace: Trace,
    in1: Operand,
    in2: Operand,
    mode: Any = "full",
    boundary: Any = "fill",
    fillvalue: Operand = 0,
) -> Array:
    return _over_matrix(False, trace, in1, in2, mode, boundary, fillvalue)


# Images. Each pass works in float64, and is rounded to the image's type.


def _image(trace: Trace, x: Operand, output: Operand) -> Value:
    """An integer result is truncated, so the last bit of a sum would show."""
    image = _array(trace, x)
    _require(output is None and image.dtype in (_SINGLE, _DOUBLE))
    return image.read(trace.tape)


def _axis(x: Value, axis: Any) -> int:
    _require(type(axis) is int and -len(x.shape) <= axis < len(x.shape))
    return int(axis) % len(x.shape)


def _axes(x: Value, axes: Any) -> list[int]:
    given = range(len(x.shape)) if axes is None else axes if type(axes) in (list, tuple) else [axes]
    found = [_axis(x, axis) for axis in given]
    _require(found and found == sorted(set(found)))
    return found


def _each(option: Any, count: int) -> list[Any]:
    options = list(option) if type(option) in (list, tuple) else [option] * count
    _require(len(options) == count)
    return options


def _pass(
    trace: Trace, x: Value, weights: Value, origins: Sequence[Any], mode: Any, cval: Operand
) -> Value:
    """In float64. The `weights` have the rank of `x`."""
    _require(all(type(origin) is int for origin in origins))
    pairs = zip(weights.shape, origins, strict=True)
    widths = [(size // 2 + origin, (size - 1) // 2 - origin) for size, origin in pairs]
    _require(all(width >= 0 for pair in widths for width in pair))
    edge, number = _named(_EDGES, mode), _fill(trace, cval, _DOUBLE)
    x = trace.tape.cast(x, _DOUBLE)
    return _correlated(trace, x, weights, widths, number if edge == "constant" else edge)


def _line_pass(
    trace: Trace, x: Value, weights: Value, axis: int, mode: Any, cval: Operand, origin: Any = 0
) -> Value:
    others = tuple(at for at in range(len(x.shape)) if at != axis)
    origins = [origin if at == axis else 0 for at in range(len(x.shape))]
    return _pass(trace, x, trace.tape.unsqueeze(weights, others), origins, mode, cval)


def _along_axis(trace: Trace, x: Value, weights: Operand, *options: Any) -> Value:
    line = load(trace, _array(trace, weights, 1), _DOUBLE)
    trace.samples.test_assertions()
    _require(not _is_rounded_slope(trace.samples.of([line])[0]))
    return trace.tape.cast(_line_pass(trace, x, line, *options), x.dtype)


def _is_rounded_slope(weights: NDArray) -> bool:
    """SciPy subtracts what lies under opposite weights first, so a flat stretch gives just 0."""
    is_odd = len(weights) % 2 and np.allclose(weights, -weights[::-1], 0, np.finfo(float).eps)
    return bool(is_odd) and abs(weights).tolist() not in ([0], [1, 0, 1], [0.5, 0, 0.5])


def _mirrored(origin: Any, size: int) -> int:
    """The origin of the correlation that is this convolution."""
    _require(type(origin) is int)
    return int(-origin - (size % 2 == 0))


@records_by_name("scipy.ndimage", "correlate1d")
def _correlate1d(
    trace: Trace,
    input: Operand,
    weights: Operand,
    axis: Any = -1,
    output: Operand = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    origin: Any = 0,
) -> Array:
    x = _image(trace, input, output)
    return Array.of(_along_axis(trace, x, weights, _axis(x, axis), mode, cval, origin))


@records_by_name("scipy.ndimage", "convolve1d")
def _convolve1d(
    trace: Trace,
    input: Operand,
    weights: Operand,
    axis: Any = -1,
    output: Operand = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    origin: Any = 0,
) -> Array:
    line = Array.of(_flipped(trace.tape, _array(trace, weights, 1).read(trace.tape)))
    origin = _mirrored(origin, line.shape[0])
    return _correlate1d(trace, input, line, axis, output, mode, cval, origin)


def _over_footprint(
    trace: Trace, x: Value, weights: Value, origins: Sequence[Any], mode: Any, cval: Operand
) -> Array:
    """SciPy leaves out a weight that is tiny or NaN, and so whatever lies under it."""
    tape = trace.tape
    _require(math.prod(weights.shape) <= _MAX_FOOTPRINT)
    _require(weights.shape[-1] == 1 or x.shape[-1] > _MAX_COLOURS)
    least = tape.scalar(float(np.finfo(float).eps), _DOUBLE)
    counts = tape.elementwise("greater", tape.elementwise("absolute", weights), least)
    weights = tape.where(counts, weights, tape.scalar(0.0, _DOUBLE))
    total = _pass(trace, x, weights, origins, mode, cval)
    _forbid_nonfinite(tape, total)
    return Array.of(tape.cast(total, x.dtype))


@records_by_name("scipy.ndimage", "correlate")
def _correlate(
    trace: Trace,
    input: Operand,
    weights: Operand,
    output: Operand = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    origin: Any = 0,
) -> Array:
    x = _image(trace, input, output)
    footprint = load(trace, _array(trace, weights, len(x.shape)), _DOUBLE)
    return _over_footprint(trace, x, footprint, _each(origin, len(x.shape)), mode, cval)


@records_by_name("scipy.ndimage", "convolve")
def _convolve(
    trace: Trace,
    input: Operand,
    weights: Operand,
    output: Operand = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    origin: Any = 0,
) -> Array:
    x = _image(trace, input, output)
    footprint = load(trace, _array(trace, weights, len(x.shape)), _DOUBLE)
    origins = list(map(_mirrored, _each(origin, len(x.shape)), footprint.shape))
    return _over_footprint(trace, x, _flipped(trace.tape, footprint), origins, mode, cval)


def _bell(sigma: float, order: int, truncate: float, radius: int | None) -> NDArray:
    """The weights that take a derivative of a Gaussian blur, through a Hermite polynomial."""
    reach = int(truncate * sigma + 0.5) if radius is None else radius
    places = np.arange(-reach, reach + 1) / sigma
    bell = np.exp(-0.5 * places**2)
    slope = np.polynomial.hermite_e.hermeval(places, [0] * order + [1]) / sigma**order
    weights: NDArray = bell / bell.sum() * slope
    return weights


def _is_positive(trace: Trace, number: Operand) -> bool:
    """By enough for SciPy to blur with it."""
    _require(not comes_from_arrays(number))
    _require(type(traced_value(number)) in (int, float, np.float64, np.int64))
    return bool(trace.evaluate(operator.gt, number, 1e-15))


def _blurred(
    trace: Trace, x: Value, axis: int, sigma: Operand, order: Any, radius: Any, *options: Any
) -> Value:
    mode, cval, truncate = options
    _require(_is_positive(trace, sigma) and _is_positive(trace, truncate))
    _require(all(type(n) is int and n >= 0 for n in (order, 0 if radius is None else radius)))
    weights = trace.evaluate(_bell, sigma, order, truncate, radius)
    return _along_axis(trace, x, weights, axis, mode, cval)


@records_by_name("scipy.ndimage", "gaussian_filter1d")
def _gaussian_filter1d(
    trace: Trace,
    input: Operand,
    sigma: Operand,
    axis: Any = -1,
    order: Any = 0,
    output: Operand = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    truncate: Operand = 4.0,
    *,
    radius: Any = None,
) -> Array:
    x = _image(trace, input, output)
    return Array.of(_blurred(trace, x, _axis(x, axis), sigma, order, radius, mode, cval, truncate))


@records_by_name("scipy.ndimage", "gaussian_filter")
def _gaussian_filter(
    trace: Trace,
    input: Operand,
    sigma: Operand,
    order: Any = 0,
    output: Operand = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    truncate: Operand = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    x = _image(trace, input, output)
    axes = _axes(x, axes)
    columns = (_each(option, len(axes)) for option in (sigma, order, radius, mode))
    for axis, width, *options in zip(axes, *columns, strict=True):
        if _is_positive(trace, width):
            x = _blurred(trace, x, axis, width, *options, cval, truncate)
    return Array.of(x)


def _averaged(
    trace: Trace, x: Value, axis: int, size: Any, origin: Any, mode: Any, cval: Operand
) -> Value:
    """In SciPy's running sum, an infinity or a NaN spoils the rest of its line."""
    tape = trace.tape
    _require(type(size) in (int, sizes.Size) and 0 < size <= _MAX_BOX)
    ones = tape.full((sizes.extent(size),), 1.0, _DOUBLE)
    total = _line_pass(trace, x, ones, axis, mode, cval, origin)
    _forbid_nonfinite(tape, total)
    return tape.cast(tape.elementwise("divide", total, tape.scalar(size, _DOUBLE)), x.dtype)


@records_by_name("scipy.ndimage", "uniform_filter1d")
def _uniform_filter1d(
    trace: Trace,
    input: Operand,
    size: Integers,
    axis: Any = -1,
    output: Operand = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    origin: Any = 0,
) -> Array:
    x = _image(trace, input, output)
    return Array.of(_averaged(trace, x, _axis(x, axis), size, origin, mode, cval))


@records_by_name("scipy.ndimage", "uniform_filter")
def _uniform_filter(
    trace: Trace,
    input: Operand,
    size: Integers = 3,
    output: Operand = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    x = _image(trace, input, output)
    axes = _axes(x, axes)
    columns = (_each(option, len(axes)) for option in (size, origin, mode))
    for axis, length, shift, edge in zip(axes, *columns, strict=True):
        _require(type(length) in (int, sizes.Size))
        if length > 1:
            x = _averaged(trace, x, axis, length, shift, edge, cval)
    return Array.of(x)


def _edge_filter(centre: float) -> Any:
    """A difference along one axis, which is then smoothed along the others."""

    def record(
        trace: Trace,
        input: Operand,
        axis: Any = -1,
        output: Operand = None,
        mode: Any = "reflect",
        cval: Operand = 0.0,
    ) -> Array:
        x = _image(trace, input, output)
        axis, modes = _axis(x, axis), _each(mode, len(x.shape))
        for at in sorted(range(len(x.shape)), key=lambda at: at != axis):
            weights = (-1.0, 0.0, 1.0) if at == axis else (1.0, centre, 1.0)
            x = _along_axis(trace, x, weights, at, modes[at], cval)
        return Array.of(x)

    return record


@records_by_name("scipy.ndimage", "laplace")
def _laplace(
    trace: Trace,
    input: Operand,
    output: Operand = None,
    mode: Any = "reflect",
    cval: Operand = 0.0,
    *,
    axes: Any = None,
) -> Array:
    x = _image(trace, input, output)
    axes = _axes(x, axes)
    pairs = zip(axes, _each(mode, len(axes)), strict=True)
    curves = [_along_axis(trace, x, (1.0, -2.0, 1.0), axis, edge, cval) for axis, edge in pairs]
    return Array.of(functools.reduce(functools.partial(trace.tape.elementwise, "add"), curves))


records_by_name("scipy.ndimage", "prewitt")(_edge_filter(1.0))
records_by_name("scipy.ndimage", "sobel")(_edge_filter(2.0))
