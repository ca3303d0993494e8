"""The instructions that only compute, after the PTX manual."""

import ctypes
import functools
import operator

import ml_dtypes
import numpy as np

from fusewright.codegen.machine import compile_object
from fusewright.runtime.loader import load
from fusewright.targets import host_target

TYPES = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
    for letter, kind in zip("bus", "uui", strict=True)
    for bits in (8, 16, 32, 64)
}
TYPES |= {f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)}
TYPES |= {"bf16": np.dtype(ml_dtypes.bfloat16), "pred": np.dtype(bool)}
U32 = TYPES["u32"]

_FMA = """
define void @{t}(ptr %a, ptr %b, ptr %c, i64 %n) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %pa = getelementptr {t}, ptr %a, i64 %i
  %pb = getelementptr {t}, ptr %b, i64 %i
  %pc = getelementptr {t}, ptr %c, i64 %i
  %x = load {t}, ptr %pa
  %y = load {t}, ptr %pb
  %z = load {t}, ptr %pc
  %r = call {t} @llvm.fma.f{bits}({t} %x, {t} %y, {t} %z)
  store {t} %r, ptr %pc
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}}
declare {t} @llvm.fma.f{bits}({t}, {t}, {t})
"""


def is_float(dtype):
    return dtype.kind in "fV"


@functools.cache
def _native_fma(bits):
    """NumPy has no fused multiply-add."""
    name = {32: "float", 64: "double"}[bits]
    library = load(compile_object(_FMA.format(t=name, bits=bits), host_target()), [name])
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    return signature(library.address(name)), library


def _fma(*operands):
    a, b, c = (np.array(x, order="C") for x in np.broadcast_arrays(*operands))
    if c.itemsize == 2:  # LLVM's way to add or multiply on sm_80, so rounding twice is harmless.
        return (a.astype("f8") * b.astype("f8") + c.astype("f8")).astype(c.dtype)
    _native_fma(8 * c.itemsize)[0](a.ctypes.data, b.ctypes.data, c.ctypes.data, c.size)
    return c


def _wide(dtype):
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


def _multiply_wide(a, b):
    return a.astype(_wide(a.dtype)) * b.astype(_wide(a.dtype))


def _multiply_high(a, b):
    if a.itemsize < 8:
        return (_multiply_wide(a, b) >> 8 * a.itemsize).astype(a.dtype)
    (a1, a0), (b1, b0) = (np.divmod(x.view("u8"), 2**32) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = (a1 * b1 + (middle >> 32) + ((middle % 2**32 + a0 * b1) >> 32)).view(a.dtype)
    return high - np.where(a < 0, b, 0) - np.where(b < 0, a, 0)


def _divide(a, b):
    """Toward zero. A GPU gives some number for a zero divisor, and does not fault."""
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _shift(function):
    def shift(a, count):
        bits = 8 * a.itemsize
        if function is operator.rshift and a.dtype.kind == "i":
            return a >> np.minimum(count, bits - 1).astype(a.dtype)
        return np.where(count < bits, function(a, (count % bits).astype(a.dtype)), 0)

    return shift


def _extreme(function, keeps_nan):
    """-0.0 is less than 0.0, and unless NaN is asked for, a number beats it."""

    def extreme(a, b):
        if not is_float(a.dtype):
            return function(a, b)
        result = np.where(
            a == b, np.where(np.signbit(a) == (function is np.minimum), a, b), function(a, b)
        )
        return result if keeps_nan else np.where(a != a, b, np.where(b != b, a, result))

    return extreme


def _pair(low, high):
    return low.astype("u8") | high.astype("u8") << 32


def _permute(a, b, selectors):
    both, result = _pair(a, b), 0
    for at in range(4):
        selector = (selectors >> 4 * at & 15).astype("u8")
        byte = both >> (selector & 7) * 8 & 255
        result = result | np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * at
    return result.astype(U32)


def _ones(length):
    return _shift(operator.lshift)(np.ones(1, "u8"), length) - 1


def _extract(a, start, length):
    bits, start, length = 8 * a.itemsize, start & 255, length & 255
    field = _shift(operator.rshift)(a, start).astype("u8") & _ones(length)
    if a.dtype.kind == "i":
        sign = (a >> np.minimum(start + length - 1, bits - 1).astype(a.dtype) & 1 == 1) & (
            length > 0
        )
        field = np.where(sign, field | ~_ones(length), field)
    return field.astype(a.dtype)


def _insert(a, b, start, length):
    left = _shift(operator.lshift)
    mask = left(_ones(length & 255), start & 255).astype(a.dtype)
    return b & ~mask | left(a, start & 255) & mask


def _leading_zeros(a):
    for shift in range((8 * a.itemsize).bit_length() - 1):
        a = a | a >> 2**shift
    return np.bitwise_count(~a).astype(U32)


def _reverse(a):
    bits = np.unpackbits(
        np.ascontiguousarray(a).view("u1").reshape(len(a), -1), 1, bitorder="little"
    )
    return np.packbits(bits[:, ::-1], 1, bitorder="little").view(a.dtype)[:, 0]


def _comparison(name):
    name = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(name, name)

    def compare(a, b):
        is_unordered = (a != a) | (b != b)
        if name in ("nan", "num"):
            return is_unordered == (name == "nan")
        result = getattr(operator, name[:2])(a, b)
        return result | is_unordered if name[2:] else result & ~is_unordered

    return compare


def _conversion(modifiers, to, source):
    (mode,) = modifiers or [None]
    whole = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}.get(mode)
    if not is_float(to) and is_float(source):  # It saturates.
        limits = np.iinfo(to)

        def to_integer(x):
            x = whole(x.astype("f8"))
            inside = np.where((x >= limits.min) & (x < limits.max + 1), x, 0).astype(to)
            inside[x < limits.min], inside[x >= limits.max + 1] = limits.min, limits.max
            return inside

        return to_integer
    if whole:
        return whole
    if mode not in (None, "rn") or (to.kind == "V" and source.itemsize > 2 and source != "f4"):
        raise NotImplementedError
    return lambda x: x.astype(to)


