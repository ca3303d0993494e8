"""The objects that the user's code holds in place of arrays and scalar arguments.

They are plain classes. A subclass of `ndarray`, `int` or `float` would hand its contents to C code
unseen; these see every use, and record it, guard it or abandon the trace.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from fusewright.frontends.numpy import library, selections
from fusewright.frontends.numpy.abandon import CLONE_MARK, Abandon
from fusewright.frontends.numpy.arrays import Array
from fusewright.frontends.numpy.extents import Extent
from fusewright.frontends.numpy.host_calls import Opaque
from fusewright.frontends.numpy.inspection import is_plain, is_pure, is_record, is_scalar
from fusewright.frontends.numpy.library import (
    Recorder,
    host,
    host_functions,
    indexing,
    loops,
    shortcuts,
    ufuncs,
)
from fusewright.frontends.numpy.library.operands import common_type, is_number
from fusewright.frontends.numpy.script import Symbol
from fusewright.frontends.numpy.trace import Trace
from fusewright.ir.dtypes import kind_of

ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNARY: dict[str, np.ufunc] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
# Each of these needs the value itself.
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "bool": bool,
    "int": int,
    "float": float,
    "complex": complex,
    "index": operator.index,
    "round": round,
    "trunc": math.trunc,
    "floor": math.floor,
    "ceil": math.ceil,
    "hash": hash,
    "str": str,
    "repr": repr,
    "format": format,
    "divmod": divmod,
    "rdivmod": lambda right, left: divmod(left, right),
}

SPECIAL_METHODS = tuple(
    f"__{name}__"
    for name in (
        *(prefix + name for name in ARITHMETIC for prefix in ("", "r", "i")),
        *_COMPARISONS,
        *_UNARY,
        *_CONVERSIONS,
        *("len", "iter", "next", "reversed", "contains", "getitem", "setitem", "delitem"),
        *("enter", "exit"),
    )
)


def invoke(trace: Trace, recorder: Recorder, /, *args: Any, **kwargs: Any) -> Any:
    """Call a recorder on the user's behalf. Every use of NumPy passes through here."""
    frame: FrameType | None = sys._getframe(1)
    while frame and CLONE_MARK not in frame.f_globals:
        frame = frame.f_back
    trace.tape.site = (frame.f_code, frame.f_lasti) if frame else None
    try:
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
        trace.error = trace.error or error
        raise


def _is_elementwise(recorder: Recorder, args: tuple[Any, ...]) -> bool:
    """Whether it may be applied to elements that the user has not selected."""
    ufunc = ufuncs.ELEMENTWISE.get(recorder)
    if ufunc is np.power:  # An integer to a negative power is an error.
        return type(args[-1]) in (int, float) and (args[-1] >= 0 or type(args[-1]) is float)
    return ufunc is not None and len(args) == ufunc.nin


def _from_proxy(tree: Any) -> Any:
    kind = type(tree)
    if kind is int or kind is float or tree is None:
        return tree
    if kind is ArrayProxy and kind_of(tree._traced.dtype) not in "biufc":
        raise Abandon(f"uses an array of the unsupported dtype {tree._traced.dtype}")
    if issubclass(kind, Proxy):
        return tree._traced
    if kind is tuple or kind is list:
        return kind(map(_from_proxy, tree))
    if kind is dict:
        return {key: _from_proxy(value) for key, value in tree.items()}
    if kind is slice:
        return slice(*_from_proxy((tree.start, tree.stop, tree.step)))
    if is_plain(tree) or is_pure(tree) or kind is Opaque:
        return tree
    if issubclass(kind, tuple) and is_record(kind):
        return tuple.__new__(kind, map(_from_proxy, tree))
    raise Abandon(f"passes NumPy an object of type {tree.__class__.__name__}")


def to_proxy(trace: Trace, tree: Any) -> Any:
    if isinstance(tree, Array):
        if tree.proxy is None:
            is_scalar = type(tree) is Array and tree.is_scalar
            tree.proxy = (ElementProxy if is_scalar else ArrayProxy)(trace, tree)
        return tree.proxy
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
    return int(tree) if isinstance(tree, Extent) else tree


_read = host.preferring(indexing.getitem, host.recorder(operator.getitem, "getitem"))
_write = host.preferring(
    indexing.setitem, host.recorder(operator.setitem, "setitem", in_place=True)
)


def _getitem(trace: Trace, x: Array, index: Any) -> Any:
    found = shortcuts.element(trace, x, index) or selections.select(trace, x, index)
    return found or _read(trace, x, index)


def _setitem(source: Any, trace: Trace, x: Array, index: Any) -> None:
    """`source` is still a proxy, since unwrapping a selection would make it."""
    if not (type(source) is ArrayProxy and selections.assign(trace, x, index, source._traced)):
        _write(trace, x, index, _from_proxy(source))


class Proxy:
    __slots__ = ("_trace", "_traced")
    __array_ufunc__ = None  # NumPy's scalars then leave an operator to the proxy.

    _trace: Trace
    _traced: Any

    def __init__(self, trace: Trace, traced: Array | Symbol) -> None:
        object.__setattr__(self, "_trace", trace)
        object.__setattr__(self, "_traced", traced)

    def __setattr__(self, name: str, value: object) -> None:
        raise self._trace.abandon(f"assigns to the attribute {name} of an array")


