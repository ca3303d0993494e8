"""Functions that add an op to a fusion and return its output.

Positions are not negative, and nothing is promoted: a front end has done both. A size is an
int64 scalar or an `int`, and a size of 1 must be the `int`, because it makes the axis a
broadcast. Sizes must fit together as the op requires, windows lying inside their axes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from fusewright.ir.core import exprs, permutations
from fusewright.ir.core.axis import IterDomain, Resize, Split, merge
from fusewright.ir.core.dtypes import DType
from fusewright.ir.core.fusion import Fusion
from fusewright.ir.core.nodes import as_values
from fusewright.ir.core.reducers import ARG_REDUCERS, REDUCERS, RUNNING, WELFORD, Reducer
from fusewright.ir.core.scalar import Scalar
from fusewright.ir.core.tensor import TensorView
from fusewright.ir.op_table import OPS
from fusewright.ir.reshape import ReshapePlan, plan_reshape

# The rest is for the front ends and the passes.
__all__ = [
    "Window",
    "broadcast",
    "cast",
    "copy",
    "elementwise",
    "expand",
    "full",
    "gather",
    "grouped_reduce",
    "index_select",
    "iota",
    "matmul",
    "pad",
    "permute",
    "plan_reshape",
    "reduce",
    "reshape",
    "scan",
    "scatter",
    "segment_boundary",
    "select",
    "slice_",
    "squeeze",
    "welford",
]

T = TypeVar("T")
Size = Scalar | int
Operand = TensorView | Scalar


class Window(NamedTuple):
    """The indices `start + step * k` of an axis, for `k` below `extent`.

    A step is a constant, or a scalar that is positive at run time.
    """

    start: Size
    step: Size
    extent: Size


def elementwise(name: str, *operands: Operand) -> TensorView:
    """A row of the op table, on scalars and on tensors of one rank whose broadcast axes repeat."""
    op = _named(OPS, name)
    shapes = [operand.shape for operand in operands if isinstance(operand, TensorView)]
    if len(operands) != op.arity or len(set(map(len, shapes))) > 1:
        raise ValueError(f"{name} takes {op.arity} operands of one rank, not {operands}")
    axes = [IterDomain(extent) for extent in _broadcast_shapes(shapes)]
    dtype = op.result_type(*(operand.dtype for operand in operands))
    return _add(exprs.Elementwise, operands, dtype, axes, parameter=op)


def cast(x: TensorView, dtype: DType) -> TensorView:
    """`x.astype(dtype)`, or `x` itself if it has that type."""
    return x if x.dtype is dtype else _add(exprs.Cast, [x], dtype, _axes_like(x))


def copy(x: TensorView) -> TensorView:
    """The same elements, as a new tensor."""
    return _add(exprs.Copy, [x], x.dtype, _axes_like(x))


def segment_boundary(x: TensorView) -> TensorView:
    """A copy of `x` that is stored, and that only later kernels read."""
    return _add(exprs.SegmentBoundary, [x], x.dtype, _axes_like(x))


def masked_copy(x: TensorView, mask: TensorView) -> TensorView:
    """A copy of `x`, to be written over elements that equal it wherever `mask` is false."""
    return _add(exprs.MaskedCopy, [x, mask], x.dtype, _axes_like(x))


def permute(x: TensorView, order: Sequence[int]) -> TensorView:
    """Axis `i` of the result is axis `order[i]` of `x`."""
    root = _axes_like(x)
    logical = permutations.permute(root, permutations.normalize_permutation(order, x.ndim))
    return _add(exprs.Copy, [x], x.dtype, root, logical)


def broadcast(x: TensorView, positions: Iterable[int]) -> TensorView:
    """Insert broadcast axes, at these positions of the result."""
    new = tuple(sorted(positions))
    if len(set(new).intersection(range(x.ndim + len(new)))) < len(new):
        raise ValueError(f"cannot insert axes into {x} at {new}")
    axes = _axes_like(x)
    for at in new:
        axes.insert(at, IterDomain(x.fusion.size(1)))
    return _add(exprs.Broadcast, [x], x.dtype, axes, parameter=new) if new else x


def squeeze(x: TensorView, positions: Iterable[int]) -> TensorView:
    """Remove these broadcast axes."""
    gone = tuple(sorted(_check_axes(x, positions)))
    if not all(x.axes[at].is_broadcast for at in gone):
        raise ValueError(f"cannot squeeze axes {gone} of {x}: only a broadcast can be removed")
    axes = [IterDomain(extent) for at, extent in enumerate(x.shape) if at not in gone]
    return _add(exprs.Squeeze, [x], x.dtype, axes, parameter=gone) if gone else x


def expand(x: TensorView, shape: Sequence[Size | None]) -> TensorView:
    """Repeat each broadcast axis to its size in `shape`. Other entries, or `None`, do nothing."""
    axes = [
        IterDomain(x.fusion.size(size) if axis.is_broadcast and size is not None else axis.extent)
        for axis, size in zip(x.axes, shape, strict=True)
    ]
    return _add(exprs.Expand, [x], x.dtype, axes)


def reshape(x: TensorView, plan: ReshapePlan, sizes: Iterable[Size]) -> TensorView:
    """`x.reshape`, given the two things that `plan_reshape` returns."""
    x = squeeze(x, [at for at, axis in enumerate(x.axes) if axis.is_broadcast])
    root = _axes_like(x)
    axes = list(root)
    parts = (IterDomain(x.fusion.size(size)) for size in sizes)
    for step, at in plan.steps:
        if step == "merge":
            axes[at : at + 2] = [merge(axes[at], axes[at + 1])]
        else:
            outer, inner = next(parts), next(parts)
            Split(axes[at], outer, inner, exact=True)
            axes[at : at + 1] = outer, inner
    return broadcast(_add(exprs.Reshape, [x], x.dtype, root, axes) if plan.steps else x, plan.units)


def slice_(x: TensorView, windows: Sequence[Window | None]) -> TensorView:
    """Keep one window of each axis; `None` keeps it whole."""
    size = x.fusion.size
    root = _axes_like(x)
    logical = list(root)
    for at, (whole, window) in enumerate(zip(root, windows, strict=True)):
        if window is not None:
            logical[at] = IterDomain(size(window.extent))
            Resize(whole, logical[at], size(window.start), size(window.step), grows=False)
    return _add(exprs.Slice, [x], x.dtype, root, logical)


def select(x: TensorView, axis: int, index: Size) -> TensorView:
    """`x` at one position of `axis`, which disappears."""
    _check_axes(x, [axis])
    index, size = x.fusion.size(index), x.shape[axis].value
    if index.value is not None and not 0 <= index.value < (math.inf if size is None else size):
        raise ValueError(f"axis {axis} of {x} has no position {index}")
    axes = [IterDomain(extent) for at, extent in enumerate(x.shape) if at != axis]
    return _add(exprs.Select, [x, index], x.dtype, axes, parameter=axis)


def restride(x: TensorView, terms: Sequence[Sequence[int]], sizes: Sequence[Size]) -> TensorView:
    """A view in which index `i` of `x` is the sum of the indices along the axes `terms[i]`.

    An axis of the view that is simply an axis of `x` has its size. `sizes` holds those of the rest.
    """
    sums = tuple(map(tuple, terms))
    pairs = zip(sums, x.shape, strict=True)
    kept = {at[0]: extent for at, extent in pairs if len(at) == sums.count(at) == 1}
    new = map(x.fusion.size, sizes)
    shape = [kept[at] if at in kept else next(new) for at in range(len(kept) + len(sizes))]
    return _add(exprs.Restride, [x], x.dtype, list(map(IterDomain, shape)), parameter=sums)


def update_slice(base: TensorView, windows: Sequence[Window | None], x: TensorView) -> TensorView:
    """`base`, with `x` in place of `slice_(base, windows)`. Broadcast axes of `x` repeat."""
    return _place(x, windows, base.shape, base)


def pad(x: TensorView, placement: Sequence[tuple[Size, Size] | None], fill: Operand) -> TensorView:
    """Surround `x` with `fill`. Each axis has `None`, or (the width before `x`, the new size)."""
    pairs = list(zip(placement, x.shape, strict=True))
    windows = [place and Window(place[0], 1, extent) for place, extent in pairs]
    return _place(x, windows, [place[1] if place else extent for place, extent in pairs], fill)


def concatenate(pieces: Sequence[TensorView], axis: int, extent: Size) -> TensorView:
    """Join tensors along `axis`, whose sizes there add up to `extent`."""
    fusion = pieces[0].fusion
    result: Operand = fusion.constant(0, pieces[0].dtype)
    start = fusion.size(0)
    for piece in pieces:
        windows = [Window(start, 1, n) if at == axis else None for at, n in enumerate(piece.shape)]
        shape = [extent if at == axis else n for at, n in enumerate(piece.shape)]
        result = _place(piece, windows, shape, result, is_piece=True)
        start += piece.shape[axis]
    assert isinstance(result, TensorView)
    return result


def reduce(kind: str, x: TensorView, axes: Iterable[int]) -> TensorView:
    """The "sum", "max" or other kind of total along `axes`, which disappear. The dtype stays."""
    (total,) = reduce_states(exprs.Reduction, [_named(REDUCERS, kind)], [x], axes)
    return total


def grouped_reduce(
    kinds: Sequence[str], xs: Sequence[TensorView], axes: Iterable[int]
) -> list[TensorView]:
    """`reduce` of each tensor by its kind, as one op. Their shapes broadcast together."""
    reducers = [_named(REDUCERS, kind) for kind in kinds]
    return reduce_states(exprs.GroupedReduction, reducers, xs, axes)


def welford(x: TensorView, axes: Iterable[int]) -> list[TensorView]:
    """The mean, the sum of squared deviations from it, and the count, all in the float type of `x`.

    An infinite element makes the mean NaN or infinite. With no elements, all three are 0.
    """
    if not x.dtype.is_float:
        raise ValueError(f"welford takes floats, not {x}")
    wide = cast(x, x.dtype.working)
    element: list[Operand] = [wide, *(x.fusion.constant(number, wide.dtype) for number in (0, 1))]
    totals = reduce_states(exprs.Welford, [WELFORD], element, axes)
    return [cast(total, x.dtype) for total in totals]


def arg_reduce(kind: str, x: TensorView, labels: TensorView, axes: Iterable[int]) -> TensorView:
    """The least of the labels at which `x` has its "max" or "min". A NaN beats any number."""
    return reduce_states(exprs.Reduction, [_named(ARG_REDUCERS, kind)], [x, labels], axes)[1]


def reduce_states(
    kind: type[exprs.Reduction],
    reducers: Sequence[Reducer],
    states: Sequence[Operand],
    axes: Iterable[int],
) -> list[TensorView]:
    """Any reduction, given the operand for each state of each reducer.

    16-bit floats are reduced as float32, so that no schedule rounds a partial result to 16 bits.
    """
    tensors = [state for state in states if isinstance(state, TensorView)]
    count = sum(len(reducer.identity) for reducer in reducers)
    if len(as_values(states)) != count or len({tensor.ndim for tensor in tensors}) != 1:
        raise ValueError(f"this reduction takes {count} operands of one rank, not {list(states)}")
    reduced = _check_axes(tensors[0], axes)
    shape = _broadcast_shapes([tensor.shape for tensor in tensors])
    root = [IterDomain(extent, at in reduced) for at, extent in enumerate(shape)]
    wide = [cast(x, x.dtype.working) if isinstance(x, TensorView) else x for x in states]
    outputs = [TensorView(state.fusion, state.dtype, root) for state in wide]
    kind(wide, outputs, tuple(reducers))
    return [cast(output, state.dtype) for output, state in zip(outputs, states, strict=True)]


def scan(kind: str, x: TensorView, axes: Iterable[int]) -> TensorView:
    """The running "sum", "max" or other total along `axes`, as if flattened. The dtype stays."""
    return scan_states(_named(RUNNING, kind), [x], axes)[0]


def scan_states(
    reducer: Reducer, states: Sequence[TensorView], axes: Iterable[int]
) -> list[TensorView]:
    """Any scan, given the operand for each state of the reducer."""
    shape = _broadcast_shapes([state.shape for state in states])
    positions = tuple(at for at in sorted(_check_axes(states[0], axes)) if shape[at].value != 1)
    if not positions:
        return list(states)
    root = list(map(IterDomain, shape))
    outputs = [TensorView(state.fusion, state.dtype, root) for state in states]
    exprs.Scan(states, outputs, (reducer, positions))
    return outputs


def index_select(table: TensorView, indices: TensorView, axis: int) -> TensorView:
    """`np.take(table, indices, axis)`. An index out of range makes the whole call fail."""
    return _take(table, _check_indices(table, indices, axis), axis)


def take_nearest(table: TensorView, indices: TensorView, axis: int) -> TensorView:
    """`np.take` with `mode="clip"`, which never fails. An empty table gives zeros."""
    below_end = elementwise("minimum", cast(indices, DType.INT64), table.shape[axis] - 1)
    return _take(table, elementwise("maximum", below_end, table.fusion.size(0)), axis)


def bisect(table: TensorView, keys: TensorView, side: str) -> TensorView:
    """`np.searchsorted` along the last axis of a table with no NaN. The other axes line up."""
    if not 0 < table.ndim == keys.ndim or table.dtype is not keys.dtype:
        raise ValueError(f"cannot look for {keys} in {table}")
    shape = [*_broadcast_shapes([table.shape[:-1], keys.shape[:-1]]), keys.shape[-1]]
    axes = list(map(IterDomain, shape))
    return _add(exprs.Bisect, [table, keys], DType.INT64, axes, parameter=side)


def gather(table: TensorView, indices: TensorView, axis: int) -> TensorView:
    """`np.take_along_axis(table, indices, axis)`. An index out of range makes the call fail."""
    if indices.ndim != table.ndim:
        raise ValueError(f"cannot gather from {table} by {indices}: their ranks differ")
    checked = _check_indices(table, indices, axis)
    shape = _broadcast_shapes([table.shape, indices.shape])
    shape[axis] = indices.shape[axis]
    axes = [IterDomain(extent) for extent in shape]
    return _add(exprs.Gather, [table, checked], table.dtype, axes, parameter=axis)


def scatter(base: TensorView, indices: TensorView, values: TensorView, axis: int) -> TensorView:
    """`base` after `np.put_along_axis(base, indices, values, axis)`."""
    _check_axes(base, [axis])
    if indices.dtype.kind not in "iu" or indices.ndim != base.ndim or values.dtype != base.dtype:
        raise ValueError(f"cannot scatter {values} into {base} by {indices}")
    places: list[TensorView | int] = list(range(base.ndim))
    places[axis] = _check_indices(base, indices, axis)
    return store_at(base, places, broadcast(values, range(base.ndim - values.ndim)))


def store_at(
    base: TensorView,
    places: Sequence[TensorView | int],
    values: TensorView,
    kind: str | None = None,
) -> TensorView:
    """`base`, with the `values` stored into it in order, or combined into it by a `kind` of total.

    Each axis of `base` has int64 indices, which broadcast with the values, or else the position of
    the values' axis that it follows. A value with an index out of range is dropped.
    """
    indices = [x for x in places if isinstance(x, TensorView)]
    follows = tuple(None if isinstance(x, TensorView) else x for x in places)
    shape = _broadcast_shapes([x.shape for x in (*indices, values)])
    root = _axes_like(base)
    for at, extent in enumerate(shape):
        if at not in follows:
            root.append(IterDomain(extent, is_reduction=True))
        elif root[follows.index(at)].is_broadcast and extent.value != 1:
            raise ValueError(f"axis {at} of the values is longer than that of {base}")
    parameter = kind and _named(RUNNING, kind), follows
    return _add(exprs.Scatter, [base, *indices, values], base.dtype, root, parameter=parameter)


def compress(mask: TensorView, x: TensorView, count: Size) -> TensorView:
    """`x[mask]`, for a mask that broadcasts with `x` and then holds `count` times."""
    root = [IterDomain(x.fusion.size(count))]
    root += (IterDomain(n, is_reduction=True) for n in _broadcast_shapes([mask.shape, x.shape]))
    return _add(exprs.Compress, [mask, x], x.dtype, root)


def check_index(indices: TensorView, extent: Size) -> TensorView:
    """As int64, and counted from the start. One that is out of range makes the call fail."""
    operands: list[Operand] = [cast(indices, DType.INT64), indices.fusion.size(extent)]
    return _add(exprs.CheckIndex, operands, DType.INT64, _axes_like(indices))


def matmul(a: TensorView, b: TensorView, may_use_numpy: bool = True) -> TensorView:
    """`a @ b`, by NumPy's rules. Unless it `may_use_numpy`, it has to become a kernel."""
    if not a.ndim or not b.ndim or a.dtype is not b.dtype:
        raise ValueError(f"cannot multiply {a} by {b}: they need axes, and one dtype")
    depths = a.shape[-1], b.shape[-min(b.ndim, 2)]
    known = {depth.value for depth in depths}
    if len(known) == 2 and (None not in known or 1 in known):
        raise ValueError(f"cannot multiply {a} by {b}: the sizes to be summed over differ")
    rank, one = max(a.ndim, b.ndim), (a.fusion.size(1),)
    batch = _broadcast_shapes([(one * (rank - x.ndim) + x.shape)[:-2] for x in (a, b)])
    shape = [*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())]
    axes = [*map(IterDomain, shape), IterDomain(depths[0], is_reduction=True)]
    return _add(exprs.Matmul, [a, b], a.dtype, axes, parameter=None if may_use_numpy else "kernel")


