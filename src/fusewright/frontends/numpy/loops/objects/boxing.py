"""Makes an object of a value, and a value of an object under guards."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.arrays import views
from fusewright.frontends.numpy.loops.arrays.storing import DATA
from fusewright.frontends.numpy.loops.forms import (
    ArrayForm,
    CompoundForm,
    Form,
    KnownForm,
    MaybeForm,
    NumberForm,
    ObjectForm,
)
from fusewright.frontends.numpy.loops.scalars import integers, numbers
from fusewright.frontends.numpy.loops.scalars.numbers import DTYPES, PYTHONS, TAGS, number
from fusewright.frontends.numpy.loops.values import (
    Compound,
    Known,
    Maybe,
    Number,
    Object,
    Value,
    View,
    Wide,
)
from fusewright.frontends.numpy.loops.writer import Facts, Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import BOOL, INT, MAX, MIN, ZERO, Expr

MAX_ITEMS = 16
"""Of a tuple whose items are held in registers."""

DICTS = dict, defaultdict, Counter  # A key that is missing takes the exit.

_SAMPLES, _MAX_NESTING = 8, 4
_PROTOCOLS = {
    f"__{x}__" for x in ["bool", "contains", "getattribute", "getitem", "iter", "len", "reversed"]
}
_TYPE = DATA - 8
_ORDERS, _ALIGNED, _WRITEABLE, _WARNS_ON_WRITE = {"C": 1, "F": 2}, 0x100, 0x400, 1 << 31
_FOREIGN_ORDER = ord(">" if sys.byteorder == "little" else "<")

Guard = Callable[[Expr], None]


# Boxing.


def box(w: Writer, x: Value) -> Expr:
    """A new reference, or 0 for want of memory. `x` is settled."""
    match x:
        case Known(value):
            return w.call("box_object", w.frame, ex.address_of(value))
        case Object(pointer):
            return w.call("box_object", w.frame, pointer)
        case Wide(low, high):
            return w.call("box_number", w.frame, TAGS[int], low, high)
        case Number():
            words = ZERO, ZERO
            for each, condition in numbers.cases(x):
                own = _words(each)
                words = (
                    own
                    if words == (ZERO, ZERO)
                    else (
                        ex.select(condition, own[0], words[0]),
                        ex.select(condition, own[1], words[1]),
                    )
                )
            return w.call("box_number", w.frame, x.tag, *words)
        case Compound(items, kind):
            boxed = w.call("box_tuple", w.frame, tuple(box(w, item) for item in items), len(items))
            return (
                boxed
                if kind is tuple
                else w.call("box_object", w.frame, call(w, _constructor(kind), [boxed]))
            )
        case Maybe(is_present, value, otherwise):
            slot = st.Slot(INT)
            with w.when(is_present) as branch:
                w.write(slot, box(w, value))
            with w.inside(branch.otherwise):
                w.write(slot, box(w, otherwise))
            return w.read(slot)
        case View():
            form = (*x.shape, *(stride * x.dtype.itemsize for stride in x.strides))
            described = ex.address_of(x.dtype.numpy), x.own_memory.address, len(x.shape), form
            return w.call("box_array", w.frame, x.owner, ex.cast(x.is_whole, INT), *described)
    raise Unsupported("keeps a method of an object")


@functools.cache
def _constructor(kind: Any) -> Callable[[tuple[Any, ...]], Any]:
    return list if kind is list else lambda items: kind(*items)


def _words(x: Number) -> tuple[Expr, Expr]:
    def bits(part: Expr) -> Expr:
        raw = (
            ex.make("bitcast", DType(f"uint{part.dtype.bits}"), part)
            if part.dtype.is_float
            else part
        )
        return ex.cast(raw, INT)

    if x.kinds == (int,):
        return integers.words(x)
    if not x.expr.dtype.is_complex:
        return bits(x.expr), ZERO
    first, second = map(bits, numbers.parts(x.expr))
    return (first, second) if x.expr.dtype.bits == 128 else (first | second * 2**32, ZERO)


def call(w: Writer, function: Any, arguments: list[Expr], keywords: tuple[str, ...] = ()) -> Expr:
    """It takes over the `arguments`. The result is held, or 0 with the error in the frame."""
    callee = function if isinstance(function, Expr) else ex.address_of(function)
    names = ex.address_of(keywords) if keywords else ZERO
    counts = len(arguments), len(arguments) - len(keywords)
    return w.call("call_object", w.frame, callee, tuple(arguments), *counts, names)


# The forms of objects.


def is_record(kind: type) -> bool:
    """A tuple, or a named one that acts as a tuple does."""
    return kind is tuple or (
        kind.__bases__ == (tuple,) and "_fields" in vars(kind) and _PROTOCOLS.isdisjoint(vars(kind))
    )


def form_of_object(facts: Facts, x: Any, key: Hashable, depth: int = 0) -> Form:
    """One that serves objects like `x`. What a container holds is noted under `key`."""
    kind = type(x)
    if kind in DTYPES and kind is not str:
        is_wide = kind is int and not MIN < x <= MAX
        if not is_wide or abs(x) < 2**126:
            return NumberForm((kind,), integers.WIDEST if is_wide else (MIN, MAX))
    if x is None:
        return forms.known(x)
    if kind is np.ndarray and (array := _form_of_array(x)):
        return array
    if is_record(kind) and len(x) <= MAX_ITEMS and depth < _MAX_NESTING:
        return CompoundForm(
            tuple(form_of_object(facts, item, (key, at), depth + 1) for at, item in enumerate(x)),
            kind,
        )
    if kind in (list, tuple, deque, *DICTS) and depth < _MAX_NESTING:
        ends = (x.values(), reversed(x.values())) if kind in DICTS else (x, reversed(x))
        for item in [each for end in ends for each in itertools.islice(end, _SAMPLES)]:
            note_item(facts, [key], form_of_object(facts, item, (key, "item"), depth + 1))
        for item in itertools.islice(x, _SAMPLES * (kind in DICTS)):
            note_item(
                facts, [(key, "key")], form_of_object(facts, item, (key, "key", 0), depth + 1)
            )
    facts.instances.setdefault(kind, x)
    return ObjectForm(kind, frozenset([key]))


def _form_of_array(x: np.ndarray[Any, Any]) -> ArrayForm | None:
    is_plain = x.ndim and x.dtype.type in DTYPES and x.dtype.isnative and x.flags.aligned
    if not is_plain or any(stride % x.itemsize for stride in x.strides):
        return None
    orders = [order for order, bit in _ORDERS.items() if x.flags.num & bit]
    units = [at for at in (x.ndim - 1, 0) if x.strides[at] == x.itemsize]
    unit = x.ndim - 1 if "C" in orders else 0 if orders else next(iter(units), None)
    sizes = tuple((0, 2**31 if size <= 2**31 else forms.MAX_SIZE) for size in x.shape)
    is_writable = x.flags.num & (_WRITEABLE | _WARNS_ON_WRITE) == _WRITEABLE
    layout = (
        frozenset(orders[:1] if x.ndim > 1 else orders),
        frozenset(() if unit is None else [unit]),
    )
    return ArrayForm(DTYPES[x.dtype.type], sizes, *layout, is_writable)


def note_item(facts: Facts, keys: Iterable[Hashable], form: Form) -> list[Hashable]:
    """Returns the keys for which that is news. An item of some other type will take the exit."""
    revised = []
    for key in keys:
        with contextlib.suppress(Unsupported):
            known = facts.items.get(key)
            if (joined := forms.join(known or form, form)) != known:
                facts.items[key] = joined
                revised.append(key)
    return revised


def generalized(form: Form) -> Form:
    """What can be told of such a value once it has been boxed."""
    match form:
        case NumberForm(kinds) if str not in kinds:
            return NumberForm(kinds, integers.WIDEST if form.is_wide else (MIN, MAX))
        case NumberForm():
            return ObjectForm(str)
        case KnownForm(_, str()):
            return ObjectForm(str)
        case CompoundForm(items, kind):
            return CompoundForm(tuple(map(generalized, items)), kind)
        case MaybeForm(inner, otherwise):
            return MaybeForm(generalized(inner), otherwise)
        case ArrayForm(sizes=sizes):
            return replace(form, sizes=((0, 2**31),) * len(sizes), origins=None)
    return form


# Unboxing.


def has_type(w: Writer, pointer: Expr, kind: type) -> Expr:
    return ex.equal(w.field(pointer + _TYPE), ex.address_of(kind))


def length_of(w: Writer, pointer: Expr, example: int | None = None) -> Expr:
    """Of a list, a tuple, a dict, a string or bytes."""
    return w.field(pointer + DATA, INT, (0, forms.MAX_SIZE), example)


def tuple_item(w: Writer, pointer: Expr, index: Expr | int) -> Expr:
    return w.field(ex.combine((pointer, 1), (index, 8), (tuple.__basicsize__, 1)))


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
            guard(ex.equal(length_of(w, pointer), len(items)))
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
    slots = [st.Slot(dtype) for dtype, _ in forms.layout(form)]
    with contextlib.ExitStack() as stack:
        for at, (condition, option) in enumerate(options):
            with w.when(condition if at < len(options) - 1 else ex.TRUE) as branch:
                for pair in zip(
                    slots, forms.leaves(w, unbox(w, pointer, option, guard), form), strict=True
                ):
                    w.write(*pair)
            stack.enter_context(w.inside(branch.otherwise))
    return forms.assembled(
        form,
        iter(
            [
                w.read(x, interval)
                for x, (_, interval) in zip(slots, forms.layout(form), strict=True)
            ]
        ),
    )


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
            w.field(pointer + DATA, DTYPES[kind], None, example), kind if kind in PYTHONS else None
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
    head, slot = w.field(pointer + DATA), st.Slot(INT)
    if sys.version_info >= (3, 12):
        is_short, sign = head < 16, -(head & 3) + 1
    else:
        is_short, sign = ex.within(head, -1, 1), head
    with w.when(is_short, usually=True) as branch:
        w.write(slot, sign * ex.cast(w.field(pointer + DATA + 8, DType.UINT32), INT))
    with w.inside(branch.otherwise):
        w.write(slot, w.call("int_value", pointer))
    return w.read(slot)


def _unbox_array(w: Writer, pointer: Expr, form: ArrayForm, guard: Guard, example: Any) -> View:
    head, rank, itemsize = pointer + DATA, len(form.sizes), form.dtype.itemsize
    guard(has_type(w, pointer, np.ndarray))
    guard(ex.equal(w.field(head + 8, DType.INT32), rank))
    dtype = w.field(head + 40) + DATA
    guard(ex.equal(w.field(dtype), ex.address_of(form.dtype.numpy.type)))
    guard(~ex.equal(w.field(dtype + 10, DType.UINT8), _FOREIGN_ORDER))
    wanted = _ALIGNED + _WRITEABLE * form.is_writable + sum(_ORDERS[x] for x in form.orders)
    guard(
        ex.equal(
            w.field(head + 48, DType.UINT32) & (wanted + _WARNS_ON_WRITE * form.is_writable), wanted
        )
    )
    sizes_at, strides_at = w.field(head + 16), w.field(head + 24)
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
    memory = st.Memory(w.field(head), form.dtype, tuple(shape), steps, form.origins)
    return views.whole(memory, pointer, form.is_writable, ex.TRUE)
