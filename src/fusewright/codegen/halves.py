"""Conversions of float16 and bfloat16, which are held as their bits.

LLVM's own `half` and `bfloat` types call compiler-rt where the target has no instruction, and a
Python process does not have it. x86's instruction for bfloat16 flushes subnormals, so is no use.
"""

from __future__ import annotations

from fusewright.codegen.emitter import Emitter, Value
from fusewright.codegen.math.vector import Vector, select
from fusewright.ir.core.dtypes import DType
from fusewright.targets import CudaTarget

_SINGLE = DType.FLOAT32
_DROPPED = 13  # The fraction bits that float32 has and float16 lacks.
_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL = 2.0**-14
_INFINITY, _NAN = 0x7C00, 0x7E00


def widen(builder: Emitter, half: Value) -> Value:
    """The equal float32."""
    if half.dtype is DType.FLOAT16 and builder.module.target.converts_float16:
        halves = half_type(half.dtype, half.lanes)
        ref = builder.assign(f"bitcast {half.typed} to {halves}")
        single = builder.constant(0, _SINGLE, half.lanes).type
        value = builder.value(_SINGLE, half.lanes, f"fpext {halves} {ref} to {single}")
        return _fenced(builder, value)
    bits = Vector(builder, builder.bitcast(half, DType.UINT16)).cast(DType.INT32)
    return (bits << 16 if half.dtype is DType.BFLOAT16 else _from_float16(bits)).as_float().value


def narrow(builder: Emitter, value: Value, dtype: DType) -> Value:
    """The 16-bit float that is nearest to a real number of any type, with ties to even."""
    x = _as_single(Vector(builder, value))
    target = builder.module.target
    converts_bfloat16 = isinstance(target, CudaTarget) and target.has_ampere_instructions
    if target.converts_float16 if dtype is DType.FLOAT16 else converts_bfloat16:
        halves = half_type(dtype, value.lanes)
        result = builder.constant(0, dtype, value.lanes).type
        ref = builder.assign(f"fptrunc {_fenced(builder, x.value).typed} to {halves}")
        return builder.value(dtype, value.lanes, f"bitcast {halves} {ref} to {result}")
    bits = _to_bfloat16(x) if dtype is DType.BFLOAT16 else _to_float16(x)
    return builder.bitcast(bits.cast(DType.UINT16).value, dtype)


def half_type(dtype: DType, lanes: int) -> str:
    name = "half" if dtype is DType.FLOAT16 else "bfloat"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _fenced(builder: Emitter, single: Value) -> Value:
    """Keeps LLVM from merging a conversion with its neighbour into an op that needs a library."""
    return builder.intrinsic("llvm.arithmetic.fence", single)


def _from_float16(bits: Vector) -> Vector:
    magnitude = bits & 0x7FFF
    normal = (magnitude << _DROPPED) + _REBIAS
    subnormal = (magnitude.cast(_SINGLE) * 2.0**-24).as_bits()
    finite = select(magnitude.compare("slt", 0x0400), subnormal, normal)
    unsigned = select(magnitude.compare("slt", _INFINITY), finite, normal + _REBIAS)
    return unsigned | ((bits ^ magnitude) << 16)


def _to_float16(x: Vector) -> Vector:
    size = abs(x)
    normal = _shift_to_nearest(size.as_bits() - _REBIAS, _DROPPED).intrinsic("llvm.umin", _INFINITY)
    # Next to 0.5, float32 values are as far apart as subnormal float16 ones.
    subnormal = (size + 0.5).as_bits() - x.like(0.5).as_bits()
    unsigned = select(size < _SMALLEST_NORMAL, subnormal, normal)
    return select(x.compare("uno", x), _NAN, unsigned) | ((x.as_bits() >> 16) & 0x8000)


def _to_bfloat16(x: Vector) -> Vector:
    return select(x.compare("uno", x), 0x7FC0, _shift_to_nearest(x.as_bits(), 16))


def _shift_to_nearest(bits: Vector, count: int) -> Vector:
    """A carry out of the fraction goes into the exponent, which is right, up to infinity."""
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _as_single(x: Vector) -> Vector:
    """A float32 that rounds to 16 bits as x does.

    Rounding to nearest twice goes wrong when the first lands on a tie of the second. So an inexact
    step takes the neighbour whose last bit is 1, which is no tie, and is on the side that x is.
    """
    dtype = x.value.dtype
    if dtype is _SINGLE or dtype.bits < 32:
        return x.cast(_SINGLE)
    double = x.cast(DType.FLOAT64)
    if dtype.bits == 64 and not dtype.is_float:
        low = (1 << 11) - 1
        odd = (x | ((x & low) + low)) & ~low
        double = select(abs(double) < 2.0**53, double, odd.cast(DType.FLOAT64))
    nearest = double.cast(_SINGLE)
    back = nearest.cast(DType.FLOAT64)
    toward_zero = nearest.as_bits() - (abs(back) > abs(double)).cast(DType.INT32)
    return (toward_zero | back.compare("one", double).cast(DType.INT32)).as_float()
