"""`np.r_`, `np.c_` and `np.block`, which join arrays and numbers of mixed ranks."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import orders
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.hosting import host, host_functions  # noqa: F401  It hosts `r_`.
from fusewright.frontends.numpy.library.creation import array
from fusewright.frontends.numpy.library.joins import concatenate
from fusewright.frontends.numpy.library.operands import (
    Operand,
    as_array,
    as_operand,
    common_type,
    fits,
    load,
    traced_value,
)
from fusewright.frontends.numpy.library.registry import FUNCTIONS, SUBSCRIPTS, records
from fusewright.frontends.numpy.record.trace import Trace

_MAX_PIECES = 32
_INT = np.dtype(np.int64)
_MAX_NESTED_SIZE = 2**19  # With more elements for each level of lists, NumPy fills one new array.


def _require_few(trace: Trace, pieces: list[Operand]) -> None:
    if not 0 < len(pieces) <= _MAX_PIECES or trace.is_on_gpu:
        raise Abandon("joins many pieces, none at all, or some on a GPU")


def _with_rank(x: Array, rank: int) -> Array:
    return x.unsqueeze(tuple(range(rank - x.ndim))) if x.ndim < rank else x


def _piece(trace: Trace, item: Operand) -> Operand:
    if type(item) is not slice:
        return as_operand(trace, item)
    bounds = 0 if item.start is None else item.start, item.stop, item.step
    if item.stop is None or any(np.iscomplexobj(traced_value(x)) for x in bounds):
        raise Abandon("joins a range that has no end, or that has a complex step")
    return FUNCTIONS[id(np.arange)](trace, *bounds)


def _join(trace: Trace, key: Operand, *, as_columns: bool) -> Array:
    items = list(key) if type(key) is tuple else [key]
    _require_few(trace, items)
    operands = [_piece(trace, item) for item in items]
    if not all(fits(x, _INT) for x in operands):
        raise Abandon("joins an integer of more than 64 bits")
    dtype, tape, pieces = common_type(*operands), trace.tape, []
    for x in operands:
        x = x if isinstance(x, Array) else Array.of(tape.tensor(load(trace, x, dtype)))
        x = _with_rank(array(trace, x, dtype, copy=None), 1)
        pieces.append(x.unsqueeze((1,)) if as_columns and x.ndim == 1 else x)
    return concatenate(trace, pieces, -1 if as_columns else 0)


def _register_join(maker: Any, as_columns: bool) -> None:
    fused = functools.partial(_join, as_columns=as_columns)
    SUBSCRIPTS[id(maker)] = functools.wraps(_join)(host.preferring(fused, SUBSCRIPTS[id(maker)]))


_register_join(np.r_, as_columns=False)
_register_join(np.c_, as_columns=True)


def _leaves(tree: Operand, depth: int = 0) -> list[tuple[Operand, int]]:
    if type(tree) is tuple or (type(tree) is list and not tree):
        raise Abandon("arranges blocks in a tuple, or in an empty list")
    if type(tree) is not list:
        return [(tree, depth)]
    return [leaf for item in tree for leaf in _leaves(item, depth + 1)]


@records(np.block, folds=True)
def _block(trace: Trace, arrays: Operand) -> Array:
    leaves = _leaves(arrays)
    _require_few(trace, leaves)
    depth = leaves[0][1]
    if not depth or any(level != depth for _, level in leaves):
        raise Abandon("arranges blocks in no list, or in lists of several depths")
    blocks = [as_array(trace, as_operand(trace, leaf)) for leaf, _ in leaves]
    rank = max(depth, *(x.ndim for x in blocks))
    is_filled = depth * sum(x.size for x in blocks) > _MAX_NESTED_SIZE
    dtype = common_type(*blocks) if is_filled else None
    remaining = (_with_rank(array(trace, x, dtype, copy=None), rank) for x in blocks)

    def joined(tree: Operand, axis: int) -> Array:
        if not axis:
            return next(remaining)
        return concatenate(trace, [joined(item, axis + 1) for item in tree], axis)

    result = joined(arrays, -depth)
    if not is_filled:
        return result
    by_rows, by_columns = (
        all(orders.is_dense(x, order(x.ndim)) for x in blocks)
        for order in (orders.by_rows, orders.by_columns)
    )
    order = orders.by_columns(rank) if by_columns and not by_rows else None
    return Array.in_order(result.read(trace.tape), order, blocks)
