"""Python's `float` and `complex`. Where Python would raise, a check fails."""

from __future__ import annotations

import math

from fusewright.frontends.numpy.loops.scalars.numbers import parts
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import DOUBLE, Expr

_MAX_MULTIPLIED = 12
# From Python 3.14, a real operand is not first made complex.
_MIXES_MODES = math.copysign(1, (complex(1, -0.0) + 1).imag) < 0


def add(x: Expr, y: Expr) -> Expr:
    return ex.apply("add", x, y)


def subtract(x: Expr, y: Expr) -> Expr:
    return ex.apply("subtract", x, y)


def is_finite(x: Expr) -> Expr:
    return ex.apply("isfinite", x)


def libm(name: str, *operands: Expr) -> Expr:
    dtype = operands[0].dtype
    return ex.make("libm", dtype, *operands, detail=name if dtype is DOUBLE else f"{name}f")


def checked(w: Writer, result: Expr, *operands: Expr) -> Expr:
    """`math` raises for a NaN from numbers, and for an infinity from finite ones."""
    w.note_rule()
    is_nan = ex.apply("isnan", result)
    has_nan = ex.any_of(ex.apply("isnan", x) for x in operands)
    w.check(is_finite(result) | ex.select(is_nan, has_nan, ~ex.all_of(map(is_finite, operands))))
    return result


def real(w: Writer, name: str, x: Expr, y: Expr) -> Expr:
    if name == "power":
        return checked(w, power(w, x, y), x, y)
    if name in ("divide", "floor_divide", "remainder") and not (y.is_constant and y.detail):
        w.check(ex.apply("not_equal", y, 0))
    return ex.apply(name, x, y)


def power(w: Writer, x: Expr, y: Expr) -> Expr:
    """C's `pow`. Squares, roots and small whole powers are rounded as well, without its cost."""
    exponent = y.detail if y.is_constant else None
    if exponent in (1, 2):
        return x * x if exponent == 2 else x
    if exponent == 0.5:
        root = ex.apply("fabs", ex.apply("sqrt", x))
        return ex.select(ex.equal(x, -math.inf), ex.like(x, math.inf), root)
    if exponent == -1:
        return ex.apply("divide", ex.like(x, 1), x)
    if exponent in range(-_MAX_MULTIPLIED, _MAX_MULTIPLIED + 1) and exponent and w.target.has_fma:
        return ex.cast(_whole_power(ex.cast(x, DOUBLE), int(exponent)), x.dtype)
    return libm("pow", x, y)


def _whole_power(x: Expr, exponent: int) -> Expr:
    """Each product is kept with its rounding error, so that the result is rounded once."""

    def fma(*operands: Expr) -> Expr:
        return ex.make("intrinsic", DOUBLE, *operands, detail="llvm.fma")

    def negative(y: Expr) -> Expr:
        return ex.apply("negative", y)

    base = ex.apply("divide", ex.like(x, 1), x) if exponent < 0 else x
    base_error = fma(negative(base), x, ex.like(x, 1)) * base if exponent < 0 else None
    high, low = base, base_error
    for bit in f"{abs(exponent):b}"[1:]:
        error = fma(high, high, negative(high * high))
        high, low = high * high, error if low is None else fma(add(high, high), low, error)
        if bit == "1":
            error = fma(low, base, fma(high, base, negative(high * base)))
            high, low = high * base, error if base_error is None else fma(high, base_error, error)
    assert low is not None
    size = ex.apply("fabs", high)
    return ex.select((size > 0) & (size < math.inf), add(high, low), high)


def multiply_complex(x: Expr, y: Expr) -> Expr:
    (a, b), (c, d) = parts(x), parts(y)
    return ex.apply("complex", subtract(a * c, b * d), add(a * d, b * c))


def complex_(w: Writer, name: str, x: Expr, y: Expr) -> Expr:
    """One operand may be real."""
    (a, b), (c, d) = parts(x), parts(y)
    is_mixed = _MIXES_MODES and x.dtype is not y.dtype
    if name in ("add", "subtract"):
        imaginary = ex.apply(name, b, d)
        if is_mixed:
            imaginary = b if y.dtype is DOUBLE else d if name == "add" else ex.apply("negative", d)
        return ex.apply("complex", ex.apply(name, a, c), imaginary)
    if name == "multiply" and is_mixed:
        return ex.apply("complex", a * c, b * c if y.dtype is DOUBLE else a * d)
    if name == "multiply":
        product = multiply_complex(x, y)
        if _MIXES_MODES:  # It also recovers infinities from NaNs.
            w.check(~ex.all_of(ex.apply("isnan", part) for part in parts(product)))
        return product
    if name == "divide" and is_mixed and y.dtype is DOUBLE:
        return ex.apply("complex", real(w, name, a, c), real(w, name, b, c))
    if name == "divide" and not is_mixed:
        *numerators, divisor = _smith(a, b, c, d)
        return _finite(w, ex.apply("complex", *(ex.apply(name, z, divisor) for z in numerators)))
    if name == "power" and y.is_constant and y.detail in range(1, 100):
        return _finite(w, _complex_power(x, int(y.detail.real)))
    raise Unsupported(f"takes a {name} of complex numbers")


def _finite(w: Writer, z: Expr) -> Expr:
    w.check(ex.all_of(map(is_finite, parts(z))))
    return z


def _smith(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr, Expr]:
    """The parts of a quotient, and what to divide them by."""
    is_flat = ex.apply("fabs", c) >= ex.apply("fabs", d)
    small, large = ex.select(is_flat, d, c), ex.select(is_flat, c, d)
    ratio = ex.apply("divide", small, large)
    x = ex.select(is_flat, add(a, b * ratio), add(a * ratio, b))
    y = ex.select(is_flat, subtract(b, a * ratio), subtract(b * ratio, a))
    return x, y, add(large, small * ratio)


def divide_as_numpy(left: Expr, right: Expr) -> Expr:
    """It multiplies by a reciprocal, where Python divides."""
    *numerators, divisor = _smith(*parts(left), *parts(right))
    scale, is_zero = ex.apply("reciprocal", divisor), ex.equal(right, 0)
    pairs = zip(numerators, parts(left), strict=True)
    return ex.apply(
        "complex", *(ex.select(is_zero, ex.apply("divide", y, 0), x * scale) for x, y in pairs)
    )


def _complex_power(z: Expr, exponent: int) -> Expr:
    """The product starts from 1, as Python's does. That decides the signs of zeros."""
    result = ex.constant(1, DOUBLE)
    for at in range(exponent.bit_length()):
        result = multiply_complex(result, z) if exponent >> at & 1 else result
        z = multiply_complex(z, z)
    return result


def to_int(w: Writer, x: Expr, rounding: str = "trunc") -> Expr:
    w.note_rule()
    w.check(ex.apply("fabs", x := ex.cast(x, DOUBLE)) < 2.0**63)
    return ex.make("whole", ex.INT, x, detail=rounding)
