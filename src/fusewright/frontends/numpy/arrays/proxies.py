"""The objects that the user's code holds in place of arrays and of numbers that may change.

They are plain classes. A subclass of `ndarray`, `int` or `float` would hand its contents to C code
unseen; these see every use, and record it, guard it or abandon the trace. `operators` gives
them their arithmetic and conversions.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn, cast

import numpy as np

from fusewright import budget
from fusewright.frontends.numpy import library
from fusewright.frontends.numpy.abandon import CLONE_MARK, MAX_NESTING, Abandon, too_nested
from fusewright.frontends.numpy.arrays import selected, selections
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.hosting import host, host_functions
from fusewright.frontends.numpy.hosting.host_calls import Opaque
from fusewright.frontends.numpy.library import (
    Recorder,
    compaction,
    indexing,
    python_numbers,
    scatters,
    strided,
    ufuncs,
)
from fusewright.frontends.numpy.python import methods
from fusewright.frontends.numpy.python.caught import fail_as_python
from fusewright.frontends.numpy.python.inspection import (
    ABSENT,
    class_attribute,
    is_plain,
    is_pure,
    is_record,
    is_scalar,
)
from fusewright.frontends.numpy.python.onlookers import is_onlooking
from fusewright.frontends.numpy.record.sizes import Size, current
from fusewright.frontends.numpy.record.spans import position_in
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.trace import Symbolic, Trace
from fusewright.ir.core.dtypes import kind_of

_SHORT = 64  # A list of no more items, such as a shape or an index, is free.


def invoke(trace: Trace, recorder: Recorder, /, *args: Any, **kwargs: Any) -> Any:
    """Call a recorder on the user's behalf. Every use of NumPy passes through here."""
    frame: FrameType | None = sys._getframe(1)
    while frame and CLONE_MARK not in frame.f_globals:
        frame = frame.f_back
    trace.tape.site = (frame.f_code, frame.f_lasti) if frame else None
    try:
        trace.count_call()
        if trace.selections and not kwargs and _is_elementwise(recorder, args):
            given = [x._traced if issubclass(type(x), Proxy) else x for x in args]
            if selection := selections.apply(trace, recorder, given):
                return to_proxy(trace, selection)
        if kwargs:
            kwargs = {name: _from_proxy(value) for name, value in kwargs.items()}
        return to_proxy(trace, recorder(trace, *map(_from_proxy, args), **kwargs))
    except Abandon as signal:
        raise trace.abandon(signal) from None
    except Exception as error:
        if not is_onlooking():
            trace.error = trace.error or error
        raise


def invoke_lazily(trace: Trace, name: str, recorder: Recorder, /, *args: Any, **kwargs: Any) -> Any:
    """As `invoke`, for one of the calls that `selected` knows by `name`."""
    if not kwargs and any(map(is_selection, args)):
        given = [
            x._traced if type(x) in (ArrayProxy, ElementProxy, ScalarProxy) else x for x in args
        ]
        if (result := invoke(trace, lambda trace: selected.use(trace, name, given))) is not ABSENT:
            return result
    return invoke(trace, recorder, *args, **kwargs)


def _is_elementwise(recorder: Recorder, args: tuple[Any, ...]) -> bool:
    """Whether it may be applied to elements that the user has not selected."""
    ufunc = ufuncs.ELEMENTWISE.get(recorder)
    if recorder in ufuncs.IN_PLACE and not is_selection(args[0]):
        return False
    if ufunc is np.power:  # An integer to a negative power is an error.
        kind = args[-1].__class__ if type(args[-1]) is ScalarProxy else type(args[-1])
        return kind is float or (kind is int and args[-1] >= 0)
    return ufunc is not None and len(args) == ufunc.nin


def _short_items(rows: Any) -> int:
    """Its items, with those of the short lists in it, if all of them are like the first."""
    count = len(rows)
    for _ in range(MAX_NESTING):
        if type(rows := rows[0]) not in (list, tuple) or not 0 < len(rows) <= _SHORT:
            break
        count *= len(rows)
    return count


