"""Python's operators and conversions, which importing this defines on the classes of `proxies`."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.arrays.proxies import (
    ArrayProxy,
    ElementProxy,
    HolderProxy,
    Proxy,
    ScalarProxy,
    TensorProxy,
    invoke,
    is_computed,
    specialized,
    takes_operator,
    to_proxy,
)
from fusewright.frontends.numpy.hosting import host
from fusewright.frontends.numpy.library import (
    Recorder,
    products,
    python_numbers,
    ufunc_loops,
    ufuncs,
)
from fusewright.frontends.numpy.library.operands import common_type, is_number, traced_value
from fusewright.frontends.numpy.python import branches
from fusewright.frontends.numpy.python.inspection import is_scalar
from fusewright.frontends.numpy.python.onlookers import is_onlooking
from fusewright.frontends.numpy.record import checks, guesses, sizes
from fusewright.frontends.numpy.record.quantities import LIMIT
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.trace import Trace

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
_BASIC = "add", "sub", "mul", "truediv"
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
UFUNCS = ARITHMETIC | _COMPARISONS | _UNARY
_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "neg")},
    "abs": lambda size: sizes.greatest(size, -size),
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

TEXT_METHODS = "__str__", "__repr__", "__format__"
REFLECTIONS = {
    f"__{name}__": f"__{reflection}__"
    for name, reflection in (
        *((name, f"r{name}") for name in (*ARITHMETIC, "divmod")),
        *zip(_COMPARISONS, ("eq", "ne", "gt", "ge", "lt", "le"), strict=True),
    )
}
"""For a binary operator's method, that of the right operand."""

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

_TENSORS = ArrayProxy, ElementProxy


def _ufunc_operator(ufunc: np.ufunc) -> Recorder:
    if ufunc is np.matmul:
        return products.matmul
    if ufunc is np.power:
        return ufuncs.power_operator

    def record(trace: Trace, *operands: Any, out: Any = None) -> Array:
        has_scalar = any(isinstance(x, Array) and x.is_scalar for x in operands)
        if has_scalar and any(isinstance(x, list | tuple) for x in operands):
            raise Abandon("combines a NumPy scalar with a list")  # `*` may repeat the list.
        if ufunc in ufunc_loops.COMPARISONS and _are_complex_scalars(operands):
            raise Abandon("compares complex scalars")  # Unlike the ufunc, they ignore some NaNs.
        return ufuncs.call(trace, ufunc, *operands, out=out)

    return record


def _are_complex_scalars(operands: tuple[Any, ...]) -> bool:
    are_scalars = all(x.is_scalar if isinstance(x, Array) else is_number(x) for x in operands)
    return are_scalars and common_type(*operands).kind == "c"


def _repeats(name: str, left: Any) -> bool:
    """A number must leave this to the list, which for `*=` repeats itself in place."""
    return name == "mul" and type(left) is list


def _is_pythons(left: Any, right: Proxy) -> bool:
    """A `np.float64` is a `float`, so a `complex` on its left takes the operator for itself."""
    is_double = type(right) is ElementProxy and right._traced.dtype == np.float64
    return is_double and left.__class__ is complex


def _define_tensor_operator(name: str, ufunc: np.ufunc) -> None:
    fused, function = _ufunc_operator(ufunc), getattr(operator, f"__{name}__")
    hosted = host.recorder(function, ufunc.__name__)
    record = host.preferring(fused, hosted)
    if ufunc is not np.matmul:
        record = ufuncs.note_elementwise(record, ufunc)

    def forward(self: Proxy, *other: Any) -> Any:
        if len(other) > 1:
            raise self._trace.abandon("calls pow with a modulus")
        if other and takes_operator(other[0]):
            return NotImplemented
        return invoke(self._trace, record, self, *other)

    def reflected(self: Proxy, left: Any) -> Any:
        if type(self) is ElementProxy and _repeats(name, left):
            return NotImplemented
        if _is_pythons(left, self):
            return function(left, invoke(self._trace, python_numbers.to_float, self))
        return invoke(self._trace, record, left, self)

    def in_place(trace: Trace, x: Array, y: Any) -> Any:
        is_alike = type(y) is Array and y.dtype == x.dtype and y.shape in ((), x.shape)
        if (
            name not in _BASIC
            or x.dtype.kind != "f"
            or not (is_alike or type(traced_value(y)) in (int, float))
        ):
            return fused(trace, x, y, out=x)
        x.write(trace.tape, record(trace, x, y).read(trace.tape))
        return x

    methods = {name: forward, f"r{name}": reflected} if name in ARITHMETIC else {name: forward}
    for method, definition in methods.items():
        setattr(TensorProxy, f"__{method}__", definition)
    if name in ARITHMETIC:
        hosted = host.recorder(getattr(operator, f"__i{name}__"), ufunc.__name__, in_place=True)
        update = ufuncs.note_elementwise(host.preferring(in_place, hosted), ufunc)

        def augmented(self: Proxy, right: Any) -> Any:
            if issubclass(type(right), HolderProxy):
                right = right._as_operand(ufunc, self)
            return invoke(self._trace, update, self, right)

        ufuncs.IN_PLACE.add(update)
        setattr(ArrayProxy, f"__i{name}__", augmented)


