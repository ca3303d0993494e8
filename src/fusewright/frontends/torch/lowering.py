"""What a lowering is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusewright.frontends.common.context import Context
from fusewright.frontends.common.context import Decline as Decline
from fusewright.frontends.common.terms import Term, limits_of
from fusewright.ir import DType, Scalar, TensorView
from fusewright.ir.ops import Size

_NARROW = DType.UINT8, DType.INT8, DType.INT16, DType.INT32, DType.FLOAT16


class Result(NamedTuple):
    """A tensor that the op returns. A size is an `int` unless it can change from call to call."""

    dtype: DType
    shape: tuple[Size, ...]


@dataclass(frozen=True, slots=True)
class Call(Context):
    """One call of an ATen op. No tensor that it takes or returns is empty."""

    node: Any
    """The `torch.fx.Node`. Never compare its symbolic sizes, or take their `int`."""
    results: list[Result | None]
    """One for each tensor that the op returns. None for one that is absent, or empty and unused."""
    random_stream: Callable[[], tuple[TensorView, int]]
    """Gives a seed, an int64 with no axes that each run draws from PyTorch's generator, and a
    number that no other random op of the graph has."""
    is_on_gpu: bool

    def require_cpu(self) -> None:
        """For an op that only a CPU has kernels for."""
        if self.is_on_gpu:
            raise Decline

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        assert self.results[0]
        return self.results[0].dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        """Of the first result."""
        assert self.results[0]
        return self.results[0].shape

    def convert(self, number: Scalar, dtype: DType) -> TensorView:
        """As with a constant, an integer that does not fit is left to ATen, which may raise."""
        if number.dtype is DType.INT64 and dtype in _NARROW:
            least, most, _ = limits_of(dtype)
            if self.is_less(number, int(least)) or self.is_less(int(most), number):
                raise Decline
        return Context.convert(self, number, dtype)


def call_of(x: Term) -> Call:
    assert isinstance(x.context, Call)
    return x.context
