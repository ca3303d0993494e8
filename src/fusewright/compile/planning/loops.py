"""Plans a rolled loop: its variables, the tables that its numbers come from, and its exports.

Each variable is a buffer. One that is carried lies in the arena, in C order, so an update can take
it over if it has no other holder. The fusion of each block is planned as any other is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from fusewright.compile.planning.blocks import Array, BlockPlanner, repeating, work_of
from fusewright.compile.planning.lifetimes import with_lifetimes
from fusewright.compile.planning.placement import Placement, outputs_of
from fusewright.compile.planning.staging import Staging
from fusewright.compile.program import steps as ir
from fusewright.compile.program.program import Part, StepGraph, Trips
from fusewright.compile.program.views import Buffer, Home, View
from fusewright.ir import DType, Fusion, Scalar, TensorView
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.ir.core.scalar import translate
from fusewright.ir.program.loops import Block, Loop, Repeat
from fusewright.passes import simplify
from fusewright.segment import segment

_SAMPLED_ROWS = 256


class LoopPlanner:
    def __init__(self, outer: BlockPlanner, staging: Staging, op: Loop, part: Part) -> None:
        self._outer, self._staging, self._op, self._part = outer, staging, op, part
        self._context, self._fusion, self._nest = outer.context, op.fusion, op.nest
        self._inputs = {at: outer.array(tensor) for at, tensor in op.operands}
        self._results = [outer.writable(tensor).view for tensor in outputs_of(op)]
        self._entry: list[ir.Step] = []
        self._variables: dict[int, Buffer] = {}
        self._strided: dict[int, Array] = {}  # The variables that are read where they lie.
        self._donated: dict[int, Buffer] = {}  # By output, the variable that starts in its array.
        self._latest: dict[int, Buffer] = {}  # By such an output, what it is to hold at the end.
        self._work = self._fusion.size(0)

    def plan(self) -> None:
        outer = self._outer
        for at in range(self._nest.outer_count):
            self._enter(at)
        loop = self._repeat(self._nest.root, self._fusion.size(1))
        body = [*self._entry, *loop]
        in_place = self._updated_in_place(body)
        for output, buffer in self._latest.items():
            result = self._results[output]
            body.append(ir.Copy(result, result._replace(buffer=buffer), is_flat=True))
        position = outer.placement.steps.index(self._op)
        if not self._staging.admit_loop(self._op, position, in_place, self._work):
            body = ir.rewritten(body, lambda step: [] if isinstance(step, ir.Poll) else [step])
        outer.steps.append(ir.Arena(body, self._op))

    def _enter(self, at: int) -> None:
        """Make a variable of one of the op's inputs."""
        nest, array, entry = self._nest, self._inputs[at], self._entry
        tensor = cast(TensorView, self._op.inputs[at])
        output = next((x for x, position in nest.donations.items() if position == at), None)
        if nest.scalar_bytes[at]:
            value = array.view._replace(buffer=Buffer(Home.STACK))
            entry += [ir.Allocate(value, ()), ir.Copy(value, array.view, is_flat=True)]
            self._variables[at] = value.buffer
        elif output is None and at not in _carried(nest.root):
            self._variables[at], self._strided[at] = array.view.buffer, array
        else:
            self._variables[at] = buffer = Buffer(Home.ARENA)
            own = self._outer.dense(buffer, tensor, None)
            if output is not None:
                self._donated[output] = buffer
                entry.append(ir.Borrow(buffer, self._results[output].buffer, may_write=True))
            elif own.layout == array.layout:
                entry.append(ir.Borrow(buffer, array.view.buffer))
            else:
                entry.append(ir.Allocate(own.view, tuple(range(tensor.ndim))))
            if own.layout != array.layout:
                self._import(at, tensor, own)
                self._donated.pop(cast(int, output), None)
            elif output is not None and self._results[output].buffer is not array.view.buffer:
                entry.append(ir.Copy(own.view, array.view, is_flat=True))
        if output is not None:
            self._latest[output] = Buffer(Home.ARENA)
            entry.append(ir.Borrow(self._latest[output], self._results[output].buffer))

    def _import(self, at: int, tensor: TensorView, to: Array) -> None:
        """Copy an input that is carried into C order."""
        if (key := (self._op, at)) not in self._context.made:
            source = Fusion().add_tensor_input(tensor.dtype, to.layout)
            self._context.made[key] = repeating(source, source.shape)
        copy, outer = self._context.made[key], self._outer
        sizes = dict(zip(copy.inputs[0].shape, tensor.shape, strict=True))
        arrays = {copy.inputs[0]: self._inputs[at], copy.outputs[0]: to}
        launch = outer.launch(copy, arrays, [], size=sizes.__getitem__)
        self._entry.append(outer.steps.pop())
        self._part.imports.append((at, launch))

    def _updated_in_place(self, body: list[ir.Step]) -> set[int]:
        """The outputs whose arrays are updated where they lie, and are never copied."""
        steps = with_lifetimes(body, ())
        graph = StepGraph(steps)
        exports = {x for step in ir.flattened(steps) if isinstance(step, ir.If) for x in step.body}
        return {
            output
            for output, start in self._donated.items()
            if _stays(graph, start, self._latest[output], exports)
        }

    # The loops.

    def _repeat(self, repeat: Repeat, runs: Scalar) -> list[ir.Step]:
        """`runs` is how often the loop as a whole is run."""
        steps: list[ir.Step] = []
        position, column = repeat.trips
        if column is None:
            trips = cast(Scalar, self._op.inputs[position])
            counts = Trips(trips, trips, runs * trips)
        else:
            trips = self._load(DType.INT64, self._row(position, self._count(steps)), steps)
            counts = Trips(*(self._estimate(position, x) for x in (np.min, np.max, np.sum)))
        self._part.trips.append(counts)
        runs = counts.total
        starts = [None if x is None else self._variables[x] for _, x, _ in repeat.carries]
        for variable, _, _ in repeat.carries:
            is_value = self._nest.scalar_bytes[variable]
            self._variables[variable] = Buffer(Home.STACK if is_value else Home.ARENA)
        body: list[ir.Step] = []
        for part in repeat.body:
            body += self._block(part, runs) if isinstance(part, Block) else self._repeat(part, runs)
        carries = tuple(
            ir.Carry(self._variables[x], start, self._variables[y], self._nest.scalar_bytes[x])
            for (x, _, y), start in zip(repeat.carries, starts, strict=True)
        )
        return [*steps, ir.For(body, trips, carries)]

    def _block(self, block: Block, runs: Scalar) -> list[ir.Step]:
        steps: list[ir.Step] = []
        has_table = any(column is not None for _, column in block.numbers)
        count = self._count(steps) if has_table or block.exports else self._fusion.size(0)
        known = self._symbols(block, count, steps)
        size = functools.partial(translate, known=known, fusion=self._fusion)
        planner = BlockPlanner(self._context, self._placement(block), size)
        planner.take_inputs(
            planner.laid_out(self._variables[x], tensor, array.layout, array.view.strides)
            if (array := self._strided.get(x))
            else planner.dense(self._variables[x], tensor, None)
            for tensor, x in zip(block.fusion.inputs, block.inputs, strict=True)
        )
        self._part.blocks.append(planner.plan())
        steps += planner.steps
        pairs = zip(block.outputs, block.fusion.outputs, strict=True)
        outputs = {variable: planner.array(tensor).view for variable, tensor in pairs}
        self._variables.update({variable: view.buffer for variable, view in outputs.items()})
        for variable, output, table in block.exports:
            steps += self._export(outputs[variable], output, table, count)
        launches = [step for step in steps if isinstance(step, ir.Launch)]
        for launch in launches:
            self._work += runs * work_of(launch, self._context)
        if any(isinstance(step, ir.HostCall) for step in steps):
            steps.append(ir.Detach())
        if not all(launch.is_inlined for launch in launches):
            steps.append(ir.Poll())
        return steps

    def _placement(self, block: Block) -> Placement:
        made = self._context.made
        if block.fusion not in made:
            simplify(block.fusion, in_loop=True)
            made[block.fusion] = Placement(block.fusion, segment(block.fusion), in_loop=True)
        return cast(Placement, made[block.fusion])

    def _export(self, view: View, output: int, table: int, count: Scalar) -> list[ir.Step]:
        """The table lists the runs of the block whose values make up the output."""
        steps: list[ir.Step] = []
        counter = self._counter()
        done = self._load(DType.INT64, counter, steps)
        due = self._load(DType.INT64, self._row(table, done), steps)
        if output in self._latest:  # Its array may still be read, so the copy waits for the end.
            keep: ir.Step = ir.Keep(self._latest[output], view.buffer)
        else:
            row = view._replace(
                buffer=self._results[output].buffer, offset=done * view.element_count
            )
            keep = ir.Copy(row, view, is_flat=True)
        is_due = ir.Test(due, ir.Relation.SAME, count)
        return [*steps, ir.If([ir.Store(counter, done + 1), keep], (is_due,))]

    # Numbers.

    def _symbols(self, block: Block, count: Scalar, steps: list[ir.Step]) -> dict[Scalar, Scalar]:
        """The program's scalar for each of the block's symbols."""
        known = {}
        for symbol, variable in zip(block.fusion.symbols, block.positions, strict=False):
            known[symbol] = self._load(symbol.dtype, self._word(self._variables[variable]), steps)
        for symbol, (position, column) in block.numbered:
            if column is None:
                known[symbol] = cast(Scalar, self._op.inputs[position])
                continue
            place = self._row(position, count * block.width + column)
            known[symbol] = self._load(symbol.dtype, place, steps)
            if symbol.dtype is DType.INT64:
                mean = functools.partial(_mean, width=block.width, column=column)
                self._context.typical[known[symbol]] = self._estimate(position, mean)
        return known

    def _word(self, buffer: Buffer) -> View:
        return View(buffer, DType.INT64, (), (), self._fusion.size(0), 8)

    def _row(self, table: int, offset: Scalar) -> View:
        return self._word(self._inputs[table].view.buffer)._replace(offset=offset)

    def _load(self, dtype: DType, view: View, steps: list[ir.Step]) -> Scalar:
        steps.append(ir.Load(symbol := Scalar(self._fusion, dtype), view))
        self._context.typical[symbol] = self._fusion.constant(0, dtype)
        return symbol

    def _counter(self) -> View:
        counter = self._word(Buffer(Home.STACK))
        self._entry += [ir.Allocate(counter, ()), ir.Store(counter, self._fusion.size(0))]
        return counter

    def _count(self, steps: list[ir.Step]) -> Scalar:
        """How often these steps have run before."""
        count = self._load(DType.INT64, counter := self._counter(), steps)
        steps.append(ir.Store(counter, count + 1))
        return count

    def _estimate(self, table: int, summary: Callable[[NDArray], Any]) -> Scalar:
        """A symbol, and not a constant, so that the code serves other tables too."""
        position = self._fusion.arguments.index(cast(TensorView, self._op.inputs[table]))

        def value_of(arguments: Sequence[Any]) -> int:
            return int(summary(arguments[position][:-2]))  # Two words end a table.

        return self._context.derive(value_of)


