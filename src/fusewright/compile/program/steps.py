"""The steps of a program.

Each declares its `effect`, and what it does with buffers, which is all that a pass knows of it:

    reads   every buffer that must be alive while it runs
    stores  those of them whose elements it changes
    makes   the buffers that it brings into being
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from fusewright.compile.kernels.families import Family
from fusewright.compile.program.views import Buffer, View
from fusewright.ir import Scalar, TensorOp
from fusewright.ir.core.nodes import Effect

if TYPE_CHECKING:
    from fusewright.compile.kernels.kernels import CompiledKernel
    from fusewright.segment import Segment

Buffers = Sequence[Buffer]
Order = tuple[int, ...] | None
"""Of an array's axes in memory, outermost first. None is C's."""


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    @property
    def effect(self) -> Effect:
        return Effect.PURE

    @property
    def reads(self) -> Buffers:
        return ()

    @property
    def stores(self) -> Buffers:
        return ()

    @property
    def makes(self) -> Buffers:
        return ()


# Work.


@dataclass(frozen=True, eq=False, slots=True)
class Launch(Step):
    """Runs the kernel of a family that suits the symbols, which is compiled if there is none."""

    family: Family
    symbols: tuple[Scalar, ...]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    segment: Segment | None
    """None in a program that was read from disk."""

    @property
    def kernel(self) -> CompiledKernel:
        """The one for the example call."""
        return self.family.kernel([x.fusion.shapes.example(x) for x in self.symbols])

    @property
    def effect(self) -> Effect:
        return Effect.MAY_FAIL if self.kernel.fusion.effects else Effect.PURE

    @property
    def reads(self) -> Buffers:
        return [view.buffer for view in (*self.inputs, *self.outputs)]

    @property
    def stores(self) -> Buffers:
        return [view.buffer for view in self.outputs]


@dataclass(frozen=True, eq=False, slots=True)
class Prepare(Step):
    """Does all that a later launch may need Python for: compiling, and starting threads."""

    launch: Launch


class Sizes(NamedTuple):
    """An operand that is given as a tuple of `int`s."""

    items: tuple[Scalar, ...]


Operand = Buffer | View | Scalar | Sizes
"""A buffer is given as its object, a view as an array, and a scalar as one of NumPy's."""


@dataclass(frozen=True, eq=False, slots=True)
class HostCall(Step):
    """Calls a Python function, which returns a sequence with an object for each result."""

    function: Callable[..., Any]
    operands: tuple[Operand, ...]
    results: tuple[Buffer, ...]
    name: str = ""
    """That of its op. Empty for a call that the array library has added, which is not timed."""
    orders: tuple[Order, ...] = ()
    """How each result is to lie in memory."""
    op: TensorOp | None = None
    """None too in a program that was read from disk."""
    updates: tuple[Buffer, ...] = ()
    gives_one: bool = False
    """Whether the function returns its only result itself."""

    @property
    def effect(self) -> Effect:
        return max(Effect.MAY_FAIL, self.op.effect) if self.op else Effect.MAY_FAIL

    @property
    def reads(self) -> Buffers:
        return buffers_of(self.operands)

    @property
    def stores(self) -> Buffers:
        return self.updates

    @property
    def makes(self) -> Buffers:
        return self.results


@dataclass(frozen=True, eq=False, slots=True)
class Copy(Step):
    """`to[...] = source`."""

    to: View
    source: View | Scalar

    @property
    def reads(self) -> Buffers:
        return buffers_of([self.to, self.source])

    @property
    def stores(self) -> Buffers:
        return [self.to.buffer]


@dataclass(frozen=True, eq=False, slots=True)
class Move(Step):
    """A copy from one run of a CPU's memory to another, which may overlap it."""

    to: View
    source: View

    @property
    def reads(self) -> Buffers:
        return buffers_of([self.to, self.source])

    @property
    def stores(self) -> Buffers:
        return [self.to.buffer]


# Scalars that come from memory.


@dataclass(frozen=True, eq=False, slots=True)
class Measure(Step):
    """Finds where an object's elements lie.

    An input gives its sizes to the symbols in the view's shape, and its `strides` to those. A host
    call's result gives only the sizes that the host op decides. If another size, its rank or its
    dtype differs from the view's, the call ends as an unexpected one.
    """

    view: View
    strides: tuple[Scalar | None, ...] | None = None
    """None for a result."""
    function: Callable[[Any], Any] | None = None
    """For what is no ndarray, gives the address. With any sizes, a tuple of it and the form."""

    @property
    def effect(self) -> Effect:
        return Effect.MAY_FAIL

    @property
    def reads(self) -> Buffers:
        return [self.view.buffer]


# Memory.


@dataclass(frozen=True, eq=False, slots=True)
class Allocate(Step):
    """The view has no gaps, and its axes lie in this `order`."""

    view: View
    order: tuple[int, ...]

    @property
    def strides(self) -> tuple[Scalar, ...]:
        """Those of the array, in elements. They differ from the view's only for axes of one."""
        strides, dense = {}, self.view.offset + 1
        for at in reversed(self.order):
            strides[at], dense = dense, dense * self.view.shape[at]
        return tuple(strides[at] for at in sorted(strides))

    @property
    def makes(self) -> Buffers:
        return [self.view.buffer]


@dataclass(frozen=True, eq=False, slots=True)
class Release(Step):
    buffer: Buffer

    @property
    def reads(self) -> Buffers:
        return [self.buffer]


# Control.


class Relation(Enum):
    """Any but the first is for integers alone."""

    DIFFERS = "!="
    ABOVE = ">"
    AT_MOST = "<="


class Test(NamedTuple):
    left: Scalar
    relation: Relation
    right: Scalar


@dataclass(frozen=True, eq=False, slots=True)
class Check(Step):
    """Ends the call if any of the tests holds."""

    tests: tuple[Test, ...]
    ending: Ending

    @property
    def effect(self) -> Effect:
        return Effect.MAY_FAIL


@dataclass(frozen=True, eq=False, slots=True)
class Poll(Step):
    """A signal's handler may end the call here."""

    @property
    def effect(self) -> Effect:
        return Effect.MAY_FAIL


class Ending(Enum):
    """The status that a program's function returns."""

    DONE = 0
    RAISED = 1
    MISS = 2
    """An assumption is false of the arguments, and nothing has run."""
    UNEXPECTED = 3
    """One is false of what a host op has given."""
    FAILED = 4
    """A kernel has met an index that is out of range."""


@dataclass(frozen=True, eq=False, slots=True)
class Exit(Step):
    """The call is done, and gives a list of the results."""

    results: tuple[Operand, ...]

    @property
    def reads(self) -> Buffers:
        return buffers_of(self.results)


def buffers_of(operands: Iterable[Operand]) -> list[Buffer]:
    found = (x.buffer if isinstance(x, View) else x for x in operands)
    return [x for x in found if isinstance(x, Buffer)]
