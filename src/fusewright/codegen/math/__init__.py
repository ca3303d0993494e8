"""Internal: the vector math library."""

from typing import Any


def emit_function(builder: Any, name: str, *operands: Any) -> Any:
    return builder.intrinsic(f"llvm.{name}", *operands)
