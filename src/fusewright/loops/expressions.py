"""Pure values. Equal expressions are one object, and none can fail, so each may go anywhere.

Sums of 64-bit integers are kept in one normal form, so `(n - 1) - 1` is `n - 2`. They wrap.
"""

from __future__ import annotations

import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.ir.core.dtypes import Constant, DType
from fusewright.ir.op_table import OPS

BOOL, INT, UINT, DOUBLE = DType.BOOL, DType.INT64, DType.UINT64, DType.FLOAT64
MIN, MAX = -(2**63), 2**63 - 1

_KINDS = "biufc"  # A cast to an earlier one, from a float, may be out of range.

Interval = tuple[int, int]
Terms = dict["Expr", int]

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[Any, Expr] = weakref.WeakValueDictionary()


@dataclass(eq=False, slots=True, weakref_slot=True)
class Expr:
    """`op` names a row of the op table, or one of the ops that `operations` adds to those."""

    op: str
    dtype: DType
    operands: tuple[Expr, ...]
    detail: Any
    low: int  # With `high`, the interval of an integer or a bool.
    high: int
    serial: int
    symbols: frozenset[int]  # The serials of those that it depends on.

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    def __add__(self, other: Expr | int) -> Expr:
        return combine((self, 1), (other, 1))

    def __sub__(self, other: Expr | int) -> Expr:
        return combine((self, 1), (other, -1))

    def __neg__(self) -> Expr:
        return combine((self, -1))

    def __mul__(self, other: Expr | int) -> Expr:
        return apply("multiply", self, other)

    def __lt__(self, other: Expr | float) -> Expr:
        return apply("less", self, other)

    def __le__(self, other: Expr | float) -> Expr:
        return apply("less_equal", self, other)

    def __gt__(self, other: Expr | float) -> Expr:
        return apply("less", like(self, other), self)

    def __ge__(self, other: Expr | float) -> Expr:
        return apply("less_equal", like(self, other), self)

    def __and__(self, other: Expr | int) -> Expr:
        return apply("bitwise_and", self, other)

    def __or__(self, other: Expr | int) -> Expr:
        return apply("bitwise_or", self, other)

    def __invert__(self) -> Expr:
        return apply("invert", self)

    def __bool__(self) -> bool:
        raise TypeError("the truth of an expression is known only when it runs")


@functools.cache
def range_of(dtype: DType) -> Interval:
    if dtype.kind not in "iu":
        return 0, 1
    return int(np.iinfo(dtype.numpy).min), int(np.iinfo(dtype.numpy).max)


def make(
    op: str, dtype: DType, *operands: Expr, detail: Any = None, interval: Interval | None = None
) -> Expr:
    """With no simplification. An `interval` that the dtype cannot hold has wrapped."""
    key = op, dtype, operands, id(detail) if op == "object" else repr(detail)
    if (found := _interned.get(key)) is None:
        low, high = range_of(dtype)
        if interval and low <= interval[0] <= interval[1] <= high:
            low, high = interval
        symbols = frozenset[int]().union(*(x.symbols for x in operands))
        found = Expr(op, dtype, operands, detail, low, high, next(_serials), symbols)
        _interned[key] = found
    return found


def symbol(dtype: DType = INT, interval: Interval | None = None, example: Any = None) -> Expr:
    """A value that a statement defines. The `example` is what it was, or is likely to be."""
    serial, (low, high) = next(_serials), interval or range_of(dtype)
    return Expr("symbol", dtype, (), example, low, high, serial, frozenset([serial]))


def constant(number: Constant, dtype: DType = INT) -> Expr:
    if dtype.is_inexact:
        inexact = complex(number) if dtype.is_complex else float(number.real)
        return make("constant", dtype, detail=inexact)
    low, high = range_of(dtype)
    whole = (
        int(bool(number)) if dtype is BOOL else (int(number.real) - low) % (high - low + 1) + low
    )
    return make("constant", dtype, detail=whole, interval=(whole, whole))


