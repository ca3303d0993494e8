"""Kernel IR as LLVM IR. `fusewright.runtime.kernels` describes how a phase is called.

A value that is the same in every lane stays a scalar until it meets one that is not.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from fusewright.analysis.poly import ZERO, variables_of
from fusewright.codegen import blas, lanes
from fusewright.codegen.builder import FunctionBuilder, Module, Value, llvm_type
from fusewright.codegen.indices import Indices
from fusewright.codegen.memory import Memory, stored_type
from fusewright.codegen.scopes import INDEX, Scopes
from fusewright.codegen.slots import WORKSPACE_SLOT, Slots
from fusewright.ir import DType, Scalar
from fusewright.lower import kernel_ir as ir
from fusewright.targets import CpuTarget

PARAMETERS = "ptr %params, i64 %begin, i64 %end, ptr %scratch"


class Code(NamedTuple):
    text: str
    phase_names: list[str]
    scalars: list[Scalar]
    """What goes in the slots after the arrays: each in its own type, padded to whole slots."""


def generate(kernel: ir.Kernel, target: CpuTarget) -> Code:
    module = Module(target)
    slots = Slots(kernel)
    names = [f"phase{number}" for number in range(len(kernel.phases))]
    for name, phase in zip(names, kernel.phases, strict=True):
        Emitter(module.function(f"void @{name}({PARAMETERS})"), slots).phase(phase)
    return Code(module.text(), names, slots.scalars)


class Emitter:
    def __init__(self, builder: FunctionBuilder, slots: Slots) -> None:
        self.builder = builder
        self._slots = slots
        self._pointers: dict[ir.Buffer, str] = {}
        self._values: dict[ir.Operand, Value] = {}
        self._strands: dict[ir.Buffer, list[Value]] = {}
        self._exits: dict[Hashable, str] = {}
        self._scopes = Scopes(builder)
        self._indices = Indices(builder, self._scopes, self._operand)
        self._memory = Memory(builder, self._indices)

    def phase(self, phase: ir.Phase) -> None:
        with self._scopes.loop(Value("%begin", INDEX), Value("%end", INDEX)) as task:
            self._task(phase, task)
        if any(buffer.is_streamed for buffer in self._pointers):
            self._memory.drain()
        self.builder.line("ret void")

    def _task(self, phase: ir.Phase, number: Value) -> None:
        """The phase's variables are the digits of a task's number."""
        builder, indices, note = self.builder, self._indices, self._scopes.note
        for variable in phase.variables[:0:-1]:
            extent = indices.value(variable.extent)
            indices.known[variable] = note(builder.instruction("urem", number, extent))
            number = note(builder.instruction("udiv", number, extent))
        indices.known.update(dict.fromkeys(phase.variables[:1], number))
        self._block(phase.body)

    def _read_slot(self, slot: int, type_text: str) -> str:
        pointer = self.builder.at_entry(f"getelementptr i64, ptr %params, i64 {slot}")
        return self.builder.at_entry(f"load {type_text}, ptr {pointer}, align 8")

    def _operand(self, operand: ir.Operand) -> Value:
        if operand not in self._values:
            assert isinstance(operand, Scalar)
            self._values[operand] = self._scalar(operand)
        return self._values[operand]

    def _scalar(self, scalar: Scalar) -> Value:
        if scalar.value is not None:
            return self.builder.constant(scalar.value, scalar.dtype)
        ref = self._read_slot(self._slots[scalar], llvm_type(stored_type(scalar.dtype)))
        if scalar.dtype is DType.BOOL:
            ref = self.builder.at_entry(f"trunc i8 {ref} to i1")
        return self._scopes.note(Value(ref, scalar.dtype), 0)

    def _pointer(self, buffer: ir.Buffer) -> str:
        if buffer not in self._pointers and buffer.offset is None:
            self._pointers[buffer] = self._read_slot(self._slots[buffer], "ptr")
        elif buffer not in self._pointers and buffer.offset is not None:
            is_scratch = buffer.home is ir.Home.SCRATCH
            base = "%scratch" if is_scratch else self._read_slot(WORKSPACE_SLOT, "ptr")
            place = f"getelementptr i8, ptr {base}, {self._operand(buffer.offset).typed}"
            self._pointers[buffer] = self.builder.at_entry(place)
        return self._pointers[buffer]

    def _block(self, block: ir.Block) -> None:
        for instruction in block:
            self._instruction(instruction)

    def _instruction(self, instruction: ir.Instruction) -> None:
        builder, indices, values = self.builder, self._indices, self._values
        match instruction:
            case ir.Loop(search=search) if search and search not in self._exits:
                self._exits[search] = builder.new_label("finished")
                with self._scopes.branch():
                    self._loop(instruction)
                builder.continue_at(self._exits.pop(search))
            case ir.Loop():
                self._loop(instruction)
            case ir.When():
                self._when(instruction)
            case ir.Finish(search) if search in self._exits:
                builder.line(f"br label %{self._exits[search]}")
                builder.start_block(builder.new_label("unreached"))
            case ir.Lanes(variable, body):
                indices.lane = variable
                self._block(body)
                indices.lane = None
            case ir.Guard(conditions, body):
                with self._where(indices.test(conditions)):
                    self._block(body)
            case ir.Unswitch():
                self._unswitch(instruction, self._block)
            case ir.Choose():
                values[instruction.result] = self._choose(instruction)
            case ir.Allocate(buffer) if buffer.home is ir.Home.STACK:
                element = llvm_type(stored_type(buffer.dtype))
                slot = f"alloca [{buffer.size} x {element}], align 64"
                self._pointers[buffer] = builder.at_entry(slot)
                self._memory.on_stack.add(self._pointers[buffer])
            case ir.Bind(lookup, value):
                index, varies = self._operand(value), indices.lane in variables_of(lookup.position)
                indices.known[lookup] = builder.splat(index, indices.lanes) if varies else index
            case ir.Load():
                values[instruction.result] = self._load(instruction)
            case ir.Store(buffer, address, _, value, condition) if condition:
                pointer, stored = self._pointer(buffer), self._operand(value)
                with self._where(self._operand(condition)):
                    self._memory.store(pointer, address, stored, indices.mask, False)
            case ir.Store(buffer, address, is_padded, value):
                mask = None if is_padded else indices.mask
                pointer, stored = self._pointer(buffer), self._operand(value)
                self._memory.store(pointer, address, stored, mask, buffer.is_streamed)
            case ir.Weave(buffer, address, variable, value):
                self._strands.setdefault(buffer, []).append(self._operand(value))
                if len(self._strands[buffer]) == variable.extent.constant:
                    first = address.substitute({variable: ZERO})
                    self._memory.weave(self._pointer(buffer), first, self._strands.pop(buffer))
            case ir.Prefetch(buffer, address):
                self._memory.prefetch(self._pointer(buffer), buffer.dtype, address)
            case ir.Transpose(buffer, side):
                self._memory.transpose(self._pointer(buffer), buffer.dtype, side)
            case ir.Multiply(result, left, right):
                matrices = list(map(self._matrix, (left, right, result)))
                sizes = [indices.value(x.extent) for x in (*left.loops, right.loops[1])]
                blas.multiply(builder, self._scopes, result.buffer.dtype, matrices, sizes)
            case ir.Apply(result, op, operands):
                arguments = list(map(self._operand, operands))
                make = functools.partial(builder.apply, op, *arguments)
                values[result] = self._scopes.once(op.name, arguments, make)
            case ir.Convert(result, value):
                make = functools.partial(builder.cast, source := self._operand(value), result.dtype)
                values[result] = self._scopes.once(result.dtype, [source], make)
            case ir.Index(result, index):
                values[result] = indices.as_type(index, result.dtype)
            case ir.Check(result, value, extent):
                values[result] = self._check(self._operand(value), self._operand(extent))
            case ir.Forbid(condition):
                with self._where(self._operand(condition)):
                    self._fail()
            case ir.Mask(result, value, otherwise):
                values[result] = builder.splat(self._operand(value), indices.lanes)
                if indices.mask:
                    fill = self._operand(otherwise)
                    values[result] = builder.select(indices.mask, values[result], fill)
            case _:
                self._across_lanes(instruction)

    def _matrix(self, matrix: ir.Matrix) -> blas.Matrix:
        buffer, address, loops = matrix
        address *= buffer.dtype.itemsize
        start = self._indices.value(address.substitute(dict.fromkeys(loops, ZERO)))
        first = self.builder.assign(f"getelementptr i8, ptr {self._pointer(buffer)}, {start.typed}")
        return blas.Matrix(
            first, [self._indices.value(address.coefficient(x) or ZERO) for x in loops]
        )

    def _load(self, load: ir.Load) -> Value:
        buffer, indices = load.buffer, self._indices
        pointer, mask = self._pointer(buffer), None if load.is_padded else indices.mask
        make = functools.partial(self._memory.load, pointer, buffer.dtype, load.address, mask)
        if buffer.is_constant:
            return self._load_once(load, mask, make)
        # Padding may never have been written, and a branch on such a value is undefined.
        value = make()
        is_exposed = load.is_padded and value.lanes > 1
        return self.builder.instruction("freeze", value) if is_exposed else value

    def _load_once(self, load: ir.Load, mask: Value | None, make: Callable[[], Value]) -> Value:
        """Of a buffer that does not change, loads of the same elements share one value."""
        indices = self._indices
        line = indices.along_lanes(load.address)
        operands = [indices.value(line[0] if line else load.address), *([mask] if mask else [])]
        key = load.buffer, line and line[1] and (line[1], indices.lanes)
        return self._scopes.once(key, operands, make, traps=True)

    @contextlib.contextmanager
    def _where(self, condition: Value) -> Iterator[str]:
        """Run the body for the lanes where `condition` holds. Yields the block that skips it."""
        builder, indices, outer = self.builder, self._indices, self._indices.mask
        if condition.lanes > 1:
            condition = indices.mask = indices.within_mask(condition)
        body, done = map(builder.new_label, ("then", "endif"))
        is_any = self._scopes.once("any", [condition], lambda: builder.any(condition))
        builder.branch(is_any, body, done)
        before = builder.block
        builder.start_block(body)
        with self._scopes.branch():
            yield before
        builder.continue_at(done)
        indices.mask = outer

    def _when(self, when: ir.When) -> None:
        builder, condition = self.builder, self._operand(when.condition)
        then, done = map(builder.new_label, ("then", "endif"))
        is_on = self._indices.within_mask(condition) if condition.lanes > 1 else condition
        builder.branch(builder.any(is_on), then, done)
        skipping = builder.block
        builder.start_block(then)
        with self._scopes.branch():
            self._block(when.body)
            value, taken = when.value and self._operand(when.value), builder.block
        builder.continue_at(done)
        if when.result and value:
            self._values[when.result] = self._or_zeros(value, taken, skipping)

    def _or_zeros(self, value: Value, taken: str, skipping: str) -> Value:
        sources = f"[{value.ref}, %{taken}], [zeroinitializer, %{skipping}]"
        return self.builder.value(value.dtype, value.lanes, f"phi {value.type} {sources}")

    def _loop(self, loop: ir.Loop) -> None:
        builder, indices = self.builder, self._indices
        if loop.is_unrolled:
            for count in range(loop.variable.extent.constant or 0):
                indices.known[loop.variable] = count
                self._block(loop.body)
            return
        zero, limit = builder.constant(0, self._scopes.index), indices.least(loop.limits)

        def run(start: Value, stop: Value, body: ir.Block) -> None:
            is_rare = isinstance(last := loop.body[-1], ir.Unswitch) and body is last.partial
            with self._scopes.loop(start, stop, is_rare=is_rare) as indices.known[loop.variable]:
                self._block(body)

        if loop.breaks is None:
            return run(zero, limit, loop.body)
        (unswitch,) = loop.body
        assert isinstance(unswitch, ir.Unswitch)
        points = list(map(indices.value, loop.breaks))
        if not unswitch.branches:  # Guards only ever cease to hold, so the whole tiles come first.
            indices.known[loop.variable] = 0
            is_whole = indices.test(unswitch.conditions)
            end = indices.chain("llvm.smax", [indices.chain("llvm.smin", [limit, *points]), zero])
            choose = functools.partial(builder.select, is_whole, end, zero)
            end = self._scopes.once("if whole", [is_whole, end], choose)
            run(zero, end, unswitch.whole)
            return run(end, limit, unswitch.partial)
        stop = Value(f"%{builder.new_label('stop')}", INDEX)
        with self._scopes.loop(zero, limit, stop) as start:
            later = [builder.select(builder.compare("sgt", x, start), x, limit) for x in points]
            builder.line(f"{stop.ref} = freeze {indices.chain('llvm.smin', [limit, *later]).typed}")
            indices.known[loop.variable] = start
            self._unswitch(unswitch, functools.partial(run, start, stop))

    def _unswitch(self, unswitch: ir.Unswitch, emit: Callable[[ir.Block], None]) -> None:
        builder, indices = self.builder, self._indices
        tests = [indices.test([condition]) for condition in unswitch.conditions]
        settled = {}
        for branch, (least, greatest) in unswitch.branches.items():
            settled[branch] = indices.test([least])
            tests.append(builder.compare("eq", settled[branch], indices.test([greatest])))
        whole, partial, done = map(builder.new_label, ("whole", "partial", "tiled"))
        builder.branch(indices.chain("and", tests), whole, partial, usually=True)
        for label, block, indices.settled in (
            (whole, unswitch.whole, settled),
            (partial, unswitch.partial, {}),
        ):
            builder.start_block(label)
            with self._scopes.branch():
                emit(block)
            builder.line(f"br label %{done}")
        builder.start_block(done)

    def _choose(self, choose: ir.Choose) -> Value:
        builder, condition = self.builder, self._indices.test(choose.conditions)
        with self._where(condition) as skipping:
            self._block(choose.body)
            value, taken = self._operand(choose.value), builder.block
        value = self._or_zeros(value, taken, skipping)
        return builder.select(condition, value, self._operand(choose.otherwise))

    def _check(self, index: Value, extent: Value) -> Value:
        builder = self.builder
        from_end = builder.instruction("add", index, extent)
        index = builder.select(builder.compare("slt", index, 0), from_end, index)
        is_bad = builder.compare("uge", index, extent)
        with self._where(is_bad):
            self._fail()
        return builder.select(is_bad, 0, index)

    def _fail(self) -> None:
        self.builder.line("store atomic i64 1, ptr %params monotonic, align 8")

    def _chosen(self, condition: ir.Operand) -> Value:
        """The lanes that are on, and in which it is true."""
        indices = self._indices
        return indices.within_mask(self.builder.splat(self._operand(condition), indices.lanes))

    def _combine(self, step: ir.Step, left: lanes.States, right: lanes.States) -> list[Value]:
        self._values.update(zip(step.halves, [*left, *right], strict=True))
        self._block(step.body)
        return [self.builder.splat(self._operand(x), left[0].lanes) for x in step.combined]

    def _across_lanes(self, instruction: ir.Instruction) -> None:
        builder, values = self.builder, self._values
        match instruction:
            case ir.FirstLane(result, condition):
                values[result] = builder.cast(
                    builder.first_lane(self._chosen(condition)), result.dtype
                )
            case ir.LastLane(result, value):
                vector = self._operand(value)
                values[result] = builder.shuffle(vector, vector, [vector.lanes - 1])
            case ir.Count(result, condition):
                values[result] = builder.intrinsic(
                    "llvm.ctpop", builder.bits(self._chosen(condition))
                )
            case ir.Fold(results, operands, step):
                combine = functools.partial(self._combine, step)
                totals = lanes.fold(builder, list(map(self._operand, operands)), combine)
                values.update(zip(results, totals, strict=True))
            case ir.Prefix(results, operands, starts, step, in_turn):
                emit = lanes.prefix_in_turn if in_turn else lanes.prefix_by_doubling
                given, first = (list(map(self._operand, each)) for each in (operands, starts))
                totals = emit(builder, given, first, functools.partial(self._combine, step))
                values.update(zip(results, totals, strict=True))
            case ir.Compress(buffer, address, value, condition, room):
                stored, mask = self._operand(value), self._chosen(condition)
                pointer = self._pointer(buffer)
                self._memory.compress(pointer, address, stored, mask, self._operand(room))
            case ir.Bisect(result, length, probe, body, is_past):

                def test(at: Value) -> Value:
                    values[probe] = at
                    self._block(body)
                    return self._operand(is_past)

                values[result] = lanes.bisect(self._indices, self._operand(length), test)
