"""The ways to reduce an axis. Each is a tuple of states, with an identity and a combine step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from fusewright.ir.core.dtypes import Array, Constant, DType
from fusewright.ir.op_table import OPS
from fusewright.ir.op_table.builder import V


class Arithmetic(Protocol[V]):
    """What a combine step is written in."""

    def apply(self, name: str, *operands: V) -> V:
        """A row of the op table."""

    def constant(self, number: Constant, dtype: DType) -> V: ...

    def convert(self, value: V, dtype: DType) -> V: ...


class Search(NamedTuple):
    """How a reducer that is given its elements in order can pass over most of them."""

    extreme: Reducer
    """That of the values alone."""
    ties_or_loses: str
    """The op that says so of an element and the first state. The element then changes nothing."""
    best: Callable[[DType], Constant]
    """Once the first state is this, or a NaN, no element changes anything."""


@dataclass(frozen=True, slots=True, eq=False)
class Reducer:
    """An associative and commutative step from two tuples of states to one.

    An element is such a tuple too, so partial results are reduced just as elements are.
    """

    name: str
    identity: tuple[Callable[[DType], Constant], ...]
    """For each state, the value that the step leaves the other side alone with."""
    combine: Callable[[Arithmetic[Any], Sequence[Any], Sequence[Any]], list[Any]]
    reference: Callable[[Sequence[Array], tuple[int, ...]], list[Any]]
    """Reduces arrays of one shape along some axes, in NumPy."""
    adds: bool = False
    """Whether a float state gathers rounding errors as a sum does."""
    cost: int = 1
    search: Search | None = None
    op: str | None = None
    """The row of the op table, and so the ufunc, that is all of its step."""


def _zero(dtype: DType) -> Constant:
    return 0


def _negative_zero(dtype: DType) -> Constant:
    """Unlike 0.0, it leaves -0.0 alone."""
    return complex(-0.0, -0.0) if dtype.is_complex else -0.0 if dtype.is_float else 0


def _lowest(dtype: DType) -> Constant:
    if dtype.is_complex:
        return complex(-np.inf, -np.inf)
    return -np.inf if dtype.is_float else 0 if dtype.kind == "b" else np.iinfo(dtype.numpy).min


def _highest(dtype: DType) -> Constant:
    if dtype.is_complex:
        return complex(np.inf, np.inf)
    return np.inf if dtype.is_float else 1 if dtype.kind == "b" else np.iinfo(dtype.numpy).max


def _or_nan(identity: Callable[[DType], Constant]) -> Callable[[DType], Constant]:
    return lambda dtype: np.nan if dtype.is_float or dtype.is_complex else identity(dtype)


def _all_ones(dtype: DType) -> Constant:
    return -1 if dtype.kind == "i" else _highest(dtype)


def _plain(name: str, op: str, identity: Callable[[DType], Constant]) -> Reducer:
    def reference(states: Sequence[Array], axes: tuple[int, ...]) -> list[Any]:
        (x,) = states
        start = x.dtype.type(identity(DType.of(x.dtype)))
        return [getattr(np, op).reduce(x, axes, x.dtype, initial=start)]

    def combine(code: Arithmetic[V], left: Sequence[V], right: Sequence[V]) -> list[V]:
        return [code.apply(op, left[0], right[0])]

    return Reducer(name, (identity,), combine, reference, op == "add", OPS[op].cost, op=op)


def _labelled(extreme: Reducer, matches: str) -> Reducer:
    """The extreme value, and the least label that it has. NaNs beat numbers, and tie."""

    def reference(states: Sequence[Array], axes: tuple[int, ...]) -> list[Any]:
        x, labels = states
        (best,) = extreme.reference([x], axes)
        is_best = (x == np.expand_dims(best, axes)) | (x != x)
        return [best, labels.min(axes, where=is_best, initial=np.iinfo(labels.dtype).max)]

    def combine(code: Arithmetic[V], left: Sequence[V], right: Sequence[V]) -> list[V]:
        apply = code.apply
        right_is_best, left_is_best = (
            apply("logical_or", apply(matches, one[0], other[0]), apply("isnan", one[0]))
            for one, other in ((right, left), (left, right))
        )
        is_first = apply(
            "logical_or", apply("invert", left_is_best), apply("less", right[1], left[1])
        )
        wins = apply("logical_and", right_is_best, is_first)
        return [apply("where", wins, new, old) for new, old in zip(right, left, strict=True)]

    return Reducer(f"arg{extreme.name}", (*extreme.identity, _highest), combine, reference)


def _combine_moments(code: Arithmetic[V], left: Sequence[V], right: Sequence[V]) -> list[V]:
    """Chan's update of (mean, sum of squared deviations, count). Either side may be empty."""
    (mean, squares, count), (other_mean, other_squares, other_count) = left, right
    apply, zero = code.apply, code.constant(0, mean.dtype)
    total = apply("add", count, other_count)
    share = apply("divide", other_count, apply("maximum", total, code.constant(1, mean.dtype)))
    gap = apply("subtract", other_mean, mean)
    gap = apply("where", apply("greater", other_count, zero), gap, zero)
    shift = apply("multiply", gap, share)
    between = apply("multiply", shift, apply("multiply", gap, count))
    squares = apply("add", squares, apply("add", other_squares, between))
    return [apply("add", mean, shift), squares, total]