def _from_proxy(tree: Any, depth: int = 0) -> Any:
    kind = type(tree)
    if kind is int or kind is float or tree is None:
        return tree
    if kind is ArrayProxy:
        array = tree._traced
        if array.dtype.kind not in "biufc" and kind_of(array.dtype) not in "biufc":
            raise Abandon(f"uses an array of the unsupported dtype {array.dtype}")
        return array
    if issubclass(kind, Proxy):
        return tree._traced
    if depth > MAX_NESTING:
        raise too_nested()
    if kind is tuple or kind is list:
        if len(tree) > _SHORT:
            budget.spend(budget.ITEM * _short_items(tree))
        return kind([_from_proxy(item, depth + 1) for item in tree])
    if kind is dict:
        return {key: _from_proxy(value, depth + 1) for key, value in tree.items()}
    if kind is slice:
        return slice(_from_proxy(tree.start), _from_proxy(tree.stop), _from_proxy(tree.step))
    if is_plain(tree) or is_pure(tree) or kind is Opaque:
        return tree
    if issubclass(kind, tuple) and is_record(kind):
        return tuple.__new__(kind, [_from_proxy(item, depth + 1) for item in tree])
    raise Abandon(f"passes NumPy an object of type {tree.__class__.__name__}")


def to_proxy(trace: Trace, tree: Any) -> Any:
    if isinstance(tree, Array):
        if (proxy := tree.proxy and tree.proxy()) is None:
            is_element = type(tree) is Array and tree.is_scalar
            proxy = (ElementProxy if is_element else ArrayProxy)(trace, tree)
            tree.proxy = weakref.ref(proxy)
        return proxy
    if tree is None:
        return None
    if type(tree) is Size:
        if not trace.symbolic or (trace.symbolic is Symbolic.ARGUMENTS and tree.has_extent):
            return int(tree)
        if type(tree := trace.numbers.of_size(tree)) is Symbol:
            trace.proxied.add(trace.symbolic)
    if isinstance(tree, Symbol):
        return ScalarProxy(trace, tree)
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), [to_proxy(trace, item) for item in tree])
    if isinstance(tree, list):
        return [to_proxy(trace, item) for item in tree]
    if isinstance(tree, dict):
        return {key: to_proxy(trace, item) for key, item in tree.items()}
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        names = [field.name for field in dataclasses.fields(tree)]
        return type(tree)(**{name: to_proxy(trace, getattr(tree, name)) for name in names})
    return tree


_read = host.preferring(
    indexing.getitem,
    host.preferring(compaction.getitem, host.recorder(operator.getitem, "getitem")),
)
_write = host.preferring(
    indexing.setitem,
    host.preferring(scatters.setitem, host.recorder(operator.setitem, "setitem", 3, in_place=True)),
)


def _getitem(trace: Trace, x: Array, index: Any) -> Any:
    index = python_numbers.as_index(trace, index)
    return selections.select(trace, *_masked(x, index)) or _read(trace, x, index)


def _masked(x: Array, index: Any) -> tuple[Array, Any]:
    """For `x[mask, 0]`, the view `x[..., 0]` and the mask. Any other index is left as it is."""
    if type(index) is tuple and index and type(mask := index[0]) is Array and mask.dtype == bool:
        is_whole = mask.ndim + len(index) - 1 == x.ndim
        if is_whole and all(type(item) is int for item in index[1:]):
            view = indexing.plain_view(x, (*[slice(None)] * mask.ndim, *index[1:]), integer)
            return (view, mask) if view else (x, index)
    return x, index


def is_selection(value: Any) -> bool:
    """Unwrapping its proxy would make it."""
    return type(value) is ArrayProxy and type(value._traced) is selections.Selection


def _setitem(source: Any, trace: Trace, x: Array, index: Any) -> None:
    """`source` is still a proxy, since unwrapping a selection would make it."""
    index = python_numbers.as_index(trace, index)
    if not (is_selection(source) and selections.assign(trace, *_masked(x, index), source._traced)):
        _write(trace, x, index, _from_proxy(source))


class Proxy:
    __slots__ = ("__weakref__", "_trace", "_traced")
    __array_ufunc__ = None  # NumPy's scalars then leave an operator to the proxy.

    _trace: Trace
    _traced: Any

    def __init__(self, trace: Trace, traced: Array | Symbol) -> None:
        _set_trace(self, trace)
        _set_traced(self, traced)

    def __setattr__(self, name: str, value: object) -> None:
        raise self._trace.abandon(f"assigns to the attribute {name} of an array")


_set_trace, _set_traced = vars(Proxy)["_trace"].__set__, vars(Proxy)["_traced"].__set__


