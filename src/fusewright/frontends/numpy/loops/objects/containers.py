"""Lists, dicts, sets, strings and attributes. They are never copied, so aliases need no care.

The type of an item is a guess, from a few of them and from what the loop stores. An item of another
type takes the exit, and teaches the next version of the code.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sysconfig
from collections import deque
from collections.abc import Hashable, Iterable
from typing import Any

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.forms import Form, NumberForm, ObjectForm
from fusewright.frontends.numpy.loops.objects import boxing, inference, unboxing
from fusewright.frontends.numpy.loops.objects.inference import DICTS
from fusewright.frontends.numpy.loops.scalars import arithmetic
from fusewright.frontends.numpy.loops.scalars.numbers import cases, number
from fusewright.frontends.numpy.loops.values import (
    MAX_SIZE,
    Compound,
    Known,
    Maybe,
    Number,
    Object,
    Scalar,
    Value,
    View,
)
from fusewright.frontends.numpy.loops.writer import (
    WRITES_ANYWHERE,
    Unreachable,
    Unsupported,
    Writer,
)
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import INT, Expr
from fusewright.runtime import structs

SEQUENCES = list, tuple, str, bytes, bytearray
DICT_VIEWS = dict.keys, dict.values, dict.items
RESIZES, STORES_ITEMS = "resizes a list", "stores into a dict"  # Notes.
IS_SUPPORTED = not sysconfig.get_config_var("Py_GIL_DISABLED")
"""Without the GIL, another thread could free an item as it is read."""

_ITERATORS = itertools.product, zip, enumerate, reversed, *DICT_VIEWS
_COLLECTIONS = *SEQUENCES, *DICTS, set, frozenset, deque


def rely_on_gil(w: Writer) -> None:
    """The loop reads an object that another thread could change."""
    if not IS_SUPPORTED:
        raise Unsupported(
            "reads a container or a random generator, which is unsafe without the GIL"
        )
    w.needs_gil = True


def escaped(w: Writer, x: Value) -> Value:
    """It is about to get a name or a place, so a list in it must become a real one."""
    if not isinstance(x, Compound):
        return x
    if x.kind in _ITERATORS:
        raise Unsupported("keeps an iterator")
    items = tuple(escaped(w, item) for item in x.items)
    if x.kind is not list:
        return x if items == x.items else Compound(items, x.kind)
    keys = frozenset([("list", w.place)])
    items = tuple(stored(w, keys, item) for item in items)
    return Object(w.made(boxing.call(w, list, [boxed(w, Compound(items))])), list, keys)


def stored(w: Writer, keys: Iterable[Hashable], x: Value) -> Value:
    """Notes that containers with these keys may hold it."""
    x = forms.settled(w, escaped(w, x))
    revised = inference.note_item(w.facts, keys, inference.generalized(forms.form_of(x)))
    w.assumptions.is_revised |= any(("items", key) in w.assumptions.denied for key in revised)
    return x


def boxed(w: Writer, x: Value) -> Expr:
    w.needs_gil = True
    if x in w.boxes:
        return w.call("box_object", w.frame, w.boxes[x])
    return w.made(boxing.box(w, forms.settled(w, x)))


def _note_kept(w: Writer, x: Value, pointer: Expr) -> None:
    if isinstance(x, View):
        w.note_kept(x, pointer)


def item_form(w: Writer, keys: frozenset[Hashable]) -> Form | None:
    w.assumptions.denied.update(("items", key) for key in keys)
    known = [form for key, form in w.facts.items.items() if key in keys]
    return functools.reduce(forms.join, known) if known else None


def unboxed(w: Writer, pointer: Expr, keys: frozenset[Hashable]) -> Value:
    w.needs_gil = True
    guard = functools.partial(w.check, lesson=("items", keys), culprit=pointer)
    if (form := item_form(w, keys)) is None:
        guard(ex.FALSE)
        raise Unreachable
    value = unboxing.unbox(w, pointer, form, guard)
    if isinstance(value, Compound):
        w.boxes[value] = pointer
    return value


def ask(w: Writer, function: Any, *arguments: Value) -> Expr:
    """Calls a function of CPython's that has no effect. If it fails, Python calls it again."""
    given = tuple(boxed(w, x) for x in arguments)
    result = w.call("ask_object", w.frame, ex.address_of(function), given, len(given))
    return w.made(result)


