"""Infers the form of an object, and of the items of a container from a few of them."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.forms import (
    ArrayForm,
    CompoundForm,
    Form,
    KnownForm,
    MaybeForm,
    NumberForm,
    ObjectForm,
)
from fusewright.frontends.numpy.loops.objects.unboxing import ORDERS, WARNS_ON_WRITE, WRITEABLE
from fusewright.frontends.numpy.loops.scalars import integers
from fusewright.frontends.numpy.loops.scalars.numbers import DTYPES
from fusewright.frontends.numpy.loops.values import (
    MAX_SIZE,
)
from fusewright.frontends.numpy.loops.writer import Facts, Unsupported
from fusewright.loops.expressions import MAX, MIN

MAX_ITEMS = 16
"""Of a tuple whose items are held in registers."""

DICTS = dict, defaultdict, Counter  # A key that is missing takes the exit.

_SAMPLES, _MAX_NESTING = 8, 4
_PROTOCOLS = {
    f"__{x}__" for x in ["bool", "contains", "getattribute", "getitem", "iter", "len", "reversed"]
}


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
    orders = [order for order, bit in ORDERS.items() if x.flags.num & bit]
    units = [at for at in (x.ndim - 1, 0) if x.strides[at] == x.itemsize]
    unit = x.ndim - 1 if "C" in orders else 0 if orders else next(iter(units), None)
    sizes = tuple((0, 2**31 if size <= 2**31 else MAX_SIZE) for size in x.shape)
    is_writable = x.flags.num & (WRITEABLE | WARNS_ON_WRITE) == WRITEABLE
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
