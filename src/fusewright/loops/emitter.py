"""Statements as a module of LLVM IR. Slots are `alloca`s, which LLVM turns into registers."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from fusewright.codegen.builder import FunctionBuilder, Module, Value, llvm_type
from fusewright.codegen.emitter import Place
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.accesses import Access
from fusewright.loops.expressions import INT, Expr
from fusewright.loops.operations import emit_operation
from fusewright.loops.work import DIVISIONS, LEAST_WORK, parts_of
from fusewright.targets import CpuTarget, Target

FRAME_WORDS = 13
"""The head of the runtime's `%Frame`, which starts as zeros."""

_METHOD = """@name = private constant [5 x i8] c"loop\\00"
@method = global { ptr, ptr, i32, ptr } { ptr @name, ptr @loop, i32 1, ptr null }"""
_PLAIN = '!{!"llvm.loop.isvectorized", i32 1}, !{!"llvm.loop.unroll.runtime.disable"}'
_CAPTURED_BYTES = 16


class Function(NamedTuple):
    """It becomes a builtin of Python's, which takes a tuple of arguments."""

    arguments: Expr
    frame: Expr
    frame_words: int
    body: list[st.Statement]


class Emitted(NamedTuple):
    text: str
    objects: dict[str, Any]  # Each has to be linked in, by its address.
    calls: set[str]


def emit(function: Function, target: Target) -> Emitted:
    module = _Module(target, function)
    builder = module.start("i64 @loop(ptr %self, i64 %arguments)")
    words = builder.at_entry(f"alloca [{function.frame_words} x i64]")
    builder.line(f"store [{FRAME_WORDS} x i64] zeroinitializer, ptr {words}")
    builder.values[function.arguments] = Value("%arguments", INT)
    builder.values[function.frame] = builder.value(INT, 1, f"ptrtoint ptr {words} to i64")
    builder.run(function.body)
    builder.line("unreachable")
    module.declare(_METHOD)
    return Emitted(module.text(), dict(module.objects.values()), module.calls)


class _Module(Module):
    def __init__(self, target: Target, function: Function) -> None:
        super().__init__(target)
        self.has_mask_registers = isinstance(target, CpuTarget) and target.has("avx512f")
        self.frame = function.frame
        self.objects: dict[int, tuple[str, Any]] = {}
        self.calls: set[str] = set()
        self.numbers = itertools.count()
        accesses = (x for x in st.walk(function.body) if isinstance(x, st.Load | st.Store))
        self._origins = sorted({y for x in accesses for y in x.memory.origins or ()})
        self._lists: dict[str, int] = {}

    def start(self, header: str) -> _Builder:
        builder = self.function(header, _Builder)
        assert isinstance(builder, _Builder)
        return builder

    def node(self, text: str) -> int:
        """Metadata, in which `{0}` is the node itself."""
        number = next(self.numbers)
        self.declare(f"!{number} = {text.replace('{0}', f'!{number}')}")
        return number

    def scopes_of(self, origins: st.Origins) -> str:
        if origins is None or origins.issuperset(self._origins):
            return ""

        def listed(some: Any) -> int:
            text = ", ".join(f'!{{!"origin{x}", !{{!"origins"}}}}' for x in some)
            if text not in self._lists:
                self._lists[text] = self.node(f"!{{{text}}}")
            return self._lists[text]

        others = listed(x for x in self._origins if x not in origins)
        return f", !alias.scope !{listed(sorted(origins))}, !noalias !{others}"