TRUE, FALSE, ZERO, ONE = constant(True, BOOL), constant(False, BOOL), constant(0), constant(1)


def like(model: Expr, value: Expr | Constant) -> Expr:
    return value if isinstance(value, Expr) else constant(value, model.dtype)


def address_of(value: object) -> Expr:
    """Of a Python object. It is linked in, so the code is the same in every process."""
    return make("object", INT, detail=value, interval=(1, MAX))


def bounded(x: Expr, low: int, high: int) -> Expr:
    """`x`, where a check has shown it to be in this interval."""
    low, high = max(low, x.low), min(high, x.high)
    if (low, high) == (x.low, x.high) or low > high:
        return x
    return make("bounded", x.dtype, x, detail=(low, high), interval=(low, high))


# Sums.


def terms_of(x: Expr) -> tuple[Terms, int]:
    """The coefficient of each term, and the constant."""
    if x.op == "sum":
        return dict(zip(x.operands, x.detail[1:], strict=True)), x.detail[0]
    return ({}, x.detail) if x.is_constant else ({x: 1}, 0)


def opened(x: Expr, is_wanted: Callable[[Expr], bool] = lambda _: True) -> Expr:
    """The same value, with the sums inside some of its `bounded` terms laid open."""
    terms, offset = terms_of(x)
    hiding = {term for term in terms if term.op == "bounded" and is_wanted(term)}
    parts = ((y.operands[0] if y in hiding else y, k) for y, k in terms.items())
    return opened(combine((offset, 1), *parts), is_wanted) if hiding else x


def _gathered(parts: Iterable[tuple[Expr | int, int]]) -> tuple[Terms, int]:
    terms: Terms = {}
    offset = 0
    for part, factor in parts:
        own, own_offset = terms_of(part) if isinstance(part, Expr) else ({}, part)
        offset += factor * own_offset
        for term, coefficient in own.items():
            terms[term] = terms.get(term, 0) + factor * coefficient
    return terms, offset


def _span(terms: Terms, offset: int) -> Interval:
    low = high = offset
    for x, k in terms.items():
        low += k * (x.low if k > 0 else x.high)
        high += k * (x.high if k > 0 else x.low)
    return low, high


def combine(*parts: tuple[Expr | int, int]) -> Expr:
    """The sum of some 64-bit integers, each times its factor."""
    terms, offset = _gathered(parts)
    terms = {x: _wrapped(terms[x]) for x in sorted(terms, key=lambda x: x.serial)}
    terms, offset = {x: k for x, k in terms.items() if k}, _wrapped(offset)
    assert all(x.dtype is INT for x in terms)
    if not terms:
        return constant(offset)
    if not offset and list(terms.values()) == [1]:
        return next(iter(terms))
    detail = offset, *terms.values()
    return make("sum", INT, *terms, detail=detail, interval=_span(terms, offset))


def _wrapped(number: int) -> int:
    return (number - MIN) % 2**64 + MIN


def cannot_wrap(x: Expr) -> bool:
    low, high = _span(*terms_of(x))
    return low >= MIN and high <= MAX


def _difference(x: Expr, y: Expr) -> Interval:
    low, high = x.low - y.high, x.high - y.low
    if x.dtype is INT and cannot_wrap(x) and cannot_wrap(y):
        least, most = _span(*_gathered([(x, 1), (y, -1)]))
        return max(low, least), min(high, most)
    return (0, 0) if x is y else (low, high)


# Other ops.


