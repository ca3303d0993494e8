"""Makes a value of an object under guards, from the fields of CPython's and NumPy's structs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.arrays import views
from fusewright.frontends.numpy.loops.forms import (
    ArrayForm,
    CompoundForm,
    Form,
    KnownForm,
    MaybeForm,
    NumberForm,
    ObjectForm,
)
from fusewright.frontends.numpy.loops.scalars import integers
from fusewright.frontends.numpy.loops.scalars.numbers import DTYPES, PYTHONS, number
from fusewright.frontends.numpy.loops.values import (
    MAX_SIZE,
    Compound,
    Known,
    Object,
    Value,
    View,
)
from fusewright.frontends.numpy.loops.writer import Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import BOOL, INT, MIN, Expr
from fusewright.runtime import structs

ORDERS, _ALIGNED, WRITEABLE, WARNS_ON_WRITE = {"C": 1, "F": 2}, 0x100, 0x400, 1 << 31
_FOREIGN_ORDER = ord(">" if sys.byteorder == "little" else "<")

Guard = Callable[[Expr], None]


def has_type(w: Writer, pointer: Expr, kind: type) -> Expr:
    return ex.equal(w.field(pointer + structs.TYPE), ex.address_of(kind))


def tuple_length(w: Writer, pointer: Expr) -> Expr:
    return w.field(pointer + structs.LENGTH, INT, (0, MAX_SIZE))


def tuple_item(w: Writer, pointer: Expr, index: Expr | int) -> Expr:
    return w.field(ex.combine((pointer, 1), (index, 8), (structs.TUPLE_ITEMS, 1)))


def unbox(w: Writer, pointer: Expr, form: Form, guard: Guard, example: Any = None) -> Value:
    match form:
        case KnownForm(_, value):
            guard(ex.equal(pointer, ex.address_of(value)))
            return Known(value)
        case NumberForm((kind,)):
            guard(has_type(w, pointer, kind))
            return _unbox_number(w, pointer, form, guard, example)
        case NumberForm(kinds, interval):
            options = [
                (has_type(w, pointer, kind), NumberForm((kind,), interval)) for kind in kinds
            ]
            return _unbox_any(w, pointer, form, options, guard)
        case MaybeForm(inner, otherwise):
            is_absent = ex.equal(pointer, ex.address_of(otherwise.known))
            return _unbox_any(w, pointer, form, [(is_absent, otherwise), (ex.TRUE, inner)], guard)
        case CompoundForm(items, kind):
            guard(has_type(w, pointer, kind))
            guard(ex.equal(tuple_length(w, pointer), len(items)))
            return Compound(
                tuple(
                    unbox(w, tuple_item(w, pointer, at), item, guard)
                    for at, item in enumerate(items)
                ),
                kind,
            )
        case ObjectForm(kind, keys):
            guard(has_type(w, pointer, kind))
            return Object(pointer, kind, keys)
    return _unbox_array(w, pointer, form, guard, example)


def _unbox_any(
    w: Writer, pointer: Expr, form: Form, options: Sequence[tuple[Expr, Form]], guard: Guard
) -> Value:
    slots = forms.Slots(form)
    with contextlib.ExitStack() as stack:
        for at, (condition, option) in enumerate(options):
            with w.when(condition if at < len(options) - 1 else ex.TRUE) as branch:
                slots.write(w, unbox(w, pointer, option, guard))
            stack.enter_context(w.inside(branch.otherwise))
    return slots.read(w)


def _unbox_number(w: Writer, pointer: Expr, form: NumberForm, guard: Guard, example: Any) -> Value:
    (kind,), (low, high) = form.kinds, form.interval
    example = int(example) if isinstance(example, int | np.integer) else None
    if kind is bool:
        w.emit(
            st.Alias(
                truth := ex.symbol(BOOL, None, example), ex.equal(pointer, ex.address_of(True))
            )
        )
        return number(truth, bool)
    if kind is not int:
        return number(
            w.field(pointer + structs.VALUE, DTYPES[kind], None, example),
            kind if kind in PYTHONS else None,
        )
    if form.is_wide:
        guard((upper := w.call("high_word", pointer)) > MIN)
        guard(ex.within(upper, low >> 64, high >> 64))
        return integers.from_words(w.call("low_word", pointer), upper, form.interval)
    value = _small_int(w, pointer)
    guard(ex.within(value, max(low, MIN + 1), high))
    w.emit(st.Alias(result := ex.symbol(INT, form.interval, example), value))
    return number(ex.constant(low) if low == high else result, int)


def _small_int(w: Writer, pointer: Expr) -> Expr:
    """One of a single digit is read in place."""
    head, slot = w.field(pointer + structs.INT_TAG), st.Slot(INT)
    if sys.version_info >= (3, 12):
        is_short, sign = head < 16, -(head & 3) + 1
    else:
        is_short, sign = ex.within(head, -1, 1), head
    with w.when(is_short, usually=True) as branch:
        w.write(slot, sign * ex.cast(w.field(pointer + structs.INT_DIGITS, DType.UINT32), INT))
    with w.inside(branch.otherwise):
        w.write(slot, w.call("int_value", pointer))
    return w.read(slot)


def _unbox_array(w: Writer, pointer: Expr, form: ArrayForm, guard: Guard, example: Any) -> View:
    rank, itemsize = len(form.sizes), form.dtype.itemsize
    guard(has_type(w, pointer, np.ndarray))
    guard(ex.equal(w.field(pointer + structs.ARRAY_RANK, DType.INT32), rank))
    dtype = w.field(pointer + structs.ARRAY_DTYPE)
    guard(ex.equal(w.field(dtype + structs.DTYPE_TYPE), ex.address_of(form.dtype.numpy.type)))
    guard(~ex.equal(w.field(dtype + structs.DTYPE_BYTE_ORDER, DType.UINT8), _FOREIGN_ORDER))
    wanted = _ALIGNED + WRITEABLE * form.is_writable + sum(ORDERS[x] for x in form.orders)
    flags = w.field(pointer + structs.ARRAY_FLAGS, DType.UINT32)
    guard(ex.equal(flags & (wanted + WARNS_ON_WRITE * form.is_writable), wanted))
    sizes_at = w.field(pointer + structs.ARRAY_SHAPE)
    strides_at = w.field(pointer + structs.ARRAY_STRIDES)
    shape, strides = [], []
    for at, (low, high) in enumerate(form.sizes):
        guard(ex.within(w.field(sizes_at + 8 * at), low, high))
        size = w.field(
            sizes_at + 8 * at, INT, (low, high), None if example is None else example.shape[at]
        )
        shape.append(ex.constant(low) if low == high else size)
        if not form.orders:
            stride = w.field(
                strides_at + 8 * at, example=None if example is None else example.strides[at]
            )
            guard(
                ex.equal(stride, itemsize)
                if at in form.units
                else ex.equal(stride & (itemsize - 1), 0)
            )
            strides.append(
                ex.ONE if at in form.units else ex.apply("floor_divide", stride, itemsize)
            )
    steps = views.dense_strides(tuple(shape), min(form.orders)) if form.orders else tuple(strides)
    address = w.field(pointer + structs.ARRAY_DATA)
    memory = st.Memory(address, form.dtype, tuple(shape), steps, form.origins)
    return views.whole(memory, pointer, form.is_writable, ex.TRUE)
