"""`pandas.DataFrame`.

As in pandas, the columns of one dtype lie in a *block* of the shape (columns, rows), and its
*places* are their positions in the frame. So one trace serves any number of columns.
"""

from __future__ import annotations

import functools
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.arrays.holders import Speller
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy, invoke, specialized
from fusewright.frontends.numpy.guards.guards import tuple_of
from fusewright.frontends.numpy.labelled.labels import Name
from fusewright.frontends.numpy.labelled.objects import is_number, read_only, shape_of
from fusewright.frontends.numpy.labelled.series import SeriesProxy
from fusewright.frontends.numpy.labelled.tables import Table
from fusewright.frontends.numpy.record.trace import Trace

MAX_BLOCKS = 64  # Each adds its own ops to the kernel.

_AXES = {None: 1, 1: 1, "columns": 1, 0: 0, "index": 0}


class FrameProxy(Table):
    _kind = pd.DataFrame

    _columns: str
    _places: str  # An expression for a tuple, with an array for each block.

    @classmethod
    def _of(cls, trace: Trace, name: str) -> Self:
        frame = cls(
            trace,
            _source=name,
            _real=name,
            _values=f"{name}._mgr.blocks",
            _index=f"{name}.index",
            _columns=f"{name}.columns",
            _attrs=name,
            _has_own_axes=False,
        )
        vars(frame)["_places"] = frame._labels.call(_places_of, name)
        return frame

    # Blocks.

    def _blocks(self) -> list[ArrayProxy]:
        if not isinstance(self._values, str):
            return self._values
        labels = self._labels
        blocks, title = labels.read(self._values), labels.title(self._source)
        count = labels.ask(labels.call(len, blocks), self._source, "has other blocks of columns")
        if not 0 < count <= MAX_BLOCKS:
            raise self._trace.abandon(f"computes with a DataFrame of {count} blocks of columns")
        return [labels.array(f"{blocks}[{at}].values", title) for at in range(count)]

    def _by_column(self) -> Self:
        """The same, with a block for each column. The trace then holds for these places alone."""
        labels, blocks = self._labels, self._blocks()
        places = labels.ask(labels.call(_listed, self._places), self._source, "has other blocks")
        found = {
            place: (block, row)
            for block, own in zip(blocks, places, strict=True)
            for row, place in enumerate(own)
        }
        if len(found) > MAX_BLOCKS:
            raise self._trace.abandon("combines wide DataFrames whose blocks of columns differ")
        columns = [block[row : row + 1] for block, row in map(found.__getitem__, sorted(found))]
        return self._of_columns(columns)

    def _of_columns(self, blocks: list[ArrayProxy], **changes: Any) -> Self:
        places = self._labels.constant(_one_each(len(blocks)))
        return self._with(_values=blocks, _places=places, **changes)

    def _spread(self, rows: ArrayProxy) -> list[ArrayProxy]:
        """The part for each block of an array that has a row for each column."""
        labels, count = self._labels, len(self._blocks())
        if count == 1:
            return [rows]
        places, title = labels.read(self._places), "the places of columns"
        return [rows[labels.array(f"{places}[{at}]", title)] for at in range(count)]

    def _sizes(self) -> tuple[Any, Any]:
        shapes = [shape_of(block) for block in self._blocks()]
        return shapes[0][1], sum(shape[0] for shape in shapes)

    def _aligned(self, other: Any, axis: int = 1) -> tuple[Self, list[Any]]:
        labels, count = self._labels, len(self._blocks())
        if is_number(other):
            return self, [other] * count
        if type(other) is FrameProxy:
            self._require_agreement(self._index, other._index)
            self._require_agreement(self._columns, other._columns)
            is_alike = count == len(other._blocks())
            if is_alike and count > 1 and self._places != other._places:
                lists = (labels.call(_listed, x._places) for x in (self, other))
                is_alike = labels.ask(labels.call(tuple.__eq__, *lists), self._source, "differs")
            if not is_alike:
                return self._by_column(), other._by_column()._blocks()
            return self, other._blocks()
        if type(other) is SeriesProxy:
            self._require_agreement(self._columns if axis else self._index, other._index)
            (other,) = other._blocks()
        elif type(other) is not ArrayProxy:
            raise self._refusal("an operand that is no number, array or object of pandas")
        shape, sizes = shape_of(other), self._sizes()
        if len(shape) == 1 and shape[0] == sizes[axis]:
            return self, self._spread(other[:, None]) if axis else [other] * count
        if len(shape) == 2 and shape == sizes:
            return self, self._spread(other.T)
        raise self._refusal("an array of another shape")

    def _for_ufunc(self, other: Any) -> tuple[Self, list[Any]]:
        """pandas calls the ufunc on `np.asarray` of each operand, numbers too."""
        for frame in (self, other) if type(other) is FrameProxy else (self,):
            if len({block.dtype for block in frame._blocks()}) > 1:
                raise self._refusal("a ufunc that would give its columns one dtype")
        frame, parts = self._aligned(other)
        if is_number(other):
            parts = [self._numpy(np.asarray, other)] * len(parts)
        return frame, parts

    def _named_operator(self, name: str, other: Any, is_reflected: bool, axis: Any) -> Any:
        if axis not in _AXES:
            raise self._refusal(f"this axis of .{name}")
        result = self._binary(name, other, is_reflected, _AXES[axis])
        if not (_AXES[axis] or is_number(other)) and other.ndim == 1:
            vars(result)["_has_own_axes"] = True
        return result

    def _array(self) -> ArrayProxy:
        """A read-only view of a single block, and otherwise a copy with a row for each column."""
        labels, blocks = self._labels, self._blocks()
        if len(blocks) == 1:
            return read_only(blocks[0]).T  # type: ignore[no-any-return]
        if len({block.dtype.kind == "b" for block in blocks}) > 1:
            raise self._trace.abandon("makes an array of objects of a DataFrame")
        rows = self._numpy(np.concatenate, blocks)
        if not labels.ask(labels.call(_is_sorted, self._places), self._source, "has other blocks"):
            rows = rows[labels.array(labels.call(_order, self._places), "the order of columns")]
        values = self._numpy(np.ascontiguousarray, rows).T
        if not self._is_callers:  # pandas may have made one block of them.
            return invoke(self._trace, _maybe_view, read_only(blocks[0]), values)  # type: ignore[no-any-return]
        return values  # type: ignore[no-any-return]

    def _do_to_numpy(self, dtype: Any = None, copy: Any = False) -> Any:
        """Even a cast of a single block is read-only."""
        values = super()._do_to_numpy(dtype, copy)
        return values if copy or len(self._blocks()) > 1 else read_only(values)

    def _new(self, speller: Speller) -> str:
        blocks = tuple_of(map(speller.expression, self._blocks()))
        labels = (
            self._places,
            *map(self._spelled_axis, (self._index, self._columns)),
            self._spelled_attrs(),
        )
        return self._labels.call(_new_frame, blocks, *labels)

    # Columns.

    def _column(self, key: Any, find: Any) -> SeriesProxy:
        labels, frame = self._labels, self._source
        if not self._is_callers or type(key := specialized(key)) not in (str, int):
            raise self._refusal("this index")
        spelled = labels.constant(key)
        position = labels.read(labels.call(find, frame, spelled))
        if labels.value(position) is None:
            labels.ask(position, frame, f"now has a column {spelled}")
            raise self._refusal(f"{spelled}, which is not the name of one column")
        self._trace.guards.require(f"not {position} is None", frame, f"has no column {spelled}")
        self._trace.spared += self._overhead / 3
        return SeriesProxy(
            self._trace,
            _source=frame,
            _real=f"{frame}[{spelled}]",
            _values=f"{frame}._get_column_array({position})",
            _label=f"{labels.title(frame)}[{spelled}]",
            _index=self._index,
            _name=Name(f"{frame}.columns[{position}]", (key,)),
            _attrs=frame,
            _has_own_axes=True,
        )

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not list:
            return self._column(key, _position)
        if not 0 < len(key) <= MAX_BLOCKS or any(type(x) is not str for x in key):
            raise self._refusal("this index")
        labels, frame = self._labels, self._source
        blocks = [self._column(x, _position)._blocks()[0][None] for x in key]
        if not labels.ask(f"{self._columns}.is_unique", frame, "has other columns"):
            raise self._refusal("a list of columns, some of which have one name")
        positions = (labels.read(labels.call(_position, frame, repr(x))) for x in key)
        columns = f"{self._columns}.take([{', '.join(positions)}])"
        return self._of_columns(
            blocks, _real=f"{frame}[{key!r}]", _columns=columns, _has_own_axes=True
        )

    def _member(self, name: str) -> Any:
        if name in pd.DataFrame._internal_names_set:
            raise self._refusal(f".{name}")
        return self._column(name, _position_of_attribute)

    def __contains__(self, key: Any) -> bool:
        if type(key) is not str:
            raise self._refusal("`in`")
        test = f"{self._columns}.__contains__({key!r})"
        return bool(self._labels.ask(test, self._source, "has other columns"))

    # Attributes.

    def _get_ndim(self) -> int:
        return 2

    def _get_shape(self) -> tuple[Any, Any]:
        labels = self._labels
        width = labels.call(len, self._columns)
        return self._length(), labels.wrap(width, f"{labels.title(self._source)}.shape[1]")

    def _get_size(self) -> Any:
        rows, columns = self._get_shape()
        return rows * columns