def multiply_out(a: TensorView, b: TensorView) -> TensorView:
    """`matmul` as products and a sum, which fuse. That suits vectors and small matrices."""
    operands, depth = line_up(a, b)
    names = ("logical_and", "max") if a.dtype is DType.BOOL else ("multiply", "sum")
    return cast(reduce(names[1], elementwise(names[0], *operands), [depth]), a.dtype)


def line_up(a: TensorView, b: TensorView) -> tuple[list[TensorView], int]:
    """The operands of `a @ b` with an axis for each of its loops, and the one that is summed."""
    left, right = (cast(x, x.dtype.working) for x in (a, b))
    if b.ndim > 1:
        left = broadcast(left, [a.ndim])
        right = broadcast(right, [b.ndim - 2]) if a.ndim > 1 else right
    rank = max(left.ndim, right.ndim)
    return [broadcast(x, range(rank - x.ndim)) for x in (left, right)], rank - min(b.ndim, 2)


def iota(fusion: Fusion, extent: Size) -> TensorView:
    """`np.arange(extent)`, as int64."""
    result = new_tensor(fusion, DType.INT64, [extent])
    exprs.Iota([], [result])
    return result


def full(shape: Sequence[Size], value: Scalar) -> TensorView:
    """`np.full(shape, value)`."""
    result = new_tensor(value.fusion, value.dtype, shape)
    exprs.Full([value], [result])
    return result


