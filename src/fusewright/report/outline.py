"""Turns programs into a list of steps. Every form of a report is written from that list."""

from __future__ import annotations

import ast
import linecache
import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from fusewright.analysis.storage import stored_results
from fusewright.compile.kernels.kernels import CompiledKernel
from fusewright.compile.kernels.traffic import traffic_of
from fusewright.compile.planning.placement import outputs_of
from fusewright.compile.program.program import Program
from fusewright.compile.program.steps import Copy, Launch
from fusewright.frontends.numpy.loops.compiler import Compiled
from fusewright.frontends.numpy.loops.resuming import Unit
from fusewright.frontends.numpy.regions.emitting import exits_of
from fusewright.ir import Cast, HostOp, Scalar, TensorOp, TensorView, View
from fusewright.ir.core.dtypes import Number
from fusewright.ir.core.exprs import Assign, Full, HostCall
from fusewright.ir.core.places import Place
from fusewright.ir.core.scalar import Symbols
from fusewright.ir.core.shapes import known_value
from fusewright.report import wording
from fusewright.segment import Segment, reads_of

_MAX_LISTED_OPS = 10

_Sizes = Callable[[Scalar], int]

_COMMIT = "what has changed, into an argument"
_NEW_GRAPH = "PyTorch broke its graph between them"
_IN_PLACE = "an update in place is a store of its own"


class Kind(Enum):
    KERNEL = "kernel"
    HOST = "host op"
    ASSIGN = "assign"
    LOOP = "loop"


class Loop(NamedTuple):
    """A native loop."""

    unit: Unit
    compiled: Compiled

    @property
    def place(self) -> Place:
        return Place(self.unit.script.emitter.code.co_filename, self.unit.statement.lineno)

    @property
    def source(self) -> str:
        numbers = range(self.place.line, (self.unit.statement.end_lineno or 0) + 1)
        lines = (text_of(Place(self.place.filename, number)) for number in numbers)
        return textwrap.dedent("\n".join(lines))

    @property
    def trips(self) -> str:
        """Empty if they are not known on entry."""
        if (count := self.compiled.trips) is None:
            return ""
        statement = self.unit.statement
        is_sure = type(statement) is ast.For and exits_of(statement.body) <= {ast.Continue}
        trips = "1 trip" if count == 1 else f"{count} trips"
        return trips if is_sure else f"up to {trips}"


@dataclass(eq=False, slots=True)
class Array:
    """A tensor that lies in memory: an input, or the result of a step."""

    tensor: TensorView
    shape: tuple[int, ...]
    maker: Step | None = None
    label: str = ""
    is_result: bool = False

    @property
    def form(self) -> str:
        return f"{self.tensor.dtype}[{','.join(map(str, self.shape))}]"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.tensor.dtype.itemsize


class Read(NamedTuple):
    tensor: TensorView
    """What the step's ops know it as."""
    array: Array


@dataclass(eq=False, slots=True)
class Step:
    label: str
    kind: Kind
    name: str
    """A kernel's scheduler, a host op's name, or a loop's trips."""
    ops: Sequence[TensorOp] = ()
    reads: list[Read] = field(default_factory=list)
    writes: list[Array] = field(default_factory=list)
    bytes_read: int = 0
    bytes_written: int = 0
    cuts: dict[Step, str] = field(default_factory=dict)
    """Why it was not fused with other steps."""
    kernel: CompiledKernel | None = None
    spills: Sequence[str] = ()
    values: Symbols = field(default_factory=dict)
    """Of the kernel's symbols."""
    names: dict[TensorView, str] = field(default_factory=dict)
    """What the kernel's loops call its arrays."""
    sizes: _Sizes = lambda size: 1
    """Gives the extents of its `ops`."""
    key: object = None
    """Its item of `Program.timed`."""
    loop: Loop | None = None

    @property
    def title(self) -> str:
        if self.kernel:
            return f"{self.name}: {self.contents}"
        if self.loop:
            return f"loop, {self.name}" if self.name else "loop"
        return f"{self.kind.value}: {self.name}"

    @property
    def contents(self) -> str:
        """A kernel's ops in order, or of many, a count of those that do the work."""
        assert self.kernel
        names = self.kernel.ops
        return ", ".join(names if len(names) <= _MAX_LISTED_OPS else self.work(8))

    def work(self, most: int) -> list[str]:
        busy = [op for op in self.ops if not isinstance(op, View | Cast | Full)] or self.ops
        return wording.tally((op.name for op in busy), most)

    @property
    def places(self) -> list[Place]:
        if self.loop:
            return [self.loop.place]
        return sorted({place for op in self.ops for place in op.output.places})

    @property
    def bytes_moved(self) -> int:
        return self.bytes_read + self.bytes_written


class Section(NamedTuple):
    """The steps of one region's program. Those of a whole function have no title."""

    region: int
    title: str
    steps: list[Step]


