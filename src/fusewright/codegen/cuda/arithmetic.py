"""The few ops of float32 for which a GPU has a much shorter way, within the same bounds."""

from __future__ import annotations

import math

import numpy as np

from fusewright.codegen.builder import FunctionBuilder, Value
from fusewright.codegen.math.vector import Vector, from_exponent, multiply_add, round_product
from fusewright.ir import DType
from fusewright.ir.op_table import ElementwiseOp

_INSTRUCTIONS = {"maximum": "llvm.maximum", "minimum": "llvm.minimum"}

_LOG2_E = float(np.float32(1 / math.log(2)))
_LOG2_E_REST = 1 / math.log(2) - _LOG2_E
_NORMAL_EXPONENTS = -87.0, 88.0  # Between these, the nearest power of two to exp(x) is normal.


class GpuBuilder(FunctionBuilder):
    def apply(self, op: ElementwiseOp, *values: Value) -> Value:
        if op.name in _INSTRUCTIONS and values[0].dtype is DType.FLOAT32:
            return self.intrinsic(_INSTRUCTIONS[op.name], *values)
        return super().apply(op, *values)

    def math(self, name: str, *operands: Value) -> Value:
        if name == "exp" and operands[0].dtype is DType.FLOAT32:
            return self._exp(Vector(self, *operands)).value
        return super().math(name, *operands)

    def _exp(self, x: Vector) -> Vector:
        """2^n 2^r. The hardware's 2^r is within 2 ulp, and r costs less than 1 more.

        Only n is clamped. Past that, r grows until the product overflows or underflows by itself.
        """
        low, high = _NORMAL_EXPONENTS
        clamped = x.intrinsic("llvm.maxnum", low).intrinsic("llvm.minnum", high)
        n, biased = round_product(clamped, _LOG2_E, offset=x.format.bias)
        r = multiply_add(x, _LOG2_E_REST, multiply_add(x, _LOG2_E, -n)).value
        powers = Value("poison", r.dtype, r.lanes)
        for at in range(r.lanes):
            lane = self.shuffle(r, r, [at]) if r.lanes > 1 else r
            text = f'call float asm "ex2.approx.ftz.f32 $0, $1;", "=f,f"({lane.typed}) memory(none)'
            power = self.value(r.dtype, 1, text)
            text = f"insertelement {powers.typed}, {power.typed}, i32 {at}"
            powers = self.value(r.dtype, r.lanes, text) if r.lanes > 1 else power
        return x.wrap(powers) * from_exponent(biased)
