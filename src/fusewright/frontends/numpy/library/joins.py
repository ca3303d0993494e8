"""Functions that join arrays, and those that split them."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import orders
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library.indexing import getitem, slice_axis
from fusewright.frontends.numpy.library.operands import Operand, as_array, deliver, is_number
from fusewright.frontends.numpy.library.registry import Integers, records
from fusewright.frontends.numpy.library.shapes import (
    at_least,
    expand_dims,
    flatten,
    moveaxis,
)
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.trace import Trace


def _sequence(trace: Trace, arrays: Operand) -> list[Array]:
    if isinstance(arrays, Array):
        return [
            slice_axis(arrays, 0, slice(i, i + 1)).squeeze((0,)) for i in range(arrays.shape[0])
        ]
    return [as_array(trace, item) for item in arrays]


@records(np.concatenate)
def concatenate(
    trace: Trace,
    arrays: Operand,
    axis: Any = 0,
    out: Operand = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Array:
    tape, pieces = trace.tape, _sequence(trace, arrays)
    if axis is None:
        if not isinstance(arrays, Array) and any(map(is_number, arrays)):
            raise Abandon("flattens and joins things that are not arrays")  # They promote weakly.
        pieces, axis = [flatten(trace, piece) for piece in pieces], 0
    axis = normalize_axis_index(axis, pieces[0].ndim if pieces else 0)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in pieces}) > 1:
        raise ValueError(f"cannot join shapes {[x.shape for x in pieces]} along axis {axis}")
    empties = [np.empty(0, piece.dtype) for piece in pieces]
    target: Any = None if out is None else np.empty(0, out.dtype)
    dtype = np.concatenate(empties, out=target, dtype=dtype, casting=casting).dtype
    values = [tape.cast(piece.read(tape), dtype) for piece in pieces]
    if out is not None and any(piece.storage is out.storage for piece in pieces):
        raise Abandon("joins arrays into one of them")  # NumPy copies them one after another.
    joined = Array.in_order(tape.concatenate(values, axis), orders.of_join(pieces), pieces)
    return deliver(trace, joined, out)


@records(np.stack)
def _stack(
    trace: Trace,
    arrays: Operand,
    axis: Any = 0,
    out: Operand = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Array:
    pieces = [expand_dims(trace, x, operator.index(axis)) for x in _sequence(trace, arrays)]
    return concatenate(trace, pieces, axis, out, dtype=dtype, casting=casting)


@records(np.hstack)
def _hstack(trace: Trace, tup: Operand, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    pieces = [at_least(1, x) for x in _sequence(trace, tup)]
    return concatenate(trace, pieces, int(pieces[0].ndim > 1), dtype=dtype, casting=casting)


@records(np.vstack)
def _vstack(trace: Trace, tup: Operand, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    pieces = [at_least(2, x) for x in _sequence(trace, tup)]
    return concatenate(trace, pieces, dtype=dtype, casting=casting)


@records(np.dstack)
def _dstack(trace: Trace, tup: Operand) -> Array:
    return concatenate(trace, [at_least(3, x) for x in _sequence(trace, tup)], 2)


@records(np.column_stack)
def _column_stack(trace: Trace, tup: Operand) -> Array:
    pieces = [at_least(1, x) for x in _sequence(trace, tup)]
    return concatenate(trace, [x.unsqueeze((1,)) if x.ndim == 1 else x for x in pieces], 1)


@records(np.append)
def _append(trace: Trace, arr: Operand, values: Operand, axis: Any = None) -> Array:
    return concatenate(trace, [as_array(trace, arr), as_array(trace, values)], axis)


def _are_positions(indices_or_sections: Any) -> bool:
    return type(indices_or_sections) in (list, tuple) or (
        type(indices_or_sections) is not Size and np.ndim(indices_or_sections) > 0
    )


@records(np.array_split)
def _array_split(
    trace: Trace, ary: Operand, indices_or_sections: Integers, axis: Any = 0
) -> list[Array]:
    if not isinstance(ary, Array) or ary.is_scalar:
        raise Abandon("splits something that is not an array")
    axis = normalize_axis_index(axis, ary.ndim)
    if _are_positions(indices_or_sections):
        bounds = [0, *indices_or_sections, None]
    else:
        if (count := int(indices_or_sections)) <= 0:
            raise ValueError("the number of sections must be positive")
        length, longer = divmod(ary.shape[axis], count)
        bounds = [at * length + min(at, longer) for at in range(count + 1)]
    return [slice_axis(ary, axis, slice(*pair)) for pair in itertools.pairwise(bounds)]


@records(np.split)
def _split(trace: Trace, ary: Operand, indices_or_sections: Integers, axis: Any = 0) -> list[Array]:
    pieces = _array_split(trace, ary, indices_or_sections, axis)
    if not _are_positions(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError("the axis does not divide into equal parts")
    return pieces


@records(np.hsplit)
def _hsplit(trace: Trace, ary: Operand, indices_or_sections: Integers) -> list[Array]:
    return _split(trace, ary, indices_or_sections, int(as_array(trace, ary).ndim > 1))


@records(np.vsplit)
def _vsplit(trace: Trace, ary: Operand, indices_or_sections: Integers) -> list[Array]:
    normalize_axis_index(1, as_array(trace, ary).ndim)  # A vector cannot be split into rows.
    return _split(trace, ary, indices_or_sections)


@records(np.dsplit)
def _dsplit(trace: Trace, ary: Operand, indices_or_sections: Integers) -> list[Array]:
    return _split(trace, ary, indices_or_sections, 2)


@records(np.unstack)
def _unstack(trace: Trace, x: Array, *, axis: Any = 0) -> tuple[Array, ...]:
    normalize_axis_index(axis, x.ndim)
    rows = moveaxis(trace, x, axis, 0)
    return tuple(getitem(trace, rows, position) for position in range(rows.shape[0]))
