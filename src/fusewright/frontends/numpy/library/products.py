"""`matmul`, `einsum`, and the products that are cases of those.

Operands are multiplied two at a time. Most pairs are a broadcast and a sum. A pair that uses each
element of both operands many times is a matrix product.
"""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.hosting.host import probe
from fusewright.frontends.numpy.library import ufuncs
from fusewright.frontends.numpy.library.operands import Operand, as_array, deliver, load, miniature
from fusewright.frontends.numpy.library.reductions import combine
from fusewright.frontends.numpy.library.registry import records, require_default
from fusewright.frontends.numpy.library.shapes import flatten
from fusewright.frontends.numpy.record.tape import Tape, Value, broadcast_shapes
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.dtypes import DType

Labels = list[Hashable]
"""A letter for each axis. Those under an ellipsis have their distance from its end instead."""

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Factor(NamedTuple):
    value: Value
    labels: Labels


@records(np.matmul)
def matmul(trace: Trace, x1: Operand, x2: Operand, out: Operand = None) -> Array:
    tape, left, right = trace.tape, as_array(trace, x1), as_array(trace, x2)
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise ValueError(f"cannot multiply matrices of shapes {left.shape} and {right.shape}")
    batch = broadcast_shapes([left.shape[:-2], right.shape[:-2]])
    shape = batch + left.shape[-2:-1] + (right.shape[-1:] if right.ndim > 1 else ())
    *loop, _ = np.matmul.resolve_dtypes((left.dtype, right.dtype, None))
    value = tape.matmul(load(trace, left, loop[0]), load(trace, right, loop[1]), shape)
    # NumPy lays each matrix out by rows, but orders the batch axes as the operands do.
    result = Array.of(value) if len(batch) < 2 else Array.as_made_by(value, np.matmul, left, right)
    return deliver(trace, result.decayed(), out)


@records(np.dot, method="dot", folds=True)
def dot(trace: Trace, a: Operand, b: Operand) -> Any:
    if not all(isinstance(x, Array) and x.ndim for x in (a, b)):
        return probe(trace, np.dot, "dot", [a, b], {}, is_static=True)
    if b.ndim <= 2 and "V" not in (a.dtype.kind, b.dtype.kind):  # `matmul` widens bfloat16.
        return Array.of(matmul(trace, a, b).read(trace.tape)).decayed()
    return _tensordot(trace, a, b, (-1, -min(b.ndim, 2))).decayed()


@records(np.inner, folds=True)
def _inner(trace: Trace, a: Operand, b: Operand) -> Array:
    if not all(isinstance(x, Array) and x.ndim for x in (a, b)):
        raise Abandon("takes an inner product of something that is not an array")
    return _tensordot(trace, a, b, (-1, -1)).decayed()


@records(np.tensordot, folds=True)
def _tensordot(trace: Trace, a: Operand, b: Operand, axes: Any = 2) -> Array:
    a, b = as_array(trace, a), as_array(trace, b)
    dtype = np.tensordot(miniature(a), miniature(b), axes).dtype
    sides = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left: Labels = list(range(a.ndim))
    right: Labels = list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(*(side if np.iterable(side) else [side] for side in sides), strict=True):
        if a.shape[i] != b.shape[j]:
            raise ValueError(f"cannot sum over axes {i} of {a.shape} and {j} of {b.shape}")
        right[j] = left[i]
    wanted = [x for x in left + right if (x in left) != (x in right)]
    return Array.of(_sum_of_products(trace, [(a, left), (b, right)], wanted, dtype))


@records(np.outer, folds=True)
def _outer(trace: Trace, a: Operand, b: Operand, out: Operand = None) -> Array:
    left, right = (flatten(trace, as_array(trace, x)) for x in (a, b))
    return ufuncs.call(trace, np.multiply, left.unsqueeze((1,)), right, out=out)


