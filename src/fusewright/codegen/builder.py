"""Modules, and the builder of their functions: an emitter with the math library and every cast.

Those are imported when first needed, which they never are for a program that comes from disk.
"""

from __future__ import annotations

from fusewright.codegen.emitter import Declarations, Emitter, Value, llvm_type
from fusewright.ir.core.dtypes import DType
from fusewright.targets import Target

__all__ = ["FunctionBuilder", "Module", "Value", "llvm_type"]


class Module(Declarations):
    """The declarations and functions of one object file."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._functions: list[FunctionBuilder] = []

    def function(self, header: str, kind: type[FunctionBuilder] | None = None) -> FunctionBuilder:
        """Start a function, with a header such as `void @phase0(ptr %params, i64 %begin)`."""
        self._functions.append((kind or FunctionBuilder)(self, header))
        return self._functions[-1]

    def text(self) -> str:
        # Without these two widths, LLVM splits 512-bit vectors on CPUs that "prefer" 256 bits.
        bits = 8 * self.target.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        parts = [
            f'target triple = "{self.target.triple}"',
            *(function.text() for function in self._functions),
            "\n".join(self._declarations),
            f"attributes #0 = {{ nounwind {widths} }}\n",
        ]
        return "\n\n".join(parts)

    def joined_to(self, text: str) -> str:
        """The `text` of another module for the same target, with all of this one added."""
        declarations = [x for x in self._declarations if f"\n{x}\n" not in text]
        return "\n\n".join(
            [text, *(function.text() for function in self._functions), *declarations]
        )


class FunctionBuilder(Emitter):
    module: Module

    def math(self, name: str, *operands: Value) -> Value:
        if operands[0].dtype.is_complex:
            from fusewright.codegen.complexes import emit_function
        else:
            from fusewright.codegen.math import emit_function
        return emit_function(self, name, *operands)

    def cast(self, value: Value, dtype: DType) -> Value:
        source = value.dtype
        if source is dtype:
            return value
        if source.is_complex:
            return self._cast_complex(value, dtype)
        if dtype.is_complex:
            real = self.cast(value, dtype.part)
            return self.join(real, self.like(real, 0))
        if source.is_half or dtype.is_half:
            return self._cast_half(value, dtype)
        if dtype is DType.BOOL:
            return self.compare("une" if source.is_float else "ne", value, 0)
        if source.is_float and dtype.is_float:
            return self._convert("fpext" if dtype.bits > source.bits else "fptrunc", value, dtype)
        if source.is_float:
            return self._float_to_integer(value, dtype)
        if (source, dtype) == (DType.INT64, DType.FLOAT64) and self._converts_by_lane(value):
            return self._int64_to_float(value)
        if dtype.is_float:
            return self._convert("sitofp" if source.kind == "i" else "uitofp", value, dtype)
        if dtype.bits < source.bits:
            return self._convert("trunc", value, dtype)
        return self._convert("sext" if source.kind == "i" else "zext", value, dtype)

    def _converts_by_lane(self, value: Value) -> bool:
        target = self.module.target
        return value.lanes > 1 and target.has("avx2") and not target.has("avx512dq")

    def _int64_to_float(self, value: Value) -> Value:
        """Each half is laid in the fraction of a power of two. Only the last addition rounds."""
        low = self.instruction("or", self.instruction("and", value, 2**32 - 1), (1023 + 52) << 52)
        high = self.instruction(
            "xor", self.instruction("lshr", value, 32), (1023 + 84) << 52 | 2**31
        )
        low, high = (self.bitcast(half, DType.FLOAT64) for half in (low, high))
        return self.instruction(
            "fadd", self.instruction("fsub", high, 2.0**84 + 2**63 + 2**52), low
        )

    def _cast_half(self, value: Value, dtype: DType) -> Value:
        from fusewright.codegen import halves

        if value.dtype.is_half:
            return self.cast(halves.widen(self, value), dtype)
        return halves.narrow(self, value, dtype)

    def _cast_complex(self, value: Value, dtype: DType) -> Value:
        if dtype.is_complex:
            return self._by_parts(lambda part: self.cast(part, dtype.part), value)
        if dtype is DType.BOOL:
            return self.instruction("or", *(self.cast(part, dtype) for part in self.parts(value)))
        return self.cast(self.parts(value)[0], dtype)

    def _float_to_integer(self, value: Value, dtype: DType) -> Value:
        if dtype.bits < 32:  # Through int32 as a C compiler goes, so that -1.0 is 255 in uint8.
            return self.cast(self.cast(value, DType.INT32), dtype)
        converted = self._convert("fptosi" if dtype.kind == "i" else "fptoui", value, dtype)
        return self.instruction("freeze", converted)  # Out of range, the result is poison.