def forbid(condition: TensorView) -> None:
    """Fail the run, as an index out of range does, if any element of `condition` is true."""
    _add(exprs.Forbid, [cast(condition, DType.BOOL)], DType.BOOL, _axes_like(condition))


def require(x: TensorView, truth: bool) -> None:
    """Fail the run, before any later host call, unless every element of `x` has this truth."""
    x = cast(x, DType.BOOL)
    failed = elementwise("logical_not", x) if truth else x
    _add(exprs.Assertion, [failed], DType.BOOL, _axes_like(failed))


def host_call(
    fusion: Fusion,
    name: str,
    function: Callable[..., Any],
    operands: Sequence[Operand],
    results: Sequence[tuple[DType, Sequence[Size]]],
) -> list[TensorView]:
    """Call a function between kernels, with an array or a NumPy scalar for each operand.

    `results` holds the dtype and shape of each result. For several, it returns a sequence.
    Equal calls may be merged, unless the function is a `Callee` that says it is not pure.
    """
    outputs = [new_tensor(fusion, dtype, shape) for dtype, shape in results]
    fusion.keep_for_effect(exprs.HostCall(as_values(operands, fusion), outputs, (name, function)))
    return outputs


def new_tensor(fusion: Fusion, dtype: DType, shape: Sequence[Size]) -> TensorView:
    """A tensor that has no definition yet."""
    return TensorView(fusion, dtype, [IterDomain(fusion.size(size)) for size in shape])