def _mean(table: NDArray, width: int, column: int) -> Any:
    rows = table.reshape(-1, width)
    return np.mean(rows[:: len(rows) // _SAMPLED_ROWS + 1, column])


def _carried(repeat: Repeat) -> set[int]:
    """The variables that some carried one takes its value from."""
    found = {x for _, *sources in repeat.carries for x in sources if x is not None}
    return found.union(*(_carried(part) for part in repeat.body if isinstance(part, Repeat)))


def _stays(graph: StepGraph, start: Buffer, latest: Buffer, exports: set[ir.Step]) -> bool:
    """Whether the buffers that hand on the memory of `start` never get other memory or holders.

    What is kept as the `latest` must be among them.
    """
    chain = [start]
    for buffer in chain:
        for step in graph.touching(buffer):
            if isinstance(step, ir.Hold) and step not in exports:
                return False
            if isinstance(step, ir.Allocate | ir.Borrow) and buffer is not start:
                return False
            chain += [x for x in _handed(step, buffer) if x not in chain]
    return all(step.source in chain for step in graph.uses(latest) if isinstance(step, ir.Keep))


def _handed(step: ir.Step, buffer: Buffer) -> Iterable[Buffer]:
    """The buffers that the step makes one with this."""
    if isinstance(step, ir.For):
        groups = [[x for x in carry[:3] if isinstance(x, Buffer)] for carry in step.carries]
        return [x for group in groups if buffer in group for x in group]
    return [*step.takes, *step.makes] if isinstance(step, ir.Own) else []