def _maybe_view(trace: Trace, block: Array, values: Array) -> Array:
    values.storage.is_layout_known = False
    return block.maybe_alias(values)


def _position(frame: Any, key: str | int) -> int | None:
    """Other kinds of index may take a key for a date, an interval or a level."""
    columns = frame.columns
    if type(columns) is not pd.Index and type(columns) is not pd.RangeIndex:
        return None
    try:
        position = columns.get_loc(key)
    except KeyError:
        return None
    return position if type(position) is int else None


def _position_of_attribute(frame: Any, name: str) -> int | None:
    return None if name in vars(frame) else _position(frame, name)


def _places_of(frame: Any) -> tuple[Any, ...]:
    return tuple([block.mgr_locs.as_array for block in frame._mgr.blocks])


@functools.cache
def _one_each(count: int) -> tuple[Any, ...]:
    return tuple(np.arange(count).reshape(count, 1))


def _listed(places: tuple[Any, ...]) -> tuple[list[int], ...]:
    return tuple([own.tolist() for own in places])


def _is_sorted(places: tuple[Any, ...]) -> bool:
    flat = [place for own in places for place in own.tolist()]
    return flat == sorted(flat)


def _order(places: tuple[Any, ...]) -> Any:
    return np.concatenate(places).argsort()


def _new_frame(blocks: Any, places: Any, index: Any, columns: Any, attrs: Any) -> Any:
    placed = list(zip(blocks, places, strict=True))
    frame = create_dataframe_from_blocks(placed, index, columns)
    if attrs:
        frame.attrs = attrs
    return frame
