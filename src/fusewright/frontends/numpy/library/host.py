"""Calls that have no kernel, and run as they are between kernels."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import Array
from fusewright.frontends.numpy.library.operands import (
    DType,
    Operand,
    arrays_in,
    as_array,
    deliver,
    fits,
    load,
)
from fusewright.frontends.numpy.library.registry import (
    FUNCTIONS,
    METHODS,
    Recorder,
    folding,
    records,
)
from fusewright.frontends.numpy.tape import Shape, Tape, Value
from fusewright.frontends.numpy.trace import Trace
from fusewright.ir.dtypes import Array as NDArray

_INT, _FLOAT = np.dtype(np.int64), np.dtype(np.float64)

# Pure functions for which the shapes and dtypes of the leading operands (their number is the key),
# and the values of the other arguments, decide the shapes and dtypes of the results.
_FUNCTIONS = {
    1: """
        argmax argmin argsort around count_nonzero cumprod cumsum diff median nan_to_num nanmax
        nanmean nanmedian nanmin nanprod nanstd nansum nanvar percentile quantile repeat roll
        round sinc sort tile trace
        linalg.cholesky linalg.det linalg.eigh linalg.eigvalsh linalg.inv linalg.norm linalg.pinv
        linalg.qr linalg.slogdet linalg.svd
    """,
    2: """
        append convolve correlate cross inner isclose isin kron outer searchsorted
        tensordot vdot vecdot linalg.solve
    """,
    3: "interp",
    64: "einsum",
}


@dataclass(frozen=True, slots=True)
class _Node:
    """A list, tuple or slice among a call's arguments, or with no `items` one of its operands."""

    build: Callable[..., Any]
    items: tuple[Any, ...] | None = None