class _TensorProxy(Proxy):
    """What arrays and NumPy's scalars have in common."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name in library.ATTRIBUTES and hasattr(self.__class__, name):
            return invoke(self._trace, library.ATTRIBUTES[name], self)
        if hasattr(self.__class__, name) and (method := host_functions.method_recorder(name)):
            return functools.partial(invoke, self._trace, method, self)
        if name == "__array_namespace__":
            return self._namespace
        if name.startswith("__array"):
            raise self._trace.abandon("passes an array to code that is not traced")
        if hasattr(self.__class__, name):
            raise self._trace.abandon(f"uses {self.__class__.__name__}.{name}")
        raise AttributeError(name)

    def __divmod__(self, other: Any) -> Any:
        return invoke(self._trace, ufuncs.call_recorder(np.divmod), self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return invoke(self._trace, ufuncs.call_recorder(np.divmod), other, self)

    def _namespace(self, *, api_version: Any = None) -> Any:
        np.empty(0).__array_namespace__(api_version=api_version)  # Raises for an unknown one.
        return self._trace.numpy()


class ElementProxy(_TensorProxy):
    """A NumPy scalar that is computed from arrays, such as `x.sum()`."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._traced.dtype.type  # type: ignore[no-any-return]


class ArrayProxy(_TensorProxy):
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("real", "imag"):
            getattr(self, name)[...] = value
        else:
            super().__setattr__(name, value)

    def __len__(self) -> int:
        if not self._traced.shape:
            raise TypeError("len() of unsized object")
        return int(self._traced.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return invoke(self._trace, _getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        invoke(self._trace, functools.partial(_setitem, value), self, index)

    def __contains__(self, item: object) -> bool:
        raise self._trace.abandon("searches an array with `in`")


class ScalarProxy(Proxy):
    """A scalar argument. It is an input while it meets only arrays and arithmetic; any other use
    pins it, so that the trace holds for that value alone."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._traced.value)

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "shape", "ndim") or not hasattr(self.__class__, name):
            return getattr(self._traced.value, name)  # The type decides these.
        return getattr(pinned(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(pinned(self), dtype)  # For `np.float32(rate)`.


# The operators.


def _ufunc_operator(ufunc: np.ufunc) -> Recorder:
    if ufunc is np.matmul:
        return host.matmul
    if ufunc is np.power:
        return ufuncs.power_operator

    def record(trace: Trace, *operands: Any, out: Any = None) -> Array:
        has_scalar = any(isinstance(x, Array) and x.is_scalar for x in operands)
        if has_scalar and any(isinstance(x, list | tuple) for x in operands):
            raise Abandon("combines a NumPy scalar with a list")  # `*` may repeat the list.
        if ufunc in loops.COMPARISONS and _are_complex_scalars(operands):
            raise Abandon("compares complex scalars")  # Unlike the ufunc, they ignore some NaNs.
        return ufuncs.call(trace, ufunc, *operands, out=out)

    return record


def _are_complex_scalars(operands: tuple[Any, ...]) -> bool:
    are_scalars = all(x.is_scalar if isinstance(x, Array) else is_number(x) for x in operands)
    return are_scalars and common_type(*operands).kind == "c"


def _define_tensor_operator(name: str, ufunc: np.ufunc) -> None:
    fused = _ufunc_operator(ufunc)
    hosted = host.recorder(getattr(operator, f"__{name}__"), ufunc.__name__)
    record = shortcuts.remembering(ufunc, host.preferring(fused, hosted))
    ufuncs.note_elementwise(record, ufunc)

    def forward(self: Proxy, *other: Any) -> Any:
        if len(other) > 1:
            raise self._trace.abandon("calls pow with a modulus")
        return invoke(self._trace, record, self, *other)

    setattr(_TensorProxy, f"__{name}__", forward)
    if name in ARITHMETIC:
        setattr(_TensorProxy, f"__r{name}__", lambda x, left: invoke(x._trace, record, left, x))
        update = host.preferring(
            lambda trace, x, y: fused(trace, x, y, out=x),
            host.recorder(getattr(operator, f"__i{name}__"), ufunc.__name__, in_place=True),
        )
        ufuncs.note_elementwise(update, ufunc)
        setattr(ArrayProxy, f"__i{name}__", lambda x, y: invoke(x._trace, update, x, y))


def _define_scalar_operator(name: str) -> None:
    function = getattr(operator, f"__{name}__")
    record = host.preferring(
        lambda trace, *operands: trace.evaluate(function, *operands), host.recorder(function, name)
    )

    def apply(trace: Trace, *operands: Any) -> Any:
        if any(issubclass(type(operand), _TensorProxy) for operand in operands):
            return NotImplemented
        is_arithmetic = all(type(x) is ScalarProxy or is_scalar(x) for x in operands)
        if is_arithmetic and name not in _COMPARISONS:
            return invoke(trace, record, *operands)
        return (pow if name == "pow" else function)(*map(pinned, operands))

    setattr(ScalarProxy, f"__{name}__", lambda x, *rest: apply(x._trace, x, *rest))
    if name in ARITHMETIC:
        setattr(ScalarProxy, f"__r{name}__", lambda x, left: apply(x._trace, left, x))


def pinned(value: Any) -> Any:
    return invoke(value._trace, Trace.pin, value) if type(value) is ScalarProxy else value


def _define_conversion(name: str, convert: Callable[..., Any]) -> None:
    def of_tensor(self: Proxy, *args: Any) -> Any:
        cause = "branches on" if name == "bool" else "needs"
        raise self._trace.abandon(f"{cause} the values in an array")

    if f"__{name}__" not in vars(_TensorProxy):
        setattr(_TensorProxy, f"__{name}__", of_tensor)
    setattr(ScalarProxy, f"__{name}__", lambda *operands: convert(*map(pinned, operands)))


for _name, _ufunc in (ARITHMETIC | _COMPARISONS | _UNARY).items():
    _define_tensor_operator(_name, _ufunc)
    _define_scalar_operator(_name)
for _name, _convert in _CONVERSIONS.items():
    _define_conversion(_name, _convert)
