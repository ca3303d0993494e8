"""`x.flat`: the elements of an array by rows, however it lies in memory."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import proxies, selections
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.arrays.holders import Holder, Speller, holders_in
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy, invoke, to_proxy
from fusewright.frontends.numpy.library import ATTRIBUTES, Recorder, creation, shapes
from fusewright.frontends.numpy.library.operands import Operand, as_array, common_type, is_number
from fusewright.frontends.numpy.record.spans import position_in
from fusewright.frontends.numpy.record.trace import Trace


class FlatProxy(Holder):
    _array: ArrayProxy
    _has_operators = False
    _position: int  # As an iterator. NumPy's other uses of it may or may not move that.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.flatiter

    @property
    def base(self) -> ArrayProxy:
        return self._array

    def copy(self) -> Any:
        return self._array.flatten()

    def _unmoved(self) -> Array:
        if self._position:
            raise self._trace.abandon("uses a flatiter that has been iterated over")
        array: Array = self._array._traced
        return array

    @property
    def _traced(self) -> Array:
        x, row = self._unmoved(), invoke(self._trace, _as_row, self._array)._traced
        if not x.storage.is_layout_known:
            return x.maybe_alias(row)
        return row if x.is_contiguous else row.broadcast_to(row.shape)  # type: ignore[no-any-return]

    def _call(self, function: Any, recorder: Recorder, args: Any, kwargs: dict[str, Any]) -> Any:
        storages = [x._traced.storage for x in holders_in([args, kwargs])]
        before = [storage.version for storage in storages]
        result = invoke(self._trace, recorder, *args, **kwargs)
        if before != [storage.version for storage in storages]:  # NumPy refuses it as an `out`.
            raise self._refusal("a call that writes to its array")
        return result

    def _length(self) -> Any:
        return self._array.size

    def __len__(self) -> int:
        return int(self._array._traced.size)

    def __iter__(self) -> FlatProxy:
        return self

    def __next__(self) -> Any:
        if self._position == len(self):
            raise StopIteration
        vars(self)["_position"] += 1
        return self._array[self._unravelled(self._array._traced, self._position - 1)]

    def _unravelled(self, x: Array, index: Any) -> tuple[Any, ...]:
        if (rest := position_in(x.size, index)) is None:
            raise self._trace.abandon("indexes a flatiter out of its range")
        inner: list[Any] = []
        for extent in reversed(x.shape[1:]):
            rest, position = divmod(rest, int(extent) if type(rest) is int else extent)
            inner.insert(0, position)
        return to_proxy(self._trace, (rest, *inner)) if x.shape else ()

    def __getitem__(self, index: Any) -> Any:
        x = self._unmoved()
        if (position := proxies.integer(index)) is not None:
            return self._array[self._unravelled(x, position)]
        invoke(self._trace, _check_index, index)
        chosen = invoke(self._trace, _as_row, self._array)[index]
        return chosen if proxies.is_selection(chosen) else chosen.copy()

    def __setitem__(self, index: Any, source: Any) -> None:
        trace, x = self._trace, self._unmoved()
        if proxies.is_selection(source) and type(index) is ArrayProxy:
            row, pending = invoke(trace, _as_row, self._array), source._traced
            is_view = row._traced.storage is x.storage
            assign = functools.partial(selections.assign, source=pending)
            if is_view and invoke(trace, assign, row, index):
                return
        source = invoke(trace, _as_source, self._array, source)
        is_array = type(source) is ArrayProxy
        if (position := proxies.integer(index)) is not None and not is_array:
            self._array[self._unravelled(x, position)] = source
            return
        invoke(trace, _check_index, index)
        row = invoke(trace, _as_row, self._array)
        if is_array:
            shape = row[index]._traced.shape
            if not shape or source._traced.size != row[index]._traced.size:
                raise self._refusal("values that repeat or are left over")
            source = source.reshape(to_proxy(trace, shape))
        row[index] = source
        if row._traced.storage is not x.storage:
            mask = invoke(trace, _no_elements, row)
            mask[index] = True
            invoke(trace, _write_where, self._array, mask, row)

    def _parts(self) -> Sequence[Any]:
        self._unmoved()
        return [self._array]

    def _spell(self, speller: Speller) -> str:
        return f"{speller.expression(self._array)}.flat"


def _flat(trace: Trace, x: Array) -> FlatProxy:
    if x.is_scalar or trace.is_on_gpu:
        raise Abandon("uses .flat of a scalar or of a CuPy array")
    return FlatProxy(trace, _array=to_proxy(trace, x), _position=0)


ATTRIBUTES["flat"] = _flat


def _as_row(trace: Trace, x: Array) -> Array:
    """A view if `x` is known to be contiguous, and otherwise a copy."""
    if x.storage.is_layout_known and x.is_contiguous:
        return x.reshape(trace.tape, (x.size,))
    return shapes.flatten(trace, x)


def _check_index(trace: Trace, index: Operand) -> None:
    """A flatiter has rules of its own for any other, and they differ between releases."""
    if type(index) is slice or index is ...:
        return
    if isinstance(index, Array) or (type(index) is list and index):
        array = as_array(trace, index)
        is_mask = array is index and array.dtype.kind == "b" and array.ndim == 1
        if is_mask or array.dtype.kind == "i":
            return
    raise Abandon("indexes a flatiter by something other than integers, a slice or a mask")


def _as_source(trace: Trace, x: Array, source: Operand) -> Operand:
    """A number, or an array with some axes whose elements are assigned one by one."""
    if type(source) in (list, tuple, range):
        source = as_array(trace, source, x.dtype)
    if isinstance(source, Array) and source.shape and source.size != 1:
        if source.storage is x.storage or source.storage.is_entangled or _may_meet(source, x):
            raise Abandon("assigns to a flatiter from its own array")  # NumPy makes no copy.
        return source
    if isinstance(source, Array):
        source = creation.asarray(trace, source).reshape(trace.tape, ()).read(trace.tape)
        return Array.of(trace.tape.cast(source, x.dtype)).decayed()
    if not is_number(source) or common_type(x, source).kind != x.dtype.kind:
        raise Abandon("assigns to a flatiter something that is not a number of its kind")
    return source


def _may_meet(one: Array, other: Array) -> bool:
    """Two arguments are found to overlap only once one of them has been written."""
    first, second = one.storage.input, other.storage.input
    return bool(first and second and np.may_share_memory(first.array, second.array))


def _no_elements(trace: Trace, row: Array) -> Array:
    return Array.of(trace.tape.full(row.shape, False, np.dtype(bool)))


def _write_where(trace: Trace, x: Array, mask: Array, row: Array) -> None:
    tape = trace.tape
    x.write_where(tape, *(tape.reshape(each.read(tape), x.shape) for each in (mask, row)))


def _comparing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: function(self.copy(), other)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(FlatProxy, f"__{_name}__", _comparing(getattr(operator, _name)))
