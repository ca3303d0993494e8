"""Turns plans into a tree of steps. Every form of a report is written from that tree."""

from __future__ import annotations

import itertools
import linecache
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from fusewright.analysis.storage import stored_results
from fusewright.compile import CompiledKernel, CopyStep, Launch, LoopStep, Plan
from fusewright.compile.executor.nests import Call, Hosted, Update, calls_of, typical_values
from fusewright.compile.executor.placement import outputs_of
from fusewright.compile.kernels.kernels import Values, known_value
from fusewright.compile.kernels.traffic import traffic_of
from fusewright.ir import Cast, HostOp, TensorOp, TensorView, View
from fusewright.ir.core.dtypes import Number
from fusewright.ir.core.exprs import Assign, Full, HostCall
from fusewright.ir.core.places import Place
from fusewright.ir.program.loops import Block, Loop, Repeat
from fusewright.report import wording
from fusewright.segment import Segment, reads_of
from fusewright.segment.segmenter import AFTER_LOOP

_MAX_LISTED_OPS = 10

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
    values: Values = field(default_factory=dict)
    """Of the kernel's symbols."""
    names: dict[TensorView, str] = field(default_factory=dict)
    """What the kernel's loops call its arrays."""
    key: Hashable = None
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


def flattened(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from flattened(step.body)


def text_of(place: Place) -> str:
    """Empty for code that has no file, as at a plain prompt."""
    return linecache.getline(place.filename, place.line).rstrip()


def outline(plans: Iterable[Plan]) -> list[Step]:
    """PyTorch code has a plan for each graph."""
    steps: list[Step] = []
    for plan in plans:
        more = _Outliner(plan).steps(len(steps) + 1)
        if steps and more:
            more[0].cuts[steps[-1]] = _NEW_GRAPH
        steps += more
    return steps


class _Outliner:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._arrays: dict[TensorView, Array] = {}

    def steps(self, first: int) -> list[Step]:
        plan, steps = self._plan, list[Step]()
        for number, planned, made_from in zip(itertools.count(first), plan.steps, plan.segments):
            step = _step(str(number), made_from, plan.values)
            step.key = number - first
            step.reads = [Read(x, self._array(x)) for x in _reads(made_from)]
            self._arrays.update((array.tensor, array) for array in step.writes)
            if isinstance(planned, Launch):
                assert isinstance(made_from, Segment)
                _add_kernel(step, planned.kernel, planned.symbols, made_from)
            elif isinstance(planned, LoopStep):
                assert isinstance(made_from, Loop)
                made = _LoopOutliner(planned, made_from, step).exports
                self._arrays.update(made)
            elif isinstance(planned, CopyStep):
                step.kind, transfers = Kind.ASSIGN, len(planned.transfers)
                step.name = f"{wording.count(transfers, 'transfer')} between arrays"
                moved = [step.reads[0].array.nbytes, step.writes[0].nbytes][:transfers]
                step.bytes_read = step.bytes_written = sum(moved)
            else:
                _count_whole_arrays(step)
            steps.append(step)
        _add_cuts(plan.segments, [[step] for step in steps])
        for key, commit in enumerate(plan.commits, len(steps)):
            steps.append(step := Step(str(first + key), Kind.ASSIGN, _COMMIT, key=key))
            values = dict(zip(commit.kernel.symbols, commit.symbols, strict=True))
            step.bytes_read = int(traffic_of(commit.kernel.fusion)[0].evaluate(values))
        for fusion in {tensor.fusion for tensor in self._arrays}:
            for array in filter(None, map(self._arrays.get, stored_results(fusion))):
                array.is_result = True
        return steps

    def _array(self, tensor: TensorView) -> Array:
        if tensor not in self._arrays:
            label = tensor.fusion.labels.get(tensor, "")
            self._arrays[tensor] = Array(tensor, _shape(tensor, self._plan.values), label=label)
        return self._arrays[tensor]


class _LoopOutliner:
    """Fills in the body of a loop's step."""

    def __init__(self, planned: LoopStep, op: Loop, step: Step) -> None:
        self._given, self._op = planned.given, op
        choices = planned.driver.choices
        self._blocks = zip(choices.steps, choices.segments, strict=True)
        outer = {read.tensor: read.array for read in step.reads}
        self._made = {at: outer[x] for at, x in op.operands if at < op.nest.outer_count}
        self._carries: dict[int, tuple[int | None, int, Step]] = {}
        self._pending: list[tuple[Step, TensorView, int]] = []
        self.exports: dict[TensorView, Array] = {}
        """For each output of the loop, the array in its body that it is made of."""
        for at, call in choices.imports:
            copy = self._child(step, call.segment, {}, 1)
            copy.reads = [Read(call.inputs[0], self._made[at])]
            copy.writes[0].shape = self._made[at].shape
            sizes: Values = dict(zip(call.inputs[0].shape, self._made[at].shape, strict=True))
            self._add_call(copy, call, sizes)
            copy.cuts = dict.fromkeys(filter(None, [self._made[at].maker]), _NEW_ORDER)
            self._made[at] = copy.writes[0]
        step.reads = []
        self._repeat(step, op.nest.root, 1)
        for reader, tensor, variable in self._pending:
            self._connect(reader, tensor, variable)

    def _child(self, parent: Step, made_from: Segment | HostOp, values: Values, runs: int) -> Step:
        parent.body.append(step := _step(_next_label(parent), made_from, values))
        step.runs = runs
        return step

    def _repeat(self, step: Step, repeat: Repeat, runs: int) -> None:
        given = self._given[repeat.trips.position]
        if repeat.trips.column is None:
            step.name, runs = f"{given} trip{'s' * (given != 1)}", runs * given
        else:
            trips = given[:-2]
            step.name, runs = f"{trips.min()} to {trips.max()} trips", int(trips.sum())
        self._carries.update(
            (x, (initial, following, step)) for x, initial, following in repeat.carries
        )
        for part in repeat.body:
            if isinstance(part, Block):
                self._block(step, part, runs)
            else:
                step.body.append(inner := Step(_next_label(step), Kind.LOOP, "", runs=runs))
                self._repeat(inner, part, runs)

    def _block(self, loop: Step, block: Block, runs: int) -> None:
        chosen, segments = next(self._blocks)
        values = typical_values(block, self._given)
        variables = dict(zip(block.fusion.inputs, block.inputs, strict=True))
        arrays: dict[TensorView, Array] = {}
        steps: dict[Segment | HostOp, list[Step]] = defaultdict(list)

        def add(made_from: Segment | HostOp, reads: Iterable[TensorView]) -> Step:
            steps[made_from].append(step := self._child(loop, made_from, values, runs))
            for tensor in dict.fromkeys(reads):
                if tensor in variables:
                    self._pending.append((step, tensor, variables[tensor]))
                elif tensor in arrays:
                    step.reads.append(Read(tensor, arrays[tensor]))
            arrays.update((array.tensor, array) for array in step.writes)
            return step

        for each in chosen:
            if isinstance(each, Hosted):
                step = add(each.op, reads_of(each.op))
                step.key = each
                step.bytes_read = sum(_whole(x, values).nbytes for x in reads_of(each.op))
                step.bytes_written = sum(array.nbytes for array in step.writes)
            for call in calls_of(each):
                is_window = isinstance(each, Update) and call is each.window
                bases = [x for _, x in each.op.operands[1:]] if isinstance(each, Update) else []
                step = add(call.segment, [*call.inputs, *(bases if is_window else [])])
                self._add_call(step, call, values)
                if isinstance(each, Update):
                    step.ops = [*step.ops, each.op]
                    step.writes = [_whole(each.op.output, values, step)]
                    step.names[each.op.output] = step.names[call.outputs[0][0]]
                    arrays[each.op.output] = step.writes[0]
                    steps[each.op].append(step)
                    makers = (read.array.maker for read in step.reads)
                    step.cuts.update(dict.fromkeys(filter(None, makers), _IN_PLACE))
        _add_cuts(segments, [steps[x] for x in segments])
        for variable, tensor in zip(block.outputs, block.fusion.outputs, strict=True):
            self._made[variable] = arrays[tensor]
        for variable, output, _ in block.exports:
            self.exports[outputs_of(self._op)[output]] = self._made[variable]

    def _add_call(self, step: Step, call: Call, values: Values) -> None:
        step.key = call
        # A stride is not known here. Any but 0 gives the same count of bytes.
        symbols = [known_value(origin, values) for origin in call.origins]
        _add_kernel(step, call.kernel, [1 if x is None else x for x in symbols], call.segment)
        step.values = {
            x: n for x, n in zip(call.kernel.symbols, symbols, strict=True) if n is not None
        }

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


def _step(label: str, made_from: Segment | HostOp, values: Values) -> Step:
    if isinstance(made_from, Segment):
        step = Step(label, Kind.KERNEL, "", made_from.ops)
    elif isinstance(made_from, Loop):
        step = Step(label, Kind.LOOP, "")
    else:
        step = Step(label, Kind.HOST, made_from.name, [made_from])
    step.writes = [_whole(x, values, step) for x in outputs_of(made_from) if not _is_token(x)]
    return step


def _add_kernel(
    step: Step, kernel: CompiledKernel, symbols: Sequence[Number], segment: Segment
) -> None:
    step.kernel, step.name = kernel, kernel.scheduler
    step.values = dict(zip(kernel.symbols, symbols, strict=True))
    step.bytes_read, step.bytes_written = (
        int(part.evaluate(step.values)) for part in traffic_of(kernel.fusion)
    )
    own = [tensor.name for tensor in (*kernel.fusion.inputs, *kernel.fusion.results)]
    step.names = dict(zip([*segment.inputs, *segment.outputs], own, strict=True))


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


def _whole(tensor: TensorView, values: Values, maker: Step | None = None) -> Array:
    return Array(tensor, _shape(tensor, values), maker)


def _shape(tensor: TensorView, values: Values) -> tuple[int, ...]:
    return tuple(int(known_value(extent, values) or 0) for extent in tensor.shape)
