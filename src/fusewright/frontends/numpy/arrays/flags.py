"""`x.flags` and `x.base`: what Python may ask about an array's memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import orders, views
from fusewright.frontends.numpy.arrays.arrays import Array, Input
from fusewright.frontends.numpy.arrays.holders import Holder, Speller
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy, invoke, to_proxy
from fusewright.frontends.numpy.library import ATTRIBUTES
from fusewright.frontends.numpy.library.strided import inspect_layout
from fusewright.frontends.numpy.record.trace import Trace


def _guarded(trace: Trace, source: Input, flag: str) -> bool:
    """A flag of the caller's array."""
    answer: bool = getattr(source.array.flags, flag)
    test = f"{source.name}.flags.{flag} is {answer}"
    trace.guards.require(test, source.name, f"has another flags.{flag}")
    return answer


def _callers(x: Array) -> Input | None:
    return x.storage.input if x.storage.is_external else None


def _is_by_rows(trace: Trace, x: Array) -> bool:
    inspect_layout(x)
    return x.is_contiguous


def _is_by_columns(trace: Trace, x: Array) -> bool:
    inspect_layout(x)
    return orders.is_dense(x, orders.by_columns(x.ndim))


def _is_writeable(trace: Trace, x: Array) -> bool:
    if x.storage.maybe_aliases or any(
        type(step) is views.Broadcast and step.is_writable for step in x.recipe()[1]
    ):
        raise Abandon("asks whether what may be a broadcast view is writeable")
    source = _callers(x)
    return not x.is_broadcast and (source is None or _guarded(trace, source, "writeable"))


def _is_aligned(trace: Trace, x: Array) -> bool:
    source = _callers(x)
    is_aligned = source is None or _guarded(trace, source, "aligned")
    if x.storage.maybe_aliases or (x.origin and not is_aligned):
        raise Abandon("asks whether what may be a view of an unaligned array is aligned")
    return is_aligned


def _owns_data(trace: Trace, x: Array) -> bool:
    if x.origin:
        x.storage.is_inspected = True
        return False
    if source := _callers(x):
        return _guarded(trace, source, "owndata")
    # Many of NumPy's functions return a view of a temporary.
    raise Abandon("asks whether an array that it has made owns its memory")


def _is_behaved(trace: Trace, x: Array) -> bool:
    return _is_aligned(trace, x) and _is_writeable(trace, x)


# By the name of the attribute: the keys that give the same, and the answer.
_FLAGS: dict[str, tuple[str, Callable[[Trace, Array], bool]]] = {
    "c_contiguous": ("C C_CONTIGUOUS", _is_by_rows),
    "contiguous": ("CONTIGUOUS", _is_by_rows),
    "f_contiguous": ("F F_CONTIGUOUS", _is_by_columns),
    "fortran": ("FORTRAN", _is_by_columns),
    "fnc": ("FNC", lambda *x: _is_by_columns(*x) and not _is_by_rows(*x)),
    "forc": ("FORC", lambda *x: _is_by_columns(*x) or _is_by_rows(*x)),
    "writeable": ("W WRITEABLE", _is_writeable),
    "aligned": ("A ALIGNED", _is_aligned),
    "owndata": ("O OWNDATA", _owns_data),
    "behaved": ("B BEHAVED", _is_behaved),
    "carray": ("CA CARRAY", lambda *x: _is_behaved(*x) and _is_by_rows(*x)),
}
_KEYS = {key: name for name, (keys, _) in _FLAGS.items() for key in keys.split()}


class FlagsProxy(Holder):
    """NumPy's is a snapshot, so this keeps the `Array` that its proxy had when it was read."""

    _array: Array

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(np.empty(0).flags)

    def __getattr__(self, name: str) -> Any:
        if name not in _FLAGS:
            raise self._refusal(f".{name}")
        return invoke(self._trace, lambda trace: _FLAGS[name][1](trace, self._array))

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not str or key not in _KEYS:
            raise self._refusal("a key that is not modelled")
        return getattr(self, _KEYS[key])

    def _parts(self) -> Sequence[Any]:
        self._array.storage.is_inspected = True
        return [to_proxy(self._trace, self._array)]

    def _spell(self, speller: Speller) -> str:
        return f"{speller.expression(self._parts()[0])}.flags"


def _flags(trace: Trace, x: Array) -> FlagsProxy:
    if x.is_scalar or trace.is_on_gpu:
        raise Abandon("reads the flags of a scalar or of a CuPy array")
    return FlagsProxy(trace, _array=x)


ATTRIBUTES["flags"] = _flags


class BaseProxy(Holder):
    """A `.base` of which it is known only that it is not None."""

    _title = "the base of an array"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        raise self._refusal("a test of its type or identity")


def _base(proxy: ArrayProxy) -> Any:
    trace, x = proxy._trace, proxy._traced
    root, steps = x.recipe()
    source = _callers(x)
    if trace.is_on_gpu or not (steps or source):
        raise trace.abandon("reads the base of a CuPy array, or of an array that it has made")
    x.storage.is_inspected = True
    if source is None:
        return BaseProxy(trace)
    has_none = source.array.base is None
    test = f"{'' if has_none else 'not '}{source.name}.base is None"
    trace.guards.require(test, source.name, "has another base")
    if not has_none or any(isinstance(step, views.Restride | views.Broadcast) for step in steps):
        return BaseProxy(trace)
    return to_proxy(trace, root) if steps else None


ArrayProxy.base = property(_base)  # type: ignore[attr-defined]
