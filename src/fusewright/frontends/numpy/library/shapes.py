"""Functions that rearrange arrays, and those that only ask about them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import orders
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library.creation import as_shape
from fusewright.frontends.numpy.library.indexing import slice_axis
from fusewright.frontends.numpy.library.operands import Operand, as_array, traced_value
from fusewright.frontends.numpy.library.registry import (
    ATTRIBUTES,
    Integers,
    records,
    require_default,
)
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.tape import Shape, broadcast_shapes
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.dtypes import Array as NDArray


def hollow(x: Array) -> NDArray:
    """A real array with the shape of `x` and elements of no size, on which to ask NumPy.

    The answer may depend on the rank, and on which sizes are 0 or 1, but on no other.
    """
    return np.empty(sizes.examples(x.shape), [])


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
    device=lambda trace, x: "cpu",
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
    x = as_array(trace, a)
    np.size(hollow(x), axis)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return math.prod(x.shape[at] for at in axes)


@records(normalize_axis_index)
def _normalize_axis_index(trace: Trace, axis: Any, ndim: Any, msg_prefix: Any = None) -> int:
    """NumPy's own Python code calls it, and it is written in C."""
    return normalize_axis_index(axis, ndim, msg_prefix)


@records(np.isscalar)
def _isscalar(trace: Trace, element: Operand) -> bool:
    return element.is_scalar if isinstance(element, Array) else np.isscalar(traced_value(element))


@records(np.may_share_memory, np.shares_memory)
def _share_memory(trace: Trace, a: Operand, b: Operand) -> bool:
    """Only where it is plain: for one array and itself, and for an array that it has made."""
    if isinstance(a, Array) and isinstance(b, Array) and not (a.is_scalar or b.is_scalar):
        one, other = a.storage, b.storage
        if a is b:
            return bool(a.size > 0)
        is_own = any(not (x.input or x.maybe_aliases) for x in (one, other))
        if one is not other and is_own:
            return False
    raise Abandon("asks whether two arrays share memory")


@records(np.result_type)
def _result_type(trace: Trace, *operands: Operand) -> np.dtype[Any]:
    return np.result_type(
        *(x.dtype if isinstance(x, Array) else trace.concrete(x) for x in operands)
    )


# Views.


def _new_shape(x: Array, shape: Any) -> Shape:
    """That of a reshape. Any negative size stands for what the others leave."""
    given = list(shape) if type(shape) in (tuple, list) else [shape]
    if Size in map(type, given):
        checked = hollow(x).reshape(sizes.examples(given)).shape
    else:
        checked = hollow(x).reshape(shape).shape
        given = list(checked if shape is None else np.array(shape, object).flat)
    new = [size if type(size) is Size else operator.index(size) for size in given]
    for axis in [axis for axis, size in enumerate(new) if size < 0]:
        int(new[axis])  # Releases of NumPy differ on any but -1.
        new[axis] = x.size // math.prod(new[:axis] + new[axis + 1 :])
    sizes.assume(math.prod(new) == x.size and sizes.examples(new) == checked)
    return tuple(sizes.extent(sizes.current(size)) for size in new)


@records(np.reshape)
def reshape(trace: Trace, a: Operand, shape: Integers, order: Any = "C") -> Array:
    require_default("order", order, "C", "F", "A")
    x = as_array(trace, a)
    order = _rows_or_columns(x) if order == "A" else order
    shape = _new_shape(x, shape)
    if order == "F" and x.shape:
        return transpose(trace, transpose(trace, x).reshape(trace.tape, shape[::-1]))
    return (x if shape else _viewable(trace, a)).reshape(trace.tape, shape)


@records(method="reshape")
def _reshape_method(trace: Trace, a: Array, *shape: Integers, order: Any = "C") -> Array:
    if not shape:
        raise TypeError("reshape takes a shape")
    return reshape(trace, a, shape[0] if len(shape) == 1 else shape, order)


@records(np.ravel, method="ravel")
def ravel(trace: Trace, a: Operand, order: Any = "C") -> Array:
    x = _read_in(trace, as_array(trace, a), order)
    if x.storage.is_layout_known and not x.is_contiguous:
        return flatten(trace, x)
    return reshape(trace, x, x.size)


@records(method="flatten")
def flatten(trace: Trace, a: Array, order: Any = "C") -> Array:
    return Array.of(trace.tape.reshape(_read_in(trace, a, order).read(trace.tape), (a.size,)))