class HolderProxy(Proxy):
    """An object that holds arrays, and is none itself: see `holders`."""

    _has_operators = True  # Whether an array or a number on its left leaves an operator to it.

    def _has(self, name: str) -> bool:
        return class_attribute(self.__class__, name) is not ABSENT

    def _length(self) -> Any:
        return len(self)  # type: ignore[arg-type]

    # What to take in its place in `left += self`, `x[...] = self` and `x[self]`.

    def _as_operand(self, ufunc: np.ufunc, left: Any) -> Any:
        return self

    def _as_element(self, dtype: np.dtype[Any]) -> Any:
        return self

    def _as_index(self) -> Any:
        return self


def _without_holders(index: Any) -> Any:
    if type(index) is tuple:
        return tuple(map(_without_holders, index))
    if type(index) is slice:
        return slice(*_without_holders((index.start, index.stop, index.step)))
    return index._as_index() if issubclass(type(index), HolderProxy) else index


def takes_operator(right: Any) -> bool:
    return issubclass(type(right), HolderProxy) and right._has_operators


def has_attribute(proxy: Proxy, name: str) -> bool:
    """Whether the real array or number has it. Their type alone decides."""
    if issubclass(type(proxy), HolderProxy):
        return cast(HolderProxy, proxy)._has(name)
    return name not in Proxy.__slots__ and class_attribute(proxy.__class__, name) is not ABSENT


def check_read(proxy: Proxy, name: str) -> None:
    """Before a read of an attribute that the proxy's class may have for its own sake."""
    if issubclass(type(proxy), HolderProxy):
        if name.startswith("_") and name != "__class__":
            raise proxy._trace.abandon(f"uses {proxy.__class__.__name__}.{name}")
    elif not has_attribute(proxy, name):
        lacks_attribute(proxy, name)
    if name in ("__array_ufunc__", "__doc__", "__hash__"):
        raise proxy._trace.abandon(f"uses {proxy.__class__.__name__}.{name}")


def lacks_attribute(proxy: Proxy, name: str) -> NoReturn:
    kind = object if name in Proxy.__slots__ else proxy.__class__  # It may be half made.
    title = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
    fail_as_python(AttributeError(f"{title!r} object has no attribute {name!r}", name=name))


class TensorProxy(Proxy):
    """What arrays and NumPy's scalars have in common."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if not has_attribute(self, name):
            lacks_attribute(self, name)
        if name in ("dtype", "ndim") and is_selection(self):
            return self._trace.selections[self._traced].whole.dtype if name == "dtype" else 1
        if name in library.ATTRIBUTES:
            return invoke(self._trace, library.ATTRIBUTES[name], self)
        if method := host_functions.method_recorder(name):
            if name in selected.METHODS and is_selection(self):
                return methods.bound(self, name, invoke_lazily, self._trace, name, method, self)
            return methods.bound(self, name, invoke, self._trace, method, self)
        if name == "__array_namespace__":
            return self._namespace
        if name.startswith("__array"):
            raise self._trace.abandon("passes an array to code that is not traced")
        raise self._trace.abandon(f"uses {self.__class__.__name__}.{name}")

    def __divmod__(self, other: Any) -> Any:
        return invoke(self._trace, ufuncs.call_recorder(np.divmod), self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return invoke(self._trace, ufuncs.call_recorder(np.divmod), other, self)

    def _namespace(self, *, api_version: Any = None) -> Any:
        np.empty(0).__array_namespace__(api_version=api_version)  # Raises for an unknown one.
        return self._trace.numpy()


class ElementProxy(TensorProxy):
    """A NumPy scalar that is computed from arrays, such as `x.sum()`."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        if type(index) is tuple and not index:
            return self
        items = index if type(index) is tuple else (index,)
        if not all(item is None or item is ... for item in items):
            raise self._trace.abandon("indexes a NumPy scalar")
        return invoke(self._trace, library.creation.asarray, self)[index]

    def __iter__(self) -> NoReturn:
        fail_as_python(TypeError(f"'numpy.{self.__class__.__name__}' object is not iterable"))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._traced.dtype.type  # type: ignore[no-any-return]


def integer(value: Any) -> Any:
    """A `Size` or an `int` for an integer or its proxy, if it has one. Otherwise None."""
    if (kind := type(value)) is int or kind is np.int64:
        return int(value)
    size = value._traced.size if kind is ScalarProxy else None
    return None if size is None else size.current()