def text_of(place: Place) -> str:
    """Empty for code that has no file, as at a plain prompt."""
    return linecache.getline(place.filename, place.line).rstrip()


def outline(calls: Iterable[tuple[Program, Symbols]], first: int = 1) -> list[Step]:
    """PyTorch code has a program for each graph. Each comes with its symbols' values in a call."""
    steps: list[Step] = []
    for program, values in calls:
        more = _Outliner(program, values).steps(len(steps) + first)
        if steps and more:
            more[0].cuts[steps[-1]] = _NEW_GRAPH
        steps += more
    return steps


class _Outliner:
    def __init__(self, program: Program, values: Symbols) -> None:
        self._program, self._values = program, values
        self._arrays: dict[TensorView, Array] = {}

    def _value(self, scalar: Scalar) -> Number | None:
        return known_value(scalar, self._values)

    def _size(self, scalar: Scalar) -> int:
        return int(self._value(scalar) or 0)

    def steps(self, first: int) -> list[Step]:
        parts, sizes, steps = self._program.parts, self._size, list[Step]()
        for number, part in enumerate(parts, first):
            step = _step(str(number), origin := part.origin, sizes)
            step.reads = [Read(x, self._array(x, sizes)) for x in _reads(origin)]
            self._arrays.update((array.tensor, array) for array in step.writes)
            if isinstance(origin, Segment):
                self._add_kernel(step, [x for x in part.steps if isinstance(x, Launch)][-1])
            elif isinstance(origin, Assign):
                step.kind, transfers = Kind.ASSIGN, sum(isinstance(x, Copy) for x in part.steps)
                step.name = f"{wording.count(transfers, 'transfer')} between arrays"
                moved = [step.reads[0].array.nbytes, step.writes[0].nbytes][:transfers]
                step.bytes_read = step.bytes_written = sum(moved)
            else:
                _count_whole_arrays(step)
            steps.append(step)
        _add_cuts([part.origin for part in parts], steps)
        for number, commit in enumerate(self._program.commits, first + len(steps)):
            steps.append(step := Step(str(number), Kind.ASSIGN, _COMMIT))
            self._add_kernel(step, commit)
            step.kernel, step.name, step.bytes_written = None, _COMMIT, 0
        for array in filter(None, map(self._arrays.get, stored_results(self._program.fusion))):
            array.is_result = True
        return steps

    def _add_kernel(self, step: Step, launch: Launch) -> None:
        numbers = list(map(self._value, launch.symbols))
        kernel = launch.family.kernel(numbers)
        step.kernel, step.name, step.key = kernel, kernel.scheduler, launch
        step.spills = kernel.spills(numbers)
        step.values = {x: n for x, n in zip(kernel.symbols, numbers, strict=True) if n is not None}
        step.bytes_read, step.bytes_written = (
            int(part.evaluate(step.values)) for part in traffic_of(kernel.fusion)
        )
        assert launch.segment
        own = [tensor.name for tensor in (*kernel.fusion.inputs, *kernel.fusion.results)]
        step.names = dict(zip([*launch.segment.inputs, *launch.segment.outputs], own, strict=True))

    def _array(self, tensor: TensorView, sizes: _Sizes) -> Array:
        if tensor not in self._arrays:
            self._arrays[tensor] = _whole(tensor, sizes)
            self._arrays[tensor].label = tensor.fusion.labels.get(tensor, "")
        return self._arrays[tensor]


def _step(label: str, origin: Segment | HostOp, sizes: _Sizes) -> Step:
    if isinstance(origin, Segment):
        step = Step(label, Kind.KERNEL, "", origin.ops)
    else:
        step = Step(label, Kind.HOST, origin.name, [origin], key=origin)
    step.sizes = sizes
    step.writes = [_whole(x, sizes, step) for x in outputs_of(origin) if not _is_token(x)]
    return step


def _count_whole_arrays(step: Step) -> None:
    step.bytes_read = sum(read.array.nbytes for read in step.reads)
    step.bytes_written = sum(array.nbytes for array in step.writes)


def _add_cuts(segments: Sequence[Segment | HostOp], steps: Sequence[Step]) -> None:
    for segment, step in zip(segments, steps, strict=True):
        refusals = segment.refusals if isinstance(segment, Segment) else {}
        for at, reason in sorted(refusals.items()):
            step.cuts[steps[at]] = _IN_PLACE if isinstance(segments[at], Assign) else reason


def _reads(made_from: Segment | HostOp) -> list[TensorView]:
    return [x for x in dict.fromkeys(reads_of(made_from)) if not _is_token(x)]


def _is_token(tensor: TensorView) -> bool:
    return isinstance(tensor.op, HostCall) and tensor.op.token is tensor


def _whole(tensor: TensorView, sizes: _Sizes, maker: Step | None = None) -> Array:
    return Array(tensor, tuple(map(sizes, tensor.shape)), maker)
