"""Internal. The vector math library: `exp`, `log` and the like, as LLVM IR.

LLVM's own `llvm.exp` calls the C library once for each lane. These functions are straight-line
code, emitted into the kernel that uses them, and all follow one plan: reduce the argument to a
small interval with an identity, evaluate a polynomial there, and undo the reduction. Special
operands go through the same code, and a `select` puts the result right.

Every result is within 4 ulp, and depends only on its own operands and the target: not on the
other lanes, nor on their number.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from fusewright.codegen.math import exponential, logarithm, power, trigonometric
from fusewright.codegen.math.vector import Vector

if TYPE_CHECKING:
    from fusewright.codegen.builder import FunctionBuilder, Value

FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "power": power.power,
}


def emit_function(builder: FunctionBuilder, name: str, *operands: Value) -> Value:
    """Emit the function `name` of float operands that have one type."""
    return FUNCTIONS[name](*(Vector(builder, operand) for operand in operands)).value
