"""The loops and instructions of a kernel, with nothing left to decide.

Inside `Lanes`, every instruction runs for all the lanes at once. A `Guard` or a `Choose` there
switches some lanes off, and its body runs if one is still on. A *condition* is an index expression,
and it holds if it is not negative.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from fusewright.analysis.poly import Lookup, Poly, Variable
from fusewright.ir import DType, Scalar
from fusewright.ir.op_table import ElementwiseOp
from fusewright.schedule.options import Residence


class Home(Enum):
    ARRAY = "array"  # The caller's.
    STACK = "stack"  # Small and of constant size, so it usually ends up in registers.
    SCRATCH = "scratch"  # Private to a running task. On a GPU, that is shared memory.
    WORKSPACE = "workspace"  # Shared by all tasks and phases.


@dataclass(eq=False, slots=True)
class Buffer:
    name: str
    dtype: DType
    home: Home
    size: Poly
    offset: Scalar | None = None
    """In bytes, from the start of the scratch or the workspace."""
    is_constant: bool = False
    """Whether nothing writes to it while the kernel runs."""
    is_streamed: bool = False
    """Whether stores should go past the caches."""


@dataclass(eq=False, slots=True)
class Register:
    name: str
    dtype: DType


Operand = Register | Scalar


@dataclass(slots=True)
class Loop:
    """Counts from 0 to below the least of `limits`."""

    variable: Variable
    limits: list[Poly]
    is_unrolled: bool
    body: Block
    breaks: list[Poly] | None = None
    """If given, the body is one `Unswitch`, whose tests change only at these counts."""
    search: Hashable = None
    """If given, a `Finish` of that search ends this loop."""


def range_loop(n: Poly | int, number: int = 0) -> Loop:
    """An empty serial loop from 0 to below `n`. `number` tells its counter from others."""
    return Loop(Variable.of(number, n), [Poly.of(n)], False, [])


@dataclass(slots=True)
class Lanes:
    variable: Variable
    body: Block


@dataclass(slots=True)
class Guard:
    conditions: list[Poly]
    body: Block


@dataclass(slots=True)
class When:
    """Runs the body, for all the lanes that are on, if the condition is true in one of them."""

    condition: Operand
    body: Block
    result: Register | None = None
    """If given, it is the `value` that the body computes, or zeros if that does not run."""
    value: Operand | None = None


@dataclass(slots=True)
class Finish:
    """Leave the outermost loop that serves only this search, if there is one."""

    search: Hashable


@dataclass(slots=True)
class Unswitch:
    """Two versions of a tile: one with no lane masked, and one that is always right.

    The first runs if the conditions hold, and each of the branches goes one way in all the tile.
    """

    conditions: list[Poly]
    branches: dict[Poly, tuple[Poly, Poly]]
    """For a condition of a `Choose` inside, its least and its greatest value."""
    whole: Block
    partial: Block


@dataclass(slots=True)
class Choose:
    """`value`, which `body` computes, where the conditions hold. Elsewhere, `otherwise`."""

    result: Register
    conditions: list[Poly]
    body: Block
    value: Operand
    otherwise: Operand


@dataclass(slots=True)
class Allocate:
    buffer: Buffer


@dataclass(slots=True)
class Bind:
    """Give a looked-up index its value."""

    lookup: Lookup
    value: Operand


@dataclass(slots=True)
class Load:
    result: Register
    buffer: Buffer
    address: Poly
    is_padded: bool
    """Whether the lanes that are off have addresses inside the buffer too."""


@dataclass(slots=True)
class Store:
    buffer: Buffer
    address: Poly
    is_padded: bool
    value: Operand
    mask: Operand | None = None
    """If there is one, nothing is stored where it is false."""


@dataclass(slots=True)
class Weave:
    """The stores of all the copies of an unrolled loop, whose lanes alternate in memory, as one."""

    buffer: Buffer
    address: Poly
    variable: Variable
    value: Operand


@dataclass(slots=True)
class Prefetch:
    """Start to fetch the first lane's element, whose address need not be valid."""

    buffer: Buffer
    address: Poly


@dataclass(slots=True)
class Transpose:
    """Transpose a square buffer in place."""

    buffer: Buffer
    side: int


class Matrix(NamedTuple):
    buffer: Buffer
    address: Poly
    """In terms of the two `loops`, along which it has its rows and its columns."""
    loops: tuple[Variable, Variable]


@dataclass(slots=True)
class Multiply:
    """A whole product of matrices, by BLAS."""

    result: Matrix
    left: Matrix
    right: Matrix


@dataclass(slots=True)
class Apply:
    result: Register
    op: ElementwiseOp
    operands: list[Operand]


@dataclass(slots=True)
class Convert:
    result: Register
    value: Operand


@dataclass(slots=True)
class Index:
    result: Register
    index: Poly


@dataclass(slots=True)
class Check:
    """Wrap a negative index. One that is out of range sets the status word, and becomes 0."""

    result: Register
    value: Operand
    extent: Operand


