"""`np.memmap`. Kernels read and write the plain array under it, and its proxy follows its type.

A view of a memmap is a memmap. So are most copies, though they map no file, and a slice of such a
copy is a plain array. So is the result of a ufunc or a reduction.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from fusewright.frontends.numpy.arrays import operators, proxies
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.arrays.holders import Holder, Speller, holders_in
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy, invoke, to_proxy
from fusewright.frontends.numpy.hosting.host import positional_names
from fusewright.frontends.numpy.hosting.host_functions import is_declared
from fusewright.frontends.numpy.library import Recorder
from fusewright.frontends.numpy.record.trace import Trace

# Functions, methods and attributes. Any other that gives an array abandons the trace.
PLAIN = """
    all amax amin any array asarray ascontiguousarray asfortranarray broadcast_to clip column_stack
    concatenate convolve copy cumprod cumsum diff einsum hstack interp isclose max mean min nanmax
    nanmean nanmin nanstd nansum nanvar norm outer pad prod ptp select sliding_window_view
    as_strided stack std sum tensordot var vstack where
"""
SAME_TYPE = """
    T argmax argmin asanyarray astype atleast_1d atleast_2d empty_like expand_dims flatten
    full_like mT moveaxis ones_like ravel real repeat reshape sort squeeze swapaxes take transpose
    zeros_like
"""
_PLAIN, _SAME_TYPE = frozenset(PLAIN.split()), frozenset(SAME_TYPE.split())
_CONVERSIONS = "array", "asarray", "ascontiguousarray", "asfortranarray"
_FACTS = "shape", "ndim", "size", "dtype", "itemsize", "nbytes", "device", "strides"


class MemmapProxy(Holder):
    _plain: ArrayProxy
    _mapping: str | None
    """The cache entry's name for the memmap whose file this is a view of. None for a copy."""

    _priority = 1

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.memmap

    @property
    def _traced(self) -> Array:
        return invoke(self._trace, lambda trace, x: x, self._plain)._traced  # type: ignore[no-any-return]

    def _like(self, result: ArrayProxy) -> MemmapProxy:
        """As `memmap.__array_finalize__`. An empty view shares no memory."""
        x = result._traced
        if self._plain._traced.storage in (x.storage.maybe_aliases or ()) and self._mapping:
            raise self._refusal("a call that may or may not give a view")
        is_view = x.storage is self._plain._traced.storage and 0 not in x.shape
        return MemmapProxy(self._trace, _plain=result, _mapping=self._mapping if is_view else None)

    def _typed(self, name: str, result: Any, args: Sequence[Any]) -> Any:
        """Give its type to the result of the call `name`, which has been made on plain arrays."""
        if type(result) in (tuple, list) and name not in _SAME_TYPE:
            return type(result)(self._typed(name, item, args) for item in result)
        if type(result) is not ArrayProxy:
            if isinstance(result, tuple):
                raise self._refusal(name)
            return result
        given = [x for x in holders_in(args) if type(x) is MemmapProxy]
        if same := [x for x in given if x._plain is result]:
            return result[...] if name in _CONVERSIONS else same[0]
        if name in _PLAIN or name == "ufunc" or any(result is x for x in args):
            return result
        if name not in _SAME_TYPE or args[0] is not self:
            raise self._refusal(name)
        return self._like(result)

    def _call(self, function: Any, recorder: Recorder, args: Any, kwargs: dict[str, Any]) -> Any:
        owner = function.__self__ if type(function) is BuiltinFunctionType else function
        name = "ufunc" if type(owner) is np.ufunc else function.__name__
        is_numpys = str(getattr(function, "__module__", "")).startswith("numpy")
        if is_declared(function) or "subok" in (*positional_names(function)[: len(args)], *kwargs):
            raise self._refusal(name)
        result = invoke(self._trace, recorder, *args, **kwargs)
        name = name if is_numpys or name == "ufunc" else f"{function.__module__}.{name}"
        return self._typed(name, result, [*args, *kwargs.values()])

    def __getattr__(self, name: str) -> Any:
        if name in _FACTS or (name == "flags" and self._mapping):
            return getattr(self._plain, name)
        if name in ("T", "mT", "real"):
            return self._typed(name, getattr(self._plain, name), [self])
        if name == "resize" or not callable(getattr(np.ndarray, name, None)):
            raise self._refusal(f".{name}")
        return functools.partial(self._method, name, getattr(self._plain, name))

    def _method(self, name: str, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "subok" in kwargs or (name == "astype" and len(args) > 3):
            raise self._refusal(f".{name} and subok")
        result = method(*args, **kwargs)
        if name == "copy":  # Unlike `np.copy`.
            return self._like(result)
        return self._typed(name, result, [self, *args, *kwargs.values()])

    def _length(self) -> Any:
        return proxies.length(self._plain)

    def __len__(self) -> int:
        return len(self._plain)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        result = self._plain[_unwrapped(index)]
        if type(result) is not ArrayProxy or type(result._traced) is not Array:
            return result  # An element, or a selection by a mask.
        view = self._like(result)
        return view if view._mapping else result

    def __setitem__(self, index: Any, source: Any) -> None:
        self._plain[_unwrapped(index)] = _unwrapped(source)

    def _parts(self) -> Sequence[Any]:
        return [self._plain]

    def _spell(self, speller: Speller) -> str:
        if self._mapping:
            return speller.view(self._plain._traced, self._mapping)
        return self._trace.guards.call(_unmapped, speller.expression(self._plain))


def _unwrapped(value: Any) -> Any:
    return value._plain if type(value) is MemmapProxy else value


def _unmapped(array: Any) -> Any:
    return array.view(np.memmap)


def enter(trace: Trace, value: Any, name: str, label: str) -> MemmapProxy:
    guards = trace.guards
    guards.require_type(name, np.memmap)
    is_copy = value._mmap is None
    guards.require(f"{'' if is_copy else 'not '}{name}._mmap is None", name, "maps a file or not")
    guards.labels[plain := guards.read(guards.call(np.asarray, name))] = label
    # The user's code has only views of this, which is a new object in each call.
    array = to_proxy(trace, trace.external(np.asarray(value), plain))
    return MemmapProxy(trace, _plain=array, _mapping=None if is_copy else name)


def _operator(name: str) -> Callable[..., Any]:
    def apply(self: MemmapProxy, *others: Any) -> Any:
        result = getattr(self._plain, name)(*map(_unwrapped, others))
        return self if result is self._plain else result

    return apply


for _name in operators.SPECIAL_METHODS:
    if _name not in vars(MemmapProxy) and hasattr(ArrayProxy, _name):
        setattr(MemmapProxy, _name, _operator(_name))
