"""What a `Series` and a `DataFrame` have in common: blocks of values, an index and `attrs`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.core.computation import expressions

from fusewright.frontends.numpy.arrays.proxies import ArrayProxy, ElementProxy, specialized
from fusewright.frontends.numpy.labelled import arithmetic
from fusewright.frontends.numpy.labelled.objects import (
    ARITHMETIC,
    COMPARISONS,
    Labelled,
    is_number,
    shape_of,
)

# pandas hands these ufuncs to its operators.
_OPERATORS: dict[np.ufunc, str] = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "truediv",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    np.power: "pow",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
    np.negative: "neg",
    np.positive: "pos",
    np.absolute: "abs",
}
_MIRRORED = dict(zip(COMPARISONS, ("eq", "ne", "gt", "ge", "lt", "le"), strict=True))


class Table(Labelled):
    _overhead = 25.0

    _index: str
    _has_own_axes: bool  # Views of the caller's, as methods give. An operator gives the same ones.
    _attrs: str | None  # The variable of the object whose `attrs` it has.
    _values: str | list[ArrayProxy]  # An expression, until a kernel computes them.

    # What a subclass defines.

    def _blocks(self) -> list[ArrayProxy]:
        """Its values. The last axis of each block is that of the index."""
        raise NotImplementedError

    def _aligned(self, other: Any, axis: int = 1) -> tuple[Self, list[Any]]:
        """This object, perhaps in other blocks, and the part of `other` that goes with each."""
        raise NotImplementedError

    def _common(self, other: Any) -> dict[str, Any]:
        """The labels that an operation with `other` changes, but for `attrs`."""
        return {}

    # Labels.

    def _own_attrs(self) -> str | None:
        """`_attrs`, unless they are empty."""
        if self._attrs is None:
            return None
        labels = self._labels
        labels.owners[self._attrs] = _dicts_of
        answer = labels.ask(labels.call(_has_attrs, self._attrs), self._attrs, "has other attrs")
        if answer is None:
            raise self._trace.abandon(f"computes with {self._title} that forbids duplicate labels")
        return self._attrs if answer else None

    def _require_agreement(self, left: str, right: str) -> None:
        labels = self._labels
        test = labels.call(_agree, *sorted((left, right)))
        if left != right and not labels.ask(test, self._source, "is aligned in another way"):
            raise self._trace.abandon("combines objects whose labels differ")

    def _derived(self, blocks: Sequence[ArrayProxy], **changes: Any) -> Self:
        """Each of the `blocks` is new, so that no two objects share one behind pandas' back."""
        usual = {"_values": list(blocks), "_attrs": self._own_attrs(), "_has_own_axes": True}
        return self._with(**usual | changes)

    def _mapped(self, function: Callable[..., Any]) -> Self:
        return self._derived([*map(function, self._blocks())])

    def _rebuilt(self, function: Callable[..., Any]) -> Self:
        """As `_mapped`, but a `Series` keeps its very index."""
        has_own_axes = self._has_own_axes or self._get_ndim() > 1
        return self._derived([*map(function, self._blocks())], _has_own_axes=has_own_axes)

    def _renewed(self, call: str, **changes: Any) -> Self:
        """The result of a method's `call`, for which pandas shares the values until a write."""
        if self._real:
            return self._with(_real=f"{self._real}.{call}", _has_own_axes=True, **changes)
        return self._derived([x.copy("K") for x in self._blocks()], **changes)

    def _parts(self) -> Sequence[Any]:
        return () if self._real else self._blocks()

    def _spelled_axis(self, axis: str) -> str:
        return f"{axis}.view()" if self._has_own_axes else axis

    def _spelled_attrs(self) -> str:
        return self._labels.call(copy.deepcopy, f"{self._attrs}.attrs") if self._attrs else "None"

    # Operators and ufuncs.

    def _unary(self, name: str) -> Any:
        return self._derived([arithmetic.unary(name, x) for x in self._blocks()])

    def _binary(self, name: str, other: Any, is_reflected: bool = False, axis: int = 1) -> Any:
        if issubclass(type(other), Table) and other._get_ndim() > self._get_ndim():
            return NotImplemented
        table, parts = self._aligned(other, axis)
        blocks = []
        for x, part in zip(table._blocks(), parts, strict=True):
            self._require_numpy(x, part)
            blocks.append(arithmetic.binary(name, x, part, is_reflected))
        attrs = other._own_attrs() if issubclass(type(other), Table) else None
        changes = {"_attrs": attrs or self._own_attrs(), "_has_own_axes": self._has_own_axes}
        return table._derived(blocks, **changes, **self._common(other))

    def _require_numpy(self, x: ArrayProxy, other: Any) -> None:
        """pandas gives large arrays to numexpr if it has that, whose promotion is another."""
        if not expressions.NUMEXPR_INSTALLED:
            return
        arrays = [each for each in (x, other) if type(each) is ArrayProxy]
        is_narrow = any(each.dtype in (np.float32, np.int32) for each in arrays)
        if is_narrow and math.prod(shape_of(x)) > expressions._MIN_ELEMENTS:
            raise self._trace.abandon("computes with 32-bit values that pandas gives to numexpr")

    def _update(self, name: str, other: Any) -> Any:
        """pandas gives the object new values, and leaves the old ones as they are."""
        if self._is_callers or (result := self._binary(name, other)) is NotImplemented:
            raise self._refusal(f"__i{name}__")
        kept = "_attrs", "_name"
        vars(self).update({key: x for key, x in vars(result).items() if key not in kept})
        vars(self).update(_attrs=self._own_attrs(), _has_own_axes=True)
        return self

    def _ufunc(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
        name = _OPERATORS.get(ufunc)
        if len(inputs) == 1 and name:
            return self._unary(name)
        if len(inputs) == 1:
            return self._rebuilt(lambda x: self._numpy(ufunc, x))
        if len(inputs) > 2:
            raise self._refusal(ufunc.__name__)
        is_reflected = inputs[0] is not self
        other = inputs[0 if is_reflected else 1]
        is_labelled = issubclass(type(other), Labelled)
        if is_labelled and type(other) is not type(self):
            raise self._refusal(f"{ufunc.__name__} and {other._title}")
        if name in COMPARISONS and is_reflected:
            return self._binary(_MIRRORED[name], other)
        if name:
            return self._binary(name, other, is_reflected)
        table, parts = self._for_ufunc(other)
        pairs = zip(table._blocks(), parts, strict=True)
        blocks = [self._numpy(ufunc, *(pair[::-1] if is_reflected else pair)) for pair in pairs]
        if is_labelled:
            other._own_attrs()
            return table._derived(blocks, _attrs=None, **self._common(other))
        return table._derived(blocks, _has_own_axes=self._has_own_axes)

    def _for_ufunc(self, other: Any) -> tuple[Self, list[Any]]:
        return self._aligned(other)

    # Attributes and methods.

    def _get_ndim(self) -> int:
        raise NotImplementedError

    def _length(self) -> Any:
        labels = self._labels
        return labels.wrap(labels.call(len, self._index), f"len({labels.title(self._source)})")

    def __len__(self) -> int:
        return int(self._length())

    def _get_values(self) -> ArrayProxy:
        return self._array()

    def _do_to_numpy(self, dtype: Any = None, copy: Any = False) -> Any:
        return self._numpy(np.array if copy else np.asarray, self._array(), dtype=dtype)

    def _do_copy(self) -> Self:
        return self._mapped(lambda x: x.copy())

    def _do_abs(self) -> Any:
        return self._unary("abs")

    def _do_isna(self) -> Self:
        return self._rebuilt(lambda x: x != x)

    def _do_notna(self) -> Self:
        return self._mapped(lambda x: x == x)

    _do_isnull, _do_notnull = _do_isna, _do_notna

    def _do_round(self, decimals: Any = 0) -> Self:
        if decimals.__class__ is not int or any(x.dtype.kind != "f" for x in self._blocks()):
            raise self._refusal(".round, of what is no float")
        return self._mapped(lambda x: self._numpy(np.round, x, decimals))

    def _do_astype(self, dtype: Any) -> Self:
        if not issubclass(type(dtype), str | type | np.dtype):
            raise self._refusal("this dtype")
        dtype, blocks = pd.api.types.pandas_dtype(dtype), self._blocks()
        if all(x.dtype == dtype for x in blocks):
            return self._renewed(f"astype({self._labels.constant(dtype)})")
        # pandas raises for values that an integer cannot hold.
        sources = {"b": "biuf", "f": "biuf", "i": "biu", "u": "bu"}.get(dtype.kind, "")
        if not isinstance(dtype, np.dtype) or any(x.dtype.kind not in sources for x in blocks):
            raise self._refusal(f".astype({dtype})")
        return self._mapped(lambda x: x.astype(dtype))

    def _replaced(self, use: str, other: Any, tests: Callable[[Any, Any, int], Any]) -> Self:
        """With `other` where a block, its part of `other` and its position pass the `tests`."""
        table, parts = self._aligned(other)
        is_alike = is_number(other) or type(other) is type(self) or type(other) is ArrayProxy
        blocks = table._blocks()
        if not (is_alike and all(map(arithmetic.can_hold, blocks, parts))):
            raise self._refusal(f".{use}, whose dtype may depend on the values")
        if issubclass(type(other), Table):
            other._own_attrs()
        return table._derived(
            [
                self._numpy(np.where, tests(x, part, at), part, x)
                for at, (x, part) in enumerate(zip(blocks, parts, strict=True))
            ]
        )

    def _masked(self, use: str, cond: Any, other: Any) -> Self:
        is_array = type(cond) is ArrayProxy and cond.ndim == self._get_ndim()
        if not (is_array or type(cond) is type(self)):
            raise self._refusal(f"this condition of .{use}")
        if type(other) is ArrayProxy and other.ndim != self._get_ndim():
            raise self._refusal(f".{use} and an array of another rank")
        table, _ = self._aligned(other)
        table, masks = table._aligned(cond)
        if any(mask.dtype.kind != "b" for mask in masks):
            raise self._refusal(f".{use} and a condition that is not boolean")
        masks = [~mask for mask in masks] if use == "where" else masks
        return table._replaced(use, other, lambda x, part, at: masks[at])

    def _do_where(self, cond: Any, other: Any = math.nan) -> Self:
        return self._masked("where", cond, other)

    def _do_mask(self, cond: Any, other: Any = math.nan) -> Self:
        return self._masked("mask", cond, other)

    def _do_fillna(self, value: Any) -> Self:
        if not (is_number(value) or (type(value) is type(self) and self._get_ndim() == 1)):
            raise self._refusal("this value of .fillna")
        return self._replaced("fillna", value, lambda x, part, at: x != x)

    def _do_clip(self, lower: Any = None, upper: Any = None) -> Self:
        bounds = [x for x in (lower, upper) if x is not None]
        # For a NaN, pandas may return the object itself.
        are_numbers = all(is_number(x) and (type(x) is ElementProxy or x == x) for x in bounds)
        if not bounds or not are_numbers or any(x.dtype.kind not in "iuf" for x in self._blocks()):
            raise self._refusal("these bounds of .clip")
        if len(bounds) == 2 and lower > upper:
            lower, upper = upper, lower
        result = self
        if lower is not None:
            result = result._replaced("clip", lower, lambda x, part, at: x < part)
        if upper is not None:
            result = result._replaced("clip", upper, lambda x, part, at: x > part)
        return result

    def _named_operator(self, name: str, other: Any, is_reflected: bool, axis: Any) -> Any:
        raise NotImplementedError


def _agree(left: Any, right: Any) -> bool:
    """Whether pandas would align nothing. Views of one index are not compared."""
    return bool(left.is_(right) or (left.dtype == right.dtype and left.equals(right)))


def _has_attrs(table: Any) -> bool | None:
    return bool(table.attrs) if table.flags.allows_duplicate_labels else None


def _dicts_of(table: Any) -> list[Any]:
    return [table.attrs]


def _define_method(method: str, name: str, is_reflected: bool = False) -> None:
    def apply(self: Table, other: Any, *, axis: Any = None) -> Any:
        if type(axis := specialized(axis)) not in (int, str, type(None)):
            raise self._refusal(f"this axis of .{method}")
        return self._named_operator(name, other, is_reflected, axis)

    setattr(Table, f"_do_{method}", apply)


for _method, _name in (*((x, x) for x in ARITHMETIC), ("div", "truediv")):
    _define_method(_method, _name)
    _define_method(f"r{_method}", _name, is_reflected=True)
for _method, _name in (("subtract", "sub"), ("multiply", "mul"), ("divide", "truediv")):
    _define_method(_method, _name)
for _name in COMPARISONS:
    _define_method(_name, _name)