class _Builder(FunctionBuilder):
    module: _Module

    def __init__(self, module: _Module, header: str) -> None:
        super().__init__(module, header)
        self.values: dict[Expr, Value] = {}  # Those that dominate this place, the newest last.
        self.captured: dict[Expr, Value] | None = None  # In a task, the symbols from outside.
        self._slots: dict[st.Slot, str] = {}
        self._labels: dict[st.Label | st.Exit, str] = {}
        self._taken: set[str] = set()
        self._exits: list[Place] = []
        self._vector: tuple[Expr, Expr, int] | None = None  # A counter, its first lane, the lanes.
        self._mask: Value | None = None

    def text(self) -> str:
        cold = (line for place in self._exits for line in place.lines)
        return "\n".join([super().text().removesuffix("}"), *cold, "}"])

    def of(self, x: Expr) -> Value:
        if (value := self.values.get(x)) is not None:
            return value
        if x.op == "symbol":
            return self._capture(x)
        if x.op == "object":
            name, _ = self.module.objects.setdefault(
                id(x.detail), (f"object{len(self.module.objects)}", x.detail)
            )
            self.module.declare(f"@{name} = external global i8")
            return Value(f"ptrtoint (ptr @{name} to i64)", INT)
        value = self.values[x] = emit_operation(self, x, [self.of(each) for each in x.operands])
        return value

    def _capture(self, x: Expr) -> Value:
        assert self.captured is not None, x
        if x not in self.captured:
            offset = _CAPTURED_BYTES * (len(self.captured) + 1)
            pointer = self.at_entry(f"getelementptr i8, ptr %captured, i64 {offset}")
            self.captured[x] = Value(
                self.at_entry(f"load {llvm_type(x.dtype)}, ptr {pointer}"), x.dtype
            )
        return self.captured[x]

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        count = len(self.values)
        yield
        self._forget(count)

    def _forget(self, count: int) -> None:
        while len(self.values) > count:
            self.values.popitem()

    def run(self, statements: list[st.Statement]) -> None:
        checkpoints = []
        with self._scope():
            for statement in statements:
                if type(statement) is not st.Checkpoint:
                    self._statement(statement)
                elif self.captured is None:
                    self._labels[statement.exit] = self.new_label("exit")
                    checkpoints.append((statement.exit, len(self.values)))
            for exit, count in reversed(checkpoints):
                self._forget(count)
                if (label := self._labels[exit]) in self._taken:
                    self._cold(label, exit.body)

    def _cold(self, label: str, body: list[st.Statement]) -> None:
        hot, self.place = self.place, Place(label, [])
        self._exits.append(self.place)
        self.start_block(label)
        self.run(body)
        self.line("unreachable")
        self.place = hot

    def _exit(self, exit: st.Exit) -> str:
        label = self._labels[exit] if self.captured is None else "failed"
        self._taken.add(label)
        return label

    def _slot(self, slot: st.Slot) -> str:
        if slot not in self._slots:
            self._slots[slot] = self.at_entry(f"alloca {llvm_type(slot.dtype, slot.lanes)}")
        return self._slots[slot]

    def _end_block(self, text: str) -> None:
        self.line(text)
        self.start_block(self.new_label("dead"))

    def _statement(self, statement: st.Statement) -> None:
        match statement:
            case st.Evaluate(value):
                self.of(value)
            case st.Alias(result, value):
                self.values[result] = self.of(value)
            case st.Read(result, slot):
                self.values[result] = self._read(slot)
            case st.Write(slot, value):
                new = self.splat(self.of(value), slot.lanes)
                new = self.select(self._mask, new, self._read(slot)) if self._mask else new
                self.line(f"store {new.typed}, ptr {self._slot(slot)}")
            case st.Load(result, memory, indices):
                self.values[result] = self._access(memory, indices, ex.TRUE).load()
            case st.Store(memory, indices, value, mask):
                access = self._access(memory, indices, mask)
                is_plain = mask is ex.TRUE or self.module.has_mask_registers
                (access.store if is_plain else access.store_by_case)(self.of(value))
            case st.Call(result, name, arguments):
                self.values[result] = self._call(name, [self._argument(x) for x in arguments])
            case st.Check():
                self._check(statement)
            case st.Index():
                self._index(statement)
            case st.Return(value):
                self._end_block(f"ret {self.of(value).typed}")
            case st.Jump(label):
                self._end_block(f"br label %{self._labels[label]}")
            case st.Block(label, body):
                end = self._labels[label] = self.new_label("end")
                self.run(body)
                self.continue_at(end)
            case st.If():
                self._if(statement)
            case st.Forever(body):
                self.continue_at(top := self.new_label("top"))
                self.run(body)
                self._end_block(f"br label %{top}{self._hint(True, body)}")
            case st.For():
                self._for(statement)
            case st.Lanes(counter, first, lanes, body):
                self._lanes(counter, self.of(first), lanes, body, None)
            case st.Reserve(result, size):
                room = self.at_entry(f"alloca [{size} x i8], align 64")
                self.values[result] = self.value(INT, 1, f"ptrtoint ptr {room} to i64")
            case st.Spread():
                self._spread(statement)
            case _:
                raise AssertionError(statement)

    def _read(self, slot: st.Slot) -> Value:
        text = f"load {llvm_type(slot.dtype, slot.lanes)}, ptr {self._slot(slot)}"
        return self.value(slot.dtype, slot.lanes, text)

    def _argument(self, argument: Expr | tuple[Expr, ...]) -> str:
        if isinstance(argument, Expr):
            return self.of(argument).ref
        words = self.at_entry(f"alloca [{len(argument)} x i64]")
        for at, word in enumerate(argument):
            pointer = self.assign(f"getelementptr i64, ptr {words}, i64 {at}")
            self.line(f"store {self.of(word).typed}, ptr {pointer}")
        return self.assign(f"ptrtoint ptr {words} to i64")

    def _call(self, name: str, arguments: list[str]) -> Value:
        self.module.calls.add(name)
        return self.call(name, INT, 1, *(Value(x, INT) for x in arguments))

    def _access(self, memory: st.Memory, indices: tuple[Expr, ...], mask: Expr) -> Access:
        """A load from one place for all lanes is a scalar. Some lane is active, so that is safe."""
        lanes, values, step = 1, [self.of(x) for x in indices], None
        if self._vector and any(x.lanes > 1 for x in values):
            counter, leader, lanes = self._vector
            step = memory.step(indices, counter, lambda x: self.of(x).lanes > 1)
            if step is ex.ONE or (step is not None and not self._mask and mask is ex.TRUE):
                values = [self.of(ex.replaced(x, {counter: leader})) for x in indices]
            else:
                step = None
        offset, flag = self.constant(0, INT), " nsw" if lanes == 1 and mask is ex.TRUE else ""
        for index, stride in zip(values, memory.strides, strict=True):
            term = self.instruction(f"mul{flag}", index, self.of(stride))
            offset = self.instruction(f"add{flag}", offset, term)
        active = self._mask if lanes > 1 else None
        if mask is not ex.TRUE:
            own = self.splat(self.of(mask), lanes)
            active = self.instruction("and", own, active) if active else own
        base, scopes = self.of(memory.address), self.module.scopes_of(memory.origins)
        apart = None if step is None or step is ex.ONE else self.of(step)
        return Access(self, memory.dtype, base, offset, lanes, active, scopes, apart)

    # Control flow.

    def _check(self, check: st.Check) -> None:
        passed, failed = self.new_label("checked"), self._exit(check.exit)
        condition = self.of(check.condition)
        if check.notes and self.captured is None:
            self.branch(
                self.instruction("xor", condition, True),
                note := self.new_label("note"),
                passed,
                usually=False,
            )
            self.start_block(note)
            self.run(list(check.notes))
            self.line(f"br label %{failed}")
        else:
            self.branch(self.instruction("xor", condition, True), failed, passed, usually=False)
        self.start_block(passed)

    def _index(self, statement: st.Index) -> None:
        index = self.of(statement.index)
        size = self.of(statement.size)
        failed = self._exit(statement.exit)
        found, before, wrapping = self.new_label("indexed"), self.block, self.new_label("wrap")
        is_outside = self.compare("uge", index, size)
        if statement.index.low >= 0:
            self.branch(is_outside, failed, found, usually=False)
            self.start_block(found)
            self.values[statement.result] = index
            return
        self.branch(is_outside, wrapping, found, usually=False)
        self.start_block(wrapping)
        wrapped = self.instruction("add", index, size)
        self.branch(self.compare("uge", wrapped, size), failed, found, usually=False)
        self.start_block(found)
        text = f"phi i64 [{index.ref}, %{before}], [{wrapped.ref}, %{wrapping}]"
        self.values[statement.result] = self.value(INT, 1, text)

    def _if(self, branch: st.If) -> None:
        arms, after = [self.new_label("then"), self.new_label("else")], self.new_label("after")
        self.branch(self.of(branch.condition), arms[0], arms[1], branch.usually)
        for label, body in zip(arms, st.bodies_of(branch), strict=True):
            self.start_block(label)
            self.run(body)
            self.line(f"br label %{after}")
        self.start_block(after)

    def _for(self, loop: st.For) -> None:
        start, stop, lanes = self.of(loop.start), self.of(loop.stop), loop.lanes
        position = st.Slot(INT)
        top, body, after = map(self.new_label, ("top", "body", "after"))
        limit = self.instruction("sub nsw", stop, lanes - 1)
        self.line(f"store {start.typed}, ptr {self._slot(position)}")
        self.continue_at(top)
        first = self._read(position)
        self.branch(self.compare("slt", first, limit), body, after)
        self.start_block(body)
        self._iteration(loop, first, None)
        self.line(
            f"store {self.instruction('add nsw', first, lanes).typed}, ptr {self._slot(position)}"
        )
        self.line(
            f"br label %{top}{self._hint(loop.is_plain or not loop.is_from_source, loop.body)}"
        )
        self.start_block(after)
        if lanes > 1:
            tail, end = self.new_label("tail"), self.new_label("end")
            self.branch(self.compare("slt", first, stop), tail, end)
            self.start_block(tail)
            self._iteration(loop, first, stop)
            self.continue_at(end)

    def _hint(self, is_plain: bool, body: list[st.Statement]) -> str:
        """LLVM 22 can vectorize an integer division wrongly, and none would gain by it."""
        values = parts_of(
            (x for statement in st.walk(body) for x in st.operands_of(statement)), set()
        )
        if is_plain or any(
            x.op in DIVISIONS and not (x.dtype.is_inexact or x.operands[1].is_constant)
            for x in values
        ):
            return f", !llvm.loop !{self.module.node(f'distinct !{{{{0}}, {_PLAIN}}}')}"
        return ""

    def _iteration(self, loop: st.For, first: Value, stop: Value | None) -> None:
        if loop.lanes > 1:
            return self._lanes(loop.counter, first, loop.lanes, loop.body, stop)
        with self._scope():
            self.values[loop.counter] = first
            self.run(loop.body)

    def _lanes(
        self, counter: Expr, first: Value, lanes: int, body: list[st.Statement], stop: Value | None
    ) -> None:
        """With a `stop`, the lanes from there on are masked."""
        with self._scope():
            steps = Value(f"<{', '.join(f'i64 {x}' for x in range(lanes))}>", INT, lanes)
            self.values[leader := ex.symbol()] = first
            self.values[counter] = self.instruction("add", first, steps)
            self._vector = counter, leader, lanes
            if stop:
                left = self.cast(self.instruction("sub", stop, first), DType.INT32)
                self._mask = self.compare("slt", self.cast(steps, DType.INT32), left)
            self.run(body)
            self._vector = self._mask = None

    def _spread(self, spread: st.Spread) -> None:
        """A task is a function of a range. The first word of what it captures says if it failed."""
        name = f"@task{next(self.module.numbers)}"
        task = self.module.start(
            f"internal void {name}(ptr %captured, i64 %begin, i64 %end, ptr %scratch) noinline"
        )
        task.captured = {}
        task.values |= {spread.begin: Value("%begin", INT), spread.end: Value("%end", INT)}
        task.run(spread.body)
        task.line("ret void")
        task.start_block("failed")
        task.line("store atomic i64 1, ptr %captured monotonic, align 8")
        task.line("ret void")

        captured = self.at_entry(
            f"alloca [{_CAPTURED_BYTES * (len(task.captured) + 1)} x i8], align 16"
        )
        for at, value in enumerate(map(self.of, [ex.ZERO, *task.captured])):
            pointer = self.assign(f"getelementptr i8, ptr {captured}, i64 {_CAPTURED_BYTES * at}")
            self.line(f"store {value.typed}, ptr {pointer}")
        tasks, work = self.of(spread.tasks), self.of(spread.work)
        alone = f"call void {name}(ptr {captured}, i64 0, {tasks.typed}, ptr null)"
        if self.captured is not None:
            return self.line(alone)
        address = self.assign(f"ptrtoint ptr {captured} to i64")
        arguments = [
            self.of(self.module.frame).ref,
            f"ptrtoint (ptr {name} to i64)",
            address,
            tasks.ref,
            work.ref,
        ]
        if spread.footprints is not None:
            size, count = _CAPTURED_BYTES * (len(task.captured) + 1), len(spread.footprints)
            self._call(
                "queue_sweep",
                [*arguments, str(size), self._argument(spread.footprints), str(count)],
            )
            return
        if spread.can_stop:
            self.values[spread.result] = self._call("spread_in_batches", arguments)
            return
        small, large, after = map(self.new_label, ("alone", "together", "after"))
        self.branch(self.compare("slt", work, LEAST_WORK), small, large)
        self.start_block(small)
        self.line(alone)
        self.line(f"br label %{after}")
        self.start_block(large)
        self._call("spread", arguments)
        self.continue_at(after)