def _define_scalar_operator(name: str, ufunc: np.ufunc) -> None:
    function = getattr(operator, f"__{name}__")
    compute = functools.partial(python_numbers.apply_operator, function, ufunc)
    plain = pow if name == "pow" else function

    def apply(trace: Trace, *operands: Any) -> Any:
        if name == "eq":
            trace.count_equality()
        if (
            any(map(is_computed, operands))
            and len(operands) == ufunc.nin
            and all(map(_is_number, operands))
        ):
            return invoke(trace, compute, *operands)
        key: list[Any] = [function]
        values, is_open = [], False
        for x in operands:
            if (kind := type(x)) is ScalarProxy:
                key.append(symbol := x._traced)
                values.append(symbol.value)
                is_open |= not symbol.is_specialized
            else:
                key.append((kind, x) if kind is int else is_scalar(x) and (kind, repr(x)))
                values.append(x)
        if not is_open:
            return plain(*values)
        if (result := trace.memo.get(known := tuple(key))) is not None:
            return result
        if not all(key):
            if name in ("eq", "ne") and type(operands[1]) in (str, type(None)):
                return plain(*values)  # No number equals those.
            return plain(*map(specialized, operands))
        integers = [x._traced.size if type(x) is ScalarProxy else x for x in operands]
        if all(type(x) is int or type(x) is sizes.Size for x in integers) and (
            _cannot_wrap(name, integers)
        ):
            if name in _COMPARISONS:
                function(*integers)
                return plain(*values)
            if name in _ON_SIZES and _stays_small(function, integers, values):
                return to_proxy(trace, _ON_SIZES[name](*integers))
        if name in _COMPARISONS:
            return invoke(trace, _compare, function, *operands)
        if len(operands) > 2:
            return plain(*map(specialized, operands))
        result = invoke(trace, Trace.evaluate, function, *operands)
        if type(result) is ScalarProxy:
            trace.memo[known] = result
        return result

    def is_settled(self: Proxy, other: Any) -> bool:
        """A loop of plain arithmetic may use a specialized number millions of times."""
        return type(other) in (int, float) and name != "eq" and self._traced.is_specialized

    def forward(self: Proxy, *other: Any) -> Any:
        if name in _COMPARISONS:
            self._trace.note_count(self._traced)
        if len(other) == 1 and is_settled(self, other[0]):
            result = function(self._traced.value, other[0])
            if name in ("add", "sub"):
                self._traced.last_sum = result
            return result
        if other and (type(other[0]) in _TENSORS or takes_operator(other[0])):
            return NotImplemented
        return apply(self._trace, self, *other)

    def reflected(self: Proxy, left: Any) -> Any:
        if is_settled(self, left):
            return function(left, self._traced.value)
        if _repeats(name, left):
            return NotImplemented
        return apply(self._trace, left, self)

    setattr(ScalarProxy, f"__{name}__", forward)
    if name in ARITHMETIC:
        setattr(ScalarProxy, f"__r{name}__", reflected)


def _cannot_wrap(name: str, integers: list[Any]) -> bool:
    """A program computes with a measured size unchecked, so small operands are assumed."""
    bound = 2**30 if name == "mul" else 2**60
    return not sizes.is_measured(integers) or all(-bound < x < bound for x in integers)


