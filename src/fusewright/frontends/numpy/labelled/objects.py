"""Hands operators, methods and NumPy's calls to the proxy of a labelled object."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, ClassVar, Self

import numpy as np

from fusewright.frontends.numpy import library
from fusewright.frontends.numpy.arrays import holders
from fusewright.frontends.numpy.arrays.holders import Holder, Speller, holders_in
from fusewright.frontends.numpy.arrays.proxies import (
    ArrayProxy,
    ElementProxy,
    ScalarProxy,
    invoke,
)
from fusewright.frontends.numpy.labelled.labels import Labels
from fusewright.frontends.numpy.library import Recorder
from fusewright.frontends.numpy.python.inspection import class_attribute
from fusewright.frontends.numpy.record.trace import Trace

ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
LOGICAL = "and", "or", "xor"
COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"
UNARY = "neg", "pos", "abs", "invert"

# NumPy's functions that start with `asarray`, and so see no labels.
UNLABELLED = "array asanyarray asarray ascontiguousarray convolve diff dot isclose nan_to_num outer"
OF_MANY = "einsum interp where"  # The others may have an `out` as their third argument.
OF_LISTS = "column_stack concatenate hstack select stack vstack"
OF_PROTOTYPES = "empty_like full_like ones_like zeros_like"
_GROUPS = {
    id(getattr(np, name)): group
    for group in (UNLABELLED, OF_MANY, OF_LISTS, OF_PROTOTYPES)
    for name in group.split()
}
# Those that call a method of their first argument, and how many arguments they may have.
_FORWARDED = {id(np.clip): ("clip", (3,)), id(np.round): ("round", (1, 2))}


class Labelled(Holder):
    """A subclass has `_get_NAME` for each attribute that it models, and `_do_NAME` for a method."""

    _kind: ClassVar[type]
    _overhead: ClassVar[float]  # The microseconds that the library adds to an operation.
    _priority = 2

    _source: str  # The variable of an object of the caller's from which it comes.
    _real: str | None  # An expression for the real object, unless a kernel computes it.

    @classmethod
    def _of(cls, trace: Trace, name: str) -> Self:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    @property
    def _labels(self) -> Labels:
        return self._trace.memo[Labels]  # type: ignore[no-any-return]

    @property
    def _is_callers(self) -> bool:
        return self._real == self._source

    def _with(self, **changes: Any) -> Self:
        """The result of an operation."""
        self._trace.spared += self._overhead
        fields = {name: value for name, value in vars(self).items() if name != "_trace"}
        return type(self)(self._trace, **fields | {"_real": None} | changes)

    # What a subclass defines.

    def _array(self) -> ArrayProxy:
        """What `np.asarray` gives."""
        raise self._trace.abandon(f"uses {self._title} as an array")

    def _unary(self, name: str) -> Any:
        raise self._refusal(f"__{name}__")

    def _binary(self, name: str, other: Any, is_reflected: bool = False) -> Any:
        raise self._refusal(f"__{name}__")

    def _update(self, name: str, other: Any) -> Any:
        raise self._refusal(f"__i{name}__")

    def _ufunc(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
        raise self._refusal(ufunc.__name__)

    def _forwarded(self, method: str, *args: Any) -> Any:
        return getattr(self, method)(*args)

    def _member(self, name: str) -> Any:
        """An attribute that its class does not have, such as a column."""
        raise self._refusal(f".{name}")

    def _new(self, speller: Speller) -> str:
        raise NotImplementedError

    # The protocol of a holder.

    def __getattr__(self, name: str) -> Any:
        if getter := getattr(type(self), f"_get_{name}", None):
            return getter(self)
        if method := getattr(type(self), f"_do_{name}", None):
            return functools.partial(self._method, name, method)
        if name.startswith("_") or any(name in vars(base) for base in self._kind.__mro__):
            raise self._refusal(f".{name}")
        return self._member(name)

    def _has(self, name: str) -> bool:
        """A property may raise, and a label may be an attribute."""
        is_method = type(class_attribute(self._kind, name)) is FunctionType
        if not (is_method or hasattr(type(self), f"_get_{name}")):
            raise self._refusal(f"hasattr for .{name}")
        return True

    def _method(self, name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            _signature(method).bind(self, *args, **kwargs)
        except TypeError:
            raise self._refusal(f"these arguments of .{name}") from None
        return self._attempt(f".{name}", method, self, *args, **kwargs)

    def _attempt(self, use: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """What NumPy refuses, the library may do in a way of its own."""
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError, OverflowError):
            raise self._refusal(f"{use}, for operands that NumPy refuses") from None

    def _call(self, function: Any, recorder: Recorder, args: Any, kwargs: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", "a call")
        if (group := _GROUPS.get(id(function))) and _takes_arrays(group, args, kwargs):
            first, *others = _unlabelled(args)
            if group is OF_PROTOTYPES and first is not args[0] and first.ndim > 1:
                first = self._numpy(np.ascontiguousarray, first)  # As of all that is no array.
            keywords = {key: _unlabelled(value) for key, value in kwargs.items()}
            return holders.call(self._trace, function, recorder, first, *others, **keywords)
        if type(function) is np.ufunc and function.nout == 1 and not function.signature:
            if len(args) == function.nin and not kwargs and any(x is self for x in args):
                return self._attempt(name, self._ufunc, function, args)
        elif id(function) in _FORWARDED and args and args[0] is self and not kwargs:
            method, counts = _FORWARDED[id(function)]
            if len(args) in counts:
                return self._forwarded(method, *args[1:])
        raise self._refusal(name)

    def _spell(self, speller: Speller) -> str:
        if self._real:
            return self._real
        self._trace.spared -= self._overhead / 2
        return self._new(speller)

    def _numpy(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return numpy(self._trace, function, *args, **kwargs)


def numpy(trace: Trace, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of NumPy's functions, as the clone would."""
    recorder = library.recorder_of(function)
    assert recorder is not None
    return invoke(trace, recorder, *args, **kwargs)


