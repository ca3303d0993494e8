"""Writes a program as `i64 program(ptr frame, ptr words)`, which returns an `Ending`.

Sizes, tests, loops and small kernels are LLVM IR. All that needs Python or the thread pool is a
call of the runtime: see `frame`. Calls wait in a batch until some code depends on them. Arithmetic
does not, unless it reads a word that one of them is to fill.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fusewright.codegen.builder import Module, Value
from fusewright.codegen.indices import number
from fusewright.codegen.scopes import Scopes
from fusewright.codegen.sizes import SizeCode, Words, load_word, places_of, store_word
from fusewright.compile.emitting.arena import ArenaCode
from fusewright.compile.emitting.frame import Frame
from fusewright.compile.emitting.inlining import Inliner
from fusewright.compile.program import steps as ir
from fusewright.compile.program.program import Program
from fusewright.compile.program.views import Buffer, Home, View
from fusewright.ir import DType, Scalar
from fusewright.ir.core.scalar import words, words_of
from fusewright.targets import CpuTarget

_PREDICATES = dict(zip(ir.Relation, ("eq", "ne", "sgt", "sle"), strict=True))


class NativeCode(NamedTuple):
    text: str
    frame: Frame
    has_kernels: bool
    """Whether some are inlined."""
    clocks: list[object]
    """What a profile times: launches, and the ops of host calls and of loops."""
    places: dict[Scalar, Sequence[int]]
    """The words that hold each symbol, unless it changes in a loop."""


def emit(program: Program, target: CpuTarget) -> NativeCode:
    """The steps must have their lifetimes, and be for ndarrays, but for what host calls do."""
    return _Emitter(program, target).write(program.steps)


class _Emitter:
    def __init__(self, program: Program, target: CpuTarget) -> None:
        self._module = Module(target)
        self._module.declare("declare i64 @run_batch(ptr, i64)")
        self._builder = builder = self._module.function("i64 @program(ptr %frame, ptr %words)")
        self._scopes = Scopes(builder)
        self._sizes = SizeCode(builder, self._scopes)
        self._arena = ArenaCode(builder, self._require)
        self._inliner = Inliner(builder, self._sizes, self._require)

        numbers = places_of(x for x in program.fusion.arguments if isinstance(x, Scalar))
        self._frame = frame = Frame(sum(map(len, numbers.values())), len(program.inputs))
        self._unmeasured = set(program.fusion.shapes.measured)
        self._places: dict[Scalar, Sequence[int]] = {
            symbol: place for symbol, place in numbers.items() if symbol not in self._unmeasured
        }
        self._places |= {symbol: [frame.constant(symbol)] for symbol in program.derived}
        self._stored: dict[Scalar, list[int]] = {}  # The words for values that the code computes.
        self._loaded: dict[Scalar, Words] = {}
        self._evaluate = self._sizes.evaluator(self._given)
        self._objects = {buffer: -1 - at for at, buffer in enumerate(program.inputs)}
        self._addresses: dict[Buffer, int] = {}
        self._tuples: dict[ir.Sizes, int] = {}
        self._unfilled: set[int] = set()  # The words that the waiting calls are to fill.
        self._varying: set[int] = set()  # Those that are filled again in each iteration.
        self._clocks: dict[object, int] = {}
        self._depth = 0

    def write(self, steps: Iterable[ir.Step]) -> NativeCode:
        self._steps(steps)
        self._builder.line("unreachable")
        has_kernels = bool(self._inliner.kernels)
        clocks = list(self._clocks)
        return NativeCode(self._module.text(), self._frame, has_kernels, clocks, self._places)

    def _steps(self, steps: Iterable[ir.Step]) -> None:
        for step in steps:
            getattr(self, f"_{type(step).__name__.lower()}_step")(step)

    def _body(self, steps: Iterable[ir.Step]) -> None:
        """Code that may run any number of times. What it has computed is forgotten after it."""
        self._depth += 1
        self._steps(steps)
        self._flush()
        self._depth -= 1
        self._evaluate = self._sizes.evaluator(self._given)

    def _flush(self) -> None:
        """Run the calls that wait."""
        if (batch := self._frame.end_batch()) is not None:
            call = f"call i64 @run_batch(ptr %frame, i64 {batch})"
            status = self._builder.value(DType.INT64, 1, call)
            self._end_if(self._builder.compare("ne", status, 0), status)
        self._unfilled.clear()

    def _end_if(self, test: Value, status: Value | ir.Ending) -> None:
        builder = self._builder
        ends, goes_on = map(builder.new_label, ("end", "on"))
        builder.branch(test, ends, goes_on, usually=False)
        builder.start_block(ends)
        builder.line(f"ret i64 {status.ref if isinstance(status, Value) else status.value}")
        builder.start_block(goes_on)

    def _require(self, pointer: str) -> None:
        is_null = self._builder.value(DType.BOOL, 1, f"icmp eq ptr {pointer}, null")
        self._end_if(is_null, ir.Ending.RAISED)

    # Scalars, as values and as words of the frame.

    def _given(self, scalar: Scalar) -> Words:
        return self._loaded.get(scalar) or list(map(self._read, self._places.get(scalar, ())))

    def _read(self, position: int) -> Value:
        if position in self._unfilled:
            self._flush()
        load = functools.partial(load_word, self._builder, "%words", position)
        if position in self._varying:
            return self._scopes.note(load())
        return self._scopes.once(position, [], load)

    def _filled(self, count: int = 1) -> range:
        """New words, which the next call fills."""
        place = range(first := self._frame.reserve(count), first + count)
        self._unfilled.update(place)
        self._varying.update(place if self._depth else ())
        return place

    def _size(self, scalar: Scalar) -> Value:
        return self._evaluate(scalar)[0]

    def _words(self, scalars: Iterable[Scalar]) -> list[int]:
        """Where a call finds their values."""
        return [position for scalar in scalars for position in self._place(scalar)]

    def _place(self, scalar: Scalar) -> Sequence[int]:
        if scalar.value is not None:
            return list(map(self._frame.constant, words(scalar.value, scalar.dtype)))
        if scalar in self._places:
            return self._places[scalar]
        values = self._evaluate(scalar)
        if scalar not in self._stored:
            self._stored[scalar] = [self._frame.reserve() for _ in values]
        for position, value in zip(self._stored[scalar], values, strict=True):
            store = functools.partial(self._store_word, position, value)
            self._scopes.once(("store", position), [value], store)
        return self._stored[scalar]

    def _store_word(self, position: int, value: Value) -> Value:
        store_word(self._builder, "%words", position, value.typed)
        return value

    # Buffers, as pointers and as words of the frame.

    def _data(self, buffer: Buffer) -> str:
        if buffer.home is not Home.OBJECT:
            return self._arena.data(buffer)
        return self._builder.assign(f"inttoptr {self._read(self._addresses[buffer]).typed} to ptr")

    def _pointer(self, view: View) -> str:
        if view.offset.value == 0:
            return self._data(view.buffer)
        place = (
            f"[{view.unit} x i8], ptr {self._data(view.buffer)}, {self._size(view.offset).typed}"
        )
        return self._builder.assign(f"getelementptr {place}")

    def _address(self, view: View) -> list[int]:
        """The words that hold the address of the buffer, and the view's offset in bytes."""
        if view.buffer.home is Home.OBJECT:
            address = self._addresses[view.buffer]
        else:
            address = self._frame.reserve()
            store_word(self._builder, "%words", address, f"ptr {self._data(view.buffer)}")
        return [address, *self._place(view.offset * view.unit)]

    def _object(self, buffer: Buffer) -> int:
        if buffer not in self._objects:
            self._objects[buffer] = self._frame.new_object()
        return self._objects[buffer]

    def _operands(self, operands: Iterable[ir.Operand], made: list[int]) -> list[int]:
        """Their objects. Those that are made for this one use join `made`."""
        return [self._operand(operand, made) for operand in operands]

    def _operand(self, operand: ir.Operand, made: list[int]) -> int:
        frame = self._frame
        if isinstance(operand, Buffer):
            return self._objects[operand]
        if isinstance(operand, ir.Sizes):
            return self._tuple(operand)
        if isinstance(operand, Scalar):
            made.append(result := frame.new_object())
            frame.add("scalar", result, frame.python(operand.dtype.numpy), *self._place(operand))
            return result
        is_object = operand.buffer.home is Home.OBJECT
        if is_object and operand.is_whole:
            return self._objects[operand.buffer]
        made.append(result := frame.new_object())
        owner = self._objects[operand.buffer] if is_object else frame.constant(0)
        kind = frame.python(operand.dtype.numpy), operand.unit, operand.is_writable
        form = self._words([*operand.shape, *operand.strides])
        frame.add("view", result, owner, *self._address(operand), *kind, *form)
        return result

    def _tuple(self, sizes: ir.Sizes) -> int:
        if all(size.value is not None for size in sizes.items):
            return self._frame.python(tuple(size.value for size in sizes.items))
        if sizes not in self._tuples:
            assert not self._depth
            self._tuples[sizes] = self._frame.new_object()
            self._frame.add("box", self._tuples[sizes], *self._words(sizes.items))
        return self._tuples[sizes]

    def _timed(self, key: object, call: str, *operands: int) -> None:
        self._tick(key, -1)
        self._frame.add(call, *operands)
        self._tick(key, 1)

    def _tick(self, key: object, sign: int) -> None:
        if key is not None:
            self._frame.add("tick", self._clocks.setdefault(key, len(self._clocks)), sign)

    # Work.

    def _launch_step(self, step: ir.Launch) -> None:
        views = *step.inputs, *step.outputs
        if not step.is_inlined:
            arrays = [position for view in views for position in self._address(view)]
            self._timed(step, "launch", *self._choice(step, is_dry=False), *arrays)
            return
        self._flush()
        symbols = list(map(self._evaluate, step.symbols))
        status = self._inliner.run(step.kernel, symbols, list(map(self._pointer, views)))
        if step.kernel.fusion.effects:
            self._end_if(self._builder.compare("ne", status, 0), ir.Ending.FAILED)

    def _prepare_step(self, step: ir.Prepare) -> None:
        self._frame.add("launch", *self._choice(step.launch, is_dry=True))

    def _startthreads_step(self, step: ir.StartThreads) -> None:
        self._frame.add("start_threads")

    def _choice(self, step: ir.Launch, is_dry: bool) -> list[int]:
        family = self._frame.constant(step.kernel if step.is_fixed else step.family)
        return [family, is_dry, len(symbols := self._words(step.symbols)), *symbols]

    def _hostcall_step(self, step: ir.HostCall) -> None:
        made: list[int] = []
        operands = self._operands(step.operands, made)
        function, results = self._frame.python(step.function), map(self._object, step.results)
        self._timed(step.op, "call", step.gives_one, len(operands), function, *operands, *results)
        if made:
            self._frame.add("release", *made)

    def _copy_step(self, step: ir.Copy) -> None:
        assert step.is_flat and isinstance(step.source, View), "any other is the library's"
        self._flush()
        builder, size = self._builder, self._size(step.to.nbytes)
        to, source = self._pointer(step.to), self._pointer(step.source)
        if Home.STACK not in (step.to.buffer.home, step.source.buffer.home):
            is_same = builder.value(DType.BOOL, 1, f"icmp eq ptr {to}, {source}")
            size = builder.select(is_same, 0, size)
        self._arena.copy(to, source, size)

    # Scalars that come from memory.

    def _measure_step(self, step: ir.Measure) -> None:
        view, frame, rank = step.view, self._frame, len(step.view.shape)
        address, *form = self._filled(1 + 2 * rank)
        self._addresses[view.buffer], array = address, self._objects[view.buffer]
        if step.function:
            frame.add("ask", array, address, frame.python(step.function), len(form))
        else:
            dtype = frame.python(view.dtype.numpy) if step.strides is None else frame.constant(0)
            frame.add("measure", array, address, dtype, rank, view.unit.bit_length() - 1)
        if step.strides is not None:
            pairs = zip((*view.shape, *step.strides), form, strict=True)
            self._places |= {size: [at] for size, at in pairs if size and size.value is None}
            return
        for size, at in zip(view.shape, form, strict=False):
            if size in self._unmeasured:
                self._unmeasured.remove(size)
                self._places[size] = [at]
            else:
                frame.add("expect", at, *self._place(size))

    def _load_step(self, step: ir.Load) -> None:
        self._flush()
        pointer, count = self._pointer(step.view), words_of(step.symbol.dtype)
        loads = (load_word(self._builder, pointer, at) for at in range(count))
        self._loaded[step.symbol] = list(map(self._scopes.note, loads))

    def _store_step(self, step: ir.Store) -> None:
        self._flush()
        store_word(self._builder, self._pointer(step.view), 0, self._size(step.value).typed)

    # Memory.

    def _allocate_step(self, step: ir.Allocate) -> None:
        view, buffer = step.view, step.view.buffer
        if buffer.home is Home.OBJECT:
            shape, dtype = self._words(view.shape), self._frame.python(view.dtype.numpy)
            (self._addresses[buffer],) = self._filled()
            made = self._object(buffer), self._addresses[buffer]
            self._frame.add("allocate", *made, dtype, view.unit, *shape, *step.order[::-1])
        elif buffer.home is Home.ARENA:
            self._flush()
            self._arena.allocate(buffer, self._size(view.nbytes))

    def _borrow_step(self, step: ir.Borrow) -> None:
        self._arena.borrow(step.buffer, self._data(step.owner), step.may_write)

    def _own_step(self, step: ir.Own) -> None:
        self._flush()
        self._arena.own(step.buffer, step.source.buffer, self._size(step.source.nbytes))

    def _keep_step(self, step: ir.Keep) -> None:
        self._arena.keep(step.variable, step.source)

    def _hold_step(self, step: ir.Hold) -> None:
        self._arena.count(step.buffer, 1)

    def _release_step(self, step: ir.Release) -> None:
        if step.buffer.home is Home.OBJECT:
            self._frame.add("release", self._objects[step.buffer])
        else:  # No block is taken before the calls that wait have run.
            self._arena.count(step.buffer, -1)

    # Control.

    def _for_step(self, step: ir.For) -> None:
        self._flush()
        self._arena.carry(step.carries, [carry.initial for carry in step.carries])
        with self._scopes.loop(number(0), self._size(step.trips)):
            self._body(step.body)
            self._arena.carry(step.carries, [carry.following for carry in step.carries])

    def _if_step(self, step: ir.If) -> None:
        builder, holds = self._builder, Value("false", DType.BOOL)
        self._flush()
        for left, relation, right in step.tests:
            pairs = zip(self._evaluate(left), self._evaluate(right), strict=True)
            tests = [builder.compare(_PREDICATES[relation], *pair) for pair in pairs]
            join = functools.partial(
                builder.instruction, "and" if relation.name == "SAME" else "or"
            )
            holds = builder.instruction("or", holds, functools.reduce(join, tests))
        taken, done = map(builder.new_label, ("then", "done"))
        builder.branch(holds, taken, done, usually=False)
        builder.start_block(taken)
        with self._scopes.branch():
            self._body(step.body)
        builder.continue_at(done)

    def _arena_step(self, step: ir.Arena) -> None:
        self._tick(step.op, -1)
        self._frame.add("open_arena")
        self._flush()
        self._steps(step.body)
        self._frame.add("close_arena")
        self._tick(step.op, 1)

    def _detach_step(self, step: ir.Detach) -> None:
        self._frame.add("detach")

    def _poll_step(self, step: ir.Poll) -> None:
        self._frame.add("poll")

    def _exit_step(self, step: ir.Exit) -> None:
        if step.ending is ir.Ending.DONE:
            self._frame.add("finish", *self._operands(step.results, []))
        self._flush()
        self._builder.line(f"ret i64 {step.ending.value}")
        self._builder.start_block(self._builder.new_label("never"))
