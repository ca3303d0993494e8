"""`pandas.Series`."""

from __future__ import annotations

from typing import Any, Self

import pandas as pd

from fusewright.frontends.numpy.arrays.holders import Speller
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy
from fusewright.frontends.numpy.labelled.labels import Name
from fusewright.frontends.numpy.labelled.objects import is_number, read_only, shape_of
from fusewright.frontends.numpy.labelled.tables import Table
from fusewright.frontends.numpy.record.trace import Trace


class SeriesProxy(Table):
    _kind = pd.Series

    _name: Name
    _label: str  # What the user calls the values that it reads.

    @classmethod
    def _of(cls, trace: Trace, name: str) -> Self:
        return cls(
            trace,
            _source=name,
            _real=name,
            _values=f"{name}._values",
            _label=trace.guards.labels[name],
            _index=f"{name}.index",
            _name=Name(f"{name}.name"),
            _attrs=name,
            _has_own_axes=False,
        )

    def _blocks(self) -> list[ArrayProxy]:
        if isinstance(self._values, str):
            return [self._labels.array(self._values, self._label)]
        return self._values

    def _array(self) -> ArrayProxy:
        return read_only(self._blocks()[0])

    def _aligned(self, other: Any, axis: int = 1) -> tuple[Self, list[Any]]:
        if is_number(other):
            return self, [other]
        if type(other) is SeriesProxy:
            self._require_agreement(self._index, other._index)
            return self, other._blocks()
        if type(other) is not ArrayProxy or shape_of(other) != shape_of(self._blocks()[0]):
            raise self._refusal("an operand that is no number, Series or array of its shape")
        return self, [other]

    def _common(self, other: Any) -> dict[str, Any]:
        if type(other) is not SeriesProxy:
            return {}
        return {"_name": self._labels.common_name(self._name, other._name, self._source)}

    def _named_operator(self, name: str, other: Any, is_reflected: bool, axis: Any) -> Any:
        if axis not in (None, 0, "index") or not (is_number(other) or type(other) is SeriesProxy):
            raise self._refusal(f"these arguments of .{name}")
        return self._binary(name, other, is_reflected)

    def _new(self, speller: Speller) -> str:
        values, name = speller.expression(self._blocks()[0]), self._name.expression
        index = self._spelled_axis(self._index)
        return self._labels.call(_new_series, values, index, name, self._spelled_attrs())

    def _get_ndim(self) -> int:
        return 1

    def _get_shape(self) -> tuple[Any]:
        return (self._length(),)

    def _get_size(self) -> Any:
        return self._length()

    def _get_dtype(self) -> Any:
        return self._blocks()[0].dtype

    def _do_rename(self, index: Any) -> Self:
        if index is not None and type(index) is not str:
            raise self._refusal(".rename of its index")
        name = self._labels.constant(index)
        return self._renewed(f"rename({name})", _name=Name(name, (index,)))

    def _do_between(self, left: Any, right: Any) -> Any:
        return self._binary("ge", left)._binary("and", self._binary("le", right))


def _new_series(values: Any, index: Any, name: Any, attrs: dict[Any, Any] | None) -> Any:
    series = pd.Series(values, index, name=name, copy=False)
    if attrs:
        series.attrs = attrs
    return series
