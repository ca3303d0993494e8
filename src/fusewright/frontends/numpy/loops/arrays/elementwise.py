"""Ufuncs of arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fusewright.frontends.numpy.loops.arrays import storing
from fusewright.frontends.numpy.loops.scalars import arithmetic, numpys
from fusewright.frontends.numpy.loops.values import (
    NONE,
    Array,
    Lazy,
    Number,
    Scalar,
    Selected,
    Shape,
    Value,
    View,
    is_none,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.ir.op_table import OPS
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import ONE, Expr


def dtype_of(x: Array) -> DType:
    return x.whole.dtype if isinstance(x, Selected) else x.dtype


def kinds_of(x: Value) -> tuple[type, ...]:
    if isinstance(x, Array):
        return (dtype_of(x).numpy.type,)
    if not isinstance(x, Scalar):
        raise Unsupported("computes with something that is neither an array nor a number")
    return x.kinds if isinstance(x, Number) else (int,)


def agreed(
    resolve: Callable[[Sequence[type]], list[DType]], operands: Sequence[Value]
) -> list[DType]:
    """The dtypes, which must not depend on the kind that a number has at run time."""
    found = [resolve(kinds) for kinds in itertools.product(*map(kinds_of, operands))]
    if any(each != found[0] for each in found):
        raise Unsupported("makes an array whose dtype changes")
    return found[0]


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """Broadcasting then checks it."""
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=ONE)
    known = ([size for size in column if size is not ONE] or [ONE] for column in columns)
    return tuple(min(sizes, key=lambda x: not x.is_constant) for sizes in known)[::-1]


def combine(
    w: Writer, compute: Callable[..., Expr], operands: Sequence[Array | Expr], cost: int
) -> Array:
    """The array of `compute` of their elements."""
    arrays = [x for x in operands if isinstance(x, Array)]
    if isinstance(first := arrays[0], Selected) and all(
        isinstance(x, Selected) and not x.view and x.mask is first.mask for x in arrays
    ):
        whole = combine(
            w, compute, [x.whole if isinstance(x, Selected) else x for x in operands], cost
        )
        return Selected(storing.lazy(w, whole), first.mask)
    shape = common_shape(storing.lazy(w, x).shape for x in arrays)
    return _combined(
        compute,
        [x if isinstance(x, Expr) else storing.broadcast(w, x, shape) for x in operands],
        cost,
    )


def _combined(compute: Callable[..., Expr], operands: Sequence[Lazy | Expr], cost: int) -> Lazy:
    arrays = list(dict.fromkeys(x for x in operands if isinstance(x, Lazy)))

    def element(indices: Sequence[Expr]) -> Expr:
        own = {x: x.element(indices) for x in arrays}
        return compute(*(own[x] if isinstance(x, Lazy) else x for x in operands))

    dtype = compute(*(ex.symbol(x.dtype) if isinstance(x, Lazy) else x for x in operands)).dtype
    flats = [x.flat or x if isinstance(x, Lazy) else x for x in operands]
    flat = _combined(compute, flats, cost) if all(x.flat for x in arrays) else None
    reads = tuple(dict.fromkeys(read for x in arrays for read in x.reads))
    ordered = [
        x.is_fortran for x in arrays if any(is_aligned for _, is_aligned in x.reads) or x.is_fortran
    ]
    total = cost + sum(x.cost for x in arrays)
    return Lazy(dtype, arrays[0].shape, element, reads, total, flat, bool(ordered) and all(ordered))


def operand(w: Writer, x: Value, dtype: DType) -> Array | Expr:
    """A number is converted here, where its checks can be made."""
    if isinstance(x, Array):
        return x
    return arithmetic.as_dtype(w, x, lambda each: numpys.converted(w, each, dtype))


def call(w: Writer, ufunc: np.ufunc, *operands: Value, out: DType | None = None) -> Array:
    if not (name := numpys.name_of(ufunc)):
        raise Unsupported(f"calls {ufunc.__name__}, which has no kernel")
    *dtypes, _ = agreed(lambda kinds: numpys.resolve(ufunc, kinds, out), operands)
    given = [operand(w, *pair) for pair in zip(operands, dtypes, strict=True)]
    cost = OPS[name].cost
    if name == "power":
        exponent = given[1]
        if kinds_of(operands[0]) == (np.bool_,) or (
            dtypes[1].kind == "i" and isinstance(exponent, Array)
        ):
            raise Unsupported("takes a power that NumPy may refuse, or treats apart")
        if isinstance(exponent, Expr):
            w.check(exponent >= 0 if dtypes[1].kind == "i" else ex.TRUE)
            cost = 1 if exponent.is_constant and exponent.detail == 2 else cost

    def compute(*elements: Expr) -> Expr:
        return numpys.compute(name, list(map(ex.cast, elements, dtypes)))

    return combine(w, compute, given, cost)


def update(w: Writer, ufunc: np.ufunc, target: Array, *operands: Value) -> View:
    """As with `out=target`."""
    view = storing.stored(w, target)
    result = call(w, ufunc, *operands, out=view.dtype)
    storing.assign(w, view, storing.broadcast(w, result, view.shape))
    return view


def call_ufunc(w: Writer, ufunc: np.ufunc, *operands: Value, out: Value = NONE) -> Value:
    if len(operands) == ufunc.nin + 1 and out is NONE:
        operands, out = operands[:-1], operands[-1]
    if len(operands) != ufunc.nin:
        raise Unsupported(f"calls {ufunc.__name__} with the wrong number of arguments")
    if not any(isinstance(x, Array) for x in operands) and is_none(out):
        return arithmetic.call_ufunc(w, ufunc, *operands)
    if is_none(out):
        return call(w, ufunc, *operands)
    if not isinstance(out, Array) or not any(isinstance(x, Array) for x in operands):
        raise Unsupported("has an `out` that a loop has no code for")
    return update(w, ufunc, out, *operands)


def cast(w: Writer, x: Array, dtype: DType) -> Array:
    if dtype_of(x).is_complex and not dtype.is_complex:
        raise Unsupported("casts complex numbers to a real type")
    return combine(w, functools.partial(ex.cast, dtype=dtype), [x], 0)


def where(w: Writer, condition: Value, if_true: Value, if_false: Value, /) -> Value:
    def resolve(kinds: Sequence[type]) -> list[DType]:
        return [DType.of(np.where(True, *(kind(0) for kind in kinds)).dtype)]

    if not any(isinstance(x, Array) for x in (condition, if_true, if_false)):
        raise Unsupported("makes an array of no dimensions")
    (dtype,) = agreed(resolve, (if_true, if_false))
    given = operand(w, condition, ex.BOOL), operand(w, if_true, dtype), operand(w, if_false, dtype)
    return combine(w, lambda *xs: ex.select(*map(ex.cast, xs, (ex.BOOL, dtype, dtype))), given, 1)
