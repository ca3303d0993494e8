"""Turns programs into a tree of steps. Every form of a report is written from that tree."""

from __future__ import annotations

import itertools
import linecache
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, cast

from fusewright.analysis.storage import stored_results
from fusewright.compile import CompiledKernel, Program
from fusewright.compile.kernels.traffic import traffic_of
from fusewright.compile.planning.placement import outputs_of
from fusewright.compile.program.program import Outline, Part
from fusewright.compile.program.steps import Copy, Launch
from fusewright.compile.program.views import Translation
from fusewright.ir import Cast, HostOp, Scalar, TensorOp, TensorView, View
from fusewright.ir.core.dtypes import Number
from fusewright.ir.core.exprs import Assign, Full, HostCall
from fusewright.ir.core.places import Place
from fusewright.ir.core.scalar import Symbols, translate
from fusewright.ir.core.shapes import known_value
from fusewright.ir.program.loops import Block, Loop, Repeat
from fusewright.report import wording
from fusewright.segment import Segment, reads_of
from fusewright.segment.segmenter import AFTER_LOOP

_MAX_LISTED_OPS = 10

_Sizes = Callable[[Scalar], int]

_COMMIT = "what has changed, into an argument"
_NEW_GRAPH = "PyTorch broke its graph between them"
_BEFORE_LOOP = "that step is outside the loop"
_NEW_ORDER = "the loop needs that array in another memory order"
_IN_PLACE = "an update in place is a store of its own"
_EARLIER_TRIP = "it needs the result of an earlier iteration"
_OTHER_BLOCK = "an inner loop, a host op or a store at a computed position lies between them"


class Kind(Enum):
    KERNEL = "kernel"
    HOST = "host op"
    ASSIGN = "assign"
    LOOP = "loop"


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
    is_carried: bool = False
    """Whether an earlier iteration made it."""


@dataclass(eq=False, slots=True)
class Step:
    label: str
    """`3`, or `3.1` for the first step in the body of that loop."""
    kind: Kind
    name: str
    """A kernel's scheduler, a host op's name, a loop's trips."""
    ops: Sequence[TensorOp] = ()
    reads: list[Read] = field(default_factory=list)
    writes: list[Array] = field(default_factory=list)
    bytes_read: int = 0
    bytes_written: int = 0
    runs: int = 1
    """In one call. The bytes are those of one run, with the mean of a size that changes."""
    cuts: dict[Step, str] = field(default_factory=dict)
    """Why it was not fused with other steps."""
    body: list[Step] = field(default_factory=list)
    kernel: CompiledKernel | None = None
    values: Symbols = field(default_factory=dict)
    """Of the kernel's symbols."""
    names: dict[TensorView, str] = field(default_factory=dict)
    """What the kernel's loops call its arrays."""
    sizes: _Sizes = lambda size: 1
    """Gives the extents of its `ops`."""
    key: object = None
    """What `runtime.timing` knows it by."""

    @property
    def title(self) -> str:
        if self.kernel:
            return f"{self.name}: {self.contents}"
        return f"loop, {self.name}" if self.kind is Kind.LOOP else f"{self.kind.value}: {self.name}"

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
        ops = (op for step in flattened([self]) for op in step.ops)
        return sorted({place for op in ops for place in op.output.places})

    @property
    def bytes_moved(self) -> int:
        """In all its runs."""
        own = self.runs * (self.bytes_read + self.bytes_written)
        return own + sum(step.bytes_moved for step in self.body)


class Section(NamedTuple):
    """The steps of one region's program. Those of a whole function have no title."""

    region: int
    title: str
    steps: list[Step]


