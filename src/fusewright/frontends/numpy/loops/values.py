"""What an expression of the user's evaluates to while a loop is compiled."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import Expr, Interval
from fusewright.loops.statements import Memory
from fusewright.runtime.loops import KEPT

Shape = tuple[Expr, ...]

MAX_SIZE = 2**48
"""No array or container has more elements."""

MAX_INDEX = 2**61
"""Of the ends and the step of a range or a slice, so that a sum of a few cannot overflow."""


class Value:
    __slots__ = ()


@dataclass(frozen=True, eq=False, slots=True)
class Known(Value):
    """The same object in every run: None, a string, a module, a builtin."""

    value: Any


NONE, UNCHANGED = Known(None), Known(KEPT)


@dataclass(frozen=True, eq=False, slots=True)
class Number(Value):
    """After `s = 0` and `s += x[i]`, `s` has one of two `kinds`, and its `tag` says which."""

    expr: Expr
    kinds: tuple[type, ...]
    tag: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Wide(Value):
    """A Python `int` of up to 128 bits."""

    low: Expr
    high: Expr
    interval: Interval


@dataclass(frozen=True, eq=False, slots=True)
class Pending(Value):
    """A Python `int` that may overflow. That is not checked yet, as a mask may follow."""

    op: str
    operands: tuple[Value, Value]
    interval: Interval
    place: Hashable


@dataclass(frozen=True, eq=False, slots=True)
class Compound(Value):
    """What `kind` makes of the items: a tuple, a slice, a range, a zip, or a list with no name."""

    items: tuple[Value, ...]
    kind: Any = tuple


@dataclass(frozen=True, eq=False, slots=True)
class Maybe(Value):
    is_present: Expr
    value: Value
    otherwise: Known


@dataclass(frozen=True, eq=False, slots=True)
class Object(Value):
    """Its `keys` are those of `Facts.items`. One that is `pinned` was read on entry."""

    pointer: Expr
    kind: type
    keys: frozenset[Hashable] = frozenset()
    pinned: tuple[Hashable, Any] | None = None  # The path to it, and what was there.


@dataclass(frozen=True, eq=False, slots=True)
class Method(Value):
    receiver: Value
    name: str
    function: Object | None = None  # If it is written in Python.


@dataclass(frozen=True, eq=False, slots=True)
class View(Value):
    """An array in memory. Each of its axes steps along an axis of that, or along none."""

    memory: Memory
    owner: Expr  # The ndarray that keeps the memory alive.
    starts: tuple[Expr, ...]
    axes: tuple[tuple[int | None, Expr], ...]
    shape: Shape
    is_writable: bool
    is_whole: Expr = ex.FALSE  # Whether it is that ndarray itself.

    @property
    def dtype(self) -> DType:
        return self.memory.dtype

    @property
    def strides(self) -> tuple[Expr, ...]:
        steps = self.memory.strides
        return tuple(ex.ZERO if at is None else steps[at] * step for at, step in self.axes)

    @property
    def own_memory(self) -> Memory:
        """One that has just its elements."""
        memory = self.memory
        pairs = zip(self.starts, memory.strides, strict=True)
        address = ex.combine((memory.address, 1), *((x * y, self.dtype.itemsize) for x, y in pairs))
        return Memory(address, self.dtype, self.shape, self.strides, memory.origins)

    def place(self, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        """The indices in its memory of an element."""
        found = list(self.starts)
        for (at, step), index in zip(self.axes, indices, strict=True):
            if at is not None:
                found[at] += index * step
        return tuple(found)


@dataclass(eq=False, slots=True)
class Operand:
    """What a lazy array reads. It becomes a copy if the original is about to be overwritten."""

    view: View


@dataclass(eq=False, slots=True)
class Lazy(Value):
    """An array whose elements are computed where they are read, until it has a `view`."""

    dtype: DType
    shape: Shape
    element: Callable[[Sequence[Expr]], Expr]
    reads: tuple[tuple[Operand, bool], ...] = ()  # With whether each is read at the same indices.
    cost: int = 0  # Of an element.
    flat: Lazy | None = None  # The same elements along one axis, if all that it reads is dense.
    is_fortran: bool = False
    view: View | None = field(default=None, init=False)


@dataclass(eq=False, slots=True)
class Selected(Value):
    """`whole[mask]`, which is not gathered until it has a `view`."""

    whole: Lazy
    mask: View | Lazy
    view: View | None = field(default=None, init=False)


Array = View | Lazy | Selected
Scalar = Number | Wide | Pending


def is_none(x: Value) -> bool:
    return isinstance(x, Known) and x.value is None
