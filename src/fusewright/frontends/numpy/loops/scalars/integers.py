"""Python's `int`, in 64 bits while that is enough.

An op whose interval fits needs no check. Any other is pending: a mask takes its low bits as they
are, and any other use checks it. Where that check has failed, the op is compiled again for 128
bits, which serves hashes and modular products. Past that, Python takes over.
"""

from __future__ import annotations

from fusewright.frontends.numpy.loops.scalars import floats
from fusewright.frontends.numpy.loops.scalars.numbers import EXACT, constant_of, number, value_of
from fusewright.frontends.numpy.loops.values import Number, Pending, Scalar, Value, Wide
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import BOOL, DOUBLE, INT, MAX, MIN, UINT, Expr, Interval

WIDEST = -(2**127), 2**127 - 1
COUNT_START, COUNT_LIMIT = 2**60, 3_141_592_653_589_793_238
"""A count that starts within the first cannot reach the second by small steps in years, so those
steps need no check. An interval that ends at the second is that of such a count."""

NARROWS = "narrows integers"  # A note. Without it, a wide result would only grow on.
_STEP = 16
_BITWISE = "bitwise_and", "bitwise_or", "bitwise_xor"


def of(x: Expr) -> Number | Wide:
    """The value of a bool, or of an integer of any dtype."""
    if x.dtype is UINT and x.high > MAX:
        return Wide(ex.cast(x, INT), ex.ZERO, (x.low, x.high))
    return number(ex.cast(x, INT), int)


def interval(x: Value) -> Interval:
    assert isinstance(x, Scalar)
    return (x.expr.low, x.expr.high) if isinstance(x, Number) else x.interval


def low_word(x: Value) -> Expr:
    if isinstance(x, Pending):
        return ex.apply(x.op, *map(low_word, x.operands))
    assert isinstance(x, Number | Wide)
    return x.low if isinstance(x, Wide) else ex.cast(x.expr, INT)


def words(x: Number | Wide) -> tuple[Expr, Expr]:
    low = low_word(x)
    if isinstance(x, Wide):
        return low, x.high
    return low, ex.ZERO if low.low >= 0 else ex.apply("right_shift", low, 63)


def from_words(low: Expr, high: Expr, limits: Interval) -> Number | Wide:
    if limits[0] >= MIN and limits[1] <= MAX:
        return number(ex.bounded(low, *limits), int)
    return Wide(low, ex.ZERO if limits[0] >= 0 and limits[1] < 2**64 else high, limits)


def exact(w: Writer, x: Value) -> Number | Wide:
    if not isinstance(x, Pending):
        assert isinstance(x, Number | Wide)
        return x
    left, right = (exact(w, each) for each in x.operands)
    low, high = ex.interval_of(x.op, interval(left), interval(right)) or x.interval
    if x.op in _BITWISE or (low >= MIN and high <= MAX):
        pairs = zip(words(left), words(right), strict=True)
        first, second = (ex.apply(x.op, *pair) for pair in pairs)
        return from_words(first, second, (low, high))
    if isinstance(left, Number) and isinstance(right, Number) and x.place not in w.facts.wide:
        operands = low_word(left), low_word(right)
        w.note_rule()
        w.check(ex.make("fits", BOOL, *operands, detail=x.op), ("wide", x.place))
        return number(ex.bounded(ex.apply(x.op, *operands), low, high), int)
    if low < WIDEST[0] or high > WIDEST[1]:
        w.check(_wide(x.op, "fits", left, right))
    limits = max(low, WIDEST[0]), min(high, WIDEST[1])
    return from_words(_wide(x.op, "low", left, right), _wide(x.op, "high", left, right), limits)


def _wide(name: str, part: str, left: Number | Wide, right: Number | Wide) -> Expr:
    dtype = BOOL if part == "fits" else INT
    return ex.make("wide", dtype, *words(left), *words(right), detail=(name, part))


def narrow(w: Writer, x: Value) -> Expr:
    """It in 64 bits."""
    if isinstance(x := exact(w, x), Number):
        return low_word(x)
    w.check(ex.equal(x.high, ex.apply("right_shift", x.low, 63)))
    return ex.bounded(x.low, *x.interval)