def _positions(index: Any, shape: tuple[int, ...]) -> list[int] | None:
    """Those of the one element that `index` names, if it is plain."""
    if type(index) is not tuple:
        index = (index,)
    if len(index) != len(shape):
        return None
    positions = [*index]
    for axis, position in enumerate(index):
        extent = shape[axis]
        if type(position) is not int or position < 0 or not extent > position:
            if (position := integer(position)) is None:
                return None
            if (position := position_in(extent, position)) is None:
                return None
            positions[axis] = position
    return positions


def length(proxy: Any) -> Any:
    """`len` of an array or a holder, with nothing specialized."""
    if type(proxy) is not ArrayProxy:
        return proxy._length()
    shape = proxy._traced.shape
    return to_proxy(proxy._trace, shape[0]) if shape else len(proxy)


def _row_numbers(proxy: ArrayProxy) -> Iterator[int]:
    proxy._trace.rows = current(proxy._traced.shape[0])
    yield from range(len(proxy))


class ArrayProxy(TensorProxy):
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("real", "imag", "flat"):
            getattr(self, name)[...] = value
        elif name == "shape":
            self._become(strided.with_shape, value)
        else:
            super().__setattr__(name, value)

    def resize(self, /, *args: Any, **kwargs: Any) -> None:
        self._become(strided.resized, *args, **kwargs)

    def _become(self, recorder: Recorder, /, *args: Any, **kwargs: Any) -> None:
        """Stand for a view of the array from now on. Earlier views keep the array as it was."""
        view = invoke(self._trace, recorder, self, *args, **kwargs)._traced
        self._traced.proxy, view.proxy = None, weakref.ref(self)
        _set_traced(self, view)

    def __len__(self) -> int:
        if not self._traced.shape:
            fail_as_python(TypeError("len() of unsized object"))
        return int(self._traced.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self._traced.shape:
            fail_as_python(TypeError("iteration over a 0-d array"))
        # `np.iterable` only asks for the iterator, which must not specialize the length.
        return map(self.__getitem__, _row_numbers(self))

    def __getitem__(self, index: Any) -> Any:
        trace, x = self._trace, self._traced
        if trace.has_holders:
            index = _without_holders(index)
        if type(x) is not Array or x.dtype.kind not in "biufc":
            return invoke(trace, _getitem, self, index)
        if not (positions := _positions(index, x.shape)):
            view = indexing.plain_view(x, index, integer)
            return to_proxy(trace, view) if view else invoke(trace, _getitem, self, index)
        if x.origin:
            x, positions = x.locate(positions)
        if not x.storage.version and (known := x.known_element(positions)) is not None:
            return known
        return invoke(trace, _getitem, self, index)

    def __setitem__(self, index: Any, source: Any) -> None:
        trace, x = self._trace, self._traced
        if trace.has_holders:
            index = _without_holders(index)
            if issubclass(type(source), HolderProxy) and kind_of(x.dtype) in "biufc":
                source = source._as_element(x.dtype)
        invoke(trace, functools.partial(_setitem, source), self, index)

    def __contains__(self, item: object) -> bool:
        if type(item) is ScalarProxy or is_scalar(item):
            found: Any = self == item
            if type(answer := invoke(self._trace, Trace.as_number, found.any())) is np.bool_:
                return bool(answer)
        raise self._trace.abandon("searches an array with `in`")


class ScalarProxy(Proxy):
    """A number that may change from call to call: see `Symbol`. A comparison adds an assumption.
    Any use that needs the number itself specializes it, so that the trace holds for it alone."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._traced.value)

    def __getattr__(self, name: str) -> Any:
        if not has_attribute(self, name):
            lacks_attribute(self, name)
        if name in ("dtype", "shape", "ndim"):
            return getattr(self._traced.value, name)  # The type decides these.
        return getattr(specialized(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(specialized(self), dtype)  # For `np.float32(rate)`.


def is_computed(value: Any) -> bool:
    """Whether it is one of Python's numbers, and depends on the values in arrays."""
    return type(value) is ScalarProxy and value._traced.computed is not None


def specialized(value: Any) -> Any:
    if type(value) is not ScalarProxy:
        return value
    symbol = value._traced
    return symbol.value if symbol.is_specialized else invoke(value._trace, Trace.specialize, value)