@dataclass(slots=True)
class Forbid:
    """Set the status word if the condition holds."""

    condition: Operand


@dataclass(slots=True)
class Mask:
    """`value` in the lanes that are on, and `otherwise` in the rest."""

    result: Register
    value: Operand
    otherwise: Operand


@dataclass(slots=True)
class FirstLane:
    """The number of the first lane that is on and in which the condition is true. There is one."""

    result: Register
    condition: Operand


@dataclass(slots=True)
class LastLane:
    result: Register
    value: Operand


@dataclass(slots=True)
class Count:
    """Of the lanes that are on, and in which the condition is true."""

    result: Register
    condition: Operand


class Step(NamedTuple):
    """A reducer's. `body` computes `combined` from the states of one side and of the other."""

    name: str
    halves: list[Register]
    body: Block
    combined: list[Operand]


@dataclass(slots=True)
class Fold:
    """Combine all the lanes of `values` into one, pairwise."""

    results: list[Register]
    values: list[Operand]
    step: Step


@dataclass(slots=True)
class Prefix:
    """For each lane, the total of `starts` and of the values up to its own.

    Unless the lanes are taken `in_turn`, `starts` has to be the identity.
    """

    results: list[Register]
    values: list[Operand]
    starts: list[Operand]
    step: Step
    in_turn: bool


@dataclass(slots=True)
class Compress:
    """Store the lanes in which the condition is true side by side. There is at least one."""

    buffer: Buffer
    address: Poly
    value: Operand
    condition: Operand
    room: Operand
    """How many places from the address on may be overwritten. They are enough."""


@dataclass(slots=True)
class Bisect:
    """The least `probe` below `length` for which the body finds `is_past`, or else `length`."""

    result: Register
    length: Scalar
    probe: Register
    body: Block
    is_past: Operand


@dataclass(slots=True)
class Threads:
    """Give a statement's thread axes their values, which are parts of the thread's number."""

    places: dict[Variable, Poly]


class Owner(NamedTuple):
    """Who makes some accesses."""

    stage: Hashable
    threads: tuple[object, ...] | None
    """For each axis of the block: its variable, 0 for the first thread alone, or None for all."""


@dataclass(slots=True)
class Masked:
    """Every thread runs the body, but one where the conditions fail touches no memory."""

    conditions: list[Poly]
    body: Block
    owner: Owner


@dataclass(slots=True)
class Shuffle:
    """The `value` of the thread in this warp whose number differs in the bits `partner`."""

    result: Register
    value: Operand
    partner: int


@dataclass(slots=True)
class AsyncCopy:
    """Start to copy from an input to shared memory. It has arrived after the thread's `Wait`."""

    buffer: Buffer
    address: Poly
    source: Buffer
    source_address: Poly


@dataclass(slots=True)
class Wait:
    """Until this thread's copies have arrived."""


@dataclass(slots=True)
class Barrier:
    """Until all the threads of the block are here."""


Instruction = (
    Loop
    | Lanes
    | Guard
    | When
    | Finish
    | Unswitch
    | Choose
    | Allocate
    | Bind
    | Load
    | Store
    | Weave
    | Prefetch
    | Transpose
    | Multiply
    | Apply
    | Convert
    | Index
    | Check
    | Forbid
    | Mask
    | FirstLane
    | LastLane
    | Count
    | Fold
    | Prefix
    | Compress
    | Bisect
    | Threads
    | Masked
    | Shuffle
    | AsyncCopy
    | Wait
    | Barrier
)
Block = list[Instruction]

Computation = (
    Apply
    | Convert
    | Index
    | Check
    | Mask
    | Load
    | Choose
    | Shuffle
    | FirstLane
    | LastLane
    | Count
    | Bisect
)
"""An instruction that has one `result`."""


class AsyncKind(Enum):
    COPY = "copy"


def async_kind(instruction: Instruction) -> AsyncKind | None:
    """How an instruction goes on after it has been issued, if it does."""
    return AsyncKind.COPY if isinstance(instruction, AsyncCopy) else None


def walk(block: Block) -> Iterator[Instruction]:
    """The instructions of a block that has no `Unswitch`, each before those in its body."""
    for instruction in block:
        yield instruction
        if isinstance(instruction, Loop | Lanes | Guard | When | Masked | Choose | Bisect):
            yield from walk(instruction.body)


@dataclass(slots=True)
class Phase:
    """Independent tasks, one for each value of `variables`. All end before the next phase."""

    variables: tuple[Variable, ...]
    body: Block
    tasks: Scalar
    scratch_bytes: Scalar
    work_ns: Scalar
    thread: Variable | None = None
    """On a GPU, a thread's number in the block that runs a task."""


class Resident(NamedTuple):
    """Where a scheduler wants a tensor, and where it is."""

    name: str
    residence: Residence
    home: Home
    nbytes: Scalar


@dataclass(slots=True)
class Kernel:
    arrays: list[Buffer]
    """The inputs, and then the results."""
    phases: list[Phase]
    workspace_bytes: Scalar
    residents: list[Resident]