def to_dtype(w: Writer, x: Value, dtype: DType) -> Expr:
    """One that does not fit takes the exit."""
    if isinstance(x := exact(w, x), Wide) and (dtype is UINT or dtype.is_inexact):
        if (constant := constant_of(x)) and dtype.is_inexact:
            return ex.cast(ex.constant(float(constant), DOUBLE), dtype)
        is_unsigned = ex.equal(x.high, 0)
        unsigned = ex.cast(x.low, UINT)
        w.check(is_unsigned if dtype is UINT else is_unsigned | ex.equal(x.high, -1) & (x.low < 0))
        if dtype is UINT:
            return unsigned
        return ex.cast(
            ex.select(is_unsigned, ex.cast(unsigned, DOUBLE), ex.cast(x.low, DOUBLE)), dtype
        )
    value = narrow(w, x)
    if dtype.is_inexact:
        return ex.cast(ex.cast(value, DOUBLE), dtype)
    return ex.cast(w.within(value, *ex.range_of(dtype)), dtype)


def ring(w: Writer, name: str, left: Value, right: Value) -> Value:
    """An op whose low bits depend on the low bits of its operands alone."""
    ends = interval(left), interval(right)
    low, high = ex.interval_of(name, *ends) or WIDEST
    pending = Pending(name, (left, right), (low, high), w.place)
    if name in ("add", "subtract"):
        count, step = sorted(ends, key=lambda x: max(-x[0], x[1]), reverse=True)
        if all(map(_is_of_a_count, count)) and max(-step[0], step[1]) <= _STEP:
            low = low if low >= -COUNT_START else -COUNT_LIMIT
            high = high if high <= COUNT_START else COUNT_LIMIT
    if name == "bitwise_and":
        w.assumptions.add(NARROWS)
    is_wide = isinstance(left, Wide) or isinstance(right, Wide)
    if (low >= MIN and high <= MAX) or (is_wide and low >= 0 and high < 2**64):
        return from_words(low_word(pending), ex.ZERO, (low, high))
    return pending


def _is_of_a_count(end: int) -> bool:
    return abs(end) <= COUNT_START or abs(end) == COUNT_LIMIT


def shift_left(w: Writer, x: Value, by: Value) -> Value:
    w.note_rule()
    count = w.within(narrow(w, by), 0, 126)
    if count.is_constant and count.low >= 0:
        return ring(w, "multiply", x, value_of(1 << min(count.low, 126)))
    if w.place not in w.facts.wide:
        count = w.within(count, 0, 62, ("wide", w.place))
    low, high = (ex.apply("left_shift", ex.ONE, count - at) for at in (0, 64))
    return ring(w, "multiply", x, from_words(low, high, (1, 1 << min(count.high, 126))))


def shift_right(w: Writer, x: Value, by: Value) -> Value:
    w.assumptions.add(NARROWS)
    count = w.within(narrow(w, by), 0, MAX)
    if isinstance(x := exact(w, x), Number):
        return number(ex.apply("right_shift", low_word(x), count), int)
    places = number(ex.minimum(count, 127), int)
    limits = ex.interval_of("right_shift", x.interval, interval(places)) or x.interval
    low, high = (_wide("right_shift", part, x, places) for part in ("low", "high"))
    return from_words(low, high, limits)


def divide(w: Writer, name: str, x: Value, y: Value) -> Value:
    """`name` is "floor_divide" or "remainder"."""
    w.assumptions.add(NARROWS)
    if (constant := constant_of(y)) and constant > 0 and constant.bit_count() == 1:
        if name == "remainder":
            return ring(w, "bitwise_and", x, value_of(constant - 1))
        return shift_right(w, x, value_of(constant.bit_length() - 1))
    divisor = narrow(w, y)
    if isinstance(x := exact(w, x), Wide):
        return _divide_wide(w, name, x, w.within(divisor, 1, MAX))
    dividend = low_word(x)
    if divisor.low >= 0:
        divisor = w.within(divisor, 1, MAX)
    else:
        w.check(ex.apply("not_equal", divisor, 0))
        w.check(dividend > MIN)
    return number(ex.apply(name, dividend, divisor), int)


