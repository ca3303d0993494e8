"""PyTorch's symbolic sizes, as numbers and as the IR's scalars.

A graph's metadata holds SymPy expressions. Their symbols get values from the arguments of a call.
One that no argument gives, such as the length of `x[mask]`, is not *known*.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import is_nested_int
from torch.utils._sympy.printers import PythonPrinter

from fusewright.ir import DType, Fusion, Scalar
from fusewright.ir.core.dtypes import Number

SYMBOL_TYPES = {torch.SymInt: DType.INT64, torch.SymFloat: DType.FLOAT64, torch.SymBool: DType.BOOL}
SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool

Expression = Any
"""A Python number, or an expression of SymPy's."""


def expression_of(value: Any) -> Expression:
    expression = value.node.expr if isinstance(value, SYMBOLIC) else value
    return int(expression) if isinstance(expression, sympy.Integer) else expression


def is_plain(example: Any) -> bool:
    """Whether it is a tensor that has one size and one stride for each axis."""
    is_strided = isinstance(example, torch.Tensor) and example.layout is torch.strided
    return is_strided and not example.is_nested


class Symbols:
    """Where a call finds each symbol: among its numbers, or its tensors' sizes and strides."""

    def __init__(self, examples: Sequence[Any]) -> None:
        sources: dict[Expression, str] = {}
        for at, example in enumerate(examples):
            if isinstance(example, torch.SymInt) and not is_nested_int(example):
                sources.setdefault(expression_of(example), f"a[{at}]")
        for at, example in enumerate(examples):
            if is_plain(example):
                for method in ("size", "stride"):
                    for axis, size in enumerate(getattr(example, method)()):
                        sources.setdefault(expression_of(size), f"a[{at}].{method}({axis})")
        sources = {x: text for x, text in sources.items() if isinstance(x, sympy.Symbol)}
        self.names = [symbol.name for symbol in sources]
        self._known = set(sources)
        self.read: Callable[[Sequence[Any]], tuple[int, ...]] = eval(
            f"lambda a: ({''.join(f'{text}, ' for text in sources.values())})", {}
        )
        """Their values, given a call's arguments."""

    def formula(self, expression: Expression) -> Callable[..., Any]:
        """Gives its value, from those that `read` gives."""
        source = f"lambda {', '.join(self.names)}: {_source(expression)}"
        return eval(source, {"math": math, "torch": torch})  # type: ignore[no-any-return]

    def are_known(self, *expressions: Expression) -> bool:
        return all(isinstance(x, Number) or x.free_symbols <= self._known for x in expressions)


class Numbers(dict[Expression, Any]):
    """The value of each known expression in one call, worked out when it is first asked for."""

    def __init__(self, symbols: Symbols, values: Sequence[int]) -> None:
        self._names = {"math": math, "torch": torch} | dict(zip(symbols.names, values, strict=True))

    def __missing__(self, expression: Expression) -> Any:
        if isinstance(expression, Number):
            return expression
        return self.setdefault(expression, eval(_code(expression), self._names))

    def of(self, expressions: Sequence[Expression]) -> tuple[int, ...]:
        return tuple([x if type(x) is int else self[x] for x in expressions])


@functools.lru_cache(maxsize=4096)
def _code(expression: Expression) -> Any:
    return compile(_source(expression), "<size>", "eval")


def _source(expression: Expression) -> str:
    return str(PythonPrinter().doprint(expression))


class Sizes:
    """Makes each expression a scalar argument of a fusion, whose shape environment knows its value.

    PyTorch is never asked about a size, because it would answer by adding a guard or by fixing it.
    """

    def __init__(self, fusion: Fusion, symbols: Symbols, numbers: Numbers) -> None:
        self._fusion, self._symbols, self._numbers = fusion, symbols, numbers
        self.scalars: dict[Expression, Scalar] = {}
        self._sizes: dict[Expression, Scalar | int] = {}

    def size(self, expression: Expression) -> Scalar | int:
        """The length of an axis. 0 and 1 are constants, since they change what an axis is."""
        if isinstance(expression, int):
            return expression
        if expression not in self._sizes:
            scalar, is_positive = self.integer(expression), self._fusion.shapes.is_positive
            is_general = is_positive(scalar - 1)
            self._sizes[expression] = scalar if is_general else int(is_positive(scalar))
        return self._sizes[expression]

    def integer(self, expression: Expression) -> Scalar:
        """Any other integer, of which nothing is assumed."""
        if isinstance(expression := expression_of(expression), int):
            return self._fusion.size(expression)
        return self.scalar(expression, DType.INT64)

    def scalar(self, expression: Expression, dtype: DType) -> Scalar:
        if expression not in self.scalars:
            scalar = self.scalars[expression] = self._fusion.add_scalar_input(dtype)
            self._fusion.shapes.examples[scalar] = self._numbers[expression]
        return self.scalars[expression]

    def packer(self) -> Callable[..., bytes]:
        """Gives a program its numbers, from the values of the graph's symbols."""
        codes = ("d" if scalar.dtype.is_float else "q" for scalar in self.scalars.values())
        names = {"math": math, "torch": torch, "pack": struct.Struct("".join(codes)).pack}
        sources = ", ".join(map(_source, self.scalars))
        return eval(f"lambda {', '.join(self._symbols.names)}: pack({sources})", names)  # type: ignore[no-any-return]