@dataclass(frozen=True, slots=True)
class HostFunction:
    """A call with holes for its arrays and numbers. Equal calls give tapes equal keys."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]

    def __call__(self, *operands: Any) -> Any:
        remaining = iter(operands)
        args = [_fill(arg, remaining) for arg in self.args]
        kwargs = {name: _fill(arg, remaining) for name, arg in self.kwargs}
        with np.errstate(all="ignore"):  # As in kernels.
            result = self.function(*args, **kwargs)
        return list(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)


def _fill(template: Any, operands: Iterator[Any]) -> Any:
    if not isinstance(template, _Node):
        return template
    if template.items is None:
        return template.build(next(operands))
    return template.build([_fill(item, operands) for item in template.items])


def _slice_of(parts: list[Any]) -> slice:
    return slice(*parts)


def _template(tape: Tape, tree: Any, operands: list[Value]) -> Any:
    """Take the values and numbers out of `tree`, so that new sizes leave the key as it is."""
    kind = type(tree)
    if kind in (list, tuple):
        return _Node(kind, tuple(_template(tape, item, operands) for item in tree))
    if kind is slice:
        return _Node(_slice_of, _template(tape, (tree.start, tree.stop, tree.step), operands).items)
    if isinstance(tree, Value):
        operands.append(tape.tensor(tree))
        return _Node(np.asarray)
    if isinstance(tree, np.generic):
        operands.append(tape.scalar(tree.item(), tree.dtype))
    elif kind is float or (kind is int and fits(tree, _INT)):
        operands.append(tape.scalar(tree, _FLOAT if kind is float else _INT))
    elif kind is np.ndarray:
        raise Abandon("passes an array as an option of a NumPy call")
    else:
        return tree
    return _Node(kind)


def call(
    tape: Tape,
    function: Callable[..., Any],
    name: str,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    results: Sequence[tuple[Shape, DType]],
) -> list[Value]:
    """Record a call whose arguments hold values of the tape, and whose results are described."""
    operands: list[Value] = []
    positional = tuple(_template(tape, arg, operands) for arg in args)
    keywords = tuple((key, _template(tape, arg, operands)) for key, arg in kwargs.items())
    return tape.host_call(name, HostFunction(function, positional, keywords), operands, results)


def probe(
    trace: Trace,
    function: Callable[..., Any],
    name: str,
    args: Sequence[Operand],
    kwargs: dict[str, Any],
) -> Any:
    """Record a call, learning the form of its result by making it on arrays of the same shapes."""
    dummies = {array: _dummy(array) for array in arrays_in(list(args))}
    with np.errstate(all="ignore"):
        result = function(*_replace(trace, list(args), dummies.__getitem__), **kwargs)
    parts = list(result) if isinstance(result, tuple) else [result]
    if not all(isinstance(part, np.ndarray | np.generic) for part in parts):
        raise Abandon(f"calls {name} for a result that is not an array")
    pairs = itertools.product(parts, dummies.values())
    if any(part is dummy or np.may_share_memory(part, dummy) for part, dummy in pairs):
        raise Abandon(f"calls {name} for a view of its argument")

    operands = _replace(trace, list(args), lambda array: array.read(trace.tape))
    forms = [(part.shape, part.dtype) for part in parts]
    arrays = [
        Array.of(x, is_known=False)
        for x in call(trace.tape, function, name, operands, kwargs, forms)
    ]
    for array, part in zip(arrays, parts, strict=True):
        array.is_scalar = isinstance(part, np.generic)
    return tuple.__new__(type(result), arrays) if isinstance(result, tuple) else arrays[0]


def _dummy(array: Array) -> NDArray:
    """Zeros, which are valid indices; a square matrix is the identity, which can be factored."""
    dummy = np.zeros(array.shape, array.dtype)
    if array.ndim >= 2 and array.shape[-1] == array.shape[-2] and array.dtype.kind in "fc":
        np.einsum("...ii->...i", dummy)[...] = 1
    return dummy


def _replace(trace: Trace, tree: Operand, replacement: Callable[[Array], Any]) -> Any:
    if type(tree) in (list, tuple):
        return type(tree)(_replace(trace, item, replacement) for item in tree)
    return replacement(tree) if isinstance(tree, Array) else trace.concrete(tree)


def recorder(function: Callable[..., Any], name: str, operand_count: int) -> Recorder:
    def record(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        options = trace.concrete(args[operand_count:])
        keywords = {key: trace.concrete(value) for key, value in kwargs.items()}
        if keywords.get("overwrite_input") or keywords.get("copy", True) is not True:
            raise Abandon(f"lets {name} change its argument")
        operands = [*args[:operand_count], *options]
        if name.startswith("linalg.") and isinstance(args[0], Array):
            operands[0] = _as_floats(trace, args[0])
        return probe(trace, function, name, operands, keywords)

    return folding(function, record)


def _as_floats(trace: Trace, x: Array) -> Array:
    """`numpy.linalg` does this itself. Doing it first makes the dummy an identity matrix."""
    return x if x.dtype.kind not in "biu" else Array.of(trace.tape.cast(x.read(trace.tape), _FLOAT))


def _register_functions() -> None:
    for operand_count, names in _FUNCTIONS.items():
        for name in names.split():
            module, _, short_name = name.rpartition(".")
            function = getattr(np.linalg if module else np, short_name)
            FUNCTIONS[id(function)] = recorder(function, name, operand_count)
            if hasattr(np.ndarray, name) and name != "sort":  # The method sorts in place.
                METHODS[name] = FUNCTIONS[id(function)]


_register_functions()


@records(method="sort")
def _sort_in_place(trace: Trace, a: Array, axis: Any = -1, kind: Any = None) -> None:
    if axis is None or a.is_scalar:
        raise TypeError("an array is sorted in place along one axis")
    deliver(trace, probe(trace, np.sort, "sort", [a, axis, kind], {}), a)


@records(np.matmul)
def matmul(trace: Trace, x1: Operand, x2: Operand, out: Operand = None) -> Array:
    """The shape comes from a rule, since a probe would cost as much as the product."""
    tape, left, right = trace.tape, as_array(trace, x1), as_array(trace, x2)
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise ValueError(f"cannot multiply matrices of shapes {left.shape} and {right.shape}")
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = batch + left.shape[-2:-1] + (right.shape[-1:] if right.ndim > 1 else ())
    *loop, _ = np.matmul.resolve_dtypes((left.dtype, right.dtype, None))
    value = tape.matmul(load(trace, left, loop[0]), load(trace, right, loop[1]), shape)
    # NumPy lays each matrix out by rows, but orders the batch axes as the operands do.
    return deliver(trace, Array.of(value, is_known=len(batch) < 2).decayed(), out)


@records(np.dot, method="dot", folds=True)
def dot(trace: Trace, a: Operand, b: Operand) -> Any:
    if isinstance(a, Array) and isinstance(b, Array) and a.ndim and b.ndim in (1, 2):
        return matmul(trace, a, b)
    return probe(trace, np.dot, "dot", [a, b], {})
