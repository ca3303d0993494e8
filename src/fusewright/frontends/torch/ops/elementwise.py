"""Arithmetic, mathematical functions, comparisons and choices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch._inductor.inductor_prims  # noqa: F401  It defines `prims.fma`.

from fusewright.frontends.common import formulas
from fusewright.frontends.common.terms import (
    Operand,
    Term,
    apply,
    as_term,
    forbid,
    limits_of,
    where,
)
from fusewright.frontends.torch.lowering import Call, Decline, call_of
from fusewright.frontends.torch.ops.promotion import in_common_type, pointwise
from fusewright.frontends.torch.ops.registry import formula
from fusewright.frontends.torch.values import leaves
from fusewright.ir import DType, Scalar

# The ops that are one row of the op table: ATen's names, and the row's.

_SAME_NAMES = """exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh erf erfc ceil
floor trunc reciprocal deg2rad rad2deg copysign hypot fmax fmin maximum minimum logaddexp logaddexp2
gcd lcm bitwise_and bitwise_or bitwise_xor"""
_ROWS = {name: name for name in _SAME_NAMES.split()} | {
    "abs": "absolute",
    "neg": "negative",
    "sigmoid": "expit",
    "clamp_min": "maximum",
    "clamp_max": "minimum",
    "bitwise_not": "invert",
    "bitwise_left_shift __lshift__": "left_shift",
    "bitwise_right_shift __rshift__": "right_shift",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _row(name: str) -> Callable[..., Term]:
    return lambda *operands: apply(name, *operands)


def _comparison(name: str) -> Callable[..., Term]:
    return lambda call, left, right: apply(name, *in_common_type(call, left, right))


def _test(name: str) -> Callable[..., Term]:
    return lambda call, x: apply(name, x)


for _names, _name in _ROWS.items():
    pointwise(_names, operands=2)(_row(_name))
for _names, _name in _COMPARISONS.items():
    formula(_names)(_comparison(_name))
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    pointwise(_name)(_row(_name))  # The operands are cast to the result's type, which is bool.
for _name in ("isnan", "isinf"):
    formula(_name)(_test(_name))


# Arithmetic.


def _times(factor: Any, x: Any) -> Any:
    return x if factor == 1 else factor * x


@pointwise("add")
def _add(x: Any, y: Any, alpha: Any = 1) -> Any:
    return x + _times(alpha, y)


@pointwise("sub")
def _sub(x: Any, y: Any, alpha: Any = 1) -> Any:
    return x - _times(alpha, y)


pointwise("rsub")(lambda x, y, alpha: _sub(y, x, alpha))
pointwise("mul")(lambda x, y: x * y)
pointwise("div.Tensor div.Scalar")(lambda x, y: x / y)
pointwise("addcmul")(lambda x, y, z, value: x + _times(value, y) * z)
pointwise("addcdiv")(lambda x, y, z, value: x + _times(value, y) / z)
pointwise("prims::fma.default")(lambda x, y, z: x * y + z)
formula("prims::convert_element_type.default")(lambda call, x, dtype: x)


@pointwise("lerp")
def _lerp(start: Term, end: Term, weight: Any) -> Term:
    """From the nearer end, so that both ends are exact."""
    is_near, gap = abs(weight) < 0.5, end - start
    slope = where(is_near, start.like(weight), weight - 1)
    return where(is_near, start, end) + slope * gap  # type: ignore[no-any-return]


# Division with rounding. An integer divided by zero is an error, but on a GPU is some number.


def _divisor(x: Any, y: Any) -> Term:
    divisor: Term = y if isinstance(y, Term) else x.like(y)
    is_on_gpu = any(result.is_cuda for result in leaves(call_of(divisor).node.meta["val"]))
    if not (divisor.dtype.is_float or is_on_gpu) and (divisor is y or not y):
        forbid(divisor.equals(0))
    return divisor


@pointwise("fmod")
def _fmod(x: Any, y: Any) -> Term:
    return apply("fmod", x, _divisor(x, y))


@formula("remainder")
def _remainder(call: Call, x: Operand, y: Operand) -> Term:
    x = as_term(call, x, call.dtype).wide
    y = _divisor(x, y if isinstance(y, int) and not x.dtype.is_float else _rounded(call, y))
    if not x.dtype.is_float:
        return apply("remainder", x, y)
    rest = apply("fmod", x, y)  # Unlike NumPy's, a remainder of zero keeps the sign of `x`.
    return where(rest.differs(0) & (rest < 0).differs(y < 0), rest + y, rest)


def _rounded(call: Call, x: Operand) -> Term:
    return as_term(call, x, call.dtype).wide


@pointwise("floor_divide")
def _floor_divide(x: Any, y: Any) -> Term:
    return apply("floor_divide", x, _divisor(x, y))


@pointwise("div.Tensor_mode div.Scalar_mode")
def _divide(x: Any, y: Any, rounding_mode: str | None) -> Any:
    if rounding_mode != "trunc":
        return _floor_divide(x, y) if rounding_mode else x / y
    divisor = _divisor(x, y)
    if not divisor.dtype.is_float:
        return apply("floor_divide", x - apply("fmod", x, divisor), divisor)
    quotient = x / divisor
    is_number = divisor.count(divisor.axes()) == 1  # If not, ATen divides in the result's type.
    return apply("trunc", quotient if is_number else _rounded(call_of(quotient), quotient))


# Powers.

_PLAIN_POWERS: dict[Any, Callable[[Term], Any]] = {
    0: lambda x: 1,
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.sqrt(),
    -0.5: lambda x: 1 / x.sqrt(),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@formula("pow")
def _pow(call: Call, x: Operand, exponent: Operand) -> Any:
    base = _rounded(call, x)
    may_be_negative = isinstance(exponent, Scalar) or (type(exponent) is int and exponent < 0)
    if may_be_negative and not base.dtype.is_float:
        raise Decline  # For a number, though not for a tensor, that is an error.
    # At -inf a root is not the power. ATen takes the root, but not of a float16.
    if exponent in _PLAIN_POWERS and not (call.dtype is DType.FLOAT16 and exponent in (0.5, -0.5)):
        return _PLAIN_POWERS[exponent](base)
    exponent = _rounded(call, exponent)
    if base.dtype.kind != "i":
        return apply("power", base, exponent)
    unsigned = DType(f"uint{base.dtype.bits}")
    power = apply("power", base.to(unsigned), exponent.to(unsigned)).to(base.dtype)
    return where((exponent < 0) & abs(base).differs(1), 0, power)


pointwise("rsqrt")(lambda x: 1 / x.sqrt())


# Signs, rounding and special values.


@pointwise("sign sgn")
def sign(x: Term) -> Term:
    """Of a NaN too, it is 0."""
    return x if x.dtype is DType.BOOL else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@pointwise("round")
def _round(x: Term, decimals: int = 0) -> Any:
    if not decimals:
        return apply("rint", x) if x.dtype.is_float else x
    return formulas.round_decimals(x, 10.0 ** abs(decimals), decimals > 0)


@formula("nan_to_num")
def _nan_to_num(call: Call, x: Term, nan: Any, highest: Any, lowest: Any) -> Term:
    if not x.dtype.is_float:
        return x
    limits = limits_of(x.dtype)
    fills = zip((nan, highest, lowest), (0, limits.max, limits.min), strict=True)
    return formulas.replace_nonfinite(x, *(usual if y is None else y for y, usual in fills))


pointwise("frac")(lambda x: x - apply("trunc", x))
pointwise("heaviside")(lambda x, at_zero: where(x.equals(0), at_zero, (x > 0).to(x.dtype)))
formula("nextafter")(lambda call, x, y: apply("nextafter", x.to(call.dtype), y.to(call.dtype)))
formula("signbit")(lambda call, x: apply("signbit", x) if x.dtype.is_float else x < 0)
formula("isposinf")(lambda call, x: apply("isinf", x) & (x > 0))
formula("isneginf")(lambda call, x: apply("isinf", x) & (x < 0))


# Other functions.


def _product_with(logarithm: str, x: Term, y: Term) -> Term:
    return where(x.equals(0) & ~apply("isnan", y), 0, x * apply(logarithm, y))


pointwise("xlogy", operands=2)(lambda x, y: _product_with("log", x, y))
pointwise("special_xlog1py", operands=2)(lambda x, y: _product_with("log1p", x, y))


@pointwise("logit")
def _logit(x: Term, eps: Any) -> Term:
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    return apply("logit", x)


@pointwise("logit_backward")
def _logit_backward(grad: Term, x: Term, eps: Any) -> Term:
    slope = grad / (x * (1 - x))
    if eps is None or eps < 0:
        return where((x < 0) | (x > 1), math.nan, slope)
    return where((x < eps) | (x > 1 - eps), 0, slope)


pointwise("lgamma")(lambda x: where(apply("isinf", x), math.inf, apply("gammaln", x)))
pointwise("sinc")(lambda x: where(x.equals(0), 1, apply("sin", x * math.pi) / (x * math.pi)))
pointwise("special_entr")(lambda x: where(x < 0, -math.inf, where(x.equals(0), 0, -x * x.log())))


# Choices.


@pointwise("clamp", operands=3)
def _clamp(x: Term, low: Term | None, high: Term | None) -> Term:
    x = x if low is None else x.at_least(low)
    return x if high is None else x.at_most(high)


@formula("where")
def _where(call: Call, condition: Term, x: Term, y: Term) -> Term:
    return where(condition.to(DType.BOOL), x.to(call.dtype), y.to(call.dtype))


formula("masked_fill")(lambda call, x, mask, value: where(mask.to(DType.BOOL), x.like(value), x))