def _stays_small(function: Callable[..., Any], integers: list[Any], values: list[Any]) -> bool:
    """Whether they are Python's integers, whose result the guards can compute."""
    if any(type(x) is not int or abs(x) >= LIMIT for x in values):
        return False
    if function is operator.floordiv or function is operator.mod:
        return bool(values[1])
    magnitudes = map(sizes.magnitude, integers)
    return (math.prod(magnitudes) if function is operator.mul else sum(magnitudes)) < LIMIT


def _compare(trace: Trace, function: Callable[..., Any], *operands: Any) -> Any:
    if function is operator.eq:  # A container takes a NaN to equal itself, and does not ask.
        for x in operands:
            trace.evaluate(operator.eq, x, x)
    return trace.evaluate(function, *operands)


def _define_conversion(name: str, convert: Callable[..., Any]) -> None:
    is_text = f"__{name}__" in TEXT_METHODS

    def of_tensor(self: Proxy, *args: Any) -> Any:
        if is_text and is_onlooking():
            return _glimpse(self)
        if name == "bool":
            return truth(self, sys._getframe(1), self)
        if is_text:  # It would depend on NumPy's print options too.
            raise self._trace.abandon(Abandon("needs the values in an array", needs_values=True))
        return convert(invoke(self._trace, Trace.concrete, self), *map(specialized, args))

    def of_scalar(self: Any, *args: Any) -> Any:
        if is_text and is_onlooking():
            return _glimpse(self)
        if name == "index":
            self._trace.note_count(self._traced)
        if name == "bool":
            return truth(self, sys._getframe(1), self) if self._traced.computed else bool(self != 0)
        if name in ("divmod", "rdivmod") and _divides_by_parts(self, args[0]):
            left, right = (self, *args) if name == "divmod" else (*args, self)
            return left // right, left % right
        return convert(specialized(self), *map(specialized, args))

    if f"__{name}__" not in vars(TensorProxy):
        setattr(TensorProxy, f"__{name}__", of_tensor)
    setattr(ScalarProxy, f"__{name}__", of_scalar)


def _divides_by_parts(one: Any, other: Any) -> bool:
    """Whether `divmod` is best recorded as `//` and `%`."""
    kinds = {int, float} if is_computed(one) or is_computed(other) else {int}
    return kinds.issuperset((one.__class__, other.__class__))


def _is_number(x: Any) -> bool:
    return type(x) in (ScalarProxy, bool, np.bool_) or is_scalar(x)


def truth(proxy: Proxy, frame: FrameType, tested: Proxy) -> bool:
    """Of a value that depends on arrays. The trace goes on only if `frame` checks `tested`."""
    answer = branches.passing_answer(frame, tested)
    return decide(proxy, answer, may_guess=answer is None and branches.leads_to_check(frame))


def decide(proxy: Proxy, answer: bool | None, *, may_guess: bool = False) -> bool:
    """The truth of `proxy` in the calls that the trace serves. `answer` is the one that passes."""
    return bool(invoke(proxy._trace, _check, proxy, answer, may_guess))


def _check(trace: Trace, x: Array | Symbol, answer: bool | None, may_guess: bool) -> bool:
    value = python_numbers.truth(trace, x)
    if known := trace.elements(value, is_needed=answer is None):
        return bool(known[0])
    if may_guess or answer is not None:
        checks.prefer_a_break(trace)
    if answer is None:
        answer = guesses.guess(trace, value, leads_to_check=may_guess)
    if answer is None:
        raise Abandon("branches on the values in an array", needs_values=True)
    checks.require(trace.tape, value, answer)
    return answer


def _glimpse(proxy: Proxy) -> str:
    """What a debugger shows. It specializes nothing."""
    try:
        traced = object.__getattribute__(proxy, "_traced")
    except AttributeError:
        return "<traced value>"
    if isinstance(traced, Symbol):
        return "<traced number>" if traced.computed else repr(traced.value)
    return f"<traced {traced.dtype}{list(traced.shape)}>"


for _name, _ufunc in UFUNCS.items():
    _define_tensor_operator(_name, _ufunc)
    _define_scalar_operator(_name, _ufunc)
for _name, _convert in _CONVERSIONS.items():
    _define_conversion(_name, _convert)