@records(np.einsum, folds=True)
def _einsum(
    trace: Trace,
    *operands: Operand,
    out: Operand = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Array:
    require_default("order", order, "K")
    tape = trace.tape
    subscripts, given = _subscripts(trace, operands)
    arrays = [as_array(trace, operand) for operand in given]
    # An optimized einsum is a series of calls, each with its own promotion and kind of result.
    if optimize and (len(arrays) != 2 or arrays[0].dtype != arrays[1].dtype):
        raise Abandon("lets NumPy choose the steps of an einsum")
    if optimize and arrays[0].dtype.kind == "V":
        raise Abandon("optimizes an einsum of bfloat16")
    options = {"dtype": dtype, "casting": casting, "optimize": optimize}
    target = {} if out is None else {"out": miniature(out)}
    result_type = np.einsum(subscripts, *map(miniature, arrays), **options, **target).dtype
    inputs, wanted = _parse(subscripts, [x.ndim for x in arrays])
    if optimize and not wanted:
        raise Abandon("optimizes an einsum whose result has no axes")
    views = list(map(_diagonal, arrays, inputs))
    if len(views) == 1 and out is None and len(views[0][1]) == len(wanted):
        view, labels = views[0]
        return view.permute(tuple(map(labels.index, wanted))) if wanted else _element(tape, view)

    loop_type = result_type if dtype is None else np.dtype(dtype)
    value = _sum_of_products(trace, views, wanted, loop_type)
    einsum = functools.partial(np.einsum, subscripts, **options)
    result = Array.of(value) if target else Array.as_made_by(value, einsum, *arrays)
    return deliver(trace, result.decayed(), out, casts=True)


def _sum_of_products(
    trace: Trace, views: list[tuple[Array, Labels]], wanted: Labels, loop_type: np.dtype[Any]
) -> Value:
    tape, working = trace.tape, DType.of(loop_type).working.numpy  # No term is rounded to 16 bits.
    extents: dict[Hashable, int] = {}
    factors = []
    for view, labels in views:
        for label, extent in zip(labels, view.shape, strict=True):
            (extents[label],) = broadcast_shapes([(extents.get(label, 1),), (extent,)])
        units = tuple(at for at, extent in enumerate(view.shape) if extent == 1)
        value = tape.squeeze(tape.cast(load(trace, view, loop_type), working), units)
        factors.append(_Factor(value, [x for at, x in enumerate(labels) if at not in units]))
    if 0 in extents.values():  # There are no terms, so an infinite factor must make no NaN.
        return tape.full(tuple(extents[label] for label in wanted), 0, loop_type)
    return tape.cast(_aligned(tape, _contract(tape, factors, wanted), wanted), loop_type)


def _element(tape: Tape, x: Array) -> Array:
    return Array.of(x.read(tape)).decayed()


def _subscripts(trace: Trace, operands: Sequence[Operand]) -> tuple[str, Sequence[Operand]]:
    """The subscripts and the arrays. They may come in turns, as in `einsum(x, [0, 1], [1])`."""
    if isinstance(operands[0], str):
        return operands[0], operands[1:]

    def spell(sublist: Operand) -> str:
        labels = trace.concrete(sublist)
        if any(label is not ... and label < 0 for label in labels):
            raise ValueError("a subscript cannot be negative")
        return "".join("..." if label is ... else _LETTERS[label] for label in labels)

    subscripts = ",".join(map(spell, operands[1::2]))
    if len(operands) % 2:
        return f"{subscripts}->{spell(operands[-1])}", operands[:-1:2]
    return subscripts, operands[::2]


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand and of the result, from subscripts that NumPy has accepted."""

    def labels_of(term: str, hidden: int) -> Labels:
        before, ellipsis, after = term.partition("...")
        return [*before, *range(hidden if ellipsis else 0, 0, -1), *after]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank - len(term.replace(".", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    return list(map(labels_of, terms, hidden)), labels_of(right, max(hidden))


def _diagonal(x: Array, labels: Labels) -> tuple[Array, Labels]:
    """A view of `x` in which no label is repeated."""
    extents = dict(zip(labels, x.shape, strict=True))
    if len(extents) == len(labels):
        return x, labels
    if tuple(map(extents.get, labels)) != x.shape:
        raise ValueError(f"the axes of {x.shape} that have one subscript differ in size")
    distinct = list(extents)
    terms = tuple((distinct.index(label),) for label in labels)
    return x.restride(terms, tuple(extents.values())), distinct


def _contract(tape: Tape, factors: list[_Factor], wanted: Labels) -> _Factor:
    def needed(pair: Sequence[int]) -> Labels:
        others = [x for at, factor in enumerate(factors) if at not in pair for x in factor.labels]
        own = [x for at in pair for x in factors[at].labels]
        return [x for x in dict.fromkeys([*wanted, *own]) if x in own and x in wanted + others]

    factors = [_summed(tape, factor, needed([at])) for at, factor in enumerate(factors)]
    while len(factors) > 1:
        # The order follows from the labels and not from the sizes, so a new size compiles nothing.
        pair = min(itertools.combinations(range(len(factors)), 2), key=lambda x: len(needed(x)))
        product = _product(tape, factors[pair[0]], factors[pair[1]], needed(pair))
        factors = [product, *(factor for at, factor in enumerate(factors) if at not in pair)]
    return factors[0]


def _product(tape: Tape, left: _Factor, right: _Factor, kept: Labels) -> _Factor:
    shared = [label for label in left.labels if label in right.labels]
    batch, depth = [x for x in shared if x in kept], [x for x in shared if x not in kept]
    rows, columns = ([x for x in side.labels if x not in shared] for side in (left, right))
    if not (depth and rows and columns and left.value.dtype.kind != "b"):
        labels = kept + depth
        product = tape.elementwise("multiply", *(_aligned(tape, x, labels) for x in (left, right)))
        return _summed(tape, _Factor(product, labels), kept)

    extents = dict(
        zip(left.labels + right.labels, left.value.shape + right.value.shape, strict=True)
    )

    def shape(*groups: Labels) -> tuple[int, ...]:
        return *(extents[x] for x in batch), *(math.prod(extents[x] for x in g) for g in groups)

    matrices = (
        tape.reshape(_aligned(tape, side, batch + one + other), shape(one, other))
        for side, one, other in ((left, rows, depth), (right, depth, columns))
    )
    product = tape.matmul(next(matrices), next(matrices), shape(rows, columns))
    return _Factor(
        tape.reshape(product, shape(*([x] for x in rows + columns))), batch + rows + columns
    )


def _summed(tape: Tape, factor: _Factor, kept: Labels) -> _Factor:
    axes = tuple(at for at, label in enumerate(factor.labels) if label not in kept)
    labels = [label for label in factor.labels if label in kept]
    return _Factor(combine(tape, "sum", factor.value, axes), labels)


def _aligned(tape: Tape, factor: _Factor, labels: Labels) -> Value:
    """The factor with an axis for each of `labels`, of size 1 where it had none."""
    order = tuple(factor.labels.index(label) for label in labels if label in factor.labels)
    missing = tuple(at for at, label in enumerate(labels) if label not in factor.labels)
    return tape.unsqueeze(tape.permute(factor.value, order), missing)