def query(w: Writer, function: Any, form: Form, *arguments: Value) -> Value:
    result = unboxing.unbox(w, ask(w, function, *arguments), form, w.check)
    pay_for(w, result)
    return result


def pay_for(w: Writer, *values: Value) -> None:
    """A call has gone through their items, so the next poll comes sooner."""
    for x in values:
        if isinstance(x, View):
            w.burn(ex.product(x.shape))
        elif isinstance(x, Object) and x.kind in (*SEQUENCES, deque):
            w.burn(length(w, x))


def is_plain(x: Value) -> bool:
    """Whether to hash or compare it runs no code of the user's."""
    if isinstance(x, Compound):
        return x.kind is tuple and all(map(is_plain, x.items))
    if isinstance(x, Known | Object):
        return (type(x.value) if isinstance(x, Known) else x.kind) in (str, bytes, type(None))
    return is_plain(x.value) if isinstance(x, Maybe) else isinstance(x, Scalar)


def check_key(w: Writer, x: Value) -> None:
    """A NaN is found only by its identity, which a register does not keep."""
    if not is_plain(x):
        raise Unsupported("has a key that is no number, string or tuple")
    if isinstance(x, Compound):
        for item in x.items:
            check_key(w, item)
    elif isinstance(x, Maybe):
        with w.supposing(x.is_present):
            check_key(w, x.value)
    elif isinstance(x, Number):
        for each, holds in cases(x):
            if each.expr.dtype.is_inexact:
                w.check(~holds | ~ex.apply("isnan", each.expr))


def length(w: Writer, x: Object) -> Expr:
    if x.kind not in _COLLECTIONS:
        raise Unsupported(f"asks for the length of a {x.kind.__name__}")
    if x.kind not in (str, bytes, tuple):
        rely_on_gil(w)
    offset = structs.SET_LENGTH if x.kind in (set, frozenset) else structs.LENGTH
    return w.field(x.pointer + offset, INT, (0, MAX_SIZE), x.pinned and len(x.pinned[1]))


def _place(w: Writer, x: Object, index: Expr) -> Expr:
    return w.field(x.pointer + structs.LIST_ITEMS) + index * 8


def _byte(w: Writer, x: Object, index: Expr) -> st.Memory:
    """Of a bytearray."""
    return st.Memory(w.field(x.pointer + structs.BYTEARRAY_ITEMS) + index, DType.UINT8)


def item_at(w: Writer, x: Object, index: Expr) -> Value:
    """Of a sequence. The index is in range."""
    if x.kind is str:
        return number(ex.bounded(w.call("character_at", x.pointer, index), 0, 0x10FFFF), str)
    if x.kind is bytearray:
        return number(ex.cast(w.load(_byte(w, x, index), ()), INT), int)
    if x.kind is bytes:
        memory = st.Memory(
            x.pointer + structs.BYTES_ITEMS,
            DType.UINT8,
            (ex.ZERO,),
            (ex.ONE,),
            w.assumptions.origin(bytes),
        )
        return number(ex.cast(w.load(memory, (index,)), INT), int)
    pointer = (
        w.field(_place(w, x, index)) if x.kind is list else unboxing.tuple_item(w, x.pointer, index)
    )
    return unboxed(w, pointer, x.keys)


def find(w: Writer, x: Object, key: Value) -> Expr:
    """The item of a dict, or 0."""
    check_key(w, key)
    rely_on_gil(w)
    return w.call("find_item", w.frame, x.pointer, boxed(w, key))


