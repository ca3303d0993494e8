"""Internal. The vector math library: `exp`, `log` and the like, as LLVM IR.

LLVM's own `llvm.exp` calls the C library once for each lane. These functions are vector code,
emitted into the kernel that uses them, and most follow one plan: reduce the argument to a small
interval with an identity, evaluate a polynomial there, and undo the reduction. Special operands go
through the same code, and a `select` puts the result right.

Every result is within 4 ulp, but for those of gammaln next to its negative roots. It depends only
on its own operands and the target: not on the other lanes, nor on their number.

The means:

    vector        values with operators
    control       branches and loops
    pairs         twice the precision
    primitives    steps that AVX-512 does in one instruction
    coefficients  the polynomials, which a tool fits

The functions, of which `exponential` is the one to read first:

    exponential, logarithm, power, roots, hyperbolic, inverse_trigonometric
    trigonometric  with `payne_hanek` for huge arguments
    log_sum        logaddexp, with `fixed_point` where it cancels
    special        those of SciPy, with `gamma` for gammaln
    exact          fmod, frexp and ldexp
    integers       quotients, power, gcd and products of pairs
"""

from __future__ import annotations

from collections.abc import Callable

from fusewright.codegen.emitter import Emitter, Value
from fusewright.codegen.math import (
    exact,
    exponential,
    gamma,
    hyperbolic,
    integers,
    inverse_trigonometric,
    log_sum,
    logarithm,
    power,
    roots,
    special,
    trigonometric,
)
from fusewright.codegen.math.vector import Vector

FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "logaddexp": log_sum.logaddexp,
    "logaddexp2": log_sum.logaddexp2,
    "power": power.power,
    "cbrt": roots.cbrt,
    "hypot": roots.hypot,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arcsin": inverse_trigonometric.arcsin,
    "arccos": inverse_trigonometric.arccos,
    "arctan": inverse_trigonometric.arctan,
    "arctan2": inverse_trigonometric.arctan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
    "arcsinh": hyperbolic.arcsinh,
    "arccosh": hyperbolic.arccosh,
    "arctanh": hyperbolic.arctanh,
    "erf": special.erf,
    "erfc": special.erfc,
    "ndtr": special.ndtr,
    "expit": special.expit,
    "logit": special.logit,
}
"""The functions that are approximate, over their whole range."""

_OTHER_FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "gammaln": gamma.gammaln,
    "fmod": exact.fmod,
    "frexp_fraction": exact.frexp_fraction,
    "frexp_exponent": exact.frexp_exponent,
    "ldexp": exact.ldexp,
    "unsigned_power": integers.power,
    "dot_pairs": integers.dot_pairs,
    "dot_quads": integers.dot_quads,
    "quotient": integers.quotient,
    "unsigned_gcd": integers.gcd,
    "softmax_weight": exponential.softmax_weight,
}


def emit_function(builder: Emitter, name: str, *operands: Value) -> Value:
    function = FUNCTIONS.get(name) or _OTHER_FUNCTIONS[name]
    return function(*(Vector(builder, operand) for operand in operands)).value
