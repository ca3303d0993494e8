"""Internal. The functions of complex numbers, as vector code built on the real math library.

Each takes the parts x and y of its operands and returns those of its result. The error is within
4 ulp of the result's magnitude. Infinities, NaNs and branch cuts follow Annex G of C99, or NumPy
for the functions that C lacks. The sign of a zero says which side of a cut a number lies on.

parts        tests and choices on the two parts
pairs        numbers of about 104 bits
arithmetic   products, quotients, signs and square roots
exponential  exp and the hyperbolic functions
logarithm    log and its kin
inverse      the inverse circular and hyperbolic functions
power        exp(w log(z))
"""

from __future__ import annotations

from collections.abc import Callable

from fusewright.codegen.complexes import arithmetic, exponential, inverse, logarithm, power
from fusewright.codegen.complexes.parts import Parts
from fusewright.codegen.emitter import Emitter, Value
from fusewright.codegen.math.vector import Vector
from fusewright.ir.core.dtypes import DType

Function = Callable[..., Parts]


def _turned(function: Function) -> Function:
    """f(iz) / i, which makes a circular function of an odd hyperbolic one, and the reverse."""

    def turned(x: Vector, y: Vector) -> Parts:
        real, imaginary = function(y, x)
        return imaginary, real

    return turned


_IN_OWN_PRECISION: dict[str, Function] = {
    "multiply": arithmetic.multiply,
    "square": lambda x, y: arithmetic.multiply(x, y, x, y),
    "divide": arithmetic.divide,
    "reciprocal": arithmetic.reciprocal,
    "sign": arithmetic.sign,
    "sqrt": arithmetic.sqrt,
}
# These chain several real functions, whose errors would add up to too much in float32.
_IN_DOUBLE_PRECISION: dict[str, Function] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "sin": _turned(exponential.sinh),
    "cos": lambda x, y: exponential.cosh(-y, x),
    "tan": _turned(exponential.tanh),
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "arcsin": inverse.arcsin,
    "arccos": inverse.arccos,
    "arctan": _turned(inverse.arctanh),
    "arcsinh": _turned(inverse.arcsin),
    "arccosh": inverse.arccosh,
    "arctanh": inverse.arctanh,
    "power": power.power,
}
FUNCTIONS = _IN_OWN_PRECISION | _IN_DOUBLE_PRECISION


def emit_function(builder: Emitter, name: str, *operands: Value) -> Value:
    """Emit the function `name` of complex operands that have one type."""
    dtype = operands[0].dtype
    working = dtype if name in _IN_OWN_PRECISION else DType.COMPLEX128
    parts = [part for z in operands for part in builder.parts(builder.cast(z, working))]
    real, imaginary = FUNCTIONS[name](*(Vector(builder, part) for part in parts))
    return builder.cast(builder.join(real.value, imaginary.value), dtype)
