"""Kernel IR as LLVM IR. `fusewright.runtime.launch` describes how a phase is called.

A value that is the same in every lane stays a scalar until it meets one that is not.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fusewright.analysis.poly import Atom
from fusewright.codegen.builder import FunctionBuilder, Module, Value, llvm_type
from fusewright.codegen.indices import INDEX, Indices
from fusewright.codegen.memory import Memory, stored_type
from fusewright.ir import DType, Scalar
from fusewright.lower import kernel_ir as ir
from fusewright.targets import CpuTarget

_FIRST_ARRAY_SLOT = 2
_PARAMETERS = "ptr %params, i64 %begin, i64 %end"


class Code(NamedTuple):
    text: str
    phase_names: list[str]
    scalars: list[Scalar]
    """What goes in the slots after the arrays: each in its own type, padded to whole slots."""


def generate(kernel: ir.Kernel, target: CpuTarget) -> Code:
    module = Module(target)
    slots: dict[ir.Buffer | Scalar, int] = {
        array: slot for slot, array in enumerate(kernel.arrays, _FIRST_ARRAY_SLOT)
    }
    names = [f"phase{number}" for number in range(len(kernel.phases))]
    for name, phase in zip(names, kernel.phases, strict=True):
        emitter = _Emitter(module.function(""), slots)
        emitter.phase(phase)
        # Few buffers overlap unless both are only read. LLVM believes that of arguments alone,
        # so the phase finds the pointers, and passes them to a function that does the work.
        arguments = "".join(
            f", ptr {'' if buffer.may_overlap else 'noalias '}{pointer}"
            for buffer, pointer in emitter.arguments.items()
        )
        emitter.builder.header = f"internal void @{name}.tasks({_PARAMETERS}{arguments}) noinline"
        entry = _Emitter(module.function(f"void @{name}({_PARAMETERS}, ptr %scratch)"), slots)
        pointers = "".join(f", ptr {entry.find(buffer)}" for buffer in emitter.arguments)
        entry.builder.line(f"call void @{name}.tasks({_PARAMETERS}{pointers})")
        entry.builder.line("ret void")
    return Code(module.text(), names, [key for key in slots if isinstance(key, Scalar)])


class _Emitter:
    def __init__(self, builder: FunctionBuilder, slots: dict[ir.Buffer | Scalar, int]) -> None:
        self.builder = builder
        self.arguments: dict[ir.Buffer, str] = {}
        self._slots = slots
        self._stack: dict[ir.Buffer, str] = {}
        self._values: dict[ir.Operand, Value] = {}
        self._indices = Indices(builder, self._operand)
        self._memory = Memory(builder, self._indices)

    def find(self, buffer: ir.Buffer) -> str:
        """The buffer's address, from the phase's own arguments."""
        if buffer.offset is None:
            return self._read_slot(self._slots[buffer], "ptr")
        base = "%scratch" if buffer.home is ir.Home.SCRATCH else self._read_slot(1, "ptr")
        offset = self._operand(buffer.offset)
        return self.builder.assign(f"getelementptr i8, ptr {base}, {offset.typed}")

    def phase(self, phase: ir.Phase) -> None:
        builder, indices = self.builder, self._indices
        with self._counting(Value("%begin", INDEX), Value("%end", INDEX)) as task:
            for variable in phase.variables[:0:-1]:
                extent = indices.value(variable.extent)
                indices.known[variable] = builder.instruction("urem", task, extent)
                task = builder.instruction("udiv", task, extent)
            indices.known.update(dict.fromkeys(phase.variables[:1], task))
            self._block(phase.body)
        if any(buffer.is_streamed for buffer in self.arguments):
            self._memory.drain()
        builder.line("ret void")

    def _read_slot(self, slot: int, type_text: str) -> str:
        pointer = self.builder.at_entry(f"getelementptr i64, ptr %params, i64 {slot}")
        return self.builder.at_entry(f"load {type_text}, ptr {pointer}")

    def _operand(self, operand: ir.Operand) -> Value:
        if operand not in self._values:
            assert isinstance(operand, Scalar)
            self._values[operand] = self._scalar(operand)
        return self._values[operand]

    def _scalar(self, scalar: Scalar) -> Value:
        if scalar.value is not None:
            return self.builder.constant(scalar.value, scalar.dtype)
        if scalar not in self._slots:
            last, slot = next(reversed(self._slots.items()), (None, _FIRST_ARRAY_SLOT - 1))
            self._slots[scalar] = slot + (
                2 if isinstance(last, Scalar) and last.dtype.bits > 64 else 1
            )
        ref = self._read_slot(self._slots[scalar], llvm_type(stored_type(scalar.dtype)))
        if scalar.dtype is DType.BOOL:
            ref = self.builder.at_entry(f"trunc i8 {ref} to i1")
        return Value(ref, scalar.dtype)

    def _pointer(self, buffer: ir.Buffer) -> str:
        if buffer.home is ir.Home.STACK:
            return self._stack[buffer]
        return self.arguments.setdefault(buffer, f"%{buffer.name}")

    @contextlib.contextmanager
    def _scope(self, counters: dict[Atom, Value] | None) -> Iterator[None]:
        """What is computed in a block is forgotten after it, since the block may not have run."""
        indices = self._indices
        indices.known = indices.known.new_child(counters)
        yield
        indices.known = indices.known.parents

    def _block(self, block: ir.Block, counters: dict[Atom, Value] | None = None) -> None:
        with self._scope(counters):
            for instruction in block:
                self._instruction(instruction)

    def _instruction(self, instruction: ir.Instruction) -> None:
        builder, indices, values = self.builder, self._indices, self._values
        match instruction:
            case ir.Loop():
                self._loop(instruction)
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
                self._stack[buffer] = builder.at_entry(slot)
            case ir.Hoist(quotient):
                indices.atom(quotient)
            case ir.Bind(lookup, value):
                indices.known[lookup] = self._operand(value)
            case ir.Load(result, buffer, address, is_padded):
                mask = None if is_padded else indices.mask
                loaded = self._memory.load(self._pointer(buffer), buffer.dtype, address, mask)
                # Padding may never have been written, and a branch on such a value is undefined.
                values[result] = builder.instruction("freeze", loaded) if is_padded else loaded
            case ir.Store(buffer, address, is_padded, value):
                mask = None if is_padded else indices.mask
                pointer, stored = self._pointer(buffer), self._operand(value)
                self._memory.store(pointer, address, stored, mask, buffer.is_streamed)
            case ir.Prefetch(buffer, address):
                self._memory.prefetch(self._pointer(buffer), buffer.dtype, address)
            case ir.Transpose(buffer, side):
                self._memory.transpose(self._pointer(buffer), buffer.dtype, side)
            case ir.Apply(result, op, operands):
                values[result] = builder.apply(op, *map(self._operand, operands))
            case ir.Convert(result, value):
                values[result] = builder.cast(self._operand(value), result.dtype)
            case ir.Index(result, index):
                values[result] = indices.value(index)
            case ir.Check(result, value, extent):
                values[result] = self._check(self._operand(value), self._operand(extent))
            case ir.Mask(result, value, otherwise):
                values[result] = builder.splat(self._operand(value), indices.lanes)
                if indices.mask:
                    fill = self._operand(otherwise)
                    values[result] = builder.select(indices.mask, values[result], fill)
            case ir.Fold():
                values.update(zip(instruction.results, self._fold(instruction), strict=True))

    @contextlib.contextmanager
    def _counting(self, start: Value, limit: Value, then: Value | None = None) -> Iterator[Value]:
        """Count by ones, or go on to `then`, which the body has to define."""
        builder = self.builder
        body, latch, done = map(builder.new_label, ("loop", "latch", "done"))
        self._branch(builder.compare("slt", start, limit), body, done)
        before, following = builder.block, then.ref if then else f"%{latch}.next"
        builder.start_block(body)
        counter = builder.value(
            INDEX, 1, f"phi i64 [{start.ref}, %{before}], [{following}, %{latch}]"
        )
        yield counter
        self._continue_at(latch)
        if then is None:
            builder.line(f"{following} = add nuw nsw {counter.typed}, 1")
        self._branch(builder.compare("slt", Value(following, INDEX), limit), body, done)
        builder.start_block(done)

    def _branch(self, condition: Value, if_true: str, if_false: str, hint: str = "") -> None:
        self.builder.line(f"br {condition.typed}, label %{if_true}, label %{if_false}{hint}")

    def _continue_at(self, label: str) -> None:
        self.builder.line(f"br label %{label}")
        self.builder.start_block(label)

    @contextlib.contextmanager
    def _where(self, condition: Value) -> Iterator[str]:
        """Run the body for the lanes where `condition` holds. Yields the block that skips it."""
        builder, outer = self.builder, self._indices.mask
        if condition.lanes > 1:
            condition = builder.instruction("and", outer, condition) if outer else condition
            self._indices.mask = condition
        body, done = map(builder.new_label, ("then", "endif"))
        self._branch(builder.any(condition), body, done)
        before = builder.block
        builder.start_block(body)
        yield before
        self._continue_at(done)
        self._indices.mask = outer

    def _loop(self, loop: ir.Loop) -> None:
        builder = self.builder
        if loop.is_unrolled:
            for count in range(loop.variable.extent.constant or 0):
                self._block(loop.body, {loop.variable: builder.constant(count, INDEX)})
            return
        least = functools.partial(builder.intrinsic, "llvm.smin")
        limit = functools.reduce(least, map(self._indices.value, loop.limits))

        def run(start: Value, stop: Value, body: ir.Block) -> None:
            with self._counting(start, stop) as counter:
                self._block(body, {loop.variable: counter})

        if loop.breaks is None:
            return run(builder.constant(0, INDEX), limit, loop.body)
        (unswitch,) = loop.body
        assert isinstance(unswitch, ir.Unswitch)
        points = list(map(self._indices.value, loop.breaks))
        if not unswitch.branches:  # Guards only ever cease to hold, so the whole tiles come first.
            zero = builder.constant(0, INDEX)
            with self._scope({loop.variable: zero}):
                is_whole = self._indices.test(unswitch.conditions)
            end = builder.intrinsic("llvm.smax", functools.reduce(least, points, limit), 0)
            end = builder.select(is_whole, end, zero)
            run(zero, end, unswitch.whole)
            return run(end, limit, unswitch.partial)
        stop = Value(f"%{builder.new_label('stop')}", INDEX)
        with self._counting(builder.constant(0, INDEX), limit, stop) as start:
            later = [builder.select(builder.compare("sgt", x, start), x, limit) for x in points]
            builder.line(f"{stop.ref} = freeze {functools.reduce(least, later, limit).typed}")
            with self._scope({loop.variable: start}):
                self._unswitch(unswitch, functools.partial(run, start, stop))

    def _unswitch(self, unswitch: ir.Unswitch, emit: Callable[[ir.Block], None]) -> None:
        builder, indices = self.builder, self._indices
        tests = [indices.test([condition]) for condition in unswitch.conditions]
        settled = {}
        for branch, (least, greatest) in unswitch.branches.items():
            settled[branch] = indices.test([least])
            tests.append(builder.compare("eq", settled[branch], indices.test([greatest])))
        is_whole = functools.reduce(functools.partial(builder.instruction, "and"), tests)
        whole, partial, done = map(builder.new_label, ("whole", "partial", "tiled"))
        builder.module.declare('!0 = !{!"branch_weights", i32 15, i32 1}')
        self._branch(is_whole, whole, partial, ", !prof !0")
        builder.start_block(whole)
        indices.settled = settled
        emit(unswitch.whole)
        indices.settled = {}
        builder.line(f"br label %{done}")
        builder.start_block(partial)
        emit(unswitch.partial)
        self._continue_at(done)

    def _choose(self, choose: ir.Choose) -> Value:
        builder, condition = self.builder, self._indices.test(choose.conditions)
        with self._where(condition) as skipping:
            self._block(choose.body)
            value, taken = self._operand(choose.value), builder.block
        sources = f"[{value.ref}, %{taken}], [zeroinitializer, %{skipping}]"
        value = builder.value(value.dtype, value.lanes, f"phi {value.type} {sources}")
        return builder.select(condition, value, self._operand(choose.otherwise))

    def _check(self, index: Value, extent: Value) -> Value:
        builder = self.builder
        from_end = builder.instruction("add", index, extent)
        index = builder.select(builder.compare("slt", index, 0), from_end, index)
        is_bad = builder.compare("uge", index, extent)
        with self._where(is_bad):
            builder.line("store atomic i64 1, ptr %params monotonic, align 8")
        return builder.select(is_bad, 0, index)

    def _fold(self, fold: ir.Fold) -> list[Value]:
        def combine(left: list[Value], right: list[Value]) -> list[Value]:
            self._values.update(zip(fold.halves, left + right, strict=True))
            self._block(fold.step)
            return [self.builder.splat(self._operand(x), left[0].lanes) for x in fold.combined]

        def pick(start: int, count: int) -> list[Value]:
            return [self.builder.shuffle(x, x, range(start, start + count)) for x in states]

        states, odd_ones = list(map(self._operand, fold.values)), []
        while (lanes := states[0].lanes) > 1:
            if lanes % 2:
                odd_ones.append(pick(lanes - 1, 1))
            states = combine(pick(0, lanes // 2), pick(lanes // 2, lanes // 2))
        return functools.reduce(combine, odd_ones, states)
