"""The steps of a program.

Each declares its `effect`, and what it does with buffers, which is all that a pass knows of it:

    reads   every buffer that must be alive while it runs
    stores  those of them whose elements it changes
    takes   those of them whose memory passes to a buffer that it makes
    makes   the buffers that it brings into being
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from fusewright.compile.kernels.families import Family
from fusewright.compile.kernels.kernels import CompiledKernel
from fusewright.compile.program.views import Buffer, View
from fusewright.ir import Scalar, TensorOp
from fusewright.ir.core.nodes import Effect
from fusewright.segment import Segment

Buffers = Sequence[Buffer]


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
    def takes(self) -> Buffers:
        return ()

    @property
    def makes(self) -> Buffers:
        return ()


# Work.


@dataclass(frozen=True, eq=False, slots=True)
class Launch(Step):
    """Runs the kernel of a family that suits the symbols, which is compiled if there is none."""

    family: Family
    kernel: CompiledKernel
    """The one for the example call."""
    symbols: tuple[Scalar, ...]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    segment: Segment
    is_fixed: bool = False
    """Whether it always runs `kernel`, as some in loops do. The program assumes that it suits."""
    is_inlined: bool = False
    """Whether that kernel is so small that its code is made part of the loop's."""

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


@dataclass(frozen=True, eq=False, slots=True)
class StartThreads(Step):
    """As `Prepare`, for launches whose sizes are not known yet. It starts all that are allowed."""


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
    op: TensorOp | None = None
    """What it runs. None for a call that the array library has added, which is not timed."""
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
    """`to[...] = source`. If it `is_flat`, both are the same run of bytes, apart or identical."""

    to: View
    source: View | Scalar
    is_flat: bool = False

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


@dataclass(frozen=True, eq=False, slots=True)
class Load(Step):
    """Gives a symbol the value at the start of a view."""

    symbol: Scalar
    view: View

    @property
    def reads(self) -> Buffers:
        return [self.view.buffer]


@dataclass(frozen=True, eq=False, slots=True)
class Store(Step):
    view: View
    value: Scalar

    @property
    def reads(self) -> Buffers:
        return [self.view.buffer]

    @property
    def stores(self) -> Buffers:
        return self.reads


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
class Borrow(Step):
    """Gives a loop an object's memory as if it were its arena's. Unless it may write, it shares."""

    buffer: Buffer
    owner: Buffer
    may_write: bool = False

    @property
    def reads(self) -> Buffers:
        return [self.owner]

    @property
    def stores(self) -> Buffers:
        return self.reads if self.may_write else ()

    @property
    def makes(self) -> Buffers:
        return [self.buffer]


@dataclass(frozen=True, eq=False, slots=True)
class Own(Step):
    """Makes a buffer that has no other holder: the source itself if it can be, or else a copy."""

    buffer: Buffer
    source: View

    @property
    def reads(self) -> Buffers:
        return [self.source.buffer]

    @property
    def takes(self) -> Buffers:
        return self.reads

    @property
    def makes(self) -> Buffers:
        return [self.buffer]


@dataclass(frozen=True, eq=False, slots=True)
class Keep(Step):
    """From here on, the variable stands for the memory of `source`."""

    variable: Buffer
    source: Buffer

    @property
    def reads(self) -> Buffers:
        return [self.variable, self.source]

    @property
    def takes(self) -> Buffers:
        return [self.source]


@dataclass(frozen=True, eq=False, slots=True)
class Hold(Step):
    """Counts one more holder, whom the next step that takes the buffer stands for."""

    buffer: Buffer

    @property
    def reads(self) -> Buffers:
        return [self.buffer]


@dataclass(frozen=True, eq=False, slots=True)
class Release(Step):
    buffer: Buffer

    @property
    def reads(self) -> Buffers:
        return [self.buffer]


# Control.


@dataclass(frozen=True, eq=False, slots=True)
class Compound(Step):
    """It reads and stores whatever its body does."""

    body: Sequence[Step]

    @property
    def effect(self) -> Effect:
        return max((step.effect for step in self.body), default=Effect.PURE)

    @property
    def reads(self) -> Buffers:
        return [buffer for step in self.body for buffer in step.reads]

    @property
    def stores(self) -> Buffers:
        return [buffer for step in self.body for buffer in step.stores]


class Carry(NamedTuple):
    """A variable that starts as `initial`, and is `following` after each iteration."""

    variable: Buffer
    initial: Buffer | None
    following: Buffer
    itemsize: int


@dataclass(frozen=True, eq=False, slots=True)
class For(Compound):
    trips: Scalar
    carries: tuple[Carry, ...]

    @property
    def inner_reads(self) -> Buffers:
        """What it needs at every iteration."""
        inside = [buffer for step in self.body for buffer in step.reads]
        return [*inside, *(carry.following for carry in self.carries)]

    @property
    def reads(self) -> Buffers:
        return [*self.takes, *self.inner_reads]

    @property
    def takes(self) -> Buffers:
        return [carry.initial for carry in self.carries if carry.initial]

    @property
    def makes(self) -> Buffers:
        return [carry.variable for carry in self.carries]


class Relation(Enum):
    """Any but the first two is for integers alone."""

    SAME = "=="
    DIFFERS = "!="
    ABOVE = ">"
    AT_MOST = "<="


class Test(NamedTuple):
    left: Scalar
    relation: Relation
    right: Scalar


@dataclass(frozen=True, eq=False, slots=True)
class If(Compound):
    """Runs its body if any of the tests holds."""

    tests: tuple[Test, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Arena(Compound):
    """Runs its body without the GIL, and then frees all the blocks that it has taken."""

    op: TensorOp


@dataclass(frozen=True, eq=False, slots=True)
class Detach(Step):
    """Lets go of the GIL again, after an arena's host call."""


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
    """The call gives a list of the results, if it is done."""

    ending: Ending
    results: tuple[Operand, ...] = ()

    @property
    def effect(self) -> Effect:
        return Effect.PURE if self.ending is Ending.DONE else Effect.MAY_FAIL

    @property
    def reads(self) -> Buffers:
        return buffers_of(self.results)


def buffers_of(operands: Iterable[Operand]) -> list[Buffer]:
    found = (x.buffer if isinstance(x, View) else x for x in operands)
    return [x for x in found if isinstance(x, Buffer)]


def flattened(steps: Iterable[Step]) -> Iterator[Step]:
    """Each step, and then those of its body."""
    for step in steps:
        yield step
        if isinstance(step, Compound):
            yield from flattened(step.body)


def rewritten(steps: Iterable[Step], rule: Callable[[Step], Iterable[Step]]) -> list[Step]:
    """The rule gives what takes the place of each step that has no body, in order."""
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Compound):
            result.append(dataclasses.replace(step, body=rewritten(step.body, rule)))
        else:
            result += rule(step)
    return result