def _moments(states: Sequence[Array], axes: tuple[int, ...]) -> list[Any]:
    means, squares, counts = (state.astype(np.float64) for state in states)
    count = counts.sum(axes, keepdims=True)
    mean = (means * counts).sum(axes, keepdims=True) / np.maximum(count, 1)
    squares = (squares + counts * (means - mean) ** 2).sum(axes, keepdims=True)
    return [state.squeeze(axes).astype(states[0].dtype) for state in (mean, squares, count)]


def _compose(code: Arithmetic[V], first: Sequence[V], then: Sequence[V]) -> list[V]:
    """Of two maps `t -> factor * t + term`."""
    factor, term = (code.apply("multiply", then[0], x) for x in first)
    return [factor, code.apply("add", term, then[1])]


def _composed(states: Sequence[Array], axes: tuple[int, ...]) -> list[Any]:
    factors, terms = (np.moveaxis(x, axes, (0,)) for x in states)
    later = [factors[at + 1 :].prod(0) for at in range(len(factors))]
    return [factors.prod(0), (terms * later).sum(0)]


REDUCERS = {
    reducer.name: reducer
    for reducer in (
        _plain("sum", "add", _zero),
        _plain("prod", "multiply", lambda dtype: 1),
        _plain("max", "maximum", _lowest),
        _plain("min", "minimum", _highest),
        _plain("fmax", "fmax", _or_nan(_lowest)),
        _plain("fmin", "fmin", _or_nan(_highest)),
        _plain("and", "bitwise_and", _all_ones),
        _plain("or", "bitwise_or", _zero),
        _plain("xor", "bitwise_xor", _zero),
        _plain("gcd", "gcd", _zero),
        _plain("hypot", "hypot", _zero),
        _plain("logaddexp", "logaddexp", _lowest),
        _plain("logaddexp2", "logaddexp2", _lowest),
    )
}
ARG_REDUCERS = {
    "max": _labelled(REDUCERS["max"], "greater_equal"),
    "min": _labelled(REDUCERS["min"], "less_equal"),
}
RUNNING = {
    **{name: x for name, x in REDUCERS.items() if name not in ("gcd", "hypot")},
    "sum": _plain("sum", "add", _negative_zero),
}
"""For scans and scatters, whose first element has to come through the identity unchanged."""

SEARCHES = {
    reducer: replace(reducer, identity=(reducer.identity[0], *labels), search=search)
    for kind, search in {
        "max": Search(REDUCERS["max"], "less_equal", _highest),
        "min": Search(REDUCERS["min"], "greater_equal", _lowest),
    }.items()
    for reducer, labels in ((REDUCERS[kind], ()), (ARG_REDUCERS[kind], (_zero,)))
}
"""For each extreme, one that must be given its elements in order, with labels that count from 0."""

RECURRENCE = Reducer("recurrence", (lambda dtype: 1, _zero), _compose, _composed, cost=3)
"""Along one axis. It is the one that is not commutative, and so only scans have it."""

WELFORD = Reducer("welford", (_zero,) * 3, _combine_moments, _moments, adds=True)