def flattened(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from flattened(step.body)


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

    def value(self, scalar: Scalar) -> Number | None:
        """Of one of the program's. A size that changes in a loop has its mean."""
        mean = translate(scalar, self._program.typical, self._program.fusion)
        return known_value(mean, self._values)

    def sizes(self, size: Translation) -> _Sizes:
        return lambda scalar: int(self.value(size(scalar)) or 0)

    def steps(self, first: int) -> list[Step]:
        (parts, size), steps = self._program.outline, list[Step]()
        sizes = self.sizes(size)
        for number, part in enumerate(parts, first):
            step = _step(str(number), origin := part.origin, sizes)
            step.reads = [Read(x, self._array(x, sizes)) for x in _reads(origin)]
            self._arrays.update((array.tensor, array) for array in step.writes)
            if isinstance(origin, Segment):
                self.add_kernel(step, _launches(part)[-1])
            elif isinstance(origin, Loop):
                self._arrays.update(_LoopOutliner(self, part, origin, step).exports)
            elif isinstance(origin, Assign):
                step.kind, transfers = Kind.ASSIGN, sum(isinstance(x, Copy) for x in part.steps)
                step.name = f"{wording.count(transfers, 'transfer')} between arrays"
                moved = [step.reads[0].array.nbytes, step.writes[0].nbytes][:transfers]
                step.bytes_read = step.bytes_written = sum(moved)
            else:
                _count_whole_arrays(step)
            steps.append(step)
        _add_cuts([part.origin for part in parts], [[step] for step in steps])
        for number, commit in enumerate(self._program.commits, first + len(steps)):
            steps.append(step := Step(str(number), Kind.ASSIGN, _COMMIT))
            self.add_kernel(step, commit)
            step.kernel, step.name, step.bytes_written = None, _COMMIT, 0
        for array in filter(None, map(self._arrays.get, stored_results(self._program.fusion))):
            array.is_result = True
        return steps

    def add_kernel(self, step: Step, launch: Launch) -> None:
        numbers = list(map(self.value, launch.symbols))
        kernel = launch.kernel if launch.is_fixed else launch.family.kernel(numbers)
        step.kernel, step.name, step.key = kernel, kernel.scheduler, launch
        step.values = {x: n for x, n in zip(kernel.symbols, numbers, strict=True) if n is not None}
        step.bytes_read, step.bytes_written = (
            int(part.evaluate(step.values)) for part in traffic_of(kernel.fusion)
        )
        own = [tensor.name for tensor in (*kernel.fusion.inputs, *kernel.fusion.results)]
        step.names = dict(zip([*launch.segment.inputs, *launch.segment.outputs], own, strict=True))

    def _array(self, tensor: TensorView, sizes: _Sizes) -> Array:
        if tensor not in self._arrays:
            self._arrays[tensor] = _whole(tensor, sizes)
            self._arrays[tensor].label = tensor.fusion.labels.get(tensor, "")
        return self._arrays[tensor]


class _LoopOutliner:
    """Fills in the body of a loop's step."""

    def __init__(self, outer: _Outliner, part: Part, op: Loop, step: Step) -> None:
        self._outer, self._op = outer, op
        self._blocks, self._trips = iter(part.blocks), iter(part.trips)
        arrays = {read.tensor: read.array for read in step.reads}
        self._made = {at: arrays[x] for at, x in op.operands if at < op.nest.outer_count}
        self._carries: dict[int, tuple[int | None, int, Step]] = {}
        self._pending: list[tuple[Step, TensorView, int]] = []
        self.exports: dict[TensorView, Array] = {}
        """For each output of the loop, the array in its body that it is made of."""
        for at, launch in part.imports:
            copy = _child(step, launch.segment, lambda _: 0, 1)
            copy.reads = [Read(launch.segment.inputs[0], self._made[at])]
            copy.writes[0].shape = self._made[at].shape
            outer.add_kernel(copy, launch)
            copy.cuts = dict.fromkeys(filter(None, [self._made[at].maker]), _NEW_ORDER)
            self._made[at] = copy.writes[0]
        step.reads = []
        self._repeat(step, op.nest.root)
        for reader, tensor, variable in self._pending:
            self._connect(reader, tensor, variable)

    def _repeat(self, step: Step, repeat: Repeat) -> None:
        fewest, most, runs = map(self._outer.sizes(lambda x: x), next(self._trips))
        is_steady = repeat.trips.column is None
        step.name = f"{most} trip{'s' * (most != 1)}" if is_steady else f"{fewest} to {most} trips"
        self._carries.update(
            (x, (initial, following, step)) for x, initial, following in repeat.carries
        )
        for part in repeat.body:
            if isinstance(part, Block):
                self._block(step, part, next(self._blocks), runs)
            else:
                step.body.append(inner := Step(_next_label(step), Kind.LOOP, "", runs=runs))
                self._repeat(inner, part)

    def _block(self, loop: Step, block: Block, planned: Outline, runs: int) -> None:
        sizes = self._outer.sizes(planned.size)
        variables = dict(zip(block.fusion.inputs, block.inputs, strict=True))
        arrays: dict[TensorView, Array] = {}
        steps: dict[Segment | HostOp, list[Step]] = defaultdict(list)

        def add_reads(step: Step, tensors: Iterable[TensorView]) -> None:
            for tensor in dict.fromkeys(tensors):
                if tensor in variables:
                    self._pending.append((step, tensor, variables[tensor]))
                elif tensor in arrays:
                    step.reads.append(Read(tensor, arrays[tensor]))

        def add(origin: Segment | HostOp) -> Step:
            steps[origin].append(step := _child(loop, origin, sizes, runs))
            add_reads(step, reads_of(origin))
            arrays.update((array.tensor, array) for array in step.writes)
            return step

        def update(op: Assign, step: Step, stored: TensorView) -> None:
            """The step's kernel stores the tensor into the op's window."""
            add_reads(step, [base for _, base in op.operands[1:]])
            arrays[op.output] = _whole(op.output, sizes, step)
            step.writes = [arrays[op.output] if x.tensor is stored else x for x in step.writes]
            step.ops, step.names[op.output] = [*step.ops, op], step.names[stored]
            steps[op].append(step)
            makers = (read.array.maker for read in step.reads)
            step.cuts.update(dict.fromkeys(filter(None, makers), _IN_PLACE))

        for part in planned.parts:
            for launch in _launches(part):
                self._outer.add_kernel(add(launch.segment), launch)
            if isinstance(op := part.origin, Assign):
                copies = [x.segment for x in _launches(part) if x.segment.inputs == [op.source]]
                stored = copies[-1].outputs[0] if copies else op.source
                update(op, cast(Step, arrays[stored].maker), stored)
            elif isinstance(op, HostOp):
                step = add(op)
                step.bytes_read = sum(_whole(x, sizes).nbytes for x in reads_of(op))
                step.bytes_written = sum(array.nbytes for array in step.writes)
        origins = [part.origin for part in planned.parts]
        _add_cuts(origins, [steps[x] for x in origins])
        for variable, tensor in zip(block.outputs, block.fusion.outputs, strict=True):
            self._made[variable] = arrays[tensor]
        for variable, output, _ in block.exports:
            self.exports[outputs_of(self._op)[output]] = self._made[variable]

    def _connect(self, reader: Step, tensor: TensorView, variable: int) -> None:
        """A carried variable has what it started as, or what an iteration has left in it."""
        sources = [(variable, False)]
        for source, is_carried in sources:
            if source in self._carries:
                initial, following, loop = self._carries[source]
                is_inside = reader.label.startswith(f"{loop.label}.")
                more = [(initial, is_carried), (following, is_carried or is_inside)]
                sources += [(x, y) for x, y in more if x is not None and (x, y) not in sources]
                continue
            reader.reads.append(Read(tensor, array := self._made[source], is_carried))
            if array.maker and array.maker is not reader:
                reason = _EARLIER_TRIP if is_carried else _across_blocks(array.maker, reader)
                reader.cuts.setdefault(array.maker, reason)


def _across_blocks(maker: Step, reader: Step) -> str:
    """Why two steps that the segmenter never saw together are apart."""
    if hosts := [step.name for step in (maker, reader) if step.kind is Kind.HOST]:
        return f"{hosts[0]} has no kernel"
    outer, inner = (step.label[: step.label.rfind(".") + 1] for step in (maker, reader))
    if outer == inner:
        return _OTHER_BLOCK
    return _BEFORE_LOOP if inner.startswith(outer) else AFTER_LOOP


def _next_label(loop: Step) -> str:
    return f"{loop.label}.{len(loop.body) + 1}"


def _launches(part: Part) -> list[Launch]:
    return [step for step in part.steps if isinstance(step, Launch)]


def _child(loop: Step, origin: Segment | HostOp, sizes: _Sizes, runs: int) -> Step:
    loop.body.append(step := _step(_next_label(loop), origin, sizes))
    step.runs = runs
    return step


def _step(label: str, origin: Segment | HostOp, sizes: _Sizes) -> Step:
    if isinstance(origin, Segment):
        step = Step(label, Kind.KERNEL, "", origin.ops)
    elif isinstance(origin, Loop):
        step = Step(label, Kind.LOOP, "", key=origin)
    else:
        step = Step(label, Kind.HOST, origin.name, [origin], key=origin)
    step.sizes = sizes
    step.writes = [_whole(x, sizes, step) for x in outputs_of(origin) if not _is_token(x)]
    return step


def _count_whole_arrays(step: Step) -> None:
    step.bytes_read = sum(read.array.nbytes for read in step.reads)
    step.bytes_written = sum(array.nbytes for array in step.writes)


def _add_cuts(segments: Sequence[Segment | HostOp], steps: Sequence[Sequence[Step]]) -> None:
    """`steps` has those that each of the segments became."""
    for segment, own in zip(segments, steps, strict=True):
        refusals = segment.refusals if isinstance(segment, Segment) else {}
        for step, (at, reason) in itertools.product(own[-1:], sorted(refusals.items())):
            is_update = isinstance(segments[at], Assign)
            step.cuts.update(dict.fromkeys(steps[at][-1:], _IN_PLACE if is_update else reason))


def _reads(made_from: Segment | HostOp) -> list[TensorView]:
    return [x for x in dict.fromkeys(reads_of(made_from)) if not _is_token(x)]


def _is_token(tensor: TensorView) -> bool:
    return isinstance(tensor.op, HostCall) and tensor.op.token is tensor


def _whole(tensor: TensorView, sizes: _Sizes, maker: Step | None = None) -> Array:
    return Array(tensor, tuple(map(sizes, tensor.shape)), maker)