def _read_in(trace: Trace, x: Array, order: Any) -> Array:
    """A view of `x` whose rows are read as `order=` asks."""
    require_default("order", order, "C", "F", "A", "K")
    if x.ndim < 2 or order == "C":
        return x
    if order == "K":
        _require_layout(x)
        return x.permute(orders.of_iteration(x.ndim, [x]))
    return transpose(trace, x) if order == "F" or _rows_or_columns(x) == "F" else x


def _rows_or_columns(x: Array) -> str:
    """What `order="A"` comes to."""
    _require_layout(x)
    return "F" if orders.is_fortran(x) else "C"


def _require_layout(x: Array) -> None:
    if not x.storage.is_layout_known:
        raise Abandon("reads an array in an order that depends on how it lies in memory")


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


@records(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(trace: Trace, x: Operand) -> Array:
    return swapaxes(trace, x, -1, -2)


ATTRIBUTES.update(
    T=lambda trace, x: x if x.is_scalar else transpose(trace, x),
    mT=_matrix_transpose,
)


@records(np.moveaxis)
def moveaxis(trace: Trace, a: Operand, source: Any, destination: Any) -> Array:
    x = _viewable(trace, a)
    # Extents that name their axes let NumPy say where each one goes.
    return x.permute(np.moveaxis(np.empty(range(x.ndim), []), source, destination).shape)


@records(np.rollaxis)
def _rollaxis(trace: Trace, a: Operand, axis: Any, start: Any = 0) -> Array:
    if not isinstance(a, Array) or a.is_scalar:
        raise Abandon("calls numpy.rollaxis on something that is not an array")
    return a.permute(np.rollaxis(np.empty(range(a.ndim), []), axis, start).shape)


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
def broadcast_to(trace: Trace, array: Operand, shape: Integers, subok: Any = False) -> Array:
    x = as_array(trace, array)
    shape = as_shape(shape)
    if broadcast_shapes([x.shape, shape]) != shape:
        raise ValueError(f"cannot broadcast {x.shape} to {shape}")
    return x.broadcast_to(shape)


@records(np.broadcast_arrays)
def broadcast_arrays(trace: Trace, *args: Operand, subok: Any = False) -> tuple[Array, ...]:
    arrays = [as_array(trace, x) for x in args]
    shape = broadcast_shapes([(), *(x.shape for x in arrays)])
    return tuple(x if x.shape == shape else x.broadcast_to(shape, is_writable=True) for x in arrays)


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


@records(np.rot90)
def _rot90(trace: Trace, m: Operand, k: Any = 1, axes: Any = (0, 1)) -> Array:
    x, turns = as_array(trace, m), operator.index(k) % 4
    np.rot90(hollow(x), turns, axes)
    flipped = flip(trace, x, ((), axes[1], tuple(axes), axes[0])[turns])
    return swapaxes(trace, flipped, *axes) if turns % 2 else flipped


def at_least(rank: int, x: Array) -> Array:
    if x.ndim >= rank:
        return x
    return x.unsqueeze((*range(min(rank, 2) - x.ndim), *range(2, rank)))


def _register_at_least(rank: int, function: Any) -> None:
    @records(function)
    def record(trace: Trace, *arys: Operand) -> Array | tuple[Array, ...]:
        arrays = tuple(at_least(rank, as_array(trace, x)) for x in arys)
        return arrays[0] if len(arrays) == 1 else arrays


_register_at_least(1, np.atleast_1d)
_register_at_least(2, np.atleast_2d)
_register_at_least(3, np.atleast_3d)


@records(sliding_window_view)
def _sliding_window_view(
    trace: Trace, x: Operand, window_shape: Integers, axis: Any = None, *, writeable: Any = False
) -> Array:
    view = as_array(trace, x)
    widths = as_shape(window_shape)
    sliding_window_view(hollow(view), sizes.examples(widths), axis)
    given = range(view.ndim) if axis is None else axis
    axes = normalize_axis_tuple(given, view.ndim, allow_duplicate=True)
    for at, width in zip(axes, widths, strict=True):
        terms = tuple((at, view.ndim) if other == at else (other,) for other in range(view.ndim))
        sizes.assume(view.shape[at] >= width)
        count = sizes.extent(view.shape[at] - width + 1)
        starts = (count if other == at else n for other, n in enumerate(view.shape))
        view = view.restride(terms, (*starts, width))
    return view if writeable else view.broadcast_to(view.shape)
