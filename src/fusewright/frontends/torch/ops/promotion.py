"""PyTorch's rules for the types in which an elementwise op works.

The operands are cast to one *common* type, which is most often that of the result. If it is a
16-bit float, the op works in float32 and rounds once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from fusewright.frontends.common.terms import Operand, Term, as_term
from fusewright.frontends.torch.lowering import Call
from fusewright.frontends.torch.ops.registry import Lowering, formula
from fusewright.frontends.torch.values import DTYPES
from fusewright.ir import DType, Scalar


def pointwise(names: str, operands: int = 0) -> Callable[[Lowering], Lowering]:
    """Register a formula that takes no `Call`, and whose tensors come in the working type.

    Python's numbers stay as they are, and so keep float32's precision next to 16-bit floats, as
    do tensors with no axes. But the first few `operands` are all rounded to the common type.
    """

    def register(function: Lowering) -> Lowering:
        @functools.wraps(function)
        def promoting(call: Call, *args: Any, **kwargs: Any) -> Any:
            dtype = call.dtype

            def promoted(x: Any) -> Any:
                if not isinstance(x, Term | Scalar):
                    return x
                is_number = isinstance(x, Scalar) or not x.ndim
                return as_term(call, x, dtype.working if is_number else dtype).wide

            count = operands or int(not any(isinstance(x, Term | Scalar) for x in args))
            rounded = [x if x is None else as_term(call, x, dtype).wide for x in args[:count]]
            options = {name: promoted(x) for name, x in kwargs.items()}
            return function(*rounded, *map(promoted, args[count:]), **options)

        formula(names)(promoting)
        return function

    return register


def in_common_type(call: Call, left: Operand, right: Operand) -> tuple[Term, Term]:
    """For an op whose result does not have that type, such as a comparison."""
    dtype = DTYPES[torch.result_type(_stand_in(left), _stand_in(right))]
    return as_term(call, left, dtype).wide, as_term(call, right, dtype).wide


def _stand_in(x: Operand) -> Any:
    if isinstance(x, Term):
        return torch.empty((0,) * min(x.ndim, 1), dtype=getattr(torch, x.dtype.value), device="cpu")
    if isinstance(x, Scalar):
        return False if x.dtype is DType.BOOL else 0.0 if x.dtype.is_float else 0
    return x