def interval_of(name: str, x: Interval, y: Interval) -> Interval | None:
    """That of an op on integers of any size."""
    if name in ("add", "subtract"):
        return (x[0] + y[0], x[1] + y[1]) if name == "add" else (x[0] - y[1], x[1] - y[0])
    if name == "multiply":
        return min(products := [a * b for a in x for b in y]), max(products)
    if name in ("minimum", "maximum"):
        choose = min if name == "minimum" else max
        return choose(x[0], y[0]), choose(x[1], y[1])
    if name == "bitwise_and" and max(x[0], y[0]) >= 0:
        return 0, min(high for low, high in (x, y) if low >= 0)
    if name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        limit = 1 << max((end if end >= 0 else ~end).bit_length() for end in (*x, *y))
        return 0 if min(x[0], y[0]) >= 0 else -limit, limit - 1
    if name == "right_shift" and y[0] >= 0:
        return min(x[0] >> y[0], 0), max(x[1] >> y[0], 0)
    if name == "floor_divide" and y[0] > 0:
        return min(x[0] // y[0], 0), max(x[1] // y[0], 0)
    return (0, y[1] - 1) if name == "remainder" and y[0] > 0 else None


def apply(name: str, first: Expr, *others: Expr | Constant) -> Expr:
    """A row of the op table."""
    operands = first, *(like(first, x) for x in others)
    dtype = _result_type(name, *[x.dtype for x in operands])
    if first.dtype.is_inexact:
        return make(name, dtype, *operands)
    if all(x.is_constant for x in operands):
        if dtype is INT and name in _EXACT:
            return constant(_EXACT[name](*[x.detail for x in operands]))
        with np.errstate(all="ignore"):
            numbers = (x.dtype.numpy.type(x.detail) for x in operands)
            return constant(OPS[name].reference(*numbers).item(), dtype)
    if len(operands) == 1:
        if name == "invert" and first.op == "invert":
            return first.operands[0]
        return -first if name == "negative" and dtype is INT else make(name, dtype, first)
    if (simpler := _simplified(name, *operands)) is not None:
        return simpler
    interval = interval_of(name, *((x.low, x.high) for x in operands))
    return make(name, dtype, *operands, interval=interval)


@functools.cache
def _result_type(name: str, *dtypes: DType) -> DType:
    return OPS[name].result_type(*dtypes)


def _simplified(name: str, x: Expr, y: Expr) -> Expr | None:
    if name in _DECIDED:
        low, high = _difference(x, y)
        always, never = _DECIDED[name](low, high)
        return TRUE if always else FALSE if never else None
    if name in ("minimum", "maximum"):
        low, high = _difference(x, y)
        ordered = (x, y) if high <= 0 else (y, x) if low >= 0 else None
        return ordered and ordered[name == "maximum"]
    if x.dtype is BOOL and name in ("bitwise_and", "bitwise_or"):
        neutral = TRUE if name == "bitwise_and" else FALSE
        if x is neutral or y is neutral or x is y:
            return y if x is neutral else x
        return ~neutral if x.is_constant or y.is_constant else None
    if x.dtype is not INT:
        return None
    if name in ("add", "subtract"):
        return x + y if name == "add" else x - y
    if name == "multiply" and (x.is_constant or y.is_constant):
        return combine((y, x.detail) if x.is_constant else (x, y.detail))
    if (
        name in ("floor_divide", "remainder")
        and y.is_constant
        and y.low > 0
        and y.low.bit_count() == 1
    ):
        shift = y.low.bit_length() - 1
        return x & (y.low - 1) if name == "remainder" else apply("right_shift", x, shift)
    return None


# Ten times as quick as NumPy on one number.
_EXACT: dict[str, Callable[..., int]] = {"minimum": min, "maximum": max, "multiply": operator.mul}

_DECIDED = {
    "less": lambda low, high: (high < 0, low >= 0),
    "less_equal": lambda low, high: (high <= 0, low > 0),
    "equal": lambda low, high: (low == high == 0, low > 0 or high < 0),
    "not_equal": lambda low, high: (low > 0 or high < 0, low == high == 0),
}


def equal(x: Expr, y: Expr | Constant) -> Expr:
    return apply("equal", x, y)


def minimum(x: Expr, y: Expr | int) -> Expr:
    return apply("minimum", x, y)


def maximum(x: Expr, y: Expr | int) -> Expr:
    return apply("maximum", x, y)


def ceil_divide(x: Expr, divisor: Expr | int) -> Expr:
    return x if divisor is ONE or divisor == 1 else apply("floor_divide", x + divisor - 1, divisor)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__and__, dict.fromkeys(conditions), TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__or__, dict.fromkeys(conditions), FALSE)