def shape_of(x: ArrayProxy) -> tuple[Any, ...]:
    """Its sizes, which may be compared with no number made of them."""
    shapes = []
    invoke(x._trace, lambda trace, array: shapes.append(array.shape), x)
    return shapes[0]  # type: ignore[no-any-return]


def read_only(x: ArrayProxy) -> ArrayProxy:
    return invoke(x._trace, lambda trace, x: x.broadcast_to(x.shape), x)  # type: ignore[no-any-return]


def is_number(x: Any) -> bool:
    if type(x) in (ScalarProxy, ElementProxy, bool, int, float, complex):
        return True
    return issubclass(type(x), np.generic) and x.dtype.kind in "biufc"


def _takes_arrays(group: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether the call only reads each labelled object among its arguments, as an array."""
    if not args or "like" in kwargs or "out" in kwargs or kwargs.get("copy") is False:
        return False
    if group is OF_LISTS and any(issubclass(type(x), Labelled) for x in args):
        return False
    return group is OF_MANY or not holders_in(args[2:])


def _unlabelled(tree: Any) -> Any:
    if type(tree) in (tuple, list) and holders_in(tree):
        return type(tree)(map(_unlabelled, tree))
    return tree._array() if issubclass(type(tree), Labelled) else tree


_signature = functools.cache(inspect.signature)


def _define_operator(method: str, handler: str, name: str, *options: Any) -> None:
    def apply(self: Labelled, *others: Any) -> Any:
        if len(others) > 1:
            raise self._refusal("pow and a modulus")
        return self._attempt(method, getattr(self, handler), name, *others, *options)

    setattr(Labelled, method, apply)


for _name in (*ARITHMETIC, *LOGICAL):
    _define_operator(f"__r{_name}__", "_binary", _name, True)
    _define_operator(f"__i{_name}__", "_update", _name)
for _name in (*ARITHMETIC, *LOGICAL, *COMPARISONS):
    _define_operator(f"__{_name}__", "_binary", _name)
for _name in UNARY:
    _define_operator(f"__{_name}__", "_unary", _name)