def _worst_exp2(x):
    """The manual allows 2 ulp from the rounded result. This is as far off as that, up or down."""
    exact = np.exp2(x.astype("f8"))
    rounded, allowed = exact.astype("f4"), np.ldexp(2.0, np.frexp(exact)[1] - 24)
    off = (rounded + np.where(np.bitwise_count(x.view(U32)) % 2, allowed, -allowed)).astype("f4")
    off = np.where(abs(off - rounded) > allowed, np.nextafter(off, rounded), off)
    return np.where(rounded < 2.0**-126, 0, np.where((x != 0) & (rounded < np.inf), off, rounded))


def _worst_reciprocal(x):
    """The manual allows 1 ulp. This is the farther of the two floats around the exact result."""
    exact = 1 / np.where(abs(x) < 2.0**-126, np.copysign(0, x), x).astype("f8")
    rounded = exact.astype("f4")
    off = np.nextafter(rounded, np.where(exact > rounded, np.float32("inf"), np.float32("-inf")))
    return np.where(abs(exact) < 2.0**-126, 0 * rounded, np.where(exact == rounded, rounded, off))


def _on_halves(function, dtype):
    def both(*words):
        words = np.broadcast_arrays(*words)
        return function(*(np.ascontiguousarray(x).view(dtype) for x in words)).view(U32)

    return both


_PLAIN = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": np.fmod,
    "fma": _fma,
    "neg": operator.neg,
    "abs": np.abs,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "sqrt": np.sqrt,
    "rcp": lambda a: 1 / a,
    "copysign": lambda sign, magnitude: np.copysign(magnitude, sign),
    "brev": _reverse,
}
_ROUNDED = {"add", "sub", "mul", "div", "fma", "sqrt", "rcp"}


@functools.cache
def meaning(name, modifiers):
    """The instruction as a function of arrays, and the type of each operand that it reads."""
    *modifiers, last = modifiers
    if last.endswith("x2"):
        function, types = meaning(name, (*modifiers, last[:-2]))
        return _on_halves(function, types[0]), [U32] * len(types)
    dtype = TYPES[last]
    match name, *modifiers:
        case "cvt", "rn", "f16x2" | "bf16x2" as pair:
            to = TYPES[pair[:-2]]
            return (
                lambda *x: np.stack(np.broadcast_arrays(*x)[::-1], 1).astype(to).view(U32)[:, 0],
                [dtype] * 2,
            )
        case "cvt", *modes, to:
            return _conversion(modes, TYPES[to], dtype), [dtype]
        case "setp", comparison:
            return _comparison(comparison), [dtype] * 2
        case ("selp",):
            return lambda a, b, test: np.where(test, a, b), [dtype, dtype, TYPES["pred"]]
        case ("min" | "max",) | ("min" | "max", "NaN"):
            return _extreme(getattr(np, f"{name}imum"), bool(modifiers)), [dtype] * 2
        case "mul" | "mad", "lo" | "hi" | "wide" as part:
            multiply = {"lo": operator.mul, "hi": _multiply_high, "wide": _multiply_wide}[part]
            if name == "mul":
                return multiply, [dtype] * 2
            total = _wide(dtype) if part == "wide" else dtype
            return lambda a, b, c: multiply(a, b) + c, [dtype, dtype, total]
        case ("shl" | "shr",):
            return _shift(operator.lshift if name == "shl" else operator.rshift), [dtype, U32]
        case "shf", "l" | "r" as side, "wrap" | "clamp" as mode:

            def funnel(low, high, count):
                count = (count % 32 if mode == "wrap" else np.minimum(count, 32)).astype("u8")
                return (_pair(low, high) >> (32 - count if side == "l" else count)).astype(U32)

            return funnel, [U32] * 3
        case "ex2", "approx", "ftz":
            return _worst_exp2, [dtype]
        case "rcp", "approx", "ftz":
            return _worst_reciprocal, [dtype]
        case ("prmt",):
            return _permute, [U32] * 3
        case ("bfe",):
            return _extract, [dtype, U32, U32]
        case ("bfi",):
            return _insert, [dtype, dtype, U32, U32]
        case ("popc",):
            return lambda a: np.bitwise_count(a).astype(U32), [dtype]
        case ("clz",):
            return _leading_zeros, [dtype]
    # Without `.rn`, the assembler may fuse a product into a sum.
    if name not in _PLAIN or modifiers != ["rn"] * (is_float(dtype) and name in _ROUNDED):
        raise NotImplementedError
    return _PLAIN[name], [dtype] * 3