def _place(
    x: TensorView,
    windows: Sequence[Window | None],
    shape: Sequence[Size],
    fill: Operand,
    is_piece: bool = False,
) -> TensorView:
    if fill.dtype is not x.dtype or len(shape) != x.ndim:
        raise ValueError(f"cannot place {x} inside {fill}")
    size = x.fusion.size
    logical = [IterDomain(size(extent)) for extent in shape]
    root = list(logical)
    for at, (whole, window) in enumerate(zip(logical, windows, strict=True)):
        if window is not None:
            root[at] = IterDomain(size(window.extent))
            Resize(root[at], whole, size(window.start), size(window.step), grows=True)
    return _add(exprs.Pad, [x, fill], x.dtype, root, logical, is_piece or None)


def _named(table: Mapping[str, T], name: str) -> T:
    if name not in table:
        raise ValueError(f"{name!r} is not one of {', '.join(table)}")
    return table[name]


def _broadcast_shapes(shapes: Sequence[Sequence[Scalar]]) -> list[Scalar]:
    return [
        functools.reduce(lambda one, other: one.combine("broadcast", other), column)
        for column in zip(*shapes, strict=True)
    ]


def _check_axes(x: TensorView, axes: Iterable[int]) -> set[int]:
    if not (positions := set(axes)) <= set(range(x.ndim)):
        raise ValueError(f"{x} has no axes {sorted(positions)}")
    return positions


def _check_indices(table: TensorView, indices: TensorView, axis: int) -> TensorView:
    _check_axes(table, [axis])
    if indices.dtype.kind not in "iu":
        raise ValueError(f"{indices} cannot be an index")
    return check_index(indices, table.shape[axis])


def _take(table: TensorView, in_range: TensorView, axis: int) -> TensorView:
    shape = table.shape[:axis] + in_range.shape + table.shape[axis + 1 :]
    axes = [IterDomain(extent) for extent in shape]
    return _add(exprs.IndexSelect, [table, in_range], table.dtype, axes, parameter=axis)


def _axes_like(x: TensorView) -> list[IterDomain]:
    return [IterDomain(extent) for extent in x.shape]


def _add(
    kind: type[exprs.TensorOp],
    operands: Sequence[Operand],
    dtype: DType,
    root: Sequence[IterDomain],
    logical: Sequence[IterDomain] | None = None,
    parameter: Hashable = None,
) -> TensorView:
    fusion = operands[0].fusion
    if any(operand.fusion is not fusion for operand in operands):
        raise ValueError("the operands belong to different fusions")
    result = TensorView(fusion, dtype, root, logical)
    fusion.keep_for_effect(kind(operands, [result], parameter))
    return result
