"""The ways to reduce an axis. Each is a tuple of states, with an identity and a combine step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fusewright.ir.builder import V
from fusewright.ir.dtypes import Array, Constant, DType


class Arithmetic(Protocol[V]):
    """What a combine step is written in."""

    def apply(self, name: str, *operands: V) -> V:
        """A row of the op table."""

    def constant(self, number: Constant, dtype: DType) -> V: ...

    def convert(self, value: V, dtype: DType) -> V: ...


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


def _zero(dtype: DType) -> Constant:
    return 0


def _lowest(dtype: DType) -> Constant:
    if dtype.is_complex:
        return complex(-np.inf, -np.inf)
    return -np.inf if dtype.is_float else 0 if dtype.kind == "b" else np.iinfo(dtype.numpy).min


def _highest(dtype: DType) -> Constant:
    if dtype.is_complex:
        return complex(np.inf, np.inf)
    return np.inf if dtype.is_float else 1 if dtype.kind == "b" else np.iinfo(dtype.numpy).max


def _plain(name: str, op: str, identity: Callable[[DType], Constant]) -> Reducer:
    def reference(states: Sequence[Array], axes: tuple[int, ...]) -> list[Any]:
        (x,) = states
        start = x.dtype.type(identity(DType.of(x.dtype)))
        return [getattr(np, op).reduce(x, axes, x.dtype, initial=start)]

    def combine(code: Arithmetic[V], left: Sequence[V], right: Sequence[V]) -> list[V]:
        return [code.apply(op, left[0], right[0])]

    return Reducer(name, (identity,), combine, reference, adds=op == "add")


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


REDUCERS = {
    reducer.name: reducer
    for reducer in (
        _plain("sum", "add", _zero),
        _plain("prod", "multiply", lambda dtype: 1),
        _plain("max", "maximum", _lowest),
        _plain("min", "minimum", _highest),
    )
}
WELFORD = Reducer("welford", (_zero,) * 3, _combine_moments, _moments, adds=True)