def _divide_wide(w: Writer, name: str, x: Wide, divisor: Expr) -> Value:
    """Long division, with digits of 32 bits. LLVM would call a library that Windows lacks."""
    w.check(x.high >= 0)
    by, high = ex.cast(divisor, UINT), ex.cast(x.high, UINT)
    shift = ex.cast(ex.make("leading_zeros", INT, divisor, interval=(1, 63)), UINT)
    scaled = ex.apply("left_shift", by, shift)
    low = ex.cast(x.low, UINT)
    carried = ex.apply("right_shift", low, ex.apply("subtract", ex.like(low, 64), shift))
    rest = ex.apply("left_shift", ex.apply("remainder", high, by), shift) | carried
    low, quotient = ex.apply("left_shift", low, shift), ex.like(low, 0)
    for digit in (ex.apply("right_shift", low, 32), low & 0xFFFFFFFF):
        own, rest = _quotient_digit(rest, digit, scaled)
        quotient = ex.apply("left_shift", quotient, 32) | own
    if name == "remainder":
        remainder = ex.cast(ex.apply("right_shift", rest, shift), INT)
        return number(ex.bounded(remainder, 0, divisor.high - 1), int)
    upper = ex.cast(ex.apply("floor_divide", high, by), INT)
    return from_words(ex.cast(quotient, INT), upper, (0, x.interval[1] // divisor.low))


def _quotient_digit(rest: Expr, digit: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """With the remainder. The divisor's top bit is set, so a guess is at most 2 too large."""
    upper, lower = ex.apply("right_shift", divisor, 32), divisor & 0xFFFFFFFF
    guess = ex.apply("floor_divide", rest, upper)
    left = ex.apply("left_shift", ex.apply("subtract", rest, guess * upper), 32) | digit
    excess = ex.apply("subtract", guess * lower, left)
    correction = ex.select(excess > divisor, ex.like(rest, 2), ex.like(rest, 1))
    guess = ex.select(guess * lower > left, ex.apply("subtract", guess, correction), guess)
    return guess, ex.apply("subtract", ex.apply("left_shift", rest, 32) | digit, guess * divisor)


def power(w: Writer, base: Value, exponent: Value) -> Value:
    w.note_rule()
    constant = constant_of(exponent)
    if constant is not None and 0 <= constant <= 8:
        result = value_of(1) if constant == 0 else base
        for _ in range(constant - 1):
            result = ring(w, "multiply", result, base)
        return result
    if constant_of(base) == 2:
        return shift_left(w, value_of(1), exponent)
    x, count = narrow(w, base), w.within(narrow(w, exponent), 0, MAX)
    estimate = floats.libm("pow", ex.cast(x, DOUBLE), ex.cast(count, DOUBLE))
    w.check(ex.apply("fabs", estimate) < 2.0**62)
    return number(ex.cast(ex.apply("power", ex.cast(x, UINT), ex.cast(count, UINT)), INT), int)


def true_divide(w: Writer, x: Value, y: Value) -> Value:
    """Python rounds once, so each operand has to be exact, unless the divisor only scales."""
    if (constant := constant_of(y)) and abs(constant).bit_count() == 1:
        operands = to_dtype(w, x, DOUBLE), ex.constant(float(constant), DOUBLE)
    else:
        w.check(ex.apply("not_equal", divisor := narrow(w, y), 0))
        operands = as_exact_double(w, x), as_exact_double(w, number(divisor, int))
    return number(ex.apply("divide", *operands), float)


def as_exact_double(w: Writer, x: Value) -> Expr:
    if (constant := constant_of(x)) is not None:
        if float(constant) != constant:
            raise Unsupported("needs an integer that no float is equal to")
        return ex.constant(float(constant), DOUBLE)
    w.check(ex.within(value := narrow(w, x), -EXACT, EXACT))
    return ex.cast(value, DOUBLE)


def compare(w: Writer, name: str, x: Value, y: Value) -> Expr:
    """`name` is "less", "less_equal", "equal" or "not_equal"."""
    left, right = exact(w, x), exact(w, y)
    if isinstance(left, Number) and isinstance(right, Number):
        return ex.apply(name, low_word(left), low_word(right))
    (low, high), (other_low, other_high) = words(left), words(right)
    by_low = ex.apply(name, ex.cast(low, UINT), ex.cast(other_low, UINT))
    return ex.select(ex.equal(high, other_high), by_low, ex.apply(name, high, other_high))


def absolute(w: Writer, x: Value) -> Value:
    if interval(x)[0] >= 0:
        return x
    value = w.within(narrow(w, x), MIN + 1, MAX)
    return number(ex.bounded(ex.apply("absolute", value), 0, max(-value.low, value.high)), int)