def read(w: Writer, x: Object, index: Value) -> Value:
    if x.kind in DICTS:
        return unboxed(w, w.made(find(w, x, index)), x.keys)
    if x.kind not in SEQUENCES:
        raise Unsupported(f"indexes a {x.kind.__name__}")
    if isinstance(index, Compound) and index.kind is slice and all(map(is_plain, index.items)):
        return query(w, operator.getitem, ObjectForm(x.kind, x.keys), x, index)
    return item_at(w, x, w.index(arithmetic.as_index(w, index), length(w, x)))


def write(w: Writer, x: Object, index: Value, value: Value) -> None:
    if x.kind is bytearray:
        memory = _byte(w, x, w.index(arithmetic.as_index(w, index), length(w, x)))
        byte = ex.cast(w.within(arithmetic.as_index(w, value), 0, 255), DType.UINT8)
        w.assumptions.add(WRITES_ANYWHERE)
        w.effect()
        return w.emit(st.Store(memory, (), byte))
    if x.kind not in (list, *DICTS):
        raise Unsupported(f"stores into a {x.kind.__name__}")
    rely_on_gil(w)
    value = stored(w, x.keys, value)
    at = (
        forms.settled(w, index)
        if x.kind in DICTS
        else w.index(arithmetic.as_index(w, index), length(w, x))
    )
    if isinstance(at, Value):
        check_key(w, at)
    w.settle()  # No check but those for want of memory may leak what is boxed.
    new = boxed(w, value)
    key = boxed(w, at) if isinstance(at, Value) else at
    _note_kept(w, value, new)
    w.effect()
    if x.kind in DICTS:
        w.assumptions.add(STORES_ITEMS)
        if isinstance(index, Known):  # The dict may be that of an instance.
            w.assumptions.add(("attribute", index.value))
        w.call("set_item", w.frame, x.pointer, key, new)
    else:
        old = w.field(place := _place(w, x, key))
        w.emit(st.Store(st.Memory(place, INT), (), new))
        w.call("drop", w.frame, old)


def append(w: Writer, x: Object, *values: Value, is_private: bool = False) -> None:
    """A list that `is_private` is being made by a comprehension."""
    items = [stored(w, x.keys, value) for value in values]
    if not is_private:
        w.assumptions.add(RESIZES)
        w.settle()
    pointers = [boxed(w, item) for item in items]
    if not is_private:
        for item, pointer in zip(items, pointers, strict=True):
            _note_kept(w, item, pointer)
        w.effect()
    for pointer in pointers:
        w.call("append", w.frame, x.pointer, pointer)


def pop(w: Writer, x: Object) -> Value:
    """The last item of a list."""
    w.assumptions.add(RESIZES)
    last = w.within(length(w, x), 1, ex.MAX) - 1
    value = unboxed(w, pointer := w.field(_place(w, x, last)), x.keys)
    w.effect()
    w.emit(st.Store(st.Memory(x.pointer + structs.LENGTH, INT), (), last))
    w.call("drop" if list(forms.roots_of(value)) else "release", w.frame, pointer)
    return value


def contains(w: Writer, x: Value, item: Value) -> Value:
    if isinstance(x, Object) and x.kind in DICTS:
        return number(~ex.equal(find(w, x, item), 0), bool)
    kind = x.kind if isinstance(x, Object) else type(x.value) if isinstance(x, Known) else None
    is_flat = kind not in (list, tuple, deque) or holds_plain_items(w, x)
    if kind not in _COLLECTIONS or not is_plain(item) or not is_flat:
        raise Unsupported("looks for an item in a way that a loop has no code for")
    check_key(w, item)
    pay_for(w, x)
    return query(w, operator.contains, NumberForm((bool,)), x, item)


def holds_plain_items(w: Writer, x: Value) -> bool:
    """As far as is known."""
    assert isinstance(x, Object)
    form = item_form(w, x.keys)
    return form is None or is_plain(
        forms.assembled(form, (ex.symbol(*leaf) for leaf in forms.layout(form)))
    )
