"""Functions that rearrange, join or split arrays, and those that only ask about them."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import Array
from fusewright.frontends.numpy.library import host
from fusewright.frontends.numpy.library.indexing import slice_axis
from fusewright.frontends.numpy.library.operands import Operand, as_array, example
from fusewright.frontends.numpy.library.registry import ATTRIBUTES, records, require_default
from fusewright.frontends.numpy.trace import Trace
from fusewright.ir.dtypes import Array as NDArray


def hollow(x: Array) -> NDArray:
    """A real array with the shape of `x` and elements of no size, on which to ask NumPy."""
    return np.empty(x.shape, [])


def _viewable(trace: Trace, a: Operand) -> Array:
    """For the functions that give a scalar back as a scalar."""
    x = as_array(trace, a)
    if x is not a and not x.shape:
        raise Abandon("rearranges a scalar")
    return x


# Questions.

ATTRIBUTES.update(
    shape=lambda trace, x: x.shape,
    ndim=lambda trace, x: x.ndim,
    size=lambda trace, x: x.size,
    dtype=lambda trace, x: x.dtype,
    itemsize=lambda trace, x: x.dtype.itemsize,
    nbytes=lambda trace, x: x.size * x.dtype.itemsize,
)


@records(np.shape)
def _shape(trace: Trace, a: Operand) -> tuple[int, ...]:
    return as_array(trace, a).shape


@records(np.ndim)
def _ndim(trace: Trace, a: Operand) -> int:
    return as_array(trace, a).ndim


@records(np.size)
def _size(trace: Trace, a: Operand, axis: Any = None) -> int:
    return np.size(hollow(as_array(trace, a)), axis)


@records(np.isscalar)
def _isscalar(trace: Trace, element: Operand) -> bool:
    return element.is_scalar if isinstance(element, Array) else np.isscalar(example(element))


@records(np.result_type)
def _result_type(trace: Trace, *operands: Operand) -> np.dtype[Any]:
    return np.result_type(
        *(x.dtype if isinstance(x, Array) else trace.concrete(x) for x in operands)
    )


# Views.


@records(np.reshape)
def reshape(trace: Trace, a: Operand, shape: Any, order: Any = "C") -> Array:
    require_default("order", order, "C")
    x = as_array(trace, a)
    shape = hollow(x).reshape(shape).shape
    return (x if shape else _viewable(trace, a)).reshape(trace.tape, shape)


@records(method="reshape")
def _reshape_method(trace: Trace, a: Array, *shape: Any, order: Any = "C") -> Array:
    return reshape(trace, a, hollow(a).reshape(*shape).shape, order)


@records(np.ravel, method="ravel")
def ravel(trace: Trace, a: Operand, order: Any = "C") -> Array:
    x = as_array(trace, a)
    if x.storage.is_layout_known and not x.is_contiguous:
        return flatten(trace, x, order)
    return reshape(trace, x, x.size, order)


@records(method="flatten")
def flatten(trace: Trace, a: Array, order: Any = "C") -> Array:
    require_default("order", order, "C")
    return Array.of(trace.tape.reshape(a.read(trace.tape), (a.size,)))


@records(np.transpose)
def transpose(trace: Trace, a: Operand, axes: Any = None) -> Array:
    x = _viewable(trace, a)
    if axes is None:
        return x.permute(tuple(reversed(range(x.ndim))))
    hollow(x).transpose(axes)
    return x.permute(normalize_axis_tuple(axes, x.ndim))


@records(method="transpose")
def _transpose_method(trace: Trace, a: Array, *axes: Any) -> Array:
    return transpose(trace, a, axes[0] if len(axes) == 1 else axes or None)


@records(np.swapaxes, method="swapaxes")
def swapaxes(trace: Trace, a: Operand, axis1: Any, axis2: Any) -> Array:
    x = as_array(trace, a)
    first, second = (normalize_axis_index(axis, x.ndim) for axis in (axis1, axis2))
    return x.permute(tuple({first: second, second: first}.get(a, a) for a in range(x.ndim)))


ATTRIBUTES.update(
    T=lambda trace, x: x if x.is_scalar else transpose(trace, x),
    mT=lambda trace, x: swapaxes(trace, x, -1, -2),
)


@records(np.moveaxis)
def moveaxis(trace: Trace, a: Operand, source: Any, destination: Any) -> Array:
    x = _viewable(trace, a)
    # Extents that name their axes let NumPy say where each one goes.
    return x.permute(np.moveaxis(np.empty(range(x.ndim), []), source, destination).shape)


@records(np.squeeze, method="squeeze")
def squeeze(trace: Trace, a: Operand, axis: Any = None) -> Array:
    x = _viewable(trace, a)
    if hollow(x).squeeze(axis).ndim == x.ndim:
        return x if axis is None else x.slice((None,) * x.ndim)
    if axis is None:
        axis = [index for index, extent in enumerate(x.shape) if extent == 1]
    return x.squeeze(tuple(sorted(normalize_axis_tuple(axis, x.ndim))))


@records(np.expand_dims)
def expand_dims(trace: Trace, a: Operand, axis: Any) -> Array:
    x = as_array(trace, a)
    rank = np.expand_dims(hollow(x), axis).ndim
    return x.unsqueeze(tuple(sorted(normalize_axis_tuple(axis, rank))))


@records(np.broadcast_to)
def broadcast_to(trace: Trace, array: Operand, shape: Any) -> Array:
    x = as_array(trace, array)
    return x.broadcast_to(np.broadcast_to(hollow(x), shape).shape)


@records(np.flip)
def flip(trace: Trace, m: Operand, axis: Any = None) -> Array:
    x = as_array(trace, m)
    if not x.shape:
        raise Abandon("flips an array that has no axes")
    x = x.slice((None,) * x.ndim)
    for flipped in range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim):
        x = slice_axis(x, flipped, slice(None, None, -1))
    return x


@records(np.flipud)
def _flipud(trace: Trace, m: Operand) -> Array:
    return flip(trace, m, 0)


@records(np.fliplr)
def _fliplr(trace: Trace, m: Operand) -> Array:
    return flip(trace, m, 1)


@records(np.atleast_1d)
def atleast_1d(trace: Trace, array: Operand) -> Array:
    x = as_array(trace, array)
    return x if x.ndim else x.unsqueeze((0,))


@records(np.atleast_2d)
def atleast_2d(trace: Trace, array: Operand) -> Array:
    x = as_array(trace, array)
    return x if x.ndim >= 2 else x.unsqueeze(tuple(range(2 - x.ndim)))


@records(np.array_split)
def array_split(trace: Trace, ary: Operand, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    if not isinstance(ary, Array) or ary.is_scalar:
        raise Abandon("splits something that is not an array")
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        bounds = [0, *indices_or_sections, None]
    else:
        pieces = np.array_split(hollow(ary), indices_or_sections, axis)
        bounds = [0, *itertools.accumulate(piece.shape[axis] for piece in pieces)]
    return [slice_axis(ary, axis, slice(*pair)) for pair in itertools.pairwise(bounds)]


@records(np.split)
def split(trace: Trace, ary: Operand, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    pieces = array_split(trace, ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError("the axis does not divide into equal parts")
    return pieces


# Joins.


def _sequence(trace: Trace, arrays: Operand) -> list[Array]:
    if isinstance(arrays, Array):
        return [
            slice_axis(arrays, 0, slice(i, i + 1)).squeeze((0,)) for i in range(arrays.shape[0])
        ]
    return [as_array(trace, item) for item in arrays]


@records(np.concatenate)
def concatenate(trace: Trace, arrays: Operand, axis: Any = 0, *, dtype: Any = None) -> Array:
    tape, pieces = trace.tape, _sequence(trace, arrays)
    if axis is None:
        if not all(isinstance(item, Array) for item in _as_list(arrays)):
            raise Abandon("flattens and joins things that are not arrays")  # They promote weakly.
        pieces, axis = [flatten(trace, piece) for piece in pieces], 0
    axis = normalize_axis_index(axis, pieces[0].ndim if pieces else 0)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in pieces}) > 1:
        raise ValueError(f"cannot join shapes {[x.shape for x in pieces]} along axis {axis}")
    dtype = np.concatenate([np.empty(0, piece.dtype) for piece in pieces], dtype=dtype).dtype
    values = [tape.cast(piece.read(tape), dtype) for piece in pieces]
    return Array.of(tape.concatenate(values, axis), pieces)


def _as_list(arrays: Operand) -> list[Operand]:
    return [arrays] if isinstance(arrays, Array) else list(arrays)


@records(np.stack)
def stack(trace: Trace, arrays: Operand, axis: Any = 0, *, dtype: Any = None) -> Array:
    pieces = [expand_dims(trace, x, operator.index(axis)) for x in _sequence(trace, arrays)]
    joined = concatenate(trace, pieces, axis, dtype=dtype)
    joined.storage.is_layout_known &= joined.ndim < 3  # NumPy orders axes of size 1 as it likes.
    return joined


@records(np.hstack)
def hstack(trace: Trace, tup: Operand, *, dtype: Any = None) -> Array:
    pieces = [atleast_1d(trace, x) for x in _sequence(trace, tup)]
    return concatenate(trace, pieces, 0 if pieces[0].ndim == 1 else 1, dtype=dtype)


@records(np.vstack)
def vstack(trace: Trace, tup: Operand, *, dtype: Any = None) -> Array:
    return concatenate(trace, [atleast_2d(trace, x) for x in _sequence(trace, tup)], dtype=dtype)


@records(np.column_stack)
def _column_stack(trace: Trace, tup: Operand) -> Array:
    pieces = [atleast_1d(trace, x) for x in _sequence(trace, tup)]
    return concatenate(trace, [x.unsqueeze((1,)) if x.ndim == 1 else x for x in pieces], 1)


@records(np.pad)
def pad(
    trace: Trace,
    array: Operand,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
) -> Any:
    tape, x = trace.tape, as_array(trace, array)
    widths = np.asarray(pad_width)
    if not x.shape or widths.ndim > 2:
        raise Abandon("pads a scalar, or by widths in an unusual form")
    if widths.dtype.kind != "i" or (widths < 0).any():
        raise ValueError("the widths must be integers, and not negative")
    pairs = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    if mode != "constant":
        require_default("constant_values", constant_values, 0)
        return host.probe(trace, np.pad, "pad", [x, pairs, mode], {})
    if np.ndim(constant_values):
        return host.probe(trace, np.pad, "pad", [x, pairs], {"constant_values": constant_values})
    fill = np.pad(np.empty(0, x.dtype), (1, 0), constant_values=constant_values).item()
    padded = tape.pad(x.read(tape), pairs, tape.scalar(fill, x.dtype))
    return Array.of(padded, is_known=x.storage.is_layout_known and x.is_contiguous)
