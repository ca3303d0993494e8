"""Reads what comes from outside a loop, once, before it starts. A guard that fails is a miss."""

from __future__ import annotations

import contextlib
import itertools
import types
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.arrays import sweeps
from fusewright.frontends.numpy.loops.forms import ArrayForm, CompoundForm, Form, NumberForm
from fusewright.frontends.numpy.loops.objects import inference, unboxing
from fusewright.frontends.numpy.loops.scalars.integers import COUNT_LIMIT, COUNT_START
from fusewright.frontends.numpy.loops.values import UNCHANGED, Compound, Known, Object, Value, View
from fusewright.frontends.numpy.loops.writer import WRITES_ANYWHERE, Writer
from fusewright.frontends.numpy.python.cells import contents
from fusewright.frontends.numpy.python.inspection import ABSENT, Transparent, is_a
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import MAX, MIN, ZERO, Expr
from fusewright.runtime import structs

_CLASSES = [(low, high) for high in (2**31, COUNT_START) for low in (0, -high)]
_CONSTANT = type | types.ModuleType | np.ufunc | np.dtype | types.EllipsisType | Transparent


class Entry:
    def __init__(
        self, w: Writer, cells: Mapping[str, types.CellType], constants: frozenset[str]
    ) -> None:
        """The variables among the `constants` are assigned nothing but literals."""
        self._w, self.cells, self._constants = w, cells, constants
        self.arguments = ex.symbol()
        self.miss = st.Exit()
        self.statements: list[st.Statement] = []
        self.pins = 0
        self._values: dict[Hashable, Value] = {}
        self._arrays: list[tuple[View, np.ndarray[Any, Any]]] = []
        self.pointers = {name: ex.symbol() for name in cells}  # To the cells.
        for at, pointer in enumerate(self.pointers.values()):
            self.statements.append(
                st.Load(pointer, st.Memory(self.arguments + (structs.TUPLE_ITEMS + 8 * at), ex.INT))
            )

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        with self._w.elsewhere(self.statements, self.miss):
            yield

    def guard(self, condition: Expr) -> None:
        with self.writing():
            self._w.check(condition)

    def is_unchanged(self, name: str, value: Value) -> bool:
        return self._values.get(("variable", name)) is value

    def variable(self, name: str, is_shared: bool) -> Value:
        if (path := ("variable", name)) not in self._values:
            w, cell = self._w, self.pointers[name]
            with self.writing():
                pointer = (
                    self._look_up(cell, ZERO)
                    if is_shared
                    else w.field(cell + structs.CELL_CONTENTS)
                )
                is_constant = name in self._constants
                self._values[path] = self._value(
                    pointer, contents(self.cells[name]), path, is_constant
                )
        return self._values[path]

    def read(
        self,
        container: Expr,
        path: Hashable,
        key: str | None,
        example: Any,
        is_constant: bool = False,
    ) -> Value:
        """An item of a dict, an attribute, or with no `key` the contents of a cell.

        What `is_constant` is specialized if it is an integer, until it is seen to change.
        """
        if (path := (path, key)) not in self._values:
            with self.writing():
                pointer = self._look_up(container, ZERO if key is None else ex.address_of(key))
                self._values[path] = self._value(pointer, example, path, is_constant)
        return self._values[path]

    def has_read(self, path: Hashable, key: str, value: Value) -> bool:
        return self._values.get((path, key)) is value

    def identify(self, x: Object, name: str) -> None:
        """Guard that its attribute is the same object as now."""
        assert x.pinned
        if (path := (x.pinned[0], name)) not in self._values:
            self._values[path] = Known(found := getattr(x.pinned[1], name))
            with self.writing():
                self._w.check(
                    ex.equal(self._look_up(x.pointer, ex.address_of(name)), ex.address_of(found))
                )

    def field(self, x: Object, offset: int, example: Any) -> Value:
        """One that never changes, of an object that is pinned."""
        assert x.pinned
        if (path := (x.pinned[0], offset)) not in self._values:
            with self.writing():
                self._values[path] = self._value(
                    self._w.field(x.pointer + offset), example, path, False
                )
        return self._values[path]

    def _look_up(self, container: Expr, key: Expr) -> Expr:
        self.pins += 1
        return self._w.call("look_up", self._w.frame, container, key)

    def _value(self, pointer: Expr, example: Any, path: Hashable, is_constant: bool) -> Value:
        w = self._w
        if example is ABSENT:
            w.check(ex.equal(pointer, 0))
            return UNCHANGED
        if _is_identified(example):
            w.check(ex.equal(pointer, ex.address_of(example)))
            return Known(example)
        w.made(pointer)
        form = inference.form_of_object(w.facts, example, path)
        if type(example) is range:
            w.check(unboxing.has_type(w, pointer, range))
            ends = (
                self.read(pointer, path, x, getattr(example, x), x == "step")
                for x in ("start", "stop", "step")
            )
            return Compound(tuple(ends), range)
        if isinstance(form, CompoundForm):
            w.check(unboxing.has_type(w, pointer, form.kind))
            w.check(ex.equal(unboxing.tuple_length(w, pointer), len(example)))
            items = (
                self._value(unboxing.tuple_item(w, pointer, at), x, (path, at), is_constant)
                for at, x in enumerate(example)
            )
            return Compound(tuple(items), form.kind)
        if isinstance(form, ArrayForm):
            return self._array(pointer, form, example, path)
        if isinstance(form, NumberForm):
            form = self._number_form(form, example, path, is_constant)
        value = unboxing.unbox(w, pointer, form, w.check, example)
        return replace(value, pinned=(path, example)) if isinstance(value, Object) else value

    def _specializes(self, path: Hashable, value: int) -> bool:
        known = self._w.facts.specialized
        if known.setdefault(path, value) != value:
            known[path] = None
        return known[path] is not None

    def _number_form(
        self, form: NumberForm, example: Any, path: Hashable, is_constant: bool
    ) -> Form:
        """A variable that the loop changes may come back with any type that it gets there."""
        if form.kinds == (int,) and not form.is_wide:
            if is_constant and self._specializes(path, example):
                return NumberForm((int,), (example, example))
            form = NumberForm(
                (int,), next((x for x in _CLASSES if x[0] <= example <= x[1]), (MIN, MAX))
            )
        elif form.kinds == (int,) and is_constant and 0 <= example < 2**64:
            form = NumberForm((int,), (0, 2**64 - 1))
        carried = self._w.assumptions.forms.get(path)
        if (
            isinstance(carried, NumberForm)
            and form.kinds[0] in carried.kinds
            and str not in carried.kinds
        ):
            starts = {-COUNT_LIMIT: -COUNT_START, COUNT_LIMIT: COUNT_START}
            low, high = (starts.get(end, end) for end in carried.interval)
            return forms.join(form, NumberForm(carried.kinds, (low, high)))
        return form

    def _array(self, pointer: Expr, form: ArrayForm, example: Any, path: Hashable) -> Value:
        """Short axes are specialized. Where sizes broadcast, one that is 1 has to be."""
        w, sizes = self._w, []
        has_ops = w.assumptions.has("sweeps")
        for at, (size, limits) in enumerate(zip(example.shape, form.sizes, strict=True)):
            is_fixed = (
                self._specializes((path, "size", at), size)
                and 0 < size <= sweeps.SHORT
                and (has_ops or at > 0)
            )
            sizes.append(
                (size, size)
                if is_fixed or (size == 1 and w.assumptions.has("broadcasts"))
                else limits
            )
        origins = w.assumptions.origin(path)
        for other, its_example in self._arrays:
            if np.may_share_memory(example, its_example):
                origins |= other.memory.origins or frozenset()
        form = replace(form, sizes=tuple(sizes), origins=origins)
        view = unboxing.unbox(w, pointer, form, w.check, example)
        assert isinstance(view, View)
        if w.assumptions.has("broadcasts"):
            w.check(ex.all_of(~ex.equal(size, 1) for size in view.shape if not size.is_constant))
        self._arrays.append((view, example))
        return view

    def guard_size(self, limit: int) -> None:
        """Whether some array has so many bytes stays as it is."""
        is_large = ex.any_of(
            ex.product(x.shape) >= limit // x.dtype.itemsize for x, _ in self._arrays
        )
        self.guard(is_large if ex.example_of(is_large) else ~is_large)

    def guard_aliases(self) -> None:
        """Arrays with no origin in common must not overlap, if either is written."""
        notes = self._w.assumptions.notes
        for (a, _), (b, _) in itertools.combinations(self._arrays, 2):
            origins = (a.memory.origins or frozenset()) | (b.memory.origins or frozenset())
            is_written = WRITES_ANYWHERE in notes or any(("written", x) in notes for x in origins)
            if is_written and not a.memory.may_alias(b.memory):
                is_empty = ex.any_of(ex.equal(size, 0) for size in (*a.shape, *b.shape))
                self.guard(a.memory.is_apart_from(b.memory) | is_empty)


def _is_identified(x: Any) -> bool:
    """Whether it is guarded by its identity: it lasts, and is known by it."""
    if type(x) is types.BuiltinFunctionType:
        return x.__self__ is None or is_a(x.__self__, types.ModuleType)
    if type(x) is types.MethodDescriptorType:
        return True
    is_numpys = (
        callable(x)
        and type(x) is not types.MethodType
        and str(getattr(x, "__module__", "")).partition(".")[0] == "numpy"
    )
    return x is None or is_a(x, _CONSTANT) or (is_numpys and hasattr(x, "__name__"))