def product(factors: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__mul__, factors, ONE)


def within(x: Expr, low: int, high: int) -> Expr:
    return (
        (x >= max(low, x.low)) & (x <= min(high, x.high))
        if low <= x.high and high >= x.low
        else FALSE
    )


def select(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    if condition.is_constant or if_true is if_false:
        return if_false if condition is FALSE else if_true
    interval = min(if_true.low, if_false.low), max(if_true.high, if_false.high)
    return make("where", if_true.dtype, condition, if_true, if_false, interval=interval)


def cast(x: Expr, dtype: DType) -> Expr:
    """As NumPy's `astype`."""
    if x.op == "narrowed" and dtype is not x.dtype:
        (carrier,) = x.operands
        if dtype.is_inexact or not carrier.dtype.is_inexact:
            return (
                bounded(carrier, x.low, x.high)
                if dtype is INT is carrier.dtype
                else cast(carrier, dtype)
            )
    if x.op == "whole" and dtype is DOUBLE:  # An integer has no negative zero.
        return apply("add", apply(x.detail, *x.operands), 0.0)
    if x.dtype is dtype:
        return x
    if x.is_constant and _KINDS.index(x.dtype.kind) <= max(_KINDS.index(dtype.kind), 2):
        with np.errstate(over="ignore"):
            return constant(np.array(x.detail, x.dtype.numpy).astype(dtype.numpy).item(), dtype)
    interval = None if x.dtype.is_inexact else (x.low, x.high)
    return make("cast", dtype, x, interval=interval)


def narrowed(x: Expr, dtype: DType, interval: Interval | None = None) -> Expr:
    """A cast that is known to be exact, so that a further one can start from `x`."""
    if x.dtype is dtype or x.is_constant:
        return cast(x, dtype)
    return make("narrowed", dtype, x, detail=interval, interval=interval)


def rebuilt(x: Expr, operands: list[Expr]) -> Expr:
    if x.op == "sum":
        return combine((x.detail[0], 1), *zip(operands, x.detail[1:], strict=True))
    if x.op == "bounded":
        return bounded(operands[0], *x.detail)
    if x.op in ("where", "cast"):
        return select(*operands) if x.op == "where" else cast(operands[0], x.dtype)
    if x.op in OPS:
        return apply(x.op, *operands)
    return make(x.op, x.dtype, *operands, detail=x.detail, interval=(x.low, x.high))


def substitute(x: Expr, known: dict[Expr, Expr], serials: frozenset[int]) -> Expr:
    """`known` has what replaces the symbols with these `serials`, and remembers the results."""
    if x not in known and not serials.isdisjoint(x.symbols):
        known[x] = rebuilt(x, [substitute(each, known, serials) for each in x.operands])
    return known.get(x, x)


def replaced(x: Expr, symbols: Mapping[Expr, Expr]) -> Expr:
    return substitute(x, dict(symbols), frozenset(each.serial for each in symbols))


def example_of(x: Expr) -> int | None:
    """What an integer or a bool is with the examples of its symbols, if all have one."""
    examples, pending, seen = {}, [x], set[Expr]()
    while pending:
        if (each := pending.pop()).op == "symbol":
            if each.detail is None or each.dtype.is_inexact:
                return None
            examples[each] = constant(each.detail, each.dtype)
        pending += (operand for operand in each.operands if operand not in seen)
        seen.update(each.operands)
    found = replaced(x, examples)
    return int(found.detail) if found.is_constant else None
